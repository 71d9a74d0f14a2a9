"""Arrays: their memory, their items, and views of them."""

import functools
from collections.abc import Sequence

import attrs

from .._protocol import kernels
from . import integers, scalars
from .emitter import CALL, LIKELY, Emitter, operand
from .types import (
    CONSTANT,
    HEAP,
    MOST,
    Array,
    Integer,
    Refused,
    Scalar,
    Value,
    arrays_in,
    bounds,
    describe,
    fits,
    is_array,
    is_integer,
    is_scalar,
    is_weak,
    kind_of,
    python_int,
    rank,
    size_of,
)

MOST_AXES = 32
_ALIGNMENT = 64  # of new arrays, which is that of the widest vectors
_FOR_AN_INDEX = {
    True: "; write int(...), or divide with //",
    False: '; give it as "i64" in `types`',
}
_COUNTING = f"""define internal void @(ptr %call, ptr %owner, i64 %change) alwaysinline {{
  %is.block = icmp ugt ptr %owner, inttoptr (i64 {kernels.MOST_ARGUMENTS} to ptr)
  br i1 %is.block, label %count, label %done
count:
  %old = load i64, ptr %owner
  %new = add i64 %old, %change
  store i64 %new, ptr %owner
  %is.last = icmp eq i64 %new, 0
  br i1 %is.last, label %free, label %done
free:
  call void @{kernels.FREE}(ptr %call, ptr %owner)
  br label %done
done:
  ret void
}}"""


def stored_type(kind: str) -> str:
    return "i8" if kind == "bool" else kind


def packed_strides(out: Emitter, shape: Sequence[Integer]) -> tuple[Integer, ...]:
    """The strides of a C-contiguous array. It exists, so no product overflows."""
    strides: list[Integer] = [1]
    for length in shape[:0:-1]:
        strides.insert(0, integers.arithmetic(out, "mul", strides[0], length, is_safe=True))
    return tuple(strides)


def size(out: Emitter, shape: Sequence[Integer]) -> Integer:
    return functools.reduce(functools.partial(integers.arithmetic, out, "mul"), shape)


def constant(out: Emitter, kind: str, shape: tuple[int, ...], data: bytes) -> Array:
    strides, origins = packed_strides(out, shape), frozenset([CONSTANT])
    return Array(kind, "null", out.unit.data(data), shape, strides, origins)


# Memory. A variable holds a reference to its array's block, and a statement to its temporaries.


def allocate(out: Emitter, kind: str, shape: Sequence[Integer], is_zeroed: bool = False) -> Array:
    if not 0 < len(shape) <= MOST_AXES:
        raise Refused(f"an array has 1 to {MOST_AXES} dimensions, not {len(shape)}")
    lengths = tuple(_checked_length(out, each) for each in shape)
    _check_size(out, kind, lengths)
    strides = packed_strides(out, lengths)
    count = integers.arithmetic(out, "mul", lengths[0], strides[0], is_safe=True)
    needed = integers.arithmetic(out, "mul", count, size_of(kind), is_safe=True)
    block = out.call("noalias ptr", kernels.ALLOCATE, CALL, needed, is_zeroed).ir
    message = "cannot allocate {} bytes: they pass the kernel's memory_limit, or the system's"
    out.require(out.condition(f"icmp ne ptr {block}, null"), "MemoryError", message, needed)
    start = out.offset(block, kernels.BLOCK_OVERHEAD - 1)
    data = out.let(f"call ptr @llvm.ptrmask.p0.i64(ptr {start}, i64 {-_ALIGNMENT})")
    out.temporaries.append(array := Array(kind, block, data, lengths, strides, frozenset([HEAP])))
    return array


def _checked_length(out: Emitter, length: Integer) -> Integer:
    out.require(out.compare("sge", length, 0), "ValueError", "negative dimensions are not allowed")
    if isinstance(length, Scalar):
        return python_int(length.ir, max(length.low, 0), max(length.high, 0))
    return max(length, 0)


