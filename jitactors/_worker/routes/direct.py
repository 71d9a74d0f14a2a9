"""The quickest O0 build of a large source: one worker emits it as it is, while another reads it.

The first has only llvmlite's setters, and does not verify. Its object is used if the second
finds that the source is valid, and needs no other edit. Both must give each symbol the same name.
"""

from ..._protocol.orders import CompileUnit
from ..._protocol.patterns import pattern
from .. import build
from ..ir import intake, lexer
from ..llvm.binding import Context, Module
from ..passes import sharing
from ..prepare import Prepared

_CPU = pattern(r'"target-cpu"="([^"]*)"')
_PORTABLE_CPUS = {"x86-64", "generic"}
_MAY_BE_EXTENDED = pattern(r"\bi(?!32|64)")
_DEBUG_FLAG = "Debug Info Version"


def has_debug_information(source: str | bytes) -> bool:
    """It may say so wrongly. Bitcode holds the flag's name as plain bytes."""
    return _DEBUG_FLAG in source if isinstance(source, str) else _DEBUG_FLAG.encode() in source


def emit(context: Context, unit: CompileUnit) -> bytes | None:
    if has_debug_information(source := unit.sources[0]):
        return None  # to drop that takes an edit
    module, _, _ = intake.parse(context, source)
    with module:
        module.set_target(context.triple, context.layout)
        _share_everything(module)
        context.inline_what_must_be(module)
        return build.to_object(context, module, 0)


def check(context: Context, unit: CompileUnit) -> tuple[bool, list[tuple[str, str]]]:
    """A tiered build needs edits, but this much the second worker can do for the first.

    Return whether the source is valid, and the exports whose prototype is sure to be their type.
    """
    with intake.parse(context, unit.sources[0])[0] as module:
        defined = [each for each in module.values(functions=True) if not each.is_declaration]
        typed = [(e.name, e.type.replace(" (", "(")) for e in defined if e.linkage == "external"]
        return not module.flaw(), [each for each in typed if not _MAY_BE_EXTENDED.search(each[1])]


def _share_everything(module: Module) -> None:
    for are_functions in (False, True):
        for number, value in enumerate(module.values(are_functions)):
            linkage = value.linkage
            if value.is_declaration or linkage in ("available_externally", "appending"):
                continue
            if name := sharing.private_name(value.name, linkage, are_functions, number):
                value.rename(name)
            if are_functions:
                value.relink("external", is_hidden=True)
            else:
                value.relink("weak", not sharing.is_preemptible(linkage, value.is_hidden))


def suits(prepared: Prepared) -> bool:
    """Whether `emit` gives what the prepared module would, but for the choice of instructions."""
    index = prepared.index
    entities = index.entities.values()
    cpus = {
        lexer.decoded(cpu) for line in prepared.original_attributes for cpu in _CPU.findall(line)
    }
    is_pie = "PIE\\20Level" in index.metadata
    return not (
        prepared.needs_more_than_retargeting
        or not cpus <= _PORTABLE_CPUS
        or f"!{lexer.quoted(_DEBUG_FLAG)}" in index.metadata
        # A vector's registers depend on the processor's features, and builds must agree on them.
        or any(
            each.is_function and not each.is_special and "<" in each.middle + each.after
            for each in entities
        )
        or any(each.name.startswith("llvm.coro.") for each in entities)
        or any(each.name in prepared.assembly.words for each in entities if each.is_defined)
        # No setter reaches these. Outside a PIE, LLVM gives a dso_local alias a second name.
        or any(each.kind == "ifunc" for each in entities)
        or any(
            each.is_local or (each.scope == "dso_local " and not is_pie)
            for each in prepared.aliases
        )
    )
