"""How each contender is installed and run. Weft always runs the same unmodified program, through `weft run`."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/weft-peers"))
OMPI, MPICH = PEERS / "ompi", PEERS / "mpich"

Figures = dict[str, float]  # each is a time, so that less is better
Contender = Callable[[], Figures]
Words = list[object]

WEFT_PROOF = "weft["  # what a process logs if Weft carries its traffic
LARGE_SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "1M", "UCX_TCP_RX_SEG_SIZE": "1M"}
UCX_ON = {"shm": {"UCX_TLS": "sm,self"}, "tcp": {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"} | LARGE_SEGMENTS}

# ucx_perftest's test, the size, and how many on shm and on tcp.
PERFTESTS = {
    "latency_8": ("tag_lat", 8, 1_000_000, 40_000),
    "rate_8": ("tag_bw", 8, 5_000_000, 100_000),
    "bandwidth_64K": ("tag_bw", 1 << 16, 40_000, 6_000),
    "bandwidth_1M": ("tag_bw", 1 << 20, 3_000, 500),
    "active_latency_8": ("ucp_am_lat", 8, 1_000_000, 40_000),
    "put_rate_8": ("ucp_put_bw", 8, 10_000_000, 50_000),
    "get_8": ("ucp_get", 8, 2_000_000, 20_000),
    "fetch_add": ("ucp_fadd", 8, 2_000_000, 20_000),
}


def run(command: Words, launcher: Words | None = None, proof: str = "") -> str:
    """The command's output; nothing if it fails or hangs, or if `proof` is not in what it logs."""
    words = [str(word) for word in [*(launcher or []), *command]]
    done = subprocess.run(["timeout", "-k", "2", "60", *words], capture_output=True, text=True,
                          stdin=subprocess.DEVNULL)
    if done.returncode == 0 and proof in done.stderr:
        return done.stdout
    why = f"exit {done.returncode}" if done.returncode else "it did not run on Weft"
    print(f"{why}: {' '.join(words)}\n{done.stderr[-300:]}", file=sys.stderr)
    return ""


def against_server(server: Words, port: int, client: Words, launcher: Words, proof: str,
                   meanwhile: AbstractContextManager[None] = nullcontext()) -> str:
    words = [str(word) for word in ["timeout", "90", *launcher, *server]]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not re.search(f":{port:04X} 0+:0000 0A", Path("/proc/net/tcp").read_text()):
            time.sleep(0.02)
        time.sleep(0.3)
        with meanwhile:
            output = run(client, launcher, proof)
        process.terminate()
    return output


def env(variables: dict[str, str]) -> Words:
    return ["env", *(f"{name}={value}" for name, value in variables.items())]


def weft_run(prefix: Path | None, link: str) -> Words:
    return [*env({"WEFT_LINKS": link, "WEFT_LOG": "info"}), f"{prefix}/bin/weft", "run", "--"]


def parse(output: str) -> Figures:
    """Lines of "name value unit". A rate becomes the time for a million messages or a gigabyte."""
    rows = [row for row in map(str.split, output.splitlines()) if len(row) == 3 and row[2] in ("us", "Mmsg/s", "GB/s")]
    return {name: float(value) if unit == "us" else 1 / float(value) for name, value, unit in rows}


def processor() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else os.uname().machine


def prepare() -> None:
    for prefix, packages in ((OMPI, "openmpi=5.0 ucx=1.22"), (MPICH, "mpich=5.0")):
        if not prefix.exists():
            subprocess.run(["micromamba", "create", "-yq", "-p", str(prefix), "-c", "conda-forge",
                            "libfabric=2.6", *packages.split()], check=True, stdout=subprocess.DEVNULL)
        for program in ("mpi_bench", "mpi_patterns"):
            subprocess.run(["gcc", "-O2", f"{HERE}/{program}.c", f"-I{prefix}/include", f"-L{prefix}/lib",
                            f"-Wl,-rpath,{prefix}/lib", "-lmpi", "-o", f"{prefix}/bin/{program}"], check=True)
    subprocess.run(["g++", "-O2", "-std=c++20", f"{HERE}/floor.cpp", "-o", f"{PEERS}/floor"], check=True)