def _check_size(out: Emitter, kind: str, lengths: Sequence[Integer]) -> None:
    """Raise if the bytes would overflow. As in NumPy, a length of zero is no excuse."""
    total: Integer = size_of(kind)
    for length in lengths:
        factor = out.extreme("max", length, 1)
        if bounds(total)[1] * bounds(factor)[1] <= MOST:
            total = integers.arithmetic(out, "mul", total, factor)
        else:
            is_exact = integers.with_overflow(out, "mul", total, factor, name := out.name())
            out.require(is_exact, "ValueError", "array is too big")
            total = python_int(name, 0)


def retain(out: Emitter, value: Value, change: int = 1) -> None:
    for array in arrays_in(value):
        if HEAP in array.origins:
            out.declare(kernels.FREE, "declare void @(ptr, ptr) nounwind")
            count = out.declare(".count", _COUNTING)
            out.do(f"call void {count}(ptr %.call, ptr {array.owner}, i64 {change})")


def release(out: Emitter, *values: Value) -> None:
    retain(out, values, -1)


# Items


def address(out: Emitter, array: Array, offset: Integer, data: str = "") -> str:
    return out.offset(data or array.data, offset, stored_type(array.kind))


def moved(out: Emitter, array: Array, data: str, index: Integer, stride: Integer) -> str:
    """The address that lies `index` strides on from `data`."""
    is_plain = stride == 1 or index == 0
    return address(out, array, index if is_plain else out.op("mul", index, stride), data)


def load(out: Emitter, kind: str, at: str) -> Scalar:
    return scalars.cast(out, out.load(stored_type(kind), at), kind)


def store(out: Emitter, kind: str, at: str, value: Value) -> None:
    item = out.convert("zext", scalars.cast(out, value, kind), stored_type(kind))
    out.store(item.kind, at, item)


def fitted(out: Emitter, value: Value, kind: str) -> Scalar:
    """Convert a number to an item. As in NumPy's assignment, one that does not fit raises."""
    if not is_integer(kind) or kind_of(value) == "c128" or (kind[0] == "u" and not is_weak(value)):
        return scalars.cast(out, value, kind)
    if isinstance(value, int) and not fits(value, kind):
        out.require(False, "OverflowError", f"Python integer {value} out of bounds for {kind}")
        value = 0
    elif kind_of(value)[0] == "f":
        value = integers.of_float(out, scalars.cast(out, value, "f64"))
    return scalars.cast(out, scalars.as_int(out, value), kind)


def require_writable(out: Emitter, array: Array) -> None:
    if array.is_bytes:
        raise Refused("bytes cannot be changed; pass a bytearray or an array of np.uint8")
    if CONSTANT in array.origins:
        raise Refused("a kernel's global array is a constant; pass it as an argument to change it")
    out.unit.written |= array.origins
    for owner in sorted(array.origins & out.unit.read_only):
        is_other = out.condition(f"icmp ne ptr {array.owner}, {owner_of(owner)}")
        out.require(is_other, "ValueError", "assignment destination is read-only")


def owner_of(argument: int) -> str:
    return f"inttoptr (i64 {argument} to ptr)"


# Indices


def as_index(out: Emitter, value: Value) -> Integer:
    if is_array(value):
        raise Refused(f"indexing by {describe(value)} is numba's job; write a loop over its items")
    if not is_scalar(value) or rank(kind_of(value)) > 1:
        advice = _FOR_AN_INDEX[out.unit.is_kernel] * is_scalar(value)
        raise Refused(f"expected an int, not {describe(value)}{advice}")
    index: Integer = scalars.as_int(out, value)
    return index


def checked_index(out: Emitter, index: Integer, length: Integer, axis: int) -> Integer:
    """Check an index, and count it from the start. The usual case costs one comparison."""
    (low, high), limit = bounds(index), integers.limit(index)
    is_limited = limit and limit[0] == operand(length) and limit[1] < 0
    if low >= 0 and (is_limited or high < bounds(length)[0]):
        return index
    is_within = functools.partial(out.test, "ult")

    def required(place: Integer) -> Scalar:
        if not (high < 0 and out.assumptions.holds(is_within, place, length)):
            message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
            out.require(is_within(place, length), "IndexError", message, index, length)
        return python_int(operand(place), 0)

    def from_the_end() -> Scalar:
        return required(out.op("add", index, length))

    if high < 0:
        return required(integers.arithmetic(out, "add", index, length))
    if out.assumptions.holds(is_within, index, length):
        return index
    if low >= 0:
        return required(index)
    usual = python_int(operand(index), 0)
    place: Scalar = out.either(is_within(index, length), lambda: usual, from_the_end, LIKELY)
    return place


