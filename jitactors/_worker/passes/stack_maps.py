"""A program that reads its own stack map needs one object, which has the records of all its code.

If it is tiered it starts at the top level, since a collector knows of only one map.
"""

from ..._protocol.image import DIRECT, MERGED, PARTITIONED, STACK_MAPS
from ..._protocol.orders import TOP_LEVEL
from .source import Source


def applies(source: Source) -> bool:
    return STACK_MAPS in source.index.entities


def run(source: Source) -> None:
    source.rule_out(MERGED, DIRECT, PARTITIONED)
    source.visible = [each for each in source.visible if each.is_defined or each.name != STACK_MAPS]
    if source.unit.tiered:
        source.unit = source.unit._replace(opt=TOP_LEVEL, tiered=False)
        source.needs_passes = True
