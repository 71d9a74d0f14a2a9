"""Stores a formula's value for each row, or adds it up, and makes pyarrow's values of that."""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from .. import scalars
from ..types import Integer, Value, extremes, kind_of
from . import storage, strings, ticks, values
from .block import ROWS, TRUTHS, VALIDITY, Accumulator, RowBlock
from .columns import TYPES
from .ticks import Ticks
from .values import NULL, OTHER, STRING, Datum

_LETTERS = {"i64": "q", "u64": "Q", "f64": "d"}  # for struct


def accumulated(
    block: RowBlock, name: str, value: Value, kind: str, where: Value, unit: Any = 0
) -> Accumulator:
    """Apply a ufunc to a new cell and to the value. `unit` is the operand that changes nothing."""
    lanes = f"{ROWS}{_LETTERS[kind]}"
    at = block.cell(offset := block.space.add_cell(struct.pack(lanes, *[unit] * ROWS)))
    item = scalars.where(block, where, scalars.cast(block, value, kind), unit)
    block.store(kind, at, scalars.apply(block, name, block.load(kind, at), item))
    return Accumulator(offset, lanes)


def counted(block: RowBlock, where: Value) -> Accumulator:
    out, at = block.plain, block.cell(offset := block.space.add_cell(bytes(8)))
    total = out.op("add", out.load("i64", at), out.intrinsic("ctpop", block.mask(where)))
    out.store("i64", at, total)
    return Accumulator(offset, "q")


class Stored(NamedTuple):
    """A value for each row. A string's is its start and its end, and `size` adds up their bytes."""

    type: pa.DataType
    bitmap: int
    word: int = 0  # with the address of its items, unless those are bits
    size: Accumulator | None = None


def stored(block: RowBlock, datum: Datum, counts: Value) -> Stored:
    """Store a value for each row. A row that does not count is null."""
    datum.check_can_be_read()
    value, bitmap, valid = datum.value, block.space.add_bitmap(), block.all(datum.valid, counts)
    block.store("bool", block.in_bitmap(VALIDITY, bitmap), valid)
    if datum.family == NULL:
        return Stored(pa.null(), bitmap)
    if datum.is_bool:
        block.store("bool", block.in_bitmap(TRUTHS, bitmap), value)
        return Stored(pa.bool_(), bitmap)
    if datum.family == STRING:
        _, start, length = strings.in_lanes(block, value)
        word = _store_pairs(block, start, block.op("add", start, block.select(valid, length, 0)))
        storage.define_routine(block.unit, storage.PAIRS)
        size = accumulated(block, "add", length, "i64", valid)
        return Stored(pa.large_string(), bitmap, word, size)
    kind = _type_of(value)
    if kind.bit_width == 128:
        return Stored(kind, bitmap, _store_pairs(block, value.low, ticks.high_half(block, value)))
    if isinstance(value, Ticks):
        item = block.convert("trunc", value.low, f"i{kind.bit_width}")
    else:
        item = scalars.cast(block, value, kind_of(value))
    word = block.space.add_output(kind.byte_width)
    block.store(item.kind, block.at_row(word, item.kind), item)
    return Stored(kind, bitmap, word)


def _type_of(value: Value) -> pa.DataType:
    return value.type if isinstance(value, Ticks) else TYPES[kind_of(value)]


def _store_pairs(block: RowBlock, first: Integer, second: Integer) -> int:
    """Store two words for each row, and return the word of their buffer."""
    one, other = block.vector("i64", first), block.vector("i64", second)
    order, word = [e for n in range(ROWS) for e in (n, ROWS + n)], block.space.add_output(16)
    pairs = block.shuffled(one, other, order, f"<{2 * ROWS} x i64>")
    block.plain.store(pairs.kind, block.at_row(word, "[2 x i64]"), pairs)
    return word


class Total(NamedTuple):
    """An aggregate. Its state is the number of values so far, and their sum or their extreme."""

    name: str
    type: pa.DataType
    counter: Accumulator
    parts: Sequence[Accumulator] = ()  # of a sum of integers: the upper and the lower 32 bits
    rows: Stored | None = None  # what pyarrow must search for the extreme of

    def updated(self, state: tuple[int, Any], cells: pa.Buffer, rows: Any) -> tuple[int, Any]:
        (count, earlier), [more] = state, self.counter.lanes(cells)
        if not more or self.name == "count":
            return count + more, earlier
        lanes = [each.lanes(cells) for each in self.parts]
        if self.name in ("sum", "mean"):
            found = sum(lanes[0]) if len(lanes) == 1 else (sum(lanes[0]) << 32) + sum(lanes[1])
            return count + more, earlier + found if count else found
        candidates = lanes[0] if lanes else [_extreme(self.name, rows)]
        found = (min if self.name == "min" else max)([*[earlier] * bool(count), *candidates])
        return count + more, math.nan if any(each != each for each in candidates) else found

    def result(self, state: tuple[int, Any], label: str) -> pa.Array:
        count, value = state
        if self.name == "count":
            value = count
        elif count and self.name == "mean":
            value /= count
        elif count and self.type == pa.bool_():
            value = bool(value)
        try:
            return pa.array([value], self.type)
        except OverflowError:
            message = "the sum does not fit in 64 bits; write sum(1.0 * x)"
            raise OverflowError(f"{label}: {message}") from None


def _extreme(name: str, rows: pa.Array) -> Any:
    from pyarrow import compute  # which is slow to import

    if pa.types.is_decimal(rows.type):  # it has no kernel for narrower ones
        rows = rows.cast(pa.decimal128(rows.type.precision, rows.type.scale))
    return getattr(compute, name)(rows).as_py()


def total(block: RowBlock, name: str, datum: Datum, counts: Value) -> Total:
    where = block.all(datum.valid, counts)
    count = counted(block, where)
    if name == "count" or datum.family == NULL:
        return Total(name, pa.int64() if name == "count" else pa.null(), count)
    if name in ("min", "max"):
        return _least_or_most(block, name, count, datum, where)
    value = values.as_number(block, datum, name)
    if (kind := kind_of(value))[0] == "f":
        return Total(name, pa.float64(), count, [accumulated(block, "add", value, "f64", where)])
    result = pa.float64() if name == "mean" else pa.uint64() if kind == "u64" else pa.int64()
    if kind == "bool":
        return Total(name, result, count, [counted(block, block.all(where, value))])
    upper = block.op("lshr" if kind == "u64" else "ashr", value, 32)
    halves = upper, block.op("and", value, 0xFFFF_FFFF)
    return Total(name, result, count, [accumulated(block, "add", e, "i64", where) for e in halves])


def _least_or_most(
    block: RowBlock, name: str, count: Accumulator, datum: Datum, where: Value
) -> Total:
    datum.check_has_an_order()
    if datum.family in (STRING, OTHER) or pa.types.is_decimal(result := _type_of(datum.value)):
        rows = stored(block, datum, where)
        return Total(name, rows.type, count, rows=rows)
    value = datum.value.low if isinstance(datum.value, Ticks) else datum.value
    kind = {"f32": "f64", "bool": "i64"}.get(kind_of(value), kind_of(value))
    unit = extremes(kind)[name == "min"]
    return Total(name, result, count, [accumulated(block, f"{name}imum", value, kind, where, unit)])
