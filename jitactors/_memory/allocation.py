"""Blocks of an arena in other hands: first in flight, while they are written, and then final."""

from collections.abc import Callable, Sequence
from typing import Protocol

from .._platform import cpython, pages

Need = tuple[bool, int, int]  # whether it is code; size; alignment
Blocks = tuple[int, ...]  # their addresses


class Registration(Protocol):
    """An entry about some code in a list of the process's, such as the unwinder's."""

    def remove(self) -> None: ...


class Allocation:
    """Blocks that are freed together, after their registrations, once nothing refers to this.

    Each allocator has a subclass, whose instances go back to it when they are dropped.
    """

    __slots__ = ("blocks", "registrations", "size")

    def __init__(self, blocks: Blocks, size: int) -> None:
        self.blocks = blocks
        self.size = size  # in bytes, as they count towards the limit
        self.registrations: tuple[Registration, ...] = ()
        cpython.hide_from_collector(self)


class InFlightAllocation:
    """The right to write some blocks, and no others. Unless it is finalized, they are freed."""

    __slots__ = ("_allocations", "_needs", "_write_code", "blocks", "checkpoint")

    def __init__(
        self,
        allocations: list[Allocation],
        needs: Sequence[Sequence[Need]],
        write_code: Callable[[int, bytes], None],
        checkpoint: int,
    ) -> None:
        self.checkpoint = checkpoint  # the address of the arena's word
        self._allocations = allocations
        self._needs = needs
        self._write_code = write_code
        self.blocks = [each.blocks for each in allocations]

    def write(self, address: int, contents: bytes) -> None:
        """Store bytes within one of the blocks. Any thread may run code once this returns."""
        for blocks, needs in zip(self.blocks, self._needs, strict=True):
            for start, (is_code, size, _) in zip(blocks, needs, strict=True):
                if start <= address <= start + size - len(contents):
                    (self._write_code if is_code else pages.write_data)(address, contents)
                    return
        raise ValueError(f"{len(contents)} bytes at {address:#x} are outside this allocation")

    def finalize(self) -> list[Allocation]:
        """Give up the right to write. To drop the result frees the blocks."""
        allocations, self._allocations = self._allocations, []
        self.blocks, self._needs = [], ()
        return allocations
