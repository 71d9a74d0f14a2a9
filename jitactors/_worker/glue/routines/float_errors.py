"""Clears the flags of floating-point errors that a ufunc's results do not explain.

Flags are also set by comparing a NaN, by working out both sides of a condition, and within vector
routines. NumPy would warn of those.
"""

from __future__ import annotations

from ...._language.primitives import at, inline
from ...._platform.layouts import UfuncLoop
from ...._platform.records import Ints, Record, Words
from .. import host
from . import c

_FINITE, _INFINITE, _NAN = range(3)


class Items(Record):
    """A start and a step in bytes for each of a loop's operands, with the inputs first."""

    starts: Words
    steps: Words
    count: int
    loop: UfuncLoop


@inline
def point_at(items: Items, starts: Words, steps: Words, count: int, loop: UfuncLoop) -> None:
    items.starts, items.steps, items.count, items.loop = starts, steps, count, loop


def clear_spurious(items: Items, earlier: int) -> int:
    """Return the flags that stay. `earlier` has those that were set before the items ran."""
    flags = c.fetestexcept(host.FLOAT_ERRORS)
    if flags == earlier:
        return flags
    spurious = _unexplained(items, flags ^ earlier)
    c.feclearexcept(spurious)
    return flags ^ spurious


@inline
def _unexplained(items: Items, flags: int) -> int:
    """Those of the flags that no result explains.

    A NaN from inputs that have none explains any flag. An infinity from finite inputs explains all
    but that of an invalid operation. A reduction has one result, which comes from all the items.
    """
    for output in range(items.loop.inputs, items.loop.operands):
        start = 0
        while (
            flags and (index := _next_not_finite(items, output, start, items.count)) < items.count
        ):
            start = index + 1 if items.steps[output] else items.count
            made = _worst(items, output, output + 1, index, index + 1)
            if made > _worst(items, 0, items.loop.inputs, index, start):
                flags &= 0 if made == _NAN else host.INVALID_OPERATION
    return flags


@inline
def _excess(address: int, size: int) -> int:
    """Negative for a finite item, 0 for an infinity, and positive for a NaN.

    The high words of its floats decide: one float twice, or both parts of a complex number.
    """
    one, other = at(Ints, address + size - 4)[0], at(Ints, address + min(size - 4, 4))[0]
    return max(one & 0x7FFFFFFF, other & 0x7FFFFFFF) - (0x7F800000 if size == 4 else 0x7FF00000)


def _next_not_finite(items: Items, operand: int, index: int, end: int) -> int:
    """The first such item of an operand from this one on, or else `end`."""
    size, start, step = items.loop.float_sizes[operand], items.starts[operand], items.steps[operand]
    if not size:
        return end
    while index < end and _excess(start + index * step, size) < 0:
        index += 1
    return index


def _worst(items: Items, operand: int, last_operand: int, first: int, end: int) -> int:
    """The gravest value among some items of some operands."""
    worst = _FINITE
    while operand < last_operand:
        index = first
        while (index := _next_not_finite(items, operand, index, end)) < end:
            address = items.starts[operand] + index * items.steps[operand]
            if _excess(address, items.loop.float_sizes[operand]):
                return _NAN
            worst, index = _INFINITE, index + 1
        operand += 1
    return worst
