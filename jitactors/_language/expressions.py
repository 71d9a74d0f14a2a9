"""Gives each expression of a kernel its value, in the order that Python evaluates it."""

import ast
import contextlib
import functools
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Protocol

import attrs

from . import arrays, calls, operators, reductions, sequences, variables, whole_arrays
from .definitions import KernelDef, Scopes
from .emitter import Emitter, Unreachable, operand
from .types import (
    INT,
    Array,
    Builtin,
    Refused,
    Value,
    arrays_in,
    describe,
    fits,
    is_array,
    is_bytes,
    is_numeric,
    is_scalar,
    is_weak,
    kind_of,
    type_of,
)
from .variables import Edge, Variables, flag_of

_RESULT = "the result"  # the variable in which the arms of a choice leave theirs
_MOST_SHORT = 32  # nodes of the syntax tree, in arms that are both run
_PLAIN = ast.Add, ast.Sub, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor
_DIVIDING = ast.FloorDiv, ast.Mod, ast.RShift
_MOST_LEAVES = 1024  # of a tuple
_UNBOUND = "cannot access local variable '{}' where it is not associated with a value"
NESTED = "a function inside another is numba's job; define it outside, and pass it values"
_UNSUPPORTED: dict[type, str] = {
    ast.List: "a list is numba's job; write a tuple, or np.array([...])",
    ast.ListComp: "a list is numba's job; make an array with np.empty, and fill it in a loop",
    ast.GeneratorExp: "a generator is numba's job; write a loop",
    **dict.fromkeys((ast.Dict, ast.DictComp), "a dict is numba's job; index an array instead"),
    **dict.fromkeys((ast.Set, ast.SetComp), "a set is numba's job; write a tuple"),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), "a generator is numba's job; return an array"),
    ast.JoinedStr: "strings are numba's job; a message must be a constant",
    ast.Lambda: NESTED,
    ast.Starred: "* can only unpack a tuple into a call, a tuple or an assignment",
}

Fork = tuple[list[Edge], list[Edge]]  # those on which a test is true, and false
_Write = Callable[[Any], Value]  # writes a part of the syntax


class Evaluator:
    """Walks a tree without recursion, since a long sum is deep."""

    def __init__(self, out: Emitter) -> None:
        self.out = out
        self._values: list[Value] = []  # those that wait for the node that uses them

    def value(self, root: ast.expr) -> Value:
        unvisited: list[tuple[ast.expr, int | None]] = [(root, None)]
        values, base = self._values, len(self._values)
        try:
            while unvisited:
                node, count = unvisited.pop()
                if count is None:
                    operands = self.operands(node)
                    unvisited += [(node, len(operands)), *[(each, None) for each in operands[::-1]]]
                else:
                    given = [values.pop() for _ in range(count)][::-1]
                    values.append(self.combine(node, given))
            return values[-1]
        except Refused as error:
            error.node = error.node or node
            raise
        finally:
            del values[base:]

    def operands(self, node: ast.expr) -> list[ast.expr]:
        """The parts that are always evaluated, and before anything else that the node does."""
        raise NotImplementedError

    def combine(self, node: ast.expr, operands: list[Value]) -> Value:
        raise NotImplementedError


class Callees(Protocol):
    """What a function needs of the kernel that it is part of."""

    scopes: Scopes

    def call(
        self, out: Emitter, callee: KernelDef, arguments: list[Value], keywords: Variables
    ) -> Value: ...

    def adopt(self, out: Emitter, value: Value) -> Value: ...


