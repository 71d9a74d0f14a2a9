"""What is declared may be over 2 GiB away, whatever the IR says. What is defined never is."""

from ..._platform.host import HOST
from ..ir import lexer, metadata
from ..ir.entities import Entity
from .source import Source


def applies(source: Source) -> bool:
    entities = source.index.entities.values()
    return any(_is_said_to_be_near(e) or e.has("code_model") for e in entities) or (
        _has_a_far_stack_guard(source)
    )


def run(source: Source) -> None:
    index = source.index
    for entity in index.entities.values():
        if _is_said_to_be_near(entity) and entity.name not in source.support.functions:
            index.edit(entity, scope="")
        if entity.is_variable and entity.has("code_model"):
            kept = [e for e in lexer.split(entity.after, ",") if not e.startswith("code_model ")]
            index.edit(entity, after=", ".join(kept))
    if _has_a_far_stack_guard(source):  # LLVM consults this flag when it declares the guard
        metadata.set_flag(index, 7, "direct-access-external-data", "i32 0")


def _is_said_to_be_near(entity: Entity) -> bool:
    return bool(entity.scope) and not entity.is_defined


def _has_a_far_stack_guard(source: Source) -> bool:
    protectors = "ssp", "sspstrong", "sspreq"
    return HOST.has_global_stack_guard and any(map(source.index.has_attribute, protectors))
