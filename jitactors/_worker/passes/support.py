"""Find out which of `support_code`'s routines a program needs."""

from ..._protocol.image import MERGED
from .source import Source
from .support_code import Support


def applies(source: Source) -> bool:
    return bool(source.thread_locals) or not all(each.is_defined for each in source.visible)


def run(source: Source) -> None:
    declared = {each.name for each in source.visible if not each.is_defined}
    entities = source.index.entities.values()
    own = [each.name for each in entities if each in source.thread_locals and each.is_defined]
    wanted = declared.difference(source.unit.not_builtin)
    source.support = Support.of(wanted, own, source.thread_local_size)
    if source.support.is_needed:
        source.rule_out(MERGED)
