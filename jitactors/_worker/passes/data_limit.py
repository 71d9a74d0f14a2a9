"""Refuse data past `memory_limit` before LLVM spends minutes and gigabytes on writing it out."""

from ..._errors import MemoryLimitError
from ..ir import types
from ..ir.entities import Entity
from .source import Source

_FILLS = "zeroinitializer", "undef", "poison", "splat ("


def applies(source: Source) -> bool:
    """Data whose every item is spelt out is no larger than its source, so takes no time."""
    entities = source.index.entities.values()
    return any(
        _is_aggregate(each) and any(map(each.after.__contains__, _FILLS)) for each in entities
    )


def run(source: Source) -> None:
    layout, limit = types.layout(source.index), source.context.image_limit
    aggregates = filter(_is_aggregate, source.index.entities.values())
    size = sum(layout.of(each.value_type)[0] for each in aggregates if _is_written_out(each))
    if size > limit:
        raise MemoryLimitError(f"the module needs over {size} bytes, and memory_limit is {limit}")


def _is_aggregate(entity: Entity) -> bool:
    return entity.is_variable and entity.is_defined and entity.after[0] in "[{<%"


def _is_written_out(variable: Entity) -> bool:
    """Plain zeros take no room in an image. The allocator counts those."""
    is_plain = variable.kind == "global" and not variable.has("section")
    return not (is_plain and types.is_all_zeros(variable))
