"""What a part of a formula is in a block of rows, and how two such values meet."""

import decimal
import math
import struct
from collections.abc import Mapping, Sequence
from fractions import Fraction

import attrs

from .. import operators, scalars, types
from ..emitter import constant
from ..lanes import Fault
from ..types import Refused, Scalar, Value, is_integer, kind_of
from . import numbers, sets, strings, ticks
from .block import RowBlock, signed
from .storage import is_time
from .strings import Strings
from .ticks import Ticks

NUMBER, STRING, TIME, NULL, OTHER = "a number", "a string", "a time", "None", "another type"
_FEW = 12  # members, which are quicker to compare with one by one
_DECIMALS = decimal.Context(100, Emin=-500, Emax=500, traps=[])
_ON_DECIMALS = {
    e: getattr(_DECIMALS, e) for e in ("add", "subtract", "multiply", "divide", "power")
}
_ON_DECIMALS |= {"negative": _DECIMALS.minus, "positive": _DECIMALS.plus}


@attrs.define(eq=False)
class Datum:
    """A value that may be null: a Python constant, a Scalar, Strings, Ticks or an Opaque."""

    value: Value
    valid: Value = True
    faults: Mapping[Fault, Value] = {}  # the lanes in which working it out has failed
    digits: decimal.Decimal | None = None  # of a constant float, as it was written
    column: str = ""  # the name and the type of one, for messages
    is_ranked: bool = False  # whether it is a column whose dictionary has an order of its own

    @property
    def family(self) -> str:
        if isinstance(value := self.value, Ticks):
            return TIME if is_time(value.type) else NUMBER
        if isinstance(value, Strings | str):
            return STRING
        return NULL if value is None else NUMBER if types.is_scalar(value) else OTHER

    @property
    def is_constant(self) -> bool:
        return isinstance(self.value, int | float | str)

    @property
    def is_plain(self) -> bool:
        """Whether it is a constant in every row, which `1 if c else None` is not."""
        return self.is_constant and self.valid is True and not self.faults

    @property
    def is_bool(self) -> bool:
        return types.is_scalar(self.value) and kind_of(self.value) == "bool"

    def check_can_be_read(self) -> None:
        if self.family == OTHER:
            raise Refused(f"{self} can only be passed through, or tested with `is None`")

    def check_has_an_order(self) -> None:
        if self.is_ranked:
            raise Refused(f"{self} has an order of its own, which a query lacks; use == or `in`")

    def exactly(self) -> decimal.Decimal:
        return decimal.Decimal(self.value) if self.digits is None else self.digits

    def __str__(self) -> str:
        if self.is_constant:
            return f"{self.value!r:.40} ({self.family})"
        return self.column or ("a condition" if self.is_bool else self.family)


def of_float(value: float, spelling: str) -> Datum:
    return Datum(value, digits=_DECIMALS.create_decimal(spelling.replace("_", "")))


def folded(name: str, operands: Sequence[Datum]) -> Datum | None:
    """An operator's result for constants. Their digits are kept, so 0.06 - 0.01 is still 0.05."""
    if (value := operators.folded(name, *[each.value for each in operands])) is None:
        return None
    if type(value) is float and name in _ON_DECIMALS:
        return Datum(value, digits=_ON_DECIMALS[name](*map(Datum.exactly, operands)))
    return Datum(value)


def as_number(block: RowBlock, datum: Datum, use: str) -> Value:
    if datum.family != NUMBER:
        raise Refused(f"{use} needs a number, not {datum}")
    return ticks.as_float(block, datum.value) if isinstance(datum.value, Ticks) else datum.value


def are_plain_numbers(*operands: Datum) -> bool:
    """Whether there is no decimal, string or time, or else a float that converts a decimal."""
    has_floats = any(isinstance(e.value, Scalar) and e.value.kind[0] == "f" for e in operands)
    has_floats |= any(each.is_constant and each.value != each.value for each in operands)
    return has_floats or all(types.is_scalar(each.value) for each in operands)


def _as_ticks(value: Value) -> Ticks | None:
    if isinstance(value, Scalar) and is_integer(value.kind):
        return ticks.of_integer(value)
    return value if isinstance(value, Ticks) else None


def _fraction(fixed: Datum, beside: Datum) -> ticks.Exact | None:
    """The value of a constant that meets an integer, a decimal or a time, if that is finite."""
    if not fixed.is_constant:
        return None
    if isinstance(fixed.value, str):
        return ticks.instant(fixed.value, beside.value.type)
    if isinstance(fixed.value, int):
        return fixed.value
    if isinstance(beside.value, Ticks):
        return Fraction(digits) if (digits := fixed.exactly()).is_finite() else None
    return Fraction(fixed.value) if math.isfinite(fixed.value) else None


