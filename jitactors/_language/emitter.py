"""Writes IR: the blocks of one function, and what the functions of one module share."""

import contextlib
import ctypes
import json
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import attrs

from .._platform.layouts import Call
from .._platform.records import offset_of
from .types import IR_TYPES, Integer, Refused, Scalar, Value, fits

_MOST_STEPS = 400_000  # instructions, with those that are written again once types are known
# Lower numbers are left for the loops that a ufunc adds.
LIKELY, PLAIN_LOOP, USUAL_LOOP = "!prof !10", "!llvm.loop !11", "!llvm.loop !12"

_FAILURE = {"message": "ptr", "first": "i64", "second": "i64"}  # fields of the call's record
_METADATA = {
    LIKELY: '!10 = !{!"branch_weights", i32 2000, i32 1}',
    PLAIN_LOOP: '!11 = distinct !{!11, !{!"llvm.loop.isvectorized"}, '
    '!{!"llvm.loop.unroll.disable"}}',
    # More unrolling than this takes long to compile, and is no faster.
    USUAL_LOOP: '!12 = distinct !{!12, !{!"llvm.loop.unroll.runtime.disable"}, '
    '!{!"llvm.loop.interleave.count", i32 2}}',
}


class Unreachable(Exception):
    """The code that is being written cannot go on from here, and has no value."""


class Assumptions(Protocol):
    """What the quick copy of a loop takes for granted, since it is checked before the loop."""

    def arithmetic(self, opcode: str, a: Integer, b: Integer, result: str, is_safe: bool) -> bool:
        """Note an operation, and return whether it is sure not to overflow."""

    def holds(self, test: Callable[..., Value], value: Integer, *others: Integer) -> bool:
        """Whether `test(value, *others)` is sure to hold. It must hold on an interval."""

    def merged(self, result: str, operands: list[str]) -> None:
        """Note a phi."""


@attrs.define
class Unit:
    """What all the functions of one source share."""

    call_prelude: Callable[..., Value]  # (emitter, name, *arguments)
    is_kernel: bool  # or else a formula, whose integers wrap and whose code never raises
    name: str = "formula"  # of its export
    is_precise: bool = False
    zeroes_memory: bool = False
    others: dict[str, str] = attrs.Factory(dict)  # declarations and definitions, by name
    read_only: set[int] = attrs.Factory(set)  # owners of arrays
    written: set[int] = attrs.Factory(set)
    steps: int = 0
    _data: dict[bytes, str] = attrs.Factory(dict)

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MOST_STEPS:
            raise Refused(f"this takes over {_MOST_STEPS} steps to translate; split it up")

    def data(self, contents: bytes) -> str:
        """The name of a constant."""
        return self._data.setdefault(contents, f"@.data{len(self._data)}")

    def text(self, functions: list[str]) -> str:
        code = "\n".join([*functions, *self.others.values()])
        constants = [
            f"{name} = private constant [{len(each)} x i8] c{quoted(each)}, align 16"
            for each, name in self._data.items()
        ]
        hints = [node for use, node in _METADATA.items() if use in code]
        return "\n".join([code, *constants, *hints, ""])


@attrs.define(eq=False)
class Block:
    """A basic block. Its label has its sigil."""

    label: str
    lines: list[str] = attrs.Factory(list)


