"""One end of a connection, for test_relay.py. Each line of its input names a method of End, and gets one line back.

It imports little, since it also runs under emulation. It checks every byte that it reads, and exits at a wrong one.
"""

import errno
import os
import random
import select
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable

PORT = 7400
LIFETIME = 300  # seconds, so that no child outlives its test for long
LARGEST = 150_000  # more than two of the relay's pieces
PERIOD = 1_000_003  # a prime, so that no piece or ring fits it
ENDLESS = 1 << 60


class Stream:
    """The bytes of one direction, and the sizes of the calls that move them."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.pattern = memoryview(self.random.randbytes(PERIOD) * 2)
        self.position = 0

    def next(self, size: int) -> memoryview:
        return self.pattern[self.position % PERIOD:][:size]

    def size(self, end: int) -> int:
        return min(some_size(self.random), end - self.position)


def some_size(source: random.Random) -> int:
    return source.randint(1, source.choice((100, 10_000, LARGEST, LARGEST)))


def outcome(stream: Stream, action: Callable[[], object]) -> str:
    """The stream's position afterwards, and "ok", "end" or the name of an error."""
    try:
        action()
        ending = "ok"
    except EOFError:
        ending = "end"
    except OSError as error:
        ending = errno.errorcode[error.errno or 0]
    return f"{stream.position} {ending}"


def is_seeking() -> bool:
    """Whether the library has a socket to the relay for the connection, beside the one that keeps the relay running."""
    with os.scandir("/proc/self/fd") as entries:
        return sum(os.readlink(entry.path).startswith("socket:") for entry in entries) > 2


