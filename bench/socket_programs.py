"""Unmodified socket programs, on the kernel's loopback and under `weft run --sockets`."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from contenders import WEFT_PROOF, Figures, Words, against_server, env, run

PACKAGES = ["sockperf", "iperf3", "redis-server", "nginx-light", "wrk", "postgresql-15"]
POSTGRES = Path("/usr/lib/postgresql/15/bin")
RING_PROOF = "% by ring"
HARD_CASES = ["rate_redis_short", "rate_redis_plain_client", "rate_redis_plain_server", "bandwidth_iperf3_plain_client",
              "rate_redis_1000_idle", "rate_redis_overloaded", "rate_nginx_overloaded", "rate_postgres_overloaded",
              "bandwidth_iperf3_overloaded", "rate_postgres_20_clients"]

# Upgrades 1,000 connections to Redis, as far as the limit allows, and then uses each once a second.
IDLERS = """
import socket, sys, time
def ping(one): one.sendall(b"PING\\r\\n"); one.recv(16)
every = [socket.create_connection(("127.0.0.1", 6379)) for _ in range(1000)]
for one in every[:200] * 50: ping(one)
print(flush=True)
for one in every * 60: ping(one); time.sleep(0.001)
"""


@dataclass
class Case:
    server: Words
    port: int
    client: Words
    pattern: str  # finds the figure in the client's output
    per: float | None  # that, divided by a rate, is a time
    pinned: bool = True  # each end has a core of its own
    plain: str = ""  # the end that runs without Weft
    beside: str = ""  # "idlers" or "hogs"


def prepare() -> None:
    if subprocess.run(["dpkg", "-s", *PACKAGES], capture_output=True).returncode:
        quietly = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "RUNLEVEL": "1"}  # starts no service
        for words in (["update"], ["install", "-y", "--no-install-recommends", *PACKAGES]):
            subprocess.run(["apt-get", "-qq", *words], env=quietly, check=True, stdout=subprocess.DEVNULL)


def cases(folder: str) -> dict[str, Case]:
    shutil.chown(folder, "postgres")
    as_postgres: Words = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
    run([POSTGRES / "initdb", "-N", "-A", "trust", f"{folder}/db"], as_postgres)
    postgres_server = [*as_postgres, POSTGRES / "postgres", "-D", f"{folder}/db", "-k", folder, "-h", "127.0.0.1"]
    pgbench: Words = [POSTGRES / "pgbench", "-h", "127.0.0.1", "-U", "postgres", "postgres"]
    against_server(postgres_server, 5432, [*pgbench, "-i", "-q"], [], "")
    Path(folder, "nginx.conf").write_text(
        f"daemon off; pid {folder}/pid; events {{}} http {{ access_log off; keepalive_requests 1000000000;"
        ' server { listen 127.0.0.1:8080; return 200 "hello"; } }')

    def words(text: str) -> Words:
        return list(text.split())

    sockperf = Case(words("sockperf sr --tcp -i 127.0.0.1"), 11111,
                    words("sockperf pp --tcp -i 127.0.0.1 -m 14 -t 1 --mps 10000000"), r"Latency is ([\d.]+)", None)
    iperf3 = Case(words("iperf3 -s -B 127.0.0.1"), 5201, words("iperf3 -c 127.0.0.1 -t 1 -f g"),
                  r"([\d.]+) Gbits/sec +receiver", 8)
    redis = Case(["redis-server", "--bind", "127.0.0.1", "--save", "", "--dir", folder], 6379,
                 words("redis-benchmark -t get -n 150000 -c 50 --csv"), r'"GET","([\d.]+)', 1e6)
    nginx = Case(["nginx", "-e", "stderr", "-c", f"{folder}/nginx.conf"], 8080,
                 words("wrk -t1 -c50 -d1 http://127.0.0.1:8080/"), r"Requests/sec: +([\d.]+)", 1e6)
    postgres = Case(postgres_server, 5432, [*pgbench, *words("-S -M prepared -T1 -n")], r"tps = ([\d.]+)", 1e6)

    def overloaded(case: Case) -> Case:
        return replace(case, pinned=False, beside="hogs")

    return {
        "latency_sockperf": sockperf, "bandwidth_iperf3": iperf3, "rate_redis": redis, "rate_nginx": nginx,
        "rate_postgres": postgres,
        "rate_redis_short": replace(redis, client=words("redis-benchmark -t get -n 10000 -c 4 -k 0 --csv")),
        "rate_redis_plain_client": replace(redis, plain="client"),
        "rate_redis_plain_server": replace(redis, plain="server"),
        "bandwidth_iperf3_plain_client": replace(iperf3, plain="client"),
        "rate_redis_1000_idle": replace(redis, beside="idlers"),
        "rate_redis_overloaded": overloaded(redis), "rate_nginx_overloaded": overloaded(nginx),
        "rate_postgres_overloaded": overloaded(postgres), "bandwidth_iperf3_overloaded": overloaded(iperf3),
        "rate_postgres_20_clients": replace(postgres, client=[*postgres.client, "-c", 20], pinned=False),
    }


@contextmanager
def running(command: Words) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen([str(word) for word in ["timeout", 90, *command]], stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def neighbours(kind: str, launcher: Words) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(2 * len(os.sched_getaffinity(0)) if kind == "hogs" else 0):
            stack.enter_context(running(["sh", "-c", "while :; do :; done"]))
        if kind == "idlers":
            output = stack.enter_context(running([*launcher, sys.executable, "-c", IDLERS])).stdout
            assert output and output.readline(), "the idle connections failed"
        yield


def measure(name: str, case: Case, launcher: Words) -> Figures:
    server, client = ([*([] if case.plain == end else launcher), *(["taskset", "-c", core] if case.pinned else []),
                       *getattr(case, end)] for core, end in enumerate(("server", "client")))
    # Where the library is meant to stand aside, any line shows that it was there.
    proof = "" if not launcher or case.plain == "client" else WEFT_PROOF if name in HARD_CASES else RING_PROOF
    output = against_server(server, case.port, client, [], proof, neighbours(case.beside, launcher))
    found = re.search(case.pattern, output)
    return {name: case.per / float(found[1]) if case.per else float(found[1])} if found else {}


def rounds(names: list[str], prefix: Path | None, count: int) -> list[dict[str, Figures]]:
    """A few percent are at stake, so each case runs both ways back to back, and they take turns to go first."""
    weft = [*env({"WEFT_LOG": "info"}), f"{prefix}/bin/weft", "run", "--sockets", "--"]
    launchers: dict[str, Words] = ({"weft": weft} if prefix else {}) | {"kernel": []}
    results: list[dict[str, Figures]] = [{who: {} for who in launchers} for _ in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        every = cases(folder)
        for number, figures in enumerate(results):
            for name in names:
                for who in sorted(launchers, reverse=number % 2 == 0):
                    figures[who] |= measure(name, every[name], launchers[who])
    return results
