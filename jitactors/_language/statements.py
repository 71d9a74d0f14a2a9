"""Writes the statements of one function, for one set of types."""

import ast
import builtins
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from . import arrays, calls, expressions, integers, sequences, variables, whole_arrays
from .definitions import Definition
from .emitter import LIKELY, PLAIN_LOOP, USUAL_LOOP, Block, Emitter, Unreachable, operand
from .expressions import Callees, Expressions
from .hoisting import Hoister
from .types import (
    INT,
    MOST,
    Builtin,
    Refused,
    Scalar,
    Type,
    Value,
    describe,
    is_array,
    is_number,
    type_of,
)
from .variables import Edge, Unsure, Variables, flag_of

RESULT = "the function's result"
_UNSUPPORTED: dict[type, str] = {
    **dict.fromkeys(
        (ast.Try, ast.TryStar), "`try` is numba's job; test beforehand, or catch it in the caller"
    ),
    ast.With: "`with` is numba's job; move it to the caller",
    **dict.fromkeys(
        (ast.Global, ast.Nonlocal),
        "a kernel cannot assign to a global; return the value, or store it in an array",
    ),
    **dict.fromkeys((ast.Import, ast.ImportFrom), "move this import out of the function"),
    ast.FunctionDef: expressions.NESTED,
    ast.ClassDef: "a class is numba's job; use a tuple",
    ast.Match: "a kernel has no `match`; write `if` and `elif`",
    ast.Delete: "a kernel has no `del`; an array is freed once nothing refers to it",
}


class _Loop(NamedTuple):
    """The edges that leave a loop's body."""

    breaks: list[Edge]
    continues: list[Edge]


class _Turns(NamedTuple):
    """One copy of a loop."""

    breaks: list[Edge]
    finished: list[Edge]  # those that go on to its `else`


