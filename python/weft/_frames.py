"""Several buffers as one message, with no copy at either end.

The message is a mark, the count of frames and the length of each, and then the frames. All numbers are little-endian.
Each frame starts at a multiple of 64 bytes, so that an array can use it where it has landed.
"""

import struct
from collections import abc

from ._errors import InvalidArgument

_MARK = b"WFR1"
_START = struct.Struct("<4sI")
_ALIGNMENT = 64
_PADDING = [bytes(size) for size in range(_ALIGNMENT)]


def pack(frames: abc.Sequence[bytes | bytearray | memoryview]) -> list[bytes | bytearray | memoryview]:
    """The pieces for Peer.send_vector()."""
    lengths = [frame.nbytes if isinstance(frame, memoryview) else len(frame) for frame in frames]
    header = struct.pack(f"{_START.format}{len(lengths)}Q", _MARK, len(lengths), *lengths)
    pieces: list[bytes | bytearray | memoryview] = [header]
    before = len(header)
    for frame, length in zip(frames, lengths):
        pieces += _PADDING[-before % _ALIGNMENT], frame
        before = length
    return pieces


def unpack(message: memoryview) -> list[memoryview]:
    """Views of the frames within the message."""
    mark, count = _START.unpack_from(message) if len(message) >= _START.size else (b"", 0)
    end = _START.size + 8 * count
    if mark != _MARK or end > len(message):
        raise InvalidArgument(f"this message of {len(message)} bytes was not sent by send_pickle() or a Dask comm")
    frames = []
    for length in struct.unpack_from(f"<{count}Q", message, _START.size):
        start = end + -end % _ALIGNMENT
        end = start + length
        frames.append(message[start:end])
    if end != len(message):
        raise InvalidArgument(f"this message has {len(message)} bytes, but its frames need {end}")
    return frames
