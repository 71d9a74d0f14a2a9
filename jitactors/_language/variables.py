"""Local variables, as SSA values: what becomes of them where paths meet.

A value is passed and merged as its *leaves*, which are the IR values that its type leaves open.
"""

import ast
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from . import arrays, scalars
from .emitter import Emitter, IrBlock, Unreachable, ir_type, operand, phi
from .types import (
    INT,
    Array,
    ArrayType,
    Refused,
    Scalar,
    ScalarType,
    Static,
    Type,
    Value,
    bounds,
    describe,
    joined,
    python_int,
    type_of,
)

Variables = dict[str, Value]
ABSENT = object()  # on some path a variable has no value


@attrs.frozen
class Conflict:
    """A variable whose values have no type in common. Only to read it is a mistake."""

    one: str
    other: str


class Edge(NamedTuple):
    """A block that lacks only its jump, and the variables at its end."""

    block: IrBlock
    variables: Variables


def flag_of(name: str) -> str:
    """The variable that says whether this one has a value."""
    return name + "?"


def leaf_types(kind: Type) -> list[str]:
    if isinstance(kind, ScalarType):
        return [ir_type(kind.kind)]
    if isinstance(kind, ArrayType):
        return ["ptr", "ptr", *["i64"] * (2 * kind.ndim - kind.is_packed)]
    return [] if isinstance(kind, Static) else [e for each in kind for e in leaf_types(each)]


def leaves(out: Emitter, value: Value, kind: Type) -> list[Scalar]:
    """Convert a value to a type that holds it, and return its leaves."""
    if value is ABSENT:
        return [Scalar(each, "zeroinitializer") for each in leaf_types(kind)]
    if isinstance(kind, ScalarType):
        return [scalars.cast(out, value, kind.kind)]
    if isinstance(kind, ArrayType):
        names = value.owner, value.data, *map(operand, (*value.shape, *value.strides))
        return list(map(Scalar, leaf_types(kind), names))
    if isinstance(kind, Static):
        return []
    return [e for pair in zip(value, kind, strict=True) for e in leaves(out, *pair)]


def rebuilt(kind: Type, names: Iterator[str]) -> Value:
    """The reverse of `leaves`."""
    if isinstance(kind, ScalarType):
        return Scalar(kind.kind, next(names), kind.is_weak, fits_f32=kind.fits_f32)
    if isinstance(kind, ArrayType):
        owner, data = next(names), next(names)
        shape = tuple([python_int(next(names), 0) for _ in range(kind.ndim)])
        strides = [python_int(next(names)) for _ in range(kind.ndim - kind.is_packed)]
        every: tuple[Scalar | int, ...] = (*strides, 1) if kind.is_packed else tuple(strides)
        return Array(kind.kind, owner, data, shape, every, kind.origins, kind.is_bytes)
    return kind.value if isinstance(kind, Static) else tuple([rebuilt(e, names) for e in kind])


def join(one: Type, other: Type) -> Type:
    """The type that holds both, which is that of a Conflict if there is no other."""
    for each in (one, other):
        if isinstance(each, Static) and isinstance(each.value, Conflict):
            return each
    found = joined(one, other)
    return Static(Conflict(describe(one), describe(other))) if found is None else found


def one_type(kinds: Iterable[Type], subject: str = "this") -> Type:
    """Join some types, which must not conflict."""
    kind = functools.reduce(join, kinds)
    check_no_conflict(getattr(kind, "value", None), subject)
    return kind


def check_no_conflict(value: Value, subject: str) -> None:
    if isinstance(value, Conflict):
        raise Refused(
            f"{subject} may be {value.one} or {value.other}, and must have one type; convert one "
            "of them, or use two names"
        )


def widened(out: Emitter, values: Sequence[Value]) -> list[Value]:
    """The values, each converted to the type of all."""
    kind = one_type(map(type_of, values))
    return [
        each if type_of(each) == kind else rebuilt(kind, (e.ir for e in leaves(out, each, kind)))
        for each in values
    ]


def types_at(
    edges: Sequence[Edge], names: Iterable[str], unsure: Collection[str]
) -> dict[str, Type]:
    """The types where edges meet. A variable that some lack is dropped, unless it is unsure."""
    found = {}
    for name in names:
        values = [each.variables[name] for each in edges if name in each.variables]
        if values and (len(values) == len(edges) or name in unsure):
            found[name] = functools.reduce(join, map(type_of, values))
    return found


def leave(out: Emitter, edge: Edge, names: Iterable[str], kinds: dict[str, Type]) -> list[Scalar]:
    """Go on in the edge's block: release the names that are dropped, and convert the rest."""
    out.block, given = edge
    arrays.release(out, *[given.get(e) for e in names if isinstance(kinds.get(e), Static | None)])
    return [e for name, kind in kinds.items() for e in leaves(out, given.get(name, ABSENT), kind)]


