"""Reads a block of a column, in any of Arrow's layouts, where it lies."""

from typing import NamedTuple

import pyarrow as pa

from .. import integers, scalars
from ..emitter import operand
from ..types import IR_TYPES, Refused, Scalar, Value
from . import numbers, strings, ticks
from .block import ROWS, RUN, Block, Layout, load, word
from .strings import Strings
from .ticks import Ticks

# A column's words. The first two are indexed by row. A dictionary's entries have the last two in
# their place. `DATA` has the bytes of strings, or for views the address of each buffer of those.
# `LIMIT` is the last address from which eight of the bytes can be read.
VALID, ITEMS, DATA, LIMIT, ENTRIES_VALID, ENTRIES = WORDS = range(6)
OFFSET_BITS = {pa.string(): 32, pa.large_string(): 64}
_MOST_INLINE = 12  # bytes, in a view
_AHEAD = 2048  # bytes. Loops over wide items wait for memory, so they ask for it early
KINDS = {
    pa.bool_(): "bool",
    **{pa.type_for_alias(f"int{n}"): f"i{n}" for n in (8, 16, 32, 64)},
    **{pa.type_for_alias(f"uint{n}"): f"u{n}" for n in (8, 16, 32, 64)},
    pa.float32(): "f32",
    pa.float64(): "f64",
}


class Opaque:
    """The value of a column that can only be passed through, or tested for nulls."""


def values_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def item_bits(kind: pa.DataType) -> int:
    """The size of each item of its second buffer, or 0 if a formula cannot read that."""
    if pa.types.is_dictionary(kind):
        return int(kind.index_type.bit_width)
    if kind in OFFSET_BITS or pa.types.is_string_view(kind):
        return OFFSET_BITS.get(kind, 128)
    is_fixed = ticks.is_time(kind) or pa.types.is_decimal(kind) or kind in (*KINDS, pa.float16())
    return int(kind.bit_width) if is_fixed and kind.bit_width <= 128 else 0


