"""The values of the language, their types, and NumPy 2's rules for mixing those."""

import ast
import ctypes
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import attrs

INTEGERS = [f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)]
READ_AS_INT = INTEGERS[:-1]  # in a kernel. An np.uint64 stays one
# A kind is a NumPy dtype, spelt as in a signature.
IR_TYPES = {
    "bool": "i1",
    **{kind: "i" + kind[1:] for kind in INTEGERS},
    "f32": "float",
    "f64": "double",
    "c128": "{ double, double }",
}
LEAST, MOST = -(1 << 63), (1 << 63) - 1
# An array's owner is a block of the heap, or else a small number: this, or an argument's from 1.
CONSTANT, HEAP = 0, -1
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
KINDS_OF_NUMBERS = {bool: "bool", int: "i64", float: "f64", complex: "c128"}
_PYTHON_NAMES = {kind: each.__name__ for each, kind in KINDS_OF_NUMBERS.items()}


class Refused(Exception):
    """A mistake in the part of the source that is being translated."""

    node: ast.AST | None = None


@attrs.define(eq=False)
class Scalar:
    """A number in the IR. One of Python's is *weak*: it takes the type of what it meets."""

    kind: str
    ir: str
    is_weak: bool = False
    # What is known of an int, so that checks can be left out.
    low: int = LEAST
    high: int = MOST
    limit: tuple[str, int] | None = None  # it is at most this value plus this number
    fits_f32: bool = False  # a weak float that is one of some constants which an f32 holds


Integer = Scalar | int


def python_int(
    ir: str, low: int = LEAST, high: int = MOST, limit: tuple[str, int] | None = None
) -> Scalar:
    return Scalar("i64", ir, True, low, high, limit)


def bounds(value: Integer) -> tuple[int, int]:
    return (value.low, value.high) if isinstance(value, Scalar) else (value, value)


@attrs.define(eq=False)
class Array:
    """A view of memory. Strides are in items."""

    kind: str
    owner: str
    data: str
    shape: tuple[Integer, ...]
    strides: tuple[Integer, ...]
    origins: frozenset[int]  # the owners that it may have
    is_bytes: bool = False


@attrs.define(eq=False)
class Fused:
    """An array expression that has no memory yet. `compute` makes an item of its operands'."""

    kind: str
    shape: tuple[Integer, ...]
    compute: Callable[..., "Value"]
    operands: tuple["Value", ...]


@attrs.frozen
class Builtin:
    """A function, type or module that the language knows, as "len", "np.exp" or "math"."""

    name: str


@attrs.frozen
class Static:
    """The type of a value that is known in full while translating, such as None or a function."""

    value: Any


@attrs.frozen
class ScalarType:
    """The type of a Scalar, whose fields these are."""

    kind: str
    is_weak: bool = False
    fits_f32: bool = False


INT = ScalarType("i64", True)


@attrs.frozen
class ArrayType:
    """The type of an Array. `is_packed` says that the last stride is 1."""

    kind: str
    ndim: int
    is_packed: bool
    origins: frozenset[int] = frozenset()
    is_bytes: bool = False


# A Scalar, Array or Fused; a Python number; a tuple of values; or anything that is Static.
Value = Any
Type = ScalarType | ArrayType | Static | tuple["Type", ...]


def is_number(value: Value) -> bool:
    return type(value) in KINDS_OF_NUMBERS


def is_scalar(value: Value) -> bool:
    return type(value) is Scalar or type(value) in KINDS_OF_NUMBERS


def is_array(value: Value) -> bool:
    return type(value) in (Array, Fused)


def is_numeric(value: Value) -> bool:
    return is_scalar(value) or is_array(value)


def is_bytes(value: Value) -> bool:
    return getattr(value, "is_bytes", False)


def is_weak(value: Value) -> bool:
    return getattr(value, "is_weak", is_number(value))


def kind_of(value: Value) -> str:
    if kind := KINDS_OF_NUMBERS.get(type(value)) or getattr(value, "kind", None):
        return kind
    raise Refused(f"expected a number or an array, not {describe(value)}")


def is_integer(kind: str) -> bool:
    return kind[0] in "iu"


def size_of(kind: str) -> int:
    return 1 if kind == "bool" else int(kind[1:]) // 8


