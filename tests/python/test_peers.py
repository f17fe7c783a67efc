"""Connecting, parting, failure, and what a worker says of them."""

import asyncio
import logging
import signal
import socket
from datetime import timedelta

import pytest

import weft
from meeting import LARGE, OTHER, TAG, finish_program, idle, start_program, sync


def pending_operations(worker, peer):
    return [worker.receive(TAG, from_=peer), worker.receive(TAG, bytearray(1), from_=peer),
            peer.send(TAG, bytes(LARGE))]


def test_a_killed_peer_fails_all_that_waits_for_it(meet):
    worker, peer = meet(idle, peer_timeout=1)
    heard = []
    worker.on_peer(lambda *event: heard.append(event))
    requests = pending_operations(worker, peer)
    assert peer.error is None
    meet.far.kill()
    for request in *requests, peer.flush():
        with pytest.raises(ConnectionError, match=r"pid \d+") as raised:
            request.get()
        assert raised.type is weft.PeerFailed and raised.value.outcome.peer == peer
    assert isinstance(peer.error, weft.PeerFailed)
    peer.quiesced().get()
    worker.progress()
    assert [(who, type(why)) for who, why in heard] == [(peer, type(None)), (peer, weft.PeerFailed)]
    assert worker.statistics().peers_failed == 1


async def test_a_killed_peer_wakes_the_tasks_that_wait_for_it(meet):
    worker, peer = meet(idle, peer_timeout=1)
    asyncio.get_running_loop().call_later(0.02, meet.far.kill)
    errors = await asyncio.gather(*pending_operations(worker, peer), return_exceptions=True)
    assert [type(error) for error in errors] == [weft.PeerFailed] * 3


def test_a_stopped_peer_fails_after_the_peer_timeout(meet):
    worker, peer = meet(idle, peer_timeout=timedelta(milliseconds=500))
    meet.far.signal(signal.SIGSTOP)
    with pytest.raises(weft.PeerFailed):
        worker.receive(TAG, from_=peer).get()


@pytest.mark.parametrize("how, error", [("close", weft.PeerClosed), ("abort", weft.PeerFailed)])
def test_what_has_arrived_outlives_its_sender(meet, how, error):
    def far(worker, peer):
        for tag in TAG, OTHER:
            peer.send(tag, b"last").get()
        peer.fence()
        worker.flush().get()
        peer.close().get() if how == "close" else peer.abort()

    worker, peer = meet(far, peer_timeout=1)
    with pytest.raises(error):
        worker.receive(0, from_=peer).get()
    assert worker.receive(TAG).get().payload == b"last"
    assert peer.discard() == 1


def test_peers_are_equal_and_explain_themselves(meet, link):
    worker, peer = meet(lambda worker, peer: (peer.send(TAG, b"12345").get(), sync(worker, peer)))
    sender = worker.receive(TAG).get().peer
    assert {peer: 1}[sender] == 1 and sender.id == peer.id and peer != worker.connect(worker.address) and peer != 1
    assert link in peer.explain() and link in repr(peer) and peer.worker is worker
    assert peer.ip in ("", "127.0.0.1", "::1") and peer.paths() == []
    assert peer.counters().bytes_received == worker.counters().bytes_received == 5
    assert peer.statistics().peers == 1
    sync(worker, peer)


@pytest.mark.parametrize("link", ["tcp"])
def test_paths_are_listed_with_failover(meet):
    worker, peer = meet(sync, settings={"Failover": True})
    assert any(path.link == "tcp" and path.state is weft.PathState.UP and path.bytes_sent for path in peer.paths())
    sync(worker, peer)


def test_a_dial_says_why_it_has_failed(worker):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*taken.getsockname())
        with pytest.raises(ConnectionRefusedError, match=address):
            worker.connect(address).send(TAG, b"", until="delivered").get()
        taken.listen()
        with pytest.raises(weft.AddressInUse):
            weft.Worker(listen=address)
    patient = worker.connect(address, retry_for=30)
    sending, queued = patient.send(TAG, b"", until="delivered"), worker.connect("127.0.0.1:1").send(TAG, b"")
    worker.connect("127.0.0.1:1").purge()
    assert sending.wait_for(0.05) is None and queued.wait().error is not None
    with weft.Worker(listen=address) as late:
        sending.get()
        late.stop_listening()
        with weft.Worker() as third, pytest.raises(ConnectionError):
            third.connect(address).send(TAG, b"", until="delivered").get()


def test_a_secret_and_a_screen_keep_others_out(link):
    answers, newcomers = iter(["it is full", None]), []
    with weft.Worker(links=[link], secret="s", encrypt=True,
                     screen=lambda newcomer: newcomers.append(newcomer) or next(answers)) as server:
        def greet(secret):
            with weft.Worker(secret=secret, encrypt=True) as client:
                request = client.connect(server.address).send(TAG, b"", until="delivered")
                while not request.done():
                    server.wait(0.005)
                return request.wait().error

        assert type(greet("wrong")) is weft.AccessDenied
        assert "it is full" in str(greet("s"))
        assert greet("s") is None
    assert len(newcomers) == 2 and newcomers[0].process.startswith("pid ")


@pytest.mark.parametrize("options, text", [
    ({"links": "pigeon"}, "pigeon"), ({"listen": "nowhere"}, "listen"), ({"secret": "a\0b"}, "null character"),
    ({"peer_timeout": -1}, "peer_timeout"), ({"settings": {"eager_limt": 1}}, "eager_limit")])
def test_a_wrong_option_is_named(options, text):
    for kind in weft.Worker, weft.Context:
        with pytest.raises(ValueError, match=text):
            kind(**options)


def test_the_log_goes_to_logging_at_the_loggers_level(caplog):
    with caplog.at_level(logging.INFO, "weft"), weft.Worker() as near, weft.Worker(settings={"LOG": "off"}) as far:
        near.connect(far.address).send(TAG, b"", until="delivered").get()
    assert {(record.name, record.levelname) for record in caplog.records} == {("weft", "INFO")}
    assert "shm" in caplog.text


async def test_an_idle_loop_gets_the_keepers_lines(caplog):
    with caplog.at_level(logging.DEBUG, "weft"):
        async with weft.Worker(listen="127.0.0.1:0") as worker:
            await asyncio.sleep(0.05)
            caplog.clear()
            with socket.create_connection(("127.0.0.1", worker.port)) as stranger:
                stranger.sendall(b"GET / HTTP/1.0\r\n\r\n" * 10)
            while not caplog.records:
                await asyncio.sleep(0.01)


def test_without_logging_the_lines_go_to_standard_error():
    program = start_program("""
        import weft
        near, far = weft.Worker(), weft.Worker()
        near.connect(far.address).send(1, b"", until="delivered").get()
        """, WEFT_LOG="info")
    lines = finish_program(program)[1].splitlines()
    assert lines and all(line.startswith(f"weft[{program.pid}]: ") for line in lines)
