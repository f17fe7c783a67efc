"""Tagged messages."""

import pickle
import time

import numpy
import pytest

import weft
from meeting import LARGE, OTHER, SMALL, STREAMED, TAG, pattern, sync

SIZES = (0, SMALL, STREAMED, LARGE)


@pytest.mark.parametrize("posted_first", [True, False])
def test_a_message_lands_in_its_buffer_or_gets_one(meet, posted_first):
    def far(worker, peer):
        if posted_first:
            sync(worker, peer)
        sends = [peer.send(TAG, pattern(size, seed), data=seed) for size in SIZES for seed in (1, 2)]
        if not posted_first:
            sync(worker, peer)
        worker.all_of(sends).get()

    worker, peer = meet(far)
    if not posted_first:
        sync(worker, peer)
    buffers = {size: numpy.zeros(size + 1, "uint8") for size in SIZES}
    receives = {size: (worker.receive(TAG), worker.receive(TAG, buffers[size])) for size in SIZES}
    if posted_first:
        sync(worker, peer)
    for size, pair in receives.items():
        for seed, request in enumerate(pair, 1):
            got = request.get()
            assert (got.size, got.tag, got.data, got.peer, got.error) == (size, TAG, seed, peer, None)
            assert got.payload == pattern(size, seed).tobytes() and not got.payload.readonly
        assert numpy.array_equal(buffers[size][:size], pattern(size, 2))


def test_a_receive_with_no_buffer_finishes_while_its_owner_computes(meet):
    worker, peer = meet(lambda worker, peer: peer.send(TAG, pattern(LARGE)).get())
    request = worker.receive(TAG)
    while not request.done():
        time.sleep(0.001)
    worker.close()
    assert request.get().payload == pattern(LARGE).tobytes()


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_longer_message_is_truncated(meet, size):
    worker, peer = meet(lambda worker, peer: [peer.send(TAG, pattern(size)).get() for _ in range(2)])
    for request in worker.receive(TAG, bytearray(10)), worker.receive(TAG, limit=10):
        with pytest.raises(ValueError, match=f"has {size} bytes") as raised:
            request.get()
        assert type(raised.value) is weft.Truncated and raised.value.code is weft.Errc.TRUNCATED
        assert (raised.value.outcome.size, raised.value.outcome.payload) == (size, pattern(size)[:10].tobytes())
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(request.wait().error)


def test_pieces_are_gathered_and_scattered(meet):
    worker, peer = meet(lambda worker, peer: peer.send_vector(TAG, [b"ab", b"", pattern(LARGE)]).get())
    head, rest = bytearray(1), bytearray(LARGE + 1)
    assert worker.receive_vector(TAG, (head, rest)).get().size == LARGE + 2
    assert head + rest == b"ab" + pattern(LARGE).tobytes()


def test_a_message_is_probed_and_claimed(meet):
    def far(worker, peer):
        sync(worker, peer)
        worker.all_of([peer.send(0x100 + i, pattern(LARGE, i), data=i) for i in range(3)]).get()

    worker, peer = meet(far)
    assert worker.probe(0x100, ignore=0xFF) is None and worker.claim(0x100) is None
    sync(worker, peer)
    assert worker.arrival(0x102, from_=peer).get().size == LARGE
    assert worker.probe(0x100, ignore=0xFF).tag == worker.probe(0, ignore=~0xFF).tag == 0x100
    first, second, third = (worker.claim(0x100, ignore=0xFF) for _ in range(3))
    assert (second.info.tag, second.info.data, second.info.peer) == (0x101, 1, peer)
    assert second.receive().get().payload == pattern(LARGE, 1).tobytes()
    assert first.receive(bytearray(LARGE)).get().payload == pattern(LARGE, 0).tobytes()
    third.discard()
    for claim in first, third:
        with pytest.raises(ValueError, match="received or discarded"):
            claim.receive()


def test_a_send_is_done_as_early_as_it_was_asked_to_be(meet):
    def far(worker, peer):
        sync(worker, peer)
        assert worker.receive(TAG).get().payload == pattern(LARGE).tobytes()
        worker.receive(OTHER).get()

    worker, peer = meet(far)
    array = pattern(LARGE)
    assert peer.send(TAG, array, copy=True).get().size == LARGE
    array[:] = 0
    matched = peer.send(OTHER, b"", until=weft.Until.MATCHED)
    peer.send(0, b"", until=" Delivered").get()
    assert not matched.done()
    sync(worker, peer)
    matched.get()


def test_try_send_says_when_there_is_no_room(meet):
    def far(worker, peer):
        count = worker.receive(OTHER).get().data
        assert [worker.receive(TAG).get().data for _ in range(count)] == list(range(count))

    worker, peer = meet(far, settings={"unexpected_limit": "1MiB"})
    with pytest.raises(weft.TooLarge):
        peer.try_send(TAG, bytes(LARGE))
    count = 0
    while peer.try_send(TAG, bytes(4096), data=count):
        count += 1
    peer.send(OTHER, b"", data=count + 1).get()
    while not peer.try_send(TAG, bytes(4096), data=count):
        peer.writable().get()


def test_objects_go_by_pickle_with_their_arrays_in_place(meet):
    def value():
        return {"text": "é", "small": numpy.arange(3), "c": pattern(LARGE + 1), "strided": pattern(LARGE)[::2],
                "fortran": numpy.asfortranarray(numpy.arange(9000.0).reshape(90, 100))}

    worker, peer = meet(lambda worker, peer: peer.send_pickle(TAG, value(), data=5).get())
    got = worker.receive_pickle(TAG, from_=peer).get()
    assert got.data == 5 and got.value is got.value
    numpy.testing.assert_equal(got.value, value())
    for name in "c", "fortran":
        assert numpy.shares_memory(got.value[name], numpy.asarray(got.payload))
        assert got.value[name].flags.aligned and got.value[name].flags.writeable


def test_a_pickle_is_sent_from_its_arrays_own_memory(worker, myself):
    array = pattern(LARGE)
    sending = myself.send_pickle(TAG, [array])
    array[-1] ^= 1  # it has not left, since nobody receives it yet
    assert worker.receive_pickle(TAG).get().value[0][-1] == array[-1]
    sending.get()


def test_only_receive_pickle_unpickles_and_only_what_send_pickle_has_sent(worker, myself):
    myself.send_pickle(TAG, 1).get()
    plain = worker.receive(TAG).get()
    assert plain.value is None
    for payload in b"", pickle.dumps(1), plain.payload[:-1], b"WFR1\xff\xff\xff\xff", b"WFR1\0\0\0\0":
        myself.send(TAG, payload).get()
        with pytest.raises(weft.InvalidArgument, match="this message"):
            worker.receive_pickle(TAG).get()


def test_groups_nest_to_any_depth(worker, myself):
    group = worker.receive(TAG, bytearray(0))
    for _ in range(100_000):
        group = worker.all_of([group])
    myself.send(TAG, b"too long")
    assert type(group.wait().error) is weft.Truncated


def test_groups(worker, myself):
    first, second = worker.receive(TAG), worker.receive(OTHER, bytearray(1))
    either, both = worker.any_of([first, second]), worker.all_of(iter([first, second]))
    assert either.wait_for(0) is None
    myself.send(OTHER, b"too long").get()
    assert either.get().size == 1 and not both.done()
    myself.send(TAG, b"").get()
    assert (type(both.wait().error), both.wait().size) == (weft.Truncated, 1)
    assert worker.all_of([]).get().error is None
    with weft.Worker() as other, pytest.raises(ValueError, match="another worker"):
        other.any_of([first])
