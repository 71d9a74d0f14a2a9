"""Say why a thunk refused an Arrow column. glue/arrow.ll has the same rules."""

import ctypes
from typing import Any

from ..._platform import pages
from ..._platform.cpython import api
from ..._protocol.signature import Parameter
from ..._protocol.value_types import ARROW_FORMATS

_UNSUPPORTED = {
    "+s": "struct (a record batch is one, so pass its columns)",
    "+l": "list",
    "+L": "large list",
    "+m": "map",
    "d:": "decimal",
    "n": "null",
    "vu": "string view",
    "vz": "binary view",
}

_contents = api("PyCapsule_GetPointer", ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)


def check(column: Parameter, obj: Any) -> tuple[int, ...]:
    """Raise the reason for a refusal, or return the column's shape."""
    kind = type(obj).__name__
    if not hasattr(obj, "__arrow_c_array__"):
        if hasattr(obj, "__arrow_c_stream__"):
            raise TypeError(
                f"is a {kind}, which is chunked or streamed; pass its chunks one by one"
            )
        raise TypeError(f"must be an Arrow array, with __arrow_c_array__, not {kind}")
    capsules = obj.__arrow_c_array__()
    if not (isinstance(capsules, tuple) and len(capsules) == 2):
        raise TypeError("has an __arrow_c_array__ that does not return two capsules")
    text, *_, dictionary, has_schema = pages.load_words(_contents(capsules[0], b"arrow_schema"), 8)
    length, *_, has_array = pages.load_words(_contents(capsules[1], b"arrow_array"), 9)
    if not (has_schema and has_array):
        raise ValueError("has been released")
    if dictionary:
        raise TypeError(f"is dictionary-encoded, but {column} needs its values")
    found = _name_of(ctypes.string_at(text).decode(errors="replace"))
    if found != column.type.spelling:
        raise TypeError(f"has items of type {found}, but {column} needs {column.type}")
    return (length,)


def _name_of(text: str) -> str:
    without_zone = "".join(text.partition(":")[:2])
    names = {each: name for name, each in ARROW_FORMATS.items()} | _UNSUPPORTED
    return names.get(without_zone, f"{text!r} (in Arrow's C data interface)")
