"""The inner loop of every ufunc. It chooses between a loop's two kernels, and feeds them."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from ...._language.primitives import NULL, function_at, inline, on_stack
from ...._platform.layouts import UfuncLoop
from ...._platform.records import Floats, Record, Words, size_of
from .. import host
from . import c, core
from .float_errors import Items, clear_spurious, point_at

_MOST_OPERANDS = 64
_WIDEST = 16  # the bytes in a complex number
_FEW = 8  # items, which vectors would not repay


class _Saved(Record):
    real: float
    imaginary: float


def kernel(starts: Words, steps: Words, count: int) -> bool: ...


def ufunc(starts: Words, count: Words, steps: Words, shared: UfuncLoop) -> None:
    """Run a loop. An integer's division by zero is flagged last, since no result explains it."""
    items, loop, spare = on_stack(Items), on_stack(UfuncLoop), on_stack(Floats)
    c.memcpy(loop, shared, size_of(UfuncLoop))
    point_at(items, starts, steps, count[0], loop)
    if items.count > 0:
        _run_all(items, loop)
    if loop.has_divided_by_zero:
        spare[0] = 0.0
        spare[0] = 1.0 / spare[0]


def _run_all(items: Items, loop: UfuncLoop) -> None:
    earlier = c.fetestexcept(host.FLOAT_ERRORS)
    if _is_chained(items):
        _in_order(items, earlier)
        return
    is_staged = loop.may_raise or _overwrites_floats(items)
    is_by_item = not is_staged and (items.count < _FEW or (loop.is_light and _has_gaps(items)))
    if is_by_item or not _in_blocks(items, is_staged):
        _run(loop.strided, items)
    elif is_staged:
        return  # each block has been judged
    clear_spurious(items, earlier)


@inline
def _is_chained(items: Items) -> bool:
    """Whether each item needs the one before, as in `reduce` and `accumulate`.

    NumPy copies operands that overlap, unless they do so item for item, or it is reducing. Then the
    first input is the output: the same item, or the one before.
    """
    output = items.loop.inputs
    step = items.steps[output]
    return items.count > 1 and (step == 0 or items.starts[output] - items.starts[0] == step)


def _in_order(items: Items, earlier: int) -> None:
    """A reduction overwrites its first input, so that is saved for `clear_spurious`."""
    initial, starts = on_stack(_Saved), on_stack(Words, _MOST_OPERANDS)
    c.memcpy(initial, items.starts[0], items.loop.sizes[0])
    c.memcpy(starts, items.starts, 8 * items.loop.operands)
    if items.steps[0] == 0:
        starts[0] = int(initial)
    _run(items.loop.strided, items)
    items.starts = starts
    clear_spurious(items, earlier)


def _run(code: int, items: Items) -> bool:
    """Return False if it raised. One that may is a Python callable, for which we hold the GIL."""
    starts, steps, loop = items.starts, items.steps, items.loop
    if not loop.may_raise:
        loop.has_divided_by_zero |= function_at(kernel, code)(starts, steps, items.count)
        return True
    if c.PyErr_Occurred():  # a `reduceat` that casts goes on after an exception
        return False
    result = core.call(code, NULL, 3, int(starts), int(steps), items.count)
    loop.has_divided_by_zero |= result is c.TRUE
    c.Py_DecRef(result)
    return int(result) != 0


@inline
def _overwrites_floats(items: Items) -> bool:
    """Whether a result would land on an input that `clear_spurious` must see.

    NumPy does not copy an input that is ahead of the output, as in f(x[1:], out=x[:-1]).
    """
    loop = items.loop
    for output in range(loop.inputs, loop.operands):
        step = items.steps[output]
        for given in range(loop.inputs):
            distance = items.starts[given] - items.starts[output]
            index = distance // step if step else 0
            if loop.float_sizes[given] and index * step == distance and 0 <= index < items.count:
                return True
    return False


@inline
def _has_gaps(items: Items) -> bool:
    """Whether some operand is neither contiguous nor a broadcast scalar."""
    for operand in range(items.loop.operands):
        if items.steps[operand] not in (0, items.loop.sizes[operand]):
            return True
    return False


def _in_blocks(items: Items, is_staged: bool) -> bool:
    """Run the vectorised kernel. Return False if there is no memory for its buffers.

    If it `is_staged`, results wait in buffers until their block is done and its flags are judged.
    """
    block, starts, loop = on_stack(Items), on_stack(Words, _MOST_OPERANDS), items.loop
    if not is_staged and (
        loop.takes_any_steps or not c.memcmp(items.steps, loop.sizes, 8 * loop.operands)
    ):
        _run(loop.contiguous, items)
        return True
    room, first, earlier = min(items.count, loop.block), 0, c.fetestexcept(host.FLOAT_ERRORS)
    if not (buffers := c.PyMem_RawMalloc(loop.operands * room * _WIDEST)):
        return False
    while first < items.count:
        point_at(block, starts, loop.sizes, min(items.count - first, room), loop)
        _gather(items, first, block, buffers, room * _WIDEST, is_staged)
        has_returned = _run(loop.contiguous, block)
        if is_staged:
            earlier = clear_spurious(block, earlier)
        if not has_returned:
            break
        _scatter(block, items, first)
        first += block.count
    c.PyMem_RawFree(buffers)
    return True


@inline
def _gather(items: Items, first: int, block: Items, buffers: int, room: int, waits: bool) -> None:
    """Give each operand of a block its start, and copy the inputs that are not contiguous."""
    for operand in range(items.loop.operands):
        step, size, buffer = items.steps[operand], block.steps[operand], buffers + operand * room
        start, is_input = items.starts[operand] + first * step, operand < items.loop.inputs
        block.starts[operand] = start if step == size and (is_input or not waits) else buffer
        if is_input and step != size and (step or not first):  # a scalar fills its buffer once
            _copy(start, step, buffer, size, block.count, size)


@inline
def _scatter(block: Items, items: Items, first: int) -> None:
    """Copy out the results that are in buffers."""
    for operand in range(items.loop.inputs, items.loop.operands):
        step, size, results = items.steps[operand], block.steps[operand], block.starts[operand]
        start = items.starts[operand] + first * step
        if step != size:
            _copy(results, size, start, step, block.count, size)
        elif results != start:
            c.memcpy(start, results, block.count * size)


def _copy(source: int, step: int, target: int, target_step: int, count: int, size: int) -> None:
    if size == 8:
        _copy_items(source, step, target, target_step, count, 8)
    elif size == 4:
        _copy_items(source, step, target, target_step, count, 4)
    elif size == 2:
        _copy_items(source, step, target, target_step, count, 2)
    elif size == 1:
        _copy_items(source, step, target, target_step, count, 1)
    else:
        _copy_items(source, step, target, target_step, count, _WIDEST)


@inline
def _copy_items(
    source: int, step: int, target: int, target_step: int, left: int, size: int
) -> None:
    """Four items a turn make it quicker."""
    while left >= 4:
        c.memcpy(target, source, size)
        c.memcpy(target + target_step, source + step, size)
        c.memcpy(target + 2 * target_step, source + 2 * step, size)
        c.memcpy(target + 3 * target_step, source + 3 * step, size)
        source, target, left = source + 4 * step, target + 4 * target_step, left - 4
    while left:
        c.memcpy(target, source, size)
        source, target, left = source + step, target + target_step, left - 1
