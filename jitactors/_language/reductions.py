"""Sums, extremes and tests over all the items of an array, which is never made if it is fused."""

import functools
from collections.abc import Callable

import attrs

from . import arrays, scalars, whole_arrays
from .emitter import LIKELY, PLAIN_LOOP, Emitter, ir_type
from .types import Array, Fused, Integer, Refused, Scalar, Value, describe, extremes, is_array, rank

# Floats are added into this many partial sums in turn. That order can use vectors, and is the same
# at every level and on every processor.
_PARTIAL_SUMS = 64


class _Cell:
    """A variable in memory, which LLVM puts in a register."""

    def __init__(self, out: Emitter, kind: str, initial: Value) -> None:
        self._out, self._kind, self._at = out, kind, out.variable(arrays.stored_type(kind))
        self.set(initial)

    def get(self) -> Scalar:
        return arrays.load(self._out, self._kind, self._at)

    def set(self, value: Value) -> None:
        arrays.store(self._out, self._kind, self._at, value)


def _for_each(
    out: Emitter, value: Array | Fused, visit: Callable[[Scalar, Integer], None], run: int = 0
) -> None:
    def load(addresses: dict[Array, str], place: Integer) -> None:
        visit(whole_arrays.item(out, value, addresses), place)

    whole_arrays.for_each(out, value.shape, whole_arrays.arrays_of(value), load, run)


def _folded(out: Emitter, name: str, value: Array | Fused, kind: str, initial: Value) -> Scalar:
    total = _Cell(out, kind, initial)

    def visit(item: Scalar, _: Integer) -> None:
        total.set(scalars.apply(out, name, total.get(), scalars.cast(out, item, kind)))

    _for_each(out, value, visit)
    return total.get()


def _sum_of_floats(out: Emitter, value: Array | Fused) -> Scalar:
    """Add in double precision, so that a long sum of f32 is at least as accurate as NumPy's."""
    kind = "c128" if value.kind == "c128" else "f64"
    memory = out.variable(f"[{_PARTIAL_SUMS} x {ir_type(kind)}], align 64")
    used = out.extreme("min", value.shape[-1], _PARTIAL_SUMS)
    sums = Array(kind, "null", memory, (used,), (1,), frozenset())
    whole_arrays.fill(out, sums, 0.0)

    def add(item: Scalar, place: Integer) -> None:
        at = arrays.address(out, sums, place)
        arrays.store(out, kind, at, scalars.apply(out, "add", arrays.load(out, kind, at), item))

    _for_each(out, value, add, _PARTIAL_SUMS)
    total = _Cell(out, kind, 0.0)
    with out.loop(used, PLAIN_LOOP) as place:
        total.set(scalars.apply(out, "add", total.get(), arrays.row(out, sums, place)))
    return total.get()


def _sum(out: Emitter, value: Array | Fused) -> Scalar:
    if rank(value.kind) > 1:
        return scalars.cast(out, _sum_of_floats(out, value), value.kind)
    return _folded(out, "add", value, "u64" if value.kind[0] == "u" else "i64", 0)


def _product(out: Emitter, value: Array | Fused) -> Scalar:
    kind = value.kind if rank(value.kind) > 1 else "u64" if value.kind[0] == "u" else "i64"
    return _folded(out, "multiply", value, kind, 1)


def _mean(out: Emitter, value: Array | Fused) -> Scalar:
    mean = scalars.apply(out, "divide", _sum_of_floats(out, value), arrays.size(out, value.shape))
    return scalars.cast(out, mean, "f32") if value.kind == "f32" else mean


def _worst(out: Emitter, name: str, value: Array | Fused) -> Value:
    """The value that a search for the "minimum" or the "maximum" starts from."""
    if value.kind == "c128":
        raise Refused(f"complex numbers have no {name}; take the abs() first")
    for length in value.shape:
        message = f"zero-size array to reduction operation {name} which has no identity"
        out.require(out.compare("ne", length, 0), "ValueError", message)
    return extremes(value.kind)[name == "minimum"]


