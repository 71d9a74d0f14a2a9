"""Writes each operation for many values at once, as vector IR.

The rest of the language writes instructions for one value. Given a `Lanes` for its emitter, the
same code writes them for vectors. There is no control flow: a check only notes the lanes that fail,
and those go on. So what is written here must not trap, whatever its operands are.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .emitter import PURE, Emitter, ir_type, operand, typed
from .types import Integer, Scalar, Value

# From a C function's name, an IR type and a number of lanes, to the name and the lanes of the
# widest vector routine for it that has no more.
FindRoutine = Callable[[str, str, int], tuple[str, int] | None]
Fault = tuple[str, str]  # the name of an exception, and its message

_TOKEN = re.compile(r"%[\w.]+|(@[\w.]+)|\b(i\d+|half|float|double)\b|(-?\d[\w.]*|true|false)")
_SUFFIX = re.compile(r"\.(?=[if]\d+\b)")
_CALL = re.compile(r"call (afn )? ?(\w+) @(llvm\.)?([\w.]+)\((.*)\)")
# The operands that are the same for all lanes: of extractvalue, llvm.abs and llvm.is.fpclass.
_IMMEDIATE = re.compile(r"(.*extractvalue .*|.*@llvm\.(?:abs|is\.fpclass)\..*)(, [^,]*)")


class Lanes(Emitter):
    """An emitter of vectors. It writes into the current block of `plain`, which writes scalars."""

    def __init__(self, plain: Emitter, width: int, find_routine: FindRoutine) -> None:
        self.plain = plain
        super().__init__(plain.unit)
        self.width = width
        self.faults: list[tuple[Fault, Value]] = []  # each with the lanes that have it
        self._find_routine = find_routine

    def name(self) -> str:
        return self.plain.name()

    def let(self, instruction: str) -> str:
        call = _CALL.fullmatch(instruction)
        return (call and self._call(*call.groups())) or self.plain.let(self._widened(instruction))

    def do(self, instruction: str) -> None:
        self.plain.do(self._widened(instruction))

    def require(self, condition: Value, error: str, message: Any, *numbers: Integer) -> None:
        if condition is not True:
            self.faults.append(((error, message), self.negated(condition)))

    def load(self, kind: str, at: str) -> Scalar:
        return Scalar(kind, self.plain.load(self.type(kind), at).ir)

    def store(self, kind: str, at: str, value: Value) -> None:
        self.plain.store(self.type(kind), at, self.vector(kind, value))

    def type(self, kind: str) -> str:
        return f"<{self.width} x {ir_type(kind)}>"

    def vector(self, kind: str, value: Value) -> Scalar:
        """The same value as `plain` sees it, with a vector type for its kind."""
        ir = operand(value)
        return Scalar(self.type(kind), ir if ir[0] == "%" else f"splat ({ir_type(kind)} {ir})")

    def branch(
        self, condition: Value, kind: str, *arms: Callable[[], Value], hint: str = ""
    ) -> Scalar:
        """Take one of two arms for all the lanes, by a condition of `plain`."""
        one, other = (lambda write=each: self.vector(kind, write()) for each in arms)
        return Scalar(kind, self.plain.either(condition, one, other, hint).ir)

    def spread(self, value: Scalar) -> Scalar:
        """A value of `plain`, in every lane."""
        vector = self.joined(value.kind, [value])
        return self.shuffled(vector, vector, [0] * self.width, value.kind)

    def joined(self, kind: str, items: Iterable[Scalar]) -> Scalar:
        """A vector of `plain` that has these values in its first lanes."""
        found = Scalar(self.type(kind), "poison")
        for lane, item in enumerate(items):
            found.ir = self.plain.let(f"insertelement {typed(found, item, lane)}")
        return found

    def shuffled(self, one: Scalar, other: Scalar, places: Sequence[int], kind: str) -> Scalar:
        """The lanes at these places among those of two vectors of `plain`."""
        listed = f"<{len(places)} x i32> <{', '.join(f'i32 {each}' for each in places)}>"
        return Scalar(kind, self.plain.let(f"shufflevector {typed(one, other)}, {listed}"))

    def mask(self, condition: Value) -> Scalar:
        """A bit for each lane, as one integer of `plain`."""
        bits = self.plain.convert("bitcast", self.vector("bool", condition), f"i{self.width}")
        return self.plain.convert("zext", bits, "i64")

    def _widened(self, instruction: str) -> str:
        last = ""  # the type of the constants that follow

        def widen(found: re.Match[str]) -> str:
            nonlocal last
            function, kind, constant = found.groups()
            if function:
                return _SUFFIX.sub(f".v{self.width}", function)
            if kind:
                return self.type(last := kind)
            return f"splat ({last} {constant})" if constant else found[0]

        # A lane that is null or has failed breaks the promise of `nsw`.
        found = _IMMEDIATE.fullmatch(instruction := instruction.replace(" nsw ", " "))
        return _TOKEN.sub(widen, found[1]) + found[2] if found else _TOKEN.sub(widen, instruction)

    def _call(self, is_relaxed: str, kind: str, is_intrinsic: str, name: str, listed: str) -> str:
        """Call a vector routine, or the function for each lane. LLVM does so for an intrinsic."""
        if is_intrinsic and not is_relaxed:
            return ""
        given = [self.vector(kind, Scalar(kind, e.split()[1])) for e in listed.split(", ")]
        function = name.partition(".")[0] if is_intrinsic or kind != "float" else name[:-1]
        if is_relaxed and (routine := self._find_routine(function, kind, self.width)):
            return self._in_parts(*routine, kind, given)

        def call(lane: int) -> Scalar:
            items = [self.plain.let(f"extractelement {typed(each, lane)}") for each in given]
            return self.plain.call(kind, name, *[Scalar(kind, e) for e in items], attributes=PURE)

        return "" if is_intrinsic else self.joined(kind, map(call, range(self.width))).ir

    def _in_parts(self, name: str, width: int, kind: str, given: list[Scalar]) -> str:
        """Call a routine of this width for each part of the vectors, and join its results."""
        part, parts = f"<{width} x {kind}>", []
        for start in range(0, self.width, width):
            items = [self.shuffled(e, e, range(start, start + width), part) for e in given]
            parts.append(self.plain.call(part, name, *items, attributes=PURE))
        while len(parts) > 1:
            width, pairs = 2 * width, zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffled(a, b, range(width), f"<{width} x {kind}>") for a, b in pairs]
        return parts[0].ir
