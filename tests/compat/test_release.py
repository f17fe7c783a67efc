"""Today's build works with the programs, the peers and the provider of one release. `run` starts this."""

import itertools
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.programs.support import ADDRESS, BIN, BUILD, PORT, Process, ProgramTest, main

RELEASE = Path(os.environ["RELEASE_DIRECTORY"])
LIB = {"old": RELEASE / "build/lib", "new": BUILD / "lib"}
DIRECTIONS = (("old", "new"), ("new", "old"))  # the dialler, and the listener
LIBRARY = "libweft.so"
PROVIDER = "libfabric/libweft*-fi.so"  # libfabric loads the alias too, where there is one


class CompatTest(ProgramTest):
    @contextmanager
    def case(self, seconds: int = 30, **parameters: object) -> Iterator[None]:
        """A subtest with a time limit. Its processes end with it."""
        signal.signal(signal.SIGALRM, lambda *_: self.fail(f"not done after {seconds} s"))
        with self.subTest(**parameters):
            self.traces = Path(self.enterContext(tempfile.TemporaryDirectory()))
            signal.alarm(seconds)
            try:
                yield
            finally:
                signal.alarm(0)
        self.doCleanups()

    def start_on(self, version: str, *command: object, **variables: str) -> Process:
        """Starts it on that version's library and provider, while the loader records what each process loads."""
        return self.start(*command, LD_LIBRARY_PATH=str(LIB[version]), FI_PROVIDER_PATH=str(LIB[version] / "libfabric"),
                          LD_DEBUG="libs", LD_DEBUG_OUTPUT=str(self.traces / version), **variables)

    def check_loaded(self, version: str, program: object, library: str) -> None:
        """The program ran, and the only Weft that it ever loaded was that version's."""
        loaded: set[Path] = set()
        for path in self.traces.glob(f"{version}.*"):
            trace = path.read_text()
            if f"initialize program: {program}\n" in trace:
                loaded |= {Path(name).resolve() for name in re.findall(r"calling init: (.*/libweft[^/\n]*)\n", trace)}
        self.assertTrue(loaded, f"{program} loaded nothing of Weft's")
        self.assertEqual(loaded, {each.resolve() for each in LIB[version].glob(library)}, f"what {program} loaded")

    def finish_both(self, client: Process, server: Process) -> tuple[str, str]:
        """The output of each. If the client fails, the cause may be in the server's errors, so they are shown too."""
        try:
            output = self.finish(client)
        except AssertionError as failure:
            server.kill()
            failure.add_note(f"The other end said: {server.communicate()[1]}")
            raise
        return output, self.finish(server)


class Binaries(CompatTest):
    def soname(self, version: str) -> str:
        dynamic = self.output("readelf", "--dynamic", LIB[version] / LIBRARY, LC_ALL="C")
        names: list[str] = re.findall(r"soname: \[(.*)\]", dynamic)
        self.assertEqual(len(names), 1, dynamic)
        return names[0]

    def symbols(self, version: str) -> set[str]:
        return set(self.output("nm", "--dynamic", "--defined-only", "--just-symbols", LIB[version] / LIBRARY).split())

    def test_the_soname_is_the_same(self) -> None:
        with self.case():
            self.assertEqual(self.soname("new"), self.soname("old"))

    def test_every_symbol_is_still_exported(self) -> None:
        with self.case():
            released = self.symbols("old")
            self.assertTrue(released)
            if missing := released - self.symbols("new"):
                self.fail(f"no longer exported:\n{self.output('c++filt', *sorted(missing))}")

    def test_the_examples_run_on_the_new_library(self) -> None:
        # The release's own tests judge its examples.
        with self.case(seconds=130):
            # `timeout` ends the examples too, which killing the tests would not.
            self.finish(self.start_on("new", "timeout", 120, sys.executable, "-B",
                                      RELEASE / "source/tests/programs/test_examples.py",
                                      BUILD_DIRECTORY=str(RELEASE / "build")))
            for source in (RELEASE / "source/examples").glob("*.cpp"):
                self.check_loaded("new", RELEASE / "build/bin" / source.stem, LIBRARY)


