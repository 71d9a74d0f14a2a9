"""Routines that turn Python objects into pointers."""

from __future__ import annotations

from ...._language.primitives import NULL, at, inline, unlikely
from ...._platform.objects import Buffer, NDArray, Object
from ...._platform.records import Bytes, Int32, UInt8, Words
from .. import host
from . import c
from .c import shared

# What to ask an exporter for
_WRITABLE, _FORMAT, _STRIDES, _C_CONTIGUOUS, _ANY_CONTIGUOUS = 1, 4, 24, 56, 152
# The flags of a NumPy array
IS_PACKED, _IS_ALIGNED, IS_WRITABLE, _WARNS_IF_WRITTEN = 1, 256, 1024, 1 << 31
_BUILT_IN_TYPES = 24
_RELEASE_BUFFER = 2  # a type's slot


def _acquire(obj: Object, view: Buffer, flags: Int32, order: UInt8) -> bool:
    """Some exporters ignore what they are asked for, so check what they gave. 0 is any order."""
    if c.PyObject_GetBuffer(obj, view, flags):
        c.PyErr_Clear()
        view.owner = NULL
        return False
    if (flags & _WRITABLE and view.is_read_only) or (
        order and not c.PyBuffer_IsContiguous(view, order)
    ):
        c.PyBuffer_Release(view)
        return False
    return True


def pointer(obj: Object, view: Buffer, out: Words) -> bool:
    """Convert an argument for an inferred `ptr`. With a null view, buffers are refused.

    A ctypes pointer is also a buffer, of its own box. Like every scalar it has no dimensions, so
    those go to Python, which answers with an address, or with None to use the buffer.
    """
    if obj is c.NONE:
        out[0] = 0
        return True
    if obj.type is c.INT:
        out[0] = c.PyLong_AsUnsignedLongLong(obj)
        return not c.PyErr_Occurred()
    is_buffer = bool(view and _acquire(obj, view, _ANY_CONTIGUOUS, ord("A")))
    if is_buffer:
        out[0] = view.data
        if view.ndim:
            return True
    if not (answer := c.PyObject_CallOneArg(shared.address, obj)):
        return False
    if answer is not c.NONE:
        out[0] = c.PyLong_AsUnsignedLongLong(answer)
    c.Py_DecRef(answer)
    return is_buffer if answer is c.NONE else not c.PyErr_Occurred()


def memory(obj: Object, view: Buffer, is_written: bool, size: int, alignment: int) -> int:
    """The address of the buffer for a `byval` or `sret` parameter, or 0 if it does not suit."""
    if not _acquire(obj, view, _ANY_CONTIGUOUS | _WRITABLE * is_written, ord("A")):
        return 0
    if view.data & (alignment - 1) or view.length < size:
        return 0
    if view.ndim:
        return view.data
    target = c.PyObject_CallOneArg(shared.pointer_target, obj)  # a ctypes pointer has one
    c.Py_DecRef(target)
    return view.data if target is c.NONE else 0


@inline
def _is_listed(letter: int, letters: int) -> bool:
    """In a set of format codes, bit 0 stands for "?", and the rest follow in ASCII's order."""
    return letters >> (letter - ord("?") & 63) & 1 != 0


def array(
    obj: Object,
    view: Buffer,
    is_written: bool,
    is_packed: bool,
    ndim: int,
    size: int,
    alignment: int,
    exact_letters: int,
    letters: int,
) -> bool:
    """Fill in the view's data, shape and strides for a declared array, and keep the object alive.

    `letters` has the format codes of the right kind, and `exact_letters` those of the right size.
    """
    if unlikely(obj.type is not shared.ndarray):
        return _export(obj, view, is_written, is_packed, ndim, size, alignment, letters)
    # NumPy's buffer export costs more than the rest of the call, so read its fields.
    numpy, needed = at(NDArray, obj), _IS_ALIGNED | IS_PACKED * is_packed | IS_WRITABLE * is_written
    dtype = numpy.dtype
    if unlikely(
        not 0 <= dtype.number < _BUILT_IN_TYPES
        or dtype.byte_order == ord(">")
        or not _is_listed(dtype.letter, exact_letters)
        or numpy.ndim != ndim
        or numpy.flags & (needed | _WARNS_IF_WRITTEN) != needed
    ):
        return _export(obj, view, is_written, is_packed, ndim, size, alignment, letters)
    if host.IS_FREE_THREADED:
        c.Py_IncRef(obj)
    else:
        obj.head[0] += 1
    view.data, view.owner, view.shape, view.strides = numpy.data, obj, numpy.shape, numpy.strides
    return True


def _export(
    obj: Object,
    view: Buffer,
    is_written: bool,
    is_packed: bool,
    ndim: int,
    size: int,
    alignment: int,
    letters: int,
) -> bool:
    flags = _FORMAT | _WRITABLE * is_written | (_C_CONTIGUOUS if is_packed else _STRIDES)
    if not _acquire(obj, view, flags, ord("C") * is_packed):
        return False
    letter = _letter_of(view.format)
    if not (0 <= letter - ord("?") < 64 and _is_listed(letter, letters)):
        return False
    if view.item_size != size or view.ndim != ndim or (view.data & (alignment - 1) and view.length):
        return False
    if not shared.ndarray:
        _recognise(at(NDArray, obj), view)
    return True


@inline
def _letter_of(text: Bytes) -> int:
    """The one code in a buffer's format, or 0."""
    if not text:
        return ord("B")
    place = int(text[0] in (ord("@"), ord("="), ord("<")))
    is_complex = text[place] == ord("Z")  # "Zd" is what the struct module calls "D"
    letter = text[place + is_complex]
    return letter - 32 * is_complex if letter and not text[place + is_complex + 1] else 0


@inline
def _recognise(numpy: NDArray, view: Buffer) -> None:
    """Remember NumPy's array type, once an array has shown that its fields lie where we expect."""
    if (
        not c.strcmp(numpy.type.name, b"numpy.ndarray")
        and numpy.data == view.data
        and numpy.ndim == view.ndim
        and not c.PyType_GetSlot(numpy.type, _RELEASE_BUFFER)
    ):
        c.Py_IncRef(numpy.type)
        shared.ndarray = numpy.type
