"""Make constants of the local variables that are never written. Sharing forbids LLVM to."""

from collections.abc import Iterator

from ..ir import instructions, lexer, types
from ..ir.entities import Entity
from ..ir.flow import reached
from .source import Source


def applies(source: Source) -> bool:
    return source.unit.opt > 0 and not source.assembly.has_code and any(_candidates(source))


def run(source: Source) -> None:
    index, unwritten = source.index, {each.token for each in _candidates(source)}
    for entity in index.entities.values():
        if not unwritten.isdisjoint(entity.references):
            unwritten.difference_update(lexer.GLOBAL.findall(entity.after))
        if not unwritten.isdisjoint(entity.references):
            unwritten.difference_update(_escaping(entity))
    for token in unwritten:
        index.edit(index.entities[token], kind="constant")


def _candidates(source: Source) -> Iterator[Entity]:
    return (
        each
        for each in source.index.entities.values()
        if each.kind == "global"
        and each.is_local
        and each.token not in source.tables
        and "externally_initialized" not in each.middle
        and not each.has("section")
        # An aggregate of zeros takes no room in an image, until it is a constant.
        and not (each.after[0] in "[{<%" and types.is_all_zeros(each))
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
