"""Objects as messages: the pickle is the first frame, and each large buffer is a further one."""

import pickle
from typing import Any

from . import _frames
from ._errors import InvalidArgument

_SMALL = 4096  # below this, a copy costs less than a frame, and does not keep the whole message alive


def dump(value: object) -> list[bytes | bytearray | memoryview]:
    buffers: list[memoryview] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        memory = buffer.raw()
        if memory.nbytes < _SMALL:
            return True
        buffers.append(memory)
        return False

    return _frames.pack([pickle.dumps(value, protocol=5, buffer_callback=stays_in_band), *buffers])


def load(message: memoryview) -> Any:
    frames = _frames.unpack(message)
    if not frames:
        raise InvalidArgument("this message holds no pickle")
    return pickle.loads(frames[0], buffers=frames[1:])
