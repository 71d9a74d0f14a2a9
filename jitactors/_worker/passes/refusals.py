"""Refuse, by name, valid IR that would crash LLVM or run wrongly here."""

from ..._errors import CompileError
from ..._protocol import library_names
from ..._protocol.glue_keys import KERNEL_RUNTIME, RUNTIME, THREAD_DESTRUCTOR_COUNT
from ..._protocol.kernels import OF_THE_LIBRARY
from ..ir import constants
from ..ir.entities import Entity
from ..ir.index import Index
from . import libraries
from .source import Source
from .support_code import THREAD_LOCAL_OWNER

_TRAMPOLINE = "llvm.init.trampoline"
_RESERVED = RUNTIME, library_names.PREFIX, THREAD_DESTRUCTOR_COUNT, THREAD_LOCAL_OWNER
# LLVM makes these, and others whose names go on after a dot or an underscore.
_USUAL_SECTIONS = (
    *(".text", ".data", ".bss", ".rodata", ".eh_frame", ".gcc_except_table", ".init_array"),
    *(
        ".fini_array",
        ".note",
        ".comment",
        ".llvm",
        ".debug",
        ".ltext",
        ".ldata",
        ".lbss",
        ".lrodata",
    ),
)
_STEMS = tuple([each + end for each in _USUAL_SECTIONS for end in "._"])


def applies(source: Source) -> bool:
    index = source.index
    return _TRAMPOLINE in index.entities or any(
        each.name.startswith((".", "jitactors."))
        or each.has("section")
        or _subtracts_a_function(index, each)
        for each in index.entities.values()
    )


def _subtracts_a_function(index: Index, entity: Entity) -> bool:
    subtracted = constants.subtracted(entity.after) if entity.is_variable else ()
    return any(index.aliasee(index.entities[each]).is_function for each in subtracted)


def _may_be_declared(source: Source, entity: Entity) -> bool:
    """Whether this declares a kernel's routine, or a library's export by its qualified name."""
    is_exported = (
        library_names.own_name(number, entity.name) in library.visible
        for number, library in enumerate(libraries.find(source.unit.inlined))
    )
    is_for_kernels = entity.name.startswith((KERNEL_RUNTIME, OF_THE_LIBRARY))
    return entity.kind == "declare" and (is_for_kernels or any(is_exported))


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
        if entity.name.startswith(_RESERVED) and not _may_be_declared(source, entity):
            raise CompileError(f"the name {entity.name} is reserved for jitactors' own use")
        is_symbol = entity.is_defined or entity.token in used
        is_section = entity.name in sections or entity.name.startswith(_STEMS)
        if is_symbol and is_section and not _can_be_renamed(entity, source):
            raise CompileError(
                f"{entity.name} names both a symbol and a section, which the assembler forbids"
            )
        if _subtracts_a_function(index, entity):
            raise CompileError(
                f"the initial value of {entity.name} subtracts the address of a function, which "
                "is known only once that is linked; compute it in code"
            )


def section_names(index: Index) -> set[str]:
    return {each.section for each in index.entities.values() if each.section}


def _can_be_renamed(entity: Entity, source: Source) -> bool:
    return entity.is_local and (
        entity.linkage == "private" or entity.name not in source.assembly.words
    )
