"""Conversions for the thunk that serves any signature of a few ints and pointers."""

from __future__ import annotations

from ...._platform.objects import Buffer, Function, Object, Objects
from ...._platform.records import Words
from ...._protocol.glue_keys import MOST_WORDS
from . import buffers, c, core

_VOID, _I32, _I64, _POINTER = range(4)


def word(function: Function, args: Objects, number: int, view: Buffer, out: Words) -> bool:
    """Convert an argument, if the function has so many."""
    kind = function._shape >> 2 * number & 3
    if kind == _VOID:
        return True
    if kind == _POINTER:
        return buffers.pointer(args[number], view, out)
    status = core.integer(args[number], out)
    if kind == _I64:
        return status != core.UNFIT
    return status == core.SIGNED and -(1 << 31) <= out[0] < 1 << 32


def box_word(function: Function, value: int) -> Object:
    kind = function._shape >> 2 * MOST_WORDS & 3
    if kind == _VOID:
        c.Py_IncRef(c.NONE)
        return c.NONE
    if kind == _POINTER:
        return c.PyLong_FromUnsignedLongLong(value)
    return c.PyLong_FromLongLong(value if kind == _I64 else value << 32 >> 32)
