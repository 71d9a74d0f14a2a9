"""Expressions over whole arrays. Each is fused, and becomes one loop when its items are needed."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import attrs

from .._protocol import graphs
from . import arrays, scalars
from .emitter import LIKELY, PLAIN_LOOP, USUAL_LOOP, Emitter, is_same
from .types import (
    HEAP,
    Array,
    Fused,
    Integer,
    Refused,
    Scalar,
    Value,
    common_kind,
    describe,
    is_array,
    is_bytes,
    is_integer,
)

Shape = tuple[Integer, ...]
# It is given the address of each array's item, and the item's place within its run.
Visit = Callable[[dict[Array, str], Integer], None]
_MISMATCH = "ValueError", "operands could not be broadcast together: an axis has lengths {} and {}"


def apply(out: Emitter, name: str, *values: Value) -> Value:
    """Apply a ufunc to numbers or to arrays."""
    if not any(map(is_array, values)):
        return scalars.apply(out, name, *values)
    kind = common_kind(*values[name == "where" :])
    if is_integer(kind) and name not in (*scalars.COMPARISONS, "divide", "where"):
        # A Python int that does not fit raises once, even if the array is empty.
        values = tuple(scalars.cast(out, e, kind) if type(e) is Scalar else e for e in values)
    return fused(out, functools.partial(scalars.apply, out, name), *values)


def fused(out: Emitter, compute: Callable[..., Value], *operands: Value) -> Fused:
    if any(map(is_bytes, operands)):
        raise Refused("bytes have no arithmetic; loop over them, or pass an array of np.uint8")
    samples = [Scalar(each.kind, "poison") if is_array(each) else each for each in operands]
    kind = out.tried(compute, *samples).kind
    shapes = [each.shape for each in operands if is_array(each)]
    shape = functools.reduce(functools.partial(_broadcast, out), shapes)
    return Fused(kind, shape, compute, operands)


def _broadcast(out: Emitter, one: Shape, other: Shape) -> Shape:
    longer, shorter = sorted((one, other), key=len, reverse=True)
    shape = list(longer)
    for axis in range(-len(shorter), 0):
        a, b = longer[axis], shorter[axis]
        if not (b == 1 or is_same(a, b)):
            stretches = out.compare("eq", a, 1)
            out.require(out.any(stretches, _stretches_to(out, b, a)), *_MISMATCH, a, b)
            shape[axis] = out.select(stretches, b, a)
    return tuple(shape)


def _stretches_to(out: Emitter, length: Integer, wanted: Integer) -> Value:
    return out.any(out.compare("eq", length, wanted), out.compare("eq", length, 1))


def _parts(value: Array | Fused) -> list[Array | Fused]:
    """Each array in an expression, after its operands."""
    return graphs.post_order([value], lambda each: filter(is_array, getattr(each, "operands", ())))


def arrays_of(value: Value) -> list[Array]:
    return [each for each in _parts(value) if isinstance(each, Array)]


def item(out: Emitter, value: Value, addresses: dict[Array, str]) -> Value:
    """Compute an expression's item, given the address of that of each of its arrays."""
    items: dict[Value, Value] = {}
    for part in _parts(value):
        if isinstance(part, Fused):
            items[part] = part.compute(*[items[e] if is_array(e) else e for e in part.operands])
        elif isinstance(part, Array):
            items[part] = arrays.load(out, part.kind, addresses[part])
    return items.get(value, value)


def for_each(out: Emitter, shape: Shape, operands: list[Array], visit: Visit, run: int = 0) -> None:
    """Visit every item of this shape, in order. The last axis goes in runs of `run`, if given.

    An axis of length 1 is stretched, which only a stride of zero can do. So that LLVM knows the
    strides in the usual case, there is a second, plain loop for when a last axis is stretched.
    """
    strides = {each: _stretched_strides(out, each, shape) for each in operands}
    doubtful = [e for e in operands if e.strides[-1] == 1 and isinstance(strides[e][-1], Scalar)]
    tests = [out.compare("eq", each.shape[-1], shape[-1]) for each in doubtful]
    packed = strides | {each: (*strides[each][:-1], 1) for each in doubtful}
    out.either(
        out.all(*tests),
        lambda: _nest(out, shape, packed, visit, run, USUAL_LOOP),
        lambda: _nest(out, shape, strides, visit, run, PLAIN_LOOP),
        LIKELY,
    )


def _stretched_strides(out: Emitter, array: Array, shape: Shape) -> Shape:
    own = zip(array.shape, array.strides, shape[-len(array.shape) :], strict=True)
    strides = [
        stride if is_same(length, wanted) else out.select(out.compare("eq", length, 1), 0, stride)
        for length, stride, wanted in own
    ]
    return *[0] * (len(shape) - len(strides)), *strides


