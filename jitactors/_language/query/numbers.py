"""A kernel's arithmetic, in forms that suit vectors."""

import functools
import math

from .. import integers, operators, scalars
from ..emitter import Emitter, operand
from ..types import (
    LEAST,
    MOST,
    Integer,
    Scalar,
    Value,
    bounds,
    common_kind,
    fits,
    is_integer,
    is_number,
    kind_of,
    limits,
)
from .block import RowBlock

BY_ZERO = integers.BY_ZERO  # which gives a null
_OF_BOOLS = "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "minimum", "maximum"
# These take a u64 as an int. Any other keeps it as it is, unless it may meet a negative number.
_MAY_OVERFLOW = "add", "subtract", "negative", "left_shift", "multiply", "square", "power"
_CHECKED = "add", "subtract", "negative", "left_shift", "right_shift"
_EXACT = 1 << 52  # below this, the floor of a quotient of floats is exact


def _may_be_negative(value: Value) -> bool:
    return kind_of(value)[0] == "i" and bounds(value)[0] < 0


def compare(block: RowBlock, name: str, a: Value, b: Value) -> Value:
    """Compare exactly: where an integer `a` rounds to the float `b`, compare them as integers."""
    if not (is_integer(kind := kind_of(a)) and isinstance(b, Scalar) and b.kind[0] == "f"):
        return scalars.apply(block, name, a, b)
    apply, b = functools.partial(scalars.apply, block), scalars.cast(block, b, "f64")
    whole = _truncated(block, b, kind)
    is_beyond = apply("greater", b, math.nextafter(limits(kind)[1], 0))
    if_beyond = name in ("less", "less_equal", "not_equal")
    exactly = scalars.where(block, is_beyond, if_beyond, apply(name, a, whole))
    return scalars.where(block, apply("equal", a, b), exactly, apply(name, a, b))


def _truncated(block: RowBlock, value: Scalar, kind: str) -> Scalar:
    """Convert a float to an integer. A lane that is out of range gets any value."""
    whole = block.convert("fptoui" if kind == "u64" else "fptosi", value, "i64")
    return Scalar(kind, block.let(f"freeze i64 {whole.ir}"))


def alike(block: RowBlock, name: str, *values: Value) -> tuple[Value, ...]:
    """Make ints of the integers and bools that an operation must take as such."""
    kind = common_kind(*values)
    if kind == "u64" and name not in _MAY_OVERFLOW and not any(map(_may_be_negative, values)):
        return tuple([scalars.cast(block, each, kind) for each in values])
    is_int = is_integer(kind) or (kind == "bool" and name not in (*_OF_BOOLS, "where"))
    return tuple([scalars.as_int(block, each) for each in values]) if is_int else values


def apply(block: RowBlock, name: str, *values: Value) -> Value:
    if name == "divide":  # which makes floats of them, so it takes any u64
        values = tuple([e if kind_of(e) == "u64" else alike(block, name, e)[0] for e in values])
    else:
        values = alike(block, name, *values)
    if not is_integer(common_kind(*values)):
        return scalars.apply(block, name, *values)
    a, b = values[0], values[-1]
    if name in ("divide", "floor_divide", "remainder", "fmod"):
        is_usual = b != 0 if is_number(b) else block.test("ne", b, 0)
        block.require(is_usual, *BY_ZERO)
    match name:
        case "multiply" | "square":
            return _product(block, a, b)
        case "floor_divide" | "remainder":
            return _divided(block, name, a, b)
        case "power":
            return _power(block, a, b)
        case "abs" if kind_of(a) == "i64":
            block.require(block.compare("ne", a, LEAST), *integers.OVERFLOW)
        case _ if name in _CHECKED and common_kind(*values) == "i64":
            return operators.operate(block, name, *values)
    return scalars.as_item(block, scalars.apply(block, name, *values))


def _product(block: RowBlock, a: Integer, b: Integer) -> Integer:
    """Multiply, and find an overflow by the distance from the product of floats.

    No processor has an instruction that checks the products of a vector.
    """
    corners = [x * y for x in bounds(a) for y in bounds(b)]
    if all(fits(each, "i64") for each in corners):
        return integers.arithmetic(block, "mul", a, b)
    product, apply = block.op("mul", a, b), functools.partial(scalars.apply, block)
    rough = apply("multiply", scalars.cast(block, a, "f64"), b)
    error = apply("abs", apply("subtract", rough, product))
    block.require(apply("less", error, 2.0**63), *integers.OVERFLOW)
    return product


def _divided(block: RowBlock, name: str, a: Value, b: Value) -> Value:
    """Divide by way of floats, but for the few lanes that are too large for them."""
    kind = common_kind(a, b)
    if kind == "i64" and is_number(b) and b > 0 and b.bit_count() == 1:
        return integers.divide(block, a, b, gives_remainder=name == "remainder")

    def one(out: Emitter, *values: Scalar) -> Scalar:
        return scalars.apply(out, "floor_divide", *[Scalar(kind, each.ir) for each in values])

    x, y = (scalars.cast(block, each, kind) for each in (a, b))
    size = scalars.apply(block, "bitwise_or", *[scalars.apply(block, "abs", e) for e in (x, y)])
    is_large = block.test("uge", size, _EXACT)
    rough = scalars.apply(block, "floor", scalars.apply(block, "divide", x, y))
    small = _truncated(block, rough, "i64")
    result = block.select(is_large, block.each_lane(f"divide.{kind}", one, is_large, x, y), small)
    if name == "remainder":
        result = block.op("sub", x, block.op("mul", result, y))
    elif kind == "i64":
        is_usual = block.any(block.compare("ne", a, LEAST), block.compare("ne", b, -1))
        block.require(is_usual, *integers.OVERFLOW)
    return scalars.as_item(block, Scalar(kind, operand(result)))


def _power(block: RowBlock, base: Integer, exponent: Integer) -> Value:
    """Raise to a power by squaring. Past the 63rd only 0, 1 and -1 fit, so seven bits do."""
    if bounds(exponent)[1] < 0:
        return scalars.apply(block, "power", scalars.cast(block, base, "f64"), exponent)
    message = "an int to a negative power would be a float; write (1.0 * base) ** n"
    block.require(integers.within(block, exponent, 0, MOST), "ValueError", message)
    result: Integer = 1
    for bits in (-64, 32, 16, 8, 4, 2, 1):  # the first stands for all the higher ones too
        is_set = exponent & bits if isinstance(exponent, int) else block.op("and", exponent, bits)
        factor = block.select(block.compare("ne", is_set, 0), base, 1)
        result = _product(block, _product(block, result, result), factor)
    return result
