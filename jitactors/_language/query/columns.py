"""Finds a column by its name, and reads a block of it where it lies, in any of Arrow's layouts."""

from typing import NamedTuple

import pyarrow as pa

from .. import scalars
from ..translator import near, normalised
from ..types import INTEGERS, Refused, Scalar, Value, numpy_name
from . import strings, ticks
from .block import ROWS, RUN, RowBlock, word
from .storage import DATA, ITEMS, LIMIT, VALID, VIEWS, WORDS, is_time, storage_of
from .strings import Strings
from .ticks import Ticks

_MOST_LISTED = 12  # columns, in a message
_MOST_INLINE = 12  # bytes, in a view
_AHEAD = 2048  # bytes. Loops over wide items wait for memory, so they ask for it early
TYPES = {kind: pa.type_for_alias(numpy_name(kind)) for kind in ("bool", *INTEGERS, "f32", "f64")}
_KINDS = {each.id: kind for kind, each in TYPES.items()}
_STRINGS = pa.string(), pa.large_string(), pa.string_view()
_SHARED = "i64", "i64", "i64", "bool"  # the parts of a string, and its validity


class Opaque:
    """The value of a column that can only be passed through, or tested for nulls."""


class Columns:
    """The columns of a schema, which a formula may spell as Python's parser does."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.names: list[str] = schema.names
        self.used: list[str] = []
        self.shares = False  # whether one step decodes the strings for all the others
        self.shared: dict[str, list[int]] = {}  # the cells of each of those
        self._spelt: dict[str, list[str]] = {}
        for each in self.names:
            self._spelt.setdefault(normalised(each), []).append(each)

    def find(self, name: str, is_exact: bool) -> str | None:
        found = [e for e in self._spelt.get(normalised(name), ()) if e == name or not is_exact]
        if len(set(found)) > 1:
            raise Refused(f"{found[0]!a} and {found[1]!a} are one name to Python; use `backticks`")
        if len(found) > 1:
            raise Refused(f"{len(found)} columns are called {name}; rename them")
        return found[0] if found else None

    def missing(self, name: str) -> Refused:
        listed = ", ".join(self.names[:_MOST_LISTED]) + ", ..." * (len(self.names) > _MOST_LISTED)
        advice = near(name, self.names) or f"; there are {listed}"
        return Refused(f"there is no column {name}{advice}")

    def read(self, block: RowBlock, name: str) -> tuple[Value, Value]:
        """Return a column's value, and where that is valid."""
        self.used.append(name)
        kind, space = self.schema.field(name).type, block.space
        inner = kind.value_type if pa.types.is_dictionary(kind) else kind
        if pa.types.is_null(inner):
            return None, False
        has_no_bitmap = pa.types.is_union(inner) or pa.types.is_run_end_encoded(inner)
        if has_no_bitmap or hasattr(inner, "storage_type"):
            raise Refused(f"{name} is {kind}, which a query can only pass through")
        if name not in space.inputs:  # its own words, and those of a dictionary's entries
            space.inputs[name] = space.add_words(*[0] * 2 * len(WORDS))
        if not (self.shares and inner in _STRINGS):
            return _decoded(block, kind, space.inputs[name])
        if name not in self.shared:
            self.shared[name] = [space.add_cell(bytes(8 * RUN)) for _ in _SHARED]
        *parts, valid = map(block.load, _SHARED, self._places(block, name))
        return Strings(*parts), valid

    def share(self, block: RowBlock, name: str) -> None:
        """Decode a column of strings into its cells."""
        value, valid = _decoded(block, self.schema.field(name).type, block.space.inputs[name])
        for part in zip(_SHARED, self._places(block, name), [*value, valid], strict=True):
            block.store(*part)

    def _places(self, block: RowBlock, name: str) -> list[str]:
        return [block.plain.offset(block.cell(e), block.index, "i64") for e in self.shared[name]]


