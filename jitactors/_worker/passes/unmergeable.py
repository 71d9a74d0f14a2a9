"""Keep out of a merge what only a whole module can have, and what would hold the others up."""

from ..._protocol.image import MERGED
from ..ir import metadata, types
from ..ir.entities import Entity
from ..ir.index import Index
from .source import Source

_CLAUSES = {"section", "partition", "gc", "prologue", "personality"}
_MADE_BY_THE_LINKER = "__start_", "__stop_", "llvm_gc"


def applies(source: Source) -> bool:
    index = source.index
    return MERGED in source.routes and (
        any(map(_is_unfit, index.entities.values())) or _has_metadata_of_its_own(index)
    )


def run(source: Source) -> None:
    source.rule_out(MERGED)


def _is_unfit(entity: Entity) -> bool:
    if entity.is_special or entity.kind == "ifunc":
        # A merge leaves intrinsics for the parser to declare. It gives those it knows attributes.
        return entity.kind != "declare" or entity.group is None
    return bool(
        not _CLAUSES.isdisjoint(entity.after.split(" "))
        or entity.has_data_in_front
        or entity.implied  # renaming would miss a name in an attribute
        or (entity.is_variable and entity.group is not None)
        or entity.name.startswith(_MADE_BY_THE_LINKER)
        or types.has_huge_types(f" {entity.middle}{entity.after}{entity.body}")
    )


def _has_metadata_of_its_own(index: Index) -> bool:
    if not index.metadata:
        return False
    names = {name for name in metadata.named(index) if name.startswith("!llvm.")}
    return not (
        names <= {metadata.FLAGS, "!llvm.ident"}
        and all(map(metadata.is_self_contained, metadata.flags(index).values()))
    )