def indexed(out: Emitter, array: Array, key: Value) -> Array:
    """The view that a subscript gives. It has no axes if that is an item."""
    keys = _with_every_axis(key if isinstance(key, tuple) else (key,), array)
    data, axis, shape, strides = array.data, 0, list[Integer](), list[Integer]()
    for each in keys:
        if each is None:
            shape.append(1)
            strides.append(1)
            continue
        length, stride = array.shape[axis], array.strides[axis]
        if isinstance(each, slice):
            start, count, step = _sliced(out, each, length)
            shape.append(count)
            strides.append(stride if step == 1 else out.op("mul", stride, step))
        elif is_scalar(each) and kind_of(each) == "bool":
            raise Refused("NumPy takes a bool as a mask, and not as an index; multiply it by 1")
        else:
            start = checked_index(out, as_index(out, each), length, axis)
        data, axis = moved(out, array, data, start, stride), axis + 1
    if len(shape) > MOST_AXES:
        raise Refused(f"an array has at most {MOST_AXES} dimensions")
    return attrs.evolve(array, data=data, shape=tuple(shape), strides=tuple(strides))


def _with_every_axis(keys: tuple[Value, ...], array: Array) -> tuple[Value, ...]:
    given = sum(each is not None and each is not ... for each in keys)
    if given > len(array.shape) or keys.count(...) > 1:
        counts = f"it has {len(array.shape)}, not {given}"
        raise Refused(f"too many indices for {describe(array)}: {counts}")
    at = keys.index(...) if ... in keys else len(keys)
    return *keys[:at], *[slice(None)] * (len(array.shape) - given), *keys[at + 1 :]


def _sliced(out: Emitter, key: slice, length: Integer) -> tuple[Integer, Integer, Integer]:
    """Return the start, the count and the step of a slice."""
    if key == slice(None):
        return 0, length, 1
    step = 1 if key.step is None else as_index(out, key.step)
    out.require(out.compare("ne", step, 0), "ValueError", "slice step cannot be zero")
    falls = out.compare("slt", step, 0)
    lowest = out.select(falls, -1, 0)
    highest = integers.arithmetic(out, "add", length, lowest)

    def end(given: Value, rising: Integer, falling: Integer) -> Value:
        if given is None:
            return out.select(falls, falling, rising)
        index = as_index(out, given)
        shift = out.select(out.compare("slt", index, 0), length, 0)
        place = integers.arithmetic(out, "add", index, shift, is_safe=True)
        return out.extreme("min", out.extreme("max", place, lowest), highest)

    start, stop = end(key.start, lowest, highest), end(key.stop, highest, lowest)
    return start, count_of_range(out, start, stop, step), step


def count_of_range(out: Emitter, start: Integer, stop: Integer, step: Integer) -> Integer:
    """The length of a range, whose step is not zero. One that no loop could reach may be low."""
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        return min(max(-((start - stop) // (step or 1)), 0), MOST)
    rises = out.compare("sgt", step, 0)
    low, high = out.select(rises, start, stop), out.select(rises, stop, start)
    top = out.extreme("max", high, low)
    if step in (1, -1) and bounds(low)[0] >= 0:
        return out.extreme("max", integers.arithmetic(out, "sub", top, low, is_safe=True), 0)
    count: Integer = out.op("sub", top, low)
    if step not in (1, -1):
        size = out.select(rises, step, out.op("sub", 0, step))
        more = out.op("add", out.op("udiv", out.op("sub", count, 1), size), 1)
        count = out.select(out.compare("eq", top, low), 0, more)
    return python_int(out.intrinsic("umin", count, MOST).ir, 0)


def item_or_view(out: Emitter, view: Array) -> Value:
    return view if view.shape else scalars.as_item(out, load(out, view.kind, view.data))


def row(out: Emitter, array: Array, index: Integer) -> Value:
    """`array[index]`, for an index that is known to be within it."""
    data = moved(out, array, array.data, index, array.strides[0])
    view = attrs.evolve(array, data=data, shape=array.shape[1:], strides=array.strides[1:])
    return item_or_view(out, view)
