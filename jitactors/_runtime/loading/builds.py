"""A program's list of builds, and the slots that say which of them each function runs.

The slots are the one record of which code is current, and only `Code.run` stores to them. Python
enters an export through its word in `Code.table`, which the module's stubs copy. The program's own
calls go through the words in its data, where it has any.
"""

import array
import enum
from collections.abc import Mapping, Sequence

from ..._memory.allocation import Allocation, Blocks
from ..._platform import pages
from .exports import Exports
from .symbol_table import SymbolTable

_NO_BODIES: Mapping[str, int] = {}


class Kind(enum.Enum):
    """What a build has."""

    WHOLE = enum.auto()  # every function
    COUNTING = enum.auto()  # every function, with counters
    PARTIAL = enum.auto()  # some functions: a promotion
    CONTINUING = enum.auto()  # continuations, which only frames that move up ever enter


class Build:
    """Machine code in memory. Unless it is partial, it starts with the address of each export."""

    __slots__ = ("bodies", "is_leaf", "kind", "level", "memory")

    def __init__(
        self, memory: Allocation, kind: Kind, level: int, bodies: Mapping[str, int], is_leaf: bool
    ) -> None:
        self.memory = memory
        self.kind = kind
        self.level = level
        self.is_leaf = is_leaf  # whether it refers to nothing outside itself
        self.bodies = bodies or _NO_BODIES  # the address of each function that has a slot


class Code:
    """The part of a program that can run. A build stays for as long as the program does."""

    __slots__ = ("_own_table", "builds", "exports", "level", "symbols")

    def __init__(self, symbols: SymbolTable, exports: Exports, first: Build | None) -> None:
        self.symbols = symbols
        self.exports = exports
        self.builds: tuple[Build, ...] = (first,) if first else ()  # in the order loaded
        self.level = first.level if first else 0  # the highest that any function runs at
        self._own_table: array.array[int] | None = None

    @property
    def table(self) -> int:
        """The address of the exports' slots. Until one changes, the first build's words serve."""
        if self._own_table:
            return self._own_table.buffer_info()[0]
        return self.builds[0].memory.blocks[0]

    @property
    def blocks(self) -> Blocks:
        return tuple([block for build in self.builds for block in build.memory.blocks])

    def entries(self) -> list[int]:
        """Where each export runs now."""
        return pages.load_words(self.table, len(self.exports))

    def whole_build(self, level: int) -> Build | None:
        return next((e for e in self.builds if e.kind is Kind.WHOLE and e.level == level), None)

    def tiered_builds(self) -> list[Build]:
        """The build with counters, if there is one, and then its promotions."""
        return [each for each in self.builds if each.kind in (Kind.COUNTING, Kind.PARTIAL)]

    def add(self, build: Build) -> Build:
        """Return the build to run: a caller and the background may have built the same level."""
        if build.kind is Kind.WHOLE and (known := self.whole_build(build.level)):
            return known
        self.builds += (build,)
        return build

    def run(self, builds: Sequence[Build]) -> None:
        """Point each function to the last of `builds` that has it. Threads may be calling."""
        entries, bodies = self.entries(), dict[str, int]()
        for build in builds:
            bodies.update(build.bodies)
            if build.kind is Kind.PARTIAL:
                for name in self.exports.keys() & build.bodies.keys():
                    entries[self.exports[name].number] = bodies[name]
            else:
                entries = pages.load_words(build.memory.blocks[0], len(entries))
        self.symbols.point_slots(dict(zip(self.exports, entries, strict=True)) | bodies)
        self._point_table(entries)
        self.level = max(each.level for each in builds)

    def _point_table(self, entries: list[int]) -> None:
        if self._own_table:
            pages.store_words(self.table, entries)
        elif entries != self.entries():
            self._own_table = array.array("Q", entries)
