"""The two loops of a ufunc, which _worker/glue/ufuncs.ll calls with NumPy's starts and steps.

The second takes an item at a time, in order. The first uses vectors. A real formula's is written
as vector IR, and any other is left to LLVM's vectoriser. It needs contiguous items, unless it is
that of plain arithmetic. Each returns whether an integer was divided by zero.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._protocol import kernels
from .._protocol.signature import Signature
from .._protocol.value_types import Type
from . import Formula, arrays, integers, scalars
from .emitter import LIKELY, Emitter, quoted
from .functions import Functions
from .lanes import FindRoutine, Lanes
from .spelling import Expression
from .translator import Translator
from .types import IR_TYPES, Scalar, Value, is_integer, size_of

_ACCESS = "align 1, !llvm.access.group !0"
_INDEPENDENT, _IN_ORDER = "!llvm.loop !1", "!llvm.loop !2"
_HINTS = """!0 = distinct !{}
!1 = distinct !{!1, !{!"llvm.loop.parallel_accesses", !0}, !{!"llvm.loop.unroll.disable"}}
!2 = distinct !{!2, !{!"llvm.loop.isvectorized", i32 1}, !{!"llvm.loop.unroll.disable"}}
"""
_CALLS_A_ROUTINE = re.compile(r"call afn ")
_DIVISIONS = "floor_divide", "remainder", "fmod"

# From the inputs to the results, and whether a division by zero led to one of those.
Compute = Callable[[Emitter, list[Scalar]], tuple[Sequence[Value], Value]]


class Vectors(NamedTuple):
    """What the processor has."""

    bits: int
    find_routine: FindRoutine


class _Operand(NamedTuple):
    kind: str
    start: str
    step: Scalar
    is_packed: Value


class _Dividing(Translator):
    """Notes where a value comes from a division by zero, unless a condition has passed that by."""

    def __init__(self, out: Emitter, names: dict[str, Scalar]) -> None:
        super().__init__(out, names)
        self._by_zero: dict[Scalar, Value] = {}

    def by_zero(self, *values: Value) -> Value:
        found = [self._by_zero.get(each, False) for each in values]
        return functools.reduce(
            functools.partial(integers.both, self.out, opcode="or"), found, False
        )

    def apply(self, name: str, *values: Value) -> Value:
        out, result = self.out, super().apply(name, *values)
        found = self.by_zero(*values[: 1 if name == "where" else None])
        if name == "where" and any(arms := list(map(self.by_zero, values[1:]))):
            found = integers.both(out, found, scalars.where(out, values[0], *arms), "or")
        elif name in _DIVISIONS and is_integer(result.kind):
            is_zero = (
                values[1] == 0
                if type(values[1]) is int
                else scalars.apply(out, "equal", values[1], 0)
            )
            found = integers.both(out, found, is_zero, "or")
        self._by_zero[result] = found
        return result


def kind_of_item(item: Type) -> str:
    return "bool" if item.kind == "bool" else str(item)


def of_formula(
    names: tuple[str, str], formula: Formula, signature: Signature, vectors: Vectors
) -> tuple[str, bool]:
    """Return the IR, and whether its first loop takes any steps."""
    text, functions = (
        Expression(formula._text, "formula"),
        Functions(False, is_precise=formula._is_precise),
    )

    def compute(out: Emitter, items: list[Scalar]) -> tuple[Sequence[Value], Value]:
        translator = _Dividing(out, dict(zip(formula.parameters, items, strict=True)))
        value = translator.translate(text)
        results = value if isinstance(value, tuple) else [value]
        return results, translator.by_zero(*results)

    loops = _Loops(functions, signature, compute)
    if IR_TYPES["c128"] in formula.ir:
        return loops.for_the_vectoriser(*names), False
    width = vectors.bits // (64 if "double" in formula.ir or "i64" in str(signature) else 32)
    if _CALLS_A_ROUTINE.search(formula.ir):  # copying costs little then
        return loops.as_vectors(*names, width, vectors.find_routine, False), False
    return loops.as_vectors(*names, width, vectors.find_routine, True), True


def of_function(names: tuple[str, str], callee: str, signature: Signature) -> str:
    """The IR of loops that inline a function."""
    result = signature.result

    def compute(out: Emitter, items: list[Scalar]) -> tuple[Sequence[Value], Value]:
        pairs = zip(signature.parameters, items, strict=True)
        listed = ", ".join(f"{e.type.ir} {e.type.extension} {item.ir}" for e, item in pairs)
        whole = out.let(f"call {result.ir} @{quoted(callee)}({listed}) alwaysinline")
        is_vector = result.ir.startswith("<") and not result.ir.startswith("<{")
        take = (
            f"extractelement {result.ir} {whole}, i32"
            if is_vector
            else f"extractvalue {result.ir} {whole},"
        )
        parts = [out.let(f"{take} {n}") for n in range(len(result.fields))] or [whole]
        return list(map(Scalar, map(kind_of_item, signature.outputs), parts)), False

    return _Loops(Functions(False), signature, compute).for_the_vectoriser(*names)


def declaration(callee: str, signature: Signature) -> str:
    listed = ", ".join(f"{each.type.ir} {each.type.extension}" for each in signature.parameters)
    return (
        f"declare {signature.result.extension} {signature.result.ir} @{quoted(callee)}({listed})\n"
    )


class _Loops:
    """Writes the two functions for one signature."""

    def __init__(self, functions: Functions, signature: Signature, compute: Compute) -> None:
        self._functions = functions
        self._kinds = list(map(kind_of_item, signature.operands))
        self._inputs = len(signature.parameters)
        self._compute = compute

    def for_the_vectoriser(self, first: str, second: str) -> str:
        attribute = '"prefer-vector-width"="512"'
        return self._text(
            self._define(first, attribute, functools.partial(self._items, hint=_INDEPENDENT)),
            self._define(second, attribute, self._items),
        )

    def as_vectors(
        self, first: str, second: str, width: int, find_routine: FindRoutine, takes_any_steps: bool
    ) -> str:
        def blocks(out: Emitter, operands: list[_Operand]) -> Value:
            lanes = Lanes(out, width, find_routine)
            whole = integers.wrapping(out, "and", integers.length("%n"), -width)
            if takes_any_steps:
                inputs, outputs = operands[: self._inputs], operands[self._inputs :]
                places = [*[_repeated(lanes, each) for each in inputs], *outputs]
            else:
                places = operands = list(map(_packed, operands))
            with out.loop(whole, _IN_ORDER, width) as index:
                self._block(lanes, [_moved(out, each, index) for each in places])
            starts = out.variable(f"[{len(operands)} x ptr]")
            for number, each in enumerate(operands):
                at = out.let(f"getelementptr ptr, ptr {starts}, i64 {number}")
                out.do(f"store ptr {_moved(out, each, whole).start}, ptr {at}")
            rest = f"ptr {starts}, ptr %steps, i64 {out.let(f'sub i64 %n, {whole.ir}')}"
            return Scalar("bool", out.let(f"call i1 @{quoted(second)}({rest})"))

        attribute = quoted(kernels.OPTIMISED)
        return self._text(
            self._define(first, attribute, blocks), self._define(second, attribute, self._items)
        )

    def _text(self, *loops: str) -> str:
        return self._functions.unit.text([*loops, *self._functions.texts(), _HINTS])

    def _define(
        self, name: str, attribute: str, write: Callable[[Emitter, list[_Operand]], Value]
    ) -> str:
        out, operands = Emitter(self._functions.unit), []
        out.entry.lines.append(f"%.call = alloca [{self._functions.record_size} x i8]")
        self._flag = out.variable("i8, align 64")  # or vectors are spilled across cache lines
        arrays.store(out, "bool", self._flag, False)
        for number, kind in enumerate(self._kinds):
            start, step = (
                out.let(
                    f"load {ir}, ptr {out.let(f'getelementptr {ir}, ptr {table}, i64 {number}')}"
                )
                for ir, table in (("ptr", "%starts"), ("i64", "%steps"))
            )
            is_packed = integers.compare(out, "eq", Scalar("i64", step), size_of(kind))
            operands.append(_Operand(kind, start, Scalar("i64", step), is_packed))
        in_the_rest = write(out, operands)
        by_zero = integers.both(out, arrays.load(out, "bool", self._flag), in_the_rest, "or")
        out.do(f"ret i1 {by_zero.ir}")
        head = f"define zeroext i1 @{quoted(name)}(ptr %starts, ptr %steps, i64 %n) {attribute}"
        return f"{head} {{\n{out.body([])}}}"

    def _note(self, out: Emitter, by_zero: Value) -> None:
        if by_zero is not False:
            earlier = arrays.load(out, "bool", self._flag)
            arrays.store(out, "bool", self._flag, integers.both(out, earlier, by_zero, "or"))

    def _items(self, out: Emitter, operands: list[_Operand], hint: str = _IN_ORDER) -> bool:
        if hint == _INDEPENDENT:
            operands = list(map(_packed, operands))
        with out.loop(integers.length("%n"), hint) as index:
            places = [_moved(out, each, index) for each in operands]
            items = [
                arrays.load(out, e.kind, f"{e.start}, {_ACCESS}") for e in places[: self._inputs]
            ]
            results, by_zero = self._compute(out, items)
            for each, result in zip(places[self._inputs :], results, strict=True):
                arrays.store(out, each.kind, f"{each.start}, {_ACCESS}", result)
            self._note(out, by_zero)
        return False

    def _block(self, lanes: Lanes, operands: list[_Operand]) -> None:
        items = [_load(lanes, each) for each in operands[: self._inputs]]
        results, by_zero = self._compute(lanes, items)
        for each, result in zip(operands[self._inputs :], results, strict=True):
            _store(lanes, each, scalars.cast(lanes, result, each.kind).ir)
        if by_zero is not False:
            is_any = lanes.plain.let(f"icmp ne i{lanes.width} {lanes.bits(by_zero)}, 0")
            self._note(lanes.plain, Scalar("bool", is_any))


def _packed(each: _Operand) -> _Operand:
    return each._replace(step=Scalar("i64", str(size_of(each.kind))), is_packed=True)


def _moved(out: Emitter, each: _Operand, index: Value) -> _Operand:
    offset = integers.wrapping(out, "mul nsw", each.step, index).ir
    return each._replace(
        start=out.let(f"getelementptr inbounds i8, ptr {each.start}, i64 {offset}")
    )


def _repeated(lanes: Lanes, each: _Operand) -> _Operand:
    """An input with a step of 0 is read from a block of copies, as if it were contiguous."""
    out, item = lanes.plain, arrays.stored_type(each.kind)
    copies, first = (
        out.variable(lanes.type(item)),
        out.let(f"load {item}, ptr {each.start}, align 1"),
    )
    out.do(f"store {lanes.type(item)} {lanes.spread(item, first)}, ptr {copies}")
    stays = integers.compare(out, "eq", each.step, 0)
    start = out.let(f"select i1 {stays.ir}, ptr {copies}, ptr {each.start}")
    return each._replace(start=start, is_packed=integers.both(out, stays, each.is_packed, "or"))


def _load(lanes: Lanes, each: _Operand) -> Scalar:
    out, item = lanes.plain, arrays.stored_type(each.kind)
    vector = lanes.type(item)

    def gather() -> Scalar:
        items = "poison"
        for lane in range(lanes.width):
            loaded = out.let(f"load {item}, ptr {_moved(out, each, lane).start}, align 1")
            items = out.let(f"insertelement {vector} {items}, {item} {loaded}, i64 {lane}")
        return Scalar(vector, items)

    def load() -> Scalar:
        return Scalar(vector, out.let(f"load {vector}, ptr {each.start}, align 1"))

    items = out.either(each.is_packed, load, gather, LIKELY).ir
    return Scalar(each.kind, lanes.let(f"icmp ne i8 {items}, 0") if each.kind == "bool" else items)


def _store(lanes: Lanes, each: _Operand, result: str) -> None:
    out, item = lanes.plain, arrays.stored_type(each.kind)
    items = lanes.typed(
        item, lanes.let(f"zext i1 {result} to i8") if each.kind == "bool" else result
    )

    def scatter() -> None:
        spare = out.variable(lanes.type(item))
        out.do(f"store {items}, ptr {spare}")
        with out.loop(lanes.width, _IN_ORDER) as lane:
            at = out.let(f"getelementptr {item}, ptr {spare}, i64 {lane.ir}")
            loaded = out.let(f"load {item}, ptr {at}")
            out.do(f"store {item} {loaded}, ptr {_moved(out, each, lane).start}, align 1")

    store = functools.partial(out.do, f"store {items}, ptr {each.start}, align 1")
    out.either(each.is_packed, store, scatter, LIKELY)
