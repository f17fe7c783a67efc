"""The word of an atomic: its type as the C API numbers it, and its values as bytes."""

import struct
from typing import Any

from ._errors import InvalidArgument


class Word:
    def __init__(self, number: int, name: str, code: str) -> None:
        self.number = number
        self._name = name
        self._layout = struct.Struct(code)
        self.size = self._layout.size

    def pack(self, value: float) -> bytes:
        try:
            return self._layout.pack(value)
        except (struct.error, OverflowError):
            raise InvalidArgument(f"{value!r} is no value of type {self._name}") from None

    def unpack(self, memory: memoryview) -> Any:
        return self._layout.unpack(memory)[0]


_NAMES = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64".split()
_WORDS = {name: Word(number, name, "=" + code) for number, (name, code) in enumerate(zip(_NAMES, "bBhHiIqQfd"))}


def word_for(dtype: object) -> Word:
    """From a name, or from one of NumPy's types or dtypes."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).strip().lower()
    name = {"int": "int64", "float": "float64"}.get(name, name)  # as NumPy reads them
    if name not in _WORDS:
        raise InvalidArgument(f"an atomic cannot work on {name}; its dtype is one of {', '.join(_WORDS)}")
    return _WORDS[name]
