"""The short pieces of docs/python.md. Its two workers would normally be in two processes."""

import asyncio

import numpy

import weft


async def arrays(worker: weft.Worker, peer: weft.Peer) -> None:
    weights = numpy.ones((1024, 1024), "float32")
    copy = numpy.empty_like(weights)
    await asyncio.gather(peer.send(7, weights), worker.receive(7, copy))
    print(int(copy.sum()))


async def objects(worker: weft.Worker, peer: weft.Peer) -> None:
    sending = peer.send_pickle(8, {"step": 3, "cache": numpy.zeros(1 << 20)})
    got = await worker.receive_pickle(8)
    print(got.value["step"], got.value["cache"].shape)
    await sending


async def failures(worker: weft.Worker) -> None:
    try:
        async with asyncio.timeout(0.01):
            await worker.receive(9)
    except TimeoutError:
        print("nothing came")


async def calls(server: weft.Worker, client: weft.Worker, peer: weft.Peer) -> None:
    async def shout(message: weft.Message) -> None:
        await message.peer.send(10, message.payload.upper())

    server.on_message(1, shout)
    await peer.send_active(1, payload=b"quiet")
    print(bytes((await client.receive(10, from_=peer)).payload))


def remote_memory(worker: weft.Worker, peer: weft.Peer) -> None:
    with worker.allocate(4096) as region:
        table = region.array("int64")
        key = region.key  # for the peer, in any message

        peer.put(key, 8, numpy.array([3, 4])).get()
        before = peer.atomic("add", key, 8, 10).get(timeout=5).value
        print(before, table[1:3])


async def main() -> None:
    async with weft.Worker() as server, weft.Worker() as client:
        peer = client.connect(server.address)
        await arrays(server, peer)
        await objects(server, peer)
        await failures(server)
        await calls(server, client, peer)
        await asyncio.to_thread(remote_memory, server, peer)


asyncio.run(main())
