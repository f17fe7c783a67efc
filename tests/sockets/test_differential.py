"""Seeded scripts of calls must observe the same under the socket library as on plain TCP.

SOCKETS_SEEDS=FIRST:COUNT chooses the scripts, for a long run or to repeat one.
"""

import os

from tests.programs.support import BIN, ProgramTest, main
from tests.sockets.shares import FORCED, RUN, Share, share_in

FIRST, COUNT = map(int, os.environ.get("SOCKETS_SEEDS", "0:60" if os.environ.get("SANITIZE") else "0:240").split(":"))
BATCH = 20
# Upgrades at the first call or in mid-script; and sleepers that spin briefly, for long, or never.
SETTINGS = [FORCED | {"WEFT_SOCKETS_SPIN": "50us"}, FORCED | {"WEFT_SOCKETS_AFTER": "20"},
            FORCED | {"WEFT_SOCKETS_SPIN": "0"}, FORCED]


class Differential(ProgramTest):
    def test_scripts_observe_the_same(self) -> None:
        share = Share()
        for first in range(FIRST, FIRST + COUNT, BATCH):
            script = [BIN / "sockets_script", first, min(BATCH, FIRST + COUNT - first)]
            settings = SETTINGS[first // BATCH % len(SETTINGS)]
            plain = self.output(*script).splitlines()
            process = self.start(*RUN, *script, **settings)
            output, log = process.communicate(timeout=600)
            self.assertGreater(len(plain), 20 * min(BATCH, FIRST + COUNT - first))
            ours = output.splitlines()
            if ours != plain or process.returncode:
                at = next((at for at, pair in enumerate(zip(ours, plain)) if pair[0] != pair[1]), len(ours))
                seed = next(line for line in reversed(plain[:at + 1]) if line.startswith("seed"))
                self.fail(f"{seed}, {settings}, status {process.returncode}: after {plain[max(0, at - 8):at]}, "
                          f"{ours[at:at + 1]} in place of {plain[at:at + 1]}\n{log[-3000:]}")
            self.assertNotIn("warning", log)
            batch = share_in(log)
            share = Share(share.by_ring + batch.by_ring, share.total + batch.total, share.upgraded + batch.upgraded)
        print(f"{share.upgraded} ends upgraded, {share.fraction:.0%} of {share.total} bytes by ring")
        self.assertGreater(share.upgraded, COUNT)
        self.assertGreater(share.fraction, 0.1)


if __name__ == "__main__":
    main()
