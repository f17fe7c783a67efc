"""fork(), multiprocessing, and the end of the interpreter."""

import asyncio
import multiprocessing
import os
import threading

import numpy
import pytest

import weft
from meeting import LARGE, PATIENCE, TAG, pattern, run_quietly

kept = []


def send_and_return(address, link):
    """It neither waits nor closes."""
    kept.append(weft.Worker(links=link))
    kept[0].connect(address).send_pickle(TAG, (os.getpid(), pattern(LARGE)), copy=True).get()


def leave_it_to_a_thread(*arguments):
    weft.Worker()
    threading.Timer(0.05, send_and_return, arguments).start()


@pytest.mark.parametrize("method, target", [("fork", send_and_return), ("fork", leave_it_to_a_thread),
                                            ("spawn", send_and_return), ("forkserver", send_and_return)])
async def test_what_a_child_has_sent_arrives(link, method, target):
    async with weft.Worker(links=link) as worker:
        receive = asyncio.create_task(worker.receive_pickle(TAG))
        await asyncio.sleep(0)
        child = multiprocessing.get_context(method).Process(target=target, args=(worker.address, link))
        child.start()
        got = await receive
        assert got.value[0] == child.pid and numpy.array_equal(got.value[1], pattern(LARGE))
        with pytest.raises(weft.PeerClosed):
            await worker.receive(0, from_=got.peer)
        child.join(PATIENCE)
        assert child.exitcode == 0


def test_a_child_cannot_use_or_harm_its_parents_worker(link):
    assert run_quietly("""
        import asyncio, gc, os, sys, warnings, weft
        warnings.simplefilter("ignore", DeprecationWarning)
        loop = asyncio.new_event_loop()
        near, far = weft.Worker(), weft.Worker()
        peer, region, request = near.connect(far.address), far.allocate(4), far.receive(1)
        loop.run_until_complete(peer.put(region.key, 0, b"text"))
        loop.run_until_complete(far.flush())
        if os.fork() == 0:
            for use in request.get, far.progress, lambda: peer.send(1, b""), lambda: near.address:
                try:
                    use()
                except weft.Unsupported as error:
                    print("parent process" in str(error))
            request.cancel(), region.close(), near.close()
            del near, far, peer, region, request
            gc.collect()
            loop.close()
            sys.exit()
        assert os.wait()[1] == 0
        loop.call_later(0.02, peer.send, 1, b"still there")
        print(bytes(loop.run_until_complete(request).payload))
        peer.put(region.key, 0, b"more").get()
        loop.close()
        """, WEFT_LINKS=link).splitlines() == ["True"] * 4 + ["b'still there'"]


ENDINGS = {
    "pending requests": """
        requests = [far.receive(1), peer.send(2, bytes(1 << 20)).then(print)]
        peer.send(3, bytes(1 << 20))""",
    "views and claims": "view = far.allocate(8).array(); peer.send(1, b''); far.arrival(1).get(); it = far.claim(1)",
    "threads that wait": "[daemon(lambda: far.receive(1).get()) for _ in range(3)]; daemon(near.wait)",
    "threads in handlers": """
        far.on_message(1, lambda message: time.sleep(0.001))
        daemon(lambda: [far.wait() for _ in iter(int, 1)])
        daemon(lambda: [peer.send_active(1, until="matched").get() for _ in iter(int, 1)])""",
    "a thread that is stuck in a handler": """
        far.on_message(1, lambda message: threading.Event().wait())
        peer.send_active(1).get()
        daemon(lambda: far.receive(1).get())""",
    "a thread that closes after the main one has ended": """
        async def late():
            async with weft.Worker():
                await asyncio.sleep(0.2)
        threading.Thread(target=asyncio.run, args=[late()]).start()""",
    "new workers": "daemon(lambda: [weft.Worker().connect(far.address).send(1, b'') for _ in iter(int, 1)])",
    "a loop in a thread": "daemon(lambda: asyncio.new_event_loop().run_until_complete(far.receive(1)))",
    "a finalizer": """
        class Late:
            def __del__(self, peer=peer, error=weft.Error):
                try:
                    peer.send(1, b"")
                except error:
                    pass
        late = Late()""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_interpreter_ends_quietly(ending):
    run_quietly(f"""
        import asyncio, threading, time, warnings, weft
        warnings.simplefilter("ignore", ResourceWarning)
        def daemon(function):
            threading.Thread(target=function, daemon=True).start()
        near, far = weft.Worker(), weft.Worker()
        peer = near.connect(far.address)
        {ENDINGS[ending]}
        time.sleep(0.05)
        """, WEFT_LOG="off")


def test_any_atexit_function_may_use_a_worker(worker):
    run_quietly("""
        import atexit, sys
        atexit.register(lambda: peer.send(7, b"goodbye"))
        import weft
        peer = weft.Worker().connect(sys.argv[1])
        peer.flush().get()
        """, worker.address)
    assert worker.receive(TAG).get().payload == b"goodbye"