def _extreme(name: str, out: Emitter, value: Array | Fused) -> Scalar:
    return _folded(out, name, value, value.kind, _worst(out, name, value))


def _place_of_extreme(name: str, out: Emitter, value: Array | Fused) -> Scalar:
    """`argmin` or `argmax`, which find the first NaN if there is one."""
    best = _Cell(out, value.kind, _worst(out, name, value))
    place, count = _Cell(out, "i64", 0), _Cell(out, "i64", 0)

    def visit(item: Scalar, _: Integer) -> None:
        def take() -> None:
            is_first = scalars.apply(out, "equal", best.get(), best.get())
            place.set(scalars.where(out, is_first, count.get(), place.get()))
            best.set(scalars.where(out, is_first, item, best.get()))

        order = "greater_equal" if name == "minimum" else "less_equal"
        out.either(scalars.apply(out, order, item, best.get()), lambda: None, take, LIKELY)
        count.set(scalars.apply(out, "add", count.get(), 1))

    _for_each(out, value, visit)
    return place.get()


def dot(out: Emitter, a: Value, b: Value) -> Value:
    if not all(is_array(each) and len(each.shape) == 1 for each in (a, b)):
        raise Refused(
            f"dot takes two vectors, not {describe(a)} and {describe(b)}; products of matrices are "
            "numba's job, or write the loops"
        )
    (length,), (other,) = a.shape, b.shape
    is_aligned = out.compare("eq", length, other)
    out.require(is_aligned, "ValueError", "shapes ({},) and ({},) not aligned", length, other)
    b = attrs.evolve(b, shape=a.shape)
    products = whole_arrays.apply(out, "multiply", a, b)
    if products.kind == "bool":
        return reduce(out, "any", products)
    return scalars.as_item(out, scalars.cast(out, _sum(out, products), products.kind))


_REDUCTIONS: dict[str, Callable[[Emitter, Array | Fused], Scalar]] = {
    "sum": _sum,
    "mean": _mean,
    "min": functools.partial(_extreme, "minimum"),
    "max": functools.partial(_extreme, "maximum"),
    "argmin": functools.partial(_place_of_extreme, "minimum"),
    "argmax": functools.partial(_place_of_extreme, "maximum"),
    "any": lambda out, value: _folded(out, "bitwise_or", value, "bool", False),
    "all": lambda out, value: _folded(out, "bitwise_and", value, "bool", True),
}
NAMES = tuple(_REDUCTIONS)
_REDUCTIONS["prod"] = _product  # which only a formula has


def reduce(out: Emitter, name: str, value: Value) -> Value:
    if not is_array(value):
        raise Refused(f"{name} reduces an array, not {describe(value)}")
    return scalars.as_item(out, _REDUCTIONS[name](out, value))


def along(out: Emitter, name: str, value: Array | Fused, axis: Value) -> Value:
    """Reduce one axis, which leaves an array of the others."""
    if type(axis) is not int or not -len(value.shape) <= axis < len(value.shape):
        raise Refused(f"the axis must be a constant, and one of those of {describe(value)}")
    if len(value.shape) == 1:
        return reduce(out, name, value)
    array: Array = whole_arrays.in_memory(out, value)
    shape, strides = list(array.shape), list(array.strides)
    line = attrs.evolve(array, shape=(shape.pop(axis),), strides=(strides.pop(axis),))
    starts = attrs.evolve(array, shape=tuple(shape), strides=tuple(strides))
    kind = out.tried(reduce, out, name, line).kind
    results = arrays.allocate(out, kind, shape)

    def visit(addresses: dict[Array, str], _: Integer) -> None:
        result = reduce(out, name, attrs.evolve(line, data=addresses[starts]))
        arrays.store(out, kind, addresses[results], result)

    whole_arrays.for_each(out, starts.shape, [starts, results], visit)
    return results
