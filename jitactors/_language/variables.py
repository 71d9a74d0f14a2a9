"""Local variables, as SSA values: what becomes of them where paths meet.

A value is passed and merged as its *leaves*, which are the IR values that its type leaves open.
"""

import ast
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from . import arrays, integers, scalars
from .emitter import Block, Emitter, operand
from .types import (
    INT,
    IR_TYPES,
    Array,
    ArrayType,
    Refused,
    Scalar,
    ScalarType,
    Static,
    Type,
    Value,
    describe,
    joined,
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

    block: Block
    variables: Variables


def flag_of(name: str) -> str:
    """The variable that says whether this one has a value."""
    return name + "?"


def leaf_types(kind: Type) -> list[str]:
    if isinstance(kind, ScalarType):
        return [IR_TYPES.get(kind.kind, kind.kind)]
    if isinstance(kind, ArrayType):
        return ["ptr", "ptr", *["i64"] * (2 * kind.ndim - kind.is_packed)]
    return [] if isinstance(kind, Static) else [e for each in kind for e in leaf_types(each)]


def leaves(out: Emitter, value: Value, kind: Type) -> list[tuple[str, str]]:
    """Convert a value to a type that holds it. Return the type and the name of each leaf."""
    if value is ABSENT:
        return [(each, "zeroinitializer") for each in leaf_types(kind)]
    if isinstance(kind, ScalarType):
        return [(leaf_types(kind)[0], scalars.cast(out, value, kind.kind).ir)]
    if isinstance(kind, ArrayType):
        numbers = *value.shape, *value.strides[: kind.ndim - kind.is_packed]
        return [("ptr", value.owner), ("ptr", value.data), *[("i64", operand(e)) for e in numbers]]
    if isinstance(kind, Static):
        return []
    return [e for pair in zip(value, kind, strict=True) for e in leaves(out, *pair)]


def rebuilt(kind: Type, names: Iterator[str]) -> Value:
    """The reverse of `leaves`."""
    if isinstance(kind, ScalarType):
        return Scalar(kind.kind, next(names), kind.is_weak, fits_f32=kind.fits_f32)
    if isinstance(kind, ArrayType):
        owner, data = next(names), next(names)
        shape = tuple([integers.length(next(names)) for _ in range(kind.ndim)])
        strides = [Scalar("i64", next(names), True) for _ in range(kind.ndim - kind.is_packed)]
        every: tuple[Scalar | int, ...] = (*strides, 1) if kind.is_packed else tuple(strides)
        return Array(kind.kind, owner, data, shape, every, kind.origins, kind.is_bytes)
    return kind.value if isinstance(kind, Static) else tuple([rebuilt(e, names) for e in kind])


def join(one: Type, other: Type) -> Type:
    """The type of a Conflict, if they have no other."""
    for each in (one, other):
        if isinstance(each, Static) and isinstance(each.value, Conflict):
            return each
    found = joined(one, other)
    return Static(Conflict(describe(one), describe(other))) if found is None else found


def type_of_all(values: Iterable[Value]) -> Type:
    kind = functools.reduce(join, map(type_of, values))
    check_no_conflict(getattr(kind, "value", None), "this")
    return kind


def check_no_conflict(value: Value, subject: str) -> None:
    if isinstance(value, Conflict):
        raise Refused(
            f"{subject} may be {value.one} or {value.other}, and must have one type; convert one "
            "of them, or use two names"
        )


def widened(out: Emitter, values: Sequence[Value]) -> list[Value]:
    """The values, each converted to the type of all."""
    kind = type_of_all(values)
    return [
        each if type_of(each) == kind else rebuilt(kind, (e for _, e in leaves(out, each, kind)))
        for each in values
    ]


def types_at(
    edges: Sequence[Edge], names: Iterable[str], unsure: Collection[str]
) -> dict[str, Type]:
    """Where edges meet, a variable that some lack is dropped, unless it may be read then."""
    found = {}
    for name in names:
        values = [each.variables[name] for each in edges if name in each.variables]
        if values and (len(values) == len(edges) or name in unsure):
            found[name] = functools.reduce(join, map(type_of, values))
    return found


def leave(
    out: Emitter, edge: Edge, names: Iterable[str], kinds: dict[str, Type]
) -> list[tuple[str, str]]:
    """Go on in the edge's block: release the names that are dropped, and convert the rest."""
    out.block, variables = edge
    for name in names:
        if isinstance(kinds.get(name, Static(None)), Static):
            arrays.release(out, variables.get(name))
    return [
        e for name, kind in kinds.items() for e in leaves(out, variables.get(name, ABSENT), kind)
    ]


def merge(out: Emitter, edges: Sequence[Edge], unsure: Collection[str]) -> Variables:
    """Join the edges in a new block, and return the variables there."""
    if len(edges) == 1:
        out.block = edges[0].block
        return edges[0].variables
    first = edges[0].variables
    differing = {
        n: None for e in edges[1:] for n, v in e.variables.items() if first.get(n, ABSENT) is not v
    }
    differing |= {
        name: None for each in edges[1:] for name in sorted(first.keys() - each.variables.keys())
    }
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


def _phi(out: Emitter, column: Sequence[tuple[str, str]], labels: list[str]) -> str:
    names = [name for _, name in column]
    if len(set(names)) == 1 and names[0] != "zeroinitializer":
        return names[0]
    name = out.let(phi(column, labels))
    if out.assumptions:
        out.assumptions.merged(name, names)
    return name


def phi(column: Sequence[tuple[str, str]], labels: Sequence[str]) -> str:
    pairs = [f"[{name}, {label}]" for (_, name), label in zip(column, labels, strict=True)]
    return f"phi {column[0][0]} {', '.join(pairs)}"


def _keep_bounds(merged: Value, values: list[Value]) -> None:
    if all(type(each) is int or type_of(each) == INT for each in values):
        ends = [end for each in values for end in integers.bounds(each)]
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
        """It takes over `sure`, and returns what is assigned at its end, if that is reached."""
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
                self._assign(node.target, inside)
            self._block(node.body, inside)
            breaks, self._breaks = self._breaks, outer
            return [*self._block(node.orelse, sure), *breaks]
        self._assign(node, sure)
        self._breaks += [sure] * isinstance(node, ast.Break)
        return [] if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue) else [sure]

    def _read(self, node: ast.AST, sure: set[str]) -> list[str]:
        """Return the names that it is sure to assign."""
        nodes = list(ast.walk(node))
        updated = [each.target for each in nodes if isinstance(each, ast.AugAssign)]
        # A `:=` may be skipped, and an annotation alone assigns nothing.
        maybe = [
            e.target
            for e in nodes
            if isinstance(e, ast.NamedExpr) or (isinstance(e, ast.AnnAssign) and not e.value)
        ]
        names = [each for each in nodes if isinstance(each, ast.Name) and each not in maybe]
        self.names |= {e.id for e in names if isinstance(e.ctx, ast.Load) or e in updated} - sure
        return [each.id for each in names if isinstance(each.ctx, ast.Store)]

    def _assign(self, node: ast.AST, sure: set[str]) -> None:
        sure.update(self._read(node, sure))


def arms_of(node: ast.If) -> tuple[list[ast.If], list[ast.stmt]]:
    """An `if` with each `elif`, and the statements of the `else`. A long chain is deep."""
    arms = [node]
    while len(rest := arms[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        arms.append(rest[0])
    return arms, rest
