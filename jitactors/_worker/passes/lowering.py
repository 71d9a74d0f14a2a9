"""Even at O0, LLVM's own passes must inline what is `alwaysinline`, and split coroutines."""

from ..._protocol.image import DIRECT, MERGED
from .source import Source


def applies(source: Source) -> bool:
    return source.index.has_attribute("alwaysinline") or _has_coroutines(source)


def run(source: Source) -> None:
    source.needs_passes = True
    if _has_coroutines(source):
        # The direct route runs only the inliner, and a merge cannot tell whose the new parts are.
        source.rule_out(DIRECT, MERGED)


def _has_coroutines(source: Source) -> bool:
    return any(each.startswith("llvm.coro.") for each in source.index.entities)
