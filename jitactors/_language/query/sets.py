"""A long list after `in`, as a cuckoo table: each member is in one of two places."""

import itertools
import random
import struct
from array import array
from collections.abc import Collection, Iterable

from ..emitter import Emitter
from ..types import Integer, Scalar, Value
from . import strings
from .block import RowBlock, pointer, signed
from .strings import Strings

_WORD = (1 << 64) - 1
_MOST_MOVES = 200


def _multipliers(seed: int) -> list[int]:
    draw = random.Random(seed)
    return [draw.getrandbits(64) | 1 for _ in range(2)]


def _filled(keys: Collection[int], multipliers: list[int], bits: int) -> dict[int, int]:
    """The key in each place that has one, or none if these multipliers do not suit them."""
    table, (one, other), shift = dict[int, int](), multipliers, 64 - bits
    for key in keys:
        place = (key * one & _WORD) >> shift
        for _ in range(_MOST_MOVES):
            moved, table[place] = table.get(place), key
            if moved is None:
                break
            key, first = moved, (moved * one & _WORD) >> shift
            place = (key * other & _WORD) >> shift if place == first else first
        else:
            return {}
    return table


def _table(block: RowBlock, items: Iterable[int]) -> int:
    return block.space.add_constant(array("q", items).tobytes())


def _find(block: RowBlock, key: Integer, keys: Collection[int]) -> tuple[Value, Integer, list[int]]:
    """Return whether a key is one of these, its place if so, and the key in every place."""
    for seed in itertools.count():
        multipliers, bits = _multipliers(seed), (3 * len(keys)).bit_length() + seed // 8
        if table := _filled(keys, multipliers, bits):
            break
    spare = next(iter(keys))  # an empty place must not match what is no member
    by_place = [table.get(place, spare) for place in range(1 << bits)]
    places = [block.op("lshr", block.op("mul", key, signed(e)), 64 - bits) for e in multipliers]
    at = _table(block, by_place)
    tests = [block.test("eq", block.look_up(at, each), key) for each in places]
    return block.any(*tests), block.select(tests[0], *places), by_place


def has_key(block: RowBlock, key: Integer, keys: Collection[int]) -> Value:
    return bool(keys) and _find(block, key, keys)[0]


def _fingerprint(data: bytes, multiplier: int) -> int:
    """The key of a short string, and a hash of a long one. `_hash` must agree."""
    if len(data) <= strings.SHORT:
        return strings.key_of(data)
    state, whole = len(data), (len(data) + 7) // 8
    for word in struct.unpack(f"<{whole}Q", data[: 8 * whole - 8] + data[-8:]):
        state = (state ^ word) * multiplier & _WORD
        state ^= state >> 32
    return signed(state | 0xFF)  # which no key ends with


def _hash(out: Emitter, address: Scalar, length: Scalar, multiplier: Scalar) -> Scalar:
    op, last = out.op, out.op("sub", length, 8)
    with out.loop(length, step=8, carried=[length]) as index:
        word = out.load("i64", pointer(out, address, "i8", out.intrinsic("smin", index, last)))
        state = op("mul", op("xor", out.carried[0], word), multiplier)
        out.carried = [op("xor", state, op("lshr", state, 32))]
    return op("or", out.carried[0], 0xFF)


def has_string(block: RowBlock, value: Strings, texts: Iterable[str]) -> Value:
    members = dict.fromkeys(map(strings.encoded, texts))
    if all(len(each) <= strings.SHORT for each in members):
        return has_key(block, value.key, list(map(strings.key_of, members)))
    for multiplier, _ in map(_multipliers, itertools.count()):
        by_key = {_fingerprint(each, multiplier): each for each in members}
        if len(by_key) == len(members):
            break
    is_long = strings.is_long(block, value)
    hashed = block.each_lane("hash", _hash, is_long, *value[1:], signed(multiplier))
    found, place, by_place = _find(block, block.select(is_long, hashed, value.key), by_key)
    starts = itertools.accumulate(map(len, members), initial=block.space.keep(b"".join(members)))
    addresses = dict(zip(by_key, starts, strict=False))
    tables = [addresses[each] for each in by_place], [len(by_key[each]) for each in by_place]
    is_unsure = block.all(found, is_long)

    def confirm() -> Scalar:
        member = Strings(0, *[block.look_up(_table(block, each), place) for each in tables])
        return strings.order(block, is_unsure, value, member)

    return block.all(found, block.test("eq", block.if_any(is_unsure, confirm, 0), 0))
