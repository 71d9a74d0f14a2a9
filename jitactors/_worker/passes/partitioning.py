"""Keep a source whole if it is too small to gain from several workers, or cannot be cut."""

from ..._protocol.image import PARTITIONED
from .source import Source

# In instructions. Below the first, LLVM takes under two seconds at O2, and a split gains little.
# Below the second, it is cheap enough to optimise a tiered module whole.
_LEAST_TO_SPLIT, _LEAST_IF_TIERED = 10_000, 4000


def applies(source: Source) -> bool:
    if PARTITIONED not in source.routes:
        return False
    if "llvm.localescape" in source.index.entities:  # its offsets are symbols of one object
        return True
    size = sum(each.size for each in source.index.functions())
    return size < (_LEAST_IF_TIERED if source.unit.tiered else _LEAST_TO_SPLIT)


def run(source: Source) -> None:
    source.rule_out(PARTITIONED)
