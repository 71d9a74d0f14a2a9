"""Gives each part of a formula its value. Every part is evaluated, and each distinct one once."""

import ast
import functools
import itertools
import math
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from . import calls, expressions, operators, reductions, scalars, vocabulary, whole_arrays
from .emitter import Emitter
from .operations import OPERATIONS, OTHER_NAMES, arity_of
from .reading import suggestion
from .spelling import Expression, QuotedName
from .types import Refused, Value, describe, is_array, is_number, is_numeric, is_scalar, kind_of
from .vocabulary import REDUCTIONS

CONSTANTS = {"pi": math.pi, "nan": math.nan, "inf": math.inf}
MISSPELT = {"true": "True", "false": "False", "null": "None for a column, or nan for a number"}
_BITWISE = ast.BitAnd, ast.BitOr, ast.BitXor
_ARITHMETIC = ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod
_COUNTING = "add", "subtract", "negative"  # these take bools as numbers

_Result = TypeVar("_Result")


def normalised(name: str) -> str:
    """A name as Python's parser has it, so that the micro sign is a mu."""
    return unicodedata.normalize("NFKC", name)


def is_reserved(name: str) -> bool:
    """Whether a name needs backticks or `types` to be a parameter."""
    return name in CONSTANTS or name.lower() in MISSPELT


def near(name: str, known: list[str]) -> str:
    """What to write for a name that is none of these."""
    is_misspelt = name.lower() in MISSPELT
    return f"; write {MISSPELT[name.lower()]}" if is_misspelt else suggestion(name, known)


def _key(value: Value) -> object:
    """A key that is equal only for the same value: 1 is not 1.0, nor 0.0 -0.0."""
    if isinstance(value, slice):
        return slice, _key((value.start, value.stop, value.step))
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return repr(value) if is_number(value) else value


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


