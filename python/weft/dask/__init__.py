"""The weft:// transport of Dask Distributed, which finds WeftBackend by an entry point. See docs/dask.md."""

from typing import Any

from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.registry import Backend
from distributed.utils import ensure_ip, get_ip

from ._comm import WeftComm
from ._connector import WeftConnector
from ._listener import Handler, WeftListener

__all__ = ["WeftBackend", "WeftComm", "WeftConnector", "WeftListener"]


class WeftBackend(Backend):
    """Its addresses are weft://host:port."""

    def get_connector(self) -> WeftConnector:
        return WeftConnector()

    def get_listener(self, loc: str, handle_comm: Handler, deserialize: bool, **connection_args: Any) -> WeftListener:
        return WeftListener(loc, handle_comm, deserialize, **connection_args)

    def get_address_host(self, loc: str) -> str:
        return parse_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        return parse_host_port(loc)

    def resolve_address(self, loc: str) -> str:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> str:
        return unparse_host_port(get_ip(ensure_ip(self.get_address_host(loc))))  # type: ignore[no-untyped-call]
