"""Build the hot functions of a profiled program, and continuations for its looping frames."""

import functools
from collections.abc import Collection, Sequence

from ..._protocol import tiering
from ..._protocol.image import CONTINUED, PARTITIONED, PROMOTED
from ..._protocol.orders import CompileUnit, Piece, Split
from ..._protocol.profiles import Sample
from .. import passes
from ..ir import instructions, intake, metadata, pieces, sources
from ..ir.body import Body
from ..ir.entities import Entity
from ..llvm.binding import Context
from ..passes import block_addresses
from ..passes.source import Source
from ..passes.tiering import continuations, variables
from ..passes.tiering.counts import Counts, Evidence
from ..passes.tiering.exits import makes_tail_calls
from ..passes.tiering.guesses import Guesser
from ..passes.tiering.sites import Sites
from . import tuning, wrappers
from .partitioned import to_share_out
from .partitions import Partition, Splitter


class Promoter:
    """A profiled program's source, read once for all of its promotions."""

    def __init__(self, context: Context, unit: CompileUnit) -> None:
        self.unit = unit
        # The first build found it valid, perhaps by dropping its debug information.
        verifies = intake.may_have_debug_information(unit.sources[0])
        read = sources.read(context, unit.sources, verifies)
        self.source = source = passes.run(Source(context, unit, [PARTITIONED], read))
        source.close()
        variables.declare_intrinsics(source.index)
        self.graph = graph = source.call_graph()
        self.functions = {e.name: e for e in source.index.functions() if e.name in source.places}
        self.tiny, self.small, self.medium = map(
            graph.inlinable, (tiering.TINY, tuning.MOST_TO_COPY, tiering.MEDIUM)
        )
        self.wrappers = wrappers.find(source.index, graph, self.small)
        self.guesser = Guesser(source, self.functions)
        self.cutter = pieces.Cutter(source.index)

    def splits(
        self, sample: Sample, earlier: Sequence[tuple[bytes, dict[int, str]]]
    ) -> tuple[Split | None, Split | None]:
        """Return one split for the continuations, and one for the hot functions.

        A moved frame stays on the stack below any tail call. If that led to the first tier again,
        each new frame would move and stay too. So such a continuation comes with its function.
        """
        counts = [Counts(*each) for each in [(sample.words, sample.addresses), *earlier]]
        step = _Round(self, Evidence(self.source.places, counts), sample.watches)
        looping = {self.functions[name]: loop for name, loop in sample.loops.items()}
        needed = {callee for each in looping for callee in self.graph.callees(each)}
        needed.update(self.functions[name] for name in sample.insisted)
        in_first_tier = [self.functions[name] for name in sample.in_first_tier]
        together = {each: looping.pop(each) for each in in_first_tier if makes_tail_calls(each)}
        hot = [*[self.functions[name] for name in sample.hot], *together]
        return (
            step.split(CONTINUED, [], looping) if looping else None,
            step.split(PROMOTED, step.promotion(hot, {*needed, *together}), together)
            if hot
            else None,
        )


class _Round:
    """What is built from one sample."""

    def __init__(self, promoter: Promoter, evidence: Evidence, may_watch: bool) -> None:
        self._may_watch = may_watch
        self._promoter = promoter
        self._source = promoter.source
        self._evidence = evidence
        self._annotated = functools.cache(self._annotate_function)
        self._summary = metadata.flag(1, "ProfileSummary", evidence.summary())
        self._copied = promoter.tiny.union(
            [each for each in promoter.small if evidence.entries(each) >= tiering.OFTEN],
            [
                e
                for e in promoter.medium
                if evidence.entries(e) >= max(evidence.least_hot, tiering.OFTEN)
            ],
        )

    def _annotate(self, function: Entity, body: Body, sites: Sites) -> None:
        counts = self._evidence.of_name(function.name)
        if self._evidence.is_telling(function):
            counts.weigh_branches(body, sites)
        if self._may_watch:
            self._promoter.guesser.watch(body, sites, counts)
        self._promoter.guesser.guess(body, sites, counts)

    def _annotate_function(self, function: Entity) -> Entity:
        if self._promoter.functions.get(function.name) is not function:
            return function
        is_telling = self._evidence.is_telling(function)
        if not (is_telling or instructions.indirect_calls(function.body)):
            return function
        body = Body(function, self._source.index.types)
        self._annotate(function, body, Sites(body, self._source.places[function.name]))
        copy = function.copy(after=body.head, body=body.text())
        return self._with_entries(copy, function) if is_telling else copy

    def _with_entries(self, copy: Entity, function: Entity) -> Entity:
        count = f'!{{!"function_entry_count", i64 {max(self._evidence.entries(function), 1)}}}'
        return copy.copy(after=copy.with_metadata("prof", count))

    def promotion(self, hot: list[Entity], needed: Collection[Entity]) -> list[Piece]:
        """Partition the hot functions. One that only they call has no slot, unless `needed`."""
        graph, wanted = self._promoter.graph, set(hot)
        private = {
            each
            for each in hot
            if each not in needed
            and each.name not in self._source.assembly.words
            and all(e in wanted or not self._evidence.entries(e) for e in graph.callers[each])
            and not wanted.isdisjoint(graph.callers[each])
        }
        # A copy that is not inlined stays optimised, which cold code need not be.
        splitter = Splitter(
            self._source, self._copied, private, self._promoter.wrappers, self._annotated
        )
        partitions = splitter.split([e for e in graph.callees_first if e in wanted], least=1)
        return [self._piece(splitter, each) for each in partitions]

    def split(self, route: str, promoted: list[Piece], looping: dict[Entity, int]) -> Split:
        """Add continuations. Each has its own piece, since it shares its function's debug scope."""
        source, made = self._source, [self._continuation(*each) for each in looping.items()]
        continued = {name: loops for name, loops, _ in made}
        stubbed = {**source.plan.stubbed, **{name: (name, 1) for name in continued}}
        plan = source.plan._replace(partial=True, stubbed=stubbed, continuations=list(continued))
        interface = source.interface._replace(exports=(), profiled={}, continuations=continued)
        pieces = [*[piece for _, _, piece in made], *promoted]
        return to_share_out(route, interface, plan, source.support, pieces)

    def _continuation(self, function: Entity, loop: int) -> tuple[str, list[int], Piece]:
        """Return its name, the loops that lead to it, and its IR."""
        source = self._source
        tables = block_addresses.numbered_with_tables(source, function)  # it has its own copies
        annotate = functools.partial(self._annotate, function)
        place = source.places[function.name]
        made, loops = continuations.make(source.index, tables.pop(function), place, loop, annotate)
        is_kernel = function.size < tiering.LARGEST_KERNEL
        copied = (self._promoter.medium if is_kernel else self._copied) - {function}
        if not is_kernel:
            made = [self._with_entries(each, function) for each in made]
        splitter = Splitter(source, copied, (), self._promoter.wrappers, self._annotated)
        return made[0].name, loops, self._piece(splitter, splitter.alone(*made, *tables.values()))

    def _piece(self, splitter: Splitter, partition: Partition) -> Piece:
        text = self._promoter.cutter.text(splitter.entities(partition), self._summary)
        return Piece(text.encode(), self._source.unit.opt, True)
