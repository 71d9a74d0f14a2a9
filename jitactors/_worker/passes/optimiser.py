"""Decide whether LLVM's own passes run, and tell them what they may assume or must keep."""

from ..._link import symbols
from ..._protocol.graphs import reached
from ..._protocol.image import DIRECT, MERGED
from ..._protocol.kernels import OPTIMISED
from ..ir import instructions, lexer, metadata, pieces, types
from ..ir.entities import Entity
from .source import Source

_OPTIMISED = f'"{OPTIMISED}"'


def skip_if_optimised(source: Source) -> None:
    """Spare LLVM's passes a source that the language has written as it should be emitted."""
    attributes = map(source.index.attributes, source.index.functions())
    if source.index.has_attribute(_OPTIMISED) and all(_OPTIMISED in each for each in attributes):
        source.needs_passes = False


def require_lowering(source: Source) -> None:
    """Have LLVM's passes run even at O0, to inline what is `alwaysinline` and split coroutines."""
    has_coroutines = any(each.startswith("llvm.coro.") for each in source.index.entities)
    source.needs_passes |= has_coroutines or source.index.has_attribute("alwaysinline")
    if has_coroutines:
        # The direct route runs only the inliner, and a merge cannot tell whose the new parts are.
        source.rule_out(DIRECT, MERGED)


def drop_debug_information(source: Source) -> None:
    """Drop debug information unless the Jit has `debug`. It would double the time of a build."""
    index = source.index
    if metadata.has_debug_information(index) or metadata.DEBUG_FLAG in metadata.flags(index):
        source.rule_out(DIRECT)  # only the verifier finds out whether it is valid
        if not source.context.debug:
            metadata.drop_debug_information(index)


def keep_implied_functions(source: Source) -> None:
    """Keep the functions that only attributes name. LLVM would drop them before it adds calls."""
    if source.unit.opt and any(each.implied for each in source.index):
        pieces.keep_implied_functions(source.index)


def mark_non_builtins(source: Source) -> None:
    """Stop LLVM from taking an import, or the program's own `exp`, for the C library's function.

    It would fold calls to such a function, and invent calls to it.
    """
    index, unit = source.index, source.unit
    if not unit.not_builtin and len(index.entities) <= 1:
        return  # a function by itself has no caller to mislead
    others = [each.name for each in index.functions() if each.is_defined] + source.supplied
    if unit.is_interposable:
        others += [each.name for each in source.visible() if each.kind == "declare"]
    if not (names := {*unit.not_builtin, *filter(symbols.is_in_c_library, others)}):
        return
    # Every function gets this list, so it must not grow with the number of imports.
    invented = sorted(e for e in names if e.isidentifier() and symbols.may_be_invented(e))
    for_callers = " ".join(f'"no-builtin-{name}"' for name in invented)
    for entity in index:
        if entity.kind == "define" and for_callers:
            index.add_attributes(entity, for_callers)
        if entity.is_function and entity.name in names:
            index.add_attributes(entity, "nobuiltin")


def make_constants(source: Source) -> None:
    """Make constants of the local variables that are never written. Sharing forbids LLVM to."""
    if source.unit.opt == 0 or source.assembly.has_code:
        return
    index = source.index
    unwritten = {each.token for each in index if _may_be_constant(each)}.difference(source.tables)
    for entity in index if unwritten else ():
        if not unwritten.isdisjoint(entity.references):
            unwritten.difference_update(lexer.GLOBAL.findall(entity.after))
        if not unwritten.isdisjoint(entity.references):
            unwritten.difference_update(_escaping(entity))
    for token in unwritten:
        index.edit(index.entities[token], kind="constant")


def _may_be_constant(entity: Entity) -> bool:
    return (
        entity.kind == "global"
        and entity.is_local
        and "externally_initialized" not in entity.middle
        and not entity.has("section")
        # An aggregate of zeros takes no room in an image, until it is a constant.
        and not (entity.is_aggregate and types.is_all_zeros(entity))
    )


def _escaping(function: Entity) -> list[str]:
    """The tokens of the globals that it uses for anything but to compute an address and load."""
    bases: dict[str, list[str]] = {}
    escaped: list[str] = []
    for each in instructions.parse(function.body):
        if each.opcode == "getelementptr" and "ptrtoint" not in each.text:
            bases[each.result] = each.values
        elif each.opcode != "load" or each.operation.startswith(("load volatile", "load atomic")):
            escaped += each.values
    return [each[1:] for each in reached(escaped, lambda e: bases.get(e, ())) if each[0] == "@"]
