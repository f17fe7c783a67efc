"""`weft run --sockets`: what it sets, which settings it takes, and what the log says of each connection."""

import re
import sys
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path

from tests.programs.support import PATIENCE, WEFT, ProgramTest, main
from tests.sockets.shares import FORCED, LIBRARY, RUN, is_root, run_as, share_in

# The two ends of some connections, which stay open together and take turns to echo a message.
SERVER = """
import socket, sys
connections, rounds = map(int, sys.argv[1:])
with socket.create_server(("127.0.0.1", 0)) as listener:
    print(listener.getsockname()[1], flush=True)
    ends = [listener.accept()[0] for _ in range(connections)]
for end in ends * rounds:
    end.sendall(end.recv(100, socket.MSG_WAITALL))
for end in ends:
    assert end.recv(1) == b""
    end.close()
"""
CLIENT = """
import os, socket, sys
connections, rounds, port = map(int, sys.argv[1:])
ends = [socket.create_connection(("127.0.0.1", port)) for _ in range(connections)]
for end in ends * rounds:
    message = os.urandom(100)
    end.sendall(message)
    assert end.recv(100, socket.MSG_WAITALL) == message
for end in ends:
    end.close()
"""
# A server that echoes a few messages, and leaves the rest to a new program.
EXECUTING_SERVER = """
import os, socket, sys
with socket.create_server(("127.0.0.1", 0)) as listener:
    print(listener.getsockname()[1], flush=True)
    end = listener.accept()[0]
for _ in range(10):
    end.sendall(end.recv(100, socket.MSG_WAITALL))
end.set_inheritable(True)
os.execv(sys.executable, [sys.executable, "-ISc", f"import os\\nwhile data := os.read({end.fileno()}, 100): "
                                                  f"os.write({end.fileno()}, data)"])
"""
ROUNDS = 100
SECRET = "a secret that only this test knows"


class RunTest(ProgramTest):
    def echo(self, server_under: Sequence[object] = RUN, client_under: Sequence[object] = RUN, /, connections: int = 1,
             rounds: int = ROUNDS, python: str = sys.executable, settings: dict[str, str] = FORCED,
             script: str = SERVER) -> list[str]:
        """The logs of the server and the client."""
        server = self.start(*server_under, python, "-ISc", script, connections, rounds, **settings)
        port = self.line(server)
        client = self.start(*client_under, python, "-ISc", CLIENT, connections, rounds, port, **settings)
        logs = []
        for process in (client, server):
            output, log = process.communicate(timeout=PATIENCE)
            self.assertEqual((process.returncode, output), (0, ""), log)
            logs.append(log)
        return logs[::-1]

    def check_ring(self, log: str, connections: int = 1) -> None:
        share = share_in(log)
        self.assertEqual((share.upgraded, share.total), (connections, connections * ROUNDS * 200), log)
        self.assertGreater(share.fraction, 0.3, log)

    def variables(self, **settings: str) -> dict[str, str]:
        lines = self.output(WEFT, "run", "--sockets", **settings).splitlines()
        return dict(line.split("=", 1) for line in lines)

    def refusal(self, **settings: str) -> str:
        process = self.start(*RUN, "echo", "it ran", **settings)
        output, errors = process.communicate(timeout=PATIENCE)
        self.assertEqual((process.returncode, output), (1, ""), errors)
        self.assertEqual(len(errors.splitlines()), 1, errors)
        return errors


class Variables(RunTest):
    def test_without_a_command_it_prints_what_is_enough_for_a_ring(self) -> None:
        variables = self.variables(**FORCED)
        self.assertEqual(Path(variables["LD_PRELOAD"]), LIBRARY.resolve())
        for log in self.echo([], [], settings=variables):
            self.check_ring(log)

    def test_it_keeps_an_existing_preload(self) -> None:
        given = self.output(*RUN, "printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6")
        self.assertCountEqual(re.split("[: ]", given.strip()), ["libm.so.6", str(LIBRARY.resolve())])
        mapped = self.output(*RUN, "cat", "/proc/self/maps", LD_PRELOAD="libm.so.6")
        for library in ("/libm.so.6", LIBRARY.name):
            self.assertIn(library, mapped)

    def test_within_itself_it_preloads_once(self) -> None:
        self.assertEqual(self.output(*RUN, *RUN, "printenv", "LD_PRELOAD").count(LIBRARY.name), 1)

    def test_the_library_needs_only_libc(self) -> None:
        dynamic = self.output("readelf", "--dynamic", LIBRARY, LC_ALL="C")
        self.assertEqual(re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic), ["libc.so.6"])


