"""From the syntax tree to a function. It walks without recursion, since a long sum is deep."""

import ast
import difflib
import functools
import itertools
import math
import unicodedata
from collections.abc import Mapping

from .._errors import CompileError
from .._protocol.signature import MAX_PARAMETERS
from .emitter import Emitter, checked
from .functions import OPERATIONS, OTHER_NAMES
from .reading import MAX_DEPTH, Text
from .types import IR_TYPES, Refused, Typed, Value, common_type

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "invert",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.And: "bitwise_and",
    ast.Or: "bitwise_or",
}
_FUNCTIONS = "where", *OPERATIONS, *OTHER_NAMES
# Functions that people expect, mostly from SymPy. A similar name would be other mathematics.
_INSTEAD = {
    "ln": "log(x)",
    "sgn": "sign(x)",
    "int": "trunc(x)",
    "float": "1.0 * x",
    "cot": "1 / tan(x)",
    "sec": "1 / cos(x)",
    "csc": "1 / sin(x)",
    "sinc": "sin(x) / x",
    "coth": "1 / tanh(x)",
    "sech": "1 / cosh(x)",
    "csch": "1 / sinh(x)",
    "acot": "atan(1 / x)",
    "factorial": "gamma(x + 1)",
    "loggamma": "log(gamma(x))",
    "lgamma": "log(gamma(x))",
    "Eq": "a == b",
    "Ne": "a != b",
    "Heaviside": "(1 + sign(x)) / 2",
    "Piecewise": "a if condition else b",
    "clip": "minimum(maximum(x, low), high)",
}


def translate(
    text: str, types: Mapping[str, str] | None, precise: bool
) -> tuple[tuple[tuple[str, str], ...], str, str]:
    """Return the parameters, the type of the result, and the IR."""
    source = Text(text)
    nodes = _operands_first(source)
    if types is None:
        names = [each for each in nodes if isinstance(each, ast.Name) and each.id != "pi"]
        names.sort(key=lambda each: (each.lineno, each.col_offset))
        types = {each.id: "f64" for each in names}
    if len(types) > MAX_PARAMETERS:
        raise CompileError(f"the formula has over {MAX_PARAMETERS} parameters", 1, 1)
    translator = _Translator(types, precise)
    for node in nodes:
        try:
            translator.visit(node)
            if node is nodes[-1]:
                result, ir = translator.function(node)
        except Refused as error:
            raise source.error_at(node, str(error)) from None
    return tuple(types.items()), result, ir


def _operands_first(source: Text) -> list[ast.expr]:
    found, unvisited = [], [(source.parse(), 1)]
    while unvisited:
        node, depth = unvisited.pop()
        if depth > MAX_DEPTH:
            raise source.too_deep()
        found.append(node)
        unvisited += [(each, depth + 1) for each in _operands(node)]
    return found[::-1]


