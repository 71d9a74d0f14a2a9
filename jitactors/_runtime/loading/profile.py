"""A tiered program's profile, and what it shows: the hot functions, and the looping frames."""

import array
import ctypes
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from ..._memory.allocation import Allocation
from ..._platform import pages
from ..._protocol import profiles, tiering
from ..._protocol.orders import Interface
from ..._protocol.profiles import AGE, HEAT, LOOP, MARKED, THRESHOLD, Sample
from .. import doorbell
from .symbol_table import SymbolTable


class LiveProfile:
    """Reads a running program's counters, and decides what to build.

    Functions go by their numbers. One that rings the doorbell stays silent until it is armed again.
    """

    def __init__(self, interface: Interface, symbols: SymbolTable, memory: Allocation) -> None:
        doorbell.start()
        self.is_small = interface.is_small
        self._earlier_heat = 0  # that of the run whose promotions it started with
        self._names, self._sizes = list(interface.profiled), list(interface.profiled.values())
        self._extent = symbols.extent(interface.profile)
        self.words = pages.words_at(self._extent[0])
        self._hot = set(range(len(self._names)) if self.is_small else ())  # and not yet built
        self._promoted: set[int] = set()
        self._settled: set[int] = set()  # those, and any that were given up on
        self._inlined: dict[int, int] = {}  # promoted only within their callers, at this heat
        self._looping: dict[int, int] = {}  # the age of a frame that was seen in a loop
        self._has_learnt_targets = False
        self._tried: set[int] = set()  # loops
        for number in range(len(self._names)):
            self._arm(number, MARKED if self.is_small else self._first_threshold(number))
        self._listener = doorbell.Listener(self._extent[0])
        memory.registrations += (self._listener,)

    def listen(self, notify: Callable[[], None]) -> None:
        """Have another thread call `notify` when a function rings."""
        self._listener.notify = notify

    @property
    def needs_review(self) -> bool:
        return bool(self._hot or self.words[profiles.HAS_RUNG])

    def retire(self) -> None:
        self.words[profiles.IS_RETIRED] = 1

    def _column(self, field: int) -> "array.array[int]":
        """Return one field of every function's record."""
        records = ctypes.string_at(self._extent[0], 8 * profiles.record(len(self._names)))
        return array.array("q", records)[profiles.record(0) + field :: profiles.RECORD_SIZE]

    def _get(self, number: int, field: int) -> int:
        return int(self.words[profiles.record(number) + field])

    def _arm(self, number: int, heat: int) -> None:
        """Have a function ring once it has this heat."""
        self.words[profiles.record(number) + THRESHOLD] = heat

    def _first_threshold(self, number: int) -> int:
        return tiering.FIRST_RATIO * tiering.cost(self._sizes[number])

    def _patience(self, number: int) -> int:
        return tiering.patience(self._sizes[number])

    # What to build

    def review(self) -> bool:
        """Weigh each function that has rung. Return whether anything may be worth building."""
        self.words[profiles.HAS_RUNG] = 0
        if self.words[profiles.HAS_NEW_TARGETS] and not self._has_learnt_targets:
            self._has_learnt_targets, self._hot = True, set(range(len(self._names)))
            self._inlined.clear()
        heats = self._column(HEAT)
        total = sum(heats) + self._earlier_heat
        ratio = max(total * tiering.SHARE_OF_ALL_HEAT, tiering.FIRST_RATIO)
        ratio = min(ratio, tiering.RATIO_THAT_ALWAYS_PAYS)
        for number in [n for n, each in enumerate(self._column(THRESHOLD)) if each == MARKED]:
            if number not in self._settled and number not in self._hot:
                self._weigh(number, heats[number], ratio)
            if self._get(number, AGE):
                self._note_loop(number, heats[number])
        if self._hot:
            self._hot.update(self._warm(heats, ratio))
        return bool(self._hot or self._looping)

    def _warm(self, heats: Sequence[int], ratio: float) -> list[int]:
        """Return the functions that are nearly hot, to promote in the same build."""
        return [
            number
            for number, heat in enumerate(heats)
            if heat * tiering.HEAD_START >= ratio * tiering.cost(self._sizes[number])
            and not (number in self._settled or number in self._inlined)
        ]

    def _weigh(self, number: int, heat: int, ratio: float) -> None:
        """Mark a function as hot if it does enough of the work, or else arm it to ring later."""
        before = self._inlined.get(number, 0)
        done, needed = heat - before, int(ratio * tiering.cost(self._sizes[number]))
        if done >= needed:
            self._hot.add(number)
        else:
            self._arm(number, before + max(needed, done * 5 // 4))

    def _note_loop(self, number: int, heat: int) -> None:
        """Note an old frame, and clear the age so that a sample shows whether it still loops."""
        age, patience = self._get(number, AGE), self._patience(number)
        self.words[profiles.record(number) + AGE] = 0
        # If one frame has made the function hot, that frame needs the code more than later calls.
        is_the_cause = number in self._hot and age >= max(heat // 2, patience // 8)
        if age >= patience or is_the_cause:
            self._looping[number] = age
        self._arm(number, min(self._get(number, THRESHOLD), heat + patience // 4))

    @property
    def has_old_frames(self) -> bool:
        """Whether any frame had looped for long at the last review."""
        return bool(self._looping)

    def sample(self, addresses: dict[int, str]) -> Sample:
        """Return what to build. Ask a moment after a review, so looping frames report again."""
        looping, self._looping = self._looping, {}
        loops = {n: self._get(n, LOOP) for n, age in looping.items() if self._get(n, AGE) >= age}
        loops = {number: loop for number, loop in loops.items() if loop not in self._tried}
        self._tried.update(loops.values())
        # A large function's continuation should not wait for a second copy of it.
        hot = sorted(self._hot.difference(() if self.is_small else loops))
        return Sample(
            [self._names[number] for number in hot],
            [self._names[number] for number in hot if number in self._inlined],
            {self._names[number]: loop for number, loop in loops.items()},
            [self._names[number] for number in loops if number not in self._promoted],
            sum(self._column(HEAT)),
            ctypes.string_at(*self._extent),
            addresses,
            watches=self.is_small and not self._has_learnt_targets,
        )

    # What was built

    def _numbers(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [number for number, name in enumerate(self._names) if name in wanted]

    def settle(self, asked: Iterable[str], built: Collection[str]) -> None:
        """Note a promotion. What was asked for and not built has been inlined into its callers."""
        for number in self._numbers([*asked, *built]):
            self._hot.discard(number)
            heat = self._get(number, HEAT)
            if self._names[number] in built:
                self._promoted.add(number)
                self._settled.add(number)
                self._arm(number, heat + self._patience(number) // 4)  # for a frame that loops on
            else:
                self._inlined[number] = heat
                self._arm(number, heat + self._first_threshold(number))

    def give_up(self) -> None:
        """Never try again what was hot when a build failed."""
        self._settled |= self._hot
        self._hot, self._looping = set(), {}

    def resume(self, heat: int, built: Collection[str]) -> None:
        """Note a promotion from an earlier run, in which the program had this heat."""
        self._earlier_heat = heat
        self.settle([self._names[number] for number in self._hot], built)

    def move_up(self, continuations: Mapping[int, int]) -> None:
        """Give each of these loops the address of its continuation."""
        for loop, address in continuations.items():
            self.words[loop + profiles.CONTINUATION] = address
            # So that an outer loop need not make a period of turns. If this is lost, it makes them.
            self.words[loop + profiles.TURNS] = profiles.PERIOD
        self._tried.update(continuations)
