"""Python's ints, in 64 bits. Each has bounds, so that a check which cannot fail is left out."""

import operator

from .emitter import LIKELY, Emitter, constant, operand
from .types import LEAST, MOST, Integer, Scalar, Value, limits

OVERFLOW = "OverflowError", "an int does not fit in 64 bits; use a float, or np.uint64 to wrap"
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_COMPARISONS = {"slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge}


def bounds(value: Integer) -> tuple[int, int]:
    return (value.low, value.high) if isinstance(value, Scalar) else (value, value)


def limit(value: Integer, change: int = 0) -> tuple[str, int] | None:
    """A value and a number whose sum this is at most, once `change` is added to it."""
    if not isinstance(value, Scalar):
        return None
    name, offset = value.limit or (value.ir, 0)
    return name, offset + change


def length(ir: str) -> Scalar:
    return Scalar("i64", ir, True, 0)


def is_same(a: Integer, b: Integer) -> bool:
    return operand(a) == operand(b)


def compare(out: Emitter, predicate: str, a: Integer, b: Integer) -> Value:
    """A Python bool if their bounds settle it."""
    (low, high), (other_low, other_high) = bounds(a), bounds(b)
    if test := _COMPARISONS.get(predicate):
        if len(answers := {test(low, other_high), test(high, other_low)}) == 1:
            return answers.pop()
    elif predicate != "ult" and (high < other_low or other_high < low or is_same(a, b)):
        return (high >= other_low and other_high >= low) == (predicate == "eq")
    return Scalar("bool", out.let(f"icmp {predicate} i64 {operand(a)}, {operand(b)}"), True)


def both(out: Emitter, a: Value, b: Value, opcode: str = "and") -> Value:
    """The `and` or the `or` of two conditions."""
    for one, other in ((a, b), (b, a)):
        if isinstance(one, bool):
            return other if one == (opcode == "and") else one
    return Scalar("bool", out.let(f"{opcode} i1 {a.ir}, {b.ir}"), True)


def select(out: Emitter, condition: Value, a: Integer, b: Integer) -> Integer:
    if isinstance(condition, bool):
        return a if condition else b
    chosen = out.let(f"select i1 {condition.ir}, i64 {operand(a)}, i64 {operand(b)}")
    return Scalar("i64", chosen, True, min(bounds(a) + bounds(b)), max(bounds(a) + bounds(b)))


def extreme(out: Emitter, name: str, a: Integer, b: Integer) -> Integer:
    """The "min" or the "max"."""
    pick, pairs = min if name == "min" else max, list(zip(bounds(a), bounds(b), strict=True))
    if bounds(a)[1] <= bounds(b)[0] or bounds(b)[1] <= bounds(a)[0]:
        return pick(a, b, key=bounds)
    result = out.let(f"call i64 @llvm.s{name}.i64(i64 {operand(a)}, i64 {operand(b)})")
    return Scalar("i64", result, True, pick(pairs[0]), pick(pairs[1]))


def wrapping(out: Emitter, opcode: str, a: Integer, b: Integer) -> Scalar:
    return Scalar("i64", out.let(f"{opcode} i64 {operand(a)}, {operand(b)}"), True)


def arithmetic(out: Emitter, opcode: str, a: Integer, b: Integer, is_safe: bool = False) -> Integer:
    """An "add", "sub" or "mul" that raises on overflow, unless it is known that it `is_safe`."""
    corners = [_ARITHMETIC[opcode](x, y) for x in bounds(a) for y in bounds(b)]
    low, high, identity = min(corners), max(corners), int(opcode == "mul")
    is_safe |= low >= LEAST and high <= MOST
    if low == high and is_safe:
        return int(low)
    if b == identity or (a == identity and opcode != "sub"):
        return a if b == identity else b
    name, operands = out.name(), f"i64 {operand(a)}, {operand(b)}"
    if (out.assumptions and out.assumptions.arithmetic(opcode, a, b, name, is_safe)) or is_safe:
        out.do(f"{name} = {opcode} nsw {operands}")
    else:
        out.require(with_overflow(out, opcode, a, b, name), *OVERFLOW)
    is_moved = opcode != "mul" and isinstance(b, int)
    moved = limit(a, _ARITHMETIC[opcode](0, b)) if is_moved else None
    return Scalar("i64", name, True, min(max(low, LEAST), MOST), max(min(high, MOST), LEAST), moved)


def with_overflow(out: Emitter, opcode: str, a: Integer, b: Integer, name: str) -> Scalar:
    """Give the result this name, and return whether it is exact."""
    function = f"{{ i64, i1 }} @llvm.s{opcode}.with.overflow.i64"
    pair = out.let(f"call {function}(i64 {operand(a)}, i64 {operand(b)})")
    out.do(f"{name} = extractvalue {{ i64, i1 }} {pair}, 0")
    overflows = out.let(f"extractvalue {{ i64, i1 }} {pair}, 1")
    return Scalar("bool", out.let(f"xor i1 {overflows}, true"))


def within(out: Emitter, value: Integer, low: int, high: int) -> Value:
    """Whether it lies between these, or is one of them."""

    def test(each: Integer) -> Value:
        return both(out, compare(out, "sge", each, low), compare(out, "sle", each, high))

    is_known = low <= bounds(value)[0] and bounds(value)[1] <= high
    return is_known or bool(out.assumptions and out.assumptions.holds(test, value)) or test(value)


def require_fits(out: Emitter, value: Integer, kind: str) -> None:
    low, high = limits(kind)
    name = f"{'uint' if kind[0] == 'u' else 'int'}{kind[1:]}"
    message = f"Python integer {{}} out of bounds for {name}"
    out.require(within(out, value, low, min(high, MOST)), "OverflowError", message, value)


def require_divisor(out: Emitter, divisor: Integer) -> Integer:
    """Return it, with what is then known of it."""
    low, high = bounds(divisor)
    is_positive = (
        high > 0
        and out.assumptions
        and out.assumptions.holds(lambda each: compare(out, "sgt", each, 0), divisor)
    )
    if not is_positive:
        out.require(compare(out, "ne", divisor, 0), "ZeroDivisionError", "division by zero")
    if isinstance(divisor, Scalar) and high > 0 and (is_positive or low == 0):
        return Scalar("i64", divisor.ir, True, max(low, 1), high, divisor.limit)
    return divisor if divisor != 0 else 1


def divide(out: Emitter, a: Integer, b: Integer, gives_remainder: bool) -> Integer:
    """Python's `//` or `%`."""
    b = require_divisor(out, b)
    (low, high), (least, most) = bounds(a), bounds(b)
    if isinstance(b, int) and b > 0 and b.bit_count() == 1:
        arguments = ("and", a, b - 1) if gives_remainder else ("ashr", a, b.bit_length() - 1)
        result = wrapping(out, *arguments)
    elif low >= 0 and least > 0:
        result = wrapping(out, "urem" if gives_remainder else "udiv", a, b)
    else:
        result = _rounded_down(out, a, b, gives_remainder)
    if least > 0 and gives_remainder:
        return Scalar("i64", result.ir, True, 0, most - 1, limit(b, -1))
    if least > 0:
        return Scalar("i64", result.ir, True, min(low // least, 0), max(high // least, 0))
    return result


def _rounded_down(out: Emitter, a: Integer, b: Integer, gives_remainder: bool) -> Scalar:
    """The processor rounds towards zero, and traps on the least int over -1."""
    is_usual = compare(out, "ne", b, -1)
    if gives_remainder:
        b = select(out, is_usual, b, 1)
    else:
        out.require(both(out, is_usual, compare(out, "ne", a, LEAST), "or"), *OVERFLOW)
    rest = wrapping(out, "srem", a, b)
    if bounds(b)[0] > 0:
        is_high = compare(out, "slt", rest, 0)
    else:
        is_opposite = compare(out, "slt", wrapping(out, "xor", rest, b), 0)
        is_high = both(out, is_opposite, compare(out, "ne", rest, 0))
    if gives_remainder:
        return wrapping(out, "add", rest, select(out, is_high, b, 0))
    return wrapping(out, "sub", wrapping(out, "sdiv", a, b), select(out, is_high, 1, 0))


def shift(out: Emitter, a: Integer, count: Integer, is_left: bool) -> Integer:
    out.require(within(out, count, 0, MOST), "ValueError", "negative shift count")
    if is_left and isinstance(count, int) and 0 <= count < 63:
        return arithmetic(out, "mul", a, 1 << count)
    capped = extreme(out, "min", extreme(out, "max", count, 0), 63)
    if not is_left:
        corners = [x >> y for x in bounds(a) for y in bounds(capped)]
        return Scalar("i64", wrapping(out, "ashr", a, capped).ir, True, min(corners), max(corners))
    result = wrapping(out, "shl", a, capped)
    is_exact = compare(out, "eq", wrapping(out, "ashr", result, capped), a)
    is_near = both(out, compare(out, "slt", count, 64), compare(out, "eq", a, 0), "or")
    out.require(both(out, is_exact, is_near), *OVERFLOW)
    return result


def bitwise(out: Emitter, opcode: str, a: Integer, b: Integer) -> Scalar:
    result = wrapping(out, opcode, a, b)
    highs = [bounds(each)[1] for each in (a, b) if bounds(each)[0] >= 0]
    if opcode == "and" and highs:
        result.low, result.high = 0, min(highs)
    elif len(highs) == 2:
        result.low, result.high = 0, (1 << max(highs).bit_length()) - 1
    return result


def of_float(out: Emitter, value: Scalar) -> Scalar:
    """Python's `int` of an f64."""

    def compared(predicate: str, a: str, b: float) -> Scalar:
        return Scalar("bool", out.let(f"fcmp {predicate} double {a}, {constant(b, 'f64')}"))

    def check() -> None:
        is_number, is_least = compared("ord", value.ir, 0), compared("oeq", value.ir, LEAST)
        out.require(is_number, "ValueError", "cannot convert float NaN to integer")
        out.require(is_least, "OverflowError", "a float is too large for a 64-bit int")

    size = out.let(f"call double @llvm.fabs.f64(double {value.ir})")
    out.either(compared("olt", size, -LEAST), lambda: None, check, LIKELY)
    return Scalar("i64", out.let(f"fptosi double {value.ir} to i64"), True)
