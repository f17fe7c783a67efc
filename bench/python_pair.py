"""One side of a pair of Python processes: python_pair.py CONTENDER LINK SIDE. Side 0 prints the figures.

Each contender bounces 8 bytes, and then streams a NumPy array one way, as its documentation would have it. Each side
keeps to its own core.
"""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import perf_counter, sleep
from typing import Any

import numpy

contender, link = sys.argv[1:3]
side = int(os.environ.get("OMPI_COMM_WORLD_RANK") or sys.argv[3])
ROUND_TRIPS = 100_000 if link == "shm" and contender in ("weft", "weft-asyncio", "mpi4py") else 10_000
ARRAYS = 24
PORT = 7400
SOCKET = "python-pair"  # in the abstract namespace, in place of shared memory

word = bytearray(8)
array = numpy.ones(64 << 20, "uint8")


def report(bounced: float, streamed: float) -> None:
    if side == 0:
        print(f"latency_8 {bounced / ROUND_TRIPS / 2 * 1e6} us")
        print(f"bandwidth_64M {ARRAYS * array.nbytes / streamed / 1e9} GB/s")


def measure(bounce: Callable[[int], None], stream: Callable[[int], None]) -> None:
    times = []
    for work, count in (bounce, ROUND_TRIPS), (stream, ARRAYS):
        work(count // 8)
        bounce(1)
        start = perf_counter()
        work(count)
        bounce(1)
        times.append(perf_counter() - start)
    report(*times)


async def measure_awaited(bounce: Callable[[int], Awaitable[None]], stream: Callable[[int], Awaitable[None]]) -> None:
    times = []
    for work, count in (bounce, ROUND_TRIPS), (stream, ARRAYS):
        await work(count // 8)
        await bounce(1)
        start = perf_counter()
        await work(count)
        await bounce(1)
        times.append(perf_counter() - start)
    report(*times)


def weft_pair() -> tuple[Any, Any]:
    import weft
    worker = weft.Worker(listen=f"127.0.0.1:{PORT}" if side else None, links=link)
    if side:
        return worker, worker.receive(0).get().peer
    peer = worker.connect(f"127.0.0.1:{PORT}", retry_for=10)
    peer.send(0, b"").get()
    return worker, peer


def on_weft() -> None:
    worker, peer = weft_pair()

    def bounce(count: int) -> None:
        for _ in range(count):
            if side == 0:
                peer.send(1, word).get()
            worker.receive(1, word).get()
            if side == 1:
                peer.send(1, word).get()

    def stream(count: int) -> None:
        for _ in range(count):
            (worker.receive(2, array) if side else peer.send(2, array)).get()

    measure(bounce, stream)


async def on_weft_awaited() -> None:
    worker, peer = weft_pair()

    async def bounce(count: int) -> None:
        for _ in range(count):
            if side == 0:
                await peer.send(1, word)
            await worker.receive(1, word)
            if side == 1:
                await peer.send(1, word)

    async def stream(count: int) -> None:
        for _ in range(count):
            await (worker.receive(2, array) if side else peer.send(2, array))

    await measure_awaited(bounce, stream)


def on_mpi4py() -> None:
    from mpi4py import MPI
    world, other = MPI.COMM_WORLD, 1 - side

    def bounce(count: int) -> None:
        for _ in range(count):
            if side == 0:
                world.Send(word, other, 1)
            world.Recv(word, other, 1)
            if side == 1:
                world.Send(word, other, 1)

    def stream(count: int) -> None:
        for _ in range(count):
            world.Recv(array, other, 2) if side else world.Send(array, other, 2)

    measure(bounce, stream)


async def on_streams() -> None:
    place: dict[str, Any] = {"path": f"\0{SOCKET}"} if link == "shm" else {"host": "127.0.0.1", "port": PORT}
    serve: Any = asyncio.start_unix_server if link == "shm" else asyncio.start_server
    dial: Any = asyncio.open_unix_connection if link == "shm" else asyncio.open_connection
    opened = asyncio.get_running_loop().create_future()
    if side:
        await serve(lambda *streams: opened.set_result(streams), **place)
    while not side and not opened.done():
        with suppress(ConnectionRefusedError):
            opened.set_result(await dial(**place))
        sleep(0.01)
    reader, writer = await opened

    async def bounce(count: int) -> None:
        for _ in range(count):
            if side == 0:
                writer.write(word)
            await reader.readexactly(8)
            if side == 1:
                writer.write(word)

    async def stream(count: int) -> None:
        piece = 1 << 20  # a transport copies what it cannot write at once
        for _ in range(count):
            for start in range(0, array.nbytes, piece):
                if side:
                    array.data[start:start + piece] = await reader.readexactly(piece)
                else:
                    writer.write(array.data[start:start + piece])
                    await writer.drain()

    await measure_awaited(bounce, stream)


async def on_pyzmq() -> None:
    import zmq.asyncio
    socket: Any = zmq.asyncio.Context.instance().socket(zmq.PAIR)
    (socket.bind if side else socket.connect)(f"ipc://@{SOCKET}" if link == "shm" else f"tcp://127.0.0.1:{PORT}")

    async def bounce(count: int) -> None:
        for _ in range(count):
            if side == 0:
                await socket.send(word)
            await socket.recv()
            if side == 1:
                await socket.send(word)

    async def stream(count: int) -> None:
        for _ in range(count):
            await (socket.recv(copy=False) if side else socket.send(array, copy=False))

    await measure_awaited(bounce, stream)
    socket.context.destroy()


PROGRAMS: dict[str, Callable[[], Any]] = {"weft": on_weft, "weft-asyncio": on_weft_awaited, "mpi4py": on_mpi4py,
                                          "streams": on_streams, "pyzmq": on_pyzmq}
os.sched_setaffinity(0, {side})
if coroutine := PROGRAMS[contender]():
    asyncio.run(coroutine)