class Statements:
    """Where a statement cannot go on, it ends its block and raises Unreachable."""

    def __init__(
        self, out: Emitter, kernel: Callees, definition: Definition, arguments: Variables
    ) -> None:
        self._out = out
        self._body = body = definition.node.body
        local = {*arguments, *variables.assigned_in(body)}
        self._now = Expressions(
            out, kernel, definition, local, Unsure(body, arguments).names & local
        )
        self._now.variables |= arguments
        self._loops: list[_Loop] = []
        self._returns: list[Edge] = []
        self._headers: dict[ast.stmt, dict[str, Type]] = {}  # the types found so far at each loop
        self._uncounted: set[tuple[ast.stmt, str]] = set()  # ints that do more than count there

    def write(self) -> Value:
        """Return the result, which holds references to its arrays."""
        arrays.retain(self._out, tuple(self._now.variables.values()))
        with contextlib.suppress(Unreachable):
            self._block(self._body)
            self._return(None)
        if not self._returns:
            raise Unreachable
        result = variables.merge(self._out, self._returns, ())[RESULT]
        if isinstance(result, variables.Conflict) and "None" in (result.one, result.other):
            raise Refused(
                "this may return a value or None, and a kernel's result has one type; "
                "end every path with a `return` or a `raise`"
            )
        variables.check_no_conflict(result, "the result")
        return result

    def _block(self, body: list[ast.stmt]) -> None:
        for node in body:
            try:
                self._statement(node)
                self._end_statement()
            except Refused as error:
                error.node = error.node or node
                raise

    def _end_statement(self) -> None:
        arrays.release(self._out, *self._out.temporaries)
        self._out.temporaries.clear()

    def _edge(self) -> Edge:
        self._end_statement()
        return Edge(self._out.block, dict(self._now.variables))

    def _from(self, edge: Edge, write: Callable[[], object]) -> list[Edge]:
        """Write some code after an edge. Return the edge at its end, if that is reached."""
        self._out.block, self._now.variables = edge.block, dict(edge.variables)
        try:
            write()
            return [self._edge()]
        except Unreachable:
            self._out.temporaries.clear()
            return []

    def _go_on(self, edges: list[Edge]) -> None:
        if not edges:
            raise Unreachable
        self._now.variables = variables.merge(self._out, edges, self._now.unsure)

    def _statement(self, node: ast.stmt) -> None:
        now = self._now
        match node:
            case ast.Assign([ast.Subscript() as target], value):
                self._assign(
                    target, self._before_a_target(now.value(expressions.as_tuple(value)), target)
                )
            case ast.Assign(targets, value):
                result = now.stored(value)
                for each in targets:
                    self._assign(each, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, now.stored(value))
            case ast.AugAssign():
                self._update(node)
            case ast.Expr(value):
                now.value(value)
            case ast.If():
                self._if(node)
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Break() | ast.Continue() if self._loops:
                self._loops[-1][isinstance(node, ast.Continue)].append(self._edge())
                raise Unreachable
            case ast.Return(result):
                self._return(result and now.stored(result))
            case ast.Assert(test, message):
                self._raise_unless(now.test(test), "AssertionError", [message] if message else [])
            case ast.Raise(ast.expr() as error, None):
                self._raise(error)
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise Refused(
                    _UNSUPPORTED.get(
                        type(node), f"a kernel cannot have this {type(node).__name__.lower()}"
                    )
                )

    # Assignments

    def _before_a_target(self, value: Value, target: ast.Subscript) -> Value:
        """A fused value stays so unless a call in the target might change what it reads."""
        has_call = any(
            isinstance(e, ast.Call) and ast.unparse(e.func) != "len" for e in ast.walk(target)
        )
        return whole_arrays.in_memory(self._out, value) if has_call else value

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self._now.assign(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                for each, part in zip(targets, self._unpacked(targets, value), strict=True):
                    self._assign(each.value if isinstance(each, ast.Starred) else each, part)
            case ast.Subscript():
                self._store(self._view(target, is_read=False), value)
            case _:
                raise Refused("a kernel assigns only to names, and to items and slices of arrays")

    def _unpacked(self, targets: list[ast.expr], value: Value) -> list[Value]:
        out, count = self._out, len(targets)
        stars = [n for n, each in enumerate(targets) if isinstance(each, ast.Starred)]
        if is_array(value) and not stars:
            is_right = integers.compare(out, "eq", value.shape[0], count)
            out.require(
                is_right,
                "ValueError",
                "expected {} values to unpack, not {}",
                count,
                value.shape[0],
            )
            return [arrays.row(out, value, each) for each in range(count)]
        if (
            not isinstance(value, tuple)
            or len(value) < count - len(stars)
            or (len(value) > count and not stars)
        ):
            raise Refused(f"{describe(value)} cannot be unpacked into {count} names")
        for at in stars:
            end = at + len(value) - count + 1
            return [*value[:at], value[at:end], *value[end:]]
        return list(value)

    def _view(self, target: ast.Subscript, is_read: bool) -> Value:
        array, key = self._now.stored(target.value), self._now.value(target.slice)
        if not is_array(array):
            raise Refused(f"{describe(array)} cannot be changed; only an array's items can")
        if not is_read:
            arrays.require_writable(self._out, array)
        return arrays.indexed(self._out, array, key)

    def _store(self, view: Value, value: Value) -> None:
        out = self._out
        if view.shape:
            whole_arrays.assign(out, view, calls.as_array(out, value, view.kind))
        elif is_array(value) or isinstance(value, tuple):
            raise Refused(f"an item is one number, and cannot be set to {describe(value)}")
        else:
            arrays.store(out, view.kind, view.data, arrays.fitted(out, value, view.kind))

    def _update(self, node: ast.AugAssign) -> None:
        out, target = self._out, node.target
        if isinstance(target, ast.Subscript):
            old = arrays.item_or_view(out, view := self._view(target, is_read=True))
        else:
            old = self._now.stored(target)
        new = expressions.operate(out, node.op, old, self._now.value(node.value))
        if is_array(old):
            whole_arrays.update(out, old, new)
        elif isinstance(target, ast.Subscript):
            arrays.require_writable(out, view)
            self._store(view, new)
        else:
            self._assign(target, whole_arrays.in_memory(out, new))

    # Leaving

    def _return(self, value: Value) -> None:
        arrays.retain(self._out, value)
        arrays.release(self._out, *self._now.variables.values())
        self._returns.append(Edge(self._edge().block, {RESULT: value}))
        raise Unreachable

    def _raise(self, error: ast.expr) -> None:
        is_call = isinstance(error, ast.Call) and not error.keywords
        kind = self._now.value(error.func if isinstance(error, ast.Call) and is_call else error)
        found = vars(builtins).get(kind.name) if isinstance(kind, Builtin) else None
        if not (isinstance(found, type) and issubclass(found, Exception)):
            raise Refused(
                f"a kernel raises built-in exceptions, such as ValueError, not {describe(kind)}"
            )
        self._raise_unless(False, kind.name, error.args if isinstance(error, ast.Call) else [])
        self._out.do("unreachable")
        raise Unreachable

    def _raise_unless(self, condition: Value, error: str, nodes: list[ast.expr]) -> None:
        rewind = self._out.mark()
        given = [self._now.value(each) for each in nodes]
        rewind()
        if not all(isinstance(each, str | int | float | None) for each in given):
            raise Refused("an exception's message must be a constant; values in it are numba's job")
        self._out.require(condition, error, given)

    # Control flow

    def _fork(self, test: ast.expr) -> tuple[list[Edge], list[Edge]]:
        """The edges on which it is true and false. A constant leaves one list empty."""
        truth = self._now.test(test)
        edge = self._edge()
        if is_number(truth):
            return ([edge], []) if truth else ([], [edge])
        true, false = self._out.fork(truth)
        return [Edge(true, edge.variables)], [Edge(false, edge.variables)]

    def _if(self, node: ast.If) -> None:
        if self._now.are_short(*node.body, *node.orelse) and not variables.assigned_in([node.test]):
            truth = self._now.test(node.test)
            self._end_statement()
            blocks = [functools.partial(self._block, each) for each in (node.body, node.orelse)]
            self._now.without_branch(truth, *blocks)
            return
        arms, otherwise = variables.arms_of(node)
        ends, waiting = list[Edge](), [self._edge()]
        for arm in arms:
            taken, waiting = self._tested(waiting, arm.test)
            ends += [
                e
                for each in taken
                for e in self._from(each, functools.partial(self._block, arm.body))
            ]
        ends += [e for each in waiting for e in self._from(each, lambda: self._block(otherwise))]
        self._go_on(ends)

    def _tested(self, edges: list[Edge], test: ast.expr) -> tuple[list[Edge], list[Edge]]:
        found: list[tuple[list[Edge], list[Edge]]] = []
        for edge in edges:
            self._from(edge, lambda: found.append(self._fork(test)))
        return found[0] if found else ([], [])

    def _loop(self, node: ast.For | ast.While) -> None:
        items, held = None, f"loop {node.lineno}:{node.col_offset}"
        if isinstance(node, ast.For):
            items = sequences.of(self._out, self._now.value(expressions.as_tuple(node.iter)))
            self._now.assign(held, items.held)
        entry = self._edge()
        is_innermost = not any(
            isinstance(e, ast.For | ast.While) for s in node.body for e in ast.walk(s)
        )
        breaks, finished = (
            self._both_copies(node, entry, items)
            if items and is_innermost
            else self._settled(node, entry, items, None)[0]
        )
        if node.orelse and finished:
            self._go_on(finished)
            finished = self._from(self._edge(), lambda: self._block(node.orelse))
        self._go_on([*finished, *breaks])
        self._out.temporaries.append(self._now.variables.pop(held, None))

    def _both_copies(
        self, node: ast.For | ast.While, entry: Edge, items: sequences.Sequence
    ) -> _Turns:
        """Write the loop with its checks moved out, and again as it is if any were."""
        out = self._out
        start = out.new_block()
        turns, hoister = self._settled(node, Edge(start, entry.variables), items, entry.block)
        assert hoister
        out.block = entry.block
        if not hoister.has_assumed:
            out.jump(start)
            return turns
        quick, plain = out.fork(hoister.condition(), LIKELY)
        with out.at(quick):
            out.jump(start)
        other, _ = self._settled(node, Edge(plain, entry.variables), items, None, PLAIN_LOOP)
        return _Turns(turns.breaks + other.breaks, turns.finished + other.finished)

    def _settled(
        self,
        node: ast.For | ast.While,
        entry: Edge,
        items: sequences.Sequence | None,
        tests: Block | None,
        hint: str = USUAL_LOOP,
    ) -> tuple[_Turns, Hoister | None]:
        """Write the loop, again and again until its variables' types at the header are right."""
        out = self._out
        changed = variables.assigned_in([getattr(node, "target", None) or node.test, *node.body])  # type: ignore[union-attr]
        changed += [flag_of(name) for name in changed if name in self._now.unsure]
        while True:
            out.block = entry.block
            rewind, returns, lines = (
                out.mark(),
                len(self._returns),
                len(tests.lines) if tests else 0,
            )
            hoister = None
            if tests and items:
                with out.at(tests):
                    hoister = Hoister(out, items.count)
            with self._assuming(hoister):
                turns = self._write_loop(node, entry, items, changed, hoister, hint)
            if turns:
                return turns, hoister
            rewind()
            del self._returns[returns:]
            if tests:
                del tests.lines[lines:]

    @contextlib.contextmanager
    def _assuming(self, hoister: Hoister | None) -> Iterator[None]:
        self._loops.append(_Loop([], []))
        self._out.assumptions = hoister
        try:
            yield
        finally:
            self._out.assumptions = None
            self._loops.pop()

    def _header_types(self, node: ast.stmt, edges: list[Edge], names: list[str]) -> dict[str, Type]:
        """Widen the types at a loop's header to hold what comes by these edges."""
        known = self._headers.setdefault(node, {})
        for name, kind in variables.types_at(edges, names, names).items():
            known[name] = variables.join(known.get(name, kind), kind)
        return {name: known[name] for name in names if name in known}

    def _write_loop(
        self,
        node: ast.For | ast.While,
        entry: Edge,
        items: sequences.Sequence | None,
        changed: list[str],
        hoister: Hoister | None,
        hint: str,
    ) -> _Turns | None:
        """None if the guess at the header was wrong."""
        out = self._out
        carried = [name for name in changed if name in entry.variables or name in self._now.unsure]
        kinds = self._header_types(node, [entry], carried)
        first = variables.leave(out, entry, carried, kinds)
        before, header = out.block, out.new_block()
        out.jump(header)
        phis = [out.name() for _ in first]
        names = iter(phis)
        inside = entry.variables | {
            name: variables.rebuilt(kind, names) for name, kind in kinds.items()
        }
        counts = {
            n: inside[n].ir
            for n, kind in kinds.items()
            if hoister
            and kind == INT
            and (node, n) not in self._uncounted
            and type_of(entry.variables.get(n)) == kind
        }
        for name, phi in counts.items():
            assert hoister
            hoister.count(phi, entry.variables[name])
        index = Scalar(
            "i64", out.name(), True, 0, MOST - 1, integers.limit(items.count, -1) if items else None
        )
        if hoister:
            hoister.index(index)
        out.block = header
        finished, again = self._turn(node, Edge(header, inside), items, index)
        if self._header_types(node, again, carried) != kinds:
            return None
        if hoister and (
            wrong := {
                (node, n)
                for n, phi in counts.items()
                if phi in hoister.relied_on
                and any(hoister.origin(operand(e.variables[n])) not in (phi, "") for e in again)
            }
        ):
            self._uncounted |= wrong
            return None
        rows, labels = [[*first, ("i64", "0")]], [before.label]
        if again:
            self._go_on(again)
            last = variables.leave(out, self._edge(), changed, kinds)
            rows.append([*last, ("i64", out.let(f"add nuw nsw i64 {index.ir}, 1"))])
            labels.append(out.block.label)
            out.jump(header, hint)
        columns = zip([*phis, index.ir], zip(*rows, strict=True), strict=True)
        header.lines[:0] = [f"{name} = {variables.phi(each, labels)}" for name, each in columns]
        return _Turns(self._loops[-1].breaks, finished)

    def _turn(
        self,
        node: ast.For | ast.While,
        header: Edge,
        items: sequences.Sequence | None,
        index: Scalar,
    ) -> tuple[list[Edge], list[Edge]]:
        """Write a loop's test and its body. Return the edges that end it, and those that repeat."""

        def body() -> None:
            if isinstance(node, ast.For) and items:
                self._assign(node.target, items.item(index))
            self._block(node.body)

        if isinstance(node, ast.While):
            taken, finished = self._tested([header], node.test)
        else:
            assert items
            more = Scalar("bool", self._out.let(f"icmp slt i64 {index.ir}, {operand(items.count)}"))
            taken, finished = ([Edge(each, header.variables)] for each in self._out.fork(more))
        ends = [end for each in taken for end in self._from(each, body)]
        return finished, [*ends, *self._loops[-1].continues]
