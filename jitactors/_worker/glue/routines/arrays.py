"""Routines for strided parameters, and for the arrays that kernels return."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from ...._language.primitives import NULL, address_of, at, atomic, function_at
from ...._platform.layouts import Block
from ...._platform.objects import Buffer, NDArray, Object, Objects
from ...._platform.records import Int32, Record, Words, embedded
from ...._protocol.kernels import MOST_ARGUMENTS
from . import buffers, c, core
from .c import shared

_ARRAY_TYPE, _NEW, _SET_BASE = 2, 93, 282  # in NumPy's table of functions


class _Result(Record):
    owner: int  # a block, the number of an argument from 1, or 0 for a constant
    data: int
    shape: Words = embedded(0)  # and then the strides, in bytes


def new_array(
    kind: int,
    ndim: Int32,
    shape: Words,
    number: Int32,
    strides: int,
    data: int,
    item_size: Int32,
    flags: Int32,
    prototype: Object,
) -> Object: ...
def set_base(array: Object, base: Object) -> Int32: ...


def strides(view: Buffer, ndim: int, size: int, out: Words) -> bool:
    """Store a view's data and then its strides, in items. False if one is no whole number."""
    out[0], packed, bits = view.data, size, c.trailing_zeros(size)
    while ndim:
        ndim -= 1
        stride, length = view.strides[ndim] if view.strides else packed, view.shape[ndim]
        if stride & (size - 1) and length > 1:
            return False
        out[1 + ndim] = stride >> bits
        packed *= length
    return True


def box_array(result: _Result, ndim: int, number: int, args: Objects) -> Object:
    """Return a new reference, or null. `number` is NumPy's for the items' type, or -1 for bytes."""
    if result.owner > MOST_ARGUMENTS:
        return _adopt(at(Block, result.owner), result, ndim, number)
    base = args[result.owner - 1] if result.owner else c.NONE
    if base.type is shared.ndarray and _is_same(at(NDArray, base), result, ndim, number):
        c.Py_IncRef(base)
        return base
    data = address_of(result.data)
    return core.call(shared.view_of, base, 3, data, ndim, number)


def _is_same(array: NDArray, result: _Result, ndim: int, number: int) -> bool:
    return (
        array.data == result.data
        and array.ndim == ndim
        and array.dtype.number == number
        and not c.memcmp(array.shape, result.shape, 8 * ndim)
        and not c.memcmp(array.strides, address_of(result.shape[ndim]), 8 * ndim)
    )


def _adopt(block: Block, result: _Result, ndim: int, number: int) -> Object:
    """The array's base is a capsule, which takes over the result's reference to the block."""
    if not shared.numpy_api:
        c.Py_DecRef(c.PyObject_Vectorcall(shared.load_numpy, NULL, 0, NULL))
    api = shared.numpy_api
    if not api or not (capsule := c.PyCapsule_New(block, NULL, _drop)):
        return at(Object, 0)
    core.unlink(block)
    kind, steps, flags = api[_ARRAY_TYPE], address_of(result.shape[ndim]), buffers.IS_WRITABLE
    array = function_at(new_array, api[_NEW])(
        kind, ndim, result.shape, number, steps, result.data, 0, flags, NULL
    )
    if array:
        function_at(set_base, api[_SET_BASE])(array, capsule)
    else:
        c.Py_DecRef(capsule)
    return array


def _drop(capsule: Object) -> None:
    block = at(Block, c.PyCapsule_GetPointer(capsule, NULL))
    if atomic("sub", block.references, 1) == 1:
        c.free(block)
