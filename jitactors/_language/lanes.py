"""Writes each operation for many values at once, as vector IR.

The rest of the language writes instructions for one value. Given a `Lanes` for its emitter, the
same code writes them for vectors. There is no control flow: a check only notes the lanes that fail.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from .emitter import Block, Emitter, operand
from .types import Integer, Scalar, Value

# From a C function's name, an IR type and a number of lanes, to the name and the lanes of the
# widest vector routine for it that has no more.
FindRoutine = Callable[[str, str, int], tuple[str, int] | None]

_TOKEN = re.compile(r"%[\w.]+|(@[\w.]+)|\b(i\d+|half|float|double)\b|(-?\d[\w.]*|true|false)")
_SUFFIX = re.compile(r"\.(?=[if]\d+\b)")
_CALL = re.compile(r"call (afn )? ?(\w+) @(llvm\.)?([\w.]+)\((.*)\)")
# The operands that are the same for all lanes: of extractvalue, llvm.abs and llvm.is.fpclass.
_IMMEDIATE = re.compile(r"(.*extractvalue .*|.*@llvm\.(?:abs|is\.fpclass)\..*)(, [^,]*)")
_DIVISION = re.compile(r"([su](?:div|rem)) (\w+) (\S+), (%\S+)")


class Lanes(Emitter):
    """It writes into the current block of `plain`, which still writes scalars."""

    def __init__(self, plain: Emitter, width: int, find_routine: FindRoutine) -> None:
        super().__init__(plain.unit)
        self.plain = plain
        self.width = width
        self.faults: list[tuple[str, Any, Scalar]] = []  # an error, its message, and where it holds
        self._find_routine = find_routine

    def name(self) -> str:
        return self.plain.name() if hasattr(self, "plain") else ""

    def let(self, instruction: str) -> str:
        call = _CALL.fullmatch(instruction)
        if call and (result := self._call(bool(call[1]), call[2], bool(call[3]), call[4], call[5])):
            return result
        if division := _DIVISION.fullmatch(instruction):
            instruction = self._harmless(*division.groups())
        return self.plain.let(self._widened(instruction))

    def do(self, instruction: str) -> None:
        self.plain.do(self._widened(instruction))

    @contextlib.contextmanager
    def at(self, block: Block) -> Iterator[None]:
        yield

    def require(self, condition: Value, error: str, message: Any, *numbers: Integer) -> None:
        if condition is not True:
            fails = Scalar("bool", self.let(f"xor i1 {operand(condition)}, true"))
            self.faults.append((error, message, fails))

    def type(self, ir_type: str) -> str:
        return f"<{self.width} x {ir_type}>"

    def typed(self, ir_type: str, value: str) -> str:
        """A value with its type, as `plain` needs it."""
        return self._widened(f"{ir_type} {value}")

    def spread(self, ir_type: str, value: str) -> str:
        """A value of `plain`, in every lane."""
        kind = self.type(ir_type)
        first = self.plain.let(f"insertelement {kind} poison, {ir_type} {value}, i64 0")
        return self.pick(kind, first, first, [0] * self.width)

    def counting(self) -> str:
        """Each lane's own number."""
        return self.plain.let(f"call {self.type('i64')} @llvm.stepvector.v{self.width}i64()")

    def pick(self, kind: str, one: str, other: str, places: Any) -> str:
        """The lanes at these places, among those of two vectors."""
        listed = f"<{len(places)} x i32> <{', '.join(f'i32 {each}' for each in places)}>"
        return self.plain.let(f"shufflevector {kind} {one}, {kind} {other}, {listed}")

    def bits(self, mask: Value) -> str:
        """A bool of each lane, as one integer."""
        return self.plain.let(f"bitcast {self.typed('i1', operand(mask))} to i{self.width}")

    def _widened(self, instruction: str) -> str:
        last = ""

        def widen(found: re.Match[str]) -> str:
            nonlocal last
            if found[1]:
                return _SUFFIX.sub(f".v{self.width}", found[1])
            last = found[2] or last
            return (
                self.type(last)
                if found[2]
                else f"splat ({last} {found[3]})"
                if found[3]
                else found[0]
            )

        # A lane that is null or has failed breaks the promise of `nsw`.
        found = _IMMEDIATE.fullmatch(instruction := instruction.replace(" nsw ", " "))
        return _TOKEN.sub(widen, found[1]) + found[2] if found else _TOKEN.sub(widen, instruction)

    def _harmless(self, opcode: str, kind: str, a: str, b: str) -> str:
        """A division that cannot trap, even in a lane whose check has failed."""
        traps = self.let(f"icmp eq {kind} {b}, 0")
        if opcode[0] == "s":
            is_least = self.let(f"icmp eq {kind} {a}, {-(1 << int(kind[1:]) - 1)}")
            overflows = self.let(f"and i1 {is_least}, {self.let(f'icmp eq {kind} {b}, -1')}")
            traps = self.let(f"or i1 {traps}, {overflows}")
        return f"{opcode} {kind} {a}, {self.let(f'select i1 {traps}, {kind} 1, {kind} {b}')}"

    def _call(self, is_relaxed: bool, kind: str, is_intrinsic: bool, name: str, listed: str) -> str:
        """Call a vector routine, or the function for each lane. LLVM does so for an intrinsic."""
        given = [self._widened(each) for each in listed.split(", ")]
        function = (
            name.partition(".")[0] if is_intrinsic else name[: -1 if kind == "float" else None]
        )
        if is_relaxed and (routine := self._find_routine(function, kind, self.width)):
            return self._in_parts(*routine, kind, given)
        if is_intrinsic:
            return ""
        result, plain = "poison", self.plain
        for lane in range(self.width):
            items = [f"{kind} {plain.let(f'extractelement {e}, i64 {lane}')}" for e in given]
            item = plain.let(f"call {kind} @{name}({', '.join(items)})")
            result = plain.let(
                f"insertelement {self.type(kind)} {result}, {kind} {item}, i64 {lane}"
            )
        return result

    def _in_parts(self, name: str, width: int, kind: str, given: list[str]) -> str:
        part, whole = f"<{width} x {kind}>", self.type(kind)
        listed = ", ".join([part] * len(given))
        routine = self.declare(name, f"declare {part} @({listed}) nounwind willreturn memory(none)")
        parts = []
        for start in range(0, self.width, width):
            places = range(start, start + width)
            items = [self.pick(whole, e.removeprefix(whole), "poison", places) for e in given]
            parts.append(
                self.plain.let(f"call {part} {routine}({', '.join(f'{part} {e}' for e in items)})")
            )
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.pick(f"<{width} x {kind}>", *each, range(2 * width)) for each in pairs]
            width *= 2
        return parts[0]
