"""The public headers compile in the languages that they promise, and the C tests call all of the C API."""

import os

from support import BIN, SOURCE, ProgramTest, c_functions, main

INCLUDE = SOURCE / "include"
CC, CXX = os.environ["CC"], os.environ["CXX"]


class Headers(ProgramTest):
    def test_the_c_header_compiles_alone(self) -> None:
        for compiler, language, standard in ((CC, "c", "c99"), (CXX, "c++", "c++11")):
            self.output(compiler, f"-std={standard}", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only",
                        "-x", language, INCLUDE / "weft/weft.h")

    def test_the_cxx_header_gives_one_error_without_cxx20(self) -> None:
        header, program = INCLUDE / "weft/weft.hpp", SOURCE / "examples/hello.cpp"
        for language, standard, file in (("c++", "c++17", program), ("c++", "c++98", header), ("c", "c99", header)):
            compiler = self.start(CXX, "-x", language, f"-std={standard}", "-fsyntax-only", f"-I{INCLUDE}", file,
                                  LC_ALL="C")
            [error] = [line for line in self.finish(compiler, status=1).splitlines() if "error:" in line]
            self.assertRegex(error, r"needs C\+\+20.*<weft/weft\.h> serves")

    def test_the_c_tests_call_every_function(self) -> None:
        called = self.output("nm", "-Dj", "--undefined-only", BIN / "c_api_test").split()
        self.assertCountEqual([name for name in called if name.startswith("weft_")], c_functions())


if __name__ == "__main__":
    main()
