"""The code half of every arena, in a list that a signal handler can read without a lock."""

import ctypes

from .._platform import cpython, fork, layouts
from .._platform.records import structure


class Range(structure(layouts.Range)):  # type: ignore[misc]
    """One entry of the list."""


first = ctypes.c_size_t()
_ranges: list[Range] = []  # never freed. One of length 0 is spare
cpython.keep_forever(first, _ranges)


def add(start: int, end: int, is_glue: bool) -> Range:
    with fork.lock:
        if (spare := next((each for each in _ranges if not each.length), None)) is None:
            _ranges.append(spare := Range(next=first.value))
            first.value = ctypes.addressof(spare)
        # The length goes last, so a signal handler sees either an empty range or the whole new one.
        spare.start, spare.is_glue, spare.length = start, is_glue, end - start
    return spare


def remove(entry: Range) -> None:
    """Make an entry spare. That is one store and takes no lock, so a finalizer may do it."""
    entry.length = 0


def find(address: int) -> Range | None:
    return next((each for each in _ranges if 0 <= address - each.start < each.length), None)
