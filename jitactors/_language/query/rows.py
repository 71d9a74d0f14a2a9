"""Translates a formula for a block of rows. Nulls are SQL's, and numbers are a kernel's."""

import ast
import functools
from collections.abc import Mapping, Sequence
from typing import cast

from .. import operators, scalars, vocabulary
from ..expressions import as_tuple
from ..lanes import Fault
from ..spelling import QuotedName
from ..translator import CONSTANTS, Translator
from ..types import Refused, Value, describe
from . import numbers, strings, values
from .block import RowBlock
from .columns import Columns
from .values import NULL, NUMBER, STRING, Datum

AGGREGATES = "sum", "count", "min", "max", "mean"
_ENDS = "startswith", "endswith"
_LOGIC = {"bitwise_and": False, "bitwise_or": True}  # and where each stops
_OF_DATES = "year", "quarter", "month", "week", "day", "date", "hour", "minute", "second"
_FOR_DATES = "; compare it with text, as in '2024-01-01' <= x < '2025-01-01'"
_ONLY_OUTERMOST = "of a column must be the whole of an entry of select, with one argument"
_WRONG_USES = {
    **{name: f"{name} {_ONLY_OUTERMOST}{' or none' * (name == 'count')}" for name in AGGREGATES},
    **{name: f"write x.{name}('text')" for name in _ENDS},
    "coalesce": "write coalesce(x, default)",
}


