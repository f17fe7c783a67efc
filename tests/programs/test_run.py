"""weft run. tests/mpi runs real MPIs; here, libraries that only have their symbols stand in for them."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from support import ADDRESS, BUILD, PATIENCE, PORT, WEFT, ProgramTest, main

PRELOAD = "lib/weft/libweft-run.so"
PROVIDER = "lib/libfabric/libweft-fi.so"
LIST = "OMPI_MCA_mca_base_env_list"
SPARE_LIST = f"{LIST}_internal"  # which, unlike that one, may be used together with -x
PRINT_ENVIRONMENT = """extern "C" int puts(const char*); extern "C" char** environ;
                       int main() { for (char** each = environ; *each; ++each) puts(*each); }"""
COMPONENTS = "mca_pml_ob1_component mca_pml_cm_component mca_mtl_ofi_component mca_btl_ofi_component"
OPEN_MPI = f"PMPI_Init MPI_Init ompi_mpi_comm_world {COMPONENTS}"


def build(file: Path, source: str = "", *options: object, exports: str = "", imports: str = "") -> Path:
    """A library, or a program that prints its environment, with those symbols."""
    source += "".join(f'extern "C" void {name}() {{}}' for name in exports.split())
    source += "".join(f'extern "C" void {name}(); void use_{name}() {{ {name}(); }}' for name in imports.split())
    file.parent.mkdir(parents=True, exist_ok=True)
    kind = ["-shared", "-fPIC"] if ".so" in file.name else ["-Wl,--allow-shlib-undefined"]
    subprocess.run([os.environ["CXX"], *kind, "-x", "c++", "-", "-x", "none", "-Wl,--no-as-needed", *map(str, options),
                    "-o", file], input=source, text=True, check=True)
    return file


class RunTest(ProgramTest):
    """Empty libraries stand in for the doors, beside a copy of the command."""

    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.install(self.scratch / "weft")

    def install(self, root: Path) -> None:
        self.provider, self.ucp = root / PROVIDER, root / "lib/weft/libucp.so.0"
        self.weft = root / "bin/weft"
        for path in (self.provider, self.ucp, self.weft):
            path.parent.mkdir(parents=True)
        self.provider.touch()
        build(self.ucp, "", "-nostdlib")
        self.preload = shutil.copy(BUILD / PRELOAD, root / PRELOAD)
        shutil.copy(WEFT, self.weft)

    def outcome(self, *arguments: object, **given: str) -> tuple[dict[str, str], str]:
        """The variables that the command prints, and what `weft run` has said."""
        process = self.start(self.weft, "run", *arguments, **given)
        output, errors = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, 0, errors)
        return {name: value for name, _, value in (line.partition("=") for line in output.splitlines())}, errors

    def variables(self, *arguments: object, **given: str) -> dict[str, str]:
        variables, errors = self.outcome(*arguments, **given)
        self.assertEqual(errors, "")
        return variables

    def remark(self, *arguments: object, **given: str) -> str:
        [line] = self.outcome(*arguments, **given)[1].splitlines()
        return line

    def complaint(self, *arguments: str, status: int = 1, **given: str) -> str:
        return self.finish(self.start(self.weft, "run", *arguments, **given), status)


class AnyCommand(RunTest):
    def test_sets_what_it_prints(self) -> None:
        for via in map(str.split, ("", "--via ucp", "--via ofi")):
            self.assertLessEqual(self.variables(*via).items(), self.variables(*via, "--", "env").items())

    def test_offers_both_doors_unless_one_is_named(self) -> None:
        for arguments, (ucp, ofi) in {"": (True, True), "--via ucp": (True, False), "--via=UCP": (True, False),
                                      "--via Ofi": (False, True)}.items():
            got = self.variables(*arguments.split())
            self.assertEqual(got["LD_PRELOAD"], f"{self.ucp}:" * ucp + str(self.preload))
            self.assertEqual(got.get("FI_PROVIDER_PATH"), str(self.provider.parent) if ofi else None)
            self.assertLessEqual(got.keys() & {"LD_PRELOAD", "FI_PROVIDER_PATH"}, set(got[SPARE_LIST].split(";")))
            self.assertFalse(got.keys() & {"FI_PROVIDER", "MPIR_CVAR_NOLOCAL"})
        self.assertIn("verbs not in", self.complaint("--via", "verbs", "true", status=2))
        self.assertIn("--via", self.complaint("--via", status=2))

    def test_keeps_what_the_user_set(self) -> None:
        got = self.variables("--", "env", OMPI_MCA_pml="ob1", MPIR_CVAR_NOLOCAL="0", FI_PROVIDER_PATH="/other",
                             LD_PRELOAD="libm.so.6", WEFT_LINKS="tcp", UCX_TLS="tcp")
        self.assertEqual((got["OMPI_MCA_pml"], got["MPIR_CVAR_NOLOCAL"]), ("ob1", "0"))
        self.assertEqual(got["FI_PROVIDER_PATH"], f"/other:{self.provider.parent}")
        self.assertEqual(got["LD_PRELOAD"], f"libm.so.6:{self.ucp}:{self.preload}")
        self.assertLessEqual({"WEFT_LINKS", "UCX_TLS"}, set(got[SPARE_LIST].split(";")))

    def test_extends_the_list_of_variables_that_the_user_forwards(self) -> None:
        names = ["A", "LD_PRELOAD", "ASAN_OPTIONS", "WEFT_INTERFACES"]
        self.assertEqual(self.variables("--via", "ucp", **{LIST: "A"})[LIST], ";".join(names))
        got = self.variables("--via", "ucp", **{LIST: "A", f"{LIST}_delimiter": "+"})
        self.assertEqual(got[LIST], "+".join(names))

    def test_running_twice_changes_nothing(self) -> None:
        self.assertEqual(self.variables("--", self.weft, "run"), self.variables())

    def test_says_when_a_site_has_ruled_weft_out(self) -> None:
        for value in ("tcp", "^weft"):
            self.assertIn(f"will not use Weft: FI_PROVIDER={value} ", self.remark("true", FI_PROVIDER=value))
        self.assertIn("btl=tcp,self", self.remark("true", OMPI_MCA_pml="ob1", OMPI_MCA_btl="tcp,self"))
        for value in ("tcp,weft", "^tcp"):
            self.assertEqual(self.variables("env", FI_PROVIDER=value)["FI_PROVIDER"], value)

    def test_runs_a_program_that_was_built_with_address_sanitizer(self) -> None:
        source, program = self.scratch / "seven.cpp", self.scratch / "seven"
        source.write_text("int main() { return 7; }")
        self.output(os.environ["CXX"], "-fsanitize=address", source, "-o", program)
        self.assertEqual(self.complaint(str(program), status=7), "")

    def test_passes_on_arguments_and_status(self) -> None:
        words = ["a b", "--help", "", "[x,y]", "--", "info", "--via", "none"]
        for before in ("--", "", "--via ucp --", "--via ofi", "--via=ucp"):
            script = 'printf "%s|" "$@" >&2; exit 7'
            self.assertEqual(self.complaint(*before.split(), "sh", "-c", script, "sh", *words, status=7),
                             "|".join(words) + "|")

    def test_takes_the_one_door_that_was_built(self) -> None:
        for via, other in (("ucp", self.provider), ("ofi", self.ucp)):
            other.rename(self.scratch / "aside")
            plain, named = self.variables(), self.variables("--via", via)
            self.assertEqual(plain | {"_WEFT_RUN": ""}, named | {"_WEFT_RUN": ""})
            (self.scratch / "aside").rename(other)

    def test_explains_a_path_that_cannot_be_preloaded(self) -> None:
        for folder in ("a b", "a:b"):
            self.install(self.scratch / folder)
            self.assertIn("has a space or a colon", self.complaint("--via", "ucp", "true"))
            self.assertRegex(self.complaint("sh", "-c", "exit 7", status=7), "only the libfabric provider: .* a colon")
            for got in (self.outcome()[0], self.variables("--via", "ofi")):
                self.assertEqual((got.get("LD_PRELOAD"), got["FI_PROVIDER"]), (None, "weft"))

    def test_says_what_is_missing(self) -> None:
        self.assertIn("cannot run ./absent", self.complaint("--", "./absent"))
        for via, library in (("ucp", self.ucp), ("ofi", self.provider)):
            library.unlink()
            self.assertIn(f"{library} is missing", self.complaint("--via", via, "true"))
        self.assertRegex(self.complaint("--", "true"), "libucp.so.0 is missing.*libweft-fi.so is missing")

    def test_a_damaged_program_is_no_obstacle(self) -> None:
        whole = build(self.scratch / "whole", PRINT_ENVIRONMENT)
        launcher = shutil.copy(whole, self.scratch / "srun")
        for size in (0, 10, 64, 4000, whole.stat().st_size - 100):
            whole.write_bytes(Path(launcher).read_bytes()[:size])
            self.assertIn("OMPI_MCA_pml", self.variables(launcher, whole))


class OpenMpi(RunTest):
    def install_mpi(self, more: str = "mca_pml_ucx_component MPI_Session_init") -> None:
        self.library = build(self.scratch / "open mpi/lib/libmpi.so", exports=f"{OPEN_MPI} {more}")
        self.mpirun = build(self.scratch / "open mpi/bin/mpirun", PRINT_ENVIRONMENT)
        self.plain = build(self.mpirun.with_name("ompi_info"), PRINT_ENVIRONMENT, self.library, imports="MPI_Init")

    def program(self, call: str, *libraries: Path) -> Path:
        bindings = build(self.scratch / f"libmpi_{call}.so", exports=call)
        return build(self.scratch / call, PRINT_ENVIRONMENT, self.library, bindings, *libraries, imports=call)

    def pml(self, *arguments: object, via: str = "", **given: str) -> str:
        return self.variables(*via.split(), "--", self.mpirun, *arguments, **given)["OMPI_MCA_pml"]

    def test_takes_the_fastest_pml_that_is_right_for_the_calls(self) -> None:
        self.install_mpi()
        for call, expected in {"MPI_Send": "ucx cm", "MPI_Mrecv": "ucx ob1", "mpi_imrecv_f08_": "ucx ob1",
                               "MPI_Session_init": "ob1 ob1", "mpi_comm_create_from_group_": "ob1 ob1",
                               "MPIX_Comm_revoke": "ob1 ob1", "PMPI_Comm_spawn": "ob1 ob1"}.items():
            program = self.program(call)
            self.assertEqual(f"{self.pml(program)} {self.pml(program, via='--via ofi')}", expected, call)
        self.assertEqual(self.pml("--with-ft", "ulfm", self.plain), "ob1")

    def test_counts_the_calls_of_libraries_but_not_of_bindings(self) -> None:
        self.install_mpi()
        for name, imports, expected in (("libsolver.so", "MPI_Session_init", "ob1"), ("libgomp.so", "dlopen", "ucx"),
                                        ("libplugins.so", "MPI_Send dlopen", "ob1"),
                                        ("libmpi_mpifh.so", "PMPI_Session_init", "ucx")):
            self.assertEqual(self.pml(self.program("MPI_Send", build(self.scratch / name, imports=imports))), expected)

    def test_finds_the_programs_of_a_job(self) -> None:
        self.install_mpi()
        self.program("MPI_Send")
        self.program("MPI_Session_init").rename(self.mpirun.with_name("sessions"))
        for words, expected in {"-n 2 --map-by sh --mca plm_rsh_agent sh ompi_info sh": "ucx",
                                "-x A=1 env B=2 nice -n 1 ompi_info": "ucx", "ompi_info : -n 1 ompi_info": "ucx",
                                "ompi_info : sessions": "ob1", "sh -c ompi_info": "ob1", "absent": "ob1",
                                "--app file ompi_info": "ob1", f"--wdir {self.scratch} ./MPI_Send": "ucx"}.items():
            self.assertEqual(self.pml(*words.split(), PATH=f"{self.mpirun.parent}:/usr/bin"), expected, words)
        srun = shutil.copy(self.mpirun, self.scratch / "srun")
        self.assertEqual(self.variables(srun, "-n2", self.plain)["OMPI_MCA_pml"], "ucx")

    def test_version_4_leaves_ucx_only_if_a_rank_may_lose_the_preload(self) -> None:
        self.install_mpi("mca_pml_ucx_component")
        self.assertEqual((self.pml("python3"), self.pml("python3", via="--via ofi")), ("ucx", "ob1"))
        self.assertEqual((self.pml("sh"), self.pml("env", "-u", "LD_PRELOAD", self.plain)), ("ob1", "cm"))

    def test_takes_the_provider_without_ucx(self) -> None:
        self.install_mpi("")
        self.assertEqual(self.pml(self.plain), "cm")
        self.assertIn("built without ucx", self.remark("--via", "ucp", self.mpirun, self.plain))

    def test_opens_the_btl_that_sleeps_only_for_windows(self) -> None:
        self.install_mpi()
        for via, program, needed in (("ucp", self.plain, False), ("ofi", self.plain, False),
                                     ("ofi", self.program("MPI_Win_create"), True)):
            self.assertEqual("ofi" not in self.variables("--via", via, self.mpirun, program)["OMPI_MCA_btl"], needed)

    def test_chooses_again_when_a_script_starts_the_launcher(self) -> None:
        self.install_mpi()
        for via, before, expected in (("", "", "ucx"), ("--via ofi", "", "cm"), ("", "OMPI_MCA_pml=ob1", "ob1")):
            script = f'{before} "$0" -x A "$1"'
            got = self.variables(*via.split(), "sh", "-c", script, self.mpirun, self.plain)
            self.assertEqual(got["OMPI_MCA_pml"], expected)
            self.assertEqual([name for name in got if name == LIST or name.startswith(("_WEFT", "I_MPI"))], [])
            self.assertIn("LD_PRELOAD", got[SPARE_LIST])
        self.remark("--via", "ofi", "sh", "-c", '"$0" "$1"', self.mpirun, self.plain, FI_PROVIDER="tcp")

    def test_keeps_what_a_script_sets_though_that_was_a_default(self) -> None:
        self.install_mpi()
        script = 'OMPI_MCA_mtl=^ofi MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS=0 "$0" "$1"'
        got = self.variables("sh", "-c", script, self.mpirun, self.plain)
        self.assertEqual((got["OMPI_MCA_mtl"], got["MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS"]), ("^ofi", "0"))

    def test_repeats_what_a_tune_file_forwards(self) -> None:
        self.install_mpi()
        tune = self.scratch / "tune"
        tune.write_text('# -x NOT\n--mca a b -x A="1 2" --x B\n')
        got = self.variables(self.mpirun, "--tune", tune, self.plain)
        self.assertEqual((got[SPARE_LIST].split(";")[:3], got.get(LIST)), (["A=1 2", "B", "LD_PRELOAD"], None))

    def test_reads_the_options_after_one_that_hides_the_programs(self) -> None:
        self.install_mpi()
        for first in ("--app file", "--output-filename test"):
            options = f"{first} --mca pml ob1 --mca btl self".split()
            self.assertIn("btl=self", self.remark(self.mpirun, *options, self.plain))

    def test_warns_a_user_who_insists(self) -> None:
        self.install_mpi()
        matched, sessions = self.program("MPI_Mrecv"), self.program("MPI_Session_init")
        self.assertIn("MPI_Session_init will not work", self.remark("--via", "ucp", self.mpirun, sessions))
        self.assertIn("MPI_Mrecv", self.remark(self.mpirun, "--mca", "pml", "cm", matched))
        self.assertIn("MPI_Mrecv", self.remark(self.mpirun, "sh", OMPI_MCA_mtl="ofi"))

    def test_is_left_alone_when_weft_is_ruled_out(self) -> None:
        self.install_mpi()
        self.assertEqual(self.pml(self.plain, FI_PROVIDER="tcp"), "ucx")
        self.assertEqual(self.pml("-x", "LD_PRELOAD=libm.so.6", self.plain), "cm")
        for options in ("-x FI_PROVIDER=tcp", "--mca btl sm,self", "--mca btl_ofi_provider_include tcp"):
            got, said = self.outcome(self.mpirun, *options.split(), "sh")
            self.assertRegex(said, r"\Aweft run: the job will not use Weft: .*leaves out.*\n\Z")
            self.assertNotIn("OMPI_MCA_pml", got)


class Mpich(RunTest):
    def install_mpi(self, imports: str = "", exports: str = "MPIR_Dup_fn") -> None:
        build(self.scratch / "mpich/lib/libmpi.so.12", exports=f"PMPI_Init {exports}", imports=imports)
        self.mpiexec = build(self.scratch / "mpich/bin/mpiexec.hydra", PRINT_ENVIRONMENT)

    def test_is_told_only_of_a_module_that_it_has(self) -> None:
        job = ["-hosts", "a,b", "sh"]
        self.install_mpi("ucp_init_version fi_getinfo")
        for via, module in {"": None, "--via ucp": "ucx", "--via ofi": "ofi"}.items():
            self.assertEqual(self.variables(*via.split(), self.mpiexec, *job).get("MPIR_CVAR_CH4_NETMOD"), module)
        self.install_mpi("ucp_init_version")
        got, said = self.outcome("--via", "ofi", self.mpiexec, *job)
        self.assertNotIn("MPIR_CVAR_CH4_NETMOD", got)
        self.assertIn("built without libfabric", said)

    def test_says_that_one_host_does_not_use_weft(self) -> None:
        self.install_mpi("fi_getinfo")
        one, two = self.scratch / "one", self.scratch / "two"
        one.write_text("a:2\n# b\n\na\n")
        two.write_text("a:2\nb\n")
        for options in ("", "-hosts a:2", f"-f {one}"):
            self.assertIn("MPIR_CVAR_NOLOCAL=1", self.remark(self.mpiexec, *options.split(), "sh"))
        for options in (f"-f {two}", "-genv MPIR_CVAR_NOLOCAL 1", "-genv MPIR_CVAR_NUM_CLIQUES=2"):
            self.variables(self.mpiexec, *options.split(), "sh")
        self.variables(self.mpiexec, "--version")

    def test_intel_mpi_gets_the_provider(self) -> None:
        self.install_mpi(exports="impi_malloc")
        self.assertLessEqual({"I_MPI_OFI_LIBRARY_INTERNAL": "0", "I_MPI_FABRICS": "ofi",
                              "I_MPI_OFI_PROVIDER": "weft"}.items(), self.variables(self.mpiexec, "sh").items())
        got, said = self.outcome(self.mpiexec, "sh", I_MPI_OFI_PROVIDER="psm3")
        self.assertNotIn("I_MPI_FABRICS", got)
        self.assertIn("will not use Weft: I_MPI_OFI_PROVIDER=psm3", said)


@unittest.skipUnless((BUILD / PROVIDER).exists() and not os.environ["SANITIZE"], "libfabric cannot load the provider")
class Libfabric(ProgramTest):
    def test_weft_comes_first_and_hides_nobody(self) -> None:
        def providers(*command: object) -> list[str]:
            return [line.split()[1] for line in self.output(*command).splitlines() if line.startswith("provider:")]

        others = providers("fi_info")
        got = providers(WEFT, "run", "fi_info")
        self.assertEqual(got, ["weft"] * max(1, got.count("weft")) + others)
        for via in ("ucp", "ofi"):
            self.assertIn("tcp", providers(WEFT, "run", "--via", via, "fi_info", "-p", "tcp"))

    def test_weft_comes_first_in_a_library_that_was_opened_locally(self) -> None:
        scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        library = build(scratch / "libuser.so", """#include <rdma/fabric.h>
            extern "C" const char* first() {
              fi_info* list = nullptr;
              return fi_getinfo(fi_version(), nullptr, nullptr, 0, nullptr, &list) ? "" : list->fabric_attr->prov_name;
            }""", "-lfabric")
        program = build(scratch / "program", """#include <dlfcn.h>
            #include <stdio.h>
            int main(int, char** words) {
              if (dlsym(RTLD_DEFAULT, "fi_getinfo")) return 1;
              puts(((const char* (*)())dlsym(dlopen(words[1], RTLD_NOW | RTLD_LOCAL), "first"))());
            }""")
        self.assertEqual(self.output(WEFT, "run", program, library), "weft\n")

    def test_a_rank_that_dies_is_logged_at_once(self) -> None:
        # Only a death that fails an operation is a warning. The server waits for a tagged message and the client sends
        # a large untagged one, so that send is unfinished whenever the server dies.
        command = [WEFT, "run", "fi_pingpong", "-e", "rdm", "-S", 1 << 20]
        server = self.start(*command, "-m", "tagged", "-B", PORT, PMI_RANK="0", WEFT_LOG="info")
        self.await_listener(server)
        client = self.start(*command, "-P", PORT, ADDRESS.partition(":")[0], PMI_RANK="1")
        while "connected over" not in self.line(server, of_errors=True):
            pass
        server.kill()
        self.assertRegex(self.line(client, of_errors=True),
                         rf"^weft.*operations with .*pid {server.pid}.* its process ended")


if __name__ == "__main__":
    main()
