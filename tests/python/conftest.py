"""Two processes that have met, on each link; and coroutines as tests."""

import asyncio
import inspect
import os

import pytest

import weft
from meeting import HELLO, Far

for variable in [name for name in os.environ if name.startswith("WEFT_")]:
    del os.environ[variable]
os.environ["WEFT_INTERFACES"] = "lo"


def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    failures = []

    async def watched():
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: failures.append(context))
        names = inspect.signature(pyfuncitem.obj).parameters
        await pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})

    asyncio.run(watched())
    assert not failures
    return True


@pytest.fixture(params=["shm", "tcp", "udp"])
def link(request):
    return request.param


@pytest.fixture
def meet(link):
    """meet(function) runs function(worker, peer) in another process, and returns this end's worker and peer."""
    met = []

    def start(function, **options):
        start.far = Far(function, links=link, **options)
        worker = weft.Worker(links=link, **options)
        met.append((worker, start.far))
        peer = worker.connect(start.far.address)
        peer.send(HELLO, b"", until="matched").get()
        assert peer.link == link
        return worker, peer

    yield start
    for worker, far in met:
        try:
            far.finish()
        finally:
            worker.close()


@pytest.fixture
def worker():
    with weft.Worker() as lone:
        yield lone


@pytest.fixture
def myself(worker):
    """The worker as its own peer, for what no link affects."""
    return worker.connect(worker.address)
