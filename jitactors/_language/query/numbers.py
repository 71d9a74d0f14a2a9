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
    common_kind,
    fits,
    is_integer,
    is_number,
    kind_of,
    limits,
)
from .block import Block

BY_ZERO = "ZeroDivisionError"  # which gives a null
_OF_BOOLS = "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "minimum", "maximum"
# These take a u64 as an int. Any other keeps it as it is, unless it may meet a negative number.
_MAY_OVERFLOW = "add", "subtract", "negative", "left_shift", "multiply", "square", "power"
_CHECKED = "add", "subtract", "negative", "left_shift", "right_shift"
_EXACT = 1 << 52  # below this, the floor of a quotient of floats is exact


def _may_be_negative(value: Value) -> bool:
    return kind_of(value)[0] == "i" and integers.bounds(value)[0] < 0


def compare(block: Block, name: str, a: Value, b: Value) -> Value:
    """If `a` is an integer that rounds to the float `b`, they are compared as integers."""
    if not (is_integer(kind := kind_of(a)) and isinstance(b, Scalar) and b.kind[0] == "f"):
        return scalars.apply(block, name, a, b)
    apply, b = functools.partial(scalars.apply, block), scalars.cast(block, b, "f64")
    whole = _truncated(block, b, kind)
    is_beyond = apply("greater", b, math.nextafter(limits(kind)[1], 0))
    exactly = scalars.where(
        block, is_beyond, name in ("less", "less_equal", "not_equal"), apply(name, a, whole)
    )
    return scalars.where(block, apply("equal", a, b), exactly, apply(name, a, b))


def _truncated(block: Block, value: Scalar, kind: str) -> Scalar:
    """A lane that is out of range has any value."""
    whole = block.let(f"fpto{'u' if kind == 'u64' else 's'}i double {value.ir} to i64")
    return Scalar(kind, block.let(f"freeze i64 {whole}"))


def alike(block: Block, name: str, *values: Value) -> tuple[Value, ...]:
    """Make ints of the integers and bools that an operation must take as such."""
    kind = common_kind(*values)
    if kind == "u64" and name not in _MAY_OVERFLOW and not any(map(_may_be_negative, values)):
        return tuple([scalars.cast(block, each, kind) for each in values])
    is_int = is_integer(kind) or (kind == "bool" and name not in (*_OF_BOOLS, "where"))
    return tuple([scalars.as_int(block, each) for each in values]) if is_int else values


def settled(block: Block, value: Value) -> Value:
    """An integer as an int, unless it is a u64."""
    is_int = isinstance(value, Scalar) and is_integer(value.kind) and value.kind != "u64"
    return scalars.as_int(block, value) if is_int else value


def apply(block: Block, name: str, *values: Value) -> Value:
    if name == "divide":  # which makes floats of them, so it takes any u64
        values = tuple([e if kind_of(e) == "u64" else alike(block, name, e)[0] for e in values])
    else:
        values = alike(block, name, *values)
    if not is_integer(common_kind(*values)):
        return scalars.apply(block, name, *values)
    a, b = values[0], values[-1]
    if name in ("divide", "floor_divide", "remainder", "fmod"):
        is_usual = b != 0 if is_number(b) else block.test("ne", b, 0)
        block.require(is_usual, BY_ZERO, "")
    match name:
        case "multiply" | "square":
            return _product(block, a, b)
        case "floor_divide" | "remainder":
            return _divided(block, name, a, b)
        case "power":
            return _power(block, a, b)
        case "abs" if kind_of(a) == "i64":
            block.require(integers.compare(block, "ne", a, LEAST), *integers.OVERFLOW)
        case _ if name in _CHECKED and common_kind(*values) == "i64":
            return operators.operate(block, name, *values)
    return settled(block, scalars.apply(block, name, *values))


def _product(block: Block, a: Integer, b: Integer) -> Integer:
    """No processor checks a vector's products, but one that has wrapped is far from the floats'."""
    corners = [x * y for x in integers.bounds(a) for y in integers.bounds(b)]
    if all(fits(each, "i64") for each in corners):
        return integers.arithmetic(block, "mul", a, b)
    product, apply = block.op("mul", a, b), functools.partial(scalars.apply, block)
    rough = apply("multiply", scalars.cast(block, a, "f64"), b)
    block.require(
        apply("less", apply("abs", apply("subtract", rough, product)), 2.0**63), *integers.OVERFLOW
    )
    return product


def _divided(block: Block, name: str, a: Value, b: Value) -> Value:
    """By way of floats, but for the few lanes that are too large for them."""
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
    result = integers.select(
        block, is_large, block.each_lane(f"divide.{kind}", one, is_large, x, y), small
    )
    if name == "remainder":
        result = block.op("sub", x, block.op("mul", result, y))
    elif kind == "i64":
        is_usual = block.any(*[integers.compare(block, "ne", *e) for e in ((a, LEAST), (b, -1))])
        block.require(is_usual, *integers.OVERFLOW)
    return settled(block, Scalar(kind, operand(result)))


def _power(block: Block, base: Integer, exponent: Integer) -> Value:
    """By squaring. Past the 63rd power only 0, 1 and -1 fit, so only the lowest bit matters."""
    if integers.bounds(exponent)[1] < 0:
        return scalars.apply(block, "power", scalars.cast(block, base, "f64"), exponent)
    message = "an int to a negative power would be a float; write (1.0 * base) ** n"
    block.require(integers.within(block, exponent, 0, MOST), "ValueError", message)
    result: Integer = 1
    for bit in reversed(range(7)):
        result = _product(block, result, result)
        result = _product(
            block, result, integers.select(block, _has_bit(block, exponent, bit), base, 1)
        )
    return result


def _has_bit(block: Block, exponent: Integer, bit: int) -> Value:
    """The seventh stands for all the higher ones too."""
    mask = -64 if bit == 6 else 1 << bit
    if isinstance(exponent, int):
        return bool(exponent & mask)
    return block.test("ne", block.op("and", exponent, mask), 0)