class Settings(RunTest):
    def test_typed_forms_become_the_clean_one(self) -> None:
        for name, clean, forms in (("WEFT_SOCKETS_SPIN", "1ms", (" 1 MS", '"1ms"', "'1 ms' ", "1000us", "0.001s")),
                                   ("WEFT_SOCKETS_TIMEOUT", "1min", ("60", "1 Min")),
                                   ("WEFT_SOCKETS_AFTER", "7", (" 7 ", '"7"', "7\r")),
                                   ("WEFT_LOG", "info", ("Info", " INFO ", "'info'"))):
            expected = self.variables(**{name: clean})
            self.assertIn(name, expected)
            for form in forms:
                with self.subTest(name=name, form=form):
                    self.assertEqual(self.variables(**{name: form}), expected)

    def test_typed_forms_take_effect(self) -> None:
        typed = {"WEFT_SOCKETS_AFTER": ' "0" ', "WEFT_SOCKETS_SPIN": " 2 MS", "WEFT_LOG": "'Info'"}
        for log in self.echo(settings=typed):
            self.check_ring(log)
            self.assertNotIn("warning", log)

    def test_the_library_understands_the_ends_of_each_range(self) -> None:
        for name, values in (("AFTER", ("0", "1000000000")), ("LIMIT", ("0", "4096")),
                             ("SPIN", ("0", "1ns", "1.5ms", "1s")), ("TIMEOUT", ("10ms", "1.5s", "90s", "60min"))):
            for value in values:
                with self.subTest(name=name, value=value):
                    process = self.start(*RUN, "true", **{f"WEFT_SOCKETS_{name}": value})
                    self.assertEqual((*process.communicate(timeout=PATIENCE), process.returncode), ("", "", 0))

    def test_a_bad_value_is_refused_with_what_would_do(self) -> None:
        for name, value, advice in (("WEFT_SOCKETS_SPIN", "fast", "0 to 1s"), ("WEFT_SOCKETS_SPIN", "2s", "0 to 1s"),
                                    ("WEFT_SOCKETS_AFTER", "-1", "0 to 1000000000"),
                                    ("WEFT_SOCKETS_LIMIT", "5000", "0 to 4096"),
                                    ("WEFT_LOG", "loud", "off, warn, info, debug")):
            with self.subTest(name=name, value=value):
                self.assertRegex(self.refusal(**{name: value}), f'{name}: "{value}".*{advice}')

    def test_a_misspelt_name_is_pointed_out(self) -> None:
        errors = self.start(*RUN, "true", WEFT_SOCKET_AFTER="0").communicate(timeout=PATIENCE)[1]
        self.assertIn("did you mean WEFT_SOCKETS_AFTER?", errors)

    def test_the_library_alone_warns_of_a_bad_value_and_goes_on(self) -> None:
        for name, value in (("WEFT_SOCKETS_SPIN", "fast"), ("WEFT_SOCKETS_SPIN", "5 us x"), ("WEFT_LOG", "in"),
                            ("WEFT_LOG", "bug"), ("WEFT_LOG", "info2"), ("WEFT_LOG", "info debug")):
            with self.subTest(name=name, value=value):
                process = self.start("echo", "it ran", LD_PRELOAD=str(LIBRARY), **{name: value})
                output, errors = process.communicate(timeout=PATIENCE)
                self.assertEqual(output, "it ran\n")
                self.assertIn(f"{name} is not understood", errors)

    def test_subnets_need_a_secret(self) -> None:
        self.assertIn("WEFT_SOCKETS_SUBNETS needs a secret", self.refusal(WEFT_SOCKETS_SUBNETS="127.0.0.0/8"))

    def test_subnets_must_be_named(self) -> None:
        self.assertIn("must name the subnets", self.refusal(WEFT_SOCKETS_SUBNETS="^10.0.0.0/8", WEFT_SECRET=SECRET))

    def test_a_word_that_is_no_subnet_is_refused(self) -> None:
        for word in ("lo", "127.0.0.1", "127.0.0.0/33", "127.0.0/8", "local/8"):
            with self.subTest(word):
                errors = self.refusal(WEFT_SOCKETS_SUBNETS=f"127.0.0.0/8,{word}", WEFT_SECRET=SECRET)
                self.assertRegex(errors, f'WEFT_SOCKETS_SUBNETS.*"{re.escape(word)}"')


class Log(RunTest):
    def test_it_is_silent_by_default(self) -> None:
        self.assertEqual(self.echo(settings={}), ["", ""])
        self.assertEqual(self.echo(settings={"WEFT_SOCKETS_AFTER": "0"}), ["", ""])
        self.assertEqual(self.echo([], RUN, settings={}), ["", ""])

    def test_a_short_connection(self) -> None:
        for log in self.echo(rounds=3, settings={"WEFT_LOG": "info"}):
            self.assertRegex(log, r"\Aweft\[\d+\]: socket 127.0.0.1:\d+ to 127.0.0.1:\d+: "
                                  r"no ring: it ended within WEFT_SOCKETS_AFTER calls\n\Z")

    def test_a_peer_without_the_library(self) -> None:
        for aware, logs in enumerate((self.echo(RUN, []), self.echo([], RUN))):
            self.assertRegex(logs[aware], r"\A.*no ring: its peer did not offer a ring.*weft run --sockets.*\n\Z")
            self.assertEqual(logs[1 - aware], "")

    def test_connections_beyond_the_limit(self) -> None:
        server, client = self.echo(RUN, ["env", "WEFT_SOCKETS_LIMIT=2", *RUN], connections=3)
        self.assertEqual(client.count("no ring: the process has WEFT_SOCKETS_LIMIT rings"), 1, client)
        for log in (server, client):
            self.check_ring(log, connections=2)

    def test_the_ring_goes_on_after_an_exec(self) -> None:
        for log in self.echo(script=EXECUTING_SERVER):
            self.check_ring(log)

    def test_an_exec_before_the_upgrade(self) -> None:
        server, _ = self.echo(script=EXECUTING_SERVER, settings={"WEFT_LOG": "info"})
        self.assertRegex(server, r"\A.*no ring: another program inherited it\n\Z")

    @unittest.skipUnless(is_root(), "only root can become two other users")
    def test_two_users_get_a_ring(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        # Other users may not be able to read this process's Python.
        for log in self.echo(run_as("nobody", folder), run_as("daemon", folder), python="/usr/bin/python3"):
            self.check_ring(log)


if __name__ == "__main__":
    main()
