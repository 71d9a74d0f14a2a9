"""Strings, which are compared by their first seven bytes wherever those settle it."""

import functools
from typing import NamedTuple

from .. import scalars
from ..emitter import Emitter, operand
from ..types import Integer, Refused, Scalar, Value, python_int
from .block import RowBlock, pointer, signed

SHORT = 7  # bytes
_LONG = SHORT + 1
_HIGH_BITS = signed(0x8080_8080_8080_8000)


class Strings(NamedTuple):
    """A key has the first bytes, highest first and padded with zeros, and then min(length, 8)."""

    key: Integer
    address: Integer
    length: Integer


def encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise Refused(f"{text[error.start]!a} is not a character") from None


def key_of(data: bytes) -> int:
    return signed(int.from_bytes(data[:SHORT].ljust(SHORT, b"\0") + bytes([min(len(data), _LONG)])))


def in_lanes(block: RowBlock, value: Strings | str) -> Strings:
    if isinstance(value, Strings):
        return value
    data = encoded(value)
    return Strings(key_of(data), block.word(block.space.add_constant(data)), len(data))


def starting_with(block: RowBlock, first: Scalar, address: Scalar, length: Integer) -> Strings:
    """Make the keys of strings, given the `first` eight bytes from each address."""
    bits = block.op("shl", block.intrinsic("umin", length, SHORT), 3)
    kept = block.op("xor", block.op("lshr", -1, bits), -1)
    front = block.op("and", block.intrinsic("bswap", first), kept)
    return Strings(block.op("or", front, block.intrinsic("umin", length, _LONG)), address, length)


def is_long(block: RowBlock, value: Strings) -> Value:
    return block.compare("sgt", value.length, SHORT)


def _order(out: Emitter, a: Scalar, a_length: Scalar, b: Scalar, b_length: Scalar) -> Value:
    starts = [out.convert("inttoptr", each, "ptr") for each in (a, b)]
    shared = out.intrinsic("smin", a_length, b_length)
    found = out.convert("sext", out.call("i32", "memcmp", *starts, shared), "i64")
    return out.select(out.test("ne", found, 0), found, out.op("sub", a_length, b_length))


def order(block: RowBlock, where: Value, a: Strings, b: Strings) -> Scalar:
    """Compare all the bytes where the condition holds: negative if `a` comes first."""
    return block.each_lane("order", _order, where, *a[1:], *b[1:])


def compare(block: RowBlock, name: str, a: Strings, other: Strings | str) -> Value:
    predicate = scalars.COMPARISONS[name]
    by_key = functools.partial(block.test, predicate.replace("s", "u"), a.key)
    if isinstance(other, str) and len(data := encoded(other)) <= SHORT:
        return by_key(key_of(data))
    b = in_lanes(block, other)
    is_unsure = block.all(block.test("eq", a.key, b.key), is_long(block, a))
    found = block.test(predicate, order(block, is_unsure, a, b), 0)
    return scalars.where(block, is_unsure, found, by_key(b.key))


def last_bytes(block: RowBlock, value: Strings) -> Scalar:
    """The last seven bytes or fewer, with the last one lowest."""
    long, op = is_long(block, value), block.op

    def of_any() -> Value:
        end = op("add", value.address, op("sub", value.length, 8))
        spare = block.word(block.space.add_constant(bytes(8)))
        read = block.gather("i64", block.select(long, end, spare))
        return block.select(long, block.intrinsic("bswap", read), of_short)

    of_short = op("lshr", value.key, op("and", op("mul", value.length, -8), 63))
    return block.if_any(long, of_any, of_short)


def has_part(block: RowBlock, a: Strings, other: Strings | str, last: Scalar | None) -> Value:
    """Whether a string starts with the other; or, given its `last_bytes`, whether it ends so."""
    op, data = block.op, encoded(other) if isinstance(other, str) else b""
    may_have = block.test("uge", a.length, len(data) if isinstance(other, str) else other.length)
    if part := data[-SHORT:] if last else data[:SHORT]:
        unused = 64 - 8 * len(part)
        found = op("shl", last, unused) if last else op("and", a.key, -1 << unused)
        is_same = block.test("eq", found, signed(int.from_bytes(part) << unused))
        may_have = block.all(may_have, is_same)
    if isinstance(other, str) and len(data) <= SHORT:
        return may_have
    b = in_lanes(block, other)
    start = op("add", a.address, op("sub", a.length, b.length)) if last else a.address
    difference = order(block, may_have, Strings(0, start, b.length), b)
    return block.all(may_have, block.test("eq", difference, 0))


def _characters(out: Emitter, address: Scalar, length: Scalar) -> Integer:
    with out.loop(length, carried=[0]) as index:
        is_first = out.test("sge", out.load("i8", pointer(out, address, "i8", index)), -64, "i8")
        out.carried = [out.op("add", out.carried[0], out.convert("zext", is_first, "i64"))]
    return out.carried[0]


def characters(block: RowBlock, value: Strings) -> Scalar:
    """Count all the bytes but those that start with the bits 10, which continue a character."""
    long, key, op = is_long(block, value), value.key, block.op
    continues = op("and", key, op("xor", op("shl", key, 1), -1))
    others = block.intrinsic("ctpop", op("and", continues, _HIGH_BITS))
    counted = block.each_lane("characters", _characters, long, *value[1:])
    found = block.select(long, counted, op("sub", value.length, others))
    return python_int(operand(found), 0, 1 << 48)
