"""Applies operations to values: it finds their types, and writes their IR."""

import ctypes
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from .functions import AS_FLOATS, OPERATIONS, Operation
from .types import IR_TYPES, Refused, Typed, Value, common_type, fits

_MOST_BITS = 1024  # in a whole number, as in a float
# Multiplying stays within 4 ULP up to this exponent.
_MOST_FACTORS = 5
# Python does these itself if there are only numbers, and so the result is weak too.
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}


class Emitter:
    """The body of one function, and what it calls."""

    def __init__(self, precise: bool) -> None:
        self._precise = precise
        self.lines: list[str] = []
        self.others: dict[str, str] = {}  # definitions and declarations, by name

    def _add(self, kind: str, instruction: str) -> Typed:
        self.lines.append(f"  %.{len(self.lines)} = {instruction}")
        return Typed(kind, f"%.{len(self.lines) - 1}")

    def cast(self, value: Value, kind: str) -> Typed:
        """To a type that is no narrower."""
        if not isinstance(value, Typed):
            return Typed(kind, _constant(value, kind))
        if value.type == kind:
            return value
        how = {"bi": "zext", "bf": "uitofp", "ii": "sext", "if": "sitofp", "ff": "fpext"}
        source = f"{IR_TYPES[value.type]} {value.name}"
        return self._add(kind, f"{how[value.type[0] + kind[0]]} {source} to {IR_TYPES[kind]}")

    def truth(self, value: Value) -> Value:
        if isinstance(value, Typed):
            return value if value.type == "bool" else self.apply("not_equal", value, 0)
        return Typed("bool", str(bool(value)).lower())

    def where(self, condition: Value, one: Value, other: Value) -> Typed:
        kind, test = common_type(one, other), self.cast(self.truth(condition), "bool")
        choices = [f"{IR_TYPES[kind]} {self.cast(each, kind).name}" for each in (one, other)]
        return self._add(kind, f"select i1 {test.name}, {', '.join(choices)}")

    def operate(self, name: str, *values: Value) -> Value:
        """An operator, where `apply` is a function."""
        if not any(isinstance(each, Typed) for each in values):
            try:
                return _folded(name, *values)
            except (ArithmeticError, TypeError):  # Python has no real answer, and NumPy may
                pass
        return self.apply(name, *values)

    def apply(self, name: str, *values: Value) -> Typed:
        operation = OPERATIONS[name]
        kind, code = _chosen(name, operation, common_type(*values))
        if operation.gives_bool and kind[0] == "i" and not _all_fit(values, kind):
            return self._compare_with_huge(name, *values)
        if name == "power" and (special := self._special_power(kind, *values)):
            return special
        operands = [self.cast(each, kind) for each in values]
        if name == "power" and kind[0] == "f" and not self._precise:
            code, operands = self._without_shortcuts(code, operands, values)
        result = "bool" if operation.gives_bool else kind
        code = self._completed(name, code, kind, result, operation)
        names = {"%a": operands[0].name, "%b": operands[-1].name}
        return self._add(result, re.sub(r"%[ab]\b", lambda found: names[found[0]], code))

    def _completed(self, name: str, code: str, kind: str, result: str, operation: Operation) -> str:
        """One instruction, for this type."""
        ir, library = IR_TYPES[kind], operation.library + "f" * (kind == "f32")
        words = {"T": ir, "S": kind, "F": library, "afn": "afn" * (not self._precise)}
        code = re.sub(r"\b(T|S|F|afn)\b", lambda found: words[found[0]], code)
        listed = ", ".join([f"{ir} %a", f"{ir} %b"][: operation.arity])
        if operation.library:
            self.others[library] = f"declare {ir} @{library}({listed}) nounwind memory(none)"
        if "\n" not in code:
            return code
        head = f"{IR_TYPES[result]} @{name}.{kind}({listed})"
        ending = f"\n  ret {IR_TYPES[result]} %result\n}}"
        self.others[head] = f"define internal {head} alwaysinline {{{code}{ending}"
        return f"call {head}"

    def _compare_with_huge(self, name: str, *values: Value) -> Typed:
        """A number that the other side's type cannot hold compares with it as with zero."""
        numbers = [0 if isinstance(each, Typed) else each for each in values]
        order = (numbers[0] > numbers[1]) - (numbers[0] < numbers[1])
        return self.apply(name, order, 0)

    def _special_power(self, kind: str, base: Value, exponent: Value) -> Typed | None:
        if isinstance(exponent, Typed):
            return None
        if kind[0] == "i":
            if exponent < 0:
                raise Refused(f"an integer has no negative power; write {float(exponent)}")
            return None
        if exponent == 0.5:  # as NumPy does, though it differs from pow at minus infinity
            return self.apply("sqrt", self.cast(base, kind))
        if exponent == -1:
            return self.apply("divide", 1, self.cast(base, kind))
        if exponent not in range(1, 3 if self._precise else _MOST_FACTORS + 1):
            return None
        product = factor = self.cast(base, kind)
        for _ in range(int(exponent) - 1):
            product = self.apply("multiply", product, factor)
        return product

    def _without_shortcuts(
        self, code: str, operands: list[Typed], values: tuple[Value, ...]
    ) -> tuple[str, list[Typed]]:
        """LLVM would turn a power that it knows to be whole into products, which lose accuracy."""
        if isinstance(values[1], Typed) and values[1].type[0] != "f":
            return code.replace("afn", ""), operands
        hidden = []
        for each, value in zip(operands, values, strict=True):
            ir = IR_TYPES[each.type]
            fence = f"call {ir} @llvm.arithmetic.fence.{each.type}({ir} {each.name})"
            hidden.append(each if isinstance(value, Typed) else self._add(each.type, fence))
        return code, hidden


def _chosen(name: str, operation: Operation, kind: str) -> tuple[str, str]:
    """The type that it works in, and its code."""
    if kind == "bool" and operation.bools != AS_FLOATS:
        if not operation.bools:
            raise Refused(f"{name} is not defined for bools; multiply one by 1 to get a number")
        return kind, operation.bools
    if kind[0] == "i" and operation.integers:
        return kind, operation.integers
    if not operation.floats:
        advice = {"bitwise_xor": "for a power, write x**2", "invert": "write `not`"}.get(
            name, "put comparisons in parentheses, or join them with `and` or `or`"
        )
        raise Refused(f"{name} is not defined for floats; {advice}")
    return "f32" if kind == "f32" else "f64", operation.floats


def _all_fit(values: tuple[Value, ...], kind: str) -> bool:
    return all(fits(each, kind) for each in values if isinstance(each, int))


def _folded(name: str, *numbers: Any) -> int | float:
    if name == "power" and {type(each) for each in numbers} == {int}:
        # Enough to be refused, without working out a huge power.
        base, exponent = numbers
        numbers = base, min(exponent, _MOST_BITS + exponent % 2)
    if isinstance(result := _ON_NUMBERS[name](*numbers), complex):
        raise ArithmeticError
    return checked(result)


def checked(number: int | float) -> int | float:
    if isinstance(number, int) and number.bit_length() >= _MOST_BITS:
        raise Refused("this number is too large for any type")
    return number


def _constant(number: int | float, kind: str) -> str:
    if kind[0] == "f":
        rounded = ctypes.c_float(number).value if kind == "f32" else float(number)
        return f"0x{struct.pack('>d', rounded).hex()}"
    if not fits(int(number), kind):
        raise Refused(f"{number} does not fit in an {kind}; write it as a float")
    return str(number)