class _Items(NamedTuple):
    """Those of the block's rows; or, given `places`, those entries of a dictionary."""

    block: Block
    word: int
    bits: int
    places: Scalar | None = None

    def addresses(self) -> Scalar:
        block = self.block
        counting = Scalar("i64", block.counting())
        places = self.places or block.op(
            "add", Scalar("i64", block.spread("i64", block.row.ir)), counting
        )
        return block.op("add", block.word(self.word), block.op("mul", places, self.bits // 8))

    def read(self, skipped: int = 0) -> str:
        """Each item, or the one that is `skipped` further on."""
        block, item = self.block, f"i{self.bits}"
        if self.places and self.bits == 1:
            bytes_at = block.op("add", block.word(self.word), block.op("lshr", self.places, 3))
            byte = scalars.cast(block, Scalar("u8", block.gather("i8", bytes_at)), "i64")
            return block.let(
                f"trunc i64 {block.op('lshr', byte, block.op('and', self.places, 7)).ir} to i1"
            )
        if self.places:
            return block.gather(item, block.op("add", self.addresses(), skipped * self.bits // 8))
        at = block.at_row(self.word, item)
        return block.load(item, block.plain.let(f"getelementptr {item}, ptr {at}, i64 {skipped}"))

    def as_kind(self, kind: str, skipped: int = 0) -> Value:
        found = self.block.let(f"bitcast i{self.bits} {self.read(skipped)} to {IR_TYPES[kind]}")
        return numbers.settled(self.block, Scalar(kind, found))

    def halves(self) -> list[Scalar]:
        """Those of items of 128 bits."""
        block, pairs = self.block, f"<{2 * ROWS} x i64>"
        if self.places:
            found = [block.gather("i64", block.op("add", self.addresses(), n)) for n in (0, 8)]
        else:
            both = load(block.plain, pairs, at := block.at_row(self.word, "[2 x i64]")).ir
            for line in range(_AHEAD, _AHEAD + 16 * ROWS, 64):
                later = block.plain.let(f"getelementptr i8, ptr {at}, i64 {line}")
                block.plain.do(f"call void @llvm.prefetch.p0(ptr {later}, i32 0, i32 1, i32 1)")
            found = [block.pick(pairs, both, both, range(n, 2 * ROWS, 2)) for n in (0, 1)]
        return [Scalar("i64", each, True) for each in found]


class Columns:
    """Those that a query's formulas read. If it `shares`, one step decodes strings for the rest."""

    def __init__(self, layout: Layout, schema: pa.Schema, shares: bool) -> None:
        self.used: dict[str, int] = {}  # the first word of each
        self.shared: dict[
            str, list[int]
        ] = {}  # the cells of each part of a string, and its validity
        self.empty: list[str] = []  # those of the type null, which have nothing to read
        self._layout = layout
        self._schema = schema
        self._shares = shares

    def read(self, block: Block, name: str) -> tuple[Value, Value]:
        """Its value, and where that is valid."""
        kind = self._schema.field(name).type
        if pa.types.is_null(inner := values_type(kind)):
            self.empty.append(name)
            return None, False
        if (
            pa.types.is_union(inner)
            or pa.types.is_run_end_encoded(inner)
            or hasattr(inner, "storage_type")
        ):
            raise Refused(f"{name} is {kind}, which a query can only pass through")
        if name not in self.used:
            self.used[name] = self._layout.add_words(len(WORDS))
        if not (self._shares and (inner in OFFSET_BITS or pa.types.is_string_view(inner))):
            return _decoded(block, kind, self.used[name])
        if name not in self.shared:
            self.shared[name] = [self._layout.add_cell(bytes(8 * RUN)) for _ in range(4)]
        *parts, valid = self._places(block, name)
        found = Strings(*[Scalar("i64", block.load("i64", each), True) for each in parts])
        return found, block.load_bits(valid)

    def share(self, block: Block, name: str) -> None:
        value, valid = _decoded(block, self._schema.field(name).type, self.used[name])
        parts = zip(["i64"] * 3 + ["i1"], self._places(block, name), [*value, valid], strict=True)
        for item, at, each in parts:
            block.store(item, at, operand(each))

    def _places(self, block: Block, name: str) -> list[str]:
        within = f"getelementptr i64, ptr {{}}, i64 {block.index.ir}"
        return [block.plain.let(within.format(block.cell(each))) for each in self.shared[name]]


def _decoded(block: Block, kind: pa.DataType, first: int) -> tuple[Value, Value]:
    valid = block.load_bits(block.at_row(first + VALID, "i1"))
    items = _Items(block, first + ITEMS, item_bits(kind))
    if pa.types.is_dictionary(kind):
        places = scalars.where(
            block,
            valid,
            items.as_kind(f"i{items.bits}" if items.bits == 64 else KINDS[kind.index_type]),
            0,
        )
        kind, valid = kind.value_type, block.all(valid, _are_valid(block, first, places))
        items = _Items(block, first + ENTRIES, item_bits(kind), places)
    if not items.bits or pa.types.is_dictionary(kind):
        return Opaque(), valid
    if kind in OFFSET_BITS:
        return _from_offsets(items, first, valid), valid
    if pa.types.is_string_view(kind):
        return _from_views(items, first, valid), valid
    return _fixed(items, kind), valid


def _are_valid(block: Block, first: int, places: Scalar) -> Scalar:
    """Whether these entries of a dictionary are. One with no nulls has no bitmap."""
    out, kind = block.plain, block.type("i1")
    found = out.either(
        integers.compare(out, "eq", word(out, first + ENTRIES_VALID), 0),
        lambda: Scalar(kind, "splat (i1 true)"),
        lambda: Scalar(kind, _Items(block, first + ENTRIES_VALID, 1, places).read()),
    )
    return Scalar("bool", found.ir)


def _fixed(items: _Items, kind: pa.DataType) -> Value:
    if kind in KINDS:
        return items.as_kind(KINDS[kind])
    if kind == pa.float16():
        halves = items.block.let(f"bitcast i16 {items.read()} to half")
        return Scalar("f32", items.block.let(f"fpext half {halves} to float"))
    if items.bits < 128:
        return Ticks(items.as_kind(f"i{items.bits}"), None, kind)
    low, high = items.halves()
    return Ticks(low, high if ticks.is_wide(kind) else None, kind)


def _from_offsets(items: _Items, first: int, valid: Value) -> Strings:
    block = items.block
    start, end = (items.as_kind(f"i{items.bits}", n) for n in (0, 1))
    length = scalars.weakened(scalars.where(block, valid, block.op("sub", end, start), 0))
    address = block.op("add", block.word(first + DATA), start)
    # Near the end of the buffer, read from further back and shift.
    safe = block.intrinsic("umin", address, block.word(first + LIMIT))
    extra = block.op("and", block.op("shl", block.op("sub", address, safe), 3), 63)
    front = block.op("lshr", Scalar("i64", block.gather("i64", safe)), extra)
    return strings.starting_with(block, front, address, length)


def _from_views(items: _Items, first: int, valid: Value) -> Strings:
    """A view has a length, and then the bytes; or four of them, a buffer's number and an offset."""
    block, (low, high) = items.block, items.halves()
    length = scalars.weakened(scalars.where(block, valid, block.op("and", low, 0xFFFF_FFFF), 0))
    is_outside, inside = (
        block.test("ugt", length, _MOST_INLINE),
        block.op("add", items.addresses(), 4),
    )

    def anywhere() -> Scalar:
        number = scalars.where(block, is_outside, block.op("and", high, 0xFFFF_FFFF), 0)
        outside = block.op("add", block.look_up(first + DATA, number), block.op("lshr", high, 32))
        return scalars.where(block, is_outside, outside, inside)

    address = block.if_any(is_outside, anywhere, inside)
    inline = block.op("or", block.op("lshr", low, 32), block.op("shl", high, 32))
    front = block.if_any(is_outside, lambda: Scalar("i64", block.gather("i64", address)), inline)
    return strings.starting_with(block, front, address, length)
