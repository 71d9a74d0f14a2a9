"""Routines that copy the rows whose bits are set in a mask. pyarrow's are slower, and lack views.

Each takes a table of words: the mask, its number of words, the items and where they go. That for
strings also takes their bytes, the last address from which a chunk can be read, and where those go.
"""

import contextlib
import functools
from collections.abc import Iterator

import pyarrow as pa

from .. import integers
from ..emitter import LIKELY, Emitter, Unit
from ..types import Scalar
from .block import definition, each_bit, load, ones, pointer, word
from .columns import OFFSET_BITS

BITS, PAIRS = "take.bits", "take.pairs"  # the second is for strings that have a start and an end
CHUNK = 32  # bytes. A string up to this long is copied with whatever follows it
OFFSETS = OFFSET_BITS | {pa.binary(): 32, pa.large_binary(): 64}
VIEWS = pa.string_view(), pa.binary_view()
_MASK, _WORDS, _FROM, _TO, _DATA, _LIMIT, _BYTES = range(7)


def routine_for(kind: pa.DataType) -> str | None:
    if kind in OFFSETS:
        return f"take.offsets{OFFSETS[kind]}"
    if kind in VIEWS:
        return "take.items128"
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if is_number or pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return f"take.items{kind.bit_width}"
    return BITS if kind == pa.bool_() else None


def write(unit: Unit, name: str) -> str:
    out, bits = Emitter(unit), name.lstrip("abcdefghijklmnopqrstuvwxyz.")
    words = [
        word(out, number) for number in range(7 if "items" not in name and name != BITS else 4)
    ]
    if name == BITS:
        _bits(out, words)
    elif "items" in name:
        _items(out, words, f"i{bits}" if int(bits) <= 64 else f"<{int(bits) // 64} x i64>")
    else:
        _strings(out, words, f"i{bits or 64}", 2 if name == PAIRS else 1)
    out.do("ret void")
    return definition(f"void @{name}(ptr %words)", out)


@contextlib.contextmanager
def _each_word(out: Emitter, words: list[Scalar]) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
    """Give each word of the mask, its number, and how many rows were taken before it."""
    with out.loop(words[_WORDS], carried=[0]) as number:
        [taken], mask = out.carried, load(out, "i64", pointer(out, words[_MASK], "i64", number))
        yield mask, number, taken
        out.carried = [integers.wrapping(out, "add", taken, ones(out, mask))]


@contextlib.contextmanager
def _each_row(out: Emitter, words: list[Scalar]) -> Iterator[tuple[Scalar, Scalar]]:
    """Give its place among all the rows, and among those that are taken."""
    op = functools.partial(integers.wrapping, out)
    with _each_word(out, words) as (mask, number, taken), each_bit(out, mask) as (count, bit):
        yield op("add", op("shl", number, 6), bit), op("add", taken, count)


def _items(out: Emitter, words: list[Scalar], item: str) -> None:
    with _each_row(out, words) as (row, place):
        value = load(out, item, pointer(out, words[_FROM], item, row))
        out.do(f"store {item} {value.ir}, ptr {pointer(out, words[_TO], item, place)}, align 1")


def _bits(out: Emitter, words: list[Scalar]) -> None:
    """The result starts as all ones. This visits only the zeros, since nulls are usually few."""
    op = functools.partial(integers.wrapping, out)
    with _each_word(out, words) as (mask, number, taken):
        given = load(out, "i64", pointer(out, words[_FROM], "i64", number))
        with each_bit(out, op("and", mask, op("xor", given, -1))) as (_, bit):
            place = op("add", taken, ones(out, op("and", mask, op("sub", op("shl", 1, bit), 1))))
            at = pointer(out, words[_TO], "i64", op("lshr", place, 6))
            cleared = op("xor", load(out, "i64", at), op("shl", 1, op("and", place, 63)))
            out.do(f"store i64 {cleared.ir}, ptr {at}")


def _strings(out: Emitter, words: list[Scalar], item: str, stride: int) -> None:
    op, size = functools.partial(integers.wrapping, out), out.variable("i64")

    def offset(index: Scalar) -> Scalar:
        found = load(out, item, pointer(out, words[_FROM], item, index))
        return found if item == "i64" else Scalar("i64", out.let(f"zext i32 {found.ir} to i64"))

    def copy(count: str) -> None:
        out.do(f"call void @llvm.memcpy.p0.p0.i64({places}, i64 {count}, i1 false)")

    out.do(f"store i64 0, ptr {size}")
    out.do(f"store {item} 0, ptr {pointer(out, words[_TO])}")
    with _each_row(out, words) as (row, place):
        index, filled = op("mul", row, stride), load(out, "i64", size)
        start = offset(index)
        length, address = (
            op("sub", offset(op("add", index, 1)), start),
            op("add", words[_DATA], start),
        )
        places = f"ptr {pointer(out, words[_BYTES], 'i8', filled)}, ptr {pointer(out, address)}"
        tests = [
            integers.compare(out, "sle", *e) for e in ((length, CHUNK), (address, words[_LIMIT]))
        ]
        out.either(
            integers.both(out, *tests), lambda: copy(str(CHUNK)), lambda: copy(length.ir), LIKELY
        )
        out.do(f"store i64 {(end := op('add', filled, length).ir)}, ptr {size}")
        end = end if item == "i64" else out.let(f"trunc i64 {end} to i32")
        out.do(f"store {item} {end}, ptr {pointer(out, words[_TO], item, op('add', place, 1))}")
