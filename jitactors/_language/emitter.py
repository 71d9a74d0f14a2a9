"""Writes IR: the blocks of one function, and what the functions of one module share."""

import contextlib
import ctypes
import json
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import attrs

from .._platform.layouts import KernelCall
from .._platform.records import offset_of
from .types import (
    IR_TYPES,
    LEAST,
    MOST,
    Integer,
    Refused,
    Scalar,
    Value,
    bounds,
    fits,
    kind_of,
    python_int,
)

_MOST_STEPS = 400_000  # instructions, with those that are written again once types are known
# Lower numbers are left for the loops that a ufunc adds.
LIKELY, PLAIN_LOOP, USUAL_LOOP = ", !prof !10", ", !llvm.loop !11", ", !llvm.loop !12"
PURE = "nounwind willreturn memory(none)"
CALL = Scalar("ptr", "%.call")  # the call's record

_ORDERS = {"slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge}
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


class Assumptions:
    """What a loop's quick copy takes for granted, since it is checked before. Here, nothing."""

    def arithmetic(self, opcode: str, a: Integer, b: Integer, result: str, is_safe: bool) -> bool:
        """Note an operation, and return whether it is sure not to overflow."""
        return is_safe

    def holds(self, test: Callable[..., Value], value: Integer, *others: Integer) -> bool:
        """Whether `test(value, *others)` is sure to hold. It must hold on an interval."""
        return False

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
    memory_limit: int = MOST  # the bytes that its arrays may hold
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
class IrBlock:
    """A label, with its sigil, and the instructions that follow it."""

    label: str
    lines: list[str] = attrs.Factory(list)


class Emitter:
    """The body of one function. A check that fails jumps to its block `%.failed`."""

    def __init__(self, unit: Unit, access: str = "") -> None:
        self.unit = unit
        self.count = 0  # of names. A value with a lower number was written earlier
        self.blocks: list[IrBlock] = []
        self.entry = self.new_block()  # for allocas, and loads that every block may use
        self.block = self.first = self.new_block()
        self.failures: list[tuple[str, ...]] = []  # a block, a message and two numbers
        self.temporaries: list[Value] = []  # references to release at the end of the statement
        self.assumptions = Assumptions()
        self.carried: list[Scalar] = []
        self.unless: Value = False  # while this holds, what is being written has no effect
        self._access = access  # what ends each load and store, such as an alignment

    def name(self) -> str:
        self.count += 1
        self.unit.spend(1)
        return f"%.{self.count}"

    def let(self, instruction: str) -> str:
        self.block.lines.append(f"{(name := self.name())} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.block.lines.append(instruction)

    def declare(self, name: str, declaration: str) -> str:
        """Add a function, whose text has an @ in place of its name. Return `@name`."""
        self.unit.others.setdefault(name, declaration.replace("@", "@" + name, 1))
        return "@" + name

    # Instructions, with no checks. A kind may also be a type of the IR.

    def op(self, opcode: str, a: Integer, b: Integer, kind: str = "i64") -> Scalar:
        name = self.let(f"{opcode} {kind} {operand(a, kind)}, {operand(b, kind)}")
        return Scalar(kind, name, True)

    def intrinsic(self, name: str, *values: Integer) -> Scalar:
        return python_int(self.let(f"call i64 @llvm.{name}.i64({typed(*values)})"))

    def call(self, kind: str, name: str, *values: Value, attributes: str = "nounwind") -> Scalar:
        """Call a function, and declare it if the module lacks it."""
        if name not in self.unit.others:
            listed = ", ".join([ir_type(kind_of(each)) for each in values])
            self.declare(name, f"declare {ir_type(kind)} @({listed}) {attributes}")
        return Scalar(kind, self.let(f"call {ir_type(kind)} @{name}({typed(*values)})"))

    def convert(self, opcode: str, value: Value, kind: str) -> Scalar:
        """A cast, which is left out if the value has that type in the IR."""
        if ir_type(kind_of(value)) == ir_type(kind):
            return Scalar(kind, operand(value))
        return Scalar(kind, self.let(f"{opcode} {typed(value)} to {ir_type(kind)}"))

    def aggregate(self, kind: str, *fields: Value) -> Scalar:
        whole = Scalar(kind, "poison")
        for number, each in enumerate(fields):
            whole.ir = self.let(f"insertvalue {typed(whole, each)}, {number}")
        return whole

    def member(self, whole: Scalar, number: int, kind: str = "") -> Scalar:
        return Scalar(kind, self.let(f"extractvalue {typed(whole)}, {number}"))

    def condition(self, instruction: str) -> Scalar:
        return Scalar("bool", self.let(instruction), True)

    def test(self, predicate: str, a: Integer, b: Integer, kind: str = "i64") -> Scalar:
        return self.condition(f"icmp {predicate} {kind} {operand(a, kind)}, {operand(b, kind)}")

    # These write nothing where constants or bounds give the answer.

    def compare(self, predicate: str, a: Integer, b: Integer) -> Value:
        """Test signed ints for an order or for equality."""
        (low, high), (other_low, other_high) = bounds(a), bounds(b)
        if order := _ORDERS.get(predicate):
            if (answer := order(low, other_high)) == order(high, other_low):
                return answer
        elif (are_apart := high < other_low or other_high < low) or is_same(a, b):
            return are_apart == (predicate == "ne")
        return self.test(predicate, a, b)

    def all(self, *conditions: Value, opcode: str = "and") -> Value:
        if (settles := opcode == "or") in conditions:
            return settles
        found: Value = not settles
        for each in dict.fromkeys(conditions):
            if isinstance(found, bool):
                found = each
            elif not isinstance(each, bool):
                found = self.condition(f"{opcode} i1 {found.ir}, {each.ir}")
        return found

    def any(self, *conditions: Value) -> Value:
        return self.all(*conditions, opcode="or")

    def negated(self, test: Value) -> Value:
        return self.condition(f"xor i1 {test.ir}, true") if type(test) is Scalar else not test

    def select(self, test: Value, a: Integer, b: Integer) -> Value:
        if isinstance(test, bool):
            return a if test else b
        ends = bounds(a) + bounds(b)
        return python_int(self.let(f"select {typed(test, a, b)}"), min(ends), max(ends))

    def extreme(self, name: str, a: Integer, b: Integer) -> Integer:
        """The "min" or the "max" of two ints."""
        pick = min if name == "min" else max
        if bounds(a)[1] <= bounds(b)[0] or bounds(b)[1] <= bounds(a)[0]:
            return pick(a, b, key=bounds)
        low, high = map(pick, bounds(a), bounds(b))
        return python_int(self.intrinsic("s" + name, a, b).ir, low, high)

    # Memory

    def variable(self, kind: str) -> str:
        with self.at(self.entry):
            return self.let(f"alloca {ir_type(kind)}")

    def offset(self, start: str, index: Integer, kind: str = "i8") -> str:
        """The address that is so many items on from another."""
        if index == 0:
            return start
        return self.let(f"getelementptr {ir_type(kind)}, ptr {start}, i64 {operand(index)}")

    def field(self, name: str) -> str:
        """The address of a field of the call's record."""
        return self.offset(CALL.ir, offset_of(KernelCall, name))

    def load(self, kind: str, at: str) -> Scalar:
        return Scalar(kind, self.let(f"load {ir_type(kind)}, ptr {at}{self._access}"))

    def store(self, kind: str, at: str, value: Value) -> None:
        self.do(f"store {ir_type(kind)} {operand(value)}, ptr {at}{self._access}")

    # Control flow

    def new_block(self) -> IrBlock:
        self.blocks.append(block := IrBlock(self.name()))
        return block

    @contextlib.contextmanager
    def at(self, block: IrBlock) -> Iterator[None]:
        before, self.block = self.block, block
        try:
            yield
        finally:
            self.block = before

    def fork(self, condition: Value, hint: str = "") -> tuple[IrBlock, IrBlock]:
        """End the block, and return those for a true and for a false condition."""
        true, false = self.new_block(), self.new_block()
        self.do(f"br i1 {operand(condition)}, label {true.label}, label {false.label}{hint}")
        return true, false

    def jump(self, block: IrBlock, hint: str = "") -> None:
        self.do(f"br label {block.label}{hint}")

    def end(self) -> NoReturn:
        """End a block whose end no code reaches."""
        self.do("unreachable")
        raise Unreachable

    def either(
        self, condition: Value, one: Callable[[], Any], other: Callable[[], Any], hint: str = ""
    ) -> Any:
        """Write both arms of a choice. If they give Scalars of one kind, return the one taken."""
        if isinstance(condition, bool):
            return (one if condition else other)()
        arms, done, values, labels = self.fork(condition, hint), self.new_block(), [], []
        for self.block, write in zip(arms, (one, other), strict=True):
            values.append(value := write())
            labels.append(self.block.label)
            self.jump(done)
        self.block = done
        return value and Scalar(value.kind, self.let(phi(values, labels)), value.is_weak)

    @contextlib.contextmanager
    def loop(
        self, count: Integer, hint: str = "", step: int = 1, carried: Sequence[Integer] = ()
    ) -> Iterator[Scalar]:
        """Repeat what the `with` block writes, for each index below `count`.

        `self.carried` has the ints that start as `carried`. The block sets it to their next values.
        """
        before, header, index = self.block, self.new_block(), python_int(self.name(), 0)
        self.jump(header)
        self.block = header
        self.carried = values = [python_int(self.name()) for _ in carried]
        self.block, done = self.fork(self.test("ult", index, count))
        yield index
        later = [self.op("add nuw", index, step), *self.carried]
        labels = before.label, self.block.label
        self.jump(header, hint)
        phis = zip([index, *values], [0, *carried], later, strict=False)
        header.lines[:0] = [f"{each.ir} = {phi(incoming, labels)}" for each, *incoming in phis]
        self.block, self.carried = done, values

    def require(self, condition: Value, error: str, message: Any, *numbers: Integer) -> None:
        """Raise unless the condition holds.

        Up to two numbers fill the braces of a message. A list is the arguments as they are.
        """
        if condition is not True:
            condition = self.any(self.unless, condition) if self.unless else condition
            text = self.unit.data(json.dumps([error, message]).encode() + b"\0")
            self.failures.append((self.block.label, text, *map(operand, numbers), "0", "0"))
            passed = self.new_block()
            self.do(f"br i1 {operand(condition)}, label {passed.label}, label %.failed{LIKELY}")
            self.block = passed

    def pass_on_failure(self, has_returned: Value) -> None:
        """After a call: fail as the callee did, unless it has returned."""
        passed, self.block = self.fork(has_returned, LIKELY)
        fields = [self.load(kind, self.field(name)).ir for name, kind in _FAILURE.items()]
        self.failures.append((self.block.label, *fields))
        self.do("br label %.failed")
        self.block = passed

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

    def tried(self, write: Callable[..., Value], *arguments: Any) -> Value:
        """Return what a function gives, and take back what it writes."""
        rewind, value = self.mark(), write(*arguments)
        rewind()
        return value

    def define(self, head: str, *after_failure: str) -> str:
        """Return the function's text. A failure is written to the call's record."""
        self.first.lines[:0], blocks = self.entry.lines, self.blocks[1:]
        if self.failures:
            self.block = IrBlock("%.failed")
            labels, *columns = zip(*self.failures, strict=False)
            values = [
                Scalar(kind, self.let(phi([Scalar(kind, each) for each in column], labels)))
                for kind, column in zip(_FAILURE.values(), columns, strict=False)
            ]
            for name, value in zip(_FAILURE, values, strict=True):
                self.store(value.kind, self.field(name), value)
            self.block.lines += after_failure
            blocks.append(self.block)
        body = "".join([f"{e.label[1:]}:\n  " + "\n  ".join(e.lines) + "\n" for e in blocks])
        return f"define {head} {{\n{body}}}"


def ir_type(kind: str) -> str:
    return IR_TYPES.get(kind, kind)


def operand(value: Value, kind: str = "i64") -> str:
    """A Scalar, a bool or an int of this kind, as the IR has it."""
    if isinstance(value, Scalar):
        return value.ir
    if type(value) is int and LEAST <= value <= MOST:
        return str(value)
    return constant(value, "bool" if isinstance(value, bool) else kind)


def typed(*values: Value) -> str:
    """A list of operands, each after its type."""
    return ", ".join([f"{ir_type(kind_of(each))} {operand(each)}" for each in values])


def is_same(a: Integer, b: Integer) -> bool:
    return operand(a) == operand(b)


def phi(values: Sequence[Value], labels: Sequence[str]) -> str:
    pairs = [f"[{operand(each)}, {label}]" for each, label in zip(values, labels, strict=True)]
    return f"phi {ir_type(kind_of(values[0]))} {', '.join(pairs)}"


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
