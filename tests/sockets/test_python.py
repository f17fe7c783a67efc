"""CPython's own socket, selector and asyncio suites end alike on plain TCP and with every connection upgraded."""

import json
import os
import subprocess
import tempfile
import unittest
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.programs.support import PATIENCE, main
from tests.sockets.shares import FORCED, RUN, environment, share_in

PYTHON = "/usr/bin/python3"  # Debian's, for which libpython3.11-testsuite is made
# Each run has its own ports, and its name lookups reach no server.
PRIVATE_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

# Runs one module, and writes each test's outcome to a file.
DRIVER = """
import importlib, json, re, socket, sys, unittest
from test import support

# These families have no TCP, and a network namespace does not confine all of them. The VSOCK test can hang.
LEFT_OUT = re.compile("VSOCK|Bluetooth|QIPCRTR")

def flatten(suite):
    for each in suite:
        yield from flatten(each) if isinstance(each, unittest.TestSuite) else [each]

def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        dialled = socket.create_connection(listener.getsockname())
        return listener.accept()[0], dialled

support.use_resources = []  # not the internet
module = importlib.import_module("test." + sys.argv[1])
tests = [test for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(module))
         if not LEFT_OUT.search(test.id())]
if sys.argv[1] == "test_selectors":
    # It would use only Unix sockets. One test keeps them, since it opens more pairs than there may be ports.
    for test in tests:
        if not test.id().endswith("test_above_fd_setsize"):
            def make_socketpair(test=test):
                return [test.enterContext(end) for end in tcp_pair()]
            test.make_socketpair = make_socketpair

outcomes = {test.id(): "passed" for test in tests}
result = unittest.TextTestRunner().run(unittest.TestSuite(tests))
for outcome, found in (("skipped", result.skipped), ("failed", result.failures + result.errors)):
    for test, _ in found:
        outcomes[test.id()] = outcome
with open("outcomes.json", "w") as file:
    json.dump(outcomes, file)
"""


@dataclass
class Least:
    """What a suite must reach, even on a busy host. A connection's first message rarely finds the gate open."""
    passed: int
    upgraded: int = 0  # ends of connections
    by_ring: int = 0  # bytes, counted at both ends


# The slowest come first.
SUITES = {
    "test_socket": Least(400, 30, 10_000_000),
    "test_selectors": Least(60, 90),
    "test_asyncio.test_ssl": Least(20, 200, 20_000_000),
    "test_asyncio.test_events": Least(200, 25, 5000),
    "test_asyncio.test_sslproto": Least(20, 6, 100_000),
    "test_asyncio.test_sock_lowlevel": Least(35, 10, 100_000),
    "test_asyncio.test_sendfile": Least(50, 70, 2_000_000),
    "test_asyncio.test_streams": Least(55, 4, 2000),
    "test_asyncio.test_selector_events": Least(100),  # its sockets are mocks
    "test_asyncio.test_server": Least(2),  # its one connection may end before its ends have met
    "test_asyncio.test_buffered_proto": Least(1, 2),
    "test_epoll": Least(10, 2),
}


@dataclass
class Run:
    outcomes: dict[str, str]
    log: str


def run_suite(suite: str, upgraded: bool) -> Run:
    command = [*PRIVATE_NETWORK, *(RUN if upgraded else []), PYTHON, "-B", "-E", "-c", DRIVER, suite]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("a+", errors="replace") as log:
        status = subprocess.call([str(word) for word in command], cwd=folder, env=environment(FORCED), timeout=PATIENCE,
                                 stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        log.seek(0)
        if status != 0:
            raise AssertionError(f"{suite} ended with status {status}:\n{log.read()}")
        return Run(json.loads(Path(folder, "outcomes.json").read_text()), log.read())


@unittest.skipUnless("PRIVATE_NETWORK" in os.environ, "these suites need network namespaces")
class Suites(unittest.TestCase):
    def test_they_pass_what_they_pass_on_plain_tcp(self) -> None:
        # They sleep for most of their time.
        with ThreadPoolExecutor(4) as pool:
            runs = {suite: [pool.submit(run_suite, suite, upgraded) for upgraded in (False, True)] for suite in SUITES}
        for suite, (plain, upgraded) in runs.items():
            with self.subTest(suite):
                self.compare(suite, plain, upgraded)

    def compare(self, suite: str, plain_run: Future[Run], upgraded_run: Future[Run]) -> None:
        plain, upgraded, least = plain_run.result(), upgraded_run.result(), SUITES[suite]
        passed = [test for test, outcome in plain.outcomes.items() if outcome == "passed"]
        share = share_in(upgraded.log)
        print(f"{suite}: {len(passed)} passed; {share}")
        differences = sorted(set(plain.outcomes.items()) ^ set(upgraded.outcomes.items()))
        self.assertFalse(differences, f"\nOn plain TCP:\n{plain.log}\nUpgraded:\n{upgraded.log}")
        self.assertNotRegex(upgraded.log, r"weft\[\d+\]: warning")
        self.assertGreaterEqual(len(passed), least.passed)
        self.assertGreaterEqual(share.upgraded, least.upgraded)
        self.assertGreaterEqual(share.by_ring, least.by_ring)


if __name__ == "__main__":
    main()
