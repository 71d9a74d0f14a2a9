"""A profiled program's counters, and which of its functions they show to be hot."""

import array
import ctypes
from collections.abc import Callable, Mapping, Sequence

from ..._memory.allocation import Allocation
from ..._platform import pages
from ..._protocol import profiles
from .. import doorbell
from .symbol_table import SymbolTable

# A function is hot once the instructions that it has run, for each that it has, are this share of
# all that the program has run at O0. So one of 100 instructions needs 0.1% of the work.
_SHARE = 7e-6
_RATIO_THAT_ALWAYS_PAYS = 100_000  # however much else has run


class LiveProfile:
    """A function is promoted at most once, so the only superseded code is the first build's."""

    def __init__(self, names: Sequence[str], symbols: SymbolTable, memory: Allocation) -> None:
        doorbell.start()
        self._names = names
        self._heat, self._counters, self._has_rung = map(symbols.extent, profiles.SYMBOLS)
        self._settled: set[int] = set()  # promoted, or given up on
        self._hot: set[int] = set()  # and not yet settled
        self._costs = [each // profiles.FIRST_RATIO for each in self._read()[1]]
        self._discounted = [0] * len(names)  # the heat that a function had when it was inlined
        self._inlined: set[str] = set()  # promoted only within their callers
        self._listener = doorbell.Listener(self._has_rung[0])
        memory.registrations += (self._listener,)

    def listen(self, notify: Callable[[], None]) -> None:
        """Have another thread call `notify` when a function has become hot."""
        self._listener.notify = notify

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
        """The hot functions; those that are hot again after being inlined; the counters."""
        hot = self.hot()
        return hot, sorted(self._inlined.intersection(hot)), ctypes.string_at(*self._counters)

    def give_up(self, hot: Mapping[str, int]) -> None:
        self._settled.update(hot.values())
        self._hot.difference_update(hot.values())

    def settle(self, hot: Mapping[str, int], bodies: Mapping[str, int]) -> None:
        """Note a promotion of `hot`. A function that has no body in it was inlined."""
        self._hot.difference_update(hot.values())
        heats, _ = self._read()
        for name, number in hot.items():
            if name in bodies:
                self._settled.add(number)
            else:
                self._inlined.add(name)
                self._discounted[number] = heats[number]
                self._ring_at(number, profiles.FIRST_RATIO * self._costs[number])
