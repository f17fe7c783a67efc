"""Dask's messages on a channel. All frames of one travel as one Weft message."""

from asyncio import CancelledError
from typing import Any

from distributed.comm.addressing import unparse_host_port
from distributed.comm.core import Comm, CommClosedError
from distributed.comm.utils import from_frames, to_frames
from distributed.utils import ensure_memoryview

from .. import Peer, _frames
from ._channel import Channel

PREFIX = "weft://"


def address_of(host: str, port: int) -> str:
    return PREFIX + unparse_host_port(host, port)


class WeftComm(Comm):
    """A read or write that is cancelled aborts it, so that no later call gets the reply to an earlier one."""

    def __init__(self, channel: Channel, local_address: str, peer_address: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._channel = channel
        self._link = channel.peer.link
        # Dask's connect() reads these two by name.
        self._local_addr = local_address
        self._peer_addr = peer_address

    def __del__(self) -> None:
        if not self.peer.worker.closed:
            self._channel.abort_soon()

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def peer(self) -> Peer:
        """For its explain() and counters(). Other comms share it, so do not close it or its worker."""
        return self._channel.peer

    @property
    def extra_info(self) -> dict[str, str]:
        return {"link": self._link}

    async def read(self, deserializers: Any = None) -> Any:
        try:
            frames = _frames.unpack(await self._channel.receive())
        except CommClosedError as error:
            raise self._closed_by(error) from error.__cause__
        except BaseException:
            self.abort()
            raise
        try:
            return await from_frames(frames, self.deserialize, deserializers,  # type: ignore[no-untyped-call]
                                     self.allow_offload)
        except EOFError as error:
            self.abort()
            raise self._closed_by(error) from error
        except CancelledError:
            self.abort()
            raise

    async def write(self, msg: Any, serializers: Any = None, on_error: str | None = "message") -> int:
        """Returns the size of the frames, once their memory may change."""
        context = {"sender": self.local_info, "recipient": self.remote_info, **self.handshake_options}
        frames = await to_frames(msg, self.allow_offload, serializers=serializers,  # type: ignore[no-untyped-call]
                                 on_error=on_error, context=context)
        frames = [frame if type(frame) is bytes else ensure_memoryview(frame) for frame in frames]
        try:
            await self._channel.send(_frames.pack(frames))
        except CommClosedError as error:
            raise self._closed_by(error) from error.__cause__
        except BaseException:
            self.abort()
            raise
        return sum(map(len, frames))

    async def close(self) -> None:
        await self._channel.close()

    def abort(self) -> None:
        self._channel.abort()

    def closed(self) -> bool:
        return self._channel.closed

    def _closed_by(self, cause: Exception) -> CommClosedError:
        return CommClosedError(f"in {self!r}: {cause}")
