"""A module's stubs: one fixed address for each export, which jumps through a writable slot.

A program that takes the address of its own export gets that stub too. But the constructors of a
replacement run before the swap, and the destructors of a retired program after it, and both must
call their own code. For those the slots lead to *detours*, which ask which thread is calling.
"""

import contextlib
import ctypes
import threading
from collections.abc import Iterator, Sequence

from ..._link.code_map import PLAIN_TRAILER
from ..._memory.allocation import Allocation, Need
from ..._platform import pages
from ..._platform.host import HOST
from ..._protocol.image import round_up
from .loader import Contents

_STUBS_AT_ONCE = 500


class Detours:
    """A block of detours. Its data: a thread pointer, that thread's table, and all others'."""

    def __init__(self, memory: Allocation, count: int) -> None:
        self._memory = memory
        self._code, self._thread = memory.blocks
        self._count = count
        self._lock = threading.Lock()
        self.table = self._thread + 8 + 8 * count

    @staticmethod
    def needs(count: int) -> list[Need]:
        code = count * HOST.detour_size + len(HOST.thread_pointer + PLAIN_TRAILER)
        return [(True, code, 4), (False, 8 + 16 * count, 8)]

    @staticmethod
    def contents(blocks: Sequence[int], count: int) -> Contents:
        code, thread = blocks
        detours = (
            HOST.detour(code + n * HOST.detour_size, thread, own, own + 8 * count)
            for n, own in enumerate(range(thread + 8, thread + 8 + 8 * count, 8))
        )
        yield code, b"".join(detours) + HOST.thread_pointer + PLAIN_TRAILER

    def entries(self) -> list[int]:
        return [self._code + number * HOST.detour_size for number in range(self._count)]

    @contextlib.contextmanager
    def taken_to(self, entries: Sequence[int]) -> Iterator[None]:
        thread_pointer = self._code + self._count * HOST.detour_size
        with self._lock:
            pages.store_words(self._thread + 8, entries[: self._count])
            pages.store_word(self._thread, ctypes.PYFUNCTYPE(ctypes.c_size_t)(thread_pointer)())
            try:
                yield
            finally:
                pages.store_word(self._thread, 0)


class Stubs:
    """One block of export stubs. Exports that a replacement adds get a further block."""

    __slots__ = ("_detours", "_earlier", "_memory", "_stride", "count")

    def __init__(self, memory: Allocation, earlier: "Stubs | None", count: int, align: int) -> None:
        self._memory = memory  # the stubs, and their slots
        self._earlier = earlier
        self._stride = stride(align)
        self._detours: Detours | None = None
        self.count = count  # with the stubs of the earlier blocks

    @property
    def _first(self) -> int:
        return self._earlier.count if self._earlier else 0

    def _blocks(self) -> Iterator["Stubs"]:
        block: Stubs | None = self
        while block:
            yield block
            block = block._earlier

    @property
    def size(self) -> int:
        """In bytes, with the earlier blocks and any detours."""
        return sum(
            e._memory.size + (e._detours._memory.size if e._detours else 0) for e in self._blocks()
        )

    def address(self, number: int) -> int:
        block = next(each for each in self._blocks() if number >= each._first)
        return block._memory.blocks[0] + (number - block._first) * block._stride

    @property
    def slots(self) -> int:
        """The address of this block's slots."""
        return self._memory.blocks[1]

    def point_to(self, entries: Sequence[int]) -> None:
        """Store to every slot. Threads may be calling meanwhile."""
        for block in self._blocks():
            block.point_block_to(entries)

    def point_block_to(self, entries: Sequence[int]) -> None:
        table = self._detours.table if self._detours else self._memory.blocks[1]
        pages.store_words(table, entries[self._first : self.count])

    def without_detours(self) -> list["Stubs"]:
        return [block for block in self._blocks() if block._detours is None]

    def detour_needs(self) -> list[Need]:
        return Detours.needs(self.count - self._first)

    def detour_contents(self, blocks: Sequence[int]) -> Contents:
        return Detours.contents(blocks, self.count - self._first)

    def add_detours(self, memory: Allocation) -> None:
        slots, count = self._memory.blocks[1], self.count - self._first
        self._detours = detours = Detours(memory, count)
        pages.store_words(detours.table, pages.load_words(slots, count))
        pages.store_words(slots, detours.entries())

    @contextlib.contextmanager
    def leading_this_thread_to(self, entries: Sequence[int]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for block in self._blocks():
                if block._detours:
                    stack.enter_context(block._detours.taken_to(entries[block._first :]))
            yield


def stride(alignment: int) -> int:
    return round_up(len(HOST.stub.code), alignment)


def needs(count: int, alignment: int) -> list[Need]:
    return [
        (True, count * stride(alignment) + len(PLAIN_TRAILER), alignment),
        (False, 8 * count, 8),
    ]


def contents(blocks: Sequence[int], count: int, alignment: int) -> Contents:
    """One block of stubs, with a pause after each batch but the last."""
    (code, slots), step = blocks, stride(alignment)
    for first in range(0, count, _STUBS_AT_ONCE):
        if first:
            yield None
        batch = [
            HOST.jump_through(slots + 8 * number, code + number * step).ljust(step, b"\0")
            for number in range(first, min(count, first + _STUBS_AT_ONCE))
        ]
        yield code + first * step, b"".join(batch) + PLAIN_TRAILER
