"""Moves checks out of a loop, since LLVM cannot vectorise one that may leave early.

An innermost `for` is written twice. Its quick copy assumes whatever can be tested beforehand, and
the plain copy runs if a test fails. A value that is linear in the loop's index needs testing only
at the first turn and the last. A count with small steps cannot overflow if it starts small.
"""

from collections.abc import Callable, Iterator

from . import integers
from .emitter import Assumptions, Emitter, IrBlock, operand
from .types import MOST, Integer, Scalar, Value, bounds, python_int

_MOST_OPERATIONS = 12  # in a linear value
_LARGEST_STEP, _LARGEST_START = 1 << 33, MOST // 2


class Hoister(Assumptions):
    """The assumptions of one loop. Make it just after the name of the loop's index."""

    def __init__(self, out: Emitter, count: Integer, index: Scalar) -> None:
        self._out, self._count = out, count
        self._first_inside = out.count
        self._block = IrBlock("")  # the instructions of the tests
        self._tests: list[Value] = []
        self._operations: dict[str, tuple[str, Integer, Integer]] = {}
        self._sizes = {index.ir: 0}  # of each linear value, in operations
        self._varying = {index.ir}
        with out.at(self._block):
            self._ends: dict[str, tuple[Integer, Integer]] = {
                index.ir: (0, out.op("sub", count, 1))
            }
        self._starts: dict[str, tuple[str, Integer]] = {}  # a count's name and start, by its phi
        self._counts: dict[str, str] = {}  # each value of a count, with its phi
        self._growth = 0  # the most that any count changes in a turn
        self._relied_on: set[str] = set()  # the phis of the counts that are taken to stay small

    def add_count(self, name: str, phi: str, start: Integer) -> None:
        """Take it that a variable only counts, until `wrong_counts` says otherwise."""
        self._starts[phi], self._counts[phi] = (name, start), phi

    def wrong_counts(self, ends: list[dict[str, Value]]) -> Iterator[str]:
        """The variables that were taken to stay small, but do more than step by a turn's end."""
        for phi in self._relied_on:
            name, _ = self._starts[phi]
            later = [operand(each[name]) for each in ends]
            if not all(self._counts.get(each) == phi or _is_small(each) for each in later):
                yield name

    def _size(self, value: Integer) -> float:
        """The number of operations in a linear value. That of any other is infinite."""
        name = operand(value)
        is_inside = name.startswith("%.") and int(name[2:]) >= self._first_inside
        return self._sizes.get(name, float("inf")) if is_inside else 0

    def _varies(self, value: Integer) -> bool:
        return operand(value) in self._varying

    def _at_ends(self, value: Integer) -> tuple[Integer, Integer]:
        """Compute a linear value at the first and the last turn, and test for overflows."""
        if (name := operand(value)) in self._operations and name not in self._ends:
            opcode, a, b = self._operations[name]
            pairs = list(zip(self._at_ends(a), self._at_ends(b), strict=True))
            ends = [self._exactly(opcode, *each) for each in pairs[: 1 + self._varies(value)]]
            self._ends[name] = ends[0], ends[-1]
        return self._ends.get(name, (value, value))

    def _exactly(self, opcode: str, a: Integer, b: Integer) -> Scalar:
        name = self._out.name()
        self._tests.append(integers.with_overflow(self._out, opcode, a, b, name))
        return python_int(name)

    def arithmetic(self, opcode: str, a: Integer, b: Integer, result: str, is_safe: bool) -> bool:
        size = self._size(a) + self._size(b) + 1
        if size > _MOST_OPERATIONS or (opcode == "mul" and self._varies(a) and self._varies(b)):
            return opcode != "mul" and (self._step(a, b, result) or self._step(b, a, result))
        self._operations[result], self._sizes[result] = (opcode, a, b), int(size)
        if self._varies(a) or self._varies(b):
            self._varying.add(result)
        return is_safe or self.holds(lambda _: True, Scalar("i64", result))

    def _step(self, count: Integer, step: Integer, result: str) -> bool:
        size = max(map(abs, bounds(step)))
        if size > _LARGEST_STEP or (phi := self._counts.get(operand(count))) is None:
            return False
        self._counts[result], self._growth = phi, self._growth + size
        self._relied_on.add(phi)
        return True

    def merged(self, result: str, operands: list[str]) -> None:
        phis = {self._counts[each] for each in operands if each in self._counts}
        if len(phis) == 1 and all(e in self._counts or _is_small(e) for e in operands):
            self._counts[result] = phis.pop()

    def holds(self, test: Callable[..., Value], value: Integer, *others: Integer) -> bool:
        are_fixed = not any(self._size(each) or self._varies(each) for each in others)
        if self._size(value) > _MOST_OPERATIONS or not are_fixed:
            return False
        with self._out.at(self._block):
            self._tests += [test(each, *others) for each in dict.fromkeys(self._at_ends(value))]
        return True

    def condition(self) -> Value:
        """Write the tests, before the loop. Return whether all that was assumed holds."""
        out, tests = self._out, self._tests
        out.block.lines += self._block.lines
        for _, start in [self._starts[phi] for phi in sorted(self._relied_on)]:
            tests.append(integers.within(out, start, -_LARGEST_START, _LARGEST_START))
        if self._growth:
            tests.append(out.compare("sle", self._count, _LARGEST_START // self._growth))
        return out.all(*tests)


def _is_small(name: str) -> bool:
    """Whether an operand is a constant that any count may start again from."""
    return name.lstrip("-").isdecimal() and abs(int(name)) < _LARGEST_START
