"""Paste into a query the few functions that it needs from each library, for LLVM to inline."""

from ..._protocol import library_names
from ..ir import types
from . import libraries
from .source import Source


def applies(source: Source) -> bool:
    return bool(source.unit.inlined)


def run(source: Source) -> None:
    index, unit = source.index, source.unit
    entities = [each for each in index.entities.values() if not each.is_special]
    declared = {e.name: e for e in entities if not (e.is_defined or e.name in unit.shadowed)}
    taken = {*unit.not_builtin, *[each.name for each in entities if each.is_defined]}
    texts = []
    for number, library in enumerate(libraries.find(unit.inlined)):
        names = [e for e in declared if library_names.own_name(number, e) in library.visible]
        wanted = {name: types.prototype(index, declared.pop(name)) for name in names}
        texts.append(library.piece(number, wanted, {*taken, *source.supplied}))
        source.supplied += names
    if any(texts):
        source.link_in(list(filter(None, texts)))