@functools.cache
def limits(kind: str) -> tuple[int, int]:
    if kind == "bool":
        return 0, 1
    count = 1 << int(kind[1:])
    return (0, count - 1) if kind[0] == "u" else (-count // 2, count // 2 - 1)


def extremes(kind: str) -> tuple[float, float]:
    return (-math.inf, math.inf) if kind[0] == "f" else limits(kind)


def numpy_name(kind: str) -> str:
    return {"b": "b", "i": "int", "u": "uint", "f": "float", "c": "complex"}[kind[0]] + kind[1:]


def fits(number: int, kind: str) -> bool:
    low, high = limits(kind)
    return low <= number <= high


def rank(kind: str) -> int:
    """0 for bools, 1 for integers, 2 for floats and 3 for complex numbers."""
    return _RANKS[kind[0]]


def _promoted(one: str, other: str) -> str:
    low, high = sorted((one, other), key=lambda each: (rank(each), size_of(each), each[0] == "i"))
    if low[0] == high[0] or low == "bool" or high == "c128":
        return high
    if high[0] == "f":
        return high if size_of(low) < 4 else "f64"
    signed, unsigned = sorted((low, high))
    bits = 8 * max(size_of(signed), 2 * size_of(unsigned))
    return "f64" if bits > 64 else f"i{bits}"


def common_kind(*values: Value) -> str:
    """The kind that NumPy would work in. ScalarTypes do as values too."""
    strong = functools.reduce(_promoted, [kind_of(e) for e in values if not is_weak(e)], "bool")
    weak = max([kind_of(e) for e in values if is_weak(e)], key=rank, default="bool")
    if (strong, weak) == ("f32", "c128"):
        raise Refused("f32 and complex would give complex64; make the f32 an f64")
    return weak if rank(weak) > rank(strong) else strong


def type_of(value: Value) -> Type:
    if isinstance(value, Scalar):
        return ScalarType(value.kind, value.is_weak, value.fits_f32)
    if isinstance(value, Array):
        is_packed = value.strides[-1] == 1
        return ArrayType(value.kind, len(value.shape), is_packed, value.origins, value.is_bytes)
    if is_number(value):
        is_float = type(value) is float
        fits_f32 = is_float and (math.isnan(value) or ctypes.c_float(value).value == value)
        return ScalarType(kind_of(value), True, fits_f32)
    return tuple(map(type_of, value)) if isinstance(value, tuple) else Static(value)


def joined(one: Type, other: Type) -> Type | None:
    """The type that holds values of both, if there is one."""
    match one, other:
        case _ if one == other:
            return one
        case ScalarType() as a, ScalarType() as b:
            return _joined_scalars(*sorted((a, b), key=is_weak))
        case ArrayType() as a, ArrayType() as b:
            if (a.kind, a.ndim, a.is_bytes) == (b.kind, b.ndim, b.is_bytes):
                is_packed, origins = a.is_packed and b.is_packed, a.origins | b.origins
                return attrs.evolve(a, is_packed=is_packed, origins=origins)
        case tuple() as a, tuple() as b if len(a) == len(b):
            fields = [each for each in map(joined, a, b) if each is not None]
            return tuple(fields) if len(fields) == len(a) else None
    return None


def _joined_scalars(one: ScalarType, other: ScalarType) -> ScalarType:
    """Join two types. A weak one comes second, and wins where NumPy's rule could lose its value."""
    if one.is_weak or not other.is_weak:
        return ScalarType(common_kind(one, other), one.is_weak)
    is_narrow = one.kind != "u64" and size_of(one.kind) < 8 and rank(one.kind) <= rank(other.kind)
    if is_narrow and not (other.kind == "bool" or (one.kind == "f32" and other.fits_f32)):
        return ScalarType(other.kind, True)
    return ScalarType(common_kind(one, other))


def arrays_in(value: Value) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from arrays_in(each)


def describe(value: Value) -> str:
    """A value's type, or a Type, for a message."""
    match value:
        case Array() | Fused() | ArrayType():
            ndim = value.ndim if isinstance(value, ArrayType) else len(value.shape)
            return "bytes" if is_bytes(value) else f"{value.kind}[{', '.join(':' * ndim)}]"
        case Scalar() | ScalarType():
            return _PYTHON_NAMES[value.kind] if value.is_weak else value.kind
        case tuple():
            return f"({', '.join(map(describe, value))})"
        case Static():
            return describe(value.value)
    return "None" if value is None else getattr(value, "name", type(value).__name__)