def enter_private_network(install: Callable[[], None] = prepare) -> None:
    """Installs the peers, and starts this program again in a network namespace."""
    if "COMPARE_INSIDE" in os.environ:
        return
    install()
    # Sockets that one run leaves in TIME_WAIT would make the next one search for free ports.
    script = ("echo 0 > /proc/sys/net/ipv4/tcp_max_tw_buckets"
              " && ip link set lo up && ip link add v0 type veth peer name v1 && ip addr add 10.77.0.1/24 dev v0"
              ' && ip link set v0 up && ip link set v1 up && exec "$@"')
    variables = {"COMPARE_INSIDE": "1", "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    os.execvpe("unshare", ["unshare", "-n", "sh", "-c", script, "sh", sys.executable, *sys.argv],
               os.environ | variables)


def perftest(link: str, launcher: Words, proof: str = "") -> Figures:
    figures = {}
    program = OMPI / "bin/ucx_perftest"
    for name, (test, size, *counts) in PERFTESTS.items():
        count = counts[link == "tcp"]
        client = [program, "127.0.0.1", "-c", 1, "-f", "-v", "-t", test, "-s", size, "-n", count, "-w", count // 20]
        if not (output := against_server([program, "-c", 0], 13337, client, launcher, proof)):
            break
        each = 1 / float(output.splitlines()[-1].split(",")[7])
        figures[name] = each * 1e9 / size if name.startswith("bandwidth") else each * 1e6
    return figures


def open_mpi(program: Words, launcher: Words, proof: str = "", **mca: str) -> Figures:
    flags = [word for name, value in mca.items() for word in ("--mca", name, value)]
    command = [OMPI / "bin/mpirun", "-n", 2, "--bind-to", "core", *flags, f"{OMPI}/bin/{program[0]}", *program[1:]]
    return parse(run(command, launcher, proof))


def mpich(program: Words) -> Figures:
    command = [MPICH / "bin/mpiexec", "-n", 2, "-bind-to", "core", f"{MPICH}/bin/{program[0]}", *program[1:]]
    return parse(run(command, env({"FI_PROVIDER": "tcp"})))


def mpi_peers(link: str, program: Words) -> dict[str, Contender]:
    def ofi(provider: str) -> Contender:
        return partial(open_mpi, program, env({"FI_PROVIDER": provider}), pml="cm", mtl="ofi",
                       mtl_ofi_provider_include=provider, btl="self,tcp", btl_tcp_if_include="lo")

    if link == "udp":
        return {"ofi-rxd": ofi("udp;ofi_rxd")}
    peers: dict[str, Contender] = {"ucx": partial(open_mpi, program, env(UCX_ON[link]), pml="ucx", osc="ucx",
                                                  opal_common_ucx_tls="any", opal_common_ucx_devices="any")}
    if link == "shm":
        return peers | {"ompi": partial(open_mpi, program, [], pml="ob1", btl="self,sm"),
                        "mpich": partial(mpich, program)}
    return peers | {"ompi": partial(open_mpi, program, [], pml="ob1", btl="self,tcp", btl_tcp_if_include="lo"),
                    "ofi-tcp": ofi("tcp")}


def contenders(group: str, prefix: Path | None) -> dict[str, Contender]:
    """Weft first, if it is given; then its peers; then the floor, where there is one."""
    kind, _, link = group.partition("-")
    peers: dict[str, Contender]
    if kind == "ucp":
        ours = partial(perftest, link, weft_run(prefix, link), WEFT_PROOF)
        peers = {"ucx": partial(perftest, link, env(UCX_ON[link]))}
        if link == "shm":  # with its default transports, UCX makes a system call for each get
            peers["ucx-mapped"] = partial(perftest, link, env({"UCX_TLS": "posix,sysv,self"}))
    else:
        # libfabric's rxd stalls in the last two figures of mpi_bench.
        program: Words = ["mpi_patterns", 0.2] if kind == "app" else ["mpi_bench", 0.3, 5 if link == "udp" else 7]
        ours = partial(open_mpi, program, weft_run(prefix, link), WEFT_PROOF)
        peers = mpi_peers(link, program)
    floor = {"floor": lambda: parse(run([PEERS / "floor", link]))} if kind in ("ucp", "mpi") else {}
    return ({"weft": ours} if prefix else {}) | peers | floor
