"""Seeded random UCP programs must observe the same on Weft as on each real UCX that is named in UCX_LIBRARIES.

FIRST_SEED and SEEDS choose other programs.
"""

import difflib
import os
import re
from pathlib import Path

from tests.programs.support import BIN, BUILD, PATIENCE, ProgramTest, main
from tests.ucp.traffic import traffic_in

FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
SEEDS = int(os.environ.get("SEEDS", "30"))
# One thread drives all the workers, so a fence must not wait for its target. On TCP alone a weak one is enough.
FOR_UCX = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", "UCX_FENCE_MODE": "weak", "UCX_LOG_FILE": "stderr",
           "UCX_MEM_EVENTS": "no", "ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "report_bugs=0"}


class RandomPrograms(ProgramTest):
    def play(self, library: Path, **variables: str) -> tuple[list[str], str]:
        """The transcript and the log."""
        process = self.start(BIN / "ucp_random", FIRST_SEED, SEEDS, **variables)
        output, log = process.communicate(timeout=PATIENCE)
        lines = output.splitlines()
        self.assertEqual(process.returncode, 0, "\n".join([*lines[-10:], log[-4000:]]))
        loaded = re.search(r"^UCP \S+ from (.*)$", log, re.MULTILINE)
        assert loaded
        self.assertTrue(library.samefile(loaded[1]), loaded[0])
        self.assertEqual(output.count(": ends after "), SEEDS)
        return lines, log

    def test_weft_agrees_with_ucx(self) -> None:
        on_ucx = {}
        for library in os.environ["UCX_LIBRARIES"].split(":"):
            on_ucx[library], log = self.play(Path(library), LD_PRELOAD=library, WEFT_LOG="info", **FOR_UCX)
            self.assertFalse(traffic_in(log))
        for link in ("shm", "tcp", "udp"):
            with self.subTest(link=link):
                on_weft, log = self.play(BUILD / "lib/weft/libucp.so.0", WEFT_LINKS=link, WEFT_LOG="info")
                self.assertEqual(set(+traffic_in(log)), {"sends", "writes", "reads", "atomics"})
                for library, expected in on_ucx.items():
                    if on_weft != expected:
                        difference = difflib.unified_diff(expected, on_weft, library, "Weft", lineterm="")
                        self.fail("\n".join(list(difference)[:60]))


if __name__ == "__main__":
    main()