class _Cursor(NamedTuple):
    """The items of a block's rows; or, given `places`, those entries of a dictionary."""

    block: RowBlock
    word: int
    bits: int
    places: Scalar | None = None

    def addresses(self) -> Scalar:
        block, places = self.block, self.places
        places = places or block.op("add", block.spread(block.row), block.intrinsic("stepvector"))
        return block.op("add", block.word(self.word), block.op("mul", places, self.bits // 8))

    def read(self, skipped: int = 0) -> Scalar:
        """Each item, or the one that is `skipped` further on."""
        block, op, item = self.block, self.block.op, "bool" if self.bits == 1 else f"i{self.bits}"
        if not self.places:
            at = block.at_row(self.word, item)
            return block.load(item, block.plain.offset(at, skipped, item))
        if self.bits > 1:
            return block.gather(item, op("add", self.addresses(), skipped * self.bits // 8))
        byte = block.gather("i8", op("add", block.word(self.word), op("lshr", self.places, 3)))
        bits = op("lshr", block.convert("zext", byte, "i64"), op("and", self.places, 7))
        return block.convert("trunc", bits, "bool")

    def as_kind(self, kind: str, skipped: int = 0) -> Value:
        return scalars.as_item(self.block, self.block.convert("bitcast", self.read(skipped), kind))

    def halves(self) -> list[Scalar]:
        """The lower and the upper halves of items of 128 bits."""
        block, out = self.block, self.block.plain
        if self.places:
            return [block.gather("i64", block.op("add", self.addresses(), n)) for n in (0, 8)]
        both = out.load(f"<{2 * ROWS} x i64>", at := block.at_row(self.word, "[2 x i64]"))
        for line in range(_AHEAD, _AHEAD + 16 * ROWS, 64):
            out.do(f"call void @llvm.prefetch.p0(ptr {out.offset(at, line)}, i32 0, i32 1, i32 1)")
        return [block.shuffled(both, both, range(n, 2 * ROWS, 2), "i64") for n in (0, 1)]


def _decoded(block: RowBlock, kind: pa.DataType, first: int) -> tuple[Value, Value]:
    valid, places = block.load("bool", block.at_row(first + VALID, "bool")), None
    if pa.types.is_dictionary(kind):
        bits = kind.index_type.bit_width
        index_kind = "i64" if bits == 64 else _KINDS[kind.index_type.id]
        places = block.select(valid, _Cursor(block, first + ITEMS, bits).as_kind(index_kind), 0)
        kind, first = kind.value_type, first + len(WORDS)
        valid = block.all(valid, _are_valid(block, first, places))
    if not (storage := storage_of(kind)) or storage.bits > 128:
        return Opaque(), valid
    items = _Cursor(block, first + ITEMS, storage.bits, places)
    if kind in _STRINGS:
        return (_from_views if storage == VIEWS else _from_offsets)(items, first, valid), valid
    return _fixed(items, kind), valid


def _are_valid(block: RowBlock, first: int, places: Scalar) -> Scalar:
    """Whether these entries of a dictionary are valid. One with no nulls has no bitmap."""
    has_none = block.plain.test("eq", word(block.plain, first + VALID), 0)
    bits = _Cursor(block, first + VALID, 1, places)
    return block.branch(has_none, "bool", lambda: True, bits.read)


def _fixed(items: _Cursor, kind: pa.DataType) -> Value:
    if kind.id in _KINDS:
        return items.as_kind(_KINDS[kind.id])
    if kind == pa.float16():
        convert = items.block.convert
        return convert("fpext", convert("bitcast", items.read(), "half"), "f32")
    if not (is_time(kind) or pa.types.is_decimal(kind)):
        return Opaque()
    if items.bits < 128:
        return Ticks(items.as_kind(f"i{items.bits}"), None, kind)
    low, high = items.halves()
    return Ticks(low, high if ticks.is_wide(kind) else None, kind)


def _from_offsets(items: _Cursor, first: int, valid: Value) -> Strings:
    block, op = items.block, items.block.op
    start, end = (items.as_kind(f"i{items.bits}", n) for n in (0, 1))
    length = block.select(valid, op("sub", end, start), 0)
    address = op("add", block.word(first + DATA), start)
    # Near the end of the buffer, read from further back and shift.
    safe = block.intrinsic("umin", address, block.word(first + LIMIT))
    extra = op("and", op("shl", op("sub", address, safe), 3), 63)
    front = op("lshr", block.gather("i64", safe), extra)
    return strings.starting_with(block, front, address, length)


def _from_views(items: _Cursor, first: int, valid: Value) -> Strings:
    """A view has a length, and then the bytes; or four of them, a buffer's number and an offset."""
    block, op, (low, high) = items.block, items.block.op, items.halves()
    length = block.select(valid, op("and", low, 0xFFFF_FFFF), 0)
    is_outside, inside = block.test("ugt", length, _MOST_INLINE), op("add", items.addresses(), 4)

    def anywhere() -> Value:
        number = block.select(is_outside, op("and", high, 0xFFFF_FFFF), 0)
        outside = op("add", block.look_up(first + DATA, number), op("lshr", high, 32))
        return block.select(is_outside, outside, inside)

    address = block.if_any(is_outside, anywhere, inside)
    inline = op("or", op("lshr", low, 32), op("shl", high, 32))
    front = block.if_any(is_outside, lambda: block.gather("i64", address), inline)
    return strings.starting_with(block, front, address, length)
