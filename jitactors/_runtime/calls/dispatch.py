"""The table from which glue chooses a Native's code. `_worker/glue/routines/dispatch.py` reads it.

It is a tuple of some words, and of all that those point to. It never changes, and a call holds it.
The words are a *version* for each kind of call, and then a zero. A version has:

    a head       `layouts.VersionHead`
    a key        what `jitactors.key` makes of the keywords, and of the arguments' types and layouts
    an order     for each of the Function's arguments, a place among the caller's or else an object
    watches      three words for each binding that the code depends on
"""

import array
import ctypes
import functools
import types
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..._platform import cpython, layouts, objects
from ..._platform.records import offset_of, size_of, structure
from . import glue
from .function import Function

Table = tuple[bytes, tuple["Version", ...]]
Watch = tuple[int, int, int]


class Version(NamedTuple):
    """`kept` has every object whose address is among its words."""

    key: bytes
    words: bytes
    function: Function
    kept: object


def table(versions: Iterable[Version] = ()) -> Table:
    kept = tuple(versions)
    return b"".join([each.words for each in kept]) + bytes(8), kept


def key_of(values: tuple[Any, ...], keywords: tuple[str, ...]) -> bytes | None:
    """`values` ends with those of the keywords. None if glue cannot describe such a call."""
    if not cpython.shared.ndarray and any(type(e).__name__ == "ndarray" for e in values):
        return None  # until a thunk has checked the layout of one
    words, items = (ctypes.c_uint64 * layouts.LONGEST_KEY)(), id(values) + objects.TUPLE_ITEMS
    length = _describe()(items, len(values) - len(keywords), id(keywords), ctypes.addressof(words))
    return bytes(words)[: 8 * length] if length >= 0 else None


@functools.cache
def _describe() -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_size_t] * 4)(
        glue.addresses["jitactors.key"]
    )


def version(
    key: bytes,
    function: Function,
    order: Sequence[int],
    watches: Iterable[Watch],
    releases_gil: bool,
    kept: object,
) -> Version:
    rest = key + array.array("Q", [*order, *[word for each in watches for word in each]]).tobytes()
    size = size_of(layouts.VersionHead) + len(rest)
    head = structure(layouts.VersionHead)(
        size, id(function), releases_gil, len(key) // 8, len(order)
    )
    return Version(key, bytes(head) + rest, function, kept)


def watch(absent: object, holder: Any, name: str, value: object) -> Watch:
    """That a dict's key, or the attribute of a function or a cell, has this value."""
    if isinstance(holder, dict):
        return id(holder), id(name), 0 if value is absent else id(value)
    return (
        0,
        id(holder) + _offsets()[name],
        0 if value is None and name != "cell_contents" else id(value),
    )


def watches_of_array(obj: object) -> list[Watch]:
    """That its dimensions, dtype and flags stay as they are."""
    places = [id(obj) + offset_of(objects.NDArray, e) for e in ("ndim", "dtype", "flags")]
    return [(0, at, ctypes.c_uint64.from_address(at).value) for at in places]


@functools.cache
def _offsets() -> dict[str, int]:
    """Each release may move these fields, so look for them in a sample."""

    def sample(_: int = 0, *, __: int = 0) -> None: ...

    def offset(holder: object, name: str) -> int:
        words = (ctypes.c_size_t * (type(holder).__basicsize__ // 8)).from_address(id(holder))
        return 8 * list(words).index(id(getattr(holder, name)))

    found = {name: offset(sample, name) for name in ("__code__", "__defaults__", "__kwdefaults__")}
    return found | {"cell_contents": offset(types.CellType(sample), "cell_contents")}
