"""Build the hot functions of a profiled program."""

from collections.abc import Collection, Sequence

from ..._protocol.image import PARTITIONED, PROMOTED
from ..._protocol.orders import CompileUnit, Piece, Split
from .. import passes
from ..ir import intake, pieces, sources
from ..llvm.binding import Context
from ..passes.counters import Counts
from ..passes.source import Source
from .partitioned import to_share_out
from .partitions import MOST_TO_COPY, Splitter

_MOST_TO_COPY_IF_COLD = 15
_LEAST_CALLS_TO_COPY = 300


class Promoter:
    """A profiled program's source, read once for all of its promotions."""

    def __init__(self, context: Context, unit: CompileUnit) -> None:
        self.unit = unit
        # The first build found it valid, perhaps by dropping its debug information.
        verifies = intake.may_have_debug_information(unit.sources[0])
        read = sources.read(context, unit.sources, verifies)
        tiered = unit._replace(tiered=True)
        self._source = source = passes.run(Source(context, tiered, [PARTITIONED], read))
        source.close()
        source.plan = source.plan._replace(partial=True)
        source.interface = source.interface._replace(
            exports=(),
            declared={},
            unused=(),
            variables={},
            weak=(),
            parameter_names=(),
            callers={},
        )
        self._graph = source.call_graph()
        self._functions = {each.name: each for each in source.index.functions()}
        self._small = self._graph.inlinable(MOST_TO_COPY)
        self._tiny = self._graph.inlinable(_MOST_TO_COPY_IF_COLD)
        self._cutter = pieces.Cutter(source.index)

    def split(self, hot: Sequence[str], insisted: Collection[str], counters: bytes) -> Split:
        """A small function whose callers are all hot is only inlined, unless `insisted` has it."""
        profile, graph = (
            Counts(self._source.counted, counters, self._source.index.types),
            self._graph,
        )
        wanted = dict.fromkeys(self._functions[name] for name in hot)
        copied = self._tiny | {e for e in self._small if profile.entries(e) >= _LEAST_CALLS_TO_COPY}
        # A copy that is not inlined stays optimised, which cold code need not be.
        splitter = Splitter(self._source, graph, copied, private=copied.intersection(wanted))
        defined = [
            each
            for each in wanted
            if each.name in insisted
            or not splitter.is_only_copied(each)
            or any(e not in wanted and profile.entries(e) for e in graph.callers[each])
        ]
        made = []
        for partition in splitter.split(defined, least=1):
            text = self._cutter.text(splitter.entities(partition, profile.annotated))
            made.append(Piece(text.encode(), self.unit.opt, True))
        return to_share_out(self._source, PROMOTED, made)
