"""Build a large module in steps that several workers share: split it, emit each piece, and link."""

import marshal
from collections.abc import Collection, Sequence
from typing import Any

from ..._link.layout import LinkPlan
from ..._protocol import profiles
from ..._protocol.orders import Compiled, CompileUnit, Interface, Piece, Split
from ..._protocol.patterns import pattern
from .. import build, profiling
from ..ir import pieces
from ..ir.call_graph import CallGraph, instructions
from ..ir.index import Entity, Index
from ..llvm.binding import Context, Module
from ..prepare import Prepared
from ..support import Support
from . import direct
from .partitions import Splitter

# In instructions. Below the first, LLVM takes under two seconds at O2, and a split gains little.
# Below the second, it is cheap enough to optimise a tiered module whole.
_LEAST_TO_SPLIT, _LEAST_TO_PROFILE = 10_000, 4000
# Of a function that is copied to its callers, as estimated. LLVM then decides what to inline.
_MOST_TO_COPY, _MOST_TO_COPY_IF_COLD = 140, 15
_LEAST_CALLS_TO_COPY = 300
_LIFETIME_MARKER = pattern(r"\n  call void @llvm\.lifetime\..*")
_ALIASING_TAG = pattern(r", !tbaa !\d+")


def split(prepared: Prepared, may_be_direct: bool) -> Split | None:
    """None if it is best built whole."""
    unit = prepared.unit
    if may_be_direct and direct.suits(prepared):
        return _split(prepared.interface, prepared.plan, prepared.support, None)
    size = sum(map(instructions, prepared.index.functions()))
    is_profiled = unit.tiered and size >= _LEAST_TO_PROFILE
    if not (unit.is_large and _can_split(prepared) and (is_profiled or size >= _LEAST_TO_SPLIT)):
        return None
    prepared.close()
    graph = _call_graph(prepared)
    interface, plan, extra = prepared.interface, prepared.plan, []
    where: profiling.Places = {}
    if is_profiled:
        plan, functions = _with_slots(prepared, graph)
        where, counters = profiling.places(functions)
        interface = interface._replace(profiled=tuple(where))
        plan = plan._replace(shared=[*plan.shared, *profiles.SYMBOLS], calls_through_slots=True)
        extra.append(Piece(profiling.storage(functions, counters).encode(), 1, False))
    copied = graph.inlinable(_MOST_TO_COPY if unit.opt else 0)
    splitter = Splitter(prepared, graph, copied, private=() if is_profiled else copied)
    defined = [e for e in prepared.index.functions() if e in graph.callers and e.is_defined]
    partitions = splitter.split([e for e in defined if not splitter.is_only_copied(e)], least=2)
    variables = splitter.variables()  # for a later build too, so that the two agree on linkage
    cutter, made = pieces.Cutter(prepared.index), []
    for partition in partitions:
        entities = splitter.entities(partition)
        own = {each.name: where[each.name] for each in entities if each.name in where}
        made.append(Piece(cutter.text(entities).encode(), unit.opt, prepared.needs_passes, own))
    if not unit.later:
        made.append(Piece(cutter.text(splitter.entities(variables)).encode(), 0, False))
    return _split(interface, plan, prepared.support, made + extra)


def _can_split(prepared: Prepared) -> bool:
    """Assembly may define a symbol, or use one, where no partition would know."""
    index, words = prepared.index, prepared.assembly.words
    is_named = words and any(e.is_defined and e.name in words for e in index.entities.values())
    return not (index.assembly or prepared.assembly.defines_data or is_named)


def _call_graph(prepared: Prepared) -> CallGraph:
    index = prepared.index
    pieces.bypass_aliases(index, [e for e in index.entities.values() if e.kind == "alias"])
    plan = prepared.plan
    return CallGraph(index, [*plan.exports, *plan.stubbed, *plan.shared], prepared.tables)


def _with_slots(prepared: Prepared, graph: CallGraph) -> tuple[LinkPlan, list[Entity]]:
    """Give every live function a stub. Return the plan, and the functions that can be promoted."""
    live = [
        each for each in prepared.index.functions() if each in graph.callers and each.is_defined
    ]
    stubbed = prepared.stub({each.token for each in live}, prepared.plan.exports)
    plan = prepared.plan._replace(stubbed={**prepared.plan.stubbed, **stubbed})
    return plan, [e for e in live if e.name in stubbed and not graph.has(e, "naked")]


def _split(
    interface: Interface, plan: LinkPlan, support: Support, made: list[Piece] | None
) -> Split:
    link_inputs: Any = tuple(interface), tuple(plan), tuple(support)
    pieces = None if made is None else tuple(map(tuple, made))
    return Split(interface.exports, marshal.dumps(link_inputs), pieces)


def open_piece(context: Context, piece: Piece) -> Module:
    text = piece.text.decode()
    if piece.opt == 0:  # only the optimiser reads these, and they are slow to parse
        text = _ALIASING_TAG.sub("", _LIFETIME_MARKER.sub("", text))
    if piece.counted:
        text = profiling.instrumented(Index(text), piece.counted)
    return Module(context.header + text)


def emit(context: Context, piece: Piece) -> bytes:
    with open_piece(context, piece) as module:
        return build.emit(context, module, piece.opt, piece.needs_passes)


def link(context: Context, link_inputs: bytes, objects: Sequence[bytes]) -> tuple[Any, ...]:
    interface, plan, support = marshal.loads(link_inputs)
    image = build.link(context, objects, LinkPlan(*plan), Support(*support))
    return Compiled(image, Interface(*interface)).pack()


class Promoter:
    """A profiled program's source, read once for all of its promotions."""

    def __init__(self, context: Context, unit: CompileUnit) -> None:
        self.unit = unit
        # The first build found it valid, perhaps by dropping its debug information.
        verifies = direct.has_debug_information(unit.sources[0])
        self._prepared = prepared = Prepared(context, unit, verifies)
        prepared.close()
        self._graph = _call_graph(prepared)
        self._plan, functions = _with_slots(prepared, self._graph)
        self._functions = {each.name: each for each in functions}
        self._where, _ = profiling.places(functions)
        self._small = self._graph.inlinable(_MOST_TO_COPY)
        self._tiny = self._graph.inlinable(_MOST_TO_COPY_IF_COLD)
        self._cutter = pieces.Cutter(prepared.index)

    def split(self, hot: Sequence[str], insisted: Collection[str], counters: bytes) -> Split:
        """A small function whose callers are all hot is only inlined, unless `insisted` has it."""
        profile, graph = profiling.Profile(self._where, counters), self._graph
        wanted = dict.fromkeys(self._functions[name] for name in hot)
        copied = self._tiny | {e for e in self._small if profile.entries(e) >= _LEAST_CALLS_TO_COPY}
        # A copy that is not inlined stays optimised, which cold code need not be.
        splitter = Splitter(self._prepared, graph, copied, private=copied.intersection(wanted))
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
        interface = self._prepared.interface._replace(
            exports=(),
            declared={},
            unused=(),
            variables={},
            weak=(),
            parameter_names=(),
            callers={},
        )
        return _split(interface, self._plan._replace(partial=True), self._prepared.support, made)
