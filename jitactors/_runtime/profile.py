"""A profiled program: which of its functions are hot, and the optimised code that they have."""

import array
import ctypes
from collections.abc import Callable, Mapping, Sequence

from .._memory.allocation import Allocation
from .._platform import pages
from .._protocol import profiles
from . import doorbell
from .exports import Exports
from .symbol_table import SymbolTable

_LEAST_MARKED = profiles.HOT % 2**64  # a mark rises with later calls, but never this far:
_MOST_MARKED = profiles.HOT // 2 % 2**64
_HEAT_TO_RING_AGAIN = -8000 % 2**64


class _Listener:
    """The doorbell's registration of one program."""

    def __init__(self, word: int) -> None:
        self._word = word

    def remove(self) -> None:
        doorbell.listeners.pop(self._word, None)


class Profile:
    """A function is promoted at most once, so the only superseded code is the first build's."""

    def __init__(
        self, names: Sequence[str], symbols: SymbolTable, build: Allocation, entries: list[int]
    ) -> None:
        doorbell.start()
        self._names = names
        self._symbols = symbols
        self._heat, self._counters, self._has_rung = map(symbols.extent, profiles.SYMBOLS)
        self._settled: set[int] = set()  # promoted, or given up on
        self._inlined: set[str] = set()  # promoted only within their callers
        self._table = array.array("Q", entries)
        self.promotions: list[tuple[Allocation, int, Mapping[str, int]]] = []
        build.registrations += (_Listener(self._has_rung[0]),)

    @property
    def table(self) -> int:
        return self._table.buffer_info()[0]

    def listen(self, notify: Callable[[], None]) -> None:
        """Have another thread call `notify` when a function has become hot."""
        doorbell.listeners[self._has_rung[0]] = notify

    @property
    def has_rung(self) -> bool:
        return bool(pages.load_words(self._has_rung[0], 1)[0])

    def hot(self) -> dict[str, int]:
        """The hot functions that are yet to be settled, with their numbers."""
        pages.store_word(self._has_rung[0], 0)
        heats = pages.load_words(self._heat[0], len(self._names))
        marked = [n for n, heat in enumerate(heats) if _LEAST_MARKED <= heat < _MOST_MARKED]
        return {self._names[n]: n for n in marked if n not in self._settled}

    def sample(self) -> tuple[dict[str, int], list[str], bytes]:
        """What is hot; which of those were inlined, so have other callers too; the counters."""
        hot = self.hot()
        return hot, sorted(self._inlined.intersection(hot)), ctypes.string_at(*self._counters)

    def give_up(self, hot: Mapping[str, int]) -> None:
        self._settled.update(hot.values())

    def promote(
        self,
        hot: Mapping[str, int],
        build: Allocation,
        code: int,
        bodies: Mapping[str, int],
        exports: Exports,
    ) -> None:
        """Take a build of the hot functions. The module's stubs must then follow the table."""
        self.promotions.append((build, code, bodies))
        self._symbols.point_slots(code, bodies)
        for name in exports.keys() & bodies.keys():
            self._table[exports[name].number] = code + bodies[name]
        for name, number in hot.items():
            if name in bodies:
                self._settled.add(number)
            else:
                self._inlined.add(name)
                pages.store_word(self._heat[0] + 8 * number, _HEAT_TO_RING_AGAIN)

    def point_slots(self) -> None:
        """After they have been pointed to the first build."""
        for _, code, bodies in self.promotions:
            self._symbols.point_slots(code, bodies)
