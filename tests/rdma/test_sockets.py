"""The socket library's relay on rc, inside tools/rdma-lab. Clients use rxe0, and servers rxe1."""

import json
import random
import tempfile
import unittest
from pathlib import Path

from tests.sockets.test_relay import Host, RelayTest

PORT = 7401
MTU = 4096


def packets_sent() -> list[int]:
    return [int(Path(f"/sys/class/infiniband/rxe{n}/ports/1/hw_counters/sent_pkts").read_text()) for n in (0, 1)]


class OnRc(RelayTest):
    link = "rc"
    near, far = (Host([], f"10.99.0.{n + 1}", f"fd99::{n + 1}", {"WEFT_RDMA_DEVICES": f"rxe{n}"}) for n in (0, 1))
    # Without shm among the links, connections within this host go through the relays.
    settings = RelayTest.settings | {"WEFT_LINKS": "rc", "WEFT_SOCKETS_SUBNETS": "10.99.0.0/24",
                                     "WEFT_SOCKETS_SPIN": "500ms"}

    def run_pair(self, server_command: list[object], greeting: str, client_command: list[object]) -> str:
        """Checks the shares and the devices' counters, and returns the client's output."""
        # Under emulation the relays take seconds to connect, in which TCP would carry all. So they meet first.
        client, server = self.linked()
        before = packets_sent()
        server.tell("become", *server_command)
        while greeting not in server.line():
            pass
        client.tell("become", *client_command)
        shares = [self.check_share(log, 0.5) for log in self.logs(client, server)]
        packets = [after - earlier for earlier, after in zip(before, packets_sent())]
        self.assertGreater(min(packets), 0)
        self.assertGreater(sum(packets), shares[0].by_ring / MTU)
        self.assertTrue(client.relay_ends() and server.relay_ends())
        return client.output

    def test_redis(self) -> None:
        value = random.Random(1).randbytes(2000).hex()
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        at = f"-h {self.far.ipv4} -p {PORT}"
        # An upgrade can take 100 requests here, or a few if there are pauses between them.
        (folder / "client").write_text(f"""redis-cli {at} -r 20 -i 0.05 set key {value}
                                           redis-benchmark {at} -c 1 -n 400 --csv get key
                                           redis-cli {at} -r 20 -i 0.05 get key
                                           redis-cli {at} shutdown nosave""")
        server = ["redis-server", "--bind", self.far.ipv4, "--port", PORT, "--protected-mode", "no", "--dir", folder]
        lines = self.run_pair(server, "Ready to accept", ["sh", "-e", folder / "client"]).splitlines()
        self.assertEqual([line.split(",")[0] for line in lines[:22]], ["OK"] * 20 + ['"test"', '"get key"'])
        self.assertTrue(lines[22:] == [value] * 20, "Redis returned another value")

    def test_iperf3(self) -> None:
        # With a limit on the rate, TCP cannot carry most of the bytes while the connection is being upgraded.
        output = self.run_pair(["iperf3", "-s", "-1", "-B", self.far.ipv4, "-p", PORT, "--forceflush"], "listening",
                               ["iperf3", "-c", self.far.ipv4, "-B", self.near.ipv4, "-p", PORT, "--json",
                                "-n", "2M", "-b", "4M", "-l", "32K"])
        self.assertGreaterEqual(json.loads(output)["end"]["sum_sent"]["bytes"], 2 << 20)

    def test_killed_writer(self) -> None:
        self.check_killed_writer(with_relay=True)

    def test_killed_reader(self) -> None:
        self.check_killed_reader()


if __name__ == "__main__":
    unittest.main(verbosity=2)
