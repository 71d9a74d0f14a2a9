"""Checksummed frames of marshalled tuples, which cross the socket to a worker."""

import marshal
import struct
import zlib
from typing import Any

_HEADER = struct.Struct("<QII")  # length, the payload's checksum, the checksum of those two


class ProtocolError(Exception):
    """The bytes are not a frame."""


def frame(value: Any) -> bytes:
    payload = marshal.dumps(value)
    fields = len(payload), zlib.crc32(payload)
    return _HEADER.pack(*fields, zlib.crc32(_HEADER.pack(*fields, 0))) + payload


class FrameReader:
    """Collects one frame at a time: each side waits for an answer before it sends again."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> tuple[Any, ...] | None:
        """Return the frame's value once it is whole, or raise ProtocolError."""
        buffer = self._buffer
        buffer += data
        if len(buffer) < _HEADER.size:
            return None
        length, checksum, header_checksum = _HEADER.unpack_from(buffer)
        if zlib.crc32(_HEADER.pack(length, checksum, 0)) != header_checksum:
            raise ProtocolError("a frame has a damaged header")
        if len(buffer) < _HEADER.size + length:
            return None
        self._buffer = bytearray()
        payload = memoryview(buffer)[_HEADER.size :]
        if len(payload) != length or zlib.crc32(payload) != checksum:
            raise ProtocolError("a frame has damaged contents")
        try:
            value = marshal.loads(payload)
        except (ValueError, EOFError, TypeError) as error:
            raise ProtocolError(f"a frame cannot be decoded: {error}") from None
        if not isinstance(value, tuple):
            raise ProtocolError("a frame does not hold a tuple")
        return value
