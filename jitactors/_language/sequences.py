"""What a `for` loop can go over: a count, and a way to make each item."""

import functools
from collections.abc import Callable

import attrs

from . import arrays, integers, scalars, whole_arrays
from .emitter import Emitter, is_same, operand, typed
from .types import (
    MOST,
    Integer,
    Refused,
    Scalar,
    Value,
    bounds,
    describe,
    is_array,
    python_int,
    type_of,
)
from .variables import leaves, one_type, rebuilt, widened


@attrs.frozen(eq=False)
class Sequence:
    """What a loop goes over. `item` takes an index, and the arrays in `held` must outlive it."""

    name: str
    count: Integer
    item: Callable[[Scalar], Value]
    held: tuple[Value, ...] = ()


def of(out: Emitter, value: Value) -> Sequence:
    if isinstance(value, Sequence):
        return value
    if is_array(value):
        array = whole_arrays.in_memory(out, value)
        return Sequence("array", array.shape[0], lambda n: arrays.row(out, array, n), (array,))
    if isinstance(value, tuple):
        return Sequence("tuple", len(value), functools.partial(picked, out, value), value)
    raise Refused(f"a loop goes over a range, an array, bytes or a tuple, not {describe(value)}")


def chosen(out: Emitter, test: Value, one: Value, other: Value) -> Value:
    """Select one of two values that have both been computed."""
    if isinstance(test, bool):
        return one if test else other
    kind = one_type(map(type_of, (one, other)))
    pairs = zip(leaves(out, one, kind), leaves(out, other, kind), strict=True)
    names = [a.ir if is_same(a, b) else out.let(f"select {typed(test, a, b)}") for a, b in pairs]
    return rebuilt(kind, iter(names))


def picked(out: Emitter, values: tuple[Value, ...], index: Integer) -> Value:
    """A tuple's item, at an index that is within it and that only the running code knows."""
    *others, result = widened(out, values) if values else [0]
    for place, value in enumerate(others):
        result = chosen(out, out.compare("eq", index, place), value, result)
    return result


def of_range(out: Emitter, first: Value, /, *others: Value) -> Sequence:
    if len(others) > 2:
        raise Refused(f"range takes at most 3 arguments, not {len(others) + 1}")
    given = [arrays.as_index(out, each) for each in (first, *others)]
    start, stop, step = (*given, 1)[:3] if others else (0, *given, 1)
    out.require(out.compare("ne", step, 0), "ValueError", "range() arg 3 must not be zero")

    def item(index: Scalar) -> Scalar:
        ends = least_start, most_start, least_stop, most_stop = *bounds(start), *bounds(stop)
        if step in (1, -1) or min(ends) >= 0 or max(map(abs, ends)) < MOST // 2:
            offset = integers.arithmetic(out, "mul", index, step, is_safe=True)
            value = integers.arithmetic(out, "add", start, offset, is_safe=True)
        else:  # the offset may not fit, though the item does
            value = out.op("add", start, out.op("mul", index, step))
        if bounds(step)[0] >= 0:
            known = least_start, max(most_stop - 1, least_start), integers.limit(stop, -1)
        elif bounds(step)[1] <= 0:
            known = min(least_stop + 1, most_start), most_start, integers.limit(start)
        else:
            return python_int(operand(value))
        return python_int(operand(value), *known)

    return Sequence("range", arrays.count_of_range(out, start, stop, step), item)


def of_floats(out: Emitter, *given: Value) -> Sequence:
    """The items of `np.arange`, which steps by the difference between its first two."""
    start, stop, step = (scalars.cast(out, each, "f64") for each in given)
    apply = functools.partial(scalars.apply, out)
    steps = apply("ceil", apply("divide", apply("subtract", stop, start), step))
    count = out.extreme("max", integers.of_float(out, steps), 0)
    change = apply("subtract", apply("add", start, step), start)
    return Sequence("arange", count, lambda n: apply("add", start, apply("multiply", n, change)))


def _enumerate(out: Emitter, iterable: Value, start: Value = 0) -> Sequence:
    items, first = of(out, iterable), arrays.as_index(out, start)

    def item(index: Scalar) -> Value:
        return integers.arithmetic(out, "add", index, first), items.item(index)

    return Sequence("enumerate", items.count, item, items.held)


def _zip(out: Emitter, first: Value, /, *others: Value, strict: Value = False) -> Sequence:
    parts = [of(out, each) for each in (first, *others)]
    count = parts[0].count
    if not isinstance(strict, bool):
        raise Refused("strict must be True or False")
    for other in [each.count for each in parts[1:]]:
        is_fine = not strict or out.compare("eq", count, other)
        out.require(is_fine, "ValueError", "zip() has arguments of lengths {} and {}", count, other)
        count = count if is_same(count, other) else out.extreme("min", count, other)
    held = tuple(value for each in parts for value in each.held)
    return Sequence("zip", count, lambda index: tuple(e.item(index) for e in parts), held)


def _reversed(out: Emitter, sequence: Value, /) -> Sequence:
    items = of(out, sequence)
    last = integers.arithmetic(out, "sub", items.count, 1)

    def item(index: Scalar) -> Value:
        place = integers.arithmetic(out, "sub", last, index, is_safe=True)
        return items.item(python_int(operand(place), 0, MOST - 1, integers.limit(last)))

    return Sequence("reversed", items.count, item, items.held)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "range": of_range,
    "enumerate": _enumerate,
    "zip": _zip,
    "reversed": _reversed,
}
