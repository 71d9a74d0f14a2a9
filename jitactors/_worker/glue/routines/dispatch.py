"""Calls to a Native. `_runtime/calls/dispatch.py` describes its table."""

from __future__ import annotations

from ...._language.primitives import address_of, at, function_at, inline, on_stack, unlikely
from ...._platform.layouts import LONGEST_KEY, MOST_PASSED, VersionHead
from ...._platform.objects import Function, Native, NDArray, Object, Objects, Sized
from ...._platform.records import Record, Words, size_of
from .. import host
from . import buffers, c, core
from .c import shared

# In a key, the word of an array or a tuple is odd, which no type's address is.
_ARRAY, _TUPLE = 1, 3


class _Watch(Record):
    """A dict, a key and its value; or else 0, an address and the word there."""

    mapping: int
    key: int
    value: int


def dispatch(native: Native, args: Objects, count: int, mode: int) -> Object:
    """The vectorcall function. Its mode is a thunk's."""
    words, passed = on_stack(Words, LONGEST_KEY), on_stack(Objects, MOST_PASSED)
    table = core.new_reference(native, address_of(native._table))
    length = key(args, count & core.COUNT, core.keywords_of(mode), words)
    version = at(VersionHead, int(core.items_of(table)[0]) + host.BYTES_DATA)
    while version.size and not _has_key(version, words, length):
        version = at(VersionHead, int(version) + version.size)
    order = at(Words, int(version) + size_of(VersionHead) + 8 * length)
    if unlikely(not version.size or not _is_current(version, order)):
        c.Py_DecRef(table)
        name = b"_nogil_slowly" if mode & 1 else b"_call_slowly"
        return core.call_method(native, name, args, count, mode)
    for place in range(count := version.arguments):
        choice = order[place]
        passed[place] = args[choice] if choice < MOST_PASSED else at(Object, choice)
    function = at(Function, version.function)
    mode = mode if mode & 1 else version.mode
    result = function_at(core.thunk, function._thunk)(function, passed, count, mode)
    c.Py_DecRef(table)
    return result


@inline
def _has_key(version: VersionHead, words: Words, length: int) -> bool:
    if version.key_length != length:
        return False
    own, place = at(Words, version[1]), 0
    while place != length and own[place] == words[place]:
        place += 1
    return place == length


@inline
def _is_current(version: VersionHead, order: Words) -> bool:
    """Whether each binding that its code depends on still holds."""
    watch, end = at(_Watch, address_of(order[version.arguments])), int(version) + version.size
    while int(watch) != end:
        mapping = watch.mapping
        found = c.PyDict_GetItem(mapping, watch.key) if mapping else at(Words, watch.key)[0]
        if unlikely(found != watch.value):
            return False
        watch = watch[1]
    return True


def key(args: Objects, count: int, keywords: Sized, words: Words) -> int:
    """Describe a call's keywords, and its arguments' types and layouts.

    Return the number of words, or -1 if there are too many.
    """
    if not unlikely(keywords):
        return _describe(args, count, words, 0)
    if keywords.size >= LONGEST_KEY:
        return -1
    c.memcpy(words, core.items_of(keywords), 8 * keywords.size)
    return _describe(args, count + keywords.size, words, keywords.size)


def _describe(objects: Objects, count: int, words: Words, length: int) -> int:
    for index in range(count):
        if unlikely(length < 0 or length >= LONGEST_KEY):
            return -1
        obj = objects[index]
        if (kind := obj.type) is shared.ndarray:
            array = at(NDArray, obj)
            layout = array.flags & (buffers.IS_PACKED | buffers.IS_WRITABLE)
            words[length] = _ARRAY | array.dtype.number << 16 | array.ndim << 32 | layout << 48
        elif unlikely(kind is c.TUPLE):
            words[length] = _TUPLE | (size := at(Sized, obj).size) << 2
            length = _describe(core.items_of(obj), size, words, length + 1) - 1
        else:
            words[length] = int(kind)
        length += 1
    return length
