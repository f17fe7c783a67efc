"""Blocking waits: threads, time limits and signals."""

import select
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import weft
from meeting import OTHER, TAG, finish_program, idle, start_program


def test_a_timeout_cancels(worker, myself):
    for wait in (lambda request: request.get(0.01), lambda request: request.timeout(0.01).get(),
                 lambda request: request.get(timeout=-1)):
        with pytest.raises(TimeoutError, match="timeout ran out"):
            wait(worker.receive(TAG))
    assert type(worker.receive(TAG).wait(0.01).error) is weft.TimedOut
    request = worker.receive(TAG)
    assert request.wait_for(0.01) is None and worker.statistics().posted_receives == 1
    request.cancel()
    assert type(request.wait().error) is weft.Cancelled and worker.statistics().posted_receives == 0


def test_threads_share_a_worker_and_wait_without_the_interpreters_lock(meet):
    threads, rounds = 4, 300

    def far(worker, peer):
        for _ in range(threads * rounds):
            got = worker.receive(0, ignore=0xFF).get()
            peer.send(got.tag, got.payload).get()

    worker, peer = meet(far)

    def talk(tag):
        for i in range(rounds):
            peer.send(tag, bytes([tag]) * i * 50)
            assert worker.receive(tag).get().payload == bytes([tag]) * i * 50

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(talk, range(threads)))


def test_closing_ends_the_waits_of_other_threads(meet):
    worker, peer = meet(idle)
    with ThreadPoolExecutor(4) as pool:
        requests = [pool.submit(worker.receive(TAG).wait) for _ in range(3)]
        entered = threading.Event()
        worker.all_of([]).then(lambda outcome: entered.set())
        entered.wait()
        worker.close()
        assert [type(request.result().error) for request in requests] == [weft.Cancelled] * 3


def test_wake_ends_a_wait_but_not_a_get(worker, myself):
    worker.progress()
    request = worker.receive(TAG)
    for wait, result in (worker.wait, 0), (request.wait_for, None):
        threading.Timer(0.01, worker.wake).start()
        assert wait() == result
    worker.wake()
    assert type(request.wait(0.02).error) is weft.TimedOut
    assert worker.wait() == 0


def test_a_poll_of_the_programs_own(meet):
    worker, peer = meet(lambda worker, peer: (time.sleep(0.05), peer.send(OTHER, b"").get()))
    request = worker.receive(OTHER)
    while not request.done():
        if worker.prepare_to_sleep() and not request.done():
            assert select.select([worker], [], [], 60)[0]
        worker.progress()


@pytest.mark.parametrize("wait", ["request.get()", "request.wait_for()", "asyncio.run(main())"])
def test_ctrl_c_cancels(wait):
    program = start_program(f"""
        import asyncio, signal, threading, weft
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = weft.Worker()
        request = worker.receive(1)
        async def main():
            await request
        threading.Timer(0.05, worker.all_of([]).then, [lambda outcome: print("waiting", flush=True)]).start()
        try:
            {wait}
        except KeyboardInterrupt:
            print(request.done() and type(request.wait().error).__name__)
        """)
    assert program.stdout.readline() == "waiting\n"
    program.send_signal(signal.SIGINT)
    assert finish_program(program)[0] == "Cancelled\n"


def test_a_signal_that_raises_nothing_leaves_the_wait_alone(worker, myself):
    former = signal.signal(signal.SIGUSR1, lambda *_: myself.send(TAG, b"from the handler"))
    try:
        threading.Timer(0.01, signal.raise_signal, [signal.SIGUSR1]).start()  # it goes to the timer's thread
        assert worker.receive(TAG).get().payload == b"from the handler"
    finally:
        signal.signal(signal.SIGUSR1, former)
