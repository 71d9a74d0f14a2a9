"""Python's ints, in 64 bits. Each has bounds, so that a check which cannot fail is left out."""

import operator

from .emitter import LIKELY, Emitter, constant, operand, typed
from .types import LEAST, MOST, Integer, Scalar, Value, bounds, limits, numpy_name, python_int

OVERFLOW = "OverflowError", "an int does not fit in 64 bits; use a float, or np.uint64 to wrap"
BY_ZERO = "ZeroDivisionError", "division by zero"
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def limit(value: Integer, change: int = 0) -> tuple[str, int] | None:
    """A value and a number whose sum this is at most, once `change` is added to it."""
    if not isinstance(value, Scalar):
        return None
    name, offset = value.limit or (value.ir, 0)
    return name, offset + change


def arithmetic(out: Emitter, opcode: str, a: Integer, b: Integer, is_safe: bool = False) -> Integer:
    """An "add", "sub" or "mul" that raises on overflow, unless it is known that it `is_safe`."""
    corners = [_ARITHMETIC[opcode](x, y) for x in bounds(a) for y in bounds(b)]
    low, high, identity = min(corners), max(corners), int(opcode == "mul")
    is_safe |= low >= LEAST and high <= MOST
    if low == high and is_safe:
        return int(low)
    if b == identity or (a == identity and opcode != "sub"):
        return a if b == identity else b
    if out.assumptions.arithmetic(opcode, a, b, name := out.name(), is_safe) or is_safe:
        out.do(f"{name} = {opcode} nsw i64 {operand(a)}, {operand(b)}")
    else:
        out.require(with_overflow(out, opcode, a, b, name), *OVERFLOW)
    is_moved = opcode != "mul" and isinstance(b, int)
    moved = limit(a, _ARITHMETIC[opcode](0, b)) if is_moved else None
    return python_int(name, min(max(low, LEAST), MOST), max(min(high, MOST), LEAST), moved)


def with_overflow(out: Emitter, opcode: str, a: Integer, b: Integer, name: str) -> Value:
    """Give the result this name, and return whether it is exact."""
    pair = out.call("{ i64, i1 }", f"llvm.s{opcode}.with.overflow.i64", a, b)
    out.do(f"{name} = extractvalue {typed(pair)}, 0")
    return out.negated(out.member(pair, 1, "bool"))


def within(out: Emitter, value: Integer, low: int, high: int) -> Value:
    """Whether an int lies between these, or is one of them."""

    def test(each: Integer) -> Value:
        return out.all(out.compare("sge", each, low), out.compare("sle", each, high))

    is_known = low <= bounds(value)[0] and bounds(value)[1] <= high
    return is_known or out.assumptions.holds(test, value) or test(value)


def require_fits(out: Emitter, value: Integer, kind: str) -> None:
    low, high = limits(kind)
    message = f"Python integer {{}} out of bounds for {numpy_name(kind)}"
    out.require(within(out, value, low, min(high, MOST)), "OverflowError", message, value)


def require_divisor(out: Emitter, divisor: Integer) -> Integer:
    """Raise if a divisor is zero. Return it, with what is then known of it."""
    low, high = bounds(divisor)
    is_positive = high > 0 and out.assumptions.holds(lambda e: out.compare("sgt", e, 0), divisor)
    if not is_positive:
        out.require(out.compare("ne", divisor, 0), *BY_ZERO)
    if isinstance(divisor, Scalar) and high > 0 and (is_positive or low == 0):
        return python_int(divisor.ir, max(low, 1), high, divisor.limit)
    return divisor if divisor != 0 else 1


def divide(out: Emitter, a: Integer, b: Integer, gives_remainder: bool) -> Integer:
    """Python's `//` or `%`."""
    b = require_divisor(out, b)
    (low, high), (least, most) = bounds(a), bounds(b)
    if isinstance(b, int) and b > 0 and b.bit_count() == 1:
        arguments = ("and", a, b - 1) if gives_remainder else ("ashr", a, b.bit_length() - 1)
        result = out.op(*arguments)
    elif low >= 0 and least > 0:
        result = out.op("urem" if gives_remainder else "udiv", a, b)
    else:
        result = _rounded_down(out, a, b, gives_remainder)
    if least > 0 and gives_remainder:
        return python_int(result.ir, 0, most - 1, limit(b, -1))
    if least > 0:
        return python_int(result.ir, min(low // least, 0), max(high // least, 0))
    return result


def _rounded_down(out: Emitter, a: Integer, b: Integer, gives_remainder: bool) -> Scalar:
    """Divide ints of any sign. The processor rounds towards zero, and traps on LEAST / -1."""
    is_usual = out.compare("ne", b, -1)
    if gives_remainder:
        b = out.select(is_usual, b, 1)
    else:
        out.require(out.any(is_usual, out.compare("ne", a, LEAST)), *OVERFLOW)
    rest = out.op("srem", a, b)
    if bounds(b)[0] > 0:
        is_high = out.compare("slt", rest, 0)
    else:
        is_opposite = out.compare("slt", out.op("xor", rest, b), 0)
        is_high = out.all(is_opposite, out.compare("ne", rest, 0))
    if gives_remainder:
        return out.op("add", rest, out.select(is_high, b, 0))
    return out.op("sub", out.op("sdiv", a, b), out.select(is_high, 1, 0))


def shift(out: Emitter, a: Integer, count: Integer, is_left: bool) -> Integer:
    out.require(within(out, count, 0, MOST), "ValueError", "negative shift count")
    if is_left and isinstance(count, int) and 0 <= count < 63:
        return arithmetic(out, "mul", a, 1 << count)
    capped = out.extreme("min", out.extreme("max", count, 0), 63)
    if not is_left:
        corners = [x >> y for x in bounds(a) for y in bounds(capped)]
        return python_int(out.op("ashr", a, capped).ir, min(corners), max(corners))
    result = out.op("shl", a, capped)
    is_exact = out.compare("eq", out.op("ashr", result, capped), a)
    is_near = out.any(out.compare("slt", count, 64), out.compare("eq", a, 0))
    out.require(out.all(is_exact, is_near), *OVERFLOW)
    return result


def bitwise(out: Emitter, opcode: str, a: Integer, b: Integer) -> Scalar:
    result = out.op(opcode, a, b)
    highs = [bounds(each)[1] for each in (a, b) if bounds(each)[0] >= 0]
    if opcode == "and" and highs:
        result.low, result.high = 0, min(highs)
    elif len(highs) == 2:
        result.low, result.high = 0, (1 << max(highs).bit_length()) - 1
    return result


def of_float(out: Emitter, value: Scalar) -> Scalar:
    """Python's `int` of an f64."""

    def compared(predicate: str, a: str, b: float) -> Scalar:
        return out.condition(f"fcmp {predicate} double {a}, {constant(b, 'f64')}")

    def check() -> None:
        is_number, is_least = compared("ord", value.ir, 0), compared("oeq", value.ir, LEAST)
        out.require(is_number, "ValueError", "cannot convert float NaN to integer")
        out.require(is_least, "OverflowError", "a float is too large for a 64-bit int")

    size = out.let(f"call double @llvm.fabs.f64(double {value.ir})")
    out.either(compared("olt", size, -LEAST), lambda: None, check, LIKELY)
    return python_int(out.convert("fptosi", value, "i64").ir)
