"""Requests in an event loop."""

import asyncio
import gc
import os
import selectors
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import weft
from meeting import LARGE, OTHER, SMALL, STREAMED, TAG, idle, meet_again, pattern


async def test_many_tasks_talk_at_once_with_no_thread(meet):
    sizes = (0, SMALL, STREAMED, LARGE) * 2

    async def far(worker, peer):
        async def echo(tag):
            for _ in range(3):
                await peer.send(tag, (await worker.receive(tag)).payload)

        await asyncio.gather(*map(echo, range(len(sizes))))

    worker, peer = meet(far)
    threads = set(os.listdir("/proc/self/task"))

    async def talk(tag, size):
        for seed in range(3):
            await peer.send(tag, pattern(size, seed))
            assert (await worker.receive(tag)).payload == pattern(size, seed).tobytes()

    await asyncio.gather(*(talk(*each) for each in enumerate(sizes)))
    assert set(os.listdir("/proc/self/task")) <= threads


def test_a_loop_that_waits_sleeps_each_time_with_no_timer(meet):
    rounds, asleep = 10, threading.Event()

    class Selector(selectors.DefaultSelector):
        def select(self, timeout=None):
            assert timeout in (0, None)
            if timeout is None and not super().select(0.01):
                asleep.set()
            return super().select(timeout)

    def wake_it():
        for _ in range(rounds):
            asleep.wait()
            asleep.clear()
            peer.send(OTHER, b"woken")

    def far(worker, peer):
        for _ in range(rounds):
            peer.send(TAG, worker.receive(OTHER).get().payload).get()

    worker, peer = meet(far)
    threading.Thread(target=wake_it, daemon=True).start()
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(Selector())) as runner:
        for _ in range(rounds):
            assert runner.run(worker.receive(TAG)).payload == b"woken"


async def test_asyncio_takes_a_request_as_a_coroutine(worker, myself):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(worker.receive(1))
        request = worker.receive(2)
        both = asyncio.gather(asyncio.wait_for(worker.receive(3), 60), awaited(request), awaited(request))
        await asyncio.sleep(0.01)
        for tag in 1, 2, 3:
            await myself.send(tag, b"")
    assert [outcome.tag for outcome in (task.result(), *await both, await request)] == [1, 3, 2, 2, 2]


async def awaited(request):
    return await request


async def by_timeout(request):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await request


async def by_wait_for(request):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(request, 0.01)


async def by_cancelling(request, delay=0.01):
    task = asyncio.create_task(request)
    if delay:
        await asyncio.sleep(delay)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def by_its_own_timeout(request):
    with pytest.raises(weft.TimedOut):
        await request.timeout(0.01)


async def test_cancelling_a_wait_cancels_its_operation(meet):
    async def far(worker, peer):
        await meet_again(worker, peer)
        await peer.send(TAG, (await worker.receive(OTHER)).payload)

    worker, peer = meet(far)
    for cancel in by_timeout, by_wait_for, by_cancelling, lambda it: by_cancelling(it, 0), by_its_own_timeout:
        for request in worker.receive(TAG), peer.send(OTHER, bytes(LARGE)):
            await cancel(request)
            assert request.done() and request.wait().error is not None
    await meet_again(worker, peer)
    await peer.send(OTHER, b"the only one")
    assert (await worker.receive(TAG)).payload == b"the only one"


WAYS = {"await": awaited, "task": lambda it: awaited(asyncio.create_task(it)), "itself": lambda it: it,
        "gather": lambda it: awaited(asyncio.gather(it)), "wait_for": lambda it: asyncio.wait_for(it, None)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("has_begun", [True, False])
async def test_a_cancellation_that_is_too_late_leaves_the_messages_in_order(worker, myself, way, has_begun):
    requests = [worker.receive(TAG), worker.receive(TAG, bytearray(LARGE)),
                worker.receive_vector(TAG, [bytearray(1), bytearray(SMALL)]), worker.receive(TAG)]
    tasks = [asyncio.create_task(request if not has_begun else WAYS[way](request)) for request in requests]
    if has_begun:
        await asyncio.sleep(0.01)
    sizes = (0, LARGE, SMALL)
    worker.all_of([myself.send(TAG, pattern(size), data=size, until="matched") for size in sizes]).get()
    for task in tasks[1], tasks[0], tasks[2], tasks[3]:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)
    assert {type(request.wait().error) for request in requests} == {weft.Cancelled}
    for size in sizes:
        got = await worker.receive(TAG, from_=myself)
        assert (got.payload, got.data) == (pattern(size).tobytes(), size)
    assert worker.probe(TAG) is None


async def test_but_not_one_that_the_program_has_seen(worker, myself):
    myself.send(TAG, b"once", until="delivered").get()
    request = worker.receive(TAG)
    assert request.done()
    await by_cancelling(request, 0)
    assert request.get().payload == b"once" and worker.probe(TAG) is None


async def test_a_message_that_is_left_outlives_its_sender(meet):
    worker, peer = meet(lambda worker, peer: peer.send(TAG, b"last").get())
    request = worker.receive(TAG)
    await peer.quiesced()
    await by_cancelling(request, 0)
    assert (await worker.receive(TAG)).payload == b"last"


