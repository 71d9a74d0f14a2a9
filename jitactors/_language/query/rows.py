"""Translates a formula for a block of rows. Nulls are SQL's, and numbers are a kernel's."""

import ast
import functools
from collections.abc import Mapping, Sequence
from typing import cast

import pyarrow as pa

from .. import operators, scalars, vocabulary
from ..expressions import as_tuple
from ..spelling import QuotedName
from ..translator import CONSTANTS, Translator, normalised
from ..types import Refused, Value, describe
from . import numbers, strings, values
from .block import Block
from .columns import Columns
from .values import NULL, NUMBER, STRING, Datum, Fault

AGGREGATES = "sum", "count", "min", "max", "mean"
_ENDS = "startswith", "endswith"
_LOGIC = {"bitwise_and": False, "bitwise_or": True}  # and where each stops
_MOST_LISTED = 12


class Names:
    """The columns of a schema, which a formula may spell as Python's parser does."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.all: list[str] = schema.names
        self._spelt: dict[str, list[str]] = {}
        for each in self.all:
            self._spelt.setdefault(normalised(each), []).append(each)

    def find(self, name: str, is_exact: bool) -> str | None:
        found = [e for e in self._spelt.get(normalised(name), ()) if e == name or not is_exact]
        if len(set(found)) > 1:
            raise Refused(f"{found[0]!a} and {found[1]!a} are one name to Python; use `backticks`")
        if len(found) > 1:
            raise Refused(f"{len(found)} columns are called {name}; rename them")
        return found[0] if found else None

    def missing(self, name: str) -> Refused:
        listed = ", ".join([*self.all[:_MOST_LISTED], *["..."] * (len(self.all) > _MOST_LISTED)])
        return Refused(
            f"there is no column {name}{Translator.near(name, self.all) or f'; there are {listed}'}"
        )


class Rows(Translator):
    """Each value is a Datum, or a tuple of those."""

    other_functions = ("coalesce", "count", *_ENDS)

    def __init__(self, block: Block, names: Names, columns: Columns) -> None:
        super().__init__(block, {})
        self.block = block
        self._schema = names
        self._columns = columns
        self._constants: dict[object, Datum] = {}

    def constant(self, node: ast.Constant) -> Datum:
        """Equal ones are the same Datum, so that what is made of them is found again."""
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
        if (name := self._schema.find(node.id, is_quoted)) is not None:
            return self.once(self._column, name)
        if node.id in CONSTANTS and not is_quoted:
            return self.once(Datum, CONSTANTS[node.id])
        raise self._schema.missing(node.id)

    def _column(self, name: str) -> Datum:
        kind, found = self._schema.schema.field(name).type, self._columns.read(self.block, name)
        return Datum(*found, column=f"{name} ({kind})", is_ranked=getattr(kind, "ordered", False))

    def is_bool(self, value: Value) -> bool:
        return isinstance(value, Datum) and value.is_bool

    def _faults(self, *parts: tuple[Datum, Value]) -> dict[Fault, Value]:
        """Those of each part, in the lanes where that part is used."""
        found: dict[Fault, Value] = {}
        for datum, is_used in parts:
            for fault, lanes in datum.faults.items():
                found[fault] = self.block.any(
                    found.get(fault, False), self.block.all(lanes, is_used)
                )
        return found

    def _result(self, value: Value, *operands: Datum) -> Datum:
        """It is null where an operand is. It takes up the checks that have just been written."""
        block, failed = self.block, self.block.faults
        valid = block.all(*[each.valid for each in operands])
        valid = block.all(valid, *[block.negated(e[2]) for e in failed if e[0] == numbers.BY_ZERO])
        own = [
            (Datum(None, faults={e[:2]: e[2]}), valid) for e in failed if e[0] != numbers.BY_ZERO
        ]
        failed.clear()
        return Datum(value, valid, self._faults(*[(each, True) for each in operands], *own))

    def apply(self, name: str, *operands: Value) -> Datum:
        block, families = self.block, {single(each).family for each in operands}
        if name == "where":
            return self._choice(*operands)
        if name in _LOGIC and all(each.is_bool or each.family == NULL for each in operands):
            return self.join(_LOGIC[name], *operands)
        if name in scalars.COMPARISONS:
            self._check_comparison(*operands)
            return self._result(
                NULL not in families and values.compare(block, name, *operands), *operands
            )
        if NULL in families:
            return self._result(None, *operands)
        if name in ("minimum", "maximum") and not values.are_plain_numbers(*operands):
            is_first = values.compare(block, "less" if name == "minimum" else "greater", *operands)
            return self._result(values.chosen(block, is_first, *operands), *operands)
        if folded := values.folded(name, operands):
            return (
                folded
                if all(e.is_plain for e in operands)
                else self._result(folded.value, *operands)
            )
        given = [values.as_number(block, each, name) for each in operands]
        return self._result(numbers.apply(block, name, *given), *operands)

    def _is_none(self, value: Value) -> bool:
        """Whether it is None as written, and not just null."""
        return value is self.constant(ast.Constant(None))

    def _check_comparison(self, a: Datum, b: Datum) -> None:
        if self._is_none(a) or self._is_none(b):
            raise Refused("a comparison with None is always null; write x is None")
        if all(each.is_plain and each.family == STRING for each in (a, b)):
            raise Refused(
                "both sides are strings; if one is a column's name, put it in `backticks`"
            )

    def holds(self, datum: Datum, truth: bool = True) -> Value:
        """Where it is true, or else where it is false. A null is neither."""
        if datum.family == NULL:
            return False
        if datum.family != NUMBER:
            raise Refused(f"{datum} is neither true nor false; compare it with something")
        value = (
            datum.value
            if datum.is_bool
            else values.compare(self.block, "not_equal", datum, Datum(0))
        )
        return self.block.all(datum.valid, value if truth else self.block.negated(value))

    def _either(self, is_first: Value, test: Datum, a: Datum, b: Datum) -> Datum:
        """The faults of `test` count everywhere, and those of an arm where it is taken."""
        block = self.block
        if isinstance(is_first, bool) and not test.faults:
            return a if is_first else b
        is_other = block.negated(is_first)
        chosen = self._result(values.chosen(block, is_first, a, b))
        valid = block.any(block.all(is_first, a.valid), block.all(is_other, b.valid))
        parts = (test, True), (a, is_first), (b, is_other), (chosen, valid)
        digits = next((e.digits for e in (a, b) if e.value is chosen.value), None)
        return Datum(chosen.value, valid, self._faults(*parts), digits)

    def _choice(self, test: Datum, a: Datum, b: Datum) -> Datum:
        return self._either(self.once(self.holds, test), test, a, b)

    def join(self, stops_at: bool, a: Value, b: Value) -> Datum:
        """One operand that settles it is enough, even if the other is null."""
        block = self.block
        first, second = (self.once(self.holds, single(each), stops_at) for each in (a, b))
        valid = block.any(first, second, block.all(a.valid, b.valid))
        if not (a.is_bool and b.is_bool):
            chosen = self._either(first, a, a, b)
            return Datum(chosen.value, valid, chosen.faults)
        faults = self._faults((a, True), (b, bool(b.faults) and block.negated(first)))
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
        """In the usual case they are null in the same rows, which spares three-valued logic."""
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
        raise Refused(self.objection(node))

    def call(self, written: str, operands: list[Value]) -> Value:
        if written == "coalesce" and operands:
            return functools.reduce(self._or_else, map(single, operands))
        if written == "clip" and len(operands) == 3 and any(map(self._is_none, operands[1:])):
            value, low, high = operands  # None is no bound
            value = value if self._is_none(low) else self.operate("maximum", value, low)
            return value if self._is_none(high) else self.operate("minimum", value, high)
        if written in _ENDS and len(operands) == 2:
            parts = operands[1] if isinstance(operands[1], tuple) else operands[1:]
            return self._any(
                [self.once(self._has_part, written, operands[0], each) for each in parts]
            )
        if written in self.other_functions:
            raise Refused(_WRONG_USES.get(written, f"write x.{written}('text')"))
        return super().call(written, operands)

    def unmatched(self) -> Datum:
        return self.constant(ast.Constant(None))

    def _or_else(self, a: Datum, b: Datum) -> Datum:
        return self._either(a.valid, a, a, b)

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
            raise Refused(
                _ONLY_OUTERMOST.format(name) if name in AGGREGATES else f"a query has no {name}"
            )
        return self._result(strings.characters(self.block, self._strings(value, name)), value)


_ONLY_OUTERMOST = "{} of a column must be the whole of an entry of select, with one argument"
_WRONG_USES: Mapping[str, str] = {
    "count": _ONLY_OUTERMOST.format("count") + " or none",
    "coalesce": "write coalesce(x, default)",
}


def single(value: Value) -> Datum:
    if not isinstance(value, Datum):
        raise Refused("several values can only follow `in`; give each result an entry of its own")
    return value
