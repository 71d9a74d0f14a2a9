"""Takes the Arrow columns that glue/arrow.ll does not, and says why one is refused."""

import ctypes
import re
from typing import Any

from ..._platform import pages
from ..._platform.cpython import api
from ..._protocol.signature import Parameter
from ..._protocol.value_types import ARROW_FORMATS

_NAMES = {each: name for name, each in ARROW_FORMATS.items()} | {
    "+s": "struct (a table is one, so pass its columns)",
    "+l": "list",
    "+L": "large list",
    "+m": "map",
    "n": "null",
}
# Words of the C data interface's structs.
_FORMAT, _VALUES, _SCHEMA_RELEASE = 0, 6, 7
_LENGTH, _BUFFER_COUNT, _BUFFERS, _DICTIONARY, _ARRAY_RELEASE = 0, 3, 5, 7, 8
_GET_SCHEMA, _GET_NEXT, _LAST_ERROR, _STREAM_RELEASE = range(4)

_contents = api("PyCapsule_GetPointer", ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
_Words = ctypes.c_size_t * 10
# An array with no rows. Its buffers are zeros, and it is its own dictionary.
_zeros, _buffers, _empty = _Words(), _Words(), _Words()
_buffers[:] = [ctypes.addressof(_zeros)] * len(_buffers)
_empty[_BUFFER_COUNT], _empty[_BUFFERS] = 3, ctypes.addressof(_buffers)
_empty[_DICTIONARY] = ctypes.addressof(_empty)


def _word(struct: int, number: int) -> int:
    return pages.load_words(struct, number + 1)[number]


def _call(struct: int, number: int, result: Any, *others: int) -> Any:
    kind = ctypes.CFUNCTYPE(result, *[ctypes.c_size_t] * (1 + len(others)))
    return kind(_word(struct, number))(struct, *others)


class _Received:
    """A schema or an array from a stream, which is released with this object."""

    def __init__(self, stream: int, getter: int) -> None:
        self._words = _Words()
        self._release = _SCHEMA_RELEASE if getter == _GET_SCHEMA else _ARRAY_RELEASE
        self.address = ctypes.addressof(self._words)
        if _call(stream, getter, ctypes.c_int, self.address):
            reason = _call(stream, _LAST_ERROR, ctypes.c_char_p) or b"it gives no reason"
            raise ValueError(f"is a stream that failed: {reason.decode(errors='replace')}")

    def __bool__(self) -> bool:
        return bool(self._words[self._release])

    def __del__(self) -> None:
        if self:
            _call(self.address, self._release, None)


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
    return (_word(address, _LENGTH),)


def _from_array(capsules: Any, spelling: str) -> tuple[int, object]:
    if not (isinstance(capsules, tuple) and len(capsules) == 2):
        raise TypeError("has an __arrow_c_array__ that does not return two capsules")
    schema, array = map(_contents, capsules, (b"arrow_schema", b"arrow_array"))
    if not (_word(schema, _SCHEMA_RELEASE) and _word(array, _ARRAY_RELEASE)):
        raise ValueError("has been released")
    _check_type(schema, spelling)
    return array, capsules


def _from_stream(capsule: Any, spelling: str) -> tuple[int, object]:
    if not _word(stream := _contents(capsule, b"arrow_array_stream"), _STREAM_RELEASE):
        raise ValueError("has been released")
    _check_type((schema := _Received(stream, _GET_SCHEMA)).address, spelling)
    found = ctypes.addressof(_empty), schema
    while chunk := _Received(stream, _GET_NEXT):
        if _word(chunk.address, _LENGTH):
            if found[1] is not schema:
                raise TypeError(
                    "has several chunks; join them, as with combine_chunks() or rechunk(), or "
                    "call it for each"
                )
            found = chunk.address, chunk
    return found


def _check_type(schema: int, spelling: str) -> None:
    if (found := _name_of(schema)) != spelling:
        raise TypeError(f"has items of type {found}, but the signature has {spelling}")


def _name_of(schema: int) -> str:
    text = ctypes.string_at(_word(schema, _FORMAT)).decode(errors="replace")
    if decimal := re.fullmatch(r"d:\d+,(-?\d+)(?:,(\d+))?", text):
        return f"decimal{decimal[2] or 128}_{decimal[1]}"
    without_zone = "".join(text.partition(":")[:2])
    name = _NAMES.get(without_zone, f"{text!r} (in Arrow's C data interface)")
    return f"dictionary_{name}_{_name_of(values)}" if (values := _word(schema, _VALUES)) else name