async def test_short_timeouts_lose_no_message(meet):
    count = 1500

    def far(worker, peer):
        for i in range(count):
            peer.send(TAG, b"", data=i).get()
            if i % 3 == 0:
                time.sleep(0.0002)

    worker, peer = meet(far)
    got = []
    while len(got) < count:
        try:
            async with asyncio.timeout(len(got) % 3 * 0.0001):
                got.append((await worker.receive(TAG)).data)
        except TimeoutError:
            assert peer.error is None or worker.probe(TAG), "the rest is lost"
    assert got == list(range(count))


async def test_a_task_whose_requests_all_finish_at_once_lets_others_run(worker, myself):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.02):
            while True:
                await myself.send(TAG, b"")
                await worker.receive(TAG)


async def test_tasks_that_compute_between_their_awaits_do_not_starve_a_third(worker, myself):
    async def compute():
        while not waiting.done():
            time.sleep(0.002)
            await myself.send(OTHER, b"")

    waiting = asyncio.create_task(worker.receive(TAG))
    asyncio.get_running_loop().call_later(0.02, myself.send, TAG, b"")
    await asyncio.gather(compute(), compute(), compute())


@pytest.mark.parametrize("close", [lambda worker: worker.aclose(), lambda worker: asyncio.to_thread(worker.close)])
async def test_closing_wakes_the_tasks(meet, close):
    worker, peer = meet(idle)
    waiting = asyncio.gather(worker.receive(TAG), peer.send(TAG, bytes(LARGE)), peer.quiesced(),
                             worker.any_of([worker.receive(OTHER)]), return_exceptions=True)
    await asyncio.sleep(0.01)
    await close(worker)
    assert [type(result) for result in await waiting][:2] == [weft.Cancelled] * 2


async def test_closing_in_a_signals_handler_wakes_the_loop(worker):
    former = signal.signal(signal.SIGUSR1, lambda *_: worker.close())
    threading.Timer(0.02, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
    try:
        with pytest.raises(weft.Cancelled):
            await worker.receive(TAG)
    finally:
        signal.signal(signal.SIGUSR1, former)


async def test_a_generator_that_is_collected_may_still_use_its_worker(worker):
    async def generate():
        own = weft.Worker()
        try:
            yield
        finally:
            await own.connect(worker.address).send(TAG, bytes(LARGE))
            await own.aclose()
            ended.set()

    ended, cycle = asyncio.Event(), [generate()]
    cycle.append(cycle)
    await anext(cycle[0])
    del cycle
    gc.collect()
    await worker.receive(TAG)
    await ended.wait()


async def test_closing_goes_on_if_its_task_is_cancelled(worker):
    loop, release = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    loop.run_in_executor(None, release.wait)
    waiting, closing = asyncio.create_task(worker.receive(TAG)), asyncio.create_task(worker.aclose())
    await asyncio.sleep(0.01)
    closing.cancel()
    await asyncio.sleep(0.01)
    release.set()
    with pytest.raises(weft.Cancelled):
        await waiting


def test_a_poll_that_ctrl_c_has_taken_away_comes_back(worker, myself):
    class Loop(asyncio.SelectorEventLoop):
        def call_soon(self, callback, *arguments, **options):
            if interruptions and getattr(callback, "__name__", "") == "poll":
                callback = interruptions.pop()
            return super().call_soon(callback, *arguments, **options)

    def interrupt():
        raise KeyboardInterrupt

    interruptions = [interrupt]
    with asyncio.Runner(loop_factory=Loop) as runner:
        with pytest.raises(KeyboardInterrupt):
            runner.run(worker.receive(OTHER))
        runner.get_loop().call_later(0.005, myself.send, TAG, b"")
        time.sleep(0.002)
        runner.run(worker.receive(TAG))


async def test_a_thread_that_waits_and_a_task_share_a_worker(meet):
    def far(worker, peer):
        for _ in range(400):
            peer.send(worker.receive(TAG, ignore=TAG | OTHER).get().tag, b"").get()

    worker, peer = meet(far)
    thread = asyncio.create_task(asyncio.to_thread(
        lambda: [(peer.send(OTHER, b""), worker.receive(OTHER).get()) for _ in range(200)]))
    for _ in range(200):
        await peer.send(TAG, b"")
        await worker.receive(TAG)
    await thread


def test_a_worker_serves_one_running_loop_at_a_time(worker, myself):
    async def round_trip():
        asyncio.get_running_loop().call_later(0.005, myself.send, TAG, b"")
        await worker.receive(TAG)

    async def compete():
        await round_trip()
        with pytest.raises(RuntimeError, match="different event loop"):
            await asyncio.to_thread(asyncio.run, awaited(worker.receive(OTHER)))

    asyncio.run(compete())
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    for _ in range(3):
        asyncio.run(round_trip())
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_a_task_of_a_paused_loop_goes_on_when_that_runs_again(worker, myself):
    with asyncio.Runner() as first, asyncio.Runner() as second:
        task = first.get_loop().create_task(worker.receive(TAG))
        first.run(asyncio.sleep(0.005))
        second.run(myself.send(OTHER, b""))
        first.get_loop().call_later(0.005, myself.send, TAG, b"late")
        assert first.run(awaited(task)).payload == b"late"
