"""What the cache keeps of a tiered unit's earlier runs: its promotions, and the fullest profile.

Promotions reach each other only through slots. So any of them is right without the others, and two
processes that overwrite each other's entry lose only some speed.
"""

import zlib
from typing import Any

from .._protocol.orders import Compiled, CompileUnit
from .._protocol.profiles import Sample
from .cache import Cache

PROMOTIONS, _PROFILE = "promotions", "profile"


def recall(cache: Cache, unit: CompileUnit) -> tuple[int, list[Any]]:
    """The heat that the program had, and its packed promotions, oldest first."""
    promotions = cache.get(cache.key(unit, PROMOTIONS)) or []
    heat, *_ = (promotions and cache.get(cache.key(unit, _PROFILE))) or (0,)
    return heat, promotions


def add_promotion(cache: Cache, key: str, packed: Any) -> None:
    """Each one that is kept has a function that no later one has, which bounds their number."""
    kept, covered = [packed], set(_functions(packed))
    for each in reversed(cache.get(key) or []):
        if not covered.issuperset(_functions(each)):
            kept.append(each)
            covered.update(_functions(each))
    cache.put(key, kept[::-1])


def _functions(packed: Any) -> list[str]:
    return list(Compiled.unpack(packed).image.bodies)


def exchange_profile(cache: Cache, unit: CompileUnit, sample: Sample) -> list[tuple[bytes, Any]]:
    """Store a sample if it is the fullest. Otherwise return the words and addresses of that one."""
    key = cache.key(unit, _PROFILE)
    if (stored := cache.get(key)) and stored[0] > sample.heat:
        return [(zlib.decompress(stored[1]), stored[2])]
    cache.put(key, (sample.heat, zlib.compress(sample.words, 1), sample.addresses))
    return []
