"""References that are dropped, things that are closed, and calls that make no sense."""

import asyncio
import copy
import gc
import inspect
import pickle
import weakref

import numpy
import pytest

import weft
from meeting import LARGE, OTHER, TAG, pattern, run_quietly, sync

CLASSES = (weft.Claim, weft.Context, weft.Message, weft.Outcome, weft.Peer, weft.Region, weft.Request, weft.Worker)


def test_a_dropped_send_runs_on_and_holds_its_buffer_until_it_is_done(meet):
    def far(worker, peer):
        sync(worker, peer)
        assert worker.receive(TAG).get().payload == pattern(LARGE).tobytes()

    worker, peer = meet(far)
    array = pattern(LARGE)
    watch = weakref.ref(array)
    peer.send(TAG, array)
    del array
    gc.collect()
    assert watch() is not None
    sync(worker, peer)
    while watch() is not None:
        worker.wait()


def test_a_sender_that_never_waits_does_not_pile_up_buffers(worker):
    watches = []
    with weft.Worker() as sender:
        peer = sender.connect(worker.address)
        for _ in range(20):
            array = numpy.zeros(LARGE // 8, "uint8")
            watches.append(weakref.ref(array))
            peer.send(TAG, array)
            worker.receive(TAG).get()
        assert sum(watch() is not None for watch in watches) <= 5


def test_a_flush_reports_the_failure_of_a_dropped_put(meet):
    worker, peer = meet(sync)
    peer.put(bytes(32), 0, bytes(LARGE))
    with pytest.raises(weft.AccessDenied):
        peer.flush().get()
    sync(worker, peer)


def test_a_dropped_receive_or_claim_gives_way(worker, myself):
    buffer = bytearray(4)
    worker.receive(TAG, buffer)
    worker.receive(TAG)
    buffer.clear()
    for text in b"claimed", b"kept":
        myself.send(TAG, text, until="delivered").get()
    worker.claim(TAG)
    assert worker.receive(TAG).get().payload == b"kept"


def test_a_buffer_cannot_move_until_its_request_or_region_has_ended(worker, myself):
    for begin, end in ((lambda it: worker.receive(TAG, it), weft.Request.cancel),
                       (lambda it: myself.send(OTHER, it), lambda it: (worker.receive(OTHER).get(), it.get())),
                       (worker.expose, weft.Region.close)):
        buffer = bytearray(LARGE)
        holder = begin(buffer)
        with pytest.raises(BufferError):
            buffer.clear()
        end(holder)
        buffer.clear()


def test_views_outlive_their_regions_and_workers():
    with weft.Worker() as worker:
        myself = worker.connect(worker.address)
        myself.send(TAG, pattern(LARGE))
        payload = worker.receive(TAG).get().payload
        region = worker.allocate(LARGE)
        views = [region.array(), numpy.asarray(region), numpy.frombuffer(region, "uint8"), region.grant(None, 0, LARGE),
                 worker.allocate(LARGE).array(), worker.expose(bytearray(LARGE)).array()]
        region.close()
    del worker, myself, region
    gc.collect()
    assert payload == pattern(LARGE).tobytes()
    while views:
        assert bytes(views.pop()) == bytes(LARGE)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_dropped_worker_delivers_and_closes_even_in_a_cycle(worker, in_a_loop):
    def send_and_drop():
        other = weft.Worker()
        other.on_message(1, lambda message: other)
        other.connect(worker.address).send(TAG, b"last words")
        other.connect(worker.address).send(OTHER, bytes(LARGE))
        return weakref.ref(other)

    async def main():
        watch = send_and_drop()
        await asyncio.sleep(0.01)
        gc.collect()
        return watch

    watch = asyncio.run(main()) if in_a_loop else send_and_drop()
    if not in_a_loop:
        watch().flush().get()
        gc.collect()
    assert watch() is None
    got = worker.receive(TAG).get()
    assert got.payload == b"last words"
    assert type(worker.receive(0, from_=got.peer).wait().error) is weft.PeerClosed


def test_a_worker_that_is_collected_with_its_old_loop_frees_its_port():
    async def make():
        return weft.Worker(listen="127.0.0.1:0")

    async def collect():
        gc.collect()

    cycle = [asyncio.run(make())]
    cycle.append(cycle)
    port = cycle[0].port
    del cycle
    asyncio.run(collect())
    weft.Worker(listen=f"127.0.0.1:{port}").close()


def test_a_request_or_a_peer_keeps_its_worker(worker):
    request = weft.Worker().connect(worker.address).send(TAG, pattern(LARGE))
    gc.collect()
    assert worker.receive(TAG).get().payload == pattern(LARGE).tobytes()
    assert request.get().peer.link == "shm"


def test_an_argument_that_closes_the_worker_is_noticed(worker, myself):
    class Closing:
        def __index__(self):
            worker.close()
            return 1

    with pytest.raises(ValueError, match="this worker is closed"):
        myself.send(TAG, b"", data=Closing())


@pytest.mark.parametrize("call, error, text", [
    (lambda peer: peer.send(-1, b""), ValueError, "tag must be between 0 and"),
    (lambda peer: peer.send(1 << 64, b""), ValueError, "tag must be between 0 and"),
    (lambda peer: peer.send(1.5, b""), TypeError, "tag must be an int, not float"),
    (lambda peer: peer.send(1, b"", until="soon"), ValueError, "one of buffer_free, delivered, matched"),
    (lambda peer: peer.send_active(1 << 16), ValueError, "handler must be between 0 and 65535"),
    (lambda peer: peer.send_active(1, bytes(weft.MAX_PACKED + 1)).get(), ValueError, "at most 8192"),
    (lambda peer: peer.worker.receive(1).get(float("nan")), ValueError, "NaN"),
    (lambda peer: peer.worker.receive(1, bytearray(1), limit=1), ValueError, "no buffer"),
    (lambda peer: peer.worker.connect("nonsense"), ValueError, "not an address"),
    (lambda peer: peer.worker.connect(("localhost", 1)), TypeError, "must be a str"),
    (lambda peer: peer.worker.allocate(1 << 63), weft.OutOfResources, "cannot be mapped"),
    (lambda peer: peer.worker.on_message(1, None), TypeError, "callable"),
    (lambda peer: peer.worker.any_of([]), ValueError, "any_of"),
    (lambda peer: peer.worker.__init__(), ValueError, "opened already"),
    (lambda peer: weft.Worker().receive(1, from_=peer), ValueError, "another worker"),
    (lambda peer: weft.Worker("127.0.0.1:0"), TypeError, "listen="),
    (lambda peer: peer.worker.receive(1).get("1s"), TypeError, "number of seconds"),
    (lambda peer: weft.Notification(), ValueError, "either a tag or a handler"),
    (lambda peer: pickle.dumps(peer), TypeError, "pickle"),
    (lambda peer: copy.copy(peer.worker), TypeError, "pickle")])
def test_a_wrong_argument_is_named(myself, call, error, text):
    with pytest.raises(error, match=text):
        call(myself)


@pytest.mark.parametrize("seed", range(3))
def test_no_call_crashes_whatever_its_arguments_and_its_objects_state(seed):
    assert int(run_quietly("""
        import gc, logging, random, sys, warnings, numpy, weft
        warnings.simplefilter("ignore")
        logging.disable()
        random.seed(sys.argv[1])
        classes = [getattr(weft, name) for name in "Claim Context Message Outcome Peer Region Request Worker".split()]
        blocking = {"get", "wait", "wait_for"}
        succeeded = 0
        for round in range(12):
            worker = weft.Worker()
            peer, region, made = worker.connect(worker.address), worker.allocate(64), []
            worker.on_unknown_message(made.append)
            made += [worker, peer, peer, region, weft.Context(), *(kind.__new__(kind) for kind in classes)]
            plain = [None, 0, 0, 1, 1, 8, -1, 1 << 70, 0.0, "add", b"text", bytearray(64), bytearray(400_000),
                     region.key, region.key, [], [(0, 0, 8)], [(region.key, 0, bytearray(8))], numpy.zeros(3), repr]
            for step in range(1500):
                target = random.choice(made[:4] if step % 2 else made)
                name = random.choice([name for name in dir(target) if name[0] != "_"] + ["__repr__", "__await__"])
                if name in ("close", "aclose", "abort") and step < 1000:
                    continue
                try:
                    result = getattr(target, name)
                    if callable(result):
                        count = random.choice([0, 0, 1, 1, 1, 2, 2, 3, 4])
                        arguments = [random.choice(plain * 3 + made[-9:] + [made[-2:]]) for _ in range(count)]
                        result = result(0) if name in blocking and target is not peer else result(*arguments)
                    succeeded += 1
                    if type(result) in classes:
                        made.append(result)
                except Exception:
                    pass
                if len(made) > 40:
                    del made[random.randrange(5, len(made))]
            gc.collect()
        print(succeeded)
        """, str(seed))) > 2000


def test_everything_public_has_a_docstring():
    members = [(kind, name) for kind in CLASSES for name in vars(kind) if not name.startswith("_")]
    members += [(weft, name) for name in weft.__all__ if name != "MAX_PACKED"]
    texts = {f"{owner.__name__}.{name}": inspect.getdoc(getattr(owner, name)) or "" for owner, name in members}
    assert [name for name, text in texts.items() if not text.rstrip().endswith(".")] == []  # a signature is not enough
