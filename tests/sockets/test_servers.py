"""Other people's servers and clients, unmodified, with every connection upgraded.

Each test checks the data, and the share of bytes that took the ring, since falling back passes anything else.
"""

import contextlib
import hashlib
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.programs.support import ADDRESS, PATIENCE, PORT, main
from tests.sockets.shares import FORCED, RUN, Share, as_user, environment, is_root, run_as, share_in

HOST = "127.0.0.1"
MIB = 1 << 20
POSTGRES = Path("/usr/lib/postgresql/15/bin")


@dataclass
class Program:
    """It writes to files, since a pipe that nobody reads would stop a server."""
    process: subprocess.Popen[bytes]
    output_file: Path
    log_file: Path

    @property
    def output(self) -> str:
        return self.output_file.read_text(errors="replace")

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def kill(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait(PATIENCE)


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@unittest.skipUnless(is_root(), "these servers change their user, so they need root")
class ServerTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        self.programs = 0

    def start(self, *command: object, under: Sequence[object] = RUN, given: Path = Path(os.devnull)) -> Program:
        self.programs += 1
        output_file, log_file = (self.folder / f"{self.programs}.{kind}" for kind in ("output", "log"))
        with given.open("rb") as source, output_file.open("ab") as output, log_file.open("ab") as log:
            process = subprocess.Popen([str(word) for word in (*under, *command)], cwd=self.folder,
                                       env=environment(FORCED | {"HOME": str(self.folder), "LC_ALL": "C"}),
                                       stdin=source, stdout=output, stderr=log, start_new_session=True)
        program = Program(process, output_file, log_file)
        self.addCleanup(program.kill)
        return program

    def serve(self, *command: object, under: Sequence[object] = RUN) -> Program:
        server = self.start(*command, under=under)
        self.until(lambda: f":{PORT:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text(), server)
        return server

    def until(self, condition: Callable[[], object], *running: Program) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            for program in running:
                self.assertIsNone(program.process.poll(), f"{program.process.args!r}\n{program.log}")
            self.assertLess(time.monotonic(), deadline, "".join(program.log for program in running))
            time.sleep(0.02)

    def finish(self, program: Program, by: signal.Signals | None = None, status: int = 0) -> Program:
        if by:
            program.process.send_signal(by)
        self.assertEqual(program.process.wait(PATIENCE), status,
                         f"{program.process.args!r}\n{program.output[-2000:]}{program.log}")
        self.assertNotRegex(program.log, r"weft\[\d+\]: warning")
        return program

    def call(self, *command: object, under: Sequence[object] = RUN, given: Path = Path(os.devnull)) -> Program:
        return self.finish(self.start(*command, under=under, given=given))

    def random_file(self, name: str, size: int) -> Path:
        file = self.folder / name
        file.write_bytes(random.randbytes(size))
        file.chmod(0o644)
        return file

    def check_share(self, log: str, least: float, connections: int = 1) -> Share:
        share = share_in(log)
        print(f"[{share.fraction:.1%} of {share.total} bytes, {share.upgraded} connections] ", end="", file=sys.stderr)
        self.assertGreaterEqual(share.upgraded, connections, log)
        self.assertGreaterEqual(share.fraction, least, log)
        return share


class Memcached(ServerTest):
    def test_it_passes_memccapable(self) -> None:
        server = self.serve("memcached", "-u", "nobody", "-l", HOST, "-p", PORT, "-U", 0, "-t", 2)
        client = self.call("memccapable", "-h", HOST, "-p", PORT, "-t", PATIENCE)
        self.assertIn("All tests passed", client.output)
        self.finish(server, signal.SIGTERM)
        self.check_share(client.log, 0.5)
        self.check_share(server.log, 0.5)


class Ssh(ServerTest):
    def serve_ssh(self) -> Program:
        for key in ("host_key", "key"):
            self.call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key, under=[])
        host_key = (self.folder / "host_key.pub").read_text()
        (self.folder / "passwd").write_text(f"tester:*:0:0::{self.folder}:/bin/sh\nsshd:*:65534:65534::/:/bin/false\n")
        (self.folder / "known_hosts").write_text(f"[{HOST}]:{PORT} {host_key}")
        (self.folder / "sshd_config").write_text(f"""
            ListenAddress {ADDRESS}
            HostKey {self.folder}/host_key
            AuthorizedKeysFile {self.folder}/key.pub
            AuthenticationMethods publickey
            StrictModes no
            PidFile none
            Subsystem sftp /usr/lib/openssh/sftp-server
            """)
        (self.folder / "ssh_config").write_text(f"""
            User tester
            Port {PORT}
            IdentityFile {self.folder}/key
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {self.folder}/known_hosts
            BatchMode yes
            """)
        # In a mount namespace, it has its own accounts, and the folder in which it confines its child.
        prepare = 'mount --bind passwd /etc/passwd && mount -t tmpfs -o mode=755 run /run && mkdir /run/sshd'
        return self.serve("/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "sshd_config",
                          under=["unshare", "--mount", "sh", "-c", prepare + ' && exec "$@"', "sh", *RUN])

    def test_scp_uses_the_ring_after_the_exec_and_the_sandbox(self) -> None:
        server = self.serve_ssh()
        original = self.random_file("original", 16 * MIB)
        for source, target, copy in ((original, f"{HOST}:there", "there"), (f"{HOST}:there", "back", "back")):
            with self.subTest(copy):
                client = self.call("scp", "-F", "ssh_config", source, target)
                self.assertEqual(digest(self.folder / copy), digest(original))
                self.assertGreater(self.check_share(client.log, 0.4).total, 16 * MIB)
        self.finish(server, signal.SIGTERM)


class Socat(ServerTest):
    def echo(self, address: str) -> tuple[Program, Program]:
        original = self.random_file("original", 16 * MIB)
        server = self.serve("socat", "-t", PATIENCE, f"TCP4-LISTEN:{PORT},bind={HOST},reuseaddr", address)
        client = self.call("socat", "-t", PATIENCE, "STDIO", f"TCP4:{ADDRESS}", given=original)
        self.assertEqual(digest(client.output_file), digest(original))
        return self.finish(server), client

    def test_exec_behind_a_socket_pair(self) -> None:
        # A writer that outruns its reader fills the ring, and goes on in TCP.
        for end in self.echo("EXEC:cat"):
            self.assertEqual(self.check_share(end.log, 0.03).total, 32 * MIB)

    def test_exec_with_the_socket_as_standard_streams(self) -> None:
        server, client = self.echo("EXEC:cat,nofork")
        self.assertIn("it is a standard stream", server.log)
        self.assertEqual(share_in(server.log + client.log).by_ring, 0, server.log + client.log)


class Nginx(ServerTest):
    WORKERS = 3
    CONNECTIONS = 12
    DOWNLOADS = 8
    # Prints the hash of each download of a path, all on one connection.
    DOWNLOAD = """if True:
        import hashlib, http.client, sys
        connection = http.client.HTTPConnection(sys.argv[1])
        for _ in range(int(sys.argv[3])):
            connection.request("GET", sys.argv[2])
            print(hashlib.sha256(connection.getresponse().read()).hexdigest())
        connection.close()
        """
    # Makes wrk compare every response with the file.
    COMPARE = """
        local expected = io.open("page", "rb"):read("*a")
        function response(status, headers, body)
          if status ~= 200 or body ~= expected then print("wrong response") end
        end
        """

    def serve_files(self, sendfile: str) -> Program:
        temporary = "".join(f"{kind}_temp_path temporary;" for kind in "client_body proxy fastcgi uwsgi scgi".split())
        (self.folder / "nginx.conf").write_text(f"""
            daemon off;
            pid nginx.pid;
            error_log stderr notice;
            worker_processes {self.WORKERS};
            events {{}}
            http {{
              {temporary}
              access_log off;
              sendfile {sendfile};
              keepalive_requests 1000000000;
              server {{
                listen {ADDRESS};
                root {self.folder};
                location /status {{ stub_status; }}
              }}
            }}
            """)
        return self.serve("/usr/sbin/nginx", "-e", "stderr", "-p", self.folder, "-c", "nginx.conf")

    def requests(self) -> int:
        """How many it has served. This process asks without the library."""
        with socket.create_connection((HOST, PORT), PATIENCE) as connection, connection.makefile() as answer:
            connection.sendall(b"GET /status HTTP/1.0\r\n\r\n")
            return int(answer.readlines()[-2].split()[2])

    def await_requests(self, count: int, *running: Program) -> None:
        goal = self.requests() + count
        self.until(lambda: self.requests() >= goal, *running)

    def test_a_reload_under_load(self) -> None:
        self.random_file("page", 3000)
        (self.folder / "compare.lua").write_text(self.COMPARE)
        server = self.serve_files("off")
        load = self.start("wrk", "-t1", f"-c{self.CONNECTIONS}", f"-d{PATIENCE}", f"--timeout={PATIENCE}",
                          "-s", "compare.lua", f"http://{ADDRESS}/page")
        self.await_requests(10_000, server, load)
        server.process.send_signal(signal.SIGHUP)
        self.until(lambda: server.log.count("exited with code 0") == self.WORKERS, server, load)
        old_log = server.log
        self.await_requests(10_000, server, load)
        self.finish(load, signal.SIGINT)
        self.finish(server, signal.SIGQUIT)

        self.assertNotRegex(load.output, "wrong response|Non-2xx")
        self.assertNotRegex(server.log, r"\[(error|crit|alert|emerg)\]")
        # As on plain TCP, an old worker closes its connections between two requests, and another may take them next.
        if errors := re.search(r"connect (\d+), read (\d+), write (\d+), timeout (\d+)", load.output):
            connect, read, write, timeout = map(int, errors.groups())
            self.assertEqual((connect, timeout), (0, 0), load.output)
            self.assertLessEqual(read + write, self.CONNECTIONS * self.WORKERS, load.output)
        for workers_log in (old_log, server.log.removeprefix(old_log)):
            self.check_share(workers_log, 0.6, self.CONNECTIONS)

    def download(self, sendfile: str) -> str:
        """The client's log."""
        file = self.random_file("file", 4 * MIB + 1)
        server = self.serve_files(sendfile)
        client = self.call(sys.executable, "-c", self.DOWNLOAD, ADDRESS, "/file", self.DOWNLOADS)
        self.assertEqual(client.output.split(), [digest(file)] * self.DOWNLOADS)
        self.finish(server, signal.SIGQUIT)
        # Both ends have counted the same bytes.
        self.assertEqual(share_in(server.log), share_in(client.log))
        self.assertGreater(share_in(server.log).total, self.DOWNLOADS * 4 * MIB)
        return client.log

    def test_a_file_without_sendfile(self) -> None:
        self.check_share(self.download("off"), 0.4)

    def test_a_file_with_sendfile(self) -> None:
        # The file is left to the kernel, so only requests and headers can take the ring.
        share = self.check_share(self.download("on"), 0)
        self.assertGreater(share.by_ring, 0)
        self.assertLessEqual(share.by_ring, share.total - self.DOWNLOADS * 4 * MIB)


class Postgres(ServerTest):
    def test_pgbench_keeps_the_balances(self) -> None:
        clients, transactions = 20, 100
        data = self.folder / "data"
        data.mkdir()
        shutil.chown(data, "postgres")
        self.call(POSTGRES / "initdb", "--no-sync", "--auth=trust", data, under=as_user("postgres"))
        server = self.serve(POSTGRES / "postgres", "-D", data, "-h", HOST, "-p", PORT, "-k", "", "-c", "fsync=off",
                            under=run_as("postgres", self.folder / "weft"))
        # Its children leave its process group, and a kill would leave its shared memory behind.
        self.addCleanup(server.process.wait, PATIENCE)
        self.addCleanup(server.process.send_signal, signal.SIGQUIT)
        self.until(lambda: "ready to accept connections" in server.log, server)

        target = ("-h", HOST, "-p", PORT, "-U", "postgres", "postgres")
        filling = self.call(POSTGRES / "pgbench", *target, "--initialize")
        load = self.call(POSTGRES / "pgbench", *target, "-n", "-c", clients, "-j", 2, "-t", transactions)
        self.assertIn(f"processed: {clients * transactions}/{clients * transactions}", load.output)
        query = """select (select count(*) from pgbench_accounts), count(*), sum(delta),
                          (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers),
                          (select sum(bbalance) from pgbench_branches) from pgbench_history"""
        accounts, rows, *sums = map(int, self.call(POSTGRES / "psql", *target, "-XAtc", query).output.split("|"))
        self.assertEqual((accounts, rows), (100_000, clients * transactions))
        self.assertEqual(sums, sums[:1] * 4)
        self.finish(server, signal.SIGTERM)
        self.assertNotRegex(server.log, "ERROR|FATAL|could not")
        self.check_share(filling.log, 0.05)  # one burst, of which at least a ringful fits
        self.check_share(load.log, 0.5, clients)


class Redis(ServerTest):
    SERVER = ("redis-server", "--bind", HOST, "--port", PORT, "--save", "")
    CLIENT = ("redis-cli", "-h", HOST, "-p", PORT)

    def ask(self, *words: str) -> str:
        return self.call(*self.CLIENT, *words).output.strip()

    def test_a_background_save_under_load(self) -> None:
        clients, rounds, saved = 10, 1000, 20
        values = [random.randbytes(random.randint(1, 2000)).hex() for _ in range(rounds)]
        # The fork comes early, so that a connection which lost its ring there would miss its share.
        commands = [f"SET key{index} {value}\nGET key{index}\n" for index, value in enumerate(values)]
        replies = [f"OK\n{value}\n" for value in values]
        commands.insert(saved, "BGSAVE\n")
        replies.insert(saved, "Background saving started\n")
        script = self.folder / "commands"
        script.write_text("".join(commands))

        server = self.serve(*self.SERVER)
        load = self.start("redis-benchmark", "-h", HOST, "-p", PORT, "-c", clients, "-n", 10**9, "-q", "INCR", "count")
        self.until(lambda: int(self.ask("GET", "count") or 0) > 10 * clients, server, load)
        checker = self.call(*self.CLIENT, given=script)
        self.assertTrue(checker.output == "".join(replies), "the replies differ")
        self.until(lambda: "Background saving terminated with success" in server.output, server, load)
        goal = int(self.ask("GET", "count")) + 20_000
        self.until(lambda: int(self.ask("GET", "count")) > goal, server, load)
        self.finish(load, signal.SIGTERM, -signal.SIGTERM)
        self.finish(server, signal.SIGTERM)
        self.check_share(checker.log, 0.6)
        self.check_share(server.log, 0.6, clients + 1)

        # The snapshot holds what was set before the fork, and no more.
        server = self.serve(*self.SERVER)
        self.until(lambda: "Ready to accept connections" in server.output, server)
        self.assertEqual(self.ask("MGET", *(f"key{index}" for index in range(saved + 1))).split(), values[:saved])


if __name__ == "__main__":
    main()
