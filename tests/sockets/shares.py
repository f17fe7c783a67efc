"""Running programs under `weft run --sockets`, and reading from their logs how many bytes took the ring."""

import re
from dataclasses import dataclass

from tests.programs.support import WEFT

RUN = [WEFT, "run", "--sockets", "--"]
# Upgrades at once, and spins long enough for a peer on a busy machine.
FORCED = {"WEFT_SOCKETS_AFTER": "0", "WEFT_SOCKETS_SPIN": "2ms", "WEFT_LOG": "info"}


@dataclass
class Share:
    by_ring: int = 0
    total: int = 0
    upgraded: int = 0  # connections

    @property
    def fraction(self) -> float:
        return self.by_ring / max(self.total, 1)


def share_in(log: str, kind: str = "ring") -> Share:
    """Sums the upgraded connections of a log. `kind` is "ring" or "relayed ring"."""
    share = Share()
    for found in re.finditer(rf"% by {kind} \(sent (\d+) of (\d+) bytes, received (\d+) of (\d+)\)", log):
        sent_by_ring, sent, received_by_ring, received = map(int, found.groups())
        share.by_ring += sent_by_ring + received_by_ring
        share.total += sent + received
        share.upgraded += 1
    return share