def _operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        # What to write instead is the first thing to say, whatever is wrong with its arguments.
        has_advice = isinstance(node.func, ast.Name) and node.func.id in _INSTEAD
        return [] if has_advice else node.args
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare | ast.IfExp):
        return [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
    return []


class _Translator:
    """Gives each node its value, once its operands have theirs."""

    def __init__(self, types: Mapping[str, str], precise: bool) -> None:
        self._emitter = Emitter(precise)
        self._values: dict[ast.expr, Value] = {}
        # Python's parser normalises names, so that the micro sign is a mu.
        names = [unicodedata.normalize("NFKC", each) for each in types]
        self._parameters = {
            name: Typed(kind, f'%"{name}"')
            for name, kind in zip(names, types.values(), strict=True)
        }
        if len(self._parameters) < len(types):
            raise ValueError("two of the names in types are the same name to Python")

    def visit(self, node: ast.expr) -> None:
        self._values[node] = self._value(node, [self._values.pop(e) for e in _operands(node)])

    def _value(self, node: ast.expr, operands: list[Value]) -> Value:
        emitter = self._emitter
        match node:
            case ast.Constant(bool() as truth):
                return emitter.truth(int(truth))
            case ast.Constant(int() | float() as number):
                return checked(number)
            case ast.Name(name):
                return self._named(name)
            case ast.UnaryOp(ast.Not()):
                return emitter.apply("invert", emitter.truth(*operands))
            case ast.UnaryOp(op=op) | ast.BinOp(op=op):
                return emitter.operate(_operator(op), *operands)
            case ast.BoolOp(joiner):
                return self._joined(_operator(joiner), list(map(emitter.truth, operands)))
            case ast.Compare(ops=tests):
                pairs = zip(tests, itertools.pairwise(operands), strict=True)
                results: list[Value] = [emitter.apply(_operator(e), *pair) for e, pair in pairs]
                return self._joined("bitwise_and", results)
            case ast.IfExp():
                return emitter.where(*operands)
            case ast.Call(ast.Name(name), keywords=[]):
                return self._called(name, operands)
        raise Refused(_objection(node))

    def _joined(self, name: str, values: list[Value]) -> Value:
        return functools.reduce(functools.partial(self._emitter.apply, name), values)

    def _named(self, name: str) -> Value:
        if name in self._parameters:
            return self._parameters[name]
        if name != "pi":
            raise Refused(f"{name} is not in types{_suggestion(name, list(self._parameters))}")
        return math.pi

    def _called(self, written: str, operands: list[Value]) -> Value:
        if written not in _FUNCTIONS:
            raise Refused(f"there is no function {written}{self._advice(written)}")
        name = OTHER_NAMES.get(written, written)
        if name in ("minimum", "maximum") and len(operands) > 2:
            return self._joined(name, operands)
        if len(operands) != (count := 3 if name == "where" else OPERATIONS[name].arity):
            raise Refused(
                f"{written} takes {count} argument{'s' * (count > 1)}, not {len(operands)}"
            )
        if name == "where":
            return self._emitter.where(*operands)
        return self._emitter.apply(name, *operands)

    def _advice(self, unknown: str) -> str:
        if unknown in self._parameters:
            return f"; to multiply, write {unknown}*(...)"
        if unknown in _INSTEAD:
            return f"; write {_INSTEAD[unknown]}"
        return _suggestion(unknown, list(_FUNCTIONS)) or f"; use {', '.join(OPERATIONS)}"

    def function(self, root: ast.expr) -> tuple[str, str]:
        """The type of its result, and its IR."""
        result = self._emitter.cast(self._values[root], common_type(self._values[root]))
        returned, extension = IR_TYPES[result.type], {"bool": "zeroext "}
        parameters = ", ".join(
            f"{IR_TYPES[each.type]} {extension.get(each.type, '')}{each.name}"
            for each in self._parameters.values()
        )
        lines = [
            f"define {extension.get(result.type, '')}{returned} @formula({parameters}) {{",
            *self._emitter.lines,
            f"  ret {returned} {result.name}\n}}",
            *self._emitter.others.values(),
        ]
        return result.type, "\n".join(lines) + "\n"


def _operator(node: ast.AST) -> str:
    if type(node) not in _OPERATORS:
        raise Refused("the operators are + - * / // % ** & | ^ ~ == != < <= > >= and or not")
    return _OPERATORS[type(node)]


def _suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f"; did you mean {close[0]}?" if close else ""


def _objection(node: ast.expr) -> str:
    match node:
        case ast.Attribute(attr=name) | ast.Call(ast.Attribute(attr=name)):
            is_known = name in (*_FUNCTIONS, "pi")
            return f"a formula has no attributes{f'; write {name} alone' * is_known}"
        case ast.Call(ast.Name()):
            return "a function takes no keyword arguments"
        case ast.Call():
            return "only a function's name can be called; to multiply, write *"
        case ast.Constant(value):
            return f"a formula has only real numbers, True and False, not {type(value).__name__}"
        case ast.Tuple():
            return "a formula has one value, and no commas outside a call"
    return f"a formula is arithmetic, and cannot have Python's {type(node).__name__}"
