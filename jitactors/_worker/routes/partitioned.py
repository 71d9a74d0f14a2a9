"""Build a large module in steps that several workers share: split it, emit each piece, and link."""

import marshal
from collections.abc import Sequence
from typing import Any

from ..._link.layout import LinkPlan
from ..._protocol.image import DIRECT, PARTITIONED
from ..._protocol.orders import Compiled, Interface, Piece, Split
from .. import build
from ..ir import pieces
from ..ir.index import Index
from ..llvm.binding import Context, Module
from ..passes import counters
from ..passes.source import Source
from ..passes.support_code import Support
from .partitions import MOST_TO_COPY, Splitter


def split(source: Source) -> Split | None:
    """None if it must be built whole. Otherwise this closes the source."""
    if not source.routes:
        return None
    source.close()
    if DIRECT in source.routes:
        return to_share_out(source, DIRECT, None)
    unit, graph = source.unit, source.call_graph()
    copied = graph.inlinable(MOST_TO_COPY if unit.opt else 0)
    splitter = Splitter(source, graph, copied, private=() if source.counted else copied)
    defined = [e for e in source.index.functions() if e in graph.callers and e.is_defined]
    partitions = splitter.split([e for e in defined if not splitter.is_only_copied(e)], least=2)
    variables = splitter.variables()  # for a later build too, so that the two agree on linkage
    cutter, made = pieces.Cutter(source.index), []
    for entities in map(splitter.entities, partitions):
        counted = {e.name: source.counted[e.name] for e in entities if e.name in source.counted}
        made.append(Piece(cutter.text(entities).encode(), unit.opt, source.needs_passes, counted))
    if not unit.later:
        made.append(Piece(cutter.text(splitter.entities(variables)).encode(), 0, False))
    if source.counted:
        made.append(Piece(source.storage.encode(), 1, False))
    return to_share_out(source, PARTITIONED, made)


def to_share_out(source: Source, route: str, made: list[Piece] | None) -> Split:
    inputs: Any = route, tuple(source.interface), tuple(source.plan), tuple(source.support)
    pieces = None if made is None else tuple(map(tuple, made))
    return Split(source.interface.exports, marshal.dumps(inputs), pieces)


def open_piece(context: Context, piece: Piece) -> Module:
    text = piece.text.decode()
    if piece.opt == 0:
        text = pieces.without_hints(text)
    if piece.counted:
        text = counters.instrumented(Index(text), piece.counted)
    return Module(context.header + text)


def emit(context: Context, piece: Piece) -> bytes:
    with open_piece(context, piece) as module:
        return build.emit(context, module, piece.opt, piece.needs_passes)


def link(context: Context, link_inputs: bytes, objects: Sequence[bytes]) -> tuple[Any, ...]:
    route, interface, plan, support = marshal.loads(link_inputs)
    image = build.link(context, objects, LinkPlan(*plan), Support(*support), route)
    return Compiled(image, Interface(*interface)).pack()
