"""weft info, config and run, and what the command makes of bad arguments."""

import os
import re
import shutil
import socket
import tempfile
from pathlib import Path

from support import SOURCE, WEFT, ProgramTest, main


class Arguments(ProgramTest):
    def test_every_help_shows_an_example(self) -> None:
        overview = self.output(WEFT)
        self.assertEqual(overview, self.output(WEFT, "--help"))
        names = re.findall(r"^  (\w+)  ", overview.partition("Subcommands:")[2], re.MULTILINE)
        self.assertLessEqual({"info", "config", "perf", "run"}, set(names))
        for name in names:
            self.assertRegex(self.output(WEFT, name, "--help"), rf"Examples?:\n.*weft {name}")

    def test_bad_arguments_are_named(self) -> None:
        for arguments, complaint in {
            "inof": "inof",
            "info --jsno": "--jsno",
            "config --json --markdown": "excludes",
            "perf": "A test",
            "perf speed": "speed not in",
            "perf latency --size big": '--size: "big"',
            "perf latency --size 1TiB": "0 to 64GiB",
            "perf latency --seconds 0": "--seconds",
            "perf latency --seconds nan": "--seconds",
            "perf stream --window 0": "--window is 1 to",
            "perf latency --cpus 0": "--cpus takes two",
            "perf latency --memory allocated": "for put, get and atomic",
            "perf put --active": "for latency and stream",
            "perf put --size 0": "for messages only",
            "perf put --blocks 2": "requires --size",
            "perf put --size 100 --blocks 3": "multiple of --blocks",
            "perf put --size 100 --blocks 0": "--blocks is 1 to",
            "perf stream --size 100 --blocks 2": "for put and get",
            "perf atomic --size 16": "8 bytes",
            "perf latency --listen 127.0.0.1:1 --connect 127.0.0.1:1": "excludes",
            "perf latency --links tpc": "did you mean tcp",
            "perf latency --connect 127.0.0.1": "no port",
            "perf latency --connect 127.0.0.1:0": "port 0",
            "perf --listen 127.0.0.1:99999": "65535",
            "doctor --connect ::1:7400": "in brackets",
            "doctor --connect weft-01": "cut short",
            "doctor --listen localhost": "no port",
        }.items():
            with self.subTest(arguments):
                self.assertIn(complaint, self.finish(self.start(WEFT, *arguments.split()), status=2))
                record = self.failure(WEFT, *arguments.split(), status=2)
                self.assertEqual(record["code"], "usage")
                self.assertIn(complaint, record["error"])

    def test_an_empty_address_is_not_taken_for_none(self) -> None:
        self.assertIn("empty", self.finish(self.start(WEFT, "doctor", "--connect", ""), status=2))

    def test_a_failure_is_json_too(self) -> None:
        for arguments in (["info"], ["config"], ["doctor"], ["perf", "latency"]):
            with self.subTest(arguments):
                self.assertEqual(self.failure(WEFT, *arguments, WEFT_PEER_TIMEOUT="soon")["code"], "invalid argument")

    def test_settings_that_no_worker_starts_with_are_a_failure(self) -> None:
        for name, value, complaint in (("WEFT_INTERFACES", "absent0", "absent0"),
                                       ("WEFT_LISTEN", "127.0.0.1", "no port"),
                                       ("WEFT_LISTEN", "0.0.0.0:7400", "WEFT_SECRET"),
                                       ("WEFT_ADVERTISE", "0.0.0.0", "wildcard")):
            for command, field in (("config", "settings"), ("info", "links")):
                with self.subTest(command=command, value=value):
                    self.assertIn(complaint, self.finish(self.start(WEFT, command, **{name: value}), status=1))
                    self.assertIn(field, self.failure(WEFT, command, status=1, **{name: value}))

    def test_a_server_that_holds_the_port_is_no_failure(self) -> None:
        port = self.enterContext(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for command in ("config", "info", "doctor"):
            self.output(WEFT, command, WEFT_LISTEN=f"127.0.0.1:{port}", WEFT_LINKS="tcp")
            self.output(WEFT, command, WEFT_PORTS=str(port), WEFT_LINKS="tcp")

    def test_bad_settings_are_named_once(self) -> None:
        for arguments in (["info"], ["config"], ["perf", "latency"]):
            with self.subTest(arguments):
                errors = self.finish(self.start(WEFT, *arguments, WEFT_LINKS="tpc"), status=1)
                self.assertRegex(errors, r'\Aweft: .*"tpc".*did you mean tcp\?\n\Z')
                errors = self.finish(self.start(WEFT, *arguments, WEFT_PEER_TIMEOUT="soon"), status=1)
                self.assertRegex(errors, r"\Aweft: WEFT_PEER_TIMEOUT.*10ms to .*\n\Z")

    def test_output_that_cannot_be_written_is_an_error(self) -> None:
        errors = self.finish(self.start("sh", "-c", '"$0" config >/dev/full', WEFT), status=1)
        self.assertIn("No space left", errors)


class Info(ProgramTest):
    def test_says_what_is_usable_and_why_not(self) -> None:
        [info] = self.records(WEFT, "info", WEFT_LINKS="tcp")
        self.assertEqual(info["version"], self.output(WEFT, "--version").strip())
        links = {link["name"]: link for link in info["links"]}
        self.assertTrue(links["tcp"]["usable"])
        self.assertFalse(links["shm"]["usable"])
        self.assertIn("WEFT_LINKS", links["shm"]["detail"])
        self.assertRegex(self.output(WEFT, "info"), r"shm +usable +\S")


class Config(ProgramTest):
    def test_shows_values_sources_and_ranges(self) -> None:
        [config] = self.records(WEFT, "config", WEFT_PEER_TIMEOUT="1.5 s")
        settings = {setting["name"]: setting for setting in config["settings"]}
        self.assertEqual([settings["peer_timeout"][field] for field in ("value", "source", "default")],
                         ["1500ms", "environment", "30s"])
        self.assertEqual(settings["encrypt"]["source"], "default")
        self.assertRegex(self.output(WEFT, "config", WEFT_PEER_TIMEOUT="2"), r"peer_timeout +2s +environment +10ms to")

    def test_never_shows_the_secret(self) -> None:
        for options in ("", "--json", "--markdown"):
            self.assertNotIn("sesame", self.output(WEFT, "config", *options.split(), WEFT_SECRET="sesame"))

    def test_odd_text_stays_text(self) -> None:
        odd = 'a"\x1b[2J\udcff'  # the last is the byte 0xff
        [config] = self.records(WEFT, "config", WEFT_UGNI_LIBRARY=odd)
        self.assertIn('a"\x1b[2J\ufffd', [setting["value"] for setting in config["settings"]])
        self.assertNotIn("\x1b", self.output(WEFT, "config", WEFT_UGNI_LIBRARY=odd[:-1]))

    def test_the_settings_page_is_true(self) -> None:
        page = (SOURCE / "docs/settings.md").read_text()
        self.assertEqual(page[page.index("| Variable | Default |"):], self.output(WEFT, "config", "--markdown"),
                         "put the output of `weft config --markdown` at the end of docs/settings.md")


class Run(ProgramTest):
    """tests/mpi runs MPI through both doors. Here empty libraries stand in for them, beside a copy of the command."""

    LIST = "OMPI_MCA_mca_base_env_list"

    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.install(self.scratch / "weft")

    def install(self, root: Path) -> None:
        self.provider, self.ucp = root / "lib/libfabric/libweft-fi.so", root / "lib/weft/libucp.so.0"
        self.weft = root / "bin/weft"
        for path in (self.provider, self.ucp, self.weft):
            path.parent.mkdir(parents=True)
        self.provider.touch()
        self.output(os.environ["CXX"], "-shared", "-nostdlib", "-x", "c", "/dev/null", "-o", self.ucp)
        shutil.copy(WEFT, self.weft)

    def variables(self, *arguments: str, **given: str) -> dict[str, str]:
        lines = self.output(self.weft, "run", *arguments, **given).splitlines()
        return {name: value for name, _, value in (line.partition("=") for line in lines)}

    def complaint(self, *arguments: str, status: int = 1, **given: str) -> str:
        return self.finish(self.start(self.weft, "run", *arguments, **given), status)

    def test_sets_what_it_prints(self) -> None:
        for via in map(str.split, ("", "--via ucp", "--via ofi")):
            self.assertLessEqual(self.variables(*via).items(), self.variables(*via, "--", "env").items())

    def test_offers_both_doors_unless_one_is_named(self) -> None:
        ucp = {"LD_PRELOAD": str(self.ucp)}
        ofi = {"FI_PROVIDER_PATH": str(self.provider.parent), "FI_PROVIDER": "weft"}
        for arguments, expected in {"": ucp | ofi, "--via ucp": ucp, "--via=UCP": ucp, "--via Ofi": ofi}.items():
            got = self.variables(*arguments.split())
            self.assertEqual({name: got[name] for name in ucp | ofi if name in got}, expected)
            self.assertLessEqual(set(expected), set(got[self.LIST].split(";")))
        self.assertIn("verbs not in", self.complaint("--via", "verbs", "true", status=2))
        self.assertIn("--via", self.complaint("--via", status=2))

    def test_via_ofi_sets_what_the_first_release_did(self) -> None:
        self.assertEqual(self.variables("--via", "ofi", UCX_TLS="tcp"), {
            "FI_PROVIDER_PATH": str(self.provider.parent), "FI_PROVIDER": "weft",
            "OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "ofi", "OMPI_MCA_mtl_ofi_provider_include": "weft",
            "OMPI_MCA_osc": "rdma", "OMPI_MCA_osc_rdma_btls": "ofi",
            "OMPI_MCA_btl": "ofi,self", "OMPI_MCA_btl_ofi_provider_include": "weft",
            "MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1",
            self.LIST: "FI_PROVIDER_PATH;FI_PROVIDER;WEFT_INTERFACES"})

    def test_keeps_what_the_user_set(self) -> None:
        got = self.variables("--", "env", OMPI_MCA_pml="ob1", MPIR_CVAR_NOLOCAL="0", FI_PROVIDER_PATH="/other",
                             LD_PRELOAD="libm.so.6", WEFT_LINKS="tcp", UCX_TLS="tcp")
        self.assertEqual((got["OMPI_MCA_pml"], got["MPIR_CVAR_NOLOCAL"]), ("ob1", "0"))
        self.assertEqual(got["FI_PROVIDER_PATH"], f"/other:{self.provider.parent}")
        self.assertEqual(got["LD_PRELOAD"], f"libm.so.6:{self.ucp}")
        self.assertLessEqual({"WEFT_LINKS", "UCX_TLS"}, set(got[self.LIST].split(";")))

    def test_extends_the_list_of_variables_that_the_user_forwards(self) -> None:
        names = ["A", "LD_PRELOAD", "ASAN_OPTIONS", "WEFT_INTERFACES"]
        self.assertEqual(self.variables("--via", "ucp", **{self.LIST: "A"})[self.LIST], ";".join(names))
        got = self.variables("--via", "ucp", **{self.LIST: "A", f"{self.LIST}_delimiter": "+"})
        self.assertEqual(got[self.LIST], "+".join(names))

    def test_runs_a_program_that_was_built_with_address_sanitizer(self) -> None:
        source, program = self.scratch / "seven.cpp", self.scratch / "seven"
        source.write_text("int main() { return 7; }")
        self.output(os.environ["CXX"], "-fsanitize=address", source, "-o", program)
        self.assertEqual(self.complaint(str(program), status=7), "")

    def test_a_pml_without_ucx_chooses_the_provider(self) -> None:
        for pml, provider in {"cm": True, "^ucx": True, "ucx": False, "^ob1": False, "": False}.items():
            self.assertEqual(self.variables(OMPI_MCA_pml=pml)["OMPI_MCA_btl"] == "ofi,self", provider, pml)

    def test_asks_open_mpi_whether_it_has_ucx(self) -> None:
        folder = self.scratch / "open mpi"
        folder.mkdir()

        def program(name: str, script: str) -> None:
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

        def pml(launcher: str = "mpirun") -> str:
            [chosen] = {self.variables(command, PATH=f"/absent:{folder}:/usr/bin")["OMPI_MCA_pml"]
                        for command in (launcher, str(folder / launcher))}
            return chosen

        program("mpirun", "env")
        program("srun", "env")
        self.assertEqual(pml(), "^ob1")
        for components, expected in {"": "^ob1", "cm ucx": "ucx", "cm ob1": "cm"}.items():
            program("ompi_info", f"for name in {components}; do echo mca:pml:$name:version; done")
            self.assertEqual((pml(), pml("srun")), (expected, "^ob1"))
        program("oshmem_info", "")
        self.assertEqual(pml(), "ucx")

    def test_passes_on_arguments_and_status(self) -> None:
        words = ["a b", "--help", "", "[x,y]", "--", "info", "--via", "none"]
        for before in ("--", "", "--via ucp --", "--via ofi", "--via=ucp"):
            script = 'printf "%s|" "$@" >&2; exit 7'
            self.assertEqual(self.complaint(*before.split(), "sh", "-c", script, "sh", *words, status=7),
                             "|".join(words) + "|")

    def test_names_what_a_command_with_its_own_forwarding_must_add_for_the_provider(self) -> None:
        complaint = self.complaint("--via", "ofi", "--", "sh", "-c", "exit 7", "-x", status=7, WEFT_LINKS="tcp")
        self.assertRegex(complaint, "an -x for each of FI_PROVIDER_PATH;.*WEFT_LINKS")

    def test_takes_the_one_door_that_was_built(self) -> None:
        for via, other in (("ucp", self.provider), ("ofi", self.ucp)):
            other.rename(self.scratch / "aside")
            self.assertEqual(self.variables(), self.variables("--via", via))
            (self.scratch / "aside").rename(other)

    def test_explains_a_path_that_cannot_be_preloaded(self) -> None:
        for folder in ("a b", "a:b"):
            self.install(self.scratch / folder)
            self.assertIn("has a space or a colon", self.complaint("--via", "ucp", "true"))
            self.assertRegex(self.complaint("sh", "-c", "exit 7", status=7), "only the libfabric provider: .* a colon")
            self.assertEqual(self.variables(), self.variables("--via", "ofi"))

    def test_says_what_is_missing(self) -> None:
        self.assertIn("cannot run ./absent", self.complaint("--", "./absent"))
        for via, library in (("ucp", self.ucp), ("ofi", self.provider)):
            library.unlink()
            self.assertIn(f"{library} is missing", self.complaint("--via", via, "true"))
        self.assertRegex(self.complaint("--", "true"), "libucp.so.0 is missing.*libweft-fi.so is missing")


if __name__ == "__main__":
    main()
