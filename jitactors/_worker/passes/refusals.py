"""Refuse, by name, valid IR that would crash LLVM or run wrongly here."""

from ..._errors import CompileError
from ..._protocol import library_names
from ..._protocol.glue_keys import RUNTIME, THREAD_DESTRUCTOR_COUNT
from ..ir.entities import Entity
from ..ir.index import Index
from . import libraries
from .source import Source
from .support_code import THREAD_LOCAL_OWNER

_TRAMPOLINE = "llvm.init.trampoline"
_RESERVED = RUNTIME, library_names.PREFIX, THREAD_DESTRUCTOR_COUNT, THREAD_LOCAL_OWNER
_USUAL_SECTIONS = (
    *(".text", ".data", ".bss", ".rodata", ".eh_frame", ".gcc_except_table", ".init_array"),
    *(".fini_array", ".data.rel.ro", ".note.GNU-stack", ".comment", ".llvm_stackmaps"),
)


def applies(source: Source) -> bool:
    index = source.index
    return _TRAMPOLINE in index.entities or any(
        each.name.startswith((".", "jitactors.")) or each.has("section")
        for each in index.entities.values()
    )


def _names_an_inlined_export(source: Source, entity: Entity) -> bool:
    """As a ufunc's kernels do, since two of its functions may have one name."""
    return entity.kind == "declare" and any(
        library_names.own_name(number, entity.name) in library.visible
        for number, library in enumerate(libraries.find(source.unit.inlined))
    )


def run(source: Source) -> None:
    index = source.index
    used = {token for each in index.entities.values() for token in each.references}
    if _TRAMPOLINE in used:
        raise CompileError(
            f"{_TRAMPOLINE} writes a trampoline into memory that is not executable here; "
            "pass the nested function and its frame as two values"
        )
    sections = {*section_names(index), *_USUAL_SECTIONS}
    for entity in index.entities.values():
        if entity.name.startswith(_RESERVED) and not _names_an_inlined_export(source, entity):
            raise CompileError(f"the name {entity.name} is reserved for jitactors' own use")
        is_symbol = entity.is_defined or entity.token in used
        if is_symbol and entity.name in sections and not _can_be_renamed(entity, source):
            raise CompileError(
                f"{entity.name} names both a symbol and a section, which the assembler forbids"
            )


def section_names(index: Index) -> set[str]:
    return {each.section for each in index.entities.values() if each.section}


def _can_be_renamed(entity: Entity, source: Source) -> bool:
    return entity.is_local and (
        entity.linkage == "private" or entity.name not in source.assembly.words
    )
