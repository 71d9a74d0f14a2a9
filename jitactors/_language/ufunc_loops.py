"""The two loops of a ufunc, which its glue calls with NumPy's starts and steps.

The second takes an item at a time, in order. The first uses vectors. A real formula's is written
as vector IR, and any other is left to LLVM's vectoriser. It needs contiguous items, unless it is
that of plain arithmetic. Each returns whether an integer was divided by zero.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._protocol import kernels
from .._protocol.signature import Signature
from . import Formula, arrays, scalars
from .emitter import CALL, LIKELY, Emitter, quoted, typed
from .functions import Functions
from .lanes import FindRoutine, Lanes
from .spelling import Expression
from .translator import Translator
from .types import IR_TYPES, Integer, Scalar, Value, is_integer, size_of

_ACCESS = ", align 1, !llvm.access.group !0"
_INDEPENDENT, _IN_ORDER = ", !llvm.loop !1", ", !llvm.loop !2"
_HINTS = """!0 = distinct !{}
!1 = distinct !{!1, !{!"llvm.loop.parallel_accesses", !0}, !{!"llvm.loop.unroll.disable"}}
!2 = distinct !{!2, !{!"llvm.loop.isvectorized", i32 1}, !{!"llvm.loop.unroll.disable"}}
"""
_DIVISIONS = "floor_divide", "remainder", "fmod"
_PARAMETERS, _COUNT = "ptr %starts, ptr %steps, i64 %n", Scalar("i64", "%n")

# From the inputs to the results, and whether a division by zero led to one of those.
Compute = Callable[[Emitter, list[Scalar]], tuple[Sequence[Value], Value]]


class _Stream(NamedTuple):
    """The items of an input or an output."""

    kind: str
    start: str
    step: Integer  # in bytes
    is_packed: Value

    def at(self, out: Emitter, index: Integer) -> str:
        offset = out.op("mul nsw", self.step, index)
        return out.let(f"getelementptr inbounds i8, ptr {self.start}, {typed(offset)}")

    def packed(self) -> "_Stream":
        return self._replace(step=size_of(self.kind), is_packed=True)


class _Dividing(Translator):
    """Notes where a value comes from a division by zero, unless a condition has passed that by."""

    def __init__(self, out: Emitter, names: dict[str, Scalar]) -> None:
        super().__init__(out, names)
        self._by_zero: dict[Scalar, Value] = {}

    def by_zero(self, *values: Value) -> Value:
        return self.out.any(*[self._by_zero.get(each, False) for each in values])

    def apply(self, name: str, *values: Value) -> Value:
        out, result = self.out, super().apply(name, *values)
        found = self.by_zero(*values[: 1 if name == "where" else None])
        if name == "where" and any(arms := list(map(self.by_zero, values[1:]))):
            found = out.any(found, scalars.where(out, values[0], *arms))
        elif name in _DIVISIONS and is_integer(result.kind):
            b = values[1]
            found = out.any(found, b == 0 if type(b) is int else scalars.apply(out, "equal", b, 0))
        self._by_zero[result] = found
        return result


def of_formula(
    names: Sequence[str], formula: Formula, signature: Signature, bits: int, find: FindRoutine
) -> tuple[str, bool]:
    """Return the IR for vectors of this many bits, and whether its first loop takes any steps."""
    text = Expression(formula._text, "formula")

    def compute(out: Emitter, items: list[Scalar]) -> tuple[Sequence[Value], Value]:
        translator = _Dividing(out, dict(zip(formula.parameters, items, strict=True)))
        value = translator.translate(text)
        results = value if isinstance(value, tuple) else [value]
        return results, translator.by_zero(*results)

    loops = _Loops(names, signature, compute, formula._is_precise)
    if IR_TYPES["c128"] in formula.ir:
        return loops.for_the_vectoriser(), False
    width = bits // (64 if "double" in formula.ir or "i64" in str(signature) else 32)
    takes_any_steps = "call afn " not in formula.ir  # beside a routine, copying costs little
    return loops.as_vectors(width, find, takes_any_steps), takes_any_steps


def of_function(names: Sequence[str], callee: str, signature: Signature) -> str:
    """Return the IR of loops that inline a function."""
    result = signature.result

    def compute(out: Emitter, items: list[Scalar]) -> tuple[Sequence[Value], Value]:
        pairs = zip(signature.parameters, items, strict=True)
        listed = ", ".join(f"{e.type.ir} {e.type.extension} {item.ir}" for e, item in pairs)
        whole = out.let(f"call {result.ir} @{quoted(callee)}({listed}) alwaysinline")
        is_vector = result.ir.startswith("<") and not result.ir.startswith("<{")
        take = "extractelement {} {}, i32 {}" if is_vector else "extractvalue {} {}, {}"
        parts = [out.let(take.format(result.ir, whole, n)) for n in range(len(result.fields))]
        return list(map(Scalar, map(str, signature.outputs), parts or [whole])), False

    return _Loops(names, signature, compute).for_the_vectoriser()


def declaration(callee: str, signature: Signature) -> str:
    listed = ", ".join(f"{each.type.ir} {each.type.extension}" for each in signature.parameters)
    result = signature.result
    return f"declare {result.extension} {result.ir} @{quoted(callee)}({listed})\n"


class _Loops:
    """Writes the two functions for one signature."""

    def __init__(
        self, names: Sequence[str], signature: Signature, compute: Compute, is_precise: bool = False
    ) -> None:
        self._functions = Functions(is_kernel=False, is_precise=is_precise)
        self._first, self._second = map(quoted, names)
        self._kinds = list(map(str, signature.operands))
        self._inputs = len(signature.parameters)
        self._compute = compute

    def for_the_vectoriser(self) -> str:
        def independent(out: Emitter, streams: list[_Stream]) -> Value:
            return self._items(out, [each.packed() for each in streams], _INDEPENDENT)

        return self._text(independent, '"prefer-vector-width"="512"')

    def as_vectors(self, width: int, find_routine: FindRoutine, takes_any_steps: bool) -> str:
        def blocks(out: Emitter, streams: list[_Stream]) -> Value:
            """Take whole vectors, and pass the last items to the second loop."""
            lanes, whole = Lanes(out, width, find_routine), out.op("and", _COUNT, -width)
            if takes_any_steps:
                inputs = [_repeated(lanes, each) for each in streams[: self._inputs]]
            else:
                streams = [each.packed() for each in streams]
                inputs = streams[: self._inputs]
            with out.loop(whole, _IN_ORDER, width) as index:
                places = [*inputs, *streams[self._inputs :]]
                self._block(lanes, [each._replace(start=each.at(out, index)) for each in places])
            starts, rest = out.variable(f"[{len(streams)} x ptr]"), out.op("sub", _COUNT, whole)
            for number, each in enumerate(streams):
                out.do(f"store ptr {each.at(out, whole)}, ptr {out.offset(starts, number, 'ptr')}")
            given = f"ptr {starts}, ptr %steps, i64 {rest.ir}"
            return out.condition(f"call i1 @{self._second}({given})")

        return self._text(blocks, quoted(kernels.OPTIMISED))

    def _text(self, write_first: Callable[[Emitter, list[_Stream]], Value], attribute: str) -> str:
        loops = []
        for name, write in ((self._first, write_first), (self._second, self._items)):
            out = Emitter(self._functions.unit, _ACCESS)
            out.entry.lines.append(f"{CALL.ir} = alloca [{self._functions.record_size} x i8]")
            self._flag = out.variable("i8, align 64")  # or vectors are spilled across cache lines
            arrays.store(out, "bool", self._flag, False)
            in_the_rest = write(out, [_stream(out, *each) for each in enumerate(self._kinds)])
            out.do(f"ret {typed(out.any(arrays.load(out, 'bool', self._flag), in_the_rest))}")
            loops.append(out.define(f"zeroext i1 @{name}({_PARAMETERS}) {attribute}"))
        return self._functions.unit.text([*loops, *self._functions.texts(), _HINTS])

    def _note(self, out: Emitter, by_zero: Value) -> None:
        earlier = arrays.load(out, "bool", self._flag)
        arrays.store(out, "bool", self._flag, out.any(earlier, by_zero))

    def _items(self, out: Emitter, streams: list[_Stream], hint: str = _IN_ORDER) -> Value:
        with out.loop(_COUNT, hint) as index:
            places = [(each.kind, each.at(out, index)) for each in streams]
            items = [arrays.load(out, *each) for each in places[: self._inputs]]
            results, by_zero = self._compute(out, items)
            for each, result in zip(places[self._inputs :], results, strict=True):
                arrays.store(out, *each, result)
            if by_zero:
                self._note(out, by_zero)
        return False

    def _block(self, lanes: Lanes, streams: list[_Stream]) -> None:
        results, by_zero = self._compute(lanes, [_load(lanes, e) for e in streams[: self._inputs]])
        for each, result in zip(streams[self._inputs :], results, strict=True):
            _store(lanes, each, scalars.cast(lanes, result, each.kind))
        if by_zero:
            self._note(lanes.plain, lanes.plain.test("ne", lanes.mask(by_zero), 0))


def _stream(out: Emitter, number: int, kind: str) -> _Stream:
    start = out.load("ptr", out.offset("%starts", number, "ptr"))
    step = out.load("i64", out.offset("%steps", number, "i64"))
    return _Stream(kind, start.ir, step, out.test("eq", step, size_of(kind)))


def _repeated(lanes: Lanes, each: _Stream) -> _Stream:
    """Read an input whose step is 0 from a block of copies, as if it were contiguous."""
    out, item = lanes.plain, arrays.stored_type(each.kind)
    copies, stays = out.variable(lanes.type(item)), out.test("eq", each.step, 0)
    lanes.store(item, copies, lanes.spread(out.load(item, each.start)))
    start = out.let(f"select i1 {stays.ir}, ptr {copies}, ptr {each.start}")
    return each._replace(start=start, is_packed=out.any(stays, each.is_packed))


def _load(lanes: Lanes, each: _Stream) -> Scalar:
    out, item = lanes.plain, arrays.stored_type(each.kind)

    def gather() -> Scalar:
        return lanes.joined(item, (out.load(item, each.at(out, n)) for n in range(lanes.width)))

    load = functools.partial(lanes.load, item, each.start)
    items = lanes.branch(each.is_packed, item, load, gather, hint=LIKELY)
    return scalars.cast(lanes, items, each.kind)


def _store(lanes: Lanes, each: _Stream, result: Scalar) -> None:
    out, item = lanes.plain, arrays.stored_type(each.kind)
    items = lanes.convert("zext", result, item)

    def scatter() -> None:
        lanes.store(item, spare := out.variable(lanes.type(item)), items)
        with out.loop(lanes.width, _IN_ORDER) as lane:
            out.store(item, each.at(out, lane), out.load(item, out.offset(spare, lane, item)))

    out.either(each.is_packed, lambda: lanes.store(item, each.start, items), scatter, LIKELY)
