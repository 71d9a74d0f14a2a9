"""Split a large module into partitions that any worker can build, and that still inline.

As in ThinLTO, a small function is copied to wherever it is called. One with a single caller stays
with it if there is room, and always if it is passed a constant, which could fold all of it away.
All variables are in one partition of their own. The split depends on the module alone.
"""

from collections.abc import Callable, Collection, Iterable

from ..._protocol.image import PARTITIONED
from ..ir import pieces
from ..ir.call_graph import passes_constants
from ..ir.entities import HIDDEN, Entity
from ..passes.source import Source
from . import tuning


class Partition:
    """Some entities to define, and stand-ins for all else that they use."""

    def __init__(self, own: Iterable[Entity] = (), size: int = 0) -> None:
        self.own = list(own)
        self.stand_ins: list[Entity] = []
        self.size = size


class Splitter:
    """Makes partitions. Callers get a copy of what is `copied`; what is `private` has no symbol."""

    def __init__(
        self,
        source: Source,
        copied: set[Entity],
        private: Collection[Entity],
        wrappers: Collection[Entity],
        edited: Callable[[Entity], Entity] = lambda function: function,
    ) -> None:
        """Copies of `wrappers` are always inlined. `edited` gives a function as it is emitted."""
        self._source = source
        self._index = source.index
        self._graph = source.call_graph()
        self._copied = copied
        self._private = {each for each in private if each not in self._graph.roots}
        self._edited = edited
        self._wrappers = wrappers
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

    def _is_only_copied(self, function: Entity) -> bool:
        return function in self._private and function in self._copied

    def split(self, functions: Collection[Entity], least: int) -> list[Partition]:
        """Return at least `least` partitions, if there are functions enough, largest first."""
        clusters = {
            each: Partition([each], self._size_with_copies(each))
            for each in functions
            if not self._is_only_copied(each)
        }
        total = sum(each.size for each in clusters.values())
        count = _partition_count(total, least) if PARTITIONED in self._source.routes else 1
        self._join_callers(clusters, set(functions), total // count)
        partitions, done = [Partition() for _ in range(count)], 0
        for cluster in clusters.values():  # neighbours tend to call each other
            middle = done + cluster.size // 2
            partition = partitions[min(middle * count // (total or 1), count - 1)]
            partition.own += cluster.own
            partition.size += cluster.size
            done += cluster.size
        for partition in partitions:
            partition.own += [e for each in partition.own for e in self._companions.get(each, ())]
            self._add_stand_ins(partition)
        return sorted([each for each in partitions if each.own], key=lambda each: -each.size)

    def _join_callers(
        self, clusters: dict[Entity, Partition], built: set[Entity], most: int
    ) -> None:
        for function in self._graph.callees_first:
            if function in clusters and (chain := self._only_callers(function, built)):
                cluster, host = clusters[function], clusters.get(chain[-1])
                if host and (host.size + cluster.size <= most or self._may_fold(chain)):
                    host.own += cluster.own
                    host.size += clusters.pop(function).size

    def _only_callers(self, function: Entity, built: set[Entity]) -> list[Entity]:
        """The function, any copies that it is called through, and its one caller among `built`."""
        chain = [function]
        while chain[-1] not in self._graph.roots:
            callers = [each for each in self._graph.callers[chain[-1]] if each in built]
            if len(callers) != 1 or callers[0] in chain:
                break
            chain += callers
            if not self._is_only_copied(chain[-1]):
                return chain
        return []

    def _may_fold(self, chain: list[Entity]) -> bool:
        return self._source.unit.opt > 0 and any(map(passes_constants, chain[1:], chain))

    def _size_with_copies(self, function: Entity) -> int:
        callees = self._graph.callees(function)
        return function.size + sum(each.size // 2 for each in callees if each in self._copied)

    def alone(self, *entities: Entity) -> Partition:
        """A partition of just these, which need not be the module's own."""
        self._add_stand_ins(partition := Partition(entities))
        return partition

    def variables(self) -> Partition:
        """Return the partition of all that is neither a function nor defined beside one."""
        entities = self._index.entities.values()
        partition = Partition(
            e for e in entities if e.is_defined and e.kind != "define" and not self._host_of(e)
        )
        self._add_stand_ins(partition, may_copy=False)
        return partition

    def _add_stand_ins(self, partition: Partition, may_copy: bool = True) -> None:
        seen, unvisited = (
            {each.token for each in partition.own},
            [*map(self._edited, partition.own)],
        )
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
        if may_copy and self._is_only_copied(entity):
            return self._copy(entity, "internal", "")
        self._used_elsewhere.add(entity)
        scope = entity.scope if entity.is_variable else HIDDEN
        if may_copy and (entity in self._copied or self._is_foldable(entity)):
            return self._copy(entity, "available_externally", scope)
        stand_in = pieces.declaration(entity)
        stand_in.scope = scope
        return stand_in

    def _copy(self, entity: Entity, linkage: str, scope: str) -> Entity:
        copy = self._edited(entity).copy(linkage=linkage, scope=scope)
        if entity in self._wrappers:
            copy.after = self._index.with_attributes(copy, "alwaysinline")
        return copy

    def _is_foldable(self, entity: Entity) -> bool:
        is_constant = entity.kind == "constant" and entity.linkage == "weak_odr"
        is_short = len(entity.after) < tuning.MOST_TEXT_OF_A_COPIED_CONSTANT
        return is_constant and is_short and self._source.unit.opt > 0

    def entities(self, partition: Partition) -> list[Entity]:
        """Return what a partition's text has. Call this once every partition has been made."""
        return [*map(self._definition, partition.own), *partition.stand_ins]

    def _definition(self, entity: Entity) -> Entity:
        if entity.kind == "define" and entity in self._used_elsewhere:
            return self._edited(entity).copy(linkage="", scope=HIDDEN)
        if entity in self._private:
            return self._edited(entity).copy(linkage="internal", scope="")
        return self._edited(entity)


def _partition_count(size: int, least: int) -> int:
    """Choose the number of partitions. An even number suits two workers, the fewest that gain."""
    if size <= tuning.PARTITION:
        return least
    usual = 2 * round(size / (2 * tuning.PARTITION))
    return max(usual, min(2 * (size // (2 * tuning.PARTITION_IF_FEW)), tuning.FEW_PARTITIONS))
