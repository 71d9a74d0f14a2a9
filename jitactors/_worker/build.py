"""From IR that has been through the passes to an image."""

import functools
from collections.abc import Sequence

from .._errors import MemoryLimitError
from .._link import elf, layout
from .._link.graph import LinkGraph, with_overrides
from .._link.layout import LinkPlan
from .._platform.host import HOST, SYSTEM
from .._protocol import glue_keys
from .._protocol.image import DIRECT, WHOLE, Image
from .._protocol.orders import Compiled, CompiledGlue, MakeGlue
from .glue import helpers
from .glue.source import generate
from .llvm.binding import Context, LlvmModule
from .passes import far_references
from .passes.private_names import original_name
from .passes.source import Source
from .passes.support_code import Support

OVERRIDDEN = ".jitactors.unprobed"  # ends the name by which an entry reaches its direct function


def whole(source: Source) -> Compiled:
    context = source.context
    with source.take_module() as module:
        obj = emit(context, module, source.unit.opt, source.needs_passes)
    image = link(context, [obj], source.plan, source.support, WHOLE)
    return Compiled(image, source.interface)


def emit(context: Context, module: LlvmModule, opt: int, needs_passes: bool) -> bytes:
    if needs_passes:
        context.optimize(module, opt)
    return to_object(context, module, opt)


def to_object(context: Context, module: LlvmModule, opt: int, portable: bool = False) -> bytes:
    if SYSTEM.has_got or (text := far_references.lowered(module.text())) is None:
        return context.emit_object(module, opt, portable)
    with LlvmModule(context.header + text) as lowered:
        return context.emit_object(lowered, opt, portable)


def link(
    context: Context, objects: Sequence[bytes], plan: LinkPlan, support: Support, route: str
) -> Image:
    graphs = [elf.read(each, HOST.elf_machine) for each in objects]
    if route == DIRECT and len(graphs) > 1:
        graphs[1] = with_overrides(graphs[1], graphs[0], OVERRIDDEN)
    if support.is_needed and not plan.later:
        graphs.append(_support_graph(context, support))
    return finished(context, layout.lay_out(graphs, HOST, plan, original_name), route)


def finished(context: Context, image: Image, route: str) -> Image:
    if (size := len(image.code) + len(image.data)) > context.image_limit:
        raise MemoryLimitError(
            f"the module needs over {size} bytes, and memory_limit is {context.image_limit}"
        )
    return image._replace(route=route)


@functools.lru_cache(maxsize=16)
def _support_graph(context: Context, support: Support) -> LinkGraph:
    with LlvmModule(context.header + support.text()) as module:
        return elf.read(to_object(context, module, 0, portable=True), HOST.elf_machine)


def glue(context: Context, order: MakeGlue) -> CompiledGlue:
    names, text = generate(order.keys)
    for name in order.helpers:
        if definition := helpers.helper(name, context.host_features):
            names.append(name)
            text += "\n" + definition
    with LlvmModule(context.header + text) as module:
        if flaw := module.flaw():
            raise ValueError(flaw)
        opt = int(all(map(glue_keys.is_optimised, order.keys)))
        graph = elf.read(to_object(context, module, opt, portable=True), HOST.elf_machine)
    plan = LinkPlan(names, has_checkpoints=False)
    return CompiledGlue(names, layout.lay_out([graph], HOST, plan))
