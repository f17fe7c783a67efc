"""What libucp.so.0 and its engine export and load, and how the one finds the other."""

import glob
import os
import re
import shutil
import tempfile
import unittest
from pathlib import Path

from tests.programs.support import BIN, BUILD, PATIENCE, ProgramTest, main

SHELL = BUILD / "lib/weft/libucp.so.0"
ENGINE = BUILD / "lib/weft/libweft-ucp.so"
CALLER = BIN / "ucp_caller"
LOADER = BIN / "ucp_loader"
CONDA_PERFTEST = Path(os.environ.get("PEERS", Path.home() / ".cache/weft-peers")) / "ompi/bin/ucx_perftest"
WORKS = "version 1.22, 0 failures\n"
GLIBC = re.compile(r"lib(c|m|dl|pthread|rt)\.so|ld(-linux|64)")
# What the engine shares with the program, in this build.
SHARED = ("libgcc_s.",
          *(("libssl.", "libcrypto.") if os.environ["PRIVATE_OPENSSL"] == "0" else ()),
          *(("libstdc++.",) if os.environ["STATIC_LIBSTDCXX"] == "0" else ()))


class Shell(ProgramTest):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()

    def library(self, name: str, source: str, *options: object) -> Path:
        path = self.scratch / name
        self.finish(self.start(os.environ["CC"], "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", path, *options,
                               "-x", "c", "-"), given=source)
        return path

    def exports(self, library: Path) -> set[str]:
        return set(self.output("nm", "-Dj", "--defined-only", library).split())

    def needs_besides_glibc(self, library: Path) -> set[str]:
        needed = re.findall(r"NEEDED +(\S+)", self.output("objdump", "-p", library))
        self.assertIn("libc.so.6", needed)
        return {name for name in needed if not GLIBC.match(name)}

    def check_refusal(self, reason: str) -> None:
        process = self.start(CALLER, LD_PRELOAD=str(shutil.copy(SHELL, self.scratch)))
        output, errors = process.communicate(timeout=PATIENCE)
        self.assertEqual((process.returncode, output), (1, "version 0.0, 8 failures\n"))
        [line] = errors.splitlines()
        self.assertRegex(line, f"^weft: libucp.so.0 cannot use its engine, libweft-ucp.so: .*{reason}")

    def test_it_exports_the_functions_of_ucx_and_nothing_else(self) -> None:
        headers = Path(os.environ["UCX_HEADERS"])
        text = self.output(os.environ["CC"], "-E", "-P", "-I", headers, headers / "ucp/api/ucp.h")
        declared = set(re.findall(r"\b(ucp_\w+)\s*\((?!\*)", text)) - set(re.findall(r"inline \w+ (ucp_\w+)", text))
        exports = self.exports(SHELL)
        self.assertGreater(len(declared), 100)
        self.assertEqual(declared - exports, set())
        self.assertEqual(len(exports), 120)
        self.assertEqual({name for name in exports if not name.startswith("ucp_")}, set())
        self.assertRegex(self.output("objdump", "-p", SHELL), r"SONAME +libucp\.so\.0\n")

    def test_it_needs_only_libc(self) -> None:
        self.assertEqual(self.needs_besides_glibc(SHELL), set())

    def test_the_engine_brings_no_library_that_a_program_may_have_its_own_of(self) -> None:
        self.assertEqual({name for name in self.needs_besides_glibc(ENGINE) if not name.startswith(SHARED)}, set())
        self.assertEqual(self.exports(ENGINE), {"weft_ucp_function"})

    def test_a_program_that_makes_no_call_gets_no_engine(self) -> None:
        mapped = self.output("sh", "-c", "cat /proc/$$/maps; true", LD_PRELOAD=str(SHELL))
        self.assertIn(SHELL.name, mapped)
        self.assertNotIn(ENGINE.name, mapped)

    def test_preloading_it_adds_no_other_library(self) -> None:
        def started(**variables: str) -> set[str]:
            process = self.start("true", LD_DEBUG="files", **variables)
            _, trace = process.communicate(timeout=PATIENCE)
            self.assertEqual(process.returncode, 0, trace)
            return {Path(path).name for path in re.findall(r"calling init: (\S+)", trace)}

        added = started(LD_PRELOAD=str(SHELL)) - started()
        self.assertEqual({name for name in added if not GLIBC.match(name)}, {SHELL.name})

    def test_libraries_that_a_program_opens_later_are_its_own(self) -> None:
        names = ["libfmt.so.9"]
        if not glob.glob("/sys/class/infiniband/*") + glob.glob("/dev/infiniband/*"):
            names += ["libibverbs.so.1"]
        names += [name for name in ("libssl.so.3", "libcrypto.so.3", "libstdc++.so.6") if not name.startswith(SHARED)]
        own = [self.library(name, "") for name in names]
        plugin = self.library("plugin.so", "", "-Wl,--no-as-needed,-rpath,$ORIGIN", *own)
        mapped = self.output(LOADER, plugin, LD_PRELOAD=str(SHELL))
        self.assertIn(str(ENGINE.resolve()), mapped)
        self.assertEqual([library for library in own if str(library) not in mapped], [])

    def test_it_wins_over_the_libucp_in_a_programs_run_path(self) -> None:
        other = self.library("libucp.so.0", "int ucp_get_version_string;")
        plugin = self.library("plugin.so", "", "-Wl,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN", other)
        mapped = self.output(LOADER, plugin, LD_PRELOAD=str(SHELL))
        self.assertIn(str(plugin), mapped)
        self.assertNotIn(str(other), mapped)

    @unittest.skipUnless(CONDA_PERFTEST.exists(), "conda-forge's UCX is not there; `make bench` installs it")
    def test_a_program_of_conda_forge_needs_no_library_path(self) -> None:
        process = self.start("env", "-u", "LD_LIBRARY_PATH", f"LD_PRELOAD={SHELL}", "LD_DEBUG=files", CONDA_PERFTEST,
                             "-l", "-t", "tag_lat", "-n", 10, "-w", 1)
        output, trace = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, 0, output)
        self.assertIn("Final:", output)
        started = [Path(path) for path in re.findall(r"calling init: (\S+)", trace)]
        self.assertEqual([path for path in started if "ucp" in path.name], [SHELL, ENGINE.resolve()])

    def test_a_moved_pair_works_by_a_relative_path_and_through_a_link(self) -> None:
        shutil.copytree(SHELL.parent, self.scratch / "moved")
        (self.scratch / "links").mkdir()
        (self.scratch / "links/other.so").symlink_to("../moved/libucp.so.0")
        for path in (f"{self.scratch}/moved/libucp.so.0", "moved/libucp.so.0", "./links/other.so"):
            with self.subTest(path=path):
                self.assertEqual(self.output("env", "-C", self.scratch, f"LD_PRELOAD={path}", CALLER), WORKS)
        self.assertEqual(self.output("env", "-C", self.scratch, "LD_LIBRARY_PATH=moved", CALLER), WORKS)

    def test_a_bad_variable_is_explained_by_name(self) -> None:
        errors = self.finish(self.start(LOADER, "libc.so.6", LD_PRELOAD=str(SHELL), UCX_RNDV_THRESH="soon"), status=2)
        self.assertIn('UCX_RNDV_THRESH: "soon"', errors)

    @unittest.skipUnless(shutil.which("ucx_info"), "ucx_info, of ucx-utils, is not there")
    def test_all_of_ucxs_own_defaults_are_accepted(self) -> None:
        defaults = dict(re.findall(r"^(UCX_\w+)=(.*)$", self.output("ucx_info", "-c"), re.MULTILINE))
        self.assertIn("UCX_TLS", defaults)
        self.assertIn(ENGINE.name, self.output(LOADER, "libc.so.6", LD_PRELOAD=str(SHELL), **defaults))

    def test_a_missing_engine_is_explained_once(self) -> None:
        self.check_refusal(f"{self.scratch}/libweft-ucp.so: .*No such file")

    def test_a_damaged_engine_is_explained_once(self) -> None:
        (self.scratch / ENGINE.name).write_text("not a library")
        self.check_refusal(f"{self.scratch}/libweft-ucp.so: file too short")

    def test_an_engine_of_another_release_is_explained_once(self) -> None:
        self.library(ENGINE.name, "void* weft_ucp_function(const char* name) { return 0; }")
        self.check_refusal("ucp_config_read: it lacks this function")


if __name__ == "__main__":
    main()
