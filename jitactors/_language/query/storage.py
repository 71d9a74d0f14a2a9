"""How Arrow stores each type, and routines that copy the rows whose bits are set in a mask.

pyarrow's `filter` is slower than these, and takes no views.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from ..emitter import LIKELY, Emitter, Unit, typed
from ..types import Scalar
from .block import each_bit, function, pointer, word

# The words that describe an array. The first two are indexed by row. `DATA` has the bytes of
# strings, or for views the address of each buffer of those. `LIMIT` is the last address from which
# eight of the bytes can be read.
VALID, ITEMS, DATA, LIMIT = WORDS = range(4)
# A routine takes those, then the mask, its number of words, and where the items and the bytes go.
_MASK, _MASK_WORDS, _NEW_ITEMS, _NEW_DATA = range(4, 8)
CHUNK = 32  # bytes. A string up to this long is copied with whatever follows it


class Storage(NamedTuple):
    """What an array's second buffer holds, and the size of each item."""

    form: str  # "bits", "items", "offsets" or "views"; or "pairs" of addresses, in our own results
    bits: int

    @property
    def routine(self) -> str:
        return f"take.{'items' if self.form == 'views' else self.form}{self.bits}"


BITS, PAIRS, VIEWS = Storage("bits", 1), Storage("pairs", 64), Storage("views", 128)
_BY_ID = {
    pa.bool_().id: BITS,
    **{each.id: Storage("offsets", 32) for each in (pa.string(), pa.binary())},
    **{each.id: Storage("offsets", 64) for each in (pa.large_string(), pa.large_binary())},
    **{each.id: VIEWS for each in (pa.string_view(), pa.binary_view())},
}


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def storage_of(kind: pa.DataType) -> Storage | None:
    """How a type is stored, or None if it is left to pyarrow."""
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return Storage("items", kind.bit_width) if is_number or is_time(kind) else _BY_ID.get(kind.id)


def define_routine(unit: Unit, storage: Storage) -> None:
    if storage.routine not in unit.others:
        with function(unit, storage.routine, "void @(ptr %words)") as out:
            write = {"bits": _take_bits, "offsets": _take_strings, "pairs": _take_strings}
            write.get(storage.form, _take_items)(out, [word(out, n) for n in range(8)], storage)
            out.do("ret void")


@contextlib.contextmanager
def _each_word(out: Emitter, words: list[Scalar]) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
    """Give each word of the mask, its number, and how many rows were taken before it."""
    with out.loop(words[_MASK_WORDS], carried=[0]) as number:
        [taken], mask = out.carried, out.load("i64", pointer(out, words[_MASK], "i64", number))
        yield mask, number, taken
        out.carried = [out.op("add", taken, out.intrinsic("ctpop", mask))]


@contextlib.contextmanager
def _each_row(out: Emitter, words: list[Scalar]) -> Iterator[tuple[Scalar, Scalar]]:
    """Give the place of each row that is taken, among all the rows and among those."""
    with _each_word(out, words) as (mask, number, taken), each_bit(out, mask) as (count, bit):
        yield out.op("add", out.op("shl", number, 6), bit), out.op("add", taken, count)


def _take_items(out: Emitter, words: list[Scalar], storage: Storage) -> None:
    item = f"i{storage.bits}" if storage.bits <= 64 else f"<{storage.bits // 64} x i64>"
    with _each_row(out, words) as (row, place):
        value = out.load(item, pointer(out, words[ITEMS], item, row))
        out.store(item, pointer(out, words[_NEW_ITEMS], item, place), value)


def _take_bits(out: Emitter, words: list[Scalar], _: Storage) -> None:
    """The result starts as all ones. This visits only the zeros, since nulls are usually few."""
    op = out.op
    with _each_word(out, words) as (mask, number, taken):
        given = out.load("i64", pointer(out, words[ITEMS], "i64", number))
        with each_bit(out, op("and", mask, op("xor", given, -1))) as (_count, bit):
            earlier = op("and", mask, op("sub", op("shl", 1, bit), 1))
            place = op("add", taken, out.intrinsic("ctpop", earlier))
            at = pointer(out, words[_NEW_ITEMS], "i64", op("lshr", place, 6))
            out.store("i64", at, op("xor", out.load("i64", at), op("shl", 1, op("and", place, 63))))


def _take_strings(out: Emitter, words: list[Scalar], storage: Storage) -> None:
    op, item, size = out.op, f"i{storage.bits}", out.variable("i64")

    def offset(index: Scalar) -> Scalar:
        return out.convert("zext", out.load(item, pointer(out, words[ITEMS], item, index)), "i64")

    def copy(count: Scalar | int) -> None:
        out.do(f"call void @llvm.memcpy.p0.p0.i64({places}, {typed(count)}, i1 false)")

    last_chunk = op("sub", words[LIMIT], CHUNK - 8)
    out.store("i64", size, 0)
    out.store(item, pointer(out, words[_NEW_ITEMS]), 0)
    with _each_row(out, words) as (row, place):
        index, filled = op("mul", row, 2 if storage == PAIRS else 1), out.load("i64", size)
        start = offset(index)
        length = op("sub", offset(op("add", index, 1)), start)
        address = op("add", words[DATA], start)
        places = f"ptr {pointer(out, words[_NEW_DATA], 'i8', filled)}, ptr {pointer(out, address)}"
        is_chunk = out.all(out.test("sle", length, CHUNK), out.test("sle", address, last_chunk))
        out.either(is_chunk, lambda: copy(CHUNK), lambda: copy(length), LIKELY)
        out.store("i64", size, end := op("add", filled, length))
        at = pointer(out, words[_NEW_ITEMS], item, op("add", place, 1))
        out.store(item, at, out.convert("trunc", end, item))
