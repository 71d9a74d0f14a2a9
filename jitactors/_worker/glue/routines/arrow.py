"""Routines that take a column through Arrow's PyCapsule interface."""

from __future__ import annotations

from ...._language.primitives import NULL, address_of, at, on_stack
from ...._platform.objects import ArrowArray, ArrowSchema, Object, Objects
from ...._platform.records import Words
from . import c, core
from .c import shared


def arrow(obj: Object, holder: Objects, letters: int, count: int, spelling: object) -> int:
    """The address of its ArrowArray, or 0. Either way, `holder` gets whatever it exported.

    Python takes what is not a plain array: a stream, a decimal or a dictionary.
    """
    if array := _plain_array(obj, holder, letters, count):
        return array
    c.PyErr_Clear()
    release_arrow(holder)
    text = c.PyUnicode_FromString(spelling)
    holder[0] = pair = core.call_with_objects(shared.take_column, obj, text) if text else text
    c.Py_DecRef(text)
    return c.PyLong_AsUnsignedLongLong(c.PyTuple_GetItem(pair, 0)) if pair else 0


def _plain_array(obj: Object, holder: Objects, letters: int, count: int) -> int:
    """The same, if it has `__arrow_c_array__` and its format starts with these bytes."""
    args, text = on_stack(Objects), on_stack(Words)
    args[0], text[0] = obj, letters
    holder[0] = pair = c.PyObject_VectorcallMethod(shared.arrow_method, args, 1, NULL)
    if not pair or not (second := c.PyTuple_GetItem(pair, 1)):
        return 0
    schema = at(ArrowSchema, c.PyCapsule_GetPointer(c.PyTuple_GetItem(pair, 0), b"arrow_schema"))
    array = at(ArrowArray, c.PyCapsule_GetPointer(second, b"arrow_array"))
    if not (schema and array and schema.release and array.release) or schema.dictionary:
        return 0
    return 0 if c.strncmp(schema.format, text, count) else int(array)


def release_arrow(holder: Objects) -> None:
    """Drop the capsules. That may run Python, so any exception is put aside meanwhile."""
    error = on_stack(Objects, 3)
    c.PyErr_Fetch(error, address_of(error[1]), address_of(error[2]))
    c.Py_DecRef(holder[0])
    c.PyErr_Restore(error[0], error[1], error[2])
