"""What the API takes, for type checkers."""

from array import array
from datetime import timedelta
from mmap import mmap
from pickle import PickleBuffer
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

if TYPE_CHECKING:
    from ._core import Region

__all__ = ["Buffer", "Seconds"]


class HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class HasDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


# Before Python 3.12 a buffer has no method that shows it, so the usual types are listed too.
Buffer: TypeAlias = Union[bytes, bytearray, memoryview, "array[Any]", mmap, PickleBuffer, "Region", HasBuffer,
                          HasDLPack]
Seconds: TypeAlias = float | timedelta
