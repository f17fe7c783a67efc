"""Running programs under `weft run --sockets`, and reading from their logs how many bytes took the ring."""

import os
import pwd
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.programs.support import BUILD, SETTINGS, WEFT

LIBRARY = BUILD / "lib/weft/libweft-sockets.so"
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


def environment(variables: dict[str, str]) -> dict[str, str]:
    """This process's, with no Weft settings but those given."""
    return {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)} | variables


def run_as(user: str, folder: Path) -> list[object]:
    """RUN for another user, who may not be able to read the build. It uses a copy in `folder`."""
    for file in (WEFT, LIBRARY):
        copy = folder / file.relative_to(BUILD)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    for path in (folder, folder / "bin", folder / "lib", *folder.glob("bin/*"), *folder.glob("lib/**/*")):
        path.chmod(0o755)
    return [*as_user(user), folder / "bin/weft", *RUN[1:]]


def as_user(user: str) -> list[str]:
    return ["setpriv", f"--reuid={user}", f"--regid={pwd.getpwnam(user).pw_gid}", "--clear-groups", "--"]


def is_root() -> bool:
    """Whether this process may become other users, which the root of main()'s user namespace may not."""
    return os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split()[2] != "1"
