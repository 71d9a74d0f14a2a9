"""Split a large module into partitions that any worker can build, and that still inline.

As in ThinLTO, a small function is copied to wherever it is called. One with a single caller stays
with it if there is room, and always if it is passed a constant, which could fold all of it away.
All variables are in one partition of their own. The split depends on the module alone.
"""

from collections.abc import Callable, Collection, Iterable

from ..ir import pieces
from ..ir.call_graph import CallGraph, passes_constants
from ..ir.entities import HIDDEN, Entity
from ..passes.source import Source
from . import wrappers

MOST_TO_COPY = 140  # instructions of a function, as estimated. LLVM then decides what to inline
# A partition of this size takes LLVM about three seconds at O2. Smaller ones lose more inlining.
_INSTRUCTIONS_IN_A_PARTITION = 20_000
_MOST_TEXT_OF_A_COPIED_CONSTANT = 1 << 15


class Partition:
    """Some entities to define, and stand-ins for all else that they use."""

    def __init__(self) -> None:
        self.own: list[Entity] = []
        self.stand_ins: list[Entity] = []
        self.size = 0


class Splitter:
    """Callers get a copy of what is `copied`, and may emit their own of what is `private`."""

    def __init__(
        self,
        source: Source,
        graph: CallGraph,
        copied: set[Entity],
        private: Collection[Entity],
    ) -> None:
        self._source = source
        self._index = source.index
        self._graph = graph
        self._copied = copied
        self._private = private
        self._wrappers = wrappers.find(self._index, graph, copied)
        self._used_elsewhere: set[Entity] = set()
        # These must be defined beside a function.
        self._companions: dict[Entity, list[Entity]] = {}
        for entity in self._index.entities.values():
            if host := self._host_of(entity):
                self._companions.setdefault(host, []).append(entity)

    def _host_of(self, entity: Entity) -> Entity | None:
        entities = self._index.entities
        if entity.token in self._source.tables:
            return entities[self._source.tables[entity.token]]
        if entity.kind in ("alias", "ifunc") and entity.references:
            target = entities[next(iter(entity.references))]
            return target if target.kind == "define" else self._host_of(target)
        return None

    def is_only_copied(self, function: Entity) -> bool:
        """Whether every caller can have a private copy."""
        return function in self._private and function not in self._graph.roots

    def split(self, functions: Iterable[Entity], least: int) -> list[Partition]:
        """Into at least `least` partitions, given functions enough. The largest is first."""
        clusters = self._clusters(list(functions), least)
        total = sum(each.size for each in clusters)
        count = _partition_count(total, least)
        partitions, done = [Partition() for _ in range(count)], 0
        for cluster in clusters:  # neighbours in a source tend to call each other
            partition = partitions[
                min((done + cluster.size // 2) * count // (total or 1), count - 1)
            ]
            partition.own += cluster.own
            partition.size += cluster.size
            done += cluster.size
        for partition in partitions:
            partition.own += [e for each in partition.own for e in self._companions.get(each, ())]
            self._add_stand_ins(partition)
        return sorted([each for each in partitions if each.own], key=lambda each: -each.size)

    def _clusters(self, functions: list[Entity], least: int) -> list[Partition]:
        clusters = {each: Partition() for each in functions}
        for function, cluster in clusters.items():
            cluster.own, cluster.size = [function], self._size_with_copies(function)
        total = sum(each.size for each in clusters.values())
        most = total // _partition_count(total, least)
        for function in self._graph.callees_first:
            if function in clusters and (caller := self._only_caller(function, clusters)):
                cluster, host = clusters[function], clusters[caller]
                if host.size + cluster.size <= most or self._is_passed_constants(function):
                    host.own += cluster.own
                    host.size += clusters.pop(function).size
        return list(clusters.values())

    def _only_caller(self, function: Entity, among: Collection[Entity]) -> Entity | None:
        """It may call through small functions, which will be inlined into it."""
        callers = self._graph.callers
        while len(callers[function]) == 1 and function not in self._graph.roots:
            [function] = callers[function]
            if function in among:
                return function
            if not self.is_only_copied(function):
                break
        return None

    def _is_passed_constants(self, function: Entity) -> bool:
        """By its only caller, or on the way there through small functions."""
        while self._source.unit.opt and len(self._graph.callers[function]) == 1:
            [caller] = self._graph.callers[function]
            if passes_constants(caller, function):
                return True
            if not self.is_only_copied(function := caller):
                break
        return False

    def _size_with_copies(self, function: Entity) -> int:
        callees = self._graph.callees(function)
        return function.size + sum(e.size // 2 for e in callees if e in self._copied)

    def variables(self) -> Partition:
        """Everything that is not a function, or beside one."""
        partition = Partition()
        partition.own = [
            each
            for each in self._index.entities.values()
            if each.is_defined and each.kind != "define" and not self._host_of(each)
        ]
        self._add_stand_ins(partition, may_copy=False)
        return partition

    def _add_stand_ins(self, partition: Partition, may_copy: bool = True) -> None:
        seen, unvisited = {each.token for each in partition.own}, list(partition.own)
        while unvisited:
            for token in unvisited.pop().references:
                if token not in seen:
                    seen.add(token)
                    stand_in = self._stand_in(self._index.entities[token], may_copy)
                    partition.stand_ins.append(stand_in)
                    unvisited.append(stand_in)

    def _stand_in(self, entity: Entity, may_copy: bool) -> Entity:
        if not entity.is_defined:
            return entity
        if may_copy and self.is_only_copied(entity):
            return self._copy(entity, "internal", "")
        self._used_elsewhere.add(entity)
        scope = entity.scope if entity.is_variable else HIDDEN
        if may_copy and (entity in self._copied or self._is_foldable(entity)):
            return self._copy(entity, "available_externally", scope)
        stand_in = pieces.declaration(entity)
        stand_in.scope = scope
        return stand_in

    def _copy(self, entity: Entity, linkage: str, scope: str) -> Entity:
        copy = entity.copy(linkage=linkage, scope=scope)
        if entity in self._wrappers:
            copy.after = self._index.with_attributes(entity, "alwaysinline")
        return copy

    def _is_foldable(self, entity: Entity) -> bool:
        is_constant = entity.kind == "constant" and entity.linkage == "weak_odr"
        return (
            is_constant
            and self._source.unit.opt > 0
            and len(entity.after) < _MOST_TEXT_OF_A_COPIED_CONSTANT
        )

    def entities(
        self, partition: Partition, edit: Callable[[Entity], Entity] | None = None
    ) -> list[Entity]:
        """Call this once every partition has been made. `edit` is for each function with a body."""
        own = [
            each.copy(linkage="", scope=HIDDEN)
            if each.kind == "define" and each in self._used_elsewhere
            else each
            for each in partition.own
        ]
        return [edit(e) if edit and e.kind == "define" else e for e in (*own, *partition.stand_ins)]


def _partition_count(size: int, least: int) -> int:
    """An even number suits two workers, the fewest that gain."""
    if size <= _INSTRUCTIONS_IN_A_PARTITION:
        return least
    return 2 * max(round(size / (2 * _INSTRUCTIONS_IN_A_PARTITION)), 1)
