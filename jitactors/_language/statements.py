"""Writes the statements of one function, for one set of types."""

import ast
import builtins
import contextlib
from typing import NoReturn

import attrs

from . import arrays, calls, expressions, integers, sequences, variables, whole_arrays
from .definitions import KernelDef
from .emitter import LIKELY, PLAIN_LOOP, USUAL_LOOP, Assumptions, Emitter, Unreachable, phi
from .expressions import Callees, Expressions, Fork
from .hoisting import Hoister
from .types import INT, MOST, Builtin, Refused, Type, Value, describe, is_array, python_int, type_of
from .variables import Edge, Unsure, Variables, flag_of

RESULT = "the function's result"
_TRY = "`try` is numba's job; test beforehand, or catch it in the caller"
_GLOBAL = "a kernel cannot assign to a global; return the value, or store it in an array"
_UNSUPPORTED: dict[type, str] = {
    **dict.fromkeys((ast.Try, ast.TryStar), _TRY),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _GLOBAL),
    ast.With: "`with` is numba's job; move it to the caller",
    **dict.fromkeys((ast.Import, ast.ImportFrom), "move this import out of the function"),
    ast.FunctionDef: expressions.NESTED,
    ast.ClassDef: "a class is numba's job; use a tuple",
    ast.Match: "a kernel has no `match`; write `if` and `elif`",
    ast.Delete: "a kernel has no `del`; an array is freed once nothing refers to it",
}


@attrs.define
class _LoopCopy:
    """One copy of a loop, with the edges that leave its body."""

    node: ast.For | ast.While
    items: sequences.Sequence | None
    changed: list[str]  # the variables that it assigns
    hint: str = USUAL_LOOP
    is_quick: bool = False
    hoister: Hoister | None = attrs.field(init=False, default=None)
    breaks: list[Edge] = attrs.field(init=False, factory=list)
    continues: list[Edge] = attrs.field(init=False, factory=list)
    finished: list[Edge] = attrs.field(init=False, factory=list)  # those that go on to its `else`


