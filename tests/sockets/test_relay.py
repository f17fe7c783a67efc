"""Connections between two hosts, through their relays. The hosts are network namespaces, and tcp stands in for rc.

tests/rdma/test_sockets.py runs some of the same on rc.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.programs.support import Process, ProgramTest, main
from tests.sockets.shares import FORCED, RUN, Share, share_in

PEER = [sys.executable, "-I", "-S", "-B", Path(__file__).with_name("relay_peer.py")]
PATIENCE = 60  # seconds; only a hang takes this long
MB = 1_000_000
RING = 256 * 1024
UNANSWERED = "no ring: its peer did not offer a ring"


@dataclass
class Host:
    enter: list[str]  # what runs a command there
    ipv4: str
    ipv6: str
    settings: dict[str, str]


class Program:
    """A process under test, and the relay that `weft run` has started for it."""

    def __init__(self, test: "RelayTest", host: Host, *command: object, aware: bool = True, **variables: str) -> None:
        self.test = test
        self.mark = uuid.uuid4().hex
        self.process = test.start(*host.enter, *(RUN if aware else []), *command,
                                  **test.settings | host.settings | variables, RELAY_MARK=self.mark)
        self.output = ""
        self.relay_pid = self.relay = -1
        if aware:
            test.eventually(self.find_relay)

    def find_relay(self) -> bool:
        """It is no child of ours, but it has the environment that we gave."""
        if self.process.poll():
            self.test.fail(self.log())
        for pid in sorted((int(name) for name in os.listdir("/proc") if name.isdigit()), reverse=True):
            with contextlib.suppress(OSError):
                if (Path(f"/proc/{pid}/comm").read_bytes() == b"weft-relay\n"
                        and self.mark.encode() in Path(f"/proc/{pid}/environ").read_bytes()):
                    self.relay_pid, self.relay = pid, os.pidfd_open(pid)
                    self.test.addCleanup(os.close, self.relay)
                    self.test.addCleanup(self.signal_relay, signal.SIGKILL)
                    return True
        return False

    def signal_relay(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.relay, number)

    def relay_ends(self, within: float = PATIENCE) -> bool:
        return bool(select.select([self.relay], [], [], within)[0])

    def kill_relay(self) -> None:
        self.signal_relay(signal.SIGKILL)
        self.test.assertTrue(self.relay_ends())

    def stop_relay(self) -> None:
        self.signal_relay(signal.SIGSTOP)
        self.test.eventually(lambda: is_stopped(self.relay_pid))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait(PATIENCE)

    def log(self) -> str:
        """What has come since the last call. The relay holds the pipe for a moment longer than the program."""
        assert self.process.stderr
        os.set_blocking(self.process.stderr.fileno(), False)
        with contextlib.suppress(BlockingIOError):
            return os.read(self.process.stderr.fileno(), MB).decode()
        return ""

    def read(self, most: int) -> bytes:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], PATIENCE)[0]:
            self.test.fail(f"it hangs: {self.log()}")
        return os.read(self.process.stdout.fileno(), most)

    def line(self) -> str:
        text = b""
        while not text.endswith(b"\n"):
            text += self.read(1) or self.test.fail(f"it ended early: {self.log()}")
        return text.decode().rstrip()

    def finish(self) -> str:
        """Ends its input, keeps the rest of its output, and returns its log."""
        assert self.process.stdin
        self.process.stdin.close()
        self.output = b"".join(iter(lambda: self.read(MB), b"")).decode()
        status, log = self.process.wait(PATIENCE), self.log()
        self.test.assertEqual(status, 0, self.output + log)
        return log


class Peer(Program):
    """relay_peer.py."""

    def __init__(self, test: "RelayTest", host: Host, aware: bool = True, **variables: str) -> None:
        super().__init__(test, host, *PEER, aware=aware, **variables)

    def tell(self, *words: object) -> None:
        assert self.process.stdin
        print(*words, file=self.process.stdin, flush=True)

    def expect(self, answer: str = "ok") -> None:
        self.test.assertEqual(self.line(), answer)

    def do(self, *words: object, answer: str = "ok") -> None:
        self.tell(*words)
        self.expect(answer)

    def outcome(self) -> tuple[int, str]:
        count, ending = self.line().split()
        return int(count), ending


def fields_of(stat: Path) -> list[str]:
    """Those after the name, from the state on."""
    return stat.read_text().rpartition(")")[2].split()


def is_stopped(pid: int) -> bool:
    return all(fields_of(stat)[0] == "T" for stat in Path(f"/proc/{pid}/task").glob("*/stat"))


class RelayTest(ProgramTest):
    """Clients run on `near`, and servers on `far`."""

    near: Host
    far: Host
    link: str
    # The spin outlasts a round trip on a loaded machine.
    settings = FORCED | {"WEFT_SOCKETS_SPIN": "100ms", "WEFT_SOCKETS_TIMEOUT": "30s", "WEFT_SECRET": "a test's secret",
                         "WEFT_INTERFACES": ""}

    def eventually(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def peers(self, **variables: str) -> tuple[Peer, Peer]:
        """A client and a server that are ready for commands."""
        return self.ready(Peer(self, self.near, True, **variables), Peer(self, self.far, True, **variables))

    def ready(self, client: Peer, server: Peer) -> tuple[Peer, Peer]:
        client.expect()
        server.expect()
        return client, server

    def connect(self, client: Peer, server: Peer, address: str = "") -> None:
        server.do("listen", address or self.far.ipv4)
        client.do("connect", address or self.far.ipv4)
        server.do("accept")

    def meet(self, client: Peer, server: Peer, goals: tuple[str, str] = ("ring", "ring")) -> None:
        client.tell("meet", goals[0])
        server.do("meet", goals[1])
        client.expect()

    def linked(self, **variables: str) -> tuple[Peer, Peer]:
        """A client and a server whose connection has used the ring both ways. Both gates are open."""
        client, server = self.peers(**variables)
        self.connect(client, server)
        self.meet(client, server)
        return client, server

    def together(self, peers: tuple[Peer, Peer], *words: object) -> None:
        for peer in peers:
            peer.tell(*words)
        for peer in peers:
            self.assertEqual(peer.outcome()[1], "ok")

    def logs(self, *peers: Peer) -> list[str]:
        return [peer.finish() for peer in peers]

    def check_share(self, log: str, fraction: float = 0, by_ring: int = 0) -> Share:
        share = share_in(log, "relayed ring")
        print(f"[{share.by_ring} of {share.total} bytes, {share.fraction:.0%}]", end=" ", file=sys.stderr, flush=True)
        self.assertIn(f" is reached over {self.link}\n", log)
        self.assertGreater(share.fraction, fraction, log)
        self.assertGreater(share.by_ring, by_ring, log)
        return share

    def check_shares(self, *peers: Peer) -> None:
        for log in self.logs(*peers):
            self.check_share(log, 0.5)

    def check_killed_writer(self, with_relay: bool) -> None:
        progress = self.enterContext(tempfile.NamedTemporaryFile())
        writer, reader = self.linked(PROGRESS=progress.name)
        writer.tell("flood")
        reader.tell("receive", MB)
        reader.tell("receive")
        reader.expect(f"{MB} ok")
        writer.kill()
        if with_relay:
            writer.kill_relay()
        received, ending = reader.outcome()
        self.assertEqual(ending, "end")
        self.assertGreaterEqual(received, int(progress.read()))
        self.check_shares(reader)
        self.assertTrue(writer.relay_ends())

    def check_killed_reader(self, first: Callable[[Peer], None] | None = None, **variables: str) -> None:
        """`first` befalls the reader before its death."""
        writer, reader = self.linked(**variables)
        writer.do("send", 100_000, answer="100000 ok")
        reader.do("receive", 1000, answer="1000 ok")
        if first:
            first(reader)
        reader.kill()
        writer.do("receive", answer="0 ECONNRESET")
        reader.signal_relay(signal.SIGCONT)
        # With a byte unread in TCP, the reset would have been the kernel's.
        self.check_share(writer.finish(), by_ring=100_000)
        self.assertTrue(reader.relay_ends())


class Namespaces(RelayTest):
    link = "tcp"
    settings = RelayTest.settings | {"WEFT_LINKS": "tcp", "WEFT_SOCKETS_SUBNETS": "10.98.0.0/24,fd98::/64"}

    def setUp(self) -> None:
        if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"], timeout=PATIENCE).returncode != 0:
            raise unittest.SkipTest("making network namespaces needs root")
        holders = [self.make_namespace() for _ in range(2)]
        self.near, self.far = (Host(["nsenter", f"--net=/proc/{holder.pid}/ns/net"], f"10.98.0.{n}", f"fd98::{n}", {})
                               for n, holder in enumerate(holders, 1))
        self.ip(self.near, f"link add wire type veth peer name wire netns {holders[1].pid}")
        for host in self.near, self.far:
            self.ip(host, f"address add {host.ipv4}/24 dev wire", f"address add {host.ipv6}/64 dev wire nodad",
                    "link set lo up", "link set wire up")

    def make_namespace(self) -> Process:
        """It lasts as long as this process, which ends with its input."""
        holder = self.start("unshare", "--net", "cat")
        self.eventually(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "cat\n")
        return holder

    def run_on(self, host: Host, *command: str, given: str = "") -> str:
        return subprocess.run([*host.enter, *command], input=given, stdout=subprocess.PIPE, text=True, check=True,
                              timeout=PATIENCE).stdout

    def ip(self, host: Host, *commands: str) -> None:
        self.run_on(host, "ip", "-batch", "-", given="\n".join(commands) + "\n")

    def initiatives(self, host: Host) -> tuple[int, int]:
        """The TCP connections that the host has dialled, and the UDP datagrams that it has sent over IPv4."""
        rows = [line.split() for line in self.run_on(host, "cat", "/proc/net/snmp").splitlines()]
        counts = {names[0] + name: value for names, values in zip(rows[::2], rows[1::2])
                  for name, value in zip(names, values)}
        return int(counts["Tcp:ActiveOpens"]), int(counts["Udp:OutDatagrams"])


class Traffic(Namespaces):
    def test_streams_that_switch_carriers(self) -> None:
        peers = self.linked()
        self.together(peers, "duplex", 5, 2 * MB, 0.2)
        for log in self.logs(*peers):
            share = self.check_share(log, 0.5)
            self.assertGreater(share.total - share.by_ring, 10_000, "the pauses did not send the streams back to TCP")

    def test_requests_under_edge_triggered_epoll(self) -> None:
        peers = self.linked()
        for peer in peers:
            peer.do("use_edges")
        self.together(peers, "converse", 50)
        self.check_shares(*peers)
        # This shows that the counters which Refusals relies on would see the relays.
        self.assertEqual(self.initiatives(self.near)[0], 2)
        self.assertGreater(self.initiatives(self.far)[1], 0)

    def test_ipv6(self) -> None:
        peers = self.peers(WEFT_SOCKETS_SUBNETS="fd98::/64")
        self.connect(*peers, self.far.ipv6)
        self.meet(*peers)
        self.together(peers, "converse", 20)
        self.check_shares(*peers)

    def test_half_close(self) -> None:
        client, server = self.linked()
        client.do("send", 100_000, answer="100000 ok")
        # The client's FIN comes while its ring holds unread bytes, which is no reason for a reset.
        server.do("send", 1000, answer="1000 ok")
        client.do("shutdown")
        server.do("receive", answer="100000 end")
        client.tell("receive")
        server.do("send", MB, answer=f"{MB + 1000} ok")
        server.do("close")
        client.expect(f"{MB + 1000} end")
        self.check_shares(client, server)

    def test_accept_then_fork(self) -> None:
        peers = client, server = self.peers()
        self.connect(*peers)
        server.do("fork")
        self.meet(*peers)
        self.together(peers, "converse", 20)
        # This child inherits a connection that already has its relay.
        server.do("fork")
        self.together(peers, "converse", 20)
        server.do("close")
        client.tell("receive")
        self.assertEqual(client.outcome()[1], "end")
        self.check_shares(*peers)


class Faults(Namespaces):
    def test_killed_writer(self) -> None:
        self.check_killed_writer(with_relay=False)

    def test_killed_writer_and_its_relay(self) -> None:
        self.check_killed_writer(with_relay=True)

    def test_killed_reader(self) -> None:
        self.check_killed_reader()

    def test_killed_reader_and_its_relay(self) -> None:
        self.check_killed_reader(Peer.kill_relay)

    def test_killed_reader_whose_relay_is_silent(self) -> None:
        self.check_killed_reader(Peer.stop_relay, WEFT_SOCKETS_TIMEOUT="1s")

    def test_killed_reader_that_had_read_all(self) -> None:
        writer, reader = self.linked()
        writer.do("send", 100_000, answer="100000 ok")
        reader.do("receive", 100_000, answer="100000 ok")
        reader.kill()
        writer.do("receive", answer="0 end")
        self.check_shares(writer)

    def confined_writer(self, read: int) -> tuple[Peer, Peer]:
        """A writer that has put 100,000 bytes in the ring and then added a seccomp filter, and its reader."""
        writer, reader = self.linked()
        reader.tell("received_by_tcp")
        before = reader.line()
        writer.do("send", 100_000, answer="100000 ok")
        writer.do("confine")
        reader.do("received_by_tcp", answer=before)
        reader.do("receive", read, answer=f"{read} ok")
        return writer, reader

    def test_killed_reader_of_a_confined_writer(self) -> None:
        for read, ending in (1000, "ECONNRESET"), (100_000, "end"):
            with self.subTest(read=read):
                writer, reader = self.confined_writer(read)
                reader.kill()
                writer.do("receive", answer=f"0 {ending}")

    def test_half_close_towards_a_confined_writer(self) -> None:
        # The far relay sends nothing unasked here, and what it last said would mean a reset.
        writer, reader = self.confined_writer(read=1000)
        reader.do("shutdown")
        writer.do("receive", answer="0 end")

    def test_confined_writer_does_not_wait_for_a_relay_that_had_ended(self) -> None:
        writer, reader = self.linked(WEFT_SOCKETS_TIMEOUT="60min")
        writer.do("send", 100_000, answer="100000 ok")
        writer.kill_relay()
        writer.do("confine")
        reader.kill()
        writer.do("receive", answer="0 ECONNRESET")

    def test_stopped_reader(self) -> None:
        writer, reader = self.linked(WEFT_SOCKETS_TIMEOUT="1s")
        reader.process.send_signal(signal.SIGSTOP)
        self.eventually(lambda: is_stopped(reader.process.pid))
        # A write that waited for the reader would end in a reset.
        for pause in 1.2, 0:
            writer.tell("fill")
            sent, ending = writer.outcome()
            self.assertEqual(ending, "EAGAIN")
            time.sleep(pause)
        reader.process.send_signal(signal.SIGCONT)
        writer.do("shutdown")
        reader.do("receive", answer=f"{sent} end")
        for log in self.logs(writer, reader):
            self.check_share(log, by_ring=RING // 2)

    def test_relay_killed_between_writes(self) -> None:
        writer, reader = self.linked()
        writer.do("send", 100_000, answer="100000 ok")
        writer.kill_relay()
        reader.tell("receive")
        writer.do("send", MB, answer=f"{MB + 100_000} ok")
        writer.do("close")
        reader.expect(f"{MB + 100_000} end")
        for log in self.logs(writer, reader):
            self.check_share(log, by_ring=100_000)

    def check_exact_or_reset(self, peers: tuple[Peer, Peer], fault: Callable[[], None],
                             repair: Callable[[], None] = lambda: None) -> None:
        """`fault` strikes a busy stream. `repair` follows once the writer has come through, or failed."""
        writer, reader = peers
        writer.tell("flood")
        reader.tell("receive", MB)
        reader.tell("receive")
        reader.expect(f"{MB} ok")
        fault()
        writer.tell("send", 100_000)
        flooded, (sent, ending) = writer.outcome(), writer.outcome()
        repair()
        writer.do("close")
        received, last = reader.outcome()
        if flooded[1] == ending == "ok":
            self.assertEqual((received, last), (sent, "end"))
        else:
            self.assertEqual(ending if flooded[1] == "ok" else flooded[1], "ECONNRESET")
            self.assertEqual(last, "ECONNRESET")
        for log in self.logs(*peers):
            self.check_share(log, by_ring=MB // 2)

    def test_writers_relay_killed(self) -> None:
        peers = self.linked()
        self.check_exact_or_reset(peers, peers[0].kill_relay)

    def test_readers_relay_killed(self) -> None:
        peers = self.linked()
        self.check_exact_or_reset(peers, peers[1].kill_relay)

    def test_readers_relay_silent(self) -> None:
        # As when RDMA is cut and TCP is not. The piece that was on its way arrives late.
        peers = self.linked(WEFT_SOCKETS_TIMEOUT="1s")
        self.check_exact_or_reset(peers, peers[1].stop_relay, lambda: peers[1].signal_relay(signal.SIGCONT))

    def test_cut_link(self) -> None:
        peers = self.linked(WEFT_SOCKETS_TIMEOUT="1s", WEFT_PEER_TIMEOUT="3s")
        # The cut swallows the writer's reset. As over TCP, an end that only reads needs a probe to learn of it.
        peers[1].do("keep_alive")

        def cut() -> None:
            self.ip(self.far, "link set wire down")
            time.sleep(1.5)
            self.ip(self.far, "link set wire up")
        self.check_exact_or_reset(peers, cut)


class Refusals(Namespaces):
    def logs_without_ring(self, client: Peer, server: Peer, goals: tuple[str, str]) -> list[str]:
        peers = self.ready(client, server)
        self.connect(*peers)
        self.meet(*peers, goals)
        self.together(peers, "converse", 20)
        logs = self.logs(*peers)
        for log in logs:
            self.assertNotIn("% by ", log)
        return logs

    def test_different_secrets(self) -> None:
        logs = self.logs_without_ring(Peer(self, self.near), Peer(self, self.far, WEFT_SECRET="another secret"),
                                      ("refusal", "none"))
        self.assertIn("no ring: its peer's relay cannot be reached", logs[0])
        self.assertIn(UNANSWERED, logs[1])

    def test_client_outside_the_subnets(self) -> None:
        logs = self.logs_without_ring(Peer(self, self.near), Peer(self, self.far, WEFT_SOCKETS_SUBNETS="10.98.0.2/32"),
                                      ("none", "refusal"))
        self.assertIn(UNANSWERED, logs[0])
        self.assertIn("nor in WEFT_SOCKETS_SUBNETS", logs[1])
        self.assertEqual((self.initiatives(self.near), self.initiatives(self.far)), ((1, 0), (0, 0)))

    def test_server_outside_the_subnets(self) -> None:
        # The server's relay sends beacons until its program gives up.
        logs = self.logs_without_ring(Peer(self, self.near, WEFT_SOCKETS_SUBNETS="10.98.0.1/32"),
                                      Peer(self, self.far, WEFT_SOCKETS_TIMEOUT="100ms"), ("refusal", "refusal"))
        self.assertIn("nor in WEFT_SOCKETS_SUBNETS", logs[0])
        self.assertIn(UNANSWERED, logs[1])
        self.assertEqual(self.initiatives(self.near), (1, 0))

    def test_client_without_the_library(self) -> None:
        logs = self.logs_without_ring(Peer(self, self.near, aware=False), Peer(self, self.far), ("none", "none"))
        self.assertIn(UNANSWERED, logs[1])
        self.assertEqual(self.initiatives(self.far)[0], 0)

    def test_server_without_the_library(self) -> None:
        logs = self.logs_without_ring(Peer(self, self.near), Peer(self, self.far, aware=False), ("none", "none"))
        self.assertIn(UNANSWERED, logs[0])
        self.assertEqual(self.initiatives(self.near), (1, 0))


class Lifetime(Namespaces):
    def effort(self, peer: Peer) -> tuple[int, int]:
        """The relay's clock ticks, and the sleeps of its first thread. The worker's keeper wakes to watch its peers."""
        process = Path(f"/proc/{peer.relay_pid}")
        sleeps = (process / "status").read_text().partition("\nvoluntary_ctxt_switches:")[2].split()[0]
        return sum(map(int, fields_of(process / "stat")[11:13])), int(sleeps)

    def test_relay_serves_a_daemon_rests_and_ends(self) -> None:
        peers = _, daemon = self.peers()
        daemon.do("daemonize")
        self.assertEqual(daemon.process.wait(PATIENCE), 0)
        self.assertFalse(daemon.relay_ends(within=0.5))
        self.connect(*peers)
        self.meet(*peers)
        self.together(peers, "converse", 20)

        time.sleep(0.4)  # the relays' spin is twice the programs'
        before = [self.effort(peer) for peer in peers]
        time.sleep(0.5)
        for peer, (ticks, sleeps) in zip(peers, before):
            self.assertLessEqual(self.effort(peer)[0] - ticks, 3)
            self.assertLessEqual(self.effort(peer)[1] - sleeps, 5)

        self.together(peers, "converse", 20)
        self.check_shares(*peers)
        for peer in peers:
            self.assertTrue(peer.relay_ends(within=10))


if __name__ == "__main__":
    main()
