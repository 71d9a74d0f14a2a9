"""Stores a formula's value for each row, or adds it up, and makes pyarrow's values of that."""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from .. import integers, scalars
from ..emitter import operand
from ..types import IR_TYPES, Integer, Refused, Scalar, Value, kind_of, limits
from . import columns, strings, ticks, values
from .block import ROWS, TRUTHS, VALIDITY, Block, load, ones
from .ticks import Ticks
from .values import NULL, OTHER, STRING, Datum

_TYPES = {kind: each for each, kind in columns.KINDS.items()}
_LETTERS = {"i64": "q", "u64": "Q", "f64": "d"}  # for struct


class Sum(NamedTuple):
    """A cell with a partial result in each lane."""

    offset: int
    format: str

    def lanes(self, cells: pa.Buffer) -> tuple[Any, ...]:
        return struct.unpack_from(self.format, cells, self.offset)


def accumulated(
    block: Block, name: str, value: Value, kind: str, where: Value, unit: Any = 0
) -> Sum:
    """Apply a ufunc to a cell and to the value. `unit` is the operand that changes nothing."""
    found = Sum(0, f"{ROWS}{_LETTERS[kind]}")
    found = found._replace(offset=block.layout.add_cell(struct.pack(found.format, *[unit] * ROWS)))
    at, item = (
        block.cell(found.offset),
        scalars.where(block, where, scalars.cast(block, value, kind), unit),
    )
    earlier = Scalar(kind, block.load(IR_TYPES[kind], at))
    block.store(IR_TYPES[kind], at, scalars.apply(block, name, earlier, item).ir)
    return found


def counted(block: Block, where: Value) -> Sum:
    out, found = block.plain, Sum(block.layout.add_cell(bytes(8)), "q")
    at = block.cell(found.offset)
    total = integers.wrapping(out, "add", load(out, "i64", at), ones(out, block.mask(where)))
    out.do(f"store i64 {total.ir}, ptr {at}")
    return found


class Stored(NamedTuple):
    """A value for each row. A string's is its start and its end, and `size` adds up their bytes."""

    type: pa.DataType
    bitmap: int
    word: int = 0  # with the address of its items, unless those are bits
    item_size: int = 0
    size: Sum | None = None


def stored(block: Block, datum: Datum, counts: Value) -> Stored:
    """A row that does not count is null."""
    if datum.family == OTHER:
        raise Refused(f"{datum} can only be passed through, or tested with `is None`")
    value, bitmap = datum.value, block.layout.add_bitmap()
    valid = block.all(datum.valid, counts)
    block.store("i1", block.in_bitmap(VALIDITY, bitmap), operand(valid))
    if datum.family == NULL:
        return Stored(pa.null(), bitmap)
    if datum.is_bool:
        block.store("i1", block.in_bitmap(TRUTHS, bitmap), operand(value))
        return Stored(pa.bool_(), bitmap)
    word = block.layout.add_words()
    if datum.family == STRING:
        _, start, length = strings.in_lanes(block, value)
        _store_pairs(
            block, word, start, block.op("add", start, integers.select(block, valid, length, 0))
        )
        return Stored(
            pa.large_string(), bitmap, word, 16, accumulated(block, "add", length, "i64", valid)
        )
    kind = value.type if isinstance(value, Ticks) else _TYPES[kind_of(value)]
    if kind.bit_width == 128:
        _store_pairs(block, word, value.low, ticks.high_half(block, value))
    else:
        if isinstance(value, Ticks):
            value = scalars.cast(block, Scalar("i64", operand(value.low)), f"i{kind.bit_width}")
        item = scalars.cast(block, value, kind_of(value))
        block.store(IR_TYPES[item.kind], block.at_row(word, IR_TYPES[item.kind]), item.ir)
    return Stored(kind, bitmap, word, kind.byte_width)