def _nest(
    out: Emitter, shape: Shape, strides: dict[Array, Shape], visit: Visit, run: int, hint: str
) -> None:
    addresses = {each: each.data for each in strides}
    with contextlib.ExitStack() as loops:
        for axis, length in enumerate(shape):
            is_last = axis == len(shape) - 1
            loop = _runs(out, length, run * is_last, hint if is_last else PLAIN_LOOP)
            index, place = loops.enter_context(loop)
            for array, at in addresses.items():
                addresses[array] = arrays.moved(out, array, at, index, strides[array][axis])
        visit(addresses, place)


@contextlib.contextmanager
def _runs(out: Emitter, length: Integer, run: int, hint: str) -> Iterator[tuple[Integer, Integer]]:
    """A loop that gives each index, and its place within its run."""
    if not run:
        with out.loop(length, hint) as index:
            yield index, index
        return
    with out.loop(length, PLAIN_LOOP, step=run) as start:
        left = out.extreme("min", out.op("sub", length, start), run)
        with out.loop(left, hint) as place:
            yield out.op("add nuw nsw", start, place), place


def fill(out: Emitter, target: Array, value: Value) -> None:
    """Store to every item. Nothing that the value reads may overlap the target but in step."""

    def visit(addresses: dict[Array, str], _: Integer) -> None:
        arrays.store(out, target.kind, addresses[target], item(out, value, addresses))

    for_each(out, target.shape, list(dict.fromkeys([target, *arrays_of(value)])), visit)


def copy(out: Emitter, value: Array | Fused, kind: str = "") -> Array:
    fill(out, made := arrays.allocate(out, kind or value.kind, value.shape), value)
    return made


def in_memory(out: Emitter, value: Value) -> Value:
    return copy(out, value) if isinstance(value, Fused) else value


def assign(out: Emitter, target: Array, value: Value) -> None:
    """`target[...] = value`. As in NumPy, the value is read before any of the target changes."""
    if not is_array(value):
        fill(out, target, arrays.fitted(out, value, target.kind))
        return
    if (extra := len(value.shape) - len(target.shape)) > 0:
        for length in value.shape[:extra]:
            out.require(out.compare("eq", length, 1), *_MISMATCH, length, 1)
        value = in_memory(out, value)
        value = attrs.evolve(value, shape=value.shape[extra:], strides=value.strides[extra:])
    for length, wanted in zip(value.shape[::-1], target.shape[::-1], strict=False):
        out.require(_stretches_to(out, length, wanted), *_MISMATCH, length, wanted)

    def by_a_copy() -> None:
        fill(out, spare := arrays.allocate(out, target.kind, target.shape), value)
        fill(out, target, spare)
        arrays.release(out, out.temporaries.pop())

    tests = [_is_harmless(out, each, target) for each in arrays_of(value) if each is not target]
    out.either(out.all(*tests), lambda: fill(out, target, value), by_a_copy, LIKELY)


def _is_harmless(out: Emitter, source: Array, target: Array) -> Value:
    """Whether their memory lies apart, or each item is read just before it is written."""
    if {HEAP} in (source.origins, target.origins) and source.origins.isdisjoint(target.origins):
        return True
    (start, end), (other_start, other_end) = _extent(out, source), _extent(out, target)
    is_before = out.condition(f"icmp ule ptr {end}, {other_start}")
    is_apart = out.any(is_before, out.condition(f"icmp ule ptr {other_end}, {start}"))
    if (source.kind, len(source.shape)) != (target.kind, len(target.shape)):
        return is_apart
    pairs = zip((*source.shape, *source.strides), (*target.shape, *target.strides), strict=True)
    tests = [out.compare("eq", a, b) for a, b in pairs]
    is_in_step = out.all(out.condition(f"icmp eq ptr {source.data}, {target.data}"), *tests)
    return out.any(is_apart, is_in_step)


def _extent(out: Emitter, array: Array) -> Sequence[str]:
    """The lowest address of its memory, and the one past its highest."""
    ends = {"min": array.data, "max": arrays.address(out, array, 1)}
    for length, stride in zip(array.shape, array.strides, strict=True):
        reach = out.op("mul", out.op("sub", length, 1), stride)
        for name, at in ends.items():
            ends[name] = arrays.address(out, array, out.extreme(name, reach, 0), at)
    return list(ends.values())


def update(out: Emitter, target: Array, result: Value) -> None:
    """The second half of `target += ...`, where NumPy allows no cast to a lesser kind."""
    order = "buifc"
    if order.index(result.kind[0]) > order.index(target.kind[0]):
        raise Refused(
            f"the result is {describe(result)}, which NumPy will not store in {describe(target)}; "
            "write x = x + ..., which makes a new array"
        )
    if len(result.shape) > len(target.shape):
        raise Refused(f"the result is {describe(result)}, and does not fit in {describe(target)}")
    arrays.require_writable(out, target)
    assign(out, target, result)
