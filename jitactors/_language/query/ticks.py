"""Decimals, dates and timestamps. Each is a whole number of some unit, and is compared exactly."""

import datetime
import math
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import pyarrow as pa

from .. import scalars
from ..types import LEAST, MOST, Integer, Refused, Scalar, Value, fits, limits
from .block import RowBlock, signed

MIRRORED = {"less": "greater", "less_equal": "greater_equal", "equal": "equal"}
MIRRORED |= {other: name for name, other in MIRRORED.items()} | {"not_equal": "not_equal"}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_IN_A_DAY = 86400
_MOST_DIGITS = 18  # that an i64 is sure to hold
_FRACTION = re.compile(r"(?<=\d\d)[.,](\d{1,30})(?=$|[zZ+-])")
_EPOCH = datetime.datetime(1970, 1, 1)

Exact = Fraction | int


class Ticks(NamedTuple):
    """A number of ticks. `high` is the upper half of 128 bits, or None if `low` is all of it."""

    low: Integer
    high: Integer | None
    type: pa.DataType


def is_wide(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) and kind.precision > _MOST_DIGITS)


def _unit(kind: pa.DataType) -> Fraction:
    """The size of a tick, which for a time is in seconds."""
    if pa.types.is_timestamp(kind):
        return Fraction(1, _PER_SECOND[kind.unit])
    if pa.types.is_date(kind):
        return Fraction(_SECONDS_IN_A_DAY) if kind == pa.date32() else Fraction(1, 1000)
    return Fraction(1, 10) ** int(getattr(kind, "scale", 0))


def _range(kind: pa.DataType) -> tuple[int, int]:
    if pa.types.is_decimal(kind):
        return 1 - 10**kind.precision, 10**kind.precision - 1
    return limits("u64" if kind == pa.uint64() else f"i{kind.bit_width}")


def of_integer(value: Scalar) -> Ticks:
    if value.kind == "u64":
        return Ticks(Scalar("i64", value.ir, True), 0, pa.uint64())
    is_narrow = fits(value.low, "i32") and fits(value.high, "i32")
    return Ticks(value, None, pa.int32() if is_narrow else pa.int64())


def counts(numbers: Iterable[Exact], kind: pa.DataType) -> set[int]:
    """Convert numbers to ticks, and leave out those that no value of this type can equal."""
    (per, scale), (least, most) = _unit(kind).as_integer_ratio(), _range(kind)
    divided = [divmod(each.numerator * scale, each.denominator * per) for each in numbers]
    return {each for each, rest in divided if not rest and least <= each <= most}


def of_constant(number: Exact, kind: pa.DataType) -> Ticks | None:
    if pa.types.is_date(kind) and number % _SECONDS_IN_A_DAY:
        return None
    for found in counts([number], kind):
        return Ticks(signed(found), found >> 64 if is_wide(kind) else None, kind)
    return None


def instant(text: str, kind: pa.DataType) -> Fraction:
    """ISO text as seconds since 1970. Without an offset, it is in the type's own zone."""
    fraction, zone = _FRACTION.search(text := text.strip()), getattr(kind, "tz", None)
    is_unclear = text[10:11] in ("+", "-")  # Python would take an offset there for a time
    try:
        moment = datetime.datetime.fromisoformat("" if is_unclear else text).replace(microsecond=0)
    except ValueError:
        advice = "write it as '2024-01-31' or '2024-01-31 23:59:59'"
        raise Refused(f"{text[:40]!r} is no date; {advice}") from None
    seconds = (moment.replace(tzinfo=None) - _EPOCH) // datetime.timedelta(seconds=1)
    if (offset := moment.utcoffset()) is not None:
        if not zone:
            raise Refused(f"{kind} has no time zone, so write {text!r} without one")
        seconds -= int(offset.total_seconds())
    elif zone:
        seconds = _in_zone(seconds, zone, text)
    return seconds + Fraction(f"0.{fraction[1] if fraction else 0}")


def _in_zone(seconds: int, zone: str, text: str) -> int:
    from pyarrow import compute  # which is slow to import

    try:
        return int(compute.assume_timezone(pa.scalar(seconds, pa.timestamp("s")), zone).value)
    except pa.ArrowInvalid as error:
        raise Refused(f"give {text!r} an offset, such as +01:00: {error}") from None


def high_half(block: RowBlock, value: Ticks) -> Integer:
    return block.op("ashr", value.low, 63) if value.high is None else value.high


def as_float(block: RowBlock, value: Ticks) -> Scalar:
    """A decimal's value. Where it has up to 15 digits, that is correctly rounded."""
    whole, unit = scalars.cast(block, value.low, "f64"), _unit(value.type)
    if value.high is not None:  # the low half was read as signed, so carry its sign
        high = block.op("add", value.high, block.op("lshr", value.low, 63))
        whole = scalars.apply(block, "add", scalars.apply(block, "multiply", high, 2.0**64), whole)
    if unit >= 1:
        return scalars.apply(block, "multiply", whole, float(unit))
    return scalars.apply(block, "divide", whole, float(1 / unit))


def against(block: RowBlock, name: str, value: Ticks, number: Exact) -> Value:
    """Compare with a constant, by way of the nearest whole number of ticks."""
    exact = number / _unit(value.type)
    nearest = math.ceil(exact) if name in ("less", "greater_equal") else math.floor(exact)
    if "equal" in (name, name[4:]) and nearest != exact:
        return name == "not_equal"
    least, most = (LEAST, MOST) if value.high is None else (LEAST << 64, MOST << 64)
    if not least <= nearest <= most:
        return name.startswith(("not", "less" if nearest > 0 else "greater"))
    other = Ticks(signed(nearest), None if value.high is None else nearest >> 64, value.type)
    return _by_halves(block, name, value, other)


def _by_halves(block: RowBlock, name: str, a: Ticks, b: Ticks) -> Value:
    predicate = scalars.COMPARISONS[name]
    if a.high is None and b.high is None:
        return block.test(predicate, a.low, b.low)
    highs = high_half(block, a), high_half(block, b)
    by_low = block.test(predicate.replace("s", "u"), a.low, b.low)
    return scalars.where(block, block.test("eq", *highs), by_low, block.test(predicate, *highs))


def compare(block: RowBlock, name: str, a: Ticks, b: Ticks) -> Value:
    zones = {getattr(each.type, "tz", None) for each in (a, b)}
    if None in zones and not zones <= {None, "UTC", "Etc/UTC", "+00:00"}:
        raise Refused(f"{a.type} and {b.type} cannot be compared, since only one has a time zone")
    if (ratio := _unit(a.type) / _unit(b.type)) == 1:
        return _by_halves(block, name, a, b)
    pairs = (a, ratio.numerator), (b, ratio.denominator)
    bits = max(_range(each.type)[1] * factor for each, factor in pairs).bit_length() + 1
    wide = f"i{bits + -bits % 64}"
    scaled = [block.op("mul", _widened(block, e, wide), factor, wide) for e, factor in pairs]
    return block.test(scalars.COMPARISONS[name], scaled[0], scaled[1], wide)


def _widened(block: RowBlock, value: Ticks, wide: str) -> Scalar:
    if value.high is None:
        return block.convert("sext", value.low, wide)
    high = block.op("shl", block.convert("sext", value.high, wide), 64, wide)
    return block.op("or", high, block.convert("zext", value.low, wide), wide)
