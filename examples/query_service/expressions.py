"""Check an expression, in a subset of Python's syntax, and emit its IR with NumPy's meaning.

Nulls have SQL's meaning. Only numbers and operators reach the IR: a name is a key into the row.
"""

import ast
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from llvmlite import ir

MAX_LENGTH = 1000
MAX_DEPTH = 50

BOOL, INT, FLOAT = ir.IntType(1), ir.IntType(64), ir.DoubleType()

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_SUPPORTED = (
    "columns, numbers, + - * / // %, comparisons, is None, and, or, not, if-else, abs() and sqrt()"
)


class BadQuery(Exception):
    """The client's mistake, with an explanation for the client."""


def parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise BadQuery(f"it has {len(text)} characters, and the limit is {MAX_LENGTH}")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise BadQuery(f"cannot parse it: {error.msg}") from None
    except ValueError:
        raise BadQuery("cannot parse it: it has a character that is not text") from None
    except (RecursionError, MemoryError):
        raise BadQuery(f"it is nested more than {MAX_DEPTH} deep") from None


class Nullable(NamedTuple):
    value: ir.Value
    is_valid: ir.Value = BOOL(True)


def call_helper(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Those in helpers.ll."""
    kind = ir.FunctionType(result, [each.type for each in args])
    helper = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(helper, args)


class Emitter:
    """Emits expressions over one row. None of them can trap."""

    def __init__(self, builder: ir.IRBuilder, row: Mapping[str, Callable[[], Nullable]]) -> None:
        self._builder = builder
        self._row = row
        self._depth = 0

    def value(self, node: ast.expr) -> Nullable:
        if self._depth == MAX_DEPTH:
            raise BadQuery(f"it is nested more than {MAX_DEPTH} deep")
        self._depth += 1
        value = self._emit(node)
        self._depth -= 1
        return value

    def condition(self, node: ast.expr) -> Nullable:
        if (found := self.value(node)).value.type != BOOL:
            raise BadQuery(f"{ast.unparse(node)} is a number, where a condition is needed")
        return found

    def _number(self, node: ast.expr) -> Nullable:
        if (found := self.value(node)).value.type == BOOL:
            raise BadQuery(f"{ast.unparse(node)} is a condition, where a number is needed")
        return found

    def _emit(self, node: ast.expr) -> Nullable:
        builder, apply = self._builder, self._unless_null
        match node:
            case ast.Name(name):
                return self._column(name)
            case ast.Constant(int(number) | float(number)):
                return Nullable(_constant(number))
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))) if type(number) is int:
                return Nullable(_constant(-number))  # the least integer has no positive twin
            case ast.UnaryOp(ast.USub(), operand):
                value, is_valid = self._number(operand)
                return Nullable(
                    (builder.neg if value.type == INT else builder.fneg)(value), is_valid
                )
            case ast.UnaryOp(ast.Not(), operand):
                value, is_valid = self.condition(operand)
                return Nullable(builder.not_(value), is_valid)
            case ast.BinOp(left, operator, right):
                return apply(self._arithmetic, operator, self._number(left), self._number(right))
            case ast.BoolOp(operator, operands):
                return self._join(operator, [self.condition(each) for each in operands])
            case ast.Compare(operand, [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]):
                is_valid = self.value(operand).is_valid
                return Nullable(builder.not_(is_valid) if isinstance(test, ast.Is) else is_valid)
            case ast.Compare(first, operators, others):
                values = [self._number(each) for each in (first, *others)]
                steps = zip(operators, values, values[1:], strict=False)
                return self._join(ast.And(), [apply(self._compare, *each) for each in steps])
            case ast.IfExp(test, yes, no):
                return self._choose(self.condition(test), self._number(yes), self._number(no))
            case ast.Call(ast.Name("abs" | "sqrt" as name), [argument], []):
                return apply(self._call, name, self._number(argument))
        raise _unsupported(node)

    def _column(self, name: str) -> Nullable:
        if name not in self._row:
            raise BadQuery(f"there is no column {name!r}; there are {', '.join(self._row)}")
        return self._row[name]()

    def _unless_null(
        self, emit: Callable[..., ir.Value], operator: object, *operands: Nullable
    ) -> Nullable:
        values, flags = zip(*operands, strict=True)
        return Nullable(emit(operator, *values), functools.reduce(self._builder.and_, flags))

    def _choose(self, test: Nullable, yes: Nullable, no: Nullable) -> Nullable:
        select = functools.partial(self._builder.select, test.value)
        is_valid = self._builder.and_(test.is_valid, select(yes.is_valid, no.is_valid))
        return Nullable(select(*self._promote(yes.value, no.value)), is_valid)

    def _float(self, value: ir.Value) -> ir.Value:
        return value if value.type == FLOAT else self._builder.sitofp(value, FLOAT)

    def _promote(self, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
        return (a, b) if a.type == b.type else (self._float(a), self._float(b))

    def _arithmetic(self, operator: ast.operator, a: ir.Value, b: ir.Value) -> ir.Value:
        a, b = self._promote(a, b)
        if name := _ARITHMETIC.get(type(operator)):
            return getattr(self._builder, name if a.type == INT else f"f{name}")(a, b)
        if isinstance(operator, ast.Div):
            return self._builder.fdiv(self._float(a), self._float(b))
        if not isinstance(operator, ast.FloorDiv | ast.Mod):
            raise _unsupported(operator)
        if a.type != INT:
            raise BadQuery("// and % need integers")
        helper = "floor_divide" if isinstance(operator, ast.FloorDiv) else "modulo"
        return call_helper(self._builder, helper, INT, a, b)

    def _compare(self, operator: ast.cmpop, a: ir.Value, b: ir.Value) -> ir.Value:
        if (symbol := _COMPARISONS.get(type(operator))) is None:
            raise _unsupported(operator)
        a, b = self._promote(a, b)
        if a.type == INT:
            return self._builder.icmp_signed(symbol, a, b)
        if symbol == "!=":  # the one comparison that is true of NaN
            return self._builder.fcmp_unordered(symbol, a, b)
        return self._builder.fcmp_ordered(symbol, a, b)

    def _join(self, operator: ast.boolop, conditions: list[Nullable]) -> Nullable:
        """One false settles an `and`, and one true an `or`, whatever else is null."""
        builder, decisive = self._builder, BOOL(isinstance(operator, ast.Or))
        settles = [
            builder.and_(each.is_valid, builder.icmp_unsigned("==", each.value, decisive))
            for each in conditions
        ]
        is_settled = functools.reduce(builder.or_, settles)
        has_no_null = functools.reduce(builder.and_, [each.is_valid for each in conditions])
        value = builder.icmp_unsigned("==", is_settled, decisive)
        return Nullable(value, builder.or_(is_settled, has_no_null))

    def _call(self, name: str, value: ir.Value) -> ir.Value:
        builder = self._builder
        if name == "abs" and value.type == INT:
            negative = builder.icmp_signed("<", value, INT(0))
            return builder.select(negative, builder.neg(value), value)
        intrinsic = "llvm.fabs" if name == "abs" else "llvm.sqrt"
        function = builder.module.declare_intrinsic(intrinsic, [FLOAT])
        return builder.call(function, [self._float(value)])


def _constant(number: float) -> ir.Value:
    if isinstance(number, float):
        return FLOAT(number)
    if not -(2**63) <= number < 2**63:
        raise BadQuery("an integer does not fit in 64 bits")
    return BOOL(number) if isinstance(number, bool) else INT(number)


def _unsupported(node: ast.AST) -> BadQuery:
    return BadQuery(f"this {type(node).__name__} is not supported; use {_SUPPORTED}")