class Expressions(Evaluator):
    """Writes the expressions of a function."""

    def __init__(self, out: Emitter, kernel: Callees, definition: KernelDef) -> None:
        super().__init__(out)
        self._kernel = kernel
        self._definition = definition
        self._local: Collection[str] = ()
        self.unsure: Collection[str] = ()  # the variables that may be read with no value
        self.variables: Variables = {}

    def stored(self, node: ast.expr) -> Value:
        """An expression's value, in a form that a variable can keep."""
        return self._keepable(self.value(node))

    def _keepable(self, value: Value) -> Value:
        if isinstance(value, sequences.Sequence):
            raise Refused(f"{value.name}() cannot be kept; write it in the `for` itself")
        if isinstance(value, calls.BoundMethod):
            raise Refused(f"a method must be called; write {value.function.name}()")
        return whole_arrays.in_memory(self.out, value)

    def test(self, node: ast.expr) -> Value:
        """An expression's truth. The parts of an `and` or an `or` need no type in common here."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.values, self.test, isinstance(node.op, ast.Or))
        value = self.value(node)
        try:
            return calls.truth(self.out, value)
        except Refused as error:
            error.node = node
            raise

    def operands(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.BinOp(left, _, right) | ast.Subscript(left, right):
                return [left, right]
            case ast.Compare(left, [_], [right]):
                return [left, as_tuple(right)]
            case ast.UnaryOp(op, only) if not isinstance(op, ast.Not):
                return [only]
            case ast.Attribute(only) | ast.NamedExpr(_, only):
                return [only]
            case ast.Tuple(items):
                return [e.value if isinstance(e, ast.Starred) else e for e in items]
            case ast.Call(function, given, keywords):
                unstarred = [e.value if isinstance(e, ast.Starred) else as_tuple(e) for e in given]
                return [function, *unstarred, *[as_tuple(each.value) for each in keywords]]
        return []

    def combine(self, node: ast.expr, operands: list[Value]) -> Value:
        out = self.out
        match node:
            case ast.Constant(constant):
                return self._kernel.adopt(out, operators.checked(constant))
            case ast.Name(name):
                return self._read(name)
            case ast.UnaryOp(ast.Not(), only):
                return out.negated(self.test(only))
            case ast.UnaryOp(op) | ast.BinOp(_, op):
                return operate(out, op, *operands)
            case ast.Compare(_, [test]):
                return _compare(out, test, *operands)
            case ast.Compare():
                return self._chain(node)
            case ast.BoolOp(joiner, parts):
                return self._short_circuit(parts, self.stored, isinstance(joiner, ast.Or))
            case ast.IfExp():
                self._settle()
                return self.conditional(node, lambda e: self.split(self.test(e)), self.stored)
            case ast.Tuple(items):
                return self._tuple(_unpacked(items, operands))
            case ast.Slice(lower, upper, step):
                return slice(*[each and self.value(each) for each in (lower, upper, step)])
            case ast.Subscript():
                return subscript(out, *operands)
            case ast.Attribute(_, name):
                if isinstance(operands[0], types.ModuleType):
                    return self._kernel.adopt(out, self._kernel.scopes.attribute(operands[0], name))
                return calls.attribute(out, operands[0], name)
            case ast.NamedExpr(ast.Name(name)):
                if is_array(operands[0]) or any(arrays_in((operands[0], self.variables.get(name)))):
                    raise Refused(":= assigns only numbers; assign an array in a statement")
                self.assign(name, self._keepable(operands[0]))
                return operands[0]
            case ast.Call():
                return self._call(node, *operands)
        kind = type(node)
        raise Refused(_UNSUPPORTED.get(kind, f"a kernel cannot have Python's {kind.__name__}"))

    # Variables

    def _read(self, name: str) -> Value:
        if name not in self._local:
            return self._kernel.adopt(self.out, self._kernel.scopes.look_up(self._definition, name))
        if name in self.unsure:
            has_a_value = self.variables[flag_of(name)]
            self.out.require(has_a_value, "UnboundLocalError", _UNBOUND.format(name))
        if name not in self.variables:
            self.out.end()
        variables.check_no_conflict(value := self.variables[name], name)
        return value

    def assign(self, name: str, value: Value) -> None:
        """Set a variable. Its old value may be in use, so that is released with the temporaries."""
        arrays.retain(self.out, value)
        self.out.temporaries.append(self.variables.get(name))
        self.variables[name] = value
        if name in self.unsure:
            self.variables[flag_of(name)] = True

    def _tuple(self, items: list[Value]) -> Value:
        kept = tuple(map(self._keepable, items))
        if (size := _size(kept)) > _MOST_LEAVES:
            raise Refused(f"a tuple has at most {_MOST_LEAVES} values; make it an array")
        self.out.unit.spend(size // 4)
        return kept

    def _settle(self) -> None:
        """Compute the fused arrays that wait, before a call or a branch changes what they read."""
        for place, each in enumerate(self._values):
            if isinstance(each, calls.BoundMethod):
                each = attrs.evolve(each, receiver=whole_arrays.in_memory(self.out, each.receiver))
            self._values[place] = whole_arrays.in_memory(self.out, each)

    def _call(self, node: ast.Call, callee: Value, *operands: Value) -> Value:
        arguments, names = _unpacked(node.args, operands), [e.arg or "" for e in node.keywords]
        keywords = dict(zip(names, operands[len(node.args) :], strict=True))
        if "" in keywords:
            raise Refused("** is numba's job; name each argument")
        if isinstance(callee, calls.BoundMethod):
            callee, arguments = callee.function, [callee.receiver, *arguments]
        if isinstance(callee, Builtin):
            if callee.name == ".fill":
                self._settle()
            return calls.call(self.out, callee.name, arguments, keywords)
        if not isinstance(callee, KernelDef):
            raise Refused(f"{describe(callee)} cannot be called; to multiply, write *")
        self._settle()
        kept = {name: self._keepable(each) for name, each in keywords.items()}
        return self._kernel.call(self.out, callee, list(map(self._keepable, arguments)), kept)

    # Choices

    def edge(self, base: int = 0) -> Edge:
        """Leave the block, and release the temporaries from this one on."""
        self.end_temporaries(base)
        return Edge(self.out.block, dict(self.variables))

    def end_temporaries(self, base: int = 0) -> None:
        arrays.release(self.out, *self.out.temporaries[base:])
        del self.out.temporaries[base:]

    def go_on(self, edges: list[Edge]) -> None:
        self.variables = variables.merge(self.out, edges, self.unsure)

    def split(self, truth: Value, hint: str = "") -> Fork:
        """Leave the block. A constant has no edge on one side."""
        if isinstance(truth, bool):
            edges = [Edge(self.out.block, self.variables)]
            return (edges, []) if truth else ([], edges)
        true, false = self.out.fork(truth, hint)
        return [Edge(true, dict(self.variables))], [Edge(false, dict(self.variables))]

    @contextlib.contextmanager
    def _choice(self) -> Iterator[Callable[..., None]]:
        """Give a function that writes an arm, and at the end join the arms that can go on.

        `arm(taken, others, write)` writes after some edges, and then goes on after the others. The
        last arm has no others. Each leaves its value in `_RESULT`.
        """
        out, base, ends = self.out, len(self.out.temporaries), []

        def arm(taken: list[Edge], others: list[Edge], write: Callable[[], Value]) -> None:
            held = list(out.temporaries)
            with contextlib.suppress(Unreachable):
                self.go_on(taken)
                arrays.retain(out, value := write())
                self.variables[_RESULT] = value
                ends.append(self.edge(base))
            out.temporaries[:] = held
            self.go_on(others)

        with contextlib.suppress(Unreachable):
            yield arm
        del out.temporaries[base:]
        self.go_on(ends)

    def _result(self) -> Value:
        variables.check_no_conflict(result := self.variables.pop(_RESULT), "this")
        self.out.temporaries.append(result)
        return result

    def conditional(self, node: ast.If | ast.IfExp, fork: _Write, write: _Write) -> Value:
        """Write an `if`, given how to write a test and an arm, and return the arm's value."""
        if not self._is_short(node):
            arms, otherwise = variables.arms_of(node)
            with self._choice() as arm:
                for each in arms:
                    arm(*fork(each.test), functools.partial(write, each.body))
                arm(*self.split(True), functools.partial(write, otherwise))
            return self._result()
        # Run both arms, and select. LLVM would keep a branch, because of their checks.
        if isinstance(truth := self.test(node.test), bool):
            return write(node.body if truth else node.orelse)
        out, before, after = self.out, self.variables, []
        for unless, body in ((out.negated(truth), node.body), (truth, node.orelse)):
            out.unless, self.variables = unless, dict(before)
            after.append({_RESULT: write(body)} | self.variables)
        out.unless, (self.variables, others) = False, after
        for name, value in self.variables.items():
            if value is not others[name]:
                self.variables[name] = chosen = out.select(truth, value, others[name])
                out.assumptions.merged(operand(chosen), [operand(value), operand(others[name])])
        return self.variables.pop(_RESULT)

    def _is_short(self, node: ast.If | ast.IfExp) -> bool:
        """Whether its arms are a little arithmetic on ints, in which only overflow can fail."""
        _, *arms = ast.iter_child_nodes(node)
        nodes = enumerate(each for arm in arms for each in ast.walk(arm))
        are_plain = all(count < _MOST_SHORT and self._is_plain(each) for count, each in nodes)
        return are_plain and not variables.assigned_in([node.test])

    def _is_plain(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                return name not in self.unsure and type_of(self.variables.get(name)) == INT
            case ast.Constant(number):
                return type(number) is int and fits(number, "i32")
            case ast.BinOp(_, op, right) | ast.AugAssign(_, op, right):
                is_nonzero = isinstance(right, ast.Constant) and bool(right.value)
                return isinstance(op, _PLAIN) or (isinstance(op, _DIVIDING) and is_nonzero)
        return isinstance(node, ast.Assign | ast.operator | ast.expr_context)

    def _short_circuit(self, parts: list[Any], write: _Write, stops_at: bool) -> Value:
        """Write each part until the truth of one is `stops_at`, and return the last value."""
        self._settle()
        with self._choice() as arm:
            for part in parts[:-1]:
                value = write(part)
                sides = self.split(calls.truth(self.out, value))
                arm(*sides[:: 1 if stops_at else -1], lambda value=value: value)
            arm(*self.split(True), lambda: write(parts[-1]))
        return self._result()

    def _chain(self, node: ast.Compare) -> Value:
        values = [self.stored(node.left)]

        def compare(place: int) -> Value:
            values.append(self.stored(as_tuple(node.comparators[place])))
            return self._keepable(_compare(self.out, node.ops[place], *values[-2:]))

        return self._short_circuit(list(range(len(node.ops))), compare, False)


def _size(value: Value) -> int:
    return 1 + sum(map(_size, value)) if isinstance(value, tuple) else 1


def as_tuple(node: ast.expr) -> ast.expr:
    """A list that is only read, as by np.array or `in`, can be a tuple."""
    if not isinstance(node, ast.List | ast.Set):
        return node
    return ast.copy_location(ast.Tuple(list(map(as_tuple, node.elts)), ast.Load()), node)


def _unpacked(nodes: list[ast.expr], values: Iterable[Value]) -> list[Value]:
    found: list[Value] = []
    for node, value in zip(nodes, values, strict=False):
        if isinstance(node, ast.Starred) and not isinstance(value, tuple):
            raise Refused(f"* unpacks only a tuple, not {describe(value)}")
        found += value if isinstance(node, ast.Starred) else [value]
    return found


def operate(out: Emitter, op: Any, *values: Value) -> Value:
    match op, values:
        case ast.MatMult(), _:
            return reductions.dot(out, *values)
        case ast.Add(), (tuple() as a, tuple() as b) if _size(a + b) <= _MOST_LEAVES:
            return a + b
    name = operators.NAMES[type(op)]
    if not all(map(is_numeric, values)):
        raise Refused(f"{name} is not defined for {' and '.join(map(describe, values))}")
    return operators.operate(out, name, *values)


def _compare(out: Emitter, test: ast.cmpop, a: Value, b: Value) -> Value:
    if isinstance(test, ast.Is | ast.IsNot):
        found = _is(out, a, b)
    elif isinstance(test, ast.In | ast.NotIn):
        found = _contains(out, a, b)
    elif isinstance(test, ast.Eq | ast.NotEq) and is_bytes(a) and is_bytes(b):
        found = out.unit.call_prelude(out, "are_equal_bytes", a, b)
    elif isinstance(test, ast.Eq | ast.NotEq) and not (is_numeric(a) and is_numeric(b)):
        found = _equal(out, a, b)
    else:
        return operate(out, test, a, b)
    return out.negated(found) if isinstance(test, ast.IsNot | ast.NotIn | ast.NotEq) else found


def _is(out: Emitter, a: Value, b: Value) -> Value:
    for one, other in ((a, b), (b, a)):
        if one is None or isinstance(one, Builtin | KernelDef):
            return one == other
        if isinstance(one, bool) and is_scalar(other):
            is_a_bool = kind_of(other) == "bool" and is_weak(other)
            return is_a_bool and operators.operate(out, "equal", one, other)
    raise Refused("`is` compares only with None, True and False; write ==")


def _equal(out: Emitter, a: Value, b: Value) -> Value:
    """Compare tuples, dtypes, and whatever else is no number."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        tests = [_compare(out, ast.Eq(), *each) for each in zip(a, b, strict=False)]
        return calls.any_or_all("all", out, (len(a) == len(b), *tests))
    if is_array(a) or is_array(b):
        raise Refused(f"{describe(a)} cannot be compared with {describe(b)}")
    if isinstance(a, Builtin) or isinstance(b, Builtin):
        return calls.kind_named(a) == calls.kind_named(b) if calls.kind_named(a) else a == b
    return a == b


def _contains(out: Emitter, item: Value, items: Value) -> Value:
    if isinstance(items, tuple):
        return calls.any_or_all("any", out, tuple(_compare(out, ast.Eq(), item, e) for e in items))
    if not (is_array(items) and is_scalar(item)):
        given = f"{describe(item)} in {describe(items)}"
        raise Refused(f"`in` looks for a number in a tuple or an array, not for {given}")
    numbers = attrs.evolve(items, is_bytes=False) if isinstance(items, Array) else items
    return calls.any_or_all("any", out, whole_arrays.apply(out, "equal", numbers, item))


def subscript(out: Emitter, value: Value, key: Value) -> Value:
    if is_array(value):
        array = whole_arrays.in_memory(out, value)
        return arrays.item_or_view(out, arrays.indexed(out, array, key))
    if not isinstance(value, tuple):
        raise Refused(f"{describe(value)} has no items; only an array, bytes or a tuple has")
    if isinstance(key, slice):
        parts = key.start, key.stop, key.step
        if key.step == 0 or not all(isinstance(each, int | None) for each in parts):
            raise Refused("the slice of a tuple must be constant")
        return value[key]
    index = arrays.as_index(out, key)
    if isinstance(index, int) and -len(value) <= index < len(value):
        return value[index]
    return sequences.picked(out, value, arrays.checked_index(out, index, len(value), 0))
