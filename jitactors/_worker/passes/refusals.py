"""Refuse, by name, valid IR that would crash LLVM, hold it up or run wrongly here."""

from ..._errors import CompileError, MemoryLimitError
from ..._protocol import library_names
from ..._protocol.glue_keys import KERNEL_RUNTIME, RUNTIME, THREAD_DESTRUCTOR_COUNT
from ..._protocol.kernels import OF_THE_LIBRARY
from ..ir import constants, types
from ..ir.entities import Entity
from . import libraries
from .source import Source
from .support_code import THREAD_LOCAL_OWNER

_TRAMPOLINE = "llvm.init.trampoline"
_RESERVED = RUNTIME, library_names.PREFIX, THREAD_DESTRUCTOR_COUNT, THREAD_LOCAL_OWNER
# LLVM makes these, and others whose names go on after a dot or an underscore.
_USUAL_SECTIONS = {
    *(".text", ".data", ".bss", ".rodata", ".ltext", ".ldata", ".lbss", ".lrodata", ".eh_frame"),
    *(".gcc_except_table", ".init_array", ".fini_array", ".note", ".comment", ".llvm", ".debug"),
}
_STEMS = tuple([each + end for each in _USUAL_SECTIONS for end in "._"])
_APPLE_LOADER = "__mod_init_func", "__mod_term_func", "__objc_"
_FILLS = "zeroinitializer", "undef", "poison", "splat ("


def refuse_unfit_symbols(source: Source) -> None:
    """Refuse trampolines, names that are taken, and initial values that cannot be linked."""
    index, sections = source.index, source.index.sections()
    if _TRAMPOLINE in index.entities and _TRAMPOLINE in index.referrers():
        raise CompileError(
            f"{_TRAMPOLINE} writes a trampoline into memory that is not executable here; "
            "pass the nested function and its frame as two values"
        )
    for entity in index:
        name = entity.name
        if name.startswith(_RESERVED) and not _may_be_declared(source, entity):
            raise CompileError(f"the name {name} is reserved for jitactors' own use")
        is_usual = name.startswith(".") and (name in _USUAL_SECTIONS or name.startswith(_STEMS))
        if (is_usual or name in sections) and _is_a_fixed_symbol(source, entity):
            raise CompileError(
                f"{name} names both a symbol and a section, which the assembler forbids"
            )
        for token in constants.subtracted(entity.after) if entity.is_variable else ():
            if index.aliasee(index.entities[token]).is_function:
                raise CompileError(
                    f"the initial value of {name} subtracts the address of a function, which "
                    "is known only once that is linked; compute it in code"
                )


def _may_be_declared(source: Source, entity: Entity) -> bool:
    """Whether this declares a kernel's routine, or a library's export by its qualified name."""
    is_exported = (
        library_names.own_name(number, entity.name) in library.visible
        for number, library in enumerate(libraries.find(source.unit.inlined))
    )
    is_for_kernels = entity.name.startswith((KERNEL_RUNTIME, OF_THE_LIBRARY))
    return entity.kind == "declare" and (is_for_kernels or any(is_exported))


def _is_a_fixed_symbol(source: Source, entity: Entity) -> bool:
    """Whether the object file will have it, under a name that no pass may change."""
    if entity.is_local:
        return entity.linkage == "internal" and entity.name in source.assembly.words
    return entity.is_defined or any(entity.token in each.references for each in source.index)


def refuse_loader_sections(source: Source) -> None:
    """Refuse routines that are listed for Windows' or Apple's loader, since none would run."""
    for section, entity in source.index.sections().items():
        is_apples = section.partition(",")[2].strip().startswith(_APPLE_LOADER)
        if is_apples or section.startswith(".CRT$"):
            raise CompileError(
                f"{entity.name} is in section {section}, which only the system's loader acts on; "
                "list a routine in llvm.global_ctors or llvm.global_dtors instead"
            )


def refuse_too_much_data(source: Source) -> None:
    """Refuse data past `memory_limit` before LLVM spends minutes and gigabytes on writing it."""
    aggregates = [each for each in source.index if each.is_aggregate and each.is_defined]
    # Data whose every item is spelt out is no larger than its source, so takes no time.
    if not (aggregates and any(fill in each.after for each in aggregates for fill in _FILLS)):
        return
    layout, limit = source.index.layout, source.context.image_limit
    size = sum(layout.of(each.value_type)[0] for each in aggregates if _is_written_out(each))
    if size > limit:
        raise MemoryLimitError(f"the module needs over {size} bytes, and memory_limit is {limit}")


def _is_written_out(variable: Entity) -> bool:
    """Whether it takes room in an image. Plain zeros do not, and the allocator counts those."""
    is_plain = variable.kind == "global" and not variable.has("section")
    return not (is_plain and types.is_all_zeros(variable))
