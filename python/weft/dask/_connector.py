"""Opens comms. Those of one event loop share a worker, and those to one listener a connection."""

import asyncio
import itertools
from typing import Any

from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import CommClosedError, Connector, FatalCommClosedError

from .. import AccessDenied, Peer, Worker
from ._channel import OPEN, Channel
from ._comm import WeftComm, address_of
from ._hub import Hub, open_hubs
from ._security import HOW_TO_AGREE, encrypt_option

_tags = itertools.count()


class _Dialler(Hub):
    def __init__(self, encrypt: bool | None) -> None:
        super().__init__(Worker(listen="", encrypt=encrypt))
        self.worker.stop_listening()
        self.encrypt = encrypt
        # A listener that has stopped stays connected for its open comms, and this worker's dials go on leading to it.
        # Only another worker can reach whoever has that port next.
        self.stopped: dict[str, Peer] = {}

    def can_dial(self, place: str) -> bool:
        self.stopped = {where: peer for where, peer in self.stopped.items() if peer.error is None}
        return place not in self.stopped and not self.worker.closed


def _dialler_for(place: str, encrypt: bool | None) -> _Dialler:
    loop = asyncio.get_running_loop()
    for hub in open_hubs():
        if isinstance(hub, _Dialler) and hub.loop is loop and hub.encrypt == encrypt and hub.can_dial(place):
            return hub
    return _Dialler(encrypt)


class WeftConnector(Connector):
    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> WeftComm:
        """Raises an OSError if nobody listens. Dask then tries again, unless the listener has denied access."""
        host, port = parse_host_port(address)
        host = host or "127.0.0.1"
        place, peer_address = unparse_host_port(host, port), address_of(host, port)
        hub = _dialler_for(place, encrypt_option(connection_args.get("require_encryption")))
        tag = next(_tags)
        hub.join(tag)
        try:
            channel = Channel(hub, hub.worker.connect(place), tag)
        finally:
            hub.leave(tag)
        try:
            channel.peer.send_active(OPEN, data=tag)
            own_host = str(await channel.receive(), "utf-8")  # the listener's first message
        except CommClosedError as error:
            if isinstance(channel.failure, AccessDenied):
                raise FatalCommClosedError(f"{peer_address}: {error}; {HOW_TO_AGREE}") from channel.failure
            if channel.failure is not None:
                raise ConnectionRefusedError(f"{peer_address}: {error}") from channel.failure
            hub.stopped[place] = channel.peer
            raise ConnectionRefusedError(f"{peer_address} has stopped listening") from None
        except BaseException:
            channel.abort()
            raise
        return WeftComm(channel, address_of(own_host, 0), peer_address, deserialize)
