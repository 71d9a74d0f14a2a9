"""Stop LLVM from taking an import, or the program's own `exp`, for the C library's function.

It would fold calls to such a function, and invent calls to it.
"""

from ..._link import symbols
from .source import Source


def applies(source: Source) -> bool:
    # A function by itself has no caller to mislead.
    return bool(source.unit.not_builtin) or len(source.index.entities) > 1


def run(source: Source) -> None:
    index, names = source.index, {*source.unit.not_builtin, *_namesakes(source)}
    if not names:
        return
    # Every function gets this list, so it must not grow with the number of imports.
    invented = sorted(
        each for each in names if each.isidentifier() and symbols.may_be_invented(each)
    )
    for_callers = " ".join(f'"no-builtin-{name}"' for name in invented)
    for entity in index.entities.values():
        if entity.kind == "define" and for_callers:
            index.add_attributes(entity, for_callers)
        if entity.is_function and entity.name in names:
            index.add_attributes(entity, "nobuiltin")


def _namesakes(source: Source) -> list[str]:
    names = [each.name for each in source.index.functions() if each.is_defined] + source.supplied
    if source.unit.is_interposable:
        names += [each.name for each in source.visible if each.kind == "declare"]
    return list(filter(symbols.is_in_c_library, names))
