"""Write the part of a thunk that turns Python's arguments into the machine code's parameters."""

import struct
from collections.abc import Callable, Iterable

from ..._platform.objects import Buffer
from ..._protocol.signature import Parameter, Signature
from ..._protocol.value_types import ARROW_FORMATS, Memory
from .emitter import GlueEmitter

_COMPLEX_SIZES = {"F": 8, "D": 16}
_Shaped = tuple[str, list[str]]  # a pointer, and the length of each dimension


def convert(out: GlueEmitter, signature: Signature) -> list[str]:
    lengths = _Lengths(out)
    converted = []
    for index, parameter in enumerate(signature.arguments):
        obj = out.load("ptr", "%args", 8 * index)
        if parameter.shape:
            take = _column if parameter.role == "arrow" else _array
            taken = _or_none(out, obj, parameter, take)
            lengths.check(parameter, taken[1])
            converted.append(taken[0])
        elif memory := parameter.type.memory:
            converted.append(_in_memory(out, obj, memory))
        else:
            converted.append(out.unbox(obj, parameter.type))
    values = []
    for parameter in signature.parameters:
        if parameter.role == "length":
            values.append(out.narrow(lengths[parameter.name], parameter.type))
        else:
            values.append(_cancel_byte(out) if parameter.role == "cancel" else converted.pop(0))
    return values


class _Lengths:
    """The value of each named length. None has a length of -1, which agrees with any."""

    def __init__(self, out: GlueEmitter) -> None:
        self._out = out
        self._known: dict[str, str] = {}
        self._may_be_absent = False

    def check(self, parameter: Parameter, lengths: list[str]) -> None:
        out = self._out
        self._may_be_absent |= parameter.optional
        for wanted, length in zip(parameter.shape, lengths, strict=True):
            expected = wanted if isinstance(wanted, int) else self._known.setdefault(wanted, length)
            if expected == length:
                continue
            agrees = out.let(f"icmp eq i64 {length}, {expected}")
            if self._may_be_absent:
                absent = out.let(f"icmp slt i64 {out.let(f'or i64 {length}, {expected}')}, 0")
                agrees = out.let(f"or i1 {agrees}, {absent}")
                self._known[str(wanted)] = self._larger(length, expected)
            out.require(agrees)

    def _larger(self, one: object, other: object) -> str:
        return self._out.let(f"call i64 @llvm.smax(i64 {one}, i64 {other})")

    def __getitem__(self, name: str) -> str:
        return self._larger(self._known[name], 0) if self._may_be_absent else self._known[name]


def _or_none(
    out: GlueEmitter,
    obj: str,
    parameter: Parameter,
    take: Callable[[GlueEmitter, str, Parameter], _Shaped],
) -> _Shaped:
    if not parameter.optional:
        return take(out, obj, parameter)
    absent, done = out.block, out.name()
    out.require(out.let(f"icmp ne ptr {obj}, @_Py_NoneStruct"), done)
    (pointer, lengths), present = take(out, obj, parameter), out.block
    pointer = out.join("ptr", done, (pointer, present), ("null", absent))
    return pointer, [out.let(f"phi i64 [{each}, %{present}], [-1, %{absent}]") for each in lengths]


def _array(out: GlueEmitter, obj: str, array: Parameter) -> _Shaped:
    item, view = array.type, out.view()
    # To NumPy, "c" is a string type, which it exports under another code.
    exact = [
        each
        for each in item.letters
        if (_COMPLEX_SIZES.get(each) or struct.calcsize(each)) == item.size and each != "c"
    ]
    out.require(
        out.let(
            f"call i1 @jitactors.array(ptr {obj}, ptr {view}, i1 {int(array.mutable)}, "
            f"i1 {int(array.role == 'array')}, "
            f"i64 {len(array.shape)}, i64 {item.size}, i64 {item.alignment}, "
            f"i64 {_letter_set(exact)}, i64 {_letter_set(item.letters)})"
        )
    )
    shape = out.read("ptr", view, Buffer, "shape")
    lengths = [out.load("i64", shape, 8 * axis) for axis in range(len(array.shape))]
    if array.role == "array":
        return out.load("ptr", view, 0), lengths
    record = out.variable(f"[{1 + len(lengths)} x i64]")
    arguments = f"ptr {view}, i64 {len(lengths)}, i64 {item.size}, ptr {record}"
    out.require(out.let(f"call i1 @jitactors.strides({arguments})"))
    return record, lengths


def _letter_set(letters: Iterable[str]) -> int:
    return sum(1 << ord(each) - ord("?") for each in letters)


def _column(out: GlueEmitter, obj: str, column: Parameter) -> _Shaped:
    holder, name = out.variable("ptr"), column.type.spelling
    out.prologue.append(f"store ptr null, ptr {holder}")
    out.releases.append(f"call void @jitactors.release_arrow(ptr {holder})")
    text, spelling = ARROW_FORMATS.get(name, ""), out.variable(kind := f"[{len(name) + 1} x i8]")
    out.do(f'store {kind} c"{name}\\00", ptr {spelling}')
    letters, count = int.from_bytes(text.encode(), "little"), len(text) + (text[-1:] != ":")
    given = f"ptr {obj}, ptr {holder}, i64 {letters}, i64 {count}, ptr {spelling}"
    array = out.let(f"call ptr @jitactors.arrow({given})")
    out.require(out.let(f"icmp ne ptr {array}, null"))
    return array, [out.load("i64", array, 0)]


def _in_memory(out: GlueEmitter, obj: str, memory: Memory) -> str:
    """A byval argument is copied first, since the call's own copy assumes its alignment."""
    size, alignment, is_result = memory
    checks = f"i1 {int(is_result)}, i64 {size}, i64 {alignment if is_result else 1}"
    data = out.let(f"call ptr @jitactors.memory(ptr {obj}, ptr {out.view()}, {checks})")
    out.require(out.let(f"icmp ne ptr {data}, null"))
    if is_result:
        return data
    copy = out.variable(f"[{size} x i8], align {max(alignment, 16)}")
    out.do(f"call void @llvm.memcpy(ptr {copy}, ptr {data}, i64 {size}, i1 false)")
    return copy


def _cancel_byte(out: GlueEmitter) -> str:
    out.do("store i8 0, ptr %never")
    given = out.let(f"inttoptr i64 {out.let('and i64 %bits, -2')} to ptr")
    return out.let(f"select i1 {out.let(f'icmp eq ptr {given}, null')}, ptr %never, ptr {given}")
