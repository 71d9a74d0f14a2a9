"""What CPython and NumPy make of a function, with only the differences that the manual lists."""

import ast
import copy
import math
import operator
import warnings

import pytest

np = pytest.importorskip("numpy", minversion="2.1")


def fit(value):
    """An integer that comes out of an array is an int, and an int has 64 bits."""
    if isinstance(value, np.integer) and not isinstance(value, np.uint64):
        value = int(value)
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise OverflowError
    return value


def divide(name, a, b):
    """Float arithmetic never raises."""
    try:
        return getattr(operator, name)(a, b)
    except ZeroDivisionError:
        if isinstance(a, int) and isinstance(b, int):
            raise
        return float(getattr(operator, name)(np.float64(a), b))


def items(iterable):
    return (tuple(map(fit, e)) if isinstance(e, tuple) else fit(e) for e in iterable)


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _Differences(ast.NodeTransformer):
    DIVISIONS = {ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"}  # noqa: RUF012

    def visit(self, node):
        match node := self.generic_visit(node):
            case ast.BinOp(a, op, b) if type(op) in self.DIVISIONS:
                return _call("fit", _call("divide", ast.Constant(self.DIVISIONS[type(op)]), a, b))
            case ast.BinOp() | ast.UnaryOp() | ast.Call() | ast.Subscript(ctx=ast.Load()):
                return _call("fit", node)
            case ast.AugAssign(ast.Name(name)):
                return [node, ast.parse(f"{name} = fit({name})").body[0]]
            case ast.Assign([ast.Subscript()]):  # NumPy misses an overlap of unequal strides in 1-D
                node.value = _call("copy", node.value)
            case ast.For():
                node.iter = _call("items", node.iter)
        return node


def interpreted(text):
    """The last function of a kernel's text."""
    tree = ast.fix_missing_locations(_Differences().visit(ast.parse(text)))
    names = {"np": np, "math": math, "copy": copy.copy}
    names |= {"fit": fit, "divide": divide, "items": items}
    exec(compile(tree, "<oracle>", "exec"), names)
    return names[tree.body[-1].name]


def outcome(function, arguments):
    """Its result or the class of its exception, and the arguments afterwards."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(*arguments), tuple(arguments)
    except (ArithmeticError, AssertionError, LookupError, ValueError, UnboundLocalError) as error:
        return type(error), tuple(arguments)


def is_same(found, expected, tolerance=0.0):
    if isinstance(expected, tuple):
        pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(0, 1)]
        return all(is_same(*each, tolerance) for each in pairs)
    if isinstance(expected, np.ndarray):
        if type(found) is not np.ndarray or found.dtype != expected.dtype:
            return False
    elif isinstance(expected, type | bytes | bytearray | None) or isinstance(found, type | None):
        return found == expected
    a, b = np.asarray(found), np.asarray(expected)
    if a.shape != b.shape or b.dtype.kind not in "fc":
        return a.shape == b.shape and a.tolist() == b.tolist()
    if tolerance:
        return np.allclose(a, b, tolerance, 0, equal_nan=True)
    return np.array_equal(a, b, equal_nan=True) and bool(
        np.all((np.signbit(a.real) == np.signbit(b.real)) | np.isnan(b))
    )
