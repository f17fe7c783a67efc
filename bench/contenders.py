"""How to get figures from Weft, its peers and the machine's floor. `compare` and `sweep` judge them."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/weft-peers"))
OMPI, MPICH = PEERS / "ompi", PEERS / "mpich"
MIB = 1 << 20

Figures = dict[str, float]
Variables = dict[str, str]


class Case(NamedTuple):
    """The same work for `weft perf` and for ucx_perftest."""

    weft: str
    ucx: str
    size: int
    window: int
    shm_count: int  # ucx_perftest runs for a count, not for a time
    tcp_count: int


BLOCKS, BLOCK_SIZE = 10_000, 32768
SCATTERS = {f"bandwidth_{test}_{memory}": f"{test} --memory {memory}"
            for test in ("put", "get") for memory in ("allocated", "exposed")}

UCX_LARGE_SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "1M", "UCX_TCP_RX_SEG_SIZE": "1M"}
UCX_MAPPED_ONLY = {"UCX_TLS": "posix,sysv"}


def run(command: Sequence[object], env: Variables | None = None) -> str:
    """The command's output, or nothing if it fails or hangs."""
    words = [str(word) for word in command]
    done = subprocess.run(["timeout", "-k", "2", "90", *words], env=os.environ | (env or {}),
                          capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode:
        print(f"failed ({done.returncode}): {' '.join(words)}\n{done.stderr[-400:]}", file=sys.stderr)
    return "" if done.returncode else done.stdout


def parse(output: str) -> Figures:
    rows = (line.split() for line in output.splitlines())
    return {row[0]: float(row[1]) for row in rows if len(row) == 3 and row[2] in ("us", "Mmsg/s", "GB/s")}


def prepare() -> None:
    for prefix, packages in ((OMPI, "openmpi=5.0 ucx=1.22"), (MPICH, "mpich=5.0")):
        if not prefix.exists():
            subprocess.run(["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge",
                            "libfabric=2.6", *packages.split()], check=True, stdout=subprocess.DEVNULL)
        subprocess.run(["gcc", "-O2", HERE / "mpi_bench.c", f"-I{prefix}/include", f"-L{prefix}/lib",
                        f"-Wl,-rpath,{prefix}/lib", "-lmpi", "-o", prefix / "bin/mpi_bench"], check=True)
    subprocess.run(["g++", "-O2", "-std=c++20", HERE / "floor.cpp", "-o", PEERS / "floor"], check=True)


def enter_private_network() -> None:
    """Installs the peers, and starts this program again in a network namespace."""
    if "COMPARE_INSIDE" in os.environ:
        return
    prepare()
    script = ("ip link set lo up && ip link add v0 type veth peer name v1 && ip addr add 10.77.0.1/24 dev v0"
              ' && ip link set v0 up && ip link set v1 up && exec "$@"')
    env = os.environ | {"COMPARE_INSIDE": "1", "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    os.execvpe("unshare", ["unshare", "-n", "sh", "-c", script, "sh", sys.executable, *sys.argv], env)


def await_listener(port: int) -> None:
    for _ in range(500):
        if f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text():
            return
        time.sleep(0.02)


def figure_from(name: str, size: int, per_second: float) -> float:
    if name.startswith("latency"):
        return 1e6 / per_second
    return per_second / 1e6 if name.startswith("rate") else per_second * size / 1e9


def weft_figure(prefix: Path, link: str, name: str, arguments: str) -> Figures:
    output = run([prefix / "bin/weft", "perf", *arguments.split(), "--links", link,
                  "--seconds", 0.4, "--cpus", "0,1", "--json"])
    if not output or (got := json.loads(output))["link"] != link:
        return {}
    return {name: figure_from(name, got["size"], got["messages_per_s"])}


def weft_perf(prefix: Path, link: str, cases: dict[str, Case]) -> Figures:
    figures: Figures = {}
    for name, case in cases.items():
        figures |= weft_figure(prefix, link, name, f"{case.weft} --size {case.size} --window {case.window}")
    return figures


def weft_blocks(prefix: Path, link: str, blocks: int) -> Figures:
    figures: Figures = {}
    for name, test in SCATTERS.items():
        figures |= weft_figure(prefix, link, name, f"{test} --size {BLOCKS * BLOCK_SIZE} --blocks {blocks} --window 1")
    return figures


def ucx_perftest(link: str, cases: dict[str, Case], tuning: Variables | None = None) -> Figures:
    env = {"UCX_TLS": "sm"} if link == "shm" else {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    env |= tuning or {}
    program = OMPI / "bin/ucx_perftest"
    figures = {}
    for name, case in cases.items():
        count = case.shm_count if link == "shm" else case.tcp_count
        with subprocess.Popen(["timeout", "90", program, "-c", "0"], env=os.environ | env,
                              stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            await_listener(13337)
            output = run([program, "127.0.0.1", "-c", 1, "-f", "-v", "-t", case.ucx, "-s", case.size,
                          "-O", case.window, "-n", count, "-w", count // 20], env)
        if output:
            # The overall rate, which in a ping-pong counts each way. Its latency has too few digits.
            figures[name] = figure_from(name, case.size, float(output.splitlines()[-1].split(",")[7]))
    return figures


def open_mpi(mca: Variables, env: Variables | None = None, count: int = 7) -> Figures:
    flags = [word for name, value in mca.items() for word in ("--mca", name, value)]
    bench = [OMPI / "bin/mpi_bench", 0.3, count]
    return parse(run([OMPI / "bin/mpirun", "-n", 2, "--bind-to", "core", *flags, *bench], env))


def open_mpi_ucx(env: Variables) -> Figures:
    return open_mpi({"pml": "ucx", "opal_common_ucx_tls": "any", "opal_common_ucx_devices": "any"}, env)


def open_mpi_ofi(provider: str, env: Variables | None = None, count: int = 7) -> Figures:
    mca = {"pml": "cm", "mtl": "ofi", "mtl_ofi_provider_include": provider, "btl": "self"}
    return open_mpi(mca, {"FI_PROVIDER": provider} | (env or {}), count)


def mpich(env: Variables) -> Figures:
    return parse(run([MPICH / "bin/mpiexec", "-n", 2, "-bind-to", "core", MPICH / "bin/mpi_bench"], env))


def floor(link: str, *sizes: int) -> Figures:
    return parse(run([PEERS / "floor", link, *sizes]))
