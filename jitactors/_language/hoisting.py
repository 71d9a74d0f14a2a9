"""Moves checks out of a loop, since LLVM cannot vectorise one that may leave early.

An innermost `for` is written twice. Its quick copy assumes whatever can be tested beforehand, and
the plain copy runs if a test fails. A value that is linear in the loop's index needs testing only
at the first turn and the last. A count with small steps cannot overflow if it starts small.
"""

import functools
from collections.abc import Callable

from . import integers
from .emitter import Emitter, operand
from .types import MOST, Integer, Scalar, Value

_MOST_OPERATIONS = 12  # in a linear value
_LARGEST_STEP, _LARGEST_START = 1 << 33, MOST // 2


class Hoister:
    """The Assumptions of one loop. Make it in the block before the loop, where it writes tests."""

    def __init__(self, out: Emitter, count: Integer) -> None:
        self._out, self._block, self._count = out, out.block, count
        self._first_inside = out.count + 1
        self._tests: list[Value] = []
        self._operations: dict[str, tuple[str, Integer, Integer]] = {}
        self._sizes: dict[str, int] = {}  # of each linear value, in operations
        self._varying: set[str] = set()
        self._ends: dict[str, tuple[Integer, Integer]] = {}
        self._starts: dict[str, Integer] = {}  # of each count, by its phi
        self._counts: dict[str, str] = {}  # each value of a count, with its phi
        self._growth = 0  # the most that any count changes in a turn
        self.relied_on: set[str] = set()  # the phis of the counts that are taken to stay small
        self.has_assumed = False

    def index(self, index: Scalar) -> None:
        with self._out.at(self._block):
            self._ends[index.ir] = 0, integers.wrapping(self._out, "sub", self._count, 1)
        self._sizes[index.ir] = 0
        self._varying.add(index.ir)

    def count(self, phi: str, start: Integer) -> None:
        self._starts[phi], self._counts[phi] = start, phi

    def is_count(self, name: str) -> bool:
        return name in self._counts or (
            name.lstrip("-").isdecimal() and abs(int(name)) < _LARGEST_START
        )

    def _size(self, value: Integer) -> float:
        """Infinite unless it is linear."""
        name = operand(value)
        is_inside = name.startswith("%.") and int(name[2:]) >= self._first_inside
        return self._sizes.get(name, float("inf")) if is_inside else 0

    def _varies(self, value: Integer) -> bool:
        return operand(value) in self._varying

    def _at_ends(self, value: Integer) -> tuple[Integer, Integer]:
        """Its first and its last value. This adds the tests that neither overflows."""
        if (name := operand(value)) in self._operations and name not in self._ends:
            opcode, a, b = self._operations[name]
            pairs = list(zip(self._at_ends(a), self._at_ends(b), strict=True))
            ends = [self._exactly(opcode, *each) for each in pairs[: 1 + self._varies(value)]]
            self._ends[name] = ends[0], ends[-1]
        return self._ends.get(name, (value, value))

    def _exactly(self, opcode: str, a: Integer, b: Integer) -> Scalar:
        self._tests.append(
            integers.with_overflow(self._out, opcode, a, b, name := self._out.name())
        )
        return Scalar("i64", name, True)

    def arithmetic(self, opcode: str, a: Integer, b: Integer, result: str, is_safe: bool) -> bool:
        size = self._size(a) + self._size(b) + 1
        if size > _MOST_OPERATIONS or (opcode == "mul" and self._varies(a) and self._varies(b)):
            return opcode != "mul" and (self._step(a, b, result) or self._step(b, a, result))
        self._operations[result], self._sizes[result] = (opcode, a, b), int(size)
        if self._varies(a) or self._varies(b):
            self._varying.add(result)
        return is_safe or self.holds(lambda _: True, Scalar("i64", result))

    def _step(self, count: Integer, step: Integer, result: str) -> bool:
        size = max(map(abs, integers.bounds(step)))
        if size > _LARGEST_STEP or (phi := self._counts.get(operand(count))) is None:
            return False
        self._counts[result], self._growth, self.has_assumed = phi, self._growth + size, True
        self.relied_on.add(phi)
        return True

    def merged(self, result: str, operands: list[str]) -> None:
        phis = {self._counts[each] for each in operands if each in self._counts}
        if len(phis) == 1 and all(map(self.is_count, operands)):
            self._counts[result] = phis.pop()

    def holds(self, test: Callable[..., Value], value: Integer, *others: Integer) -> bool:
        if self._size(value) > _MOST_OPERATIONS or any(
            self._size(e) or self._varies(e) for e in others
        ):
            return False
        with self._out.at(self._block):
            self._tests += [test(each, *others) for each in dict.fromkeys(self._at_ends(value))]
        self.has_assumed = True
        return True

    def origin(self, name: str) -> str | None:
        """The phi of the count that this is a value of. A small constant is one of any."""
        return self._counts.get(name, "" if self.is_count(name) else None)

    def condition(self) -> Value:
        """Whether all that was assumed holds. Write it in the block before the loop."""
        out, tests = self._out, self._tests
        for phi in sorted(self.relied_on):
            tests.append(integers.within(out, self._starts[phi], -_LARGEST_START, _LARGEST_START))
        if self._growth:
            tests.append(integers.compare(out, "sle", self._count, _LARGEST_START // self._growth))
        return functools.reduce(functools.partial(integers.both, out), tests, True)
