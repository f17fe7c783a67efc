"""Active messages, and the other callbacks."""

import asyncio
import contextlib
import contextvars
import threading

import pytest

import weft
from meeting import LARGE, OTHER, SMALL, TAG, pattern, sync


def test_a_message_outlasts_its_handler(meet):
    def far(worker, peer):
        peer.send_active(1, b"small", pattern(SMALL), data=3).get()
        assert peer.try_send_active(9, b"stray")
        peer.send_active(1, b"large", pattern(LARGE)).get()

    worker, peer = meet(far)
    known, unknown = [], []
    worker.on_message(1, known.append)
    worker.on_unknown_message(unknown.append)
    while len(known) < 2:
        worker.wait()
    small, large = known
    assert (small.handler, small.header, small.data, small.peer) == (1, b"small", 3, peer)
    assert small.payload == small.claim().receive().get().payload == pattern(SMALL).tobytes()
    assert (large.header, large.size, large.data) == (b"large", LARGE, None)
    with pytest.raises(weft.TooLarge, match="claim"):
        large.payload
    assert large.claim().receive().get().payload == pattern(LARGE).tobytes()
    with pytest.raises(ValueError, match="claimed already"):
        large.claim()
    assert [(message.handler, message.header) for message in unknown] == [(9, b"stray")]


async def test_a_handler_may_be_a_coroutine_and_runs_though_nothing_awaits_weft(meet):
    async def far(worker, peer):
        answered = asyncio.Event()

        async def answer(message):
            got = await message.claim().receive()
            await message.peer.send(TAG, got.payload)
            answered.set()

        worker.on_message(1, answer)
        await answered.wait()

    worker, peer = meet(far)
    await peer.send_active(1, payload=pattern(LARGE))
    assert (await worker.receive(TAG)).payload == pattern(LARGE).tobytes()


async def test_handlers_run_in_order_in_the_loop_and_in_no_tasks_context(worker, myself):
    variable, heard = contextvars.ContextVar("variable", default="the loop's"), []
    worker.on_message(1, lambda message: heard.append((message.data, threading.get_ident(), variable.get())))
    variable.set("a task's")
    waiting = asyncio.create_task(asyncio.to_thread(worker.receive(OTHER).get))
    for i in range(200):
        myself.send_active(1, data=i)
        myself.send(TAG, b"")
        await worker.receive(TAG)
    while len(heard) < 200:
        await asyncio.sleep(0)
    myself.send(OTHER, b"")
    await waiting
    assert heard == [(i, threading.get_ident(), "the loop's") for i in range(200)]


async def test_a_call_that_blocks_the_loop_runs_them_itself(worker, myself):
    worker.on_message(1, lambda message: myself.send(TAG, b""))
    myself.send_active(1)
    worker.receive(TAG).get()


def test_a_coroutine_waits_for_the_next_loop(worker, myself):
    async def answer(message):
        await myself.send(TAG, message.header)

    asyncio.run(worker.flush())
    worker.on_message(1, answer)
    myself.send_active(1, b"between loops", until="matched").get()
    assert asyncio.run(worker.receive(TAG)).payload == b"between loops"


def test_a_small_claim_is_truncated_too(worker, myself):
    messages = []
    worker.on_message(1, messages.append)
    myself.send_active(1, payload=b"text", until="matched").get()
    outcome = messages[0].claim().receive(bytearray(2)).wait()
    assert (type(outcome.error), outcome.size, outcome.payload) == (weft.Truncated, 4, b"te")


def test_an_exception_leaves_through_the_call_that_drives(worker, myself, caplog):
    worker.on_message(1, lambda message: {}[message.header])
    receive = worker.receive(TAG)
    myself.send_active(1, b"first")
    myself.send_active(1, b"second")
    with pytest.raises(KeyError, match="first"):
        receive.get()
    assert "second" in caplog.text
    myself.send(TAG, b"")
    receive.get()


def test_it_costs_that_call_no_message(worker, myself):
    worker.on_message(1, lambda message: 1 / 0)
    worker.all_of([]).then(lambda outcome: (myself.send_active(1), myself.send(TAG, b"kept")))
    with contextlib.suppress(ZeroDivisionError):
        worker.receive(TAG).get()
        pytest.fail("the handler has not run")
    assert worker.receive(TAG).get().payload == b"kept"


async def test_an_exception_goes_to_the_loop_and_not_to_a_task(worker, myself):
    failures = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: failures.append(context["exception"]))
    worker.on_message(1, lambda message: (myself.send(TAG, b""), 1 / 0))
    for _ in range(20):
        myself.send_active(1)
        await worker.receive(TAG)
    while len(failures) < 20:
        await asyncio.sleep(0)
    assert {type(error) for error in failures} == {ZeroDivisionError}


def test_a_handler_may_not_wait_but_may_close_its_worker(worker, myself):
    worker.on_message(1, lambda message: worker.receive(TAG).get())
    myself.send_active(1)
    with pytest.raises(weft.InvalidArgument, match="inside a handler"):
        worker.receive(TAG).get()
    worker.on_message(1, lambda message: worker.close())
    myself.send_active(1)
    myself.send_active(1)
    with pytest.raises(weft.Cancelled):
        worker.receive(TAG).get()
    assert worker.closed


def test_a_handler_may_not_run_a_loop_that_waits(worker, myself):
    worker.on_message(1, lambda message: asyncio.run(worker.receive(TAG)))
    myself.send_active(1)
    with pytest.raises(weft.InvalidArgument, match="inside a handler"):
        worker.receive(TAG).get()


def test_a_coroutine_needs_a_loop(worker, myself):
    async def handler(message):
        pass

    worker.on_message(1, handler)
    myself.send_active(1)
    with pytest.raises(ValueError, match="no event loop"):
        worker.receive(TAG).get()


def test_callbacks_run_later_and_in_order_though_their_requests_are_dropped(meet):
    worker, peer = meet(lambda worker, peer: (sync(worker, peer), peer.send(TAG, b"text").get()))
    heard = []
    peer.send(TAG, b"at once").then(lambda outcome: heard.append(outcome.size))
    worker.receive(TAG).then(lambda outcome: heard.append(bytes(outcome.payload))).then(lambda _: heard.append("last"))
    assert heard == []
    sync(worker, peer)
    while len(heard) < 3:
        worker.wait()
    assert heard == [7, b"text", "last"]