def merge(out: Emitter, edges: Sequence[Edge], unsure: Collection[str]) -> Variables:
    """Join the edges in a new block, and return the variables there."""
    if not edges:
        raise Unreachable
    (out.block, first), *others = edges
    if not others:
        return first
    differing = {n: None for _, e in others for n in e if first.get(n, ABSENT) is not e[n]}
    differing |= {name: None for _, each in others for name in sorted(first.keys() - each.keys())}
    out.unit.spend(len(edges) * (len(differing) + len(first) // 100))
    kinds, done = types_at(edges, differing, unsure), out.new_block()
    rows, labels = [], []
    for edge in edges:
        rows.append(leave(out, edge, differing, kinds))
        labels.append(out.block.label)
        out.jump(done)
    out.block = done
    names = iter([_phi(out, column, labels) for column in zip(*rows, strict=True)])
    merged = {name: value for name, value in first.items() if name not in differing}
    for name, kind in kinds.items():
        merged[name] = rebuilt(kind, names)
        _keep_bounds(merged[name], [each.variables.get(name) for each in edges])
    return merged


def _phi(out: Emitter, column: Sequence[Scalar], labels: list[str]) -> str:
    names = [each.ir for each in column]
    if len(set(names)) == 1 and names[0] != "zeroinitializer":
        return names[0]
    out.assumptions.merged(name := out.let(phi(column, labels)), names)
    return name


def _keep_bounds(merged: Value, values: list[Value]) -> None:
    if all(type_of(each) == INT for each in values):
        ends = [end for each in values for end in bounds(each)]
        merged.low, merged.high = min(ends), max(ends)


# What the syntax says


def assigned_in(nodes: Iterable[ast.AST]) -> list[str]:
    found = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return list({each.id: None for each in found if not isinstance(each.ctx, ast.Load)})


class Unsure:
    """Finds the `names` that may be read before they are assigned."""

    def __init__(self, body: list[ast.stmt], parameters: Iterable[str]) -> None:
        self.names: set[str] = set()
        self._breaks: list[set[str]] = []
        self._block(body, set(parameters))

    def _block(self, body: list[ast.stmt], sure: set[str]) -> list[set[str]]:
        """Return what is assigned at a block's end, if that is reached. It may change `sure`."""
        for node in body:
            if not (ends := self._statement(node, sure)):
                return []
            sure = ends[0] if len(ends) == 1 else set.intersection(*ends)
        return [sure]

    def _statement(self, node: ast.stmt, sure: set[str]) -> list[set[str]]:
        if isinstance(node, ast.If):
            arms, otherwise = arms_of(node)
            for each in arms:
                self._read(each.test, sure)
            bodies = [*[each.body for each in arms], otherwise]
            return [end for body in bodies for end in self._block(body, set(sure))]
        if isinstance(node, ast.For | ast.While):
            self._read(node.iter if isinstance(node, ast.For) else node.test, sure)
            outer, self._breaks, inside = self._breaks, [], set(sure)
            if isinstance(node, ast.For):
                inside.update(self._read(node.target, inside))
            self._block(node.body, inside)
            breaks, self._breaks = self._breaks, outer
            return [*self._block(node.orelse, sure), *breaks]
        sure.update(self._read(node, sure))
        self._breaks += [sure] * isinstance(node, ast.Break)
        return [] if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue) else [sure]

    def _read(self, node: ast.AST, sure: set[str]) -> list[str]:
        """Note the names that a node reads, and return those that it is sure to assign."""
        nodes = list(ast.walk(node))
        updated = node.target if isinstance(node, ast.AugAssign) else None
        # A `:=` may be skipped, and an annotation alone assigns nothing.
        maybe: list[ast.expr] = [each.target for each in nodes if isinstance(each, ast.NamedExpr)]
        maybe += [node.target] if isinstance(node, ast.AnnAssign) and not node.value else []
        names = [each for each in nodes if isinstance(each, ast.Name) and each not in maybe]
        self.names |= {e.id for e in names if isinstance(e.ctx, ast.Load) or e is updated} - sure
        return [each.id for each in names if isinstance(each.ctx, ast.Store)]


def arms_of(node: Any) -> tuple[list[Any], Any]:
    """Split a statement or an expression into its `if` with each `elif`, and its `else`."""
    arms = [node]
    while True:  # a long chain is too deep for recursion
        match arms[-1].orelse:
            case [ast.If() as arm] | (ast.IfExp() as arm):
                arms.append(arm)
            case otherwise:
                return arms, otherwise
