"""The codec of the records that cross to a worker, and the frames that carry them on its socket.

One frame takes the application's event loop under a millisecond to encode or decode. So the
large parts of a value go first, in slices of a frame each, and the last frame has the rest.
"""

import itertools
import marshal
import struct
from collections.abc import Iterator
from typing import Any

from . import orders as o
from .image import Image
from .profiles import Sample

# Records whose fields are plain values, which need no search; and those that hold other records.
_FLAT = {o.WorkerSettings, o.Target, o.CompileUnit, o.Piece, o.Interface, o.Failure, Image, Sample}
_NESTING = {o.TimedOrder, o.Answer, o.Split, o.Compiled, o.Cached, o.CompiledGlue, o.History}
_NESTING.update(o.Order.__subclasses__())
_BY_NAME = {each.__name__: each for each in _FLAT | _NESTING}

# Two values that marshal takes, and that no field has.
_RECORD = ...  # (_RECORD, name, *fields) stands for a record
_PART = StopIteration  # (_PART, number) stands for a part that went ahead

_HEADER = struct.Struct("<Qi")  # the length, and the number of the part that this is a slice of
_LAST = -1
_BYTES_IN_A_SLICE, _ITEMS_IN_A_SLICE = 1 << 18, 1000


class ProtocolError(Exception):
    """The bytes are not a frame."""


def encode(value: Any) -> Any:
    """Return plain values for marshal. A record may be in a list or a record, and nowhere else."""
    kind = type(value)
    if kind in _FLAT:
        return _RECORD, kind.__name__, *value
    if kind in _NESTING:
        return _RECORD, kind.__name__, *map(encode, value)
    return list(map(encode, value)) if kind is list else value


def decode(plain: Any) -> Any:
    """Undo `encode`. This makes nothing but the records above, whoever wrote the data."""
    if type(plain) is tuple and plain and plain[0] is _RECORD:
        kind, fields = _BY_NAME[plain[1]], plain[2:]
        return kind(*(fields if kind in _FLAT else map(decode, fields)))
    return list(map(decode, plain)) if type(plain) is list else plain


def frame(value: tuple[Any, ...]) -> bytes:
    """Return the one frame of a small value."""
    return _frame(encode(value), _LAST)


def frames(value: tuple[Any, ...], is_small: bool = False) -> Iterator[bytes]:
    """Yield the frames of any value. A small one is spared the search for large parts."""
    parts: list[Any] = []
    rest = encode(value) if is_small else _without_parts(encode(value), parts)
    for number, part in enumerate(parts):
        for each in _slices(part):
            yield _frame(each, number)
    yield _frame(rest, _LAST)


def _frame(plain: Any, part: int) -> bytes:
    payload = marshal.dumps(plain)
    return _HEADER.pack(len(payload), part) + payload


def _without_parts(value: Any, parts: list[Any]) -> Any:
    if not isinstance(value, str | bytes | bytearray | tuple | list | dict):
        return value
    if len(value) > _slice_size(value):
        parts.append(value)
        return _PART, len(parts) - 1
    if isinstance(value, tuple | list):
        return type(value)([_without_parts(each, parts) for each in value])
    return value


def _slice_size(value: object) -> int:
    return _ITEMS_IN_A_SLICE if isinstance(value, tuple | list | dict) else _BYTES_IN_A_SLICE


def _slices(part: Any) -> Iterator[Any]:
    size = _slice_size(part)
    starts = range(0, len(part), size)
    if isinstance(part, dict):
        items = iter(part.items())
        return (dict(itertools.islice(items, size)) for _ in starts)
    return (part[start : start + size] for start in starts)


class FrameReader:
    """Collects one value at a time: each side waits for an answer before it sends again."""

    def __init__(self, copies_bytes: bool = True) -> None:
        """Without `copies_bytes`, large bytes arrive as the bytearray that gathered them."""
        self._buffer = bytearray()
        self._parts: list[tuple[type, Any]] = []
        self._copies_bytes = copies_bytes

    def feed(self, data: bytes) -> Any:
        """Return the value once it is whole, and None until then; or raise ProtocolError."""
        self._buffer += data
        while len(buffer := self._buffer) >= _HEADER.size:
            length, part = _HEADER.unpack_from(buffer)
            if len(buffer) < (end := _HEADER.size + length):
                break
            self._buffer = buffer[end:]
            try:
                plain = marshal.loads(memoryview(buffer)[_HEADER.size : end])
                if part == _LAST:
                    return self._finish(plain)
                self._gather(part, plain)
            except (ValueError, EOFError, TypeError, LookupError) as error:
                raise ProtocolError(f"a frame cannot be decoded: {error}") from None
        return None

    def _gather(self, number: int, piece: Any) -> None:
        kind = type(piece)
        if number == len(self._parts):
            self._parts.append((kind, {} if kind is dict else bytearray() if kind is bytes else []))
        whole = self._parts[number][1]
        if kind is dict:
            whole.update(piece)
        else:
            whole.extend([piece] if kind is str else piece)

    def _finish(self, plain: Any) -> Any:
        if self._buffer or not isinstance(plain, tuple):
            raise ProtocolError("the last frame must hold a tuple, and nothing may follow it")
        if self._parts:
            plain, self._parts = self._with_parts(plain), []
        return decode(plain)

    def _with_parts(self, value: Any) -> Any:
        if not isinstance(value, tuple | list):
            return value
        if not (value and value[0] is _PART):
            return type(value)(map(self._with_parts, value))
        kind, whole = self._parts[value[1]]
        if kind is str:
            return "".join(whole)
        return kind(whole) if kind is tuple or (kind is bytes and self._copies_bytes) else whole
