"""Checksummed frames of marshalled tuples, which cross the socket to a worker.

One frame takes the application's event loop under a millisecond to encode or decode. So the
large parts of a value go first, in slices of a frame each, and the last frame has the rest.
"""

import itertools
import marshal
import struct
import zlib
from collections.abc import Iterator
from typing import Any

_HEADER = struct.Struct("<QII")  # length, the payload's checksum, the checksum of those two
_BYTES_IN_A_SLICE, _ITEMS_IN_A_SLICE = 1 << 18, 1000
_PART = ...  # (_PART, number, slice) is a slice's frame, and (_PART, number) stands for the whole


class ProtocolError(Exception):
    """The bytes are not a frame."""


def frame(value: Any) -> bytes:
    payload = marshal.dumps(value)
    fields = len(payload), zlib.crc32(payload)
    return _HEADER.pack(*fields, zlib.crc32(_HEADER.pack(*fields, 0))) + payload


def frames(value: tuple[Any, ...]) -> Iterator[bytes]:
    """For a value that may be large."""
    parts: list[Any] = []
    # Never the value itself, whose stand-in would look like a slice's frame.
    rest = tuple([_without_parts(each, parts) for each in value])
    for number, part in enumerate(parts):
        for each in _slices(part):
            yield frame((_PART, number, each))
    yield frame(rest)


def _without_parts(value: Any, parts: list[Any]) -> Any:
    is_text = isinstance(value, str | bytes | bytearray)
    if not (is_text or isinstance(value, tuple | list | dict)):
        return value
    if len(value) > (_BYTES_IN_A_SLICE if is_text else _ITEMS_IN_A_SLICE):
        parts.append(value)
        return _PART, len(parts) - 1
    if isinstance(value, tuple | list):
        items = [_without_parts(each, parts) for each in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _slices(part: Any) -> Iterator[Any]:
    if isinstance(part, dict):
        items = iter(part.items())
        while batch := dict(itertools.islice(items, _ITEMS_IN_A_SLICE)):
            yield batch
        return
    size = _ITEMS_IN_A_SLICE if isinstance(part, tuple | list) else _BYTES_IN_A_SLICE
    for start in range(0, len(part), size):
        yield part[start : start + size]


class FrameReader:
    """Collects one value at a time: each side waits for an answer before it sends again."""

    def __init__(self, copies_bytes: bool = True) -> None:
        """Without `copies_bytes`, large bytes arrive as the bytearray that gathered them."""
        self._buffer = bytearray()
        self._parts: list[tuple[type, Any]] = []
        self._copies_bytes = copies_bytes

    def feed(self, data: bytes) -> tuple[Any, ...] | None:
        """Return the value once it is whole, or raise ProtocolError."""
        self._buffer += data
        while (value := self._next_frame()) is not None:
            if value[:1] != (_PART,):
                if self._buffer:
                    raise ProtocolError("a frame has damaged contents")
                if self._parts:
                    value, self._parts = self._with_parts(value), []
                return value
            self._gather(*value[1:])
        return None

    def _next_frame(self) -> tuple[Any, ...] | None:
        buffer = self._buffer
        if len(buffer) < _HEADER.size:
            return None
        length, checksum, header_checksum = _HEADER.unpack_from(buffer)
        if zlib.crc32(_HEADER.pack(length, checksum, 0)) != header_checksum:
            raise ProtocolError("a frame has a damaged header")
        if len(buffer) < (end := _HEADER.size + length):
            return None
        self._buffer = buffer[end:]
        payload = memoryview(buffer)[_HEADER.size : end]
        if zlib.crc32(payload) != checksum:
            raise ProtocolError("a frame has damaged contents")
        try:
            value = marshal.loads(payload)
        except (ValueError, EOFError, TypeError) as error:
            raise ProtocolError(f"a frame cannot be decoded: {error}") from None
        if not isinstance(value, tuple):
            raise ProtocolError("a frame does not hold a tuple")
        return value

    def _gather(self, number: int, piece: Any) -> None:
        kind = type(piece)
        if number == len(self._parts):
            self._parts.append((kind, {} if kind is dict else bytearray() if kind is bytes else []))
        whole = self._parts[number][1]
        if kind is dict:
            whole.update(piece)
        else:
            whole.extend([piece] if kind is str else piece)

    def _with_parts(self, value: Any) -> Any:
        if not isinstance(value, tuple | list):
            return value
        if not (value and value[0] is _PART):
            return type(value)(map(self._with_parts, value))
        kind, whole = self._parts[value[1]]
        if kind is str:
            return "".join(whole)
        return kind(whole) if kind is tuple or (kind is bytes and self._copies_bytes) else whole