class Emitter:
    """The body of one function. A check that fails jumps to its block `%.failed`."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.count = 0  # of names. A value with a lower number was written earlier
        self.blocks: list[Block] = []
        self.entry = self.new_block()  # for allocas, and loads that every block may use
        self.block = self.first = self.new_block()
        self.failures: list[tuple[str, ...]] = []  # a block, a message and two numbers
        self.temporaries: list[Value] = []  # references to release at the end of the statement
        self.assumptions: Assumptions | None = None
        self.carried: list[Scalar] = []
        self.unless: Scalar | None = None  # while this holds, what is being written has no effect

    def name(self) -> str:
        self.count += 1
        self.unit.spend(1)
        return f"%.{self.count}"

    def let(self, instruction: str) -> str:
        self.block.lines.append(f"{(name := self.name())} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.block.lines.append(instruction)

    def variable(self, ir_type: str) -> str:
        with self.at(self.entry):
            return self.let(f"alloca {ir_type}")

    def field(self, name: str) -> str:
        """The address of a field of the call's record."""
        return self.let(f"getelementptr i8, ptr %.call, i64 {offset_of(Call, name)}")

    def declare(self, name: str, declaration: str) -> str:
        """`declaration` has an @ in place of the name, which this returns with its sigil."""
        self.unit.others[name] = declaration.replace("@", "@" + name, 1)
        return "@" + name

    # Control flow

    def new_block(self) -> Block:
        self.blocks.append(block := Block(self.name()))
        return block

    @contextlib.contextmanager
    def at(self, block: Block) -> Iterator[None]:
        before, self.block = self.block, block
        try:
            yield
        finally:
            self.block = before

    def fork(self, condition: Value, hint: str = "") -> tuple[Block, Block]:
        """End the block, and return those for a true and for a false condition."""
        true, false = self.new_block(), self.new_block()
        test = f"br i1 {operand(condition)}, label {true.label}, label {false.label}"
        self.do(f"{test}, {hint}" if hint else test)
        return true, false

    def jump(self, block: Block, hint: str = "") -> None:
        self.do(f"br label {block.label}, {hint}" if hint else f"br label {block.label}")

    def either(
        self, condition: Value, one: Callable[[], Any], other: Callable[[], Any], hint: str = ""
    ) -> Any:
        """Write both arms of a choice. If they give Scalars of one type, return the one taken.

        Their kind may be a type of the IR.
        """
        if isinstance(condition, bool):
            return (one if condition else other)()
        arms, done, incoming = self.fork(condition, hint), self.new_block(), []
        for self.block, write in zip(arms, (one, other), strict=True):
            value = write()
            incoming.append(value and f"[{value.ir}, {self.block.label}]")
            self.jump(done)
        self.block = done
        phi = value and self.let(
            f"phi {IR_TYPES.get(value.kind, value.kind)} {', '.join(incoming)}"
        )
        return value and Scalar(value.kind, phi, value.is_weak)

    @contextlib.contextmanager
    def loop(
        self, count: Integer, hint: str = "", step: int = 1, carried: Sequence[Integer] = ()
    ) -> Iterator[Scalar]:
        """Repeat what the `with` block writes, for each index below `count`.

        `self.carried` has the ints that start as `carried`. The block sets it to their next values.
        """
        before, header, following = self.block, self.new_block(), self.name()
        self.jump(header)
        self.block, index = header, self.name()
        self.carried = values = [Scalar("i64", self.name(), True) for _ in carried]
        more = self.let(f"icmp ult i64 {index}, {operand(count)}")
        self.block, done = self.fork(Scalar("bool", more))
        yield Scalar("i64", index, True, 0)
        self.do(f"{following} = add nuw i64 {index}, {step}")
        self.jump(header, hint)
        phis = zip(values, map(operand, carried), map(operand, self.carried), strict=False)
        header.lines[:0] = [
            f"{name} = phi i64 [{first}, {before.label}], [{later}, {self.block.label}]"
            for name, first, later in [(index, "0", following), *[(e.ir, *r) for e, *r in phis]]
        ]
        self.block, self.carried = done, values

    def require(self, condition: Value, error: str, message: Any, *numbers: Integer) -> None:
        """Raise unless the condition holds.

        Up to two numbers fill the braces of a message. A list is the arguments as they are.
        """
        if condition is not True:
            if self.unless:
                condition = Scalar(
                    "bool", self.let(f"or i1 {self.unless.ir}, {operand(condition)}")
                )
            text = self.unit.data(json.dumps([error, message]).encode() + b"\0")
            self._fail_unless(condition, text, *map(operand, numbers))

    def pass_on_failure(self, has_returned: Value) -> None:
        """After a call: fail as the callee did, unless it has returned."""
        passed, self.block = self.fork(has_returned, LIKELY)
        fields = [self.let(f"load {e}, ptr {self.field(name)}") for name, e in _FAILURE.items()]
        self.failures.append((self.block.label, *fields))
        self.do("br label %.failed")
        self.block = passed

    def _fail_unless(self, condition: Value, message: str, *numbers: str) -> None:
        first, second, *_ = *numbers, "0", "0"
        self.failures.append((self.block.label, message, first, second))
        passed = self.new_block()
        self.do(f"br i1 {operand(condition)}, label {passed.label}, label %.failed, {LIKELY}")
        self.block = passed

    # Trials

    def mark(self) -> Callable[[], None]:
        """Return a function that takes back all that is written from now on, but for the entry."""
        block = self.block
        lists: list[list[Any]] = [block.lines, self.blocks, self.failures, self.temporaries]
        lengths = [len(each) for each in lists]

        def rewind() -> None:
            self.block = block
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]

        return rewind

    def body(self, after_failure: list[str]) -> str:
        """Its text. After a failure, the message and its numbers are in the call's record."""
        lines = [*self.entry.lines, *self.first.lines]
        blocks = [Block(self.first.label, lines), *self.blocks[2:]]
        if self.failures:
            blocks.append(failed := Block("%.failed"))
            with self.at(failed):
                self._store_failure()
            failed.lines += after_failure
        return "".join([f"{e.label[1:]}:\n  " + "\n  ".join(e.lines) + "\n" for e in blocks])

    def _store_failure(self) -> None:
        phis = [
            self.let(f"phi {kind} " + ", ".join([f"[{e[n]}, {e[0]}]" for e in self.failures]))
            for n, kind in enumerate(_FAILURE.values(), 1)
        ]
        for (name, kind), phi in zip(_FAILURE.items(), phis, strict=True):
            self.do(f"store {kind} {phi}, ptr {self.field(name)}")


def operand(value: Value) -> str:
    """A Scalar, a bool or an int of 64 bits, as the IR has it."""
    if isinstance(value, Scalar):
        return value.ir
    return str(value).lower() if isinstance(value, bool) else constant(value, "i64")


def constant(number: Any, kind: str) -> str:
    if kind == "c128":
        return f"{{ double {constant(number.real, 'f64')}, double {constant(number.imag, 'f64')} }}"
    if kind[0] == "f":
        rounded = ctypes.c_float(number).value if kind == "f32" else float(number)
        return f"0x{struct.pack('>d', rounded).hex()}"
    if kind == "bool":
        return str(bool(number)).lower()
    if not fits(number, kind):
        wraps = ", or as np.uint64(...) to wrap" * (kind == "i64" and fits(number, "u64"))
        raise Refused(f"{number} does not fit in an {kind}; write it as a float{wraps}")
    return str(int(number))


_ESCAPES = {n: f"\\{n:02X}" for n in range(256) if not 32 <= n < 127 or chr(n) in '"\\;'}


def quoted(text: str | bytes) -> str:
    """A name or a string as the IR has it, so that whatever it holds stays data."""
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return f'"{data.decode("latin-1").translate(_ESCAPES)}"'
