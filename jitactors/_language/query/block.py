"""Sixteen rows as vectors, and the memory that a query's code shares with its caller."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import attrs
import pyarrow as pa

from ..._protocol import kernels
from ..emitter import LIKELY, Emitter, Unit, quoted, typed
from ..lanes import FindRoutine, Lanes
from ..types import Integer, Scalar, Value

ROWS = 16
RUN = 512  # rows that every step takes before any goes on, so that they stay in the cache
# The first words: the rows to do, then addresses. `PRESENT` has a bit set for each row. Each result
# has a bitmap in `TRUTHS` and one in `VALIDITY`, and those are `STRIDE` bytes apart.
START, END, CANCEL, CELLS, PRESENT, TRUTHS, VALIDITY, STRIDE = _FIRST_WORDS = range(8)
_ALIGNMENT = 64


class Accumulator(NamedTuple):
    """A cell with a partial result in each lane. `format` is struct's."""

    offset: int
    format: str

    def lanes(self, cells: pa.Buffer) -> tuple[Any, ...]:
        return struct.unpack_from(self.format, cells, self.offset)


@attrs.define
class Workspace:
    """What each call starts from: a table of words, and cells to work in."""

    words: list[int] = attrs.Factory(lambda: [0] * len(_FIRST_WORDS))
    cells: bytearray = attrs.Factory(bytearray)
    bitmaps: int = 0
    mask: int | None = None  # the bitmap of the rows that pass, among the truths
    inputs: dict[str, int] = attrs.Factory(dict)  # the first word of each column that is read
    outputs: dict[int, int] = attrs.Factory(dict)  # the size of an item, by its buffer's word
    # The count of the rows that raise an exception, its name and its message.
    checks: list[tuple[Accumulator, str, str]] = attrs.Factory(list)
    _constants: list[pa.Buffer] = attrs.Factory(list)

    def add_words(self, *words: int) -> int:
        self.words += words
        return len(self.words) - len(words)

    def add_output(self, item_size: int) -> int:
        self.outputs[word := self.add_words(0)] = item_size
        return word

    def add_cell(self, initial: bytes) -> int:
        self.cells += bytes(-len(self.cells) % min(len(initial), _ALIGNMENT)) + initial
        return len(self.cells) - len(initial)

    def add_bitmap(self) -> int:
        self.bitmaps += 1
        return self.bitmaps - 1

    def keep(self, data: bytes) -> int:
        """The address of a copy, which lasts as long as the query."""
        self._constants.append(pa.py_buffer(data))
        return int(self._constants[-1].address)

    def add_constant(self, data: bytes) -> int:
        """Add a word with its address. So a user's long strings and lists stay out of the IR."""
        return self.add_words(self.keep(data))


@contextlib.contextmanager
def function(unit: Unit, name: str, head: str) -> Iterator[Emitter]:
    """Add a function that needs none of LLVM's passes. `head` has an @ in place of the name."""
    yield (out := Emitter(unit, access=", align 1"))
    out.declare(name, out.define(f"{head} noinline nounwind {quoted(kernels.OPTIMISED)}"))


def word(out: Emitter, number: int) -> Scalar:
    return out.load("i64", out.offset("%words", number, "i64"))


def pointer(out: Emitter, address: Scalar, item: str = "i8", index: Integer = 0) -> str:
    return out.offset(out.convert("inttoptr", address, "ptr").ir, index, item)


@contextlib.contextmanager
def each_bit(out: Emitter, bits: Scalar) -> Iterator[tuple[Scalar, Scalar]]:
    """Loop over the bits that are set. Give how many came before each, and its place."""
    with out.loop(out.intrinsic("ctpop", bits), carried=[bits]) as count:
        [left] = out.carried
        place, rest = out.intrinsic("cttz", left, True), out.op("and", left, out.op("sub", left, 1))
        yield count, place
        out.carried = [rest]


def signed(number: int) -> int:
    """The i64 that has the lowest 64 bits of a number."""
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


class RowBlock(Lanes):
    """Writes the body of a step's loop. `index` counts from the start of the run."""

    def __init__(self, plain: Emitter, space: Workspace, find: FindRoutine, index: Scalar) -> None:
        super().__init__(plain, ROWS, find)
        self.space = space
        self.index = index
        self.row = plain.op("add", Scalar("i64", "%start"), index)
        self._byte = plain.op("lshr", self.row, 3)

    def word(self, number: int) -> Scalar:
        return self.spread(word(self.plain, number))

    def at_row(self, number: int, kind: str) -> str:
        """This block's part of the buffer that a word points to."""
        item, index = ("i8", self._byte) if kind == "bool" else (kind, self.row)
        return pointer(self.plain, word(self.plain, number), item, index)

    def in_bitmap(self, slab: int, number: int) -> str:
        """This block's part of a bitmap in `TRUTHS` or `VALIDITY`."""
        out = self.plain
        before = out.op("mul", word(out, STRIDE), number)
        return pointer(out, word(out, slab), "i8", out.op("add", before, self._byte))

    def cell(self, offset: int) -> str:
        return self.plain.offset("%cells", offset)

    def gather(self, item: str, addresses: Scalar) -> Scalar:
        """Load from every address, since a mask takes a branch for each on most processors."""
        pointers = self.plain.convert("inttoptr", self.vector("i64", addresses), self.type("ptr"))
        given = pointers, Scalar("i32", "1"), self.vector("bool", True)
        name, vector = f"llvm.masked.gather.v{ROWS}{item}.v{ROWS}p0", self.type(item)
        return Scalar(item, self.plain.call(vector, name, *given, Scalar(vector, "poison")).ir)

    def look_up(self, table: int, places: Integer) -> Scalar:
        """Items of 64 bits, from the table that a word points to."""
        return self.gather("i64", self.op("add", self.word(table), self.op("shl", places, 3)))

    # What few rows need

    def if_any(self, condition: Value, write: Callable[[], Integer], usual: Integer) -> Scalar:
        """What `write` gives if the condition holds in any lane, and otherwise `usual`."""
        is_none = self.plain.test("eq", self.mask(condition), 0)
        return self.branch(is_none, "i64", lambda: usual, write, hint=LIKELY)

    def each_lane(
        self, name: str, write: Callable[..., Integer], where: Value, *values: Integer
    ) -> Scalar:
        """`write(out, *values)` for each lane where the condition holds. The rest are 0."""
        if name not in self.unit.others:
            self._define_lane_by_lane(name, write, len(values))
        kind, given = self.type("i64"), [self.vector("i64", each) for each in values]
        return self.if_any(where, lambda: self.plain.call(kind, name, self.mask(where), *given), 0)

    def _define_lane_by_lane(self, name: str, write: Callable[..., Integer], count: int) -> None:
        kind = self.type("i64")
        vectors = [Scalar(kind, f"%in{n}") for n in range(count)]
        head = f"internal {kind} @(i64 %mask, {typed(*vectors)})"
        with function(self.unit, name, head) as out:
            arrays = [out.variable(kind) for _ in range(count + 1)]
            for array, value in zip(arrays, [*vectors, self.vector("i64", 0)], strict=True):
                out.store(kind, array, value)
            with each_bit(out, Scalar("i64", "%mask")) as (_, lane):
                *given, result = [out.offset(each, lane, "i64") for each in arrays]
                out.store("i64", result, write(out, *[out.load("i64", each) for each in given]))
            out.do(f"ret {typed(out.load(kind, arrays[-1]))}")
