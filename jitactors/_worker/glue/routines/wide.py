"""Routines for tuples, for complex numbers, and for integers of over 64 bits."""

from __future__ import annotations

from ...._language.primitives import at, routine, unlikely
from ...._platform.objects import Number, Object, Objects, Sized
from ...._platform.records import Floats
from . import c, core
from .c import shared


def is_tuple(obj: Sized, count: int) -> bool:
    """Whether it is a tuple of this length."""
    if unlikely(obj.type is not c.TUPLE) and not c.PyType_IsSubtype(obj.type, c.TUPLE):
        return False
    return obj.size == count


def box_tuple(items: Objects, count: int) -> Object:
    """A tuple of these new references. Null if it, or any of them, could not be made."""
    made, is_whole = c.PyTuple_New(count), True
    for index in range(count):
        if unlikely(not made):
            c.Py_DecRef(items[index])
        else:
            core.items_of(made)[index] = item = items[index]
            is_whole &= int(item) != 0
    if unlikely(not is_whole):
        c.Py_DecRef(made)
        return at(Object, 0)
    return made


def wide_integer(obj: Object, bits: int, kind: int, out: object) -> bool:
    """Store an integer's bytes. `kind` is 0 for either sign, 1 for signed and 2 for unsigned."""
    if not (data := core.call(shared.wide_integer, obj, 2, bits, kind)):
        return False
    c.memcpy(out, c.PyBytes_AsString(data), at(Sized, data).size)
    c.Py_DecRef(data)
    return True


@routine(symbol="jitactors.complex")
def complex_number(obj: Object, out: Floats) -> bool:
    """Store a number's two parts."""
    if obj.type is c.COMPLEX:
        c.Py_IncRef(obj)
    elif not (obj := c.PyObject_CallOneArg(shared.as_complex, obj)):
        return False
    out[0], out[1] = at(Number, obj).real, at(Number, obj).imaginary
    c.Py_DecRef(obj)
    return True
