"""From prepared IR to an image."""

from typing import Any

from .._calls import glue_source
from .._link import elf, layout
from .._link.host import HOST
from .._wire import Compiled, Recipe
from . import support
from .llvm import Context, Module
from .prepare import prepare

# An optimised thunk is a few nanoseconds quicker to call, and takes three times as long to make.
_MOST_GLUE_OPTIMISED = 12


def alone(context: Context, recipe: Recipe) -> tuple[Any, ...]:
    prepared = prepare(context, recipe)
    with prepared.take_module() as module:
        if prepared.needs_passes:
            context.optimize(module, recipe.opt)
        obj = elf.parse(context.emit_object(module, recipe.opt), HOST.elf_machine)
    lay_out = layout.later_build if recipe.later else layout.first_build
    image = lay_out(obj, HOST, prepared.exports, prepared.shared, prepared.unwinds)
    return Compiled(image, prepared.interface).pack()


def listing(context: Context, recipe: Recipe) -> tuple[str, str]:
    """The optimised IR and the assembly."""
    prepared = prepare(context, recipe)
    with prepared.take_module() as module:
        if prepared.needs_passes:
            context.optimize(module, recipe.opt)
        return module.text(), context.emit_assembly(module, recipe.opt)


def glue(
    context: Context, offsets: dict[str, int], keys: list[str], helpers: list[str]
) -> tuple[list[str], tuple[Any, ...]]:
    """Compile glue, and those of the `helpers` that exist. Return an image and its entries."""
    names, text = glue_source.generate(keys, offsets)
    for name in helpers:
        if definition := support.helper(name):
            names.append(name)
            text += "\n" + definition
    with Module(context.header + text) as module:
        if flaw := module.flaw():
            raise ValueError(flaw)
        opt = int(len(keys) <= _MOST_GLUE_OPTIMISED)
        obj = elf.parse(context.emit_object(module, opt, portable=True), HOST.elf_machine)
    return names, tuple(layout.first_build(obj, HOST, names, (), unwinds=False))
