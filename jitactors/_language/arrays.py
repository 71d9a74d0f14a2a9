"""Arrays: their memory, their items, and views of them."""

import functools
from collections.abc import Sequence

import attrs

from .._protocol import kernels
from . import integers, scalars
from .emitter import LIKELY, Emitter, operand
from .types import (
    CONSTANT,
    HEAP,
    IR_TYPES,
    MOST,
    Array,
    Integer,
    Refused,
    Scalar,
    Value,
    arrays_in,
    describe,
    fits,
    is_array,
    is_integer,
    is_scalar,
    is_weak,
    kind_of,
    rank,
    size_of,
)

MOST_AXES = 32
_ALIGNMENT = 64  # of new arrays, which is that of the widest vectors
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
    return "i8" if kind == "bool" else IR_TYPES[kind]


def packed_strides(out: Emitter, shape: Sequence[Integer]) -> tuple[Integer, ...]:
    """Those of a C-contiguous array that exists, so that no product overflows."""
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
    function = out.declare(kernels.ALLOCATE, "declare noalias ptr @(ptr, i64, i1) nounwind")
    block = out.let(
        f"call ptr {function}(ptr %.call, i64 {operand(needed)}, i1 {operand(is_zeroed)})"
    )
    message = "cannot allocate {} bytes: they pass the kernel's memory_limit, or the system's"
    out.require(
        Scalar("bool", out.let(f"icmp ne ptr {block}, null")), "MemoryError", message, needed
    )
    start = out.let(f"getelementptr i8, ptr {block}, i64 {kernels.BLOCK_OVERHEAD - 1}")
    data = out.let(f"call ptr @llvm.ptrmask.p0.i64(ptr {start}, i64 {-_ALIGNMENT})")
    out.temporaries.append(array := Array(kind, block, data, lengths, strides, frozenset([HEAP])))
    return array


def _checked_length(out: Emitter, length: Integer) -> Integer:
    is_valid = integers.compare(out, "sge", length, 0)
    out.require(is_valid, "ValueError", "negative dimensions are not allowed")
    if isinstance(length, Scalar):
        return Scalar("i64", length.ir, True, max(length.low, 0), max(length.high, 0))
    return max(length, 0)


def _check_size(out: Emitter, kind: str, lengths: Sequence[Integer]) -> None:
    """As in NumPy, a length of zero does not excuse the others."""
    total: Integer = size_of(kind)
    for length in lengths:
        factor = integers.extreme(out, "max", length, 1)
        if integers.bounds(total)[1] * integers.bounds(factor)[1] <= MOST:
            total = integers.arithmetic(out, "mul", total, factor)
        else:
            is_exact = integers.with_overflow(out, "mul", total, factor, name := out.name())
            out.require(is_exact, "ValueError", "array is too big")
            total = integers.length(name)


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
    if offset == 0:
        return data or array.data
    return out.let(
        f"getelementptr {stored_type(array.kind)}, ptr {data or array.data}, i64 {operand(offset)}"
    )


def moved(out: Emitter, array: Array, data: str, index: Integer, stride: Integer) -> str:
    """The address that lies `index` strides on from `data`."""
    is_plain = stride == 1 or index == 0
    return address(
        out, array, index if is_plain else integers.wrapping(out, "mul", index, stride), data
    )


def load(out: Emitter, kind: str, at: str) -> Scalar:
    item = out.let(f"load {stored_type(kind)}, ptr {at}")
    return Scalar(kind, out.let(f"icmp ne i8 {item}, 0") if kind == "bool" else item)


def store(out: Emitter, kind: str, at: str, value: Value) -> None:
    item = scalars.cast(out, value, kind).ir
    item = out.let(f"zext i1 {item} to i8") if kind == "bool" else item
    out.do(f"store {stored_type(kind)} {item}, ptr {at}")


def as_item(out: Emitter, value: Value) -> Value:
    """In a kernel, an integer that comes out of an array is an int, unless it is an np.uint64."""
    is_int = out.unit.is_kernel and is_integer(value.kind) and value.kind != "u64"
    return scalars.as_int(out, value) if is_int else value


def fitted(out: Emitter, value: Value, kind: str) -> Scalar:
    """A number as an item. One that an integer cannot hold raises, as when NumPy assigns it."""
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
        is_other = Scalar("bool", out.let(f"icmp ne ptr {array.owner}, {owner_of(owner)}"))
        out.require(is_other, "ValueError", "assignment destination is read-only")


def owner_of(argument: int) -> str:
    return f"inttoptr (i64 {argument} to ptr)"


# Indices


