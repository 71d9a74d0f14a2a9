"""Strings, which are compared by their first seven bytes wherever those settle it."""

import functools
from typing import NamedTuple

from .. import integers, scalars
from ..emitter import Emitter
from ..types import Integer, Refused, Scalar, Value
from .block import Block, load, pointer, signed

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


def in_lanes(block: Block, value: Strings | str) -> Strings:
    if isinstance(value, Strings):
        return value
    data = encoded(value)
    return Strings(key_of(data), block.word(block.layout.add_constant(data)), len(data))


def starting_with(block: Block, first: Scalar, address: Scalar, length: Integer) -> Strings:
    """`first` is the eight bytes from the address on."""
    bits = block.op("shl", block.intrinsic("umin", length, SHORT), 3)
    kept = block.op("xor", block.op("lshr", -1, bits), -1)
    front = block.op("and", block.intrinsic("bswap", first), kept)
    return Strings(block.op("or", front, block.intrinsic("umin", length, _LONG)), address, length)


def is_long(block: Block, value: Strings) -> Value:
    return integers.compare(block, "sgt", value.length, SHORT)


def _order(out: Emitter, a: Scalar, a_length: Scalar, b: Scalar, b_length: Scalar) -> Scalar:
    memcmp = out.declare("memcmp", "declare i32 @(ptr, ptr, i64) nounwind")
    shared = scalars.apply(out, "minimum", a_length, b_length)
    given = f"ptr {pointer(out, a)}, ptr {pointer(out, b)}, i64 {shared.ir}"
    found = scalars.cast(out, Scalar("i32", out.let(f"call i32 {memcmp}({given})")), "i64")
    return scalars.where(out, found, found, integers.wrapping(out, "sub", a_length, b_length))


def order(block: Block, where: Value, a: Strings, b: Strings) -> Scalar:
    """Negative if a comes first, by all their bytes. It is 0 where the condition fails."""
    return block.each_lane("order", _order, where, *a[1:], *b[1:])


def compare(block: Block, name: str, a: Strings, other: Strings | str) -> Value:
    predicate = scalars.COMPARISONS[name]
    by_key = functools.partial(block.test, predicate.replace("s", "u"), a.key)
    if isinstance(other, str) and len(data := encoded(other)) <= SHORT:
        return by_key(key_of(data))
    b = in_lanes(block, other)
    is_unsure = block.all(block.test("eq", a.key, b.key), is_long(block, a))
    found = block.test(predicate, order(block, is_unsure, a, b), 0)
    return scalars.where(block, is_unsure, found, by_key(b.key))


def last_bytes(block: Block, value: Strings) -> Scalar:
    """Up to seven, with the last one lowest."""
    long, length = is_long(block, value), value.length

    def of_any() -> Scalar:
        end = block.op("add", value.address, block.op("sub", length, 8))
        spare = block.word(block.layout.add_constant(bytes(8)))
        read = Scalar("i64", block.gather("i64", scalars.where(block, long, end, spare)))
        return scalars.where(block, long, block.intrinsic("bswap", read), of_short)

    unused = block.op("and", block.op("mul", length, -8), 63)
    of_short = block.op("lshr", value.key, unused)
    return block.if_any(long, of_any, of_short)


def has_part(block: Block, a: Strings, other: Strings | str, last: Scalar | None) -> Value:
    """Whether it starts with the other; or, given its `last_bytes`, whether it ends so."""
    b = None if isinstance(other, str) else other
    data = encoded(other) if isinstance(other, str) else b""
    may_have = block.test("uge", a.length, b.length if b else len(data))
    if part := data[-SHORT:] if last else data[:SHORT]:
        unused = 64 - 8 * len(part)
        found = block.op("shl", last, unused) if last else block.op("and", a.key, -1 << unused)
        may_have = block.all(
            may_have, block.test("eq", found, signed(int.from_bytes(part) << unused))
        )
    if not b and len(data) <= SHORT:
        return may_have
    b = in_lanes(block, other)
    start = block.op("add", a.address, block.op("sub", a.length, b.length)) if last else a.address
    return block.all(
        may_have, block.test("eq", order(block, may_have, Strings(0, start, b.length), b), 0)
    )


def _characters(out: Emitter, address: Scalar, length: Scalar) -> Scalar:
    with out.loop(length, carried=[0]) as index:
        byte = load(out, "i8", pointer(out, address, "i8", index))
        is_first = scalars.cast(out, scalars.apply(out, "greater_equal", byte, -64), "i64")
        out.carried = [integers.wrapping(out, "add", out.carried[0], is_first)]
    return out.carried[0]


def characters(block: Block, value: Strings) -> Scalar:
    """All its bytes but those that start with the bits 10, which continue a character."""
    long, key = is_long(block, value), value.key
    continues = block.op("and", key, block.op("xor", block.op("shl", key, 1), -1))
    others = block.intrinsic("ctpop", block.op("and", continues, _HIGH_BITS))
    counted = block.each_lane("characters", _characters, long, *value[1:])
    found = scalars.where(block, long, counted, block.op("sub", value.length, others))
    return Scalar("i64", found.ir, True, 0, 1 << 48)