class Peers(CompatTest):
    PEER = RELEASE / "peer"

    def converse(self, dialler: str, listener: str, link: str, by_port: bool, **settings: str) -> None:
        server = self.start_on(listener, self.PEER, WEFT_LINKS=link, WEFT_LISTEN=ADDRESS if by_port else "", **settings)
        address = self.line(server)
        client = self.start_on(dialler, self.PEER, ADDRESS if by_port else address, WEFT_LINKS=link, **settings)
        self.assertEqual(self.finish_both(client, server), (f"verified over {link}\n",) * 2)
        for version in LIB:
            self.check_loaded(version, self.PEER, LIBRARY)

    def check_link(self, link: str) -> None:
        for (dialler, listener), encrypt, by_port in itertools.product(DIRECTIONS, (False, True), (False, True)):
            with self.case(dialler=dialler, listener=listener, encrypt=encrypt, by_port=by_port):
                settings = {"WEFT_ENCRYPT": "yes", "WEFT_SECRET": "known to both"} if encrypt else {}
                self.converse(dialler, listener, link, by_port, **settings)

    def test_shm(self) -> None:
        self.check_link("shm")

    def test_tcp(self) -> None:
        self.check_link("tcp")

    def test_udp(self) -> None:
        self.check_link("udp")

    def test_rc_on_the_adapter_model(self) -> None:
        # The fabric stays until this process ends.
        fabric = subprocess.check_output([BIN / "adapter_fabric", str(os.getpid())], text=True, timeout=30)
        model = {"LD_PRELOAD": str(BUILD / "lib/libadapter_model.so"), "MODEL_DEVICES": "name=a; name=b",
                 "MODEL_FABRIC": fabric.strip()}
        # The lower limit on locked memory leaves too little for some of the queue pairs for RDMA.
        for (dialler, listener), limit in itertools.product(DIRECTIONS, (1 << 40, 3 << 20)):
            with self.case(dialler=dialler, listener=listener, limit=limit):
                one_port = {"WEFT_RDMA_DEVICES": "a", "WEFT_IB_NUM_PATHS": "16"} if limit < 1 << 40 else {}
                self.converse(dialler, listener, "rc", False, MODEL_LOCKED_LIMIT=str(limit), WEFT_LOG="off", **one_port,
                              **model)

    def test_rails_and_failover_are_done_without(self) -> None:
        # The release ignores both settings.
        for (dialler, listener), link in itertools.product(DIRECTIONS, ("tcp", "udp")):
            with self.case(dialler=dialler, listener=listener, link=link):
                self.converse(dialler, listener, link, False, WEFT_FAILOVER="yes", WEFT_RAILS_PER_PATH="2")

    def test_encryption_at_one_end_only_is_refused(self) -> None:
        for (dialler, listener), encrypting in itertools.product(DIRECTIONS, LIB):
            with self.case(dialler=dialler, listener=listener, encrypting=encrypting):
                settings = {version: {"WEFT_LINKS": "tcp", "WEFT_ENCRYPT": "yes" if version == encrypting else "no"}
                            for version in LIB}
                server = self.start_on(listener, self.PEER, **settings[listener])
                client = self.start_on(dialler, self.PEER, self.line(server), **settings[dialler])
                self.assertIn("encrypt", self.finish(client, status=1))


class Provider(CompatTest):
    def test_pingpong(self) -> None:
        for (dialler, listener), endpoint in itertools.product(DIRECTIONS, ("rdm", "msg", "dgram")):
            with self.case(client=dialler, server=listener, endpoint=endpoint):
                command = ("fi_pingpong", "-p", "weft", "-e", endpoint, "-c", "-I", 10)
                server = self.start_on(listener, *command, "-B", PORT)
                self.await_listener(server)
                client = self.start_on(dialler, *command, "-P", PORT, "127.0.0.1")
                for output in self.finish_both(client, server):
                    self.assertRegex(output, r"(?m)^1m +10 +=10 ")
                for version in LIB:
                    self.check_loaded(version, "fi_pingpong", PROVIDER)

    def test_several_connections_at_once(self) -> None:
        program = BIN / "compat_connections"
        for (dialler, listener), form, link in itertools.product(DIRECTIONS, ("own", "sockaddr"), ("shm", "tcp")):
            with self.case(client=dialler, server=listener, format=form, link=link):
                server = self.start_on(listener, program, form, WEFT_LINKS=link)
                client = self.start_on(dialler, program, form, self.line(server), WEFT_LINKS=link)
                self.assertEqual(self.finish_both(client, server), ("4 connections verified\n",) * 2)
                for version in LIB:
                    self.check_loaded(version, program, PROVIDER)


if __name__ == "__main__":
    main()