class Statements(Expressions):
    """Writes a function's body. A statement that cannot go on raises Unreachable."""

    def __init__(
        self, out: Emitter, kernel: Callees, definition: KernelDef, arguments: Variables
    ) -> None:
        super().__init__(out, kernel, definition)
        self._body = body = definition.node.body
        self._local = local = {*arguments, *variables.assigned_in(body)}
        self.unsure = Unsure(body, arguments).names & local
        self.variables = {flag_of(name): False for name in sorted(self.unsure)} | arguments
        self._loops: list[_LoopCopy] = []
        self._returns: list[Edge] = []
        self._headers: dict[ast.stmt, dict[str, Type]] = {}  # the types found so far at each loop
        self._uncounted: set[tuple[ast.stmt, str]] = set()  # ints that do more than count there

    def write(self) -> Value:
        """Write the body, and return its result, which holds references to its arrays."""
        arrays.retain(self.out, tuple(self.variables.values()))
        with contextlib.suppress(Unreachable):
            self._block(self._body)
            self._return(None)
        result = variables.merge(self.out, self._returns, ())[RESULT]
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
                self.end_temporaries()
            except Refused as error:
                error.node = error.node or node
                raise

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Subscript() as target], value):
                result = self.value(expressions.as_tuple(value))
                # A fused value stays so, unless a call in the target might change what it reads.
                called = [ast.unparse(e.func) for e in ast.walk(target) if isinstance(e, ast.Call)]
                if set(called) - {"len"}:
                    result = whole_arrays.in_memory(self.out, result)
                self._assign(target, result)
            case ast.Assign(targets, value):
                result = self.stored(value)
                for each in targets:
                    self._assign(each, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.stored(value))
            case ast.AugAssign():
                self._update(node)
            case ast.Expr(value):
                self.value(value)
            case ast.If():
                self.conditional(node, self.fork, self._block)
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Break() if self._loops:
                self._jump(self._loops[-1].breaks)
            case ast.Continue() if self._loops:
                self._jump(self._loops[-1].continues)
            case ast.Return(returned):
                self._return(returned and self.stored(returned))
            case ast.Assert(test, message):
                self._raise_unless(self.test(test), "AssertionError", [message] if message else [])
            case ast.Raise(ast.Call(error, given, []), None):
                self._raise(error, given)
            case ast.Raise(ast.expr() as error, None):
                self._raise(error, [])
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                name = type(node).__name__.lower()
                raise Refused(_UNSUPPORTED.get(type(node), f"a kernel cannot have this {name}"))

    def fork(self, test: ast.expr) -> Fork:
        truth = self.test(test)
        self.end_temporaries()
        return self.split(truth)

    # Assignments

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.assign(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                for each, part in zip(targets, self._unpacked(targets, value), strict=True):
                    self._assign(each.value if isinstance(each, ast.Starred) else each, part)
            case ast.Subscript():
                self._store(self._view(target, is_read=False), value)
            case _:
                raise Refused("a kernel assigns only to names, and to items and slices of arrays")

    def _unpacked(self, targets: list[ast.expr], value: Value) -> list[Value]:
        out, count = self.out, len(targets)
        stars = [n for n, each in enumerate(targets) if isinstance(each, ast.Starred)]
        if is_array(value) and not stars:
            length, message = value.shape[0], "expected {} values to unpack, not {}"
            out.require(out.compare("eq", length, count), "ValueError", message, count, length)
            return [arrays.row(out, value, each) for each in range(count)]
        if isinstance(value, tuple) and stars and len(value) >= count - len(stars):
            start, end = stars[0], stars[0] + len(value) - count + 1
            return [*value[:start], value[start:end], *value[end:]]
        if isinstance(value, tuple) and len(value) == count:
            return list(value)
        raise Refused(f"{describe(value)} cannot be unpacked into {count} names")

    def _view(self, target: ast.Subscript, is_read: bool) -> Value:
        array, key = self.stored(target.value), self.value(target.slice)
        if not is_array(array):
            raise Refused(f"{describe(array)} cannot be changed; only an array's items can")
        if not is_read:
            arrays.require_writable(self.out, array)
        return arrays.indexed(self.out, array, key)

    def _store(self, view: Value, value: Value) -> None:
        out = self.out
        if view.shape:
            whole_arrays.assign(out, view, calls.as_array(out, value, view.kind))
        elif is_array(value) or isinstance(value, tuple):
            raise Refused(f"an item is one number, and cannot be set to {describe(value)}")
        else:
            arrays.store(out, view.kind, view.data, arrays.fitted(out, value, view.kind))

    def _update(self, node: ast.AugAssign) -> None:
        out, target = self.out, node.target
        view = isinstance(target, ast.Subscript) and self._view(target, is_read=True)
        old = arrays.item_or_view(out, view) if view else self.stored(target)
        new = expressions.operate(out, node.op, old, self.value(node.value))
        if is_array(old):
            whole_arrays.update(out, old, new)
        elif view:
            arrays.require_writable(out, view)
            self._store(view, new)
        else:
            self._assign(target, whole_arrays.in_memory(out, new))

    # Leaving

    def _jump(self, edges: list[Edge]) -> NoReturn:
        edges.append(self.edge())
        raise Unreachable

    def _return(self, value: Value) -> NoReturn:
        arrays.retain(self.out, value)
        arrays.release(self.out, *self.variables.values())
        self.variables = {RESULT: value}
        self._jump(self._returns)

    def _raise(self, error: ast.expr, arguments: list[ast.expr]) -> NoReturn:
        kind = self.value(error)
        found = vars(builtins).get(kind.name) if isinstance(kind, Builtin) else None
        if not (isinstance(found, type) and issubclass(found, Exception)):
            given = describe(kind)
            raise Refused(f"a kernel raises built-in exceptions, such as ValueError, not {given}")
        self._raise_unless(False, kind.name, arguments)
        self.out.end()

    def _raise_unless(self, condition: Value, error: str, nodes: list[ast.expr]) -> None:
        given = [self.out.tried(self.value, each) for each in nodes]
        if not all(isinstance(each, str | int | float | None) for each in given):
            raise Refused("an exception's message must be a constant; values in it are numba's job")
        self.out.require(condition, error, given)

    # Loops

    def _loop(self, node: ast.For | ast.While) -> None:
        out, items, held = self.out, None, f"loop {node.lineno}:{node.col_offset}"
        if isinstance(node, ast.For):
            items = sequences.of(out, self.value(expressions.as_tuple(node.iter)))
            self.assign(held, items.held)
        head = node.target if isinstance(node, ast.For) else node.test
        changed = variables.assigned_in([head, *node.body])
        changed += [flag_of(name) for name in changed if name in self.unsure]
        copies = self._copies(_LoopCopy(node, items, changed), self.edge())
        ends = [edge for each in copies for edge in each.finished]
        if node.orelse:
            finished, ends = ends, []
            with contextlib.suppress(Unreachable):
                self.go_on(finished)
                self._block(node.orelse)
                self._jump(ends)
            out.temporaries.clear()
        self.go_on([*ends, *[edge for each in copies for edge in each.breaks]])
        out.temporaries.append(self.variables.pop(held, None))

    def _copies(self, loop: _LoopCopy, entry: Edge) -> list[_LoopCopy]:
        """Write an innermost `for` with its checks moved out, and again as it is if any were."""
        out, inside = self.out, (e for each in loop.node.body for e in ast.walk(each))
        if not loop.items or any(isinstance(each, ast.For | ast.While) for each in inside):
            return [self._settled(loop, entry)]
        start = Edge(out.new_block(), entry.variables)
        copies = [self._settled(attrs.evolve(loop, is_quick=True), start)]
        out.block, hoister = entry.block, copies[0].hoister
        if hoister and (is_safe := hoister.condition()) is not True:
            quick, block = out.fork(is_safe, LIKELY)
            plain = attrs.evolve(loop, hint=PLAIN_LOOP)
            copies.append(self._settled(plain, Edge(block, entry.variables)))
            out.block = quick
        out.jump(start.block)
        return copies

    def _settled(self, blank: _LoopCopy, entry: Edge) -> _LoopCopy:
        """Write a loop again and again, until what is guessed at its header is right."""
        self.out.block = entry.block
        rewind, returns = self.out.mark(), len(self._returns)
        while not self._write_loop(loop := attrs.evolve(blank), entry):
            rewind()
            del self._returns[returns:]
        return loop

    def _header_types(self, node: ast.stmt, edges: list[Edge], names: list[str]) -> dict[str, Type]:
        """Widen the types at a loop's header to hold what comes by these edges."""
        known = self._headers.setdefault(node, {})
        for name, kind in variables.types_at(edges, names, names).items():
            known[name] = variables.join(known.get(name, kind), kind)
        return {name: known[name] for name in names if name in known}

    def _write_loop(self, loop: _LoopCopy, entry: Edge) -> bool:
        """Write a loop once, and return whether what was guessed at its header holds."""
        out, node, items = self.out, loop.node, loop.items
        carried = [name for name in loop.changed if name in entry.variables or name in self.unsure]
        kinds = self._header_types(node, [entry], carried)
        index = python_int(out.name(), 0, MOST - 1, integers.limit(items.count if items else 0, -1))
        hoister = Hoister(out, items.count, index) if items and loop.is_quick else None
        first = variables.leave(out, entry, carried, kinds)
        rows, labels, phis = [[*first, 0]], [out.block.label], [out.name() for _ in first]
        out.jump(header := out.new_block())
        inside = dict(zip(kinds, variables.rebuilt(tuple(kinds.values()), iter(phis)), strict=True))
        for name, kind in kinds.items():
            is_an_int = kind == type_of(entry.variables.get(name)) == INT
            if hoister and is_an_int and (node, name) not in self._uncounted:
                hoister.add_count(name, inside[name].ir, entry.variables[name])
        out.block, self.variables, loop.hoister = header, entry.variables | inside, hoister
        self._turn(loop, index)
        if self._header_types(node, again := loop.continues, carried) != kinds:
            return False
        if hoister and (wrong := list(hoister.wrong_counts([each.variables for each in again]))):
            self._uncounted |= {(node, name) for name in wrong}
            return False
        if again:
            self.go_on(again)
            last = variables.leave(out, self.edge(), loop.changed, kinds)
            rows.append([*last, out.op("add nuw nsw", index, 1)])
            labels.append(out.block.label)
            out.jump(header, loop.hint)
        columns = zip([*phis, index.ir], *rows, strict=True)
        header.lines[:0] = [f"{name} = {phi(values, labels)}" for name, *values in columns]
        return True

    def _turn(self, loop: _LoopCopy, index: Value) -> None:
        """Write a loop's test and its body."""
        out, node = self.out, loop.node
        self._loops.append(loop)
        out.assumptions = loop.hoister or Assumptions()
        with contextlib.suppress(Unreachable):
            if isinstance(node, ast.While):
                taken, loop.finished = self.fork(node.test)
                self.go_on(taken)
            elif items := loop.items:
                taken, loop.finished = self.split(out.test("slt", index, items.count))
                self.go_on(taken)
                self._assign(node.target, items.item(index))
            self._block(node.body)
            loop.continues.insert(0, self.edge())
        out.assumptions = Assumptions()
        out.temporaries.clear()
        self._loops.pop()
