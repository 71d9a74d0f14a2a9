"""Takes the Arrow columns that glue does not, and says why one is refused."""

import ctypes
import re
from typing import Any

from ..._platform.cpython import capsule_pointer
from ..._platform.objects import ArrowArray, ArrowSchema, ArrowStream
from ..._platform.records import structure
from ..._protocol.signature import Parameter
from ..._protocol.value_types import ARROW_FORMATS

_NAMES = {each: name for name, each in ARROW_FORMATS.items()} | {
    "+s": "struct (a table is one, so pass its columns)",
    "+l": "list",
    "+L": "large list",
    "+m": "map",
    "n": "null",
}
_Schema, _Array, _Stream = map(structure, (ArrowSchema, ArrowArray, ArrowStream))
# An array with no rows. Its buffers are zeros, and it is its own dictionary.
_zeros = _Array()
_buffers = (ctypes.c_size_t * 4)(*[ctypes.addressof(_zeros)] * 4)
_empty = _Array(buffer_count=3, buffers=ctypes.addressof(_buffers))
_empty.dictionary = ctypes.addressof(_empty)


def _call(function: int, result: Any, *records: Any) -> Any:
    kind = ctypes.CFUNCTYPE(result, *[ctypes.c_size_t] * len(records))
    return kind(function)(*map(ctypes.addressof, records))


class _Received:
    """A schema or an array from a stream, which is released with this object."""

    def __init__(self, stream: Any, getter: int, record: Any) -> None:
        self.record = record
        if _call(getter, ctypes.c_int, stream, record):
            reason = _call(stream.get_last_error, ctypes.c_char_p, stream) or b"it gives no reason"
            raise ValueError(f"is a stream that failed: {reason.decode(errors='replace')}")

    def __del__(self) -> None:
        if self.record.release:
            _call(self.record.release, None, self.record)


def take_column(obj: Any, spelling: str) -> tuple[int, object]:
    """The address of its ArrowArray, and what keeps that."""
    if hasattr(obj, "__arrow_c_array__"):
        return _from_array(obj.__arrow_c_array__(), spelling)
    if hasattr(obj, "__arrow_c_stream__"):
        return _from_stream(obj.__arrow_c_stream__(), spelling)
    raise TypeError(f"must be an Arrow array, with __arrow_c_array__, not {type(obj).__name__}")


def check(column: Parameter, obj: Any) -> tuple[int, ...]:
    """Raise the reason for a refusal, or return the column's shape."""
    address, _holder = take_column(obj, column.type.spelling)
    return (_Array.from_address(address).length,)


def _opened(kind: Any, capsule: object, name: bytes) -> Any:
    if not (record := kind.from_address(capsule_pointer(capsule, name))).release:
        raise ValueError("has been released")
    return record


def _from_array(capsules: Any, spelling: str) -> tuple[int, object]:
    if not (isinstance(capsules, tuple) and len(capsules) == 2):
        raise TypeError("has an __arrow_c_array__ that does not return two capsules")
    schema, array = map(_opened, (_Schema, _Array), capsules, (b"arrow_schema", b"arrow_array"))
    _check_type(schema, spelling)
    return ctypes.addressof(array), capsules


def _from_stream(capsule: Any, spelling: str) -> tuple[int, object]:
    stream = _opened(_Stream, capsule, b"arrow_array_stream")
    schema, found = _Received(stream, stream.get_schema, _Schema()), None
    _check_type(schema.record, spelling)
    while (chunk := _Received(stream, stream.get_next, _Array())).record.release:
        if chunk.record.length and found:
            raise TypeError(
                "has several chunks; join them, as with combine_chunks() or rechunk(), or "
                "call it for each"
            )
        found = chunk if chunk.record.length else found
    return ctypes.addressof(found.record if found else _empty), found


def _check_type(schema: Any, spelling: str) -> None:
    if (found := _name_of(schema)) != spelling:
        raise TypeError(f"has items of type {found}, but the signature has {spelling}")


def _name_of(schema: Any) -> str:
    text = ctypes.string_at(schema.format).decode(errors="replace")
    if decimal := re.fullmatch(r"d:\d+,(-?\d+)(?:,(\d+))?", text):
        return f"decimal{decimal[2] or 128}_{decimal[1]}"
    without_zone = "".join(text.partition(":")[:2])
    name = _NAMES.get(without_zone, f"{text!r} (in Arrow's C data interface)")
    values = schema.dictionary and _name_of(_Schema.from_address(schema.dictionary))
    return f"dictionary_{name}_{values}" if values else name
