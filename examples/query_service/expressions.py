"""Check an expression, in a subset of Python's syntax, and emit its IR with NumPy's meaning.

Only numbers and operators reach the IR. A name is a key into the row, and is never copied.
"""

import ast
import functools
from collections.abc import Mapping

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
_SUPPORTED = "columns, numbers, + - * / // %, comparisons, and, or, not, if-else, abs() and sqrt()"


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


class Emitter:
    """Emits expressions over one row. None of them branches, and none can trap."""

    def __init__(self, builder: ir.IRBuilder, row: Mapping[str, ir.Value]) -> None:
        self._builder = builder
        self._row = row
        self._depth = 0

    def value(self, node: ast.expr) -> ir.Value:
        if self._depth == MAX_DEPTH:
            raise BadQuery(f"it is nested more than {MAX_DEPTH} deep")
        self._depth += 1
        value = self._emit(node)
        self._depth -= 1
        return value

    def condition(self, node: ast.expr) -> ir.Value:
        if (value := self.value(node)).type != BOOL:
            raise BadQuery(f"{ast.unparse(node)} is a number, where a condition is needed")
        return value

    def _number(self, node: ast.expr) -> ir.Value:
        if (value := self.value(node)).type == BOOL:
            raise BadQuery(f"{ast.unparse(node)} is a condition, where a number is needed")
        return value

    def _emit(self, node: ast.expr) -> ir.Value:
        builder = self._builder
        match node:
            case ast.Name(name):
                return self._column(name)
            case ast.Constant(int(number) | float(number)):
                return _constant(number)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))) if type(number) is int:
                return _constant(-number)  # the least integer has no positive twin
            case ast.UnaryOp(ast.USub(), operand):
                value = self._number(operand)
                return builder.neg(value) if value.type == INT else builder.fneg(value)
            case ast.UnaryOp(ast.Not(), operand):
                return builder.not_(self.condition(operand))
            case ast.BinOp(left, operator, right):
                return self._arithmetic(operator, self._number(left), self._number(right))
            case ast.BoolOp(operator, operands):
                return self._join(operator, [self.condition(each) for each in operands])
            case ast.Compare(first, operators, others):
                values = [self._number(each) for each in (first, *others)]
                return self._join(
                    ast.And(), list(map(self._compare, operators, values, values[1:]))
                )
            case ast.IfExp(test, yes, no):
                choices = self._promote(self._number(yes), self._number(no))
                return builder.select(self.condition(test), *choices)
            case ast.Call(ast.Name("abs" | "sqrt" as name), [argument], []):
                return self._call(name, self._number(argument))
        raise _unsupported(node)

    def _column(self, name: str) -> ir.Value:
        if name not in self._row:
            raise BadQuery(f"there is no column {name!r}; there are {', '.join(self._row)}")
        return self._row[name]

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
        quotient, remainder = self._divmod(a, b)
        return quotient if isinstance(operator, ast.FloorDiv) else remainder

    def _divmod(self, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
        builder = self._builder
        # The processor traps on x / 0 and on INT_MIN / -1. For those divisors NumPy's quotient
        # is a * b and its remainder is 0, so divide that product by 1.
        risky = builder.or_(*(builder.icmp_signed("==", b, INT(each)) for each in (0, -1)))
        a, b = builder.select(risky, builder.mul(a, b), a), builder.select(risky, INT(1), b)
        quotient, remainder = builder.sdiv(a, b), builder.srem(a, b)
        # LLVM rounds towards zero, and NumPy down.
        rounded_up = builder.and_(
            builder.icmp_signed("!=", remainder, INT(0)),
            builder.icmp_signed("<", builder.xor(remainder, b), INT(0)),
        )
        return (
            builder.sub(quotient, builder.zext(rounded_up, INT)),
            builder.add(remainder, builder.select(rounded_up, b, INT(0))),
        )

    def _compare(self, operator: ast.cmpop, a: ir.Value, b: ir.Value) -> ir.Value:
        if (symbol := _COMPARISONS.get(type(operator))) is None:
            raise _unsupported(operator)
        a, b = self._promote(a, b)
        if a.type == INT:
            return self._builder.icmp_signed(symbol, a, b)
        if symbol == "!=":  # the one comparison that is true of NaN
            return self._builder.fcmp_unordered(symbol, a, b)
        return self._builder.fcmp_ordered(symbol, a, b)

    def _join(self, operator: ast.boolop, conditions: list[ir.Value]) -> ir.Value:
        combine = self._builder.and_ if isinstance(operator, ast.And) else self._builder.or_
        return functools.reduce(combine, conditions)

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
