"""Sixteen rows as vectors, and the memory that a query's code shares with its caller."""

import contextlib
from collections.abc import Callable, Iterator

import attrs
import pyarrow as pa

from ..._protocol import kernels
from .. import integers
from ..emitter import LIKELY, Emitter, operand, quoted
from ..lanes import FindRoutine, Lanes
from ..types import Integer, Scalar, Value

ROWS = 16
RUN = 512  # rows that every step takes before any goes on, so that they stay in the cache
# The first words: the rows to do, then addresses. `PRESENT` has a bit set for each row. Each result
# has a bitmap in `TRUTHS` and one in `VALIDITY`, and those are `STRIDE` bytes apart.
START, END, CANCEL, CELLS, PRESENT, TRUTHS, VALIDITY, STRIDE = _FIRST_WORDS = range(8)
_ALIGNMENT = 64


@attrs.define
class Layout:
    """What each call starts from: a table of words, and cells to work in."""

    words: list[int] = attrs.Factory(lambda: [0] * len(_FIRST_WORDS))
    cells: bytearray = attrs.Factory(bytearray)
    bitmaps: int = 0
    _constants: list[pa.Buffer] = attrs.Factory(list)

    def add_words(self, count: int = 1) -> int:
        self.words += [0] * count
        return len(self.words) - count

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
        """A word with its address. So a user's long strings and lists stay out of the IR."""
        self.words.append(self.keep(data))
        return len(self.words) - 1


def definition(head: str, out: Emitter) -> str:
    return f"define {head} noinline nounwind {quoted(kernels.OPTIMISED)} {{\n{out.body([])}}}"


def word(out: Emitter, number: int) -> Scalar:
    at = out.let(f"getelementptr i64, ptr %words, i64 {number}")
    return Scalar("i64", out.let(f"load i64, ptr {at}"), True)


def pointer(out: Emitter, address: Integer, item: str = "i8", index: Integer = 0) -> str:
    start = out.let(f"inttoptr i64 {operand(address)} to ptr")
    return out.let(f"getelementptr {item}, ptr {start}, i64 {operand(index)}")


def load(out: Emitter, item: str, at: str) -> Scalar:
    return Scalar(item, out.let(f"load {item}, ptr {at}, align 1"), item == "i64")


def ones(out: Emitter, bits: Integer) -> Scalar:
    return integers.length(out.let(f"call i64 @llvm.ctpop.i64(i64 {operand(bits)})"))


@contextlib.contextmanager
def each_bit(out: Emitter, bits: Scalar) -> Iterator[tuple[Scalar, Scalar]]:
    """Loop over those that are set. Give how many came before each, and its place."""
    with out.loop(ones(out, bits), carried=[bits]) as count:
        [left] = out.carried
        place = out.let(f"call i64 @llvm.cttz.i64(i64 {left.ir}, i1 true)")
        rest = integers.wrapping(out, "and", left, integers.wrapping(out, "sub", left, 1))
        yield count, integers.length(place)
        out.carried = [rest]


def signed(number: int) -> int:
    """The i64 that has its lowest bits."""
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


