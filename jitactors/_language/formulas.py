"""A formula: one expression, with NumPy's arithmetic, in which every part is evaluated."""

import ast
import functools
import itertools
import math
import unicodedata
from collections.abc import Mapping

from .._errors import CompileError
from .._protocol.signature import MAX_PARAMETERS
from . import operators, scalars
from .emitter import Emitter, quoted
from .expressions import Evaluator
from .functions import Functions
from .operations import OPERATIONS, OTHER_NAMES
from .reading import Text, suggestion
from .types import IR_TYPES, Refused, Scalar, Value, common_kind

_JOINERS = {ast.And: "bitwise_and", ast.Or: "bitwise_or"}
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
    "loggamma": "lgamma(x)",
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
    source = Text(text, "formula")
    root = source.expression()
    if types is None:
        called = {each.func for each in ast.walk(root) if isinstance(each, ast.Call)}
        names = [e for e in ast.walk(root) if isinstance(e, ast.Name) and e not in called]
        names.sort(key=lambda each: (each.lineno, each.col_offset))
        types = {each.id: "f64" for each in names if each.id != "pi"}
    if len(types) > MAX_PARAMETERS:
        raise CompileError(f"the formula has over {MAX_PARAMETERS} parameters", 1, 1)
    try:
        return tuple(types.items()), *_Translator(types, precise).function(root)
    except Refused as error:
        raise source.error_at(error.node or root, str(error)) from None


class _Translator(Evaluator):
    """Gives each node its value, once its operands have theirs."""

    def __init__(self, types: Mapping[str, str], precise: bool) -> None:
        self._functions = Functions(is_kernel=False, is_precise=precise)
        super().__init__(Emitter(self._functions.unit))
        # Python's parser normalises names, so that the micro sign is a mu.
        names = [unicodedata.normalize("NFKC", each) for each in types]
        self._parameters = {
            name: Scalar(kind, "%" + quoted(name))
            for name, kind in zip(names, types.values(), strict=True)
        }
        if len(self._parameters) < len(types):
            raise ValueError("two of the names in types are the same name to Python")

    def operands(self, node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.Call):
            # What to write instead is the first thing to say, whatever is wrong with its arguments.
            has_advice = isinstance(node.func, ast.Name) and node.func.id in _INSTEAD
            return [] if has_advice else node.args
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare | ast.IfExp):
            return [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
        return []

    def combine(self, node: ast.expr, operands: list[Value]) -> Value:
        out = self.out
        match node:
            case ast.Constant(bool() as truth):
                return scalars.cast(out, truth, "bool")
            case ast.Constant(int() | float() as number):
                return operators.checked(number)
            case ast.Name(name):
                return self._named(name)
            case ast.UnaryOp(ast.Not()):
                return scalars.apply(out, "invert", scalars.cast(out, operands[0], "bool"))
            case ast.UnaryOp(op=op) | ast.BinOp(op=op):
                return operators.operate(out, _operator(op), *operands)
            case ast.BoolOp(joiner):
                tests = [scalars.cast(out, each, "bool") for each in operands]
                return self._joined(_JOINERS[type(joiner)], tests)
            case ast.Compare(ops=comparisons):
                pairs = zip(comparisons, itertools.pairwise(operands), strict=True)
                tests = [scalars.apply(out, _operator(each), *pair) for each, pair in pairs]
                return self._joined("bitwise_and", tests)
            case ast.IfExp():
                return scalars.where(out, *operands)
            case ast.Call(ast.Name(name), keywords=[]):
                return self._called(name, operands)
        raise Refused(_objection(node))

    def _joined(self, name: str, values: list[Value]) -> Value:
        return functools.reduce(functools.partial(scalars.apply, self.out, name), values)

    def _named(self, name: str) -> Value:
        if name in self._parameters:
            return self._parameters[name]
        if name != "pi":
            raise Refused(f"{name} is not in types{suggestion(name, self._parameters)}")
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
        return scalars.apply(self.out, name, *operands)

    def _advice(self, unknown: str) -> str:
        if unknown in self._parameters:
            return f"; to multiply, write {unknown}*(...)"
        if unknown in _INSTEAD:
            return f"; write {_INSTEAD[unknown]}"
        return suggestion(unknown, _FUNCTIONS) or f"; use {', '.join(OPERATIONS)}"

    def function(self, root: ast.expr) -> tuple[str, str]:
        """The type of its result, and its IR."""
        value = self.value(root)
        result = scalars.cast(self.out, value, common_kind(value))
        self.out.do(f"ret {IR_TYPES[result.kind]} {result.ir}")
        listed = ", ".join(f"{_passed(each.kind)} {each.ir}" for each in self._parameters.values())
        returned = " ".join(_passed(result.kind).split()[::-1])
        text = f"define {returned} @formula({listed}) {{\n{self.out.body([])}}}"
        return result.kind, self.out.unit.text([text, *self._functions.texts()])


def _passed(kind: str) -> str:
    return "i1 zeroext" if kind == "bool" else IR_TYPES[kind]


def _operator(node: ast.AST) -> str:
    if type(node) not in operators.NAMES:
        raise Refused("the operators are + - * / // % ** & | ^ ~ << >> == != < <= > >= and or not")
    return operators.NAMES[type(node)]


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
