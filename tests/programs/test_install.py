"""An installed copy works after it has been moved, shows only its public symbols, and can be packaged."""

import os
import re
import shlex
import tempfile
from pathlib import Path

from support import BUILD, SOURCE, ProgramTest, main

HELLO = SOURCE / "examples/hello.cpp"
PROVIDER = "lib/libfabric/libweft-fi.so"
PUBLIC = re.compile(r"weft::(version|make_error_code)\("
                    r"|weft::(Address|Claim|Error|Message|Peer|Region|Request|Worker)::[^:(]+(\[abi:\w+])?\("
                    r"|(typeinfo|typeinfo name|vtable) for weft::Error$")


class Installed(ProgramTest):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.output("cmake", "--install", BUILD, "--prefix", self.scratch / "first")
        self.prefix = (self.scratch / "first").rename(self.scratch / "moved")

    def test_find_package(self) -> None:
        (self.scratch / "CMakeLists.txt").write_text(f"""
            cmake_minimum_required(VERSION 3.25)
            project(hello CXX)
            find_package(weft 0.1 REQUIRED)
            add_executable(hello "{HELLO}")
            target_link_libraries(hello PRIVATE weft::weft)""")
        build = self.scratch / "build"
        self.output("cmake", "-S", self.scratch, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.output("cmake", "--build", build)
        self.assertIn(f"{self.prefix}/lib/libweft.so", self.output("ldd", build / "hello"))
        self.check_hello(build / "hello")

    def test_pkg_config(self) -> None:
        flags = self.output("pkg-config", "--cflags", "--libs", "weft", PKG_CONFIG_PATH=f"{self.prefix}/lib/pkgconfig")
        self.assertIn(f"-I{self.prefix}/", flags)
        hello = self.scratch / "hello"
        self.output(os.environ["CXX"], "-std=c++20", "-Wall", "-Werror", HELLO, *shlex.split(flags), "-o", hello)
        self.check_hello(hello, LD_LIBRARY_PATH=f"{self.prefix}/lib")

    def test_the_command_works(self) -> None:
        weft = self.prefix / "bin/weft"
        [row] = self.records(weft, "perf", "latency", "--size", 8, "--seconds", 0.001)
        self.assertEqual(row["link"], "shm")
        if (BUILD / PROVIDER).exists():
            self.assertIn(f"FI_PROVIDER_PATH={(self.prefix / PROVIDER).parent}\n", self.output(weft, "run"))

    def test_only_public_symbols_are_exported(self) -> None:
        symbols = self.output("nm", "-DCj", "--defined-only", self.prefix / "lib/libweft.so").splitlines()
        self.assertIn("weft::Worker::progress()", symbols)
        self.assertEqual([symbol for symbol in symbols if not PUBLIC.match(symbol)], [])

    def test_the_debian_package_holds_the_same_files(self) -> None:
        self.output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", self.scratch)
        [package] = self.scratch.glob("weft_*.deb")
        self.assertIn("libssl3", self.output("dpkg-deb", "--field", package, "Depends"))
        self.output("dpkg-deb", "--extract", package, self.scratch / "root")
        usr = self.scratch / "root/usr"
        self.assertEqual({path.relative_to(usr) for path in usr.rglob("*")},
                         {path.relative_to(self.prefix) for path in self.prefix.rglob("*")})
        self.assertIn("usable", self.output(usr / "bin/weft", "info"))


if __name__ == "__main__":
    main()