class Translator(expressions.Evaluator):
    """Translates formulas of numbers and arrays. A query's subclass gives them nulls."""

    other_functions: tuple[str, ...] = ()

    def __init__(self, out: Emitter, names: Mapping[str, Value]) -> None:
        super().__init__(out)
        self._names = {normalised(name): value for name, value in names.items()}
        self._bound: Mapping[str, Value] = {}  # the parameters of a function that is a formula
        self._known: dict[object, Value] = {}
        self._between: dict[ast.expr, bool] = {}  # each bare &, | or ^ of a comparison

    def translate(self, text: Expression, root: ast.expr | None = None) -> Value:
        self.text = text
        with text.blamed(text.root):
            return self.value(root or text.root)

    def once(self, function: Callable[..., _Result], *arguments: Value) -> _Result:
        if (key := (function, _key(arguments))) not in self._known:
            self._known[key] = function(*arguments)
        return cast(_Result, self._known[key])

    # The operations that all others are made of

    def constant(self, node: ast.Constant) -> Value:
        if not is_number(node.value):
            advice = "; write nan, or isnan(x)" * (node.value is None)
            raise Refused(f"a formula has only numbers, not {describe(node.value)}{advice}")
        is_truth = isinstance(node.value, bool)
        return scalars.cast(self.out, node.value, "bool") if is_truth else node.value

    def named(self, node: ast.Name) -> Value:
        if (name := normalised(node.id)) in self._names:
            return self._names[name]
        if name in CONSTANTS and not isinstance(node, QuotedName):
            return CONSTANTS[name]
        raise Refused(f"{name} is not in types{near(name, list(self._names))}")

    def apply(self, name: str, *values: Value) -> Value:
        """Apply the ufunc of this name, or "where"."""
        if name in _COUNTING and all(map(self.is_bool, values)):
            values = tuple(whole_arrays.apply(self.out, "multiply", each, 1) for each in values)
        return whole_arrays.apply(self.out, name, *values)

    def operate(self, name: str, *values: Value) -> Value:
        """Apply an operator, which Python itself works out for its own numbers."""
        folded = operators.folded(name, *values)
        return self.once(self.apply, name, *values) if folded is None else folded

    def is_bool(self, value: Value) -> bool:
        return is_numeric(value) and kind_of(value) == "bool"

    def join(self, stops_at: bool, a: Value, b: Value) -> Value:
        """Python's `or` if it stops at True, and otherwise its `and`."""
        return self.apply("where", a, *((a, b) if stops_at else (b, a)))

    def contains(self, item: Value, items: Value) -> Value:
        if is_array(items) and is_scalar(item):
            return reductions.reduce(self.out, "any", self.apply("equal", items, item))
        if not isinstance(items, tuple):
            raise Refused("`in` needs several values, such as (1, 2) or (1,), and not one")
        tests = [self.operate("equal", item, each) for each in items]
        return functools.reduce(functools.partial(self.join, True), tests or [self.truth(False)])

    def is_none(self, value: Value) -> Value:
        raise Refused("a number is never None; write isnan(x)")

    def unmatched(self) -> Value:
        """What Piecewise gives where no condition holds."""
        return math.nan

    def truth(self, value: bool) -> Value:
        return self.constant(ast.Constant(value))

    # The syntax

    def operands(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.Call(ast.Name(name)) if name not in (*vocabulary.NAMES, *self.other_functions):
                return []  # what to write instead comes first, whatever its arguments are
            case ast.Call(ast.Name(), given):
                return given
            case ast.Compare(left, tests, others):
                self._note_bare_operators(node)
                pairs = zip(tests, others, strict=True)
                kept = [e for test, e in pairs if not isinstance(test, ast.Is | ast.IsNot)]
                return [left, *map(expressions.as_tuple, kept)]
            case ast.Subscript(only) | ast.Attribute(only, "real" | "imag"):
                return [only]
            case ast.BinOp() | ast.UnaryOp() | ast.BoolOp() | ast.IfExp() | ast.Tuple():
                return [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
        return []

    def combine(self, node: ast.expr, operands: list[Value]) -> Value:
        match node:
            case ast.Constant(value):
                operators.checked(value)
                return self.constant(node)
            case ast.Name(name):
                return self._bound[name] if name in self._bound else self.named(node)
            case ast.UnaryOp(ast.Not()):
                return self.once(self.apply, "equal", operands[0], self.truth(False))
            case ast.BinOp(_, ast.MatMult()):
                return self.call("dot", operands)
            case ast.UnaryOp(op) | ast.BinOp(_, op):
                self._check_precedence(node, operands)
                return self.operate(operators.NAMES[type(op)], *operands)
            case ast.BoolOp(joiner):
                join = functools.partial(self.once, self.join, isinstance(joiner, ast.Or))
                return functools.reduce(join, operands)
            case ast.Compare():
                return self._compare(node, operands)
            case ast.IfExp():
                return self.once(self.apply, "where", *operands)
            case ast.Tuple():
                return tuple(operands)
            case ast.Attribute(_, "real" | "imag" as name):
                return self.once(self.apply, name, *operands)
            case ast.Call(ast.Name(name), keywords=[]):
                return self.call(name, operands)
        return self.other(node, operands)

    def _compare(self, node: ast.Compare, operands: list[Value]) -> Value:
        if any(isinstance(each, ast.Is | ast.IsNot) for each in node.ops):
            if len(node.ops) > 1 or not _is_none(node.comparators[0]):
                raise Refused("`is` compares only with None; write x is None, or ==")
            operands = [*operands, None]
        tests = []
        for test, (a, b) in zip(node.ops, itertools.pairwise(operands), strict=True):
            if isinstance(test, ast.Is | ast.IsNot | ast.In | ast.NotIn):
                found = self.is_none(a) if b is None else self.once(self.contains, a, b)
                is_negated = isinstance(test, ast.IsNot | ast.NotIn)
                tests.append(self.once(self.apply, "invert", found) if is_negated else found)
            else:
                tests.append(self.once(self.apply, operators.NAMES[type(test)], a, b))
        return functools.reduce(functools.partial(self.once, self.join, False), tests)

    def _is_bare(self, node: ast.expr, kinds: tuple[type, ...]) -> bool:
        is_one = isinstance(node, ast.BinOp) and isinstance(node.op, kinds)
        return is_one and not self.text.is_in_parentheses(node)

    def _note_bare_operators(self, node: ast.Compare) -> None:
        for place, each in enumerate([node.left, *node.comparators]):
            unvisited = [each]
            while unvisited:
                if self._is_bare(part := unvisited.pop(), _BITWISE):
                    self._between[part] = 0 < place < len(node.ops)
                    unvisited += vars(part)["left"], vars(part)["right"]

    def _check_precedence(self, node: ast.expr, operands: list[Value]) -> None:
        """Refuse what means one thing to Python, and most likely another to whoever wrote it."""
        if node in self._between and (self._between[node] or any(map(self.is_bool, operands))):
            raise Refused(
                "&, | and ^ come before a comparison; put each comparison in parentheses, or join "
                "them with `and` or `or`"
            )
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            ends = self._end(node.left, "right"), self._end(node.right, "left")
            if all(isinstance(e, ast.Constant) and type(e.value) is not bool for e in ends):
                raise Refused("^ is `xor`; for a power, write 10**3")

    def _end(self, node: Any, side: str) -> Any:
        """What is written at the left or the right end of some arithmetic."""
        while self._is_bare(node, _ARITHMETIC) or isinstance(node, ast.UnaryOp):
            node = getattr(node, side, None) or node.operand
        return node

    # Calls

    def call(self, written: str, operands: list[Value]) -> Value:
        name = OTHER_NAMES.get(written, written)
        if written not in vocabulary.NAMES:
            advice = vocabulary.advice(written, self.other_functions)
            if written in self._names:
                advice = f"; to multiply, write {written}*(...)"
            raise Refused(f"there is no function {written}{advice}")
        if forms := vocabulary.defined(name):
            calls.check_count(written, operands, *forms)
            return self._expand(forms[len(operands)], operands)
        if name == "Piecewise":
            return self._piecewise(operands)
        if name in ("minimum", "maximum") and len(operands) > 2:
            return functools.reduce(functools.partial(self.once, self.apply, name), operands)
        reduces = written in ("min", "max") and len(operands) == 1
        if name in ("where", *OPERATIONS) and not reduces:
            calls.check_count(written, operands, arity_of(name))
            return self.once(self.apply, name, *operands)
        calls.check_count(written, operands, 2 if name in ("dot", "complex") else 1)
        return self.once(self.of_arrays, written, *operands)

    def _expand(self, function: vocabulary.Defined, operands: list[Value]) -> Value:
        outer, self._bound = self._bound, dict(zip(function.parameters, operands, strict=True))
        try:
            return self.value(function.body)
        except Refused as error:
            error.node = None  # which is not in the user's text
            raise
        finally:
            self._bound = outer

    def _piecewise(self, pieces: list[Value]) -> Value:
        if not (pieces and all(isinstance(each, tuple) and len(each) == 2 for each in pieces)):
            raise Refused("Piecewise takes pairs, as in Piecewise((x, x > 0), (0, True))")
        is_whole = getattr(pieces[-1][1], "ir", "") == "true"
        result = pieces.pop()[0] if is_whole else self.unmatched()
        for value, condition in pieces[::-1]:
            result = self.once(self.apply, "where", condition, value, result)
        return result

    # Arrays

    def of_arrays(self, name: str, value: Value, other: Value = None) -> Value:
        """Call a function that is no ufunc. `other` is its second argument, or its axis."""
        out = self.out
        if name == "complex":
            make = functools.partial(scalars.complex_of, out)
            is_whole = is_array(value) or is_array(other)
            return whole_arrays.fused(out, make, value, other) if is_whole else make(value, other)
        if not is_array(value):
            raise Refused(
                f"{name} reduces an array, not {describe(value)}; in `types`, give one as "
                '"f64[n]"' + f", or write {name}(a, b)" * (name in ("min", "max"))
            )
        if name in ("len", "dot"):
            return value.shape[0] if name == "len" else reductions.dot(out, value, other)
        if other is None:
            return reductions.reduce(out, name, value)
        return reductions.along(out, name, value, other)

    def other(self, node: ast.expr, operands: list[Value]) -> Value:
        match node:
            case ast.List():
                return calls.as_array(self.out, self.value(expressions.as_tuple(node)))
            case ast.Subscript(_, key) if is_scalar(operands[0]):
                raise Refused('a number has no items; in `types`, give an array as "f64[n]"')
            case ast.Subscript(_, key):
                index = self.value(key)
                array = self.once(whole_arrays.in_memory, self.out, operands[0])
                return self.once(expressions.subscript, self.out, array, index)
            case ast.Slice(lower, upper, step):
                return slice(*[each and self.value(each) for each in (lower, upper, step)])
            case ast.Call(ast.Name(name), [_], [ast.keyword("axis", axis)]) if name in REDUCTIONS:
                given = None if _is_none(axis) else self.value(axis)
                return self.once(self.of_arrays, name, *operands, given)
        raise Refused(self.objection(node))

    def objection(self, node: ast.expr) -> str:
        match node:
            case ast.Attribute(attr=name) | ast.Call(ast.Attribute(attr=name)):
                advice = f"; write {name} alone" * (name in (*vocabulary.NAMES, *CONSTANTS))
                advice = advice or "; a name with a dot needs `backticks`"
                return f"a formula has no attributes{advice}"
            case ast.Call(ast.Name()):
                return "a function takes no keyword arguments, except for the axis of a reduction"
            case ast.Call():
                return "only a function's name can be called; to multiply, write *"
        return f"a formula is arithmetic, and cannot have Python's {type(node).__name__}"
