"""Which of a module's functions are live, who calls them, and which are small enough to inline."""

import functools
from collections.abc import Container, Iterable, Iterator

from ..._protocol.graphs import post_order, reached
from . import instructions
from .entities import Entity
from .index import Index

# What unoptimised IR spends on local variables and on markers, and how much of it will go.
_OVERHEAD = {" = alloca ": 1, "@llvm.lifetime.": 1, " = bitcast ": 1, "\n  br label": 1}
_MOST_TO_SEARCH = 200_000
_OVERHEAD_OF_VARIABLES = {" = load ": 0.7, "\n  store ": 0.7}


class CallGraph:
    """The live functions that have a body. The roots are those `named`, or used by data."""

    def __init__(self, index: Index, named: Iterable[str], tables: Container[str]) -> None:
        self._index = index
        self.callees = index.callees
        self.optimised_size = functools.cache(_optimised_size)
        names, callees = set(named), functools.cache(index.callees)
        self.roots: dict[Entity, None] = {}  # which need a symbol of their own
        for entity in index:
            if entity.kind != "define":
                if entity.token not in tables:
                    self.roots.update(dict.fromkeys(index.callees(entity)))
            elif entity.name in names or entity.has("section"):
                self.roots[entity] = None
        self.callees_first = post_order(self.roots, callees)
        self.callers: dict[Entity, list[Entity]] = {each: [] for each in self.callees_first}
        for caller in self.callees_first:
            for callee in callees(caller):
                if callee is not caller:
                    self.callers[callee].append(caller)

    def inlinable(self, limit: float) -> set[Entity]:
        """The functions of at most `limit` instructions, with all that is inlined into them."""
        costs: dict[Entity, float] = {}
        for function in self.callees_first:
            attributes = self._index.attributes(function)
            if not (limit or "alwaysinline" in attributes):
                continue
            if function.linkage in ("weak", "linkonce") or "blockaddress(" in function.body:
                continue
            if "alwaysinline" in attributes:
                costs[function] = 0
            elif not ("noinline" in attributes or "\n  indirectbr " in function.body):
                inlined = sum(costs.get(each, 0) for each in self.callees(function))
                cost = self.optimised_size(function) + inlined
                if cost <= limit * (1.4 if "inlinehint" in attributes else 1):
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


def outside_calls(index: Index) -> Iterator[str]:
    """Yield the name of each outside function that is called, or "" for an unknown callee.

    Intrinsics do not count. The first of them usually comes without reading any instruction.
    """
    callers = [each for each in index.functions() if "(" in each.body]
    for caller in callers:
        called = [index.entities[e] for e, is_called in caller.references.items() if is_called]
        yield from (each.name for each in called if each.kind == "declare" and not each.is_special)
    for call in (call for each in callers for call in instructions.calls(each.body)):
        if not (name := call.callee).startswith("@"):
            if call.assembly is None or " unwind " in call.text:
                yield ""
        elif not (callee := index.entities[name[1:]]).is_function:
            yield ""
        elif not (callee.is_defined or callee.is_special):
            yield callee.name if callee.kind == "declare" else ""


def passes_constants(caller: Entity, callee: Entity) -> bool:
    calls = instructions.having(caller.body, f"@{callee.token}(")
    return any(each.value[0] != "%" for call in calls for each in call.arguments)


def _optimised_size(function: Entity) -> float:
    """Estimate its instructions once optimised. IR with no alloca has been optimised already."""
    body = function.body
    shares = _OVERHEAD | (_OVERHEAD_OF_VARIABLES if " = alloca " in body else {})
    # The return goes, and so does the call to it.
    return max(body.count("\n  ") - 2 - sum(body.count(e) * s for e, s in shares.items()), 0)
