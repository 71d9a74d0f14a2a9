"""Which of a module's functions are live, who calls them, and which are small enough to inline."""

import functools
from collections.abc import Callable, Iterable, Iterator

from . import instructions
from .entities import Entity
from .flow import reached
from .index import Index

# What unoptimised IR spends on local variables and on markers, and how much of it will go.
_OVERHEAD = {" = alloca ": 1, "@llvm.lifetime.": 1, " = bitcast ": 1, "\n  br label": 1}
_MOST_TO_SEARCH = 200_000
_OVERHEAD_OF_VARIABLES = {" = load ": 0.7, "\n  store ": 0.7}


class CallGraph:
    """Its nodes are functions with a body. The roots are those `named`, or used by data."""

    def __init__(self, index: Index, named: Iterable[str], tables: Iterable[str]) -> None:
        self._index = index
        names, confined = set(named), set(tables)
        self.roots: dict[Entity, None] = {}  # which need a symbol of their own
        for entity in index:
            if entity.kind != "define":
                if entity.token not in confined:
                    self.roots.update(dict.fromkeys(self.callees(entity)))
            elif entity.name in names or entity.has("section"):
                self.roots[entity] = None
        self.callers: dict[Entity, list[Entity]] = {}
        self.callees_first = list(self._post_order())

    def callees(self, entity: Entity) -> list[Entity]:
        """With those whose address it takes."""
        used = map(self._index.entities.__getitem__, entity.references)
        return [each for each in used if each.kind == "define"]

    def _post_order(self) -> Iterator[Entity]:
        path: list[tuple[Entity | None, Iterator[Entity]]] = [(None, iter(self.roots))]
        while path:
            caller, callees = path[-1]
            if (callee := next(callees, None)) is None:
                path.pop()
                if caller:
                    yield caller
                continue
            if callee not in self.callers:
                self.callers[callee] = []
                path.append((callee, iter(self.callees(callee))))
            if caller and caller is not callee:
                self.callers[callee].append(caller)

    def has(self, function: Entity, attribute: str) -> bool:
        return attribute in self._index.attributes(function)

    def inlinable(self, limit: float) -> set[Entity]:
        """Those that come to at most `limit` instructions, with all that is inlined into them."""
        costs: dict[Entity, float] = {}
        for function in self.callees_first:
            if not (limit or self.has(function, "alwaysinline")):
                continue
            if function.linkage in ("weak", "linkonce") or "blockaddress(" in function.body:
                continue
            if self.has(function, "alwaysinline"):
                costs[function] = 0
            elif not (self.has(function, "noinline") or "\n  indirectbr " in function.body):
                cost = optimised_size(function) + sum(
                    costs.get(e, 0) for e in self.callees(function)
                )
                if cost <= limit * (1.4 if self.has(function, "inlinehint") else 1):
                    costs[function] = cost
        return set(costs)


def exports_reaching(index: Index, visible: list[Entity]) -> dict[str, tuple[str, ...]]:
    """For each declared function, the visible functions that lead to it. Empty if that is slow."""
    declared = [each for each in visible if each.kind == "declare"]
    if not 0 < len(declared) * len(index.entities) < _MOST_TO_SEARCH:
        return {}
    users = index.referrers()
    names = {e.token: e.name for e in visible if e.is_defined and not e.is_variable}
    found = {}
    for function in declared:
        callers = reached(users.get(function.token, ()), lambda token: users.get(token, ()))
        found[function.name] = tuple(sorted(names[each] for each in callers & names.keys()))
    return found


def may_unwind(index: Index, but: Callable[[str], bool] = lambda name: False) -> bool:
    """Whether it calls anything except intrinsics, its own functions and what `but` accepts."""

    @functools.cache
    def is_harmless(entity: Entity) -> bool:
        if entity.kind == "declare":
            return entity.is_special or but(entity.name)
        return entity.is_defined and entity.kind == "define"

    def stays_inside(call: instructions.Instruction) -> bool:
        if not (callee := call.callee).startswith("@"):
            return call.assembly is not None and " unwind " not in call.text
        return is_harmless(index.entities[callee[1:]])

    callers = [each for each in index.functions() if "(" in each.body]
    called = (
        index.entities[token]
        for e in callers
        for token, is_called in e.references.items()
        if is_called
    )
    if any(each.kind == "declare" and not is_harmless(each) for each in called):
        return True  # without reading any instruction
    return not all(stays_inside(call) for e in callers for call in instructions.calls(e.body))


def passes_constants(caller: Entity, callee: Entity) -> bool:
    calls = instructions.having(caller.body, f"@{callee.token}(")
    return any(each.value[0] != "%" for call in calls for each in call.arguments)


def optimised_size(function: Entity) -> float:
    """An estimate. IR with no alloca has been optimised already."""
    body = function.body
    shares = _OVERHEAD | (_OVERHEAD_OF_VARIABLES if " = alloca " in body else {})
    # The return goes, and so does the call to it.
    return max(body.count("\n  ") - 2 - sum(body.count(e) * s for e, s in shares.items()), 0)
