"""Give a program the `__ImageBase` from which Windows' type information measures its offsets.

ELF can hold a difference of two addresses only if the second is in the section that holds it. So
the base shares a section with all that is measured from it.
"""

from ..ir.entities import Entity
from .source import Source

NAME = "__ImageBase"
_SECTION = ".data.image_relative"


def applies(source: Source) -> bool:
    base = source.index.entities.get(NAME)
    return base is not None and base.is_variable and not base.is_defined


def run(source: Source) -> None:
    index = source.index
    base = index.entities[NAME]
    index.edit(base, linkage="internal", scope="", after="i8 1")
    users = [e for e in index.entities.values() if e.is_variable and NAME in e.references]
    for variable in (base, *[each for each in users if each.is_defined]):
        _move(source, variable)
    source.visible = [each for each in source.visible if not each.is_local]


def _move(source: Source, variable: Entity) -> None:
    # Each is writable, or LLVM would make a second section of that name for the constants.
    source.index.edit(variable, kind="global", after=variable.with_section(_SECTION))
    if variable.linkage.startswith("linkonce"):  # another module's copy has another base
        source.index.edit(variable, linkage="internal", scope="")