class Block(Lanes):
    """The body of a step's loop. `index` counts from the start of the run."""

    def __init__(self, plain: Emitter, layout: Layout, find: FindRoutine, index: Scalar) -> None:
        super().__init__(plain, ROWS, find)
        self.layout = layout
        self.index = index
        self.row = integers.wrapping(plain, "add", integers.length("%start"), index)
        self.byte = integers.wrapping(plain, "lshr", self.row, 3)

    # Integers and conditions, with no checks

    def op(self, opcode: str, a: Integer, b: Integer) -> Scalar:
        return integers.wrapping(self, opcode, a, b)

    def intrinsic(self, name: str, *values: Integer) -> Scalar:
        listed = ", ".join(f"i64 {operand(each)}" for each in values)
        return Scalar("i64", self.let(f"call i64 @llvm.{name}.i64({listed})"), True)

    def test(self, predicate: str, a: Integer, b: Integer) -> Scalar:
        return Scalar("bool", self.let(f"icmp {predicate} i64 {operand(a)}, {operand(b)}"))

    def all(self, *conditions: Value, opcode: str = "and") -> Value:
        found: Value = opcode == "and"
        for each in dict.fromkeys(conditions):
            found = integers.both(self, found, each, opcode)
        return found

    def any(self, *conditions: Value) -> Value:
        return self.all(*conditions, opcode="or")

    def negated(self, condition: Value) -> Value:
        if isinstance(condition, bool):
            return not condition
        return Scalar("bool", self.let(f"xor i1 {condition.ir}, true"))

    def mask(self, condition: Value) -> Scalar:
        """A bit for each lane, as one integer of `plain`."""
        return integers.length(self.plain.let(f"zext i{ROWS} {self.bits(condition)} to i64"))

    # Memory

    def word(self, number: int) -> Scalar:
        return Scalar("i64", self.spread("i64", word(self.plain, number).ir), True)

    def at_row(self, number: int, item: str) -> str:
        """This block's part of the buffer that a word points to."""
        item, index = ("i8", self.byte) if item == "i1" else (item, self.row)
        return pointer(self.plain, word(self.plain, number), item, index)

    def in_bitmap(self, slab: int, number: int) -> str:
        out = self.plain
        before = integers.wrapping(out, "mul", word(out, STRIDE), number)
        return pointer(out, word(out, slab), "i8", integers.wrapping(out, "add", before, self.byte))

    def cell(self, offset: int) -> str:
        return self.plain.let(f"getelementptr i8, ptr %cells, i64 {offset}")

    def load(self, item: str, at: str) -> str:
        return self.plain.let(f"load {self.type(item)}, ptr {at}, align 1")

    def load_bits(self, at: str) -> Scalar:
        return Scalar("bool", self.load("i1", at))

    def store(self, item: str, at: str, value: str) -> None:
        self.plain.do(f"store {self.typed(item, value)}, ptr {at}, align 1")

    def gather(self, item: str, addresses: Scalar) -> str:
        """Every lane is read, since a mask takes a branch for each on most processors."""
        kind, pointers = self.type(item), self.type("ptr")
        name = f"llvm.masked.gather.v{ROWS}{item}.v{ROWS}p0"
        callee = self.declare(name, f"declare {kind} @({pointers}, i32, {self.type('i1')}, {kind})")
        places = self.plain.let(f"inttoptr {self.typed('i64', addresses.ir)} to {pointers}")
        given = f"{pointers} {places}, i32 1, {self.typed('i1', 'true')}, {kind} poison"
        return self.plain.let(f"call {kind} {callee}({given})")

    def look_up(self, table: int, places: Integer) -> Scalar:
        """Items of 64 bits, from the table that a word points to."""
        addresses = self.op("add", self.word(table), self.op("shl", places, 3))
        return Scalar("i64", self.gather("i64", addresses), True)

    # What few rows need

    def if_any(self, condition: Value, write: Callable[[], Scalar], usual: Integer) -> Scalar:
        """What `write` gives if the condition holds in any lane, and otherwise `usual`."""
        out, kind = self.plain, self.type("i64")
        otherwise = Scalar(kind, self.typed("i64", operand(usual)).removeprefix(kind))
        is_none = integers.compare(out, "eq", self.mask(condition), 0)
        chosen = out.either(is_none, lambda: otherwise, lambda: Scalar(kind, write().ir), LIKELY)
        return Scalar("i64", chosen.ir, True)

    def each_lane(
        self, name: str, write: Callable[..., Scalar], where: Value, *values: Integer
    ) -> Scalar:
        """`write(out, *values)` for each lane where the condition holds. The rest are 0."""
        kind = self.type("i64")
        if name not in self.unit.others:
            self.unit.others[name] = self._lane_by_lane(name, write, len(values))

        def call() -> Scalar:
            listed = ", ".join(self.typed("i64", operand(each)) for each in values)
            given = f"i64 {self.mask(where).ir}, {listed}"
            return Scalar("i64", self.plain.let(f"call {kind} @{name}({given})"))

        return self.if_any(where, call, 0)

    def _lane_by_lane(self, name: str, write: Callable[..., Scalar], count: int) -> str:
        out, kind = Emitter(self.unit), self.type("i64")
        parameters = [f"%in{n}" for n in range(count)]
        arrays = [out.variable(kind) for _ in range(count + 1)]
        for value, array in zip([*parameters, "zeroinitializer"], arrays, strict=True):
            out.do(f"store {kind} {value}, ptr {array}")
        with each_bit(out, integers.length("%mask")) as (_, lane):
            *given, result = [out.let(f"getelementptr i64, ptr {e}, i64 {lane.ir}") for e in arrays]
            found = write(out, *[load(out, "i64", each) for each in given])
            out.do(f"store i64 {found.ir}, ptr {result}")
        out.do(f"ret {kind} {load(out, kind, arrays[-1]).ir}")
        listed = ", ".join(f"{kind} {each}" for each in parameters)
        return definition(f"internal {kind} @{name}(i64 %mask, {listed})", out)