class End:
    tcp: socket.socket
    out: Stream
    into: Stream
    leads: bool

    def __init__(self) -> None:
        self.edges: select.epoll | None = None
        self.ready = 0  # the events that an edge has announced, and no short call has ended

    # ---- Connecting

    def listen(self, host: str) -> None:
        self.tcp = socket.create_server((host, PORT), family=socket.AF_INET6 if ":" in host else socket.AF_INET)

    def accept(self) -> None:
        with self.tcp as listener:
            self.begin(listener.accept()[0], leads=False)

    def connect(self, host: str) -> None:
        connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        connection.connect((host, PORT))
        self.begin(connection, leads=True)

    def begin(self, connection: socket.socket, leads: bool) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.tcp, self.leads = connection, leads
        self.out, self.into = Stream(leads), Stream(not leads)

    def meet(self, goal: str) -> None:
        """Trades single bytes until both ends have their goal: a byte by "ring", the library's "refusal", or "none"."""
        received = by_ring = 0

        def hear() -> tuple[bytes, bool]:
            nonlocal received, by_ring
            word = self.tcp.recv(1)
            assert word, "the peer left before the meeting"
            received += 1
            before, by_ring = by_ring, received - int(self.received_by_tcp())
            return word, by_ring > before if goal == "ring" else goal == "none" or not is_seeking()

        word, content = b"n", False
        while word != b"y":
            if self.leads:
                time.sleep(0.001)
                self.tcp.send(b"y" if content else b"n")
                word, content = hear()
            else:
                word, content = hear()
                word = word if content else b"n"
                self.tcp.send(word)

    def received_by_tcp(self) -> str:
        info = self.tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
        return str(int.from_bytes(info[128:], sys.byteorder))  # tcpi_bytes_received

    def use_edges(self) -> None:
        self.tcp.setblocking(False)
        self.edges = select.epoll()
        self.edges.register(self.tcp, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)

    def keep_alive(self) -> None:
        self.tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL:
            self.tcp.setsockopt(socket.IPPROTO_TCP, option, 1)

    def shutdown(self) -> None:
        self.tcp.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.tcp.close()

    # ---- Single calls

    def call(self, event: int, size: int, transfer: Callable[[], int]) -> None:
        """Under EPOLLET, a short call means that the next must wait for an edge, as it does in nginx."""
        while self.edges and not self.ready & event:
            for _, events in self.edges.poll():
                self.ready |= events
        try:
            if transfer() == size:
                return
        except BlockingIOError:
            if not self.edges:
                raise
        self.ready &= ~event

    def write(self, size: int, flags: int = 0) -> None:
        def transfer() -> int:
            count = self.tcp.send(self.out.next(size), flags)
            self.out.position += count
            return count
        self.call(select.EPOLLOUT, size, transfer)

    def read(self, size: int) -> None:
        def transfer() -> int:
            data = self.tcp.recv(size)
            if not data:
                raise EOFError
            if data != self.into.next(len(data)).tobytes():
                print(f"wrong bytes among the {len(data)} after {self.into.position}", file=sys.stderr, flush=True)
                os._exit(1)
            self.into.position += len(data)
            return len(data)
        self.call(select.EPOLLIN, size, transfer)

    def write_all(self, count: int, flags: int = 0) -> None:
        end = self.out.position + count
        while self.out.position < end:
            self.write(self.out.size(end), flags)

    def read_all(self, count: int) -> None:
        end = self.into.position + count
        while self.into.position < end:
            self.read(self.into.size(end))

    # ---- Traffic

    def send(self, count: str) -> str:
        return outcome(self.out, lambda: self.write_all(int(count)))

    def receive(self, count: str = str(ENDLESS)) -> str:
        return outcome(self.into, lambda: self.read_all(int(count)))

    def fill(self) -> str:
        return outcome(self.out, lambda: self.write_all(ENDLESS, socket.MSG_DONTWAIT))

    def flood(self) -> str:
        """Writes until the next command comes. After each call, the count goes to the file that PROGRESS names."""
        def run() -> None:
            with open(os.environ.get("PROGRESS", os.devnull), "wb") as progress:
                while not select.select([0], [], [], 0)[0]:
                    self.write(self.out.size(ENDLESS))
                    os.pwrite(progress.fileno(), b"%20d" % self.out.position, 0)
        return outcome(self.out, run)

    def duplex(self, bursts: str, count: str, pause: str) -> str:
        """One thread writes, with pauses in which the peer falls asleep, while another reads."""
        def write() -> None:
            for _ in range(int(bursts)):
                time.sleep(float(pause))
                self.write_all(int(count))
        writer = threading.Thread(target=write)
        writer.start()
        result = self.receive(str(int(bursts) * int(count)))
        writer.join()
        return result

    def converse(self, rounds: str) -> str:
        """Requests and responses, whose sizes both ends know."""
        def run() -> None:
            sizes = random.Random(2)
            for turn in range(2 * int(rounds)):
                size = some_size(sizes)
                if (turn % 2 == 0) == self.leads:
                    self.write_all(size)
                    continue
                # It asks for more than can come, so the last read of each message is short.
                end = self.into.position + size
                while self.into.position < end:
                    self.read(LARGEST + 1)
        return outcome(self.into, run)

    # ---- Processes

    def fork(self) -> None:
        """The child goes on, once the parent has closed its copy of the socket."""
        closed, closing = os.pipe()
        if child := os.fork():
            self.tcp.close()
            os.close(closing)
            os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        signal.alarm(LIFETIME)
        os.close(closing)
        os.read(closed, 1)

    def confine(self) -> None:
        """Adds a seccomp filter that kills it for sendto() or futex(), the calls with which a relay is asked."""
        import ctypes
        load_number, jump_if_equal, answer, kill, allow = 0x20, 0x15, 0x06, 0x80000000, 0x7FFF0000
        steps = [(load_number, 0, 0, 0)]
        for call in {"x86_64": (44, 202), "aarch64": (206, 98)}[os.uname().machine]:
            steps += [(jump_if_equal, 0, 1, call), (answer, 0, 0, kill)]
        steps.append((answer, 0, 0, allow))
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        set_seccomp, mode_filter = 22, 2
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        assert ctypes.CDLL(None).prctl(set_seccomp, mode_filter, program) == 0

    def become(self, *command: str) -> None:
        """That program goes on, with the same relay."""
        self.close()
        os.execvp(command[0], command)

    def daemonize(self) -> None:
        """A new program goes on, in a grandchild that has closed all but the standard streams."""
        if os.fork():
            os._exit(0)
        os.setsid()
        if os.fork():
            os._exit(0)
        os.closerange(3, 1 << 20)
        os.execv(sys.executable, sys.orig_argv)


def main() -> None:
    signal.alarm(LIFETIME)
    end = End()
    os.write(1, b"ok\n")
    # Unbuffered, so that flood() sees the next command.
    with open(0, "rb", buffering=0) as commands:
        for line in commands:
            name, *arguments = line.decode().split()
            os.write(1, f"{getattr(end, name)(*arguments) or 'ok'}\n".encode())
    if hasattr(end, "tcp"):
        end.close()


if __name__ == "__main__":
    main()