def as_index(out: Emitter, value: Value) -> Integer:
    if is_array(value):
        raise Refused(f"indexing by {describe(value)} is numba's job; write a loop over its items")
    if not is_scalar(value) or rank(kind_of(value)) > 1:
        how = (
            "write int(...), or divide with //"
            if out.unit.is_kernel
            else 'give it as "i64" in `types`'
        )
        advice = f"; {how}" * is_scalar(value)
        raise Refused(f"expected an int, not {describe(value)}{advice}")
    index: Integer = scalars.as_int(out, value)
    return index


def checked_index(out: Emitter, index: Integer, length: Integer, axis: int) -> Integer:
    """Its place from the start. The usual case costs one comparison."""
    (low, high), limit = integers.bounds(index), integers.limit(index)
    is_below = high < integers.bounds(length)[0] or (
        limit and limit[0] == operand(length) and limit[1] < 0
    )
    if low >= 0 and is_below:
        return index

    def is_within(each: Integer, length: Integer) -> Value:
        return integers.compare(out, "ult", each, length)

    def required(place: Integer) -> Scalar:
        if not (out.assumptions and high < 0 and out.assumptions.holds(is_within, place, length)):
            message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
            out.require(is_within(place, length), "IndexError", message, index, length)
        return integers.length(operand(place))

    def from_the_end() -> Scalar:
        if high < 0:
            return required(integers.arithmetic(out, "add", index, length))
        return required(integers.wrapping(out, "add", index, length))

    if high < 0:
        return from_the_end()
    if out.assumptions and out.assumptions.holds(is_within, index, length):
        return index
    if low >= 0:
        return required(index)
    usual = integers.length(operand(index))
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
            strides.append(stride if step == 1 else integers.wrapping(out, "mul", stride, step))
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
        raise Refused(
            f"too many indices for {describe(array)}: it has {len(array.shape)}, not {given}"
        )
    at = keys.index(...) if ... in keys else len(keys)
    return *keys[:at], *[slice(None)] * (len(array.shape) - given), *keys[at + 1 :]


def _sliced(out: Emitter, key: slice, length: Integer) -> tuple[Integer, Integer, Integer]:
    """Its start, its count and its step."""
    if key == slice(None):
        return 0, length, 1
    step = 1 if key.step is None else as_index(out, key.step)
    out.require(integers.compare(out, "ne", step, 0), "ValueError", "slice step cannot be zero")
    falls = integers.compare(out, "slt", step, 0)
    lowest = integers.select(out, falls, -1, 0)
    highest = integers.arithmetic(out, "add", length, lowest)

    def end(given: Value, rising: Integer, falling: Integer) -> Integer:
        if given is None:
            return integers.select(out, falls, falling, rising)
        index = as_index(out, given)
        shift = integers.select(out, integers.compare(out, "slt", index, 0), length, 0)
        place = integers.arithmetic(out, "add", index, shift, is_safe=True)
        return integers.extreme(out, "min", integers.extreme(out, "max", place, lowest), highest)

    start, stop = end(key.start, lowest, highest), end(key.stop, highest, lowest)
    return start, count_of_range(out, start, stop, step), step


def count_of_range(out: Emitter, start: Integer, stop: Integer, step: Integer) -> Integer:
    """A count that no loop could reach may be too low. The step must not be zero."""
    if all(isinstance(each, int) for each in (start, stop, step)):
        return min(max(-((start - stop) // (step or 1)), 0), MOST)  # type: ignore[operator]
    rises = integers.compare(out, "sgt", step, 0)
    low, high = integers.select(out, rises, start, stop), integers.select(out, rises, stop, start)
    top = integers.extreme(out, "max", high, low)
    if step in (1, -1) and integers.bounds(low)[0] >= 0:
        return _checked_length(
            out, integers.extreme(out, "max", integers.arithmetic(out, "sub", top, low, True), 0)
        )
    count = integers.wrapping(out, "sub", top, low)
    if step not in (1, -1):
        size = integers.select(out, rises, step, integers.wrapping(out, "sub", 0, step))
        before_last = integers.wrapping(out, "udiv", integers.wrapping(out, "sub", count, 1), size)
        more = integers.wrapping(out, "add", before_last, 1)
        count = integers.length(
            operand(integers.select(out, integers.compare(out, "eq", top, low), 0, more))
        )
    return integers.length(out.let(f"call i64 @llvm.umin.i64(i64 {count.ir}, i64 {MOST})"))


def item_or_view(out: Emitter, view: Array) -> Value:
    return view if view.shape else as_item(out, load(out, view.kind, view.data))


def row(out: Emitter, array: Array, index: Integer) -> Value:
    """`array[index]`, for an index that is known to be within it."""
    data = moved(out, array, array.data, index, array.strides[0])
    return item_or_view(
        out, attrs.evolve(array, data=data, shape=array.shape[1:], strides=array.strides[1:])
    )
