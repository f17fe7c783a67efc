"""Types for the checker alone."""

from array import array
from datetime import timedelta
from mmap import mmap
from pickle import PickleBuffer
from typing import Any, Protocol, TypeAlias

class HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...

class HasDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...

# Checkers from before Python 3.12 do not know that the standard types have a buffer.
Buffer: TypeAlias = bytes | bytearray | memoryview | array[Any] | mmap | PickleBuffer | HasBuffer | HasDLPack
Seconds: TypeAlias = float | timedelta
