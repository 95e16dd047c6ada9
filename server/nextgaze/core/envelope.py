"""Messages as bytes.

The binary encoding is the JSON's length in four bytes, the JSON, then the last sample's frame.
"""

from struct import Struct
from typing import Any

import orjson
import pybase64

from nextgaze.core.errors import ProtocolError

Buffer = bytes | memoryview

_LENGTH = Struct("<I")


def pack(json: bytes, frame: Buffer = b"") -> bytes:
    return b"".join((_LENGTH.pack(len(json)), json, frame))


def unpack(data: bytes) -> tuple[bytes, memoryview]:
    """The JSON, and the frame without a copy. The frame is empty if there is none."""
    end = 4 + (_LENGTH.unpack_from(data)[0] if len(data) >= 4 else 0)
    if end > len(data):
        raise ProtocolError(
            "invalid_sample",
            f"the binary message has {len(data)} bytes, but its length prefix asks for {end}; "
            "expected four little-endian bytes with the JSON's length, the JSON, then the frame",
        )
    return data[4:end], memoryview(data)[end:]


def to_json(message: object) -> bytes:
    """Python samples as JSON. They may hold NumPy values, and frames as bytes. NaN becomes null."""
    try:
        return orjson.dumps(message, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise ProtocolError("invalid_sample", f"the message isn't JSON data: {error}") from None


def _plain(value: Any) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return pybase64.b64encode_as_string(value)
    return value.tolist()  # an array that isn't contiguous


def frame_bytes(frame: Any) -> Buffer:
    """The bytes of a frame given as bytes or as an array, copied only if it isn't contiguous."""
    if frame is None:
        return b""
    try:
        view = memoryview(frame)
    except TypeError:
        raise ProtocolError(
            "invalid_frame", f"frame: got a {type(frame).__name__}, expected bytes or an array"
        ) from None
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
