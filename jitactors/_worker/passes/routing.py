"""Rule out the routes that would get a source wrong, or would gain nothing for it."""

from ..._errors import CompileError
from ..._protocol.image import DIRECT, MERGED, PARTITIONED, STACK_MAPS
from ..._protocol.orders import TOP_LEVEL
from ..ir import metadata, types
from ..ir.entities import Entity
from ..ir.index import Index
from .source import Source

# In instructions. Below the first, LLVM takes under two seconds at O2, and a split gains little.
# Below the second, it is cheap enough to optimise a tiered module whole.
_LEAST_TO_SPLIT, _LEAST_IF_TIERED = 10_000, 4000
_UNMERGEABLE_CLAUSES = {"section", "partition", "gc", "prologue", "personality"}
_MADE_BY_THE_LINKER = "__start_", "__stop_", "llvm_gc"


def keep_assembly_together(source: Source) -> None:
    """Keep together what assembly may define or use, since no other route would know of it."""
    assembly = source.assembly
    if not (assembly.has_code or source.index.assembly):
        return
    if source.unit.later and assembly.defines_data:
        raise CompileError(
            "the program cannot be rebuilt, so it stays as it is: "
            "its assembly defines data of its own"
        )
    source.rule_out(MERGED)
    if assembly.defines_symbols or assembly.defines_data:
        source.rule_out(PARTITIONED)
    if any(each.is_defined and each.name in assembly.words for each in source.index):
        source.rule_out(PARTITIONED, DIRECT)


def keep_one_stack_map(source: Source) -> None:
    """Give a program that reads its own stack map one object, with the records of all its code.

    If it is tiered it starts at the top level, since a collector knows of only one map.
    """
    if STACK_MAPS in source.index.entities:
        source.rule_out(MERGED, DIRECT, PARTITIONED)
        if source.unit.tiered:
            source.unit = source.unit._replace(opt=TOP_LEVEL, tiered=False)
            source.needs_passes = True


def rule_out_partitions(source: Source) -> None:
    """Keep a source whole if it is too small to gain from several workers, or cannot be cut."""
    if PARTITIONED in source.routes:
        size = sum(each.size for each in source.index.functions())
        is_small = size < (_LEAST_IF_TIERED if source.unit.tiered else _LEAST_TO_SPLIT)
        # The offsets that this intrinsic makes are symbols of one object.
        if is_small or "llvm.localescape" in source.index.entities:
            source.rule_out(PARTITIONED)


def rule_out_direct(source: Source) -> None:
    """Keep a source that has been edited from the direct route, which emits it as it came."""
    if source.index.edits:
        source.rule_out(DIRECT)


def rule_out_merging(source: Source) -> None:
    """Keep out of a merge what only a whole module can have, and what would hold the others up."""
    index = source.index
    if MERGED in source.routes and (any(map(_is_unfit, index)) or _has_metadata_of_its_own(index)):
        source.rule_out(MERGED)


def _is_unfit(entity: Entity) -> bool:
    if entity.is_special or entity.kind == "ifunc":
        # A merge leaves intrinsics for the parser to declare. It gives those it knows attributes.
        return entity.kind != "declare" or entity.group is None
    return bool(
        not _UNMERGEABLE_CLAUSES.isdisjoint(entity.after.split(" "))
        or entity.has_data_in_front
        or entity.implied  # renaming would miss a name in an attribute
        or (entity.is_variable and entity.group is not None)
        or entity.name.startswith(_MADE_BY_THE_LINKER)
        or types.has_huge_types(f" {entity.middle}{entity.after}{entity.body}")
    )


def _has_metadata_of_its_own(index: Index) -> bool:
    if not index.metadata:
        return False
    names = {name for name in metadata.names(index) if name.startswith("!llvm.")}
    return not (
        names <= {metadata.FLAGS, "!llvm.ident"}
        and all(map(metadata.is_self_contained, metadata.flags(index).values()))
    )
