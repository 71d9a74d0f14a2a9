"""What an operator does: Python's arithmetic for its own numbers, and NumPy's for the rest."""

import ast
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from . import integers, scalars, whole_arrays
from .emitter import LIKELY, Emitter
from .types import (
    Integer,
    Refused,
    Scalar,
    Value,
    bounds,
    common_kind,
    fits,
    is_array,
    is_number,
    is_weak,
    kind_of,
)

_MOST_BITS = 1024  # in a whole number, as in a float
_EXACT = 1 << 53  # a float holds every integer up to this
_MOST_FACTORS = 4  # of an int's power, beyond which it takes a loop
# Each operator's ufunc, and what Python does with constants.
_OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
}
NAMES = {node: name for node, (name, _) in _OPERATORS.items()}
ON_CONSTANTS = dict(_OPERATORS.values())
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}


def operate(out: Emitter, name: str, *values: Value) -> Value:
    if (number := folded(name, *values)) is not None:
        return number
    if any(map(is_array, values)) or not out.unit.is_kernel:
        return whole_arrays.apply(out, name, *values)
    kind, are_weak = common_kind(*values), all(map(is_weak, values))
    if kind == "bool" and are_weak and name == "invert":
        raise Refused("~ makes -1 or -2 of a Python bool; write `not`")
    is_counted = are_weak and name not in _BITWISE and name not in scalars.COMPARISONS
    if kind == "i64" or (kind == "bool" and is_counted):
        return _of_ints(out, name, *[scalars.as_int(out, each) for each in values])
    if name in scalars.COMPARISONS and are_weak and {*map(kind_of, values)} == {"i64", "f64"}:
        values = _comparable(out, *values)
    if name == "power" and values[1] == 0.5 and kind != "c128":
        result = _root(out, scalars.cast(out, values[0], kind))
    else:
        result = scalars.apply(out, name, *values)
    return scalars.weakened(result) if are_weak else result


def checked(number: Any) -> Any:
    if isinstance(number, int) and number.bit_length() >= _MOST_BITS:
        raise Refused("this number is too large for any type")
    return number


def folded(name: str, *numbers: Any) -> Any:
    """Python's answer for constants. None if it has none, or a complex one for real numbers."""
    if name not in ON_CONSTANTS or not all(map(is_number, numbers)):
        return None
    if name in ("power", "left_shift") and all(isinstance(each, int) for each in numbers):
        # Enough to be refused, without working out a huge number.
        numbers = numbers[0], min(numbers[1], _MOST_BITS + numbers[1] % 2)
    if name == "invert" and isinstance(numbers[0], bool):
        return None
    try:
        result = ON_CONSTANTS[name](*numbers)
    except (ArithmeticError, TypeError, ValueError):
        return None
    is_real = complex not in map(type, numbers)
    return None if is_real and isinstance(result, complex) else checked(result)


def _of_ints(out: Emitter, name: str, a: Integer, b: Integer = 0) -> Value:
    match name:
        case "add" | "subtract" | "multiply":
            return integers.arithmetic(out, name[:3], a, b)
        case "negative":
            return integers.arithmetic(out, "sub", 0, a)
        case "positive":
            return a
        case "invert":
            return integers.arithmetic(out, "sub", -1, a)
        case "floor_divide" | "remainder":
            return integers.divide(out, a, b, gives_remainder=name == "remainder")
        case "left_shift" | "right_shift":
            return integers.shift(out, a, b, is_left=name == "left_shift")
        case "divide":
            return scalars.weakened(_quotient(out, a, b))
        case "power":
            return _power(out, a, b)
        case _ if name in _BITWISE:
            return integers.bitwise(out, _BITWISE[name], a, b)
    return out.compare(scalars.COMPARISONS[name], a, b)


def _are_floats(out: Emitter, *values: Integer) -> Value:
    """Whether floats hold these ints exactly."""
    return out.all(*[integers.within(out, each, -_EXACT, _EXACT) for each in values])


def _quotient(out: Emitter, a: Value, b: Value) -> Value:
    """Python's `/`, which rounds only once, even for ints that no float holds."""
    if not all(fits(each, "i64") for each in (a, b) if isinstance(each, int)):
        return scalars.apply(out, "divide", *[float(e) if is_number(e) else e for e in (a, b)])
    b = integers.require_divisor(out, b)
    return out.either(
        _are_floats(out, a, b),
        lambda: scalars.apply(out, "divide", a, b),
        lambda: out.unit.call_prelude(out, "divide_large_ints", a, b),
        LIKELY,
    )


def _comparable(out: Emitter, a: Value, b: Value) -> tuple[Value, Value]:
    """Two floats that are in the order of this int and this float, which Python finds exactly."""
    if kind_of(a) == "f64":
        return _comparable(out, b, a)[::-1]
    if is_number(b) and not abs(b) >= _EXACT:
        return a, b
    if not is_number(a):
        is_exact = _are_floats(out, a) is True
        return (a, b) if is_exact else (out.unit.call_prelude(out, "int_less_float", a, b), 0.0)
    if (nearest := float(a)) == a:
        return nearest, b
    is_nearest, difference = (scalars.apply(out, e, nearest, b) for e in ("equal", "subtract"))
    return scalars.where(out, is_nearest, a - int(nearest), difference), 0.0


def _power(out: Emitter, base: Integer, exponent: Integer) -> Value:
    if bounds(exponent)[1] < 0:
        real = scalars.cast(out, integers.require_divisor(out, base), "f64")
        return operate(out, "power", scalars.weakened(real), exponent)
    if isinstance(exponent, int) and exponent <= _MOST_FACTORS:
        multiply = functools.partial(integers.arithmetic, out, "mul")
        return functools.reduce(multiply, [base] * exponent) if exponent else 1
    return out.unit.call_prelude(out, "int_power", base, exponent)


def _root(out: Emitter, base: Scalar) -> Scalar:
    """A number's `** 0.5`, which unlike an array's is positive at minus zero and minus infinity."""
    root = scalars.apply(out, "abs", scalars.apply(out, "sqrt", base))
    return scalars.where(out, scalars.apply(out, "equal", base, -math.inf), math.inf, root)