def _check_families(a: Datum, b: Datum, verb: str) -> None:
    families = {a.family, b.family}
    is_dated = families == {TIME, STRING} and (a.is_constant or b.is_constant)
    a.check_can_be_read()
    b.check_can_be_read()
    if len(families) > 1 and not is_dated:
        advice = "; write a date in quotes, as '2024-01-31'" * (families == {TIME, NUMBER})
        raise Refused(f"cannot {verb} {a} with {b}{advice}")


def compare(block: RowBlock, name: str, a: Datum, b: Datum) -> Value:
    _check_families(a, b, "compare")
    for each in () if name in ("equal", "not_equal") else (a, b):
        each.check_has_an_order()
    if a.is_constant and b.is_constant:
        return operators.ON_CONSTANTS[name](a.value, b.value)
    if a.is_constant:
        name, a, b = ticks.MIRRORED[name], b, a
    if a.family == STRING:
        return strings.compare(block, name, a.value, b.value)
    if (whole := _as_ticks(a.value)) and (number := _fraction(b, a)) is not None:
        return ticks.against(block, name, whole, number)
    if whole and (other := _as_ticks(b.value)):
        return ticks.compare(block, name, whole, other)
    if isinstance(b.value, Scalar) and is_integer(b.value.kind):
        name, a, b = ticks.MIRRORED[name], b, a
    return numbers.compare(block, name, *[as_number(block, each, name) for each in (a, b)])


def is_among(block: RowBlock, item: Datum, members: Sequence[Datum]) -> Value | None:
    """Look an item up in a table, or return None if the members do not suit one."""
    if len(members) <= _FEW or item.is_constant or item.is_bool:
        return None
    if not all(each.is_plain for each in members):
        return None
    for each in {type(each.value): each for each in members}.values():
        _check_families(item, each, "compare")
    if item.family == STRING:
        return sets.has_string(block, item.value, [each.value for each in members])
    if not (whole := _as_ticks(item.value)):
        return _among_floats(block, item.value, [each.value for each in members])
    given = [_fraction(each, item) for each in members]
    counts = ticks.counts([each for each in given if each is not None], whole.type)
    keys = set(map(signed, counts))
    found = sets.has_key(block, whole.low, keys)
    if not ticks.is_wide(whole.type):
        return found
    is_narrow = block.test("eq", ticks.high_half(block, whole), block.op("ashr", whole.low, 63))
    return block.all(found, is_narrow) if counts == keys else None


def _among_floats(block: RowBlock, item: Scalar, members: Sequence[float]) -> Value:
    """Look a float up by its bits. Adding zero makes the two zeros one."""
    rounded = [bytes.fromhex(constant(e + 0.0, item.kind)[2:]) for e in members if e == e]
    wide = scalars.cast(block, scalars.apply(block, "add", item, 0.0), "f64")
    bits = block.convert("bitcast", wide, "i64")
    return sets.has_key(block, bits, {struct.unpack(">q", each)[0] for each in rounded})


def chosen(block: RowBlock, condition: Value, a: Datum, b: Datum) -> Value:
    """The value of one or the other, in a type that holds both."""
    if NULL in (a.family, b.family):
        return b.value if a.value is None else a.value
    _check_families(a, b, "mix")
    if a.family == b.family == STRING:
        parts = zip(*[strings.in_lanes(block, each.value) for each in (a, b)], strict=True)
        return Strings(*[block.select(condition, *each) for each in parts])
    x, y = _of_same_type(a, b), _of_same_type(b, a)
    if x and y:
        high = None if x.high is None or y.high is None else block.select(condition, x.high, y.high)
        return Ticks(block.select(condition, x.low, y.low), high, x.type)
    if TIME in (a.family, b.family):
        raise Refused(f"cannot mix {a} with {b}, since one type does not hold both")
    arms = numbers.alike(block, "where", *[as_number(block, each, "a choice") for each in (a, b)])
    return scalars.as_item(block, scalars.where(block, condition, *arms))


def _of_same_type(datum: Datum, other: Datum) -> Ticks | None:
    if not isinstance(other.value, Ticks):
        return datum.value if isinstance(datum.value, Ticks) and other.is_constant else None
    if isinstance(datum.value, Ticks):
        return datum.value if datum.value.type == other.value.type else None
    number = _fraction(datum, other)
    return None if number is None else ticks.of_constant(number, other.value.type)