class RowTranslator(Translator):
    """The translator of a query. Each value is a Datum, or a tuple of those."""

    other_functions = ("coalesce", "count", *_ENDS)

    def __init__(self, block: RowBlock, columns: Columns) -> None:
        super().__init__(block, {})
        self.block = block
        self._columns = columns
        self._constants: dict[object, Datum] = {}

    def constant(self, node: ast.Constant) -> Datum:
        """Give equal constants the same Datum, so that what is made of them is found again."""
        found = self._literal(node)
        return self._constants.setdefault((type(found.value), found.value, found.digits), found)

    def _literal(self, node: ast.Constant) -> Datum:
        if isinstance(value := operators.checked(node.value), float):
            is_users = hasattr(node, "lineno") and not self._bound
            return values.of_float(value, self.text.spelling(node) if is_users else repr(value))
        if not isinstance(value, (int, str, type(None))):
            raise Refused(f"a query has numbers, strings and None, but not {describe(value)}")
        return Datum(value, value is not None)

    def named(self, node: ast.Name) -> Datum:
        is_quoted = isinstance(node, QuotedName)
        if (name := self._columns.find(node.id, is_quoted)) is not None:
            return self.once(self._column, name)
        if node.id in CONSTANTS and not is_quoted:
            return self.once(Datum, CONSTANTS[node.id])
        raise self._columns.missing(node.id)

    def _column(self, name: str) -> Datum:
        kind, found = self._columns.schema.field(name).type, self._columns.read(self.block, name)
        return Datum(*found, column=f"{name} ({kind})", is_ranked=getattr(kind, "ordered", False))

    def is_bool(self, value: Value) -> bool:
        return isinstance(value, Datum) and value.is_bool

    def _faults(self, *parts: tuple[Mapping[Fault, Value], Value]) -> dict[Fault, Value]:
        """Join the faults of some parts, each in the lanes where that part is used."""
        block, found = self.block, dict[Fault, Value]()
        for faults, is_used in parts:
            for fault, lanes in faults.items():
                found[fault] = block.any(found.get(fault, False), block.all(lanes, is_used))
        return found

    def _result(self, value: Value, *operands: Datum) -> Datum:
        """Make a value null where an operand is, and give it the checks that were just written."""
        block, failed = self.block, self.block.faults
        nonzero = [block.negated(lanes) for fault, lanes in failed if fault == numbers.BY_ZERO]
        valid = block.all(*[each.valid for each in operands], *nonzero)
        own = [({fault: lanes}, valid) for fault, lanes in failed if fault != numbers.BY_ZERO]
        failed.clear()
        return Datum(value, valid, self._faults(*[(each.faults, True) for each in operands], *own))

    def apply(self, name: str, *operands: Value) -> Datum:
        block, families = self.block, {single(each).family for each in operands}
        if name == "where":
            return self._either(self.once(self.holds, operands[0]), *operands)
        if name in _LOGIC and all(each.is_bool or each.family == NULL for each in operands):
            return self.join(_LOGIC[name], *operands)
        if name in scalars.COMPARISONS:
            self._check_comparison(*operands)
            holds = NULL not in families and values.compare(block, name, *operands)
            return self._result(holds, *operands)
        if NULL in families:
            return self._result(None, *operands)
        if name in ("minimum", "maximum") and not values.are_plain_numbers(*operands):
            is_first = values.compare(block, "less" if name == "minimum" else "greater", *operands)
            return self._result(values.chosen(block, is_first, *operands), *operands)
        if folded := values.folded(name, operands):
            are_plain = all(each.is_plain for each in operands)
            return folded if are_plain else self._result(folded.value, *operands)
        given = [values.as_number(block, each, name) for each in operands]
        return self._result(numbers.apply(block, name, *given), *operands)

    def _is_none(self, value: Value) -> bool:
        """Whether it is None as written, and not just null."""
        return value is self.constant(ast.Constant(None))

    def _check_comparison(self, a: Datum, b: Datum) -> None:
        if self._is_none(a) or self._is_none(b):
            raise Refused("a comparison with None is always null; write x is None")
        if all(each.is_plain and each.family == STRING for each in (a, b)):
            advice = "if one is a column's name, put it in `backticks`"
            raise Refused(f"both sides are strings; {advice}")

    def holds(self, datum: Datum, truth: bool = True) -> Value:
        """The lanes where a value has this truth. A null has neither."""
        if datum.family == NULL:
            return False
        if datum.family != NUMBER:
            raise Refused(f"{datum} is neither true nor false; compare it with something")
        block, value = self.block, datum.value
        if not datum.is_bool:
            value = values.compare(block, "not_equal", datum, Datum(0))
        return block.all(datum.valid, value if truth else block.negated(value))

    def _either(self, is_first: Value, test: Datum, a: Datum, b: Datum) -> Datum:
        """Choose an arm. The faults of `test` count everywhere, and an arm's where it is taken."""
        block = self.block
        if isinstance(is_first, bool) and not test.faults:
            return a if is_first else b
        is_other = block.negated(is_first)
        chosen = self._result(values.chosen(block, is_first, a, b))
        valid = block.any(block.all(is_first, a.valid), block.all(is_other, b.valid))
        parts = (test.faults, True), (a.faults, is_first), (b.faults, is_other)
        digits = next((e.digits for e in (a, b) if e.value is chosen.value), None)
        return Datum(chosen.value, valid, self._faults(*parts, (chosen.faults, valid)), digits)

    def join(self, stops_at: bool, a: Value, b: Value) -> Datum:
        """SQL's `or` or `and`: one operand that settles it is enough, even beside a null."""
        block = self.block
        first, second = (self.once(self.holds, single(each), stops_at) for each in (a, b))
        valid = block.any(first, second, block.all(a.valid, b.valid))
        if not (a.is_bool and b.is_bool):
            chosen = self._either(first, a, a, b)
            return Datum(chosen.value, valid, chosen.faults)
        faults = self._faults((a.faults, True), (b.faults, bool(b.faults) and block.negated(first)))
        return Datum((block.any if stops_at else block.all)(a.value, b.value), valid, faults)

    def is_none(self, value: Value) -> Datum:
        return Datum(self.block.negated(single(value).valid), True, value.faults)

    def contains(self, item: Value, items: Value) -> Datum:
        if not isinstance(items, tuple):
            raise Refused(
                "`in` needs several values, such as (1, 2) or ('a',); to search a string, use "
                "startswith or endswith"
            )
        members = [each for each in map(single, items) if each.valid is not False]
        found = single(item).family != NULL and values.is_among(self.block, item, members)
        if found is None:
            found = self._any([self.operate("equal", item, each) for each in members])
        else:
            found = self._result(found, item)
        return found if len(members) == len(items) else self.join(True, found, Datum(False, False))

    def _any(self, conditions: Sequence[Datum]) -> Datum:
        """Join conditions by `or`. If they are null in the same rows, two-valued logic does."""
        if len({each.valid for each in conditions}) == 1:
            return self._result(self.block.any(*[each.value for each in conditions]), *conditions)
        return functools.reduce(functools.partial(self.join, True), conditions or [Datum(False)])

    # Calls

    def operands(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.Call(ast.Attribute(only, name), given) if name in _ENDS:
                return [only, *map(as_tuple, given)]
            case ast.Subscript():
                return []
            case ast.Tuple(items) if all(type(each) is ast.Constant for each in items):
                return []
        return super().operands(node)

    def combine(self, node: ast.expr, operands: list[Value]) -> Value:
        if type(node) is ast.Tuple and not operands:  # a list of constants may be long
            return tuple(map(self._literal, cast(list[ast.Constant], node.elts)))
        return super().combine(node, operands)

    def other(self, node: ast.expr, operands: list[Value]) -> Value:
        match node:
            case ast.Call(ast.Attribute(_, name), _, []) if name in _ENDS:
                return self.call(name, operands)
            case ast.Call(ast.Attribute(_, name)) if name not in vocabulary.NAMES:
                advice = vocabulary.instead(name) or "; a string has startswith and endswith"
                raise Refused(f"there is no method {name}{advice}")
            case ast.Attribute(_, name) if name not in (*vocabulary.NAMES, *CONSTANTS):
                if not any(each.endswith("." + name) for each in self._columns.names):
                    raise Refused(f"a column has no .{name}{_FOR_DATES * (name in _OF_DATES)}")
        raise Refused(self.objection(node))

    def call(self, written: str, operands: list[Value]) -> Value:
        if written == "coalesce" and operands:
            given = map(single, operands)
            return functools.reduce(lambda a, b: self._either(a.valid, a, a, b), given)
        if written == "clip" and len(operands) == 3 and any(map(self._is_none, operands[1:])):
            value, low, high = operands  # None is no bound
            value = value if self._is_none(low) else self.operate("maximum", value, low)
            return value if self._is_none(high) else self.operate("minimum", value, high)
        if written in _ENDS and len(operands) == 2:
            parts = operands[1] if isinstance(operands[1], tuple) else operands[1:]
            return self._any([self.once(self._has_part, written, operands[0], e) for e in parts])
        if written in self.other_functions:
            raise Refused(_WRONG_USES[written])
        return super().call(written, operands)

    def unmatched(self) -> Datum:
        return self.constant(ast.Constant(None))

    def _strings(self, datum: Value, use: str) -> strings.Strings:
        if single(datum).family not in (STRING, NULL):
            raise Refused(f"{use} needs a string, not {datum}")
        return strings.in_lanes(self.block, datum.value or "")

    def _has_part(self, name: str, whole: Datum, part: Datum) -> Datum:
        lanes = self._strings(whole, name)
        last = self.once(strings.last_bytes, self.block, lanes) if name == "endswith" else None
        other = part.value if type(single(part).value) is str else self._strings(part, name)
        return self._result(strings.has_part(self.block, lanes, other, last), whole, part)

    def of_arrays(self, name: str, value: Value, other: Value = None) -> Datum:
        if name != "len":
            raise Refused(_WRONG_USES.get(name, f"a query has no {name}"))
        return self._result(strings.characters(self.block, self._strings(value, name)), value)


def single(value: Value) -> Datum:
    if not isinstance(value, Datum):
        raise Refused("several values can only follow `in`; give each result an entry of its own")
    return value
