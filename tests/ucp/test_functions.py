"""The suite in api/ must call every function that libucp.so.0 exports."""

import re
from pathlib import Path

from tests.programs.support import BIN, BUILD, ProgramTest, main


class Functions(ProgramTest):
    def functions(self, option: str, file: Path) -> set[str]:
        return set(re.findall(r" (ucp_\w+)$", self.output("nm", "--dynamic", option, file), re.MULTILINE))

    def test_each_is_called(self) -> None:
        exported = self.functions("--defined-only", BUILD / "lib/weft/libucp.so.0")
        self.assertEqual(len(exported), 120)
        self.assertEqual(exported, self.functions("--undefined-only", BIN / "ucp_test"))


if __name__ == "__main__":
    main()
