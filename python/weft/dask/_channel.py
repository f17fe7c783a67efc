"""An ordered stream of messages in both directions, on one tag of one peer.

The dialler chooses the tag, and names it in the active message OPEN. Each end numbers its messages from 0 in their
`data`, and its last message, the end mark, has none.

Each end keeps a receive posted until the other's end mark, whether or not anyone reads. So no send waits for a read,
an idle channel hears that its peer has gone, and a closed one leaves no message behind.
"""

import asyncio
from collections import abc, deque

from distributed.comm.core import CommClosedError

from .. import Cancelled, Error, Outcome, Peer, Request, Truncated
from ._hub import Hub

OPEN = 0xDA5C  # the handler's id. Another version of this protocol needs another


class Channel:
    """Only abort() and abort_soon() may be called outside the hub's loop."""

    def __init__(self, hub: Hub, peer: Peer, tag: int) -> None:
        self.peer = peer
        self.failure: Error | None = None
        self._hub = hub
        self._tag = tag
        self._sent = self._received = 0
        self._inbox: deque[memoryview] = deque()
        self._sending: set[Request] = set()
        self._changed = asyncio.Event()
        self._ending = ""  # why nothing more is sent or received
        self._finished = False
        hub.join(self)
        self._expect()

    @property
    def closed(self) -> bool:
        """What came before the other end closed must be read first."""
        return bool(self._ending or self._hub.worker.closed) and not self._inbox

    async def send(self, pieces: abc.Iterable[bytes | bytearray | memoryview]) -> None:
        """Returns when the pieces may change."""
        self._check_open()
        request = self.peer.send_vector(self._tag, pieces, data=self._sent)
        self._sent += 1
        self._sending.add(request)
        try:
            # An await may poll the worker, which is wasted on the many small sends that have succeeded already.
            request.get() if request.done() else await request
        except Error as error:
            if self.peer.error is None:  # otherwise the receives end it, once they have had all that has arrived
                self._stop(str(error), error)
            raise CommClosedError(self._ending or str(error)) from error
        finally:
            self._sending.discard(request)
            if self._ending:
                self._changed.set()

    async def receive(self) -> memoryview:
        while not self._inbox:
            self._check_open()
            self._changed.clear()
            await self._changed.wait()
        return self._inbox.popleft()

    def _check_open(self) -> None:
        if self._ending or self._hub.worker.closed:
            raise CommClosedError(self._ending or "its worker is closed") from self.failure

    # ---- Ending

    async def close(self) -> None:
        """Lets the sends that have begun finish."""
        self._refuse_more()
        self._changed.set()
        try:
            while self._sending:
                self._changed.clear()
                await self._changed.wait()
        finally:
            self.abort()

    def abort(self) -> None:
        self._refuse_more()
        if asyncio._get_running_loop() is self._hub.loop:
            self._stop(self._ending)
        else:
            self.abort_soon()

    def abort_soon(self) -> None:
        """Also for the garbage collector, which may have interrupted any of this."""
        if self._finished:
            return
        try:
            self._hub.loop.call_soon_threadsafe(self.abort)
        except RuntimeError:  # the loop is closed
            self._hub.close()

    def _refuse_more(self) -> None:
        self._ending = self._ending or "this end has closed it"
        self._inbox.clear()

    def _stop(self, reason: str, failure: Error | None = None) -> None:
        if self._finished:
            return
        self._finished = True
        self._ending = self._ending or reason
        self.failure = failure
        self._changed.set()
        for request in self._sending:
            request.cancel()
        try:
            self.peer.send(self._tag, b"")
        except Error:  # the worker is closed, and the peer hears that instead
            pass
        self._hub.leave(self)

    # ---- Arrivals

    def _expect(self) -> None:
        try:
            self._hub.worker.receive(self._tag, from_=self.peer).then(self._on_arrival)
        except Error as error:
            self._stop(str(error), error)

    def _on_arrival(self, got: Outcome) -> None:
        if error := got.error:
            return self._on_failure(error)
        if got.data is None:
            return self._stop("the other end has closed it")
        if got.data != self._received:  # an abort has cancelled the one before
            self._stop("the other end has aborted it")
        elif not self._ending:
            self._inbox.append(got.payload)
            self._changed.set()
        self._received += 1
        self._expect()

    def _on_failure(self, error: Error) -> None:
        if isinstance(error, (Cancelled, Truncated)) and self.peer.error is None:  # only one message is lost
            self._expect()
        else:
            try:
                while claim := self._hub.worker.claim(self._tag, from_=self.peer):
                    claim.discard()
            except Error:  # the worker is closed
                pass
        self._stop(str(error), error)
