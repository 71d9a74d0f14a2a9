"""One build of a program, once it is in memory."""

import enum
from collections.abc import Mapping

import attrs

from ..._memory.allocation import Allocation

NO_BODIES: Mapping[str, int] = {}  # shared, to keep a module small


class BuildKind(enum.Enum):
    """Which functions a build has."""

    WHOLE = enum.auto()  # every function
    COUNTING = enum.auto()  # every function, with counters
    PARTIAL = enum.auto()  # some functions: a promotion
    CONTINUING = enum.auto()  # continuations, which only frames that move up ever enter


@attrs.define(eq=False, weakref_slot=False)
class LoadedBuild:
    """Machine code in memory. Unless it is partial, it starts with the address of each export."""

    memory: Allocation
    kind: BuildKind
    level: int
    bodies: Mapping[str, int]  # the address of each function that has a slot
    is_leaf: bool  # whether it refers to nothing outside itself
