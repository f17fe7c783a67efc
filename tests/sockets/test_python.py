"""CPython's own socket, selector and asyncio suites end alike on plain TCP and with every connection upgraded."""

import json
import os
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.programs.support import PATIENCE, main
from tests.sockets.shares import FORCED, RUN, Share, environment, share_in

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
    """What one run of a suite must reach. A connection's first message rarely finds the gate open."""
    passed: int
    upgraded: int = 0  # ends of connections
    by_ring: int = 0  # bytes, counted at both ends

    def is_met_by(self, share: Share) -> bool:
        return share.upgraded >= self.upgraded and share.by_ring >= self.by_ring


MOST_RUNS = 5  # of a suite with upgrades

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


def run_until_covered(suite: str) -> list[Run]:
    """Ends never wait to meet, so on a busy host a run's few large transfers can all end first. Such a run shows too
    little of the ring, and is followed by another. The outcomes of all are compared."""
    runs = [run_suite(suite, upgraded=True)]
    while len(runs) < MOST_RUNS and not SUITES[suite].is_met_by(share_in(runs[-1].log)):
        runs.append(run_suite(suite, upgraded=True))
    return runs


@unittest.skipUnless("PRIVATE_NETWORK" in os.environ, "these suites need network namespaces")
class Suites(unittest.TestCase):
    def test_they_pass_what_they_pass_on_plain_tcp(self) -> None:
        # They sleep for most of their time.
        with ThreadPoolExecutor(4) as pool:
            runs = {suite: (pool.submit(run_suite, suite, upgraded=False), pool.submit(run_until_covered, suite))
                    for suite in SUITES}
        for suite, (plain, upgraded) in runs.items():
            with self.subTest(suite):
                self.compare(suite, plain.result(), upgraded.result())

    def compare(self, suite: str, plain: Run, upgraded_runs: list[Run]) -> None:
        passed = [test for test, outcome in plain.outcomes.items() if outcome == "passed"]
        shares = [share_in(upgraded.log) for upgraded in upgraded_runs]
        print(f"{suite}: {len(passed)} passed;", *shares)
        for upgraded in upgraded_runs:
            differences = sorted(set(plain.outcomes.items()) ^ set(upgraded.outcomes.items()))
            self.assertFalse(differences, f"\nOn plain TCP:\n{plain.log}\nUpgraded:\n{upgraded.log}")
            self.assertNotRegex(upgraded.log, r"weft\[\d+\]: warning")
        least = SUITES[suite]
        self.assertGreaterEqual(len(passed), least.passed)
        self.assertTrue(least.is_met_by(shares[-1]), f"{shares} fall short of {least}")


if __name__ == "__main__":
    main()
