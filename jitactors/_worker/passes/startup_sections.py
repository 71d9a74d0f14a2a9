"""Refuse routines that are listed in the sections of Windows' or Apple's loader: none would run."""

from ..._errors import CompileError
from ..ir.entities import Entity
from .source import Source

_APPLE = "__mod_init_func", "__mod_term_func", "__objc_"


def applies(source: Source) -> bool:
    return any(map(_is_for_a_loader, source.index.entities.values()))


def run(source: Source) -> None:
    entity = next(filter(_is_for_a_loader, source.index.entities.values()))
    raise CompileError(
        f"{entity.name} is in section {entity.section}, which only the system's loader acts on; "
        "list a routine in llvm.global_ctors or llvm.global_dtors instead"
    )


def _is_for_a_loader(entity: Entity) -> bool:
    section = entity.section or ""
    return section.startswith(".CRT$") or section.partition(",")[2].strip().startswith(_APPLE)
