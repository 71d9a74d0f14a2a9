"""Gives each expression of a kernel its value, in the order that Python evaluates it."""

import ast
import functools
import itertools
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, Protocol

import attrs

from . import (
    arrays,
    calls,
    integers,
    operators,
    reductions,
    scalars,
    sequences,
    variables,
    whole_arrays,
)
from .definitions import Definition, Scopes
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
    is_number,
    is_scalar,
    kind_of,
    type_of,
)
from .variables import Edge, Variables, flag_of

_RESULT = "the result"  # the variable in which the arms of a choice leave theirs
_MOST_SHORT = 32  # nodes of the syntax tree, in arms that are both run
_PLAIN = ast.Add, ast.Sub, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor
_DIVIDING = ast.FloorDiv, ast.Mod, ast.RShift
_MOST_LEAVES = 1024  # of a tuple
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
        self, out: Emitter, callee: Definition, arguments: list[Value], keywords: Variables
    ) -> Value: ...

    def adopt(self, out: Emitter, value: Value) -> Value: ...


class Expressions(Evaluator):
    """Those of one function. `unsure` has the variables that may be read with no value."""

    def __init__(
        self,
        out: Emitter,
        kernel: Callees,
        definition: Definition,
        local: Collection[str] = (),
        unsure: Collection[str] = (),
    ) -> None:
        super().__init__(out)
        self._kernel = kernel
        self._definition = definition
        self._local = local
        self.unsure = unsure
        self.variables: Variables = {flag_of(name): False for name in sorted(unsure)}

    def stored(self, node: ast.expr) -> Value:
        """Its value, in a form that can be kept."""
        return self._keepable(self.value(node))

    def _keepable(self, value: Value) -> Value:
        if isinstance(value, sequences.Sequence):
            raise Refused(f"{value.name}() cannot be kept; write it in the `for` itself")
        if isinstance(value, calls.Method):
            raise Refused(f"a method must be called; write {value.function.name}()")
        return whole_arrays.in_memory(self.out, value)

    def test(self, node: ast.expr) -> Value:
        """Its truth. The parts of an `and` or an `or` need no type in common here."""
        if isinstance(node, ast.BoolOp):
            steps = [functools.partial(self.test, each) for each in node.values]
            return self._short_circuit(steps, isinstance(node.op, ast.Or))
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
                return _negated(out, self.test(only))
            case ast.UnaryOp(op) | ast.BinOp(_, op):
                return operate(out, op, *operands)
            case ast.Compare(_, [test]):
                return _compare(out, test, *operands)
            case ast.Compare():
                return self._chain(node)
            case ast.BoolOp(joiner, parts):
                steps = [functools.partial(self.stored, each) for each in parts]
                return self._short_circuit(steps, isinstance(joiner, ast.Or))
            case ast.IfExp():
                return self._conditional(node)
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
        raise Refused(
            _UNSUPPORTED.get(type(node), f"a kernel cannot have Python's {type(node).__name__}")
        )

    # Variables

    def _read(self, name: str) -> Value:
        if name not in self._local:
            return self._kernel.adopt(self.out, self._kernel.scopes.look_up(self._definition, name))
        if name in self.unsure:
            message = (
                f"cannot access local variable '{name}' where it is not associated with a value"
            )
            self.out.require(self.variables[flag_of(name)], "UnboundLocalError", message)
        if name not in self.variables:
            self.out.do("unreachable")
            raise Unreachable
        variables.check_no_conflict(value := self.variables[name], name)
        return value

    def assign(self, name: str, value: Value) -> None:
        """The old value is released with the statement's temporaries, since it may be in use."""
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
            if isinstance(each, calls.Method):
                each = attrs.evolve(each, receiver=whole_arrays.in_memory(self.out, each.receiver))
            self._values[place] = whole_arrays.in_memory(self.out, each)

    def _call(self, node: ast.Call, callee: Value, *operands: Value) -> Value:
        arguments = _unpacked(node.args, operands[: len(node.args)])
        keywords = {
            e.arg or "": v for e, v in zip(node.keywords, operands[len(node.args) :], strict=True)
        }
        if "" in keywords:
            raise Refused("** is numba's job; name each argument")
        if isinstance(callee, calls.Method):
            callee, arguments = callee.function, [callee.receiver, *arguments]
        if isinstance(callee, Builtin):
            if callee.name == ".fill":
                self._settle()
            return calls.call(self.out, callee.name, arguments, keywords)
        if not isinstance(callee, Definition):
            raise Refused(f"{describe(callee)} cannot be called; to multiply, write *")
        self._settle()
        kept = {name: self._keepable(each) for name, each in keywords.items()}
        return self._kernel.call(self.out, callee, list(map(self._keepable, arguments)), kept)

    # Choices

    def _arm(self, step: Callable[[], Value], base: int) -> list[Edge]:
        """Evaluate an arm, and end its temporaries. Its edge holds the result, if there is one."""
        out = self.out
        try:
            arrays.retain(out, value := step())
            arrays.release(out, *out.temporaries[base:])
            return [Edge(out.block, self.variables | {_RESULT: value})]
        except Unreachable:
            return []

    def _join(self, edges: list[Edge], base: int) -> Value:
        del self.out.temporaries[base:]
        if not edges:
            raise Unreachable
        self.variables = variables.merge(self.out, edges, self.unsure)
        variables.check_no_conflict(result := self.variables.pop(_RESULT), "this")
        self.out.temporaries.append(result)
        return result

    def are_short(self, *arms: ast.AST) -> bool:
        """Whether they are a little arithmetic on ints, in which nothing but overflow can fail."""
        nodes = list(itertools.islice((e for arm in arms for e in ast.walk(arm)), _MOST_SHORT + 1))
        return len(nodes) <= _MOST_SHORT and all(map(self._is_plain, nodes))

    def _is_plain(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                return name not in self.unsure and type_of(self.variables.get(name)) == INT
            case ast.Constant(number):
                return type(number) is int and fits(number, "i32")
            case ast.BinOp(_, op, right) | ast.AugAssign(_, op, right):
                return isinstance(op, _PLAIN) or (
                    isinstance(op, _DIVIDING)
                    and isinstance(right, ast.Constant)
                    and bool(right.value)
                )
        return isinstance(node, ast.Assign | ast.operator | ast.expr_context)

    def without_branch(
        self, test: Value, one: Callable[[], Value], other: Callable[[], Value]
    ) -> Value:
        """Run both short arms, and select. LLVM would keep a branch, because of their checks."""
        if isinstance(test, bool):
            return (one if test else other)()
        out, before, after = self.out, self.variables, []
        for unless, arm in ((_negated(out, test), one), (test, other)):
            out.unless, self.variables = unless, dict(before)
            after.append({_RESULT: arm()} | self.variables)
        out.unless = None
        for name, value in after[0].items():
            if value is not after[1][name]:
                after[0][name] = chosen = integers.select(out, test, value, after[1][name])
                if out.assumptions:
                    out.assumptions.merged(
                        operand(chosen), [operand(value), operand(after[1][name])]
                    )
        self.variables = after[0]
        return self.variables.pop(_RESULT)

    def _conditional(self, node: ast.expr) -> Value:
        self._settle()
        if (
            isinstance(node, ast.IfExp)
            and self.are_short(node.body, node.orelse)
            and not variables.assigned_in([node.test])
        ):
            arms = [functools.partial(self.value, each) for each in (node.body, node.orelse)]
            return self.without_branch(self.test(node.test), *arms)
        out, edges, base = self.out, list[Edge](), len(self.out.temporaries)
        while isinstance(node, ast.IfExp):
            if isinstance(test := self._test_or_none(node.test), bool):
                node = node.body if test else node.orelse
                continue
            if test is None:
                return self._join(edges, base)
            (out.block, otherwise), kept, count = (
                out.fork(test),
                dict(self.variables),
                len(out.temporaries),
            )
            edges += self._arm(functools.partial(self.stored, node.body), base)
            out.block, self.variables, node = otherwise, kept, node.orelse
            del out.temporaries[count:]
        return self._join(edges + self._arm(functools.partial(self.stored, node), base), base)

    def _test_or_none(self, node: ast.expr) -> Value:
        try:
            return self.test(node)
        except Unreachable:
            return None

    def _short_circuit(self, steps: Iterable[Callable[[], Value]], stops_at: bool) -> Value:
        """The first value whose truth is `stops_at`, or else the last."""
        self._settle()
        out, edges, base = self.out, list[Edge](), len(self.out.temporaries)
        *others, last = steps
        try:
            for step in others:
                test = calls.truth(out, value := step())
                result = functools.partial(lambda each: each, value)
                if test is stops_at:
                    last = result
                    break
                if not isinstance(test, bool):
                    out.block, onward = out.fork(test)[:: 1 if stops_at else -1]
                    edges += self._arm(result, base)
                    out.block = onward
        except Unreachable:
            return self._join(edges, base)
        return self._join(edges + self._arm(last, base), base)

    def _chain(self, node: ast.Compare) -> Value:
        values = [self.stored(node.left)]

        def step(test: ast.cmpop, right: ast.expr) -> Value:
            values.append(self.stored(as_tuple(right)))
            return self._keepable(_compare(self.out, test, *values[-2:]))

        pairs = zip(node.ops, node.comparators, strict=True)
        return self._short_circuit(
            itertools.starmap(functools.partial(functools.partial, step), pairs), False
        )


def _size(value: Value) -> int:
    return 1 + sum(map(_size, value)) if isinstance(value, tuple) else 1


def as_tuple(node: ast.expr) -> ast.expr:
    """A list that is only read, as by np.array or `in`, can be a tuple."""
    if not isinstance(node, ast.List | ast.Set):
        return node
    return ast.copy_location(ast.Tuple(list(map(as_tuple, node.elts)), ast.Load()), node)


def _unpacked(nodes: list[ast.expr], values: Iterable[Value]) -> list[Value]:
    found: list[Value] = []
    for node, value in zip(nodes, values, strict=True):
        if isinstance(node, ast.Starred) and not isinstance(value, tuple):
            raise Refused(f"* unpacks only a tuple, not {describe(value)}")
        found += value if isinstance(node, ast.Starred) else [value]
    return found


def _negated(out: Emitter, test: Value) -> Value:
    return not test if is_number(test) else scalars.weakened(scalars.apply(out, "invert", test))


def operate(out: Emitter, op: Any, *values: Value) -> Value:
    match op, values:
        case ast.MatMult(), _:
            return reductions.dot(out, *values)
        case ast.Add(), (tuple() as a, tuple() as b) if _size(a + b) <= _MOST_LEAVES:
            return a + b
        case _ if not all(is_scalar(each) or is_array(each) for each in values):
            raise Refused(
                f"{operators.NAMES[type(op)]} is not defined for "
                + " and ".join(map(describe, values))
            )
    return operators.operate(out, operators.NAMES[type(op)], *values)


def _compare(out: Emitter, test: ast.cmpop, a: Value, b: Value) -> Value:
    if isinstance(test, ast.IsNot | ast.NotIn):
        return _negated(
            out, _compare(out, ast.Is() if isinstance(test, ast.IsNot) else ast.In(), a, b)
        )
    if isinstance(test, ast.Is):
        return _is(out, a, b)
    if isinstance(test, ast.In):
        return _contains(out, a, b)
    are_bytes = all(getattr(each, "is_bytes", False) for each in (a, b))
    if (all(is_scalar(e) or is_array(e) for e in (a, b)) and not are_bytes) or not isinstance(
        test, ast.Eq | ast.NotEq
    ):
        return operate(out, test, a, b)
    equal = out.unit.call_prelude(out, "are_equal_bytes", a, b) if are_bytes else _equal(out, a, b)
    return equal if isinstance(test, ast.Eq) else _negated(out, equal)


def _is(out: Emitter, a: Value, b: Value) -> Value:
    for one, other in ((a, b), (b, a)):
        if one is None or isinstance(one, Builtin | Definition):
            return one == other
        if isinstance(one, bool) and is_scalar(other):
            is_a_bool = kind_of(other) == "bool" and getattr(other, "is_weak", True)
            return is_a_bool and operators.operate(out, "equal", one, other)
    raise Refused("`is` compares only with None, True and False; write ==")


def _equal(out: Emitter, a: Value, b: Value) -> Value:
    """Of tuples, dtypes, and whatever else is no number."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        tests = [
            calls.truth(out, _compare(out, ast.Eq(), *each)) for each in zip(a, b, strict=False)
        ]
        return calls.call(out, "all", [(len(a) == len(b), *tests)], {})
    if is_array(a) or is_array(b):
        raise Refused(f"{describe(a)} cannot be compared with {describe(b)}")
    if isinstance(a, Builtin) or isinstance(b, Builtin):
        return calls.kind_named(a) == calls.kind_named(b) if calls.kind_named(a) else a == b
    return a == b


def _contains(out: Emitter, item: Value, items: Value) -> Value:
    if isinstance(items, tuple):
        return calls.call(out, "any", [tuple(_compare(out, ast.Eq(), item, e) for e in items)], {})
    if not (is_array(items) and is_scalar(item)):
        raise Refused(
            "`in` looks for a number in a tuple or an array, "
            f"not for {describe(item)} in {describe(items)}"
        )
    numbers = attrs.evolve(items, is_bytes=False) if isinstance(items, Array) else items
    return calls.call(out, "any", [whole_arrays.apply(out, "equal", numbers, item)], {})


def subscript(out: Emitter, value: Value, key: Value) -> Value:
    if is_array(value):
        array = whole_arrays.in_memory(out, value)
        return arrays.item_or_view(out, arrays.indexed(out, array, key))
    if not isinstance(value, tuple):
        raise Refused(f"{describe(value)} has no items; only an array, bytes or a tuple has")
    if isinstance(key, slice):
        if key.step == 0 or not all(
            isinstance(e, int | None) for e in (key.start, key.stop, key.step)
        ):
            raise Refused("the slice of a tuple must be constant")
        return value[key]
    index = arrays.as_index(out, key)
    if isinstance(index, int) and -len(value) <= index < len(value):
        return value[index]
    return sequences.picked(out, value, arrays.checked_index(out, index, len(value), 0))
