"""Regions, puts, gets and atomics."""

import pickle

import numpy
import pytest

import weft
from meeting import LARGE, OTHER, TAG, pattern, sync


def hear_key(worker):
    return weft.RemoteKey(worker.receive(TAG).get().payload)


@pytest.mark.parametrize("kind", ["allocate", "expose"])
def test_a_region_is_an_array_that_peers_write_and_read(meet, kind):
    def far(worker, peer):
        with worker.allocate(LARGE) if kind == "allocate" else worker.expose(bytearray(LARGE)) as region:
            array = region.array("uint32", (2, -1))
            peer.send(TAG, region.key).get()
            assert worker.receive(OTHER).get().data == 9
            assert array.tobytes() == region.bytes() == pattern(LARGE).tobytes()
            array[1, 0] = 77
            sync(worker, peer)
            sync(worker, peer)
        sync(worker, peer)
        sync(worker, peer)
        assert region.closed and array[1, 0] == 77

    worker, peer = meet(far)
    key = hear_key(worker)
    assert key.size == LARGE and pickle.loads(pickle.dumps(key)) == key
    assert peer.put(key, 0, pattern(LARGE), notify=OTHER, data=9).get().size == LARGE
    sync(worker, peer)
    word = numpy.zeros(1, "uint32")
    peer.get(key, LARGE // 2, word).get()
    assert word[0] == 77
    with pytest.raises(ValueError, match="outside the region"):
        peer.put(key, LARGE, b"x").get()
    sync(worker, peer)
    sync(worker, peer)
    with pytest.raises(weft.AccessDenied):
        peer.put(key, LARGE // 2, b"late").get()
    sync(worker, peer)


def test_segments_and_blocks(meet):
    def far(worker, peer):
        regions = [worker.allocate(8), worker.expose(bytearray(8))]
        for region in regions:
            peer.send(TAG, region.key).get()
        heard = []
        worker.on_message(2, heard.append)
        assert worker.receive(OTHER).get().payload == b"put"
        assert [bytes(region) for region in regions] == [b"cd\0\0ab\0x", b"\0yz\0\0\0\0\0"]
        while not heard:
            worker.wait()
        assert (heard[0].payload, heard[0].data) == (b"got", 4)

    worker, peer = meet(far)
    first, second = hear_key(worker), hear_key(worker)
    assert peer.put_segments(first, worker.expose_read_only(b"abcd"), [(0, 4, 2), (2, 0, 2)]).get().size == 4
    peer.put_blocks([(first, 7, b"x"), (second, 1, b"yz")], weft.Notification(tag=OTHER, body=b"put")).get()
    local, one, two = worker.allocate(3), bytearray(1), bytearray(2)
    peer.get_segments(first, local, numpy.array([[0, 7, 1], [1, 4, 2]])).get()
    peer.get_blocks([(second, 2, one), (first, 0, two)], weft.Notification(handler=2, body=b"got", data=4)).get()
    assert (bytes(local), one, two) == (b"xab", b"z", b"cd")


def test_atomics_on_every_type(meet):
    def far(worker, peer):
        region = worker.allocate(80)
        peer.send(TAG, region.key).get()
        sync(worker, peer)
        assert region.array("float64", (), offset=72) == 9

    worker, peer = meet(far)
    key = hear_key(worker)
    for i, dtype in enumerate([*(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")),
                               numpy.dtype(numpy.float32), float]):
        steps = [("exchange", 5), (weft.AtomicOp.ADD, 2), ("min", 6), ("max", 12)]
        steps += [("bit_and", 6), ("bit_or", 1), ("bit_xor", 9)] if i < 8 else []
        before = [peer.atomic(op, key, 8 * i, operand, dtype=dtype).get().value for op, operand in steps]
        assert before == [0, 5, 7, 6, 12, 4, 5][:len(steps)]
        assert [peer.compare_exchange(key, 8 * i, old, 9, dtype=dtype).get().value for old in (1, 12)] == [12, 12]
        assert peer.atomic("load", key, 8 * i, dtype=dtype).get().value == 9
    with pytest.raises(weft.OutOfRange):
        peer.atomic("add", key, 1, 1).get()
    with pytest.raises(ValueError, match="256 is no value of type uint8"):
        peer.atomic("add", key, 0, 256, dtype="uint8")
    with pytest.raises(ValueError, match="cannot work on complex"):
        peer.atomic("add", key, 0, 1, dtype=complex)
    sync(worker, peer)


def test_a_grant_has_its_own_range_and_rights_and_ends_with_its_region(worker, myself):
    region = worker.allocate(16)
    part = region.grant(myself, 8, 4)
    view = part.grant(None, 1, 2, weft.Access.READ)
    myself.put(part.key, 0, b"abcd").get()
    assert (bytes(region)[8:12], bytes(view), len(view)) == (b"abcd", b"bc", 2)
    assert type(myself.put(view.key, 0, b"x").wait().error) is weft.AccessDenied
    with pytest.raises(weft.OutOfRange):
        region.grant(myself, 8, 9)
    region.close()
    assert type(myself.put(part.key, 0, b"x").wait().error) is weft.AccessDenied
    assert bytes(view) == b"bc"
    for use in (lambda: region.key, region.bytes, region.array, lambda: region.grant(None, 0, 1)):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_read_only_memory_stays_so(worker, myself):
    region = worker.expose_read_only(b"text")
    assert not region.array().flags.writeable
    assert type(myself.put(region.key, 0, b"x").wait().error) is weft.AccessDenied
    with pytest.raises(ValueError, match="read-only"):
        myself.get_segments(region.key, region, [(0, 0, 1)])


def test_a_key_is_checked_and_not_shown(worker, myself):
    region = worker.allocate(5)
    assert f"{region.key} {region.key!r}" == "<weft.RemoteKey for 5 bytes> <weft.RemoteKey for 5 bytes>"
    for use in (lambda: weft.RemoteKey(b"short"), lambda: myself.put(b"short", 0, b"")):
        with pytest.raises(ValueError, match="32 bytes, not 5"):
            use()


def test_the_workers_of_a_context_share_its_regions_and_port(worker):
    with weft.Context(listen="127.0.0.1:0") as context, weft.Worker(context) as first, weft.Worker(context) as second:
        regions = [context.allocate(4), context.expose(bytearray(4)), context.expose_read_only(b"text")]
        assert first.port == second.port == context.port and context.address == f"127.0.0.1:{context.port}"
        for address, region in zip((first.address, second.address), regions):
            worker.connect(address).put(region.key, 0, b"both").get()
        worker.connect(context.address).get(regions[2].key, 2, regions[0].bytes()[:2]).get()
        with pytest.raises(ValueError, match="none of its own"):
            weft.Worker(context, links="tcp")
    assert [bytes(region) for region in regions] == [b"xtth", b"both", b"text"]
    with pytest.raises(ValueError, match="closed"):
        weft.Worker(context)
