"""UCX's own ucx_perftest and io_demo, unmodified, on Weft. TOOLS is the directory that has them."""

import os
import re
from pathlib import Path

from tests.programs.support import BUILD, PATIENCE, PORT, Process, ProgramTest, main
from tests.ucp.traffic import traffic_in

PERFTEST = Path(os.environ["TOOLS"]) / "ucx_perftest"
IO_DEMO = PERFTEST.with_name("io_demo")
LINKS = ("shm", "tcp")
ROUNDS = 100
# What shows in Weft's counters for each test. The rest send messages.
COUNTED_AS = {"ucp_put_lat": "writes", "ucp_put_bw": "writes", "ucp_get": "reads", "ucp_add": "atomics",
              "ucp_fadd": "atomics", "ucp_swap": "atomics", "ucp_cswap": "atomics"}


class Tools(ProgramTest):
    def on_weft(self, *command: object, link: str = "shm", **variables: str) -> Process:
        return self.start(*command, LD_PRELOAD=str(BUILD / "lib/weft/libucp.so.0"), WEFT_LINKS=link, WEFT_LOG="info",
                          UCX_NET_DEVICES="lo", **variables)

    def outcome(self, process: Process) -> tuple[str, str]:
        """The output and the log of one that must succeed."""
        output, log = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, 0, f"{process.args!r}\n{output}{log}")
        return output, log


class Perftest(Tools):
    def check(self, test: str, *options: object, link: str) -> None:
        with self.subTest(test=test, options=options, link=link):
            arguments = ("-p", PORT, "-t", test, "-n", ROUNDS, "-w", 10, *options)
            server = self.on_weft(PERFTEST, *arguments, link=link)
            self.await_listener(server)
            output, log = self.outcome(self.on_weft(PERFTEST, "127.0.0.1", *arguments, link=link))
            self.outcome(server)
            self.assertRegex(output, r"Final: +\d+")
            self.assertNotIn("warn", log)
            self.assertGreaterEqual(traffic_in(log)[COUNTED_AS.get(test, "sends")], ROUNDS, log)

    def test_every_test_of_ucp(self) -> None:
        usage = self.start(PERFTEST, "-h").communicate(timeout=PATIENCE)[0]
        tests = re.findall(r"^ *(\w+) - UCP ", usage, re.MULTILINE)
        self.assertGreaterEqual(len(tests), 15)
        for link in LINKS:
            for test in tests:
                self.check(test, link=link)
                if COUNTED_AS.get(test) != "atomics":
                    self.check(test, "-s", 300_000, link=link)

    def test_its_options(self) -> None:
        for link in LINKS:
            self.check("tag_bw", "-D", "iov,iov", "-s", "16,8000,70000", link=link)
            self.check("tag_lat", "-U", "-C", link=link)  # probes and wildcards
            self.check("tag_lat", "-E", "sleep", "-I", link=link)
            self.check("tag_bw", "-T", 2, "-M", "multi", link=link)
            self.check("tag_bw", "-e", "-z", link=link)  # error handlers and memory handles
            self.check("stream_bw", "-r", "recv_data", link=link)
            self.check("ucp_am_bw", "-H", 100, "-O", 16, link=link)
            self.check("ucp_get", "-o", "-B", link=link)  # the target makes no progress
            self.check("ucp_fadd", "-s", 4, link=link)


class IoDemo(Tools):
    SECRET = "what io_demo's two ends share"  # its server listens on every interface

    def demo(self, *options: object, link: str) -> Process:
        # It checks all data, in transfers that go from small ones to those by rendezvous.
        return self.on_weft(IO_DEMO, "-p", PORT, "-q", "-d", "512:400000", *options, link=link, WEFT_SECRET=self.SECRET)

    def await_line(self, process: Process, pattern: str) -> None:
        while not re.search(pattern, self.line(process)):
            pass

    def test_its_server_outlives_a_killed_client(self) -> None:
        for link in LINKS:
            for kind in ((), ("-A",)):  # tags, or active messages
                with self.subTest(link=link, kind=kind):
                    server = self.demo(*kind, link=link)
                    self.await_listener(server)
                    work = (*kind, "-o", "read,write", "-w", 8, "127.0.0.1")
                    victim = self.demo("-i", 0, "-P", 0.1, *work, link=link)
                    self.await_line(victim, r"read .* total:[1-9]")
                    victim.kill()
                    self.await_line(server, "disconnecting connection .*Connection reset")
                    output, log = self.outcome(self.demo("-i", ROUNDS, *work, link=link))
                    self.assertIn("Client exit with status 'OK'", output)
                    self.assertGreaterEqual(traffic_in(log)["sends"], ROUNDS)
                    self.assertIsNone(server.poll())
                    server.kill()
                    self.assertNotIn("ERROR", server.communicate()[0])

    def test_its_server_needs_a_secret_and_says_so(self) -> None:
        server = self.on_weft(IO_DEMO, "-p", PORT, "-c", 1, "-y", 0.01)
        self.assertRegex(server.communicate(timeout=PATIENCE)[1], "ucp_listener_create: .*WEFT_SECRET.*WEFT_OPEN")


if __name__ == "__main__":
    main()
