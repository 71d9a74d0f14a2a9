"""A profiled program: which of its functions are hot, and the optimised code that they have."""

import array
import ctypes
from collections.abc import Callable, Mapping, Sequence

from ..._memory.allocation import Allocation
from ..._platform import pages
from ..._protocol import profiles
from .. import doorbell
from .exports import Exports
from .symbol_table import SymbolTable

# A function is hot once the instructions that it has run, for each that it has, are this share of
# all that the program has run at O0. So one of 100 instructions needs 0.1% of the work.
_SHARE = 7e-6
_RATIO_THAT_ALWAYS_PAYS = 100_000  # however much else has run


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
        self._hot: set[int] = set()  # and not yet settled
        self._costs = [each // profiles.FIRST_RATIO for each in self._read()[1]]
        self._discounted = [0] * len(names)  # the heat that a function had when it was inlined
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
        """The hot functions that are yet to be settled, with their numbers.

        One that has rung, but does too small a part of the work, is set to ring again later.
        """
        pages.store_word(self._has_rung[0], 0)
        heats, thresholds = self._read()
        ratio = min(max(sum(heats) * _SHARE, profiles.FIRST_RATIO), _RATIO_THAT_ALWAYS_PAYS)
        for number in [n for n, each in enumerate(thresholds) if each == profiles.MARKED]:
            if number not in self._settled and number not in self._hot:
                done = heats[number] - self._discounted[number]
                if done >= (needed := int(ratio * self._costs[number])):
                    self._hot.add(number)
                else:
                    self._ring_at(number, max(needed, done * 5 // 4))
        return {self._names[number]: number for number in sorted(self._hot)}

    def _read(self) -> tuple[Sequence[int], Sequence[int]]:
        """The heats and the thresholds."""
        words = array.array("q", ctypes.string_at(*self._heat))
        return words[::2], words[1::2]

    def _ring_at(self, number: int, work: int) -> None:
        pages.store_word(self._heat[0] + 16 * number + 8, self._discounted[number] + work)

    def sample(self) -> tuple[dict[str, int], list[str], bytes]:
        """What is hot; which of those were inlined, so have other callers too; the counters."""
        hot = self.hot()
        return hot, sorted(self._inlined.intersection(hot)), ctypes.string_at(*self._counters)

    def give_up(self, hot: Mapping[str, int]) -> None:
        self._settled.update(hot.values())
        self._hot.difference_update(hot.values())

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
        self._hot.difference_update(hot.values())
        heats, _ = self._read()
        for name, number in hot.items():
            if name in bodies:
                self._settled.add(number)
            else:
                self._inlined.add(name)
                self._discounted[number] = heats[number]
                self._ring_at(number, profiles.FIRST_RATIO * self._costs[number])

    def point_slots(self) -> None:
        """After they have been pointed to the first build."""
        for _, code, bodies in self.promotions:
            self._symbols.point_slots(code, bodies)
