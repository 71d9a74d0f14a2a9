"""What a program keeps of a namespace that it was linked against."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .stubs import Detours


class Linkage(NamedTuple):
    """What a namespace gives a program that links against it."""

    addresses: Mapping[str, int]  # of the functions and variables that it needs
    slots: Mapping[str, int]  # of those functions that can only ever be members'
    exports: Mapping[str, int]  # the address that the namespace gives each of its own functions
    kept: object


class Preview(NamedTuple):
    """A member's constructors run before it joins, and must still reach its own functions."""

    detours: Detours | None  # for the names that others can reach already
    detoured: Sequence[int]  # the export number of each
    kept: object

    @contextlib.contextmanager
    def leading_this_thread_to(self, entries: Sequence[int]) -> Iterator[None]:
        own = [entries[number] for number in self.detoured]
        with self.detours.taken_to(own) if self.detours else contextlib.nullcontext():
            yield