def _store_pairs(block: Block, word: int, *halves: Integer) -> None:
    kind, order = block.type("i64"), [each for n in range(ROWS) for each in (n, ROWS + n)]
    one, other = (block.typed("i64", operand(each)).removeprefix(kind) for each in halves)
    pairs, at = block.pick(kind, one, other, order), block.at_row(word, "[2 x i64]")
    block.plain.do(f"store <{2 * ROWS} x i64> {pairs}, ptr {at}, align 1")


class Total(NamedTuple):
    """An aggregate. Its state is the number of values so far, and their sum or their extreme."""

    name: str
    type: pa.DataType
    counter: Sum
    parts: Sequence[Sum] = ()  # of a sum of integers: the upper and the lower 32 bits
    rows: Stored | None = None  # what pyarrow must search for the extreme of

    def updated(self, state: tuple[int, Any], cells: pa.Buffer, rows: Any) -> tuple[int, Any]:
        (count, earlier), [more] = state, self.counter.lanes(cells)
        if not more or self.name == "count":
            return count + more, earlier
        lanes = [each.lanes(cells) for each in self.parts]
        if self.name in ("sum", "mean"):
            found = sum(lanes[0]) if len(lanes) == 1 else (sum(lanes[0]) << 32) + sum(lanes[1])
            return count + more, earlier + found if count else found
        candidates = [
            *[earlier] * bool(count),
            *(lanes[0] if lanes else [_extreme(self.name, rows)]),
        ]
        has_nan = any(each != each for each in candidates)
        return count + more, math.nan if has_nan else (min if self.name == "min" else max)(
            candidates
        )

    def result(self, state: tuple[int, Any], label: str) -> pa.Array:
        count, value = state
        if self.name in ("count", "mean"):
            value = count if self.name == "count" else value / count if count else None
        try:
            return pa.array(
                [bool(value) if count and self.type == pa.bool_() else value], self.type
            )
        except OverflowError:
            raise OverflowError(
                f"{label}: the sum does not fit in 64 bits; write sum(1.0 * x)"
            ) from None


def _extreme(name: str, rows: pa.Array) -> Any:
    from pyarrow import compute  # which is slow to import

    if pa.types.is_decimal(rows.type):  # it has no kernel for narrower ones
        rows = rows.cast(pa.decimal128(rows.type.precision, rows.type.scale))
    return getattr(compute, name)(rows).as_py()


def total(block: Block, name: str, datum: Datum, counts: Value) -> Total:
    where = block.all(datum.valid, counts)
    count = counted(block, where)
    if name == "count" or datum.family == NULL:
        return Total(name, pa.int64() if name == "count" else pa.null(), count)
    if name in ("min", "max"):
        return _least_or_most(block, Total(name, None, count), datum, where)
    value = values.as_number(block, datum, name)
    if (kind := kind_of(value))[0] == "f":
        return Total(name, pa.float64(), count, [accumulated(block, "add", value, "f64", where)])
    result = pa.float64() if name == "mean" else pa.uint64() if kind == "u64" else pa.int64()
    if kind == "bool":
        return Total(name, result, count, [counted(block, block.all(where, value))])
    halves = (
        block.op("lshr" if kind == "u64" else "ashr", value, 32),
        block.op("and", value, 0xFFFF_FFFF),
    )
    return Total(name, result, count, [accumulated(block, "add", e, "i64", where) for e in halves])


def _least_or_most(block: Block, total: Total, datum: Datum, where: Value) -> Total:
    datum.check_has_an_order()
    value = datum.value
    if datum.family in (STRING, OTHER) or (
        isinstance(value, Ticks) and not ticks.is_time(value.type)
    ):
        rows = stored(block, datum, where)
        return total._replace(type=rows.type, rows=rows)
    result, value = (
        (value.type, value.low) if isinstance(value, Ticks) else (_TYPES[kind_of(value)], value)
    )
    kind = {"f32": "f64", "bool": "i64"}.get(kind_of(value), kind_of(value))
    unit = ((-math.inf, math.inf) if kind == "f64" else limits(kind))[total.name == "min"]
    return total._replace(
        type=result, parts=[accumulated(block, f"{total.name}imum", value, kind, where, unit)]
    )
