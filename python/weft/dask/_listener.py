"""Accepts comms. Each listener has a worker, which outlives it for as long as one of its comms is open."""

import asyncio
import inspect
import logging
import os
from collections import abc
from typing import Any

from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import CommClosedError, Listener
from distributed.comm.utils import ensure_concrete_host
from distributed.utils import ensure_ip

from .. import AccessDenied, Context, Message, Worker
from ._channel import OPEN, Channel
from ._comm import PREFIX, WeftComm, address_of
from ._hub import Hub
from ._security import HOW_TO_ADMIT, encrypt_option

Handler = abc.Callable[[WeftComm], object]

logger = logging.getLogger("distributed.comm.weft")  # among Dask's own, whose settings it follows


class WeftListener(Listener):
    prefix = PREFIX

    def __init__(self, address: str, handler: Handler, deserialize: bool = True, *, allow_offload: bool = True,
                 default_host: str | None = None, default_port: int = 0, require_encryption: bool | None = None,
                 **for_other_transports: Any) -> None:
        self._host, self._port = parse_host_port(address, default_port)
        self._handler = handler
        self._deserialize = deserialize
        self._allow_offload = allow_offload
        self._default_host = default_host
        self._encrypt = encrypt_option(require_encryption)
        self._contact: tuple[str, int] | None = None
        self._hub: Hub | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._handshaking: set[WeftComm] = set()

    async def start(self) -> None:
        with self._bind() as context:
            self._port = context.port
            self._contact = self._contact_for(context)
            hub = self._hub = Hub(Worker(context))
        hub.join(self)
        hub.worker.on_message(OPEN, lambda message: self._on_open(hub, message))

    def stop(self) -> None:
        """Frees the port. Open comms go on working."""
        hub, self._hub = self._hub, None
        if hub is not None and not hub.worker.closed:
            hub.worker.stop_listening()
            hub.leave(self)

    def abort_handshaking_comms(self) -> None:
        """Dask calls this after stop()."""
        for comm in list(self._handshaking):
            comm.abort()

    # ---- Addresses

    def get_host_port(self) -> tuple[str, int]:
        self._contact_place()
        return self._host, self._port

    @property
    def listen_address(self) -> str:
        return address_of(*self.get_host_port())

    @property
    def contact_address(self) -> str:
        return address_of(*self._contact_place())

    def _contact_place(self) -> tuple[str, int]:
        if self._contact is None:
            raise ValueError("this listener has not been started")
        return self._contact

    def _contact_for(self, context: Context) -> tuple[str, int]:
        # Dask's guess for a wildcard may be an interface that Weft was told to leave alone.
        if self._host in ("0.0.0.0", "::") and (os.environ.get("WEFT_INTERFACES") or os.environ.get("WEFT_ADVERTISE")):
            return parse_host_port(context.address)
        return ensure_concrete_host(self._host, self._default_host), self._port  # type: ignore[no-untyped-call]

    def _bind(self) -> Context:
        if self._host:
            self._host = ensure_ip(self._host)
            return self._bind_to(self._host)
        # With no host, Dask means all interfaces. The user has not asked for that, so Weft's default wins.
        try:
            context, self._host = self._bind_to(""), "0.0.0.0"
        except PermissionError:
            context, self._host = self._bind_to("127.0.0.1"), "127.0.0.1"
            logger.warning("Listening on %s, which only this host can reach. To admit others, %s",
                           address_of(self._host, context.port), HOW_TO_ADMIT)
        return context

    def _bind_to(self, host: str) -> Context:
        try:
            return Context(listen=unparse_host_port(host, self._port), encrypt=self._encrypt)
        except AccessDenied as error:
            if "WEFT_SECRET" not in str(error):  # the kernel has refused
                raise
            raise PermissionError(f"Weft does not listen on {address_of(host, self._port)} unprotected: "
                                  f"{HOW_TO_ADMIT}") from None

    # ---- Accepting

    def _on_open(self, hub: Hub, message: Message) -> None:
        peer = message.peer
        if message.data is None:
            return peer.abort()
        channel = Channel(hub, peer, message.data)
        if hub is not self._hub:  # a peer that is still connected has not noticed that the port is closed
            return channel.abort()
        peer_host = self._contact_place()[0] if peer.link == "shm" or not peer.ip else peer.ip
        comm = WeftComm(channel, self.contact_address, address_of(peer_host, 0), self._deserialize)
        comm.allow_offload = self._allow_offload
        self._handshaking.add(comm)
        task = hub.loop.create_task(self._serve(comm, channel, peer_host))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, comm: WeftComm, channel: Channel, peer_host: str) -> None:
        try:
            await channel.send([peer_host.encode()])
            await self.on_connection(comm)
        except Exception as error:
            level = logging.INFO if isinstance(error, CommClosedError) else logging.WARNING
            logger.log(level, "The handshake with %s has failed: %r", comm.peer_address, error)
            return comm.abort()
        finally:
            self._handshaking.discard(comm)
        if (task := asyncio.current_task()) and task.cancelling():  # before Python 3.12, wait_for() can swallow that
            return comm.abort()
        try:
            if inspect.isawaitable(result := self._handler(comm)):
                await result
        except Exception:
            logger.exception("The handler of %r has failed", comm)
            comm.abort()
