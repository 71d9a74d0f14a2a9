"""The one way to redirect a call: a *stub* is a fixed address that jumps through a writable *slot*.

    caller -> stub -> slot -> target
                      slot -> detour -> one thread's own target, or all the others' target

A module has a stub for each export, and a namespace for each entry. Code that takes the address of
its own function gets that stub too. But the constructors of a new program run before the slot leads
to it, and the destructors of a retired program afterwards, and both must reach their own code. So
the slot then leads to a *detour*, which asks which thread is calling.

Threads may be calling during any change. Each is one aligned store, made after all that it leads to
is ready, so a call takes either the old way or the new.
"""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._link.code_map import PLAIN_TRAILER
from ..._memory.allocation import Allocation, Blocks, Need
from ..._platform import pages
from ..._platform.host import HOST
from ..._protocol.image import round_up
from .loader import Contents

_ROWS_AT_ONCE = 500  # between the pauses of a load
_DETOUR_SIZE = len(HOST.detour(0, 0, 0, 0))  # a function that reads the thread pointer follows
_DETOUR_STRIDE = round_up(_DETOUR_SIZE + len(HOST.thread_pointer), 4)
_NO_DETOURS: dict[int, "Detour"] = {}  # shared, to keep a module small


class Rows(NamedTuple):
    """Stubs or detours to load: a block of code with rows of one size, and a block of words."""

    length: int
    stride: int
    alignment: int
    words: int  # for each row
    code: Callable[[int, int, int], bytes]  # given a row's number, its address and the words'

    def needs(self) -> list[Need]:
        code = True, self.length * self.stride + len(PLAIN_TRAILER), self.alignment
        return [code, (False, 8 * self.words * self.length, 8)]

    def contents(self, blocks: Blocks) -> Contents:
        (start, words), stride = blocks, self.stride
        for first in range(0, self.length, _ROWS_AT_ONCE):
            if first:
                yield None
            numbers = range(first, min(self.length, first + _ROWS_AT_ONCE))
            rows = [self.code(n, start + n * stride, words).ljust(stride, b"\0") for n in numbers]
            yield start + first * stride, b"".join(rows) + PLAIN_TRAILER


def stub_code(number: int, address: int, slots: int) -> bytes:
    return HOST.jump_through(slots + 8 * number, address)


def stub_rows(count: int, alignment: int) -> Rows:
    return Rows(count, round_up(len(HOST.stub.code), alignment), alignment, 1, stub_code)


def detour_rows(count: int) -> Rows:
    def code(number: int, address: int, words: int) -> bytes:
        return HOST.detour(address, *_detour_words(words, number)) + HOST.thread_pointer

    return Rows(count, _DETOUR_STRIDE, 4, 3, code)


def _detour_words(words: int, number: int) -> range:
    """Return the addresses of a detour's thread pointer, that thread's target, and the others'."""
    return range(words + 24 * number, words + 24 * (number + 1), 8)


class Detour:
    """One row of written `detour_rows`."""

    def __init__(self, memory: Allocation, number: int) -> None:
        self.memory = memory
        self.address = memory.blocks[0] + number * _DETOUR_STRIDE
        self._thread, self._own, self.others = _detour_words(memory.blocks[1], number)
        self._lock = threading.Lock()  # it serves one thread at a time

    @contextlib.contextmanager
    def leading_this_thread_to(self, target: int) -> Iterator[None]:
        read_thread_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t)(self.address + _DETOUR_SIZE)
        with self._lock:
            pages.store_word(self._own, target)
            pages.store_word(self._thread, read_thread_pointer())
            try:
                yield
            finally:
                pages.store_word(self._thread, 0)


@contextlib.contextmanager
def taking(detours: Mapping[Detour, int], targets: Sequence[int]) -> Iterator[None]:
    """During the block, each detour leads this thread to the target that has its number."""
    with contextlib.ExitStack() as stack:
        for detour, number in detours.items():
            stack.enter_context(detour.leading_this_thread_to(targets[number]))
        yield


class Stubs:
    """A block of stubs, numbered from `first` up to `count`, with their slots and any detours.

    Exports that a replacement adds get a further block, which goes on from the `earlier` one.
    """

    __slots__ = ("_detours", "_earlier", "_memory", "_stride", "count", "first")

    def __init__(self, memory: Allocation, rows: Rows, earlier: "Stubs | None" = None) -> None:
        self._memory = memory
        self._stride = rows.stride
        self._earlier = earlier
        self._detours = _NO_DETOURS
        self.first: int = earlier.count if earlier else 0
        self.count: int = self.first + rows.length

    # This block

    def slot(self, number: int) -> int:
        return self._memory.blocks[1] + 8 * (number - self.first)

    def detour(self, number: int) -> Detour | None:
        return self._detours.get(number)

    def target(self, number: int) -> int:
        """Return where a stub leads the threads that take no detour."""
        detour = self.detour(number)
        return pages.load_words(detour.others if detour else self.slot(number), 1)[0]

    def point(self, first: int, targets: Sequence[int]) -> None:
        """Lead the stubs from number `first` on to these targets."""
        if self._detours:
            targets = list(targets)
            for index, target in enumerate(targets):
                if detour := self.detour(first + index):
                    pages.store_word(detour.others, target)
                    targets[index] = detour.address
        pages.store_words(self.slot(first), targets)

    def set_detour(self, number: int, detour: Detour | None) -> None:
        """Give a stub this detour or none. Calls in flight may still need the one that it had."""
        target = self.target(number)
        self._detours = self._detours or {}
        if detour:
            self._detours[number] = detour
        else:
            del self._detours[number]
        self.point(number, [target])

    # With the earlier blocks

    def _blocks(self) -> Iterator["Stubs"]:
        block: Stubs | None = self
        while block:
            yield block
            block = block._earlier

    @property
    def size(self) -> int:
        """The bytes of the stubs, slots and detours."""
        detours = {each.memory for each in self.detours()}
        return sum(each.size for each in (*detours, *[e._memory for e in self._blocks()]))

    def address(self, number: int) -> int:
        block = next(each for each in self._blocks() if number >= each.first)
        return block._memory.blocks[0] + (number - block.first) * block._stride

    def point_all(self, targets: Sequence[int]) -> None:
        for block in self._blocks():
            block.point(block.first, targets[block.first : block.count])

    def detours(self) -> dict[Detour, int]:
        """Return each with its stub's number. Any thread may ask, so this reads copies."""
        return {e: n for block in self._blocks() for n, e in block._detours.copy().items()}

    def without_detours(self) -> list[tuple["Stubs", int]]:
        """Return the block and the number of each stub that has no detour."""
        stubs = ((block, n) for block in self._blocks() for n in range(block.first, block.count))
        return [(block, number) for block, number in stubs if not block.detour(number)]
