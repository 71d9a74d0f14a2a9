"""Build a large module in steps that several workers share: split it, emit each piece, and link."""

import marshal
from collections.abc import Sequence
from typing import Any

from ..._link.layout import LinkPlan
from ..._protocol.image import DIRECT, PARTITIONED, WHOLE
from ..._protocol.orders import Compiled, Interface, Piece, Split
from .. import build
from ..ir import pieces
from ..ir.index import Index
from ..llvm.binding import Context, LlvmModule
from ..passes.private_names import original_name
from ..passes.source import Source
from ..passes.support_code import Support
from ..passes.tiering import instrumentation
from . import slices, tuning, wrappers
from .partitions import Splitter


def split(source: Source) -> Split:
    """Cut a source into pieces, and close it. One that must be built whole is a single piece."""
    source.close()
    if DIRECT in source.routes:
        route, made = DIRECT, None
    elif PARTITIONED in source.routes:
        route, made = PARTITIONED, _pieces(source)
    else:
        whole = Piece(source.index.text().encode(), source.unit.opt, source.needs_passes)
        route, made = WHOLE, [whole]
    return to_share_out(route, source.interface, source.plan, source.support, made)


def _pieces(source: Source) -> list[Piece]:
    unit, graph, places = source.unit, source.call_graph(), source.places
    copied = graph.inlinable(tuning.MOST_TO_COPY if unit.opt else 0)
    splitter = Splitter(
        source, copied, () if places else copied, wrappers.find(source.index, graph, copied)
    )
    live = [each for each in source.index.functions() if each in graph.callers and each.is_defined]
    partitions = splitter.split(live, least=2)
    variables = splitter.variables()  # for a later build too, so that the two agree on linkage
    cutter, made = pieces.Cutter(source.index), []
    stem = source.index.fresh_prefix("p")
    for number, entities in enumerate(map(splitter.entities, partitions)):
        own = {each.name: tuple(places[each.name]) for each in entities if each.name in places}
        how = unit.opt, source.needs_passes, f"{stem}{number}.", source.interface.profile, own
        made.append(Piece(cutter.text(entities).encode(), *how))
    if not unit.later:
        made.append(Piece(cutter.text(splitter.entities(variables)).encode(), 0, False))
    return made


def to_share_out(
    route: str, interface: Interface, plan: LinkPlan, support: Support, made: list[Piece] | None
) -> Split:
    inputs: Any = route, tuple(interface), tuple(plan), tuple(support)
    return Split(interface.exports, marshal.dumps(inputs), made)


def _open_piece(context: Context, piece: Piece) -> LlvmModule:
    text = piece.text.decode()
    if piece.opt == 0 and piece.prefix:
        text = pieces.without_hints(text)
    if piece.places:
        instrumentation.instrument(index := Index(text), piece.profile, piece.places)
        text = index.text()
    return LlvmModule(context.header + text)


def emit(context: Context, piece: Piece) -> bytes | list[Piece]:
    """Return the piece's object, or else the slices to emit in its place."""
    with _open_piece(context, piece) as module:
        if piece.needs_passes:
            context.optimize(module, piece.opt)
        # Each slice would repeat the debug information.
        may_be_cut = piece.opt and piece.prefix and not context.debug
        if may_be_cut and (texts := slices.cut(module.text(), piece.prefix)):
            return [Piece(each.encode(), piece.opt, False) for each in texts]
        return build.to_object(context, module, piece.opt)


def listing(context: Context, piece: Piece) -> tuple[str, str, list[Any]]:
    """Return the piece's optimised IR, its assembly and its remarks."""
    from ..llvm import remarks

    with _open_piece(context, piece) as module:
        made = piece.needs_passes and remarks.optimize(context, module, piece.opt, original_name)
        return module.text(), context.emit_assembly(module, piece.opt), made or []


def link(context: Context, link_inputs: bytes, objects: Sequence[bytes]) -> Compiled:
    route, interface, plan, support = marshal.loads(link_inputs)
    image = build.link(context, objects, LinkPlan(*plan), Support(*support), route)
    return Compiled(image, Interface(*interface))
