"""The routines that generated code calls though its source does not, and that keep no state.

A guard may leave one at any instruction, so a fault in it is a Trap at every level.
"""

import bisect
import ctypes
from collections.abc import Callable, Iterator

from ..._link import call_frames, symbols
from ..._platform import cpython, libraries
from ..._platform.layouts import Range
from ..._platform.records import structure

# What LLVM makes of loops, comparisons and intrinsics.
_OF_MEMORY = "memset", "memcpy", "memmove", "memcmp", "bcmp", "memchr", "strlen", "wcslen"
_MOST_VARIANTS = 4  # on each side
# LLVM calls the atomics only for an x86 baseline, and on a real processor they take no lock.
_ATOMICS = "load store exchange compare_exchange fetch_add fetch_sub fetch_and fetch_or fetch_xor"
_SINGLE = "pthread_getspecific", *[f"__atomic_{e}_16" for e in (*_ATOMICS.split(), "fetch_nand")]
# glibc has these in libc as well as libm, and a name resolves to whichever was loaded first.
_IN_BOTH = [
    e + kind for e in ("frexp", "modf", "ldexp", "scalbn", "copysign") for kind in ("", *"fl")
]
_MATHEMATICS = {"libm.so.6": "fmod", "libmvec.so.1": "_ZGVbN2v_sin _ZGVnN2v_sin"}
_UNWINDER = "_Unwind_GetGR", "_Unwind_GetCFA", "_Unwind_RaiseException", "_Unwind_Find_FDE"

_ranges: list[object] = []  # of a list that signal handlers read
cpython.keep_forever(_ranges)


def add(start: int, end: int) -> None:
    """Under `fork.lock`."""
    _ranges.append(entry := structure(Range)(cpython.shared.stateless_ranges, start, end - start))
    cpython.shared.stateless_ranges = ctypes.addressof(entry)


class _Library:
    """A library's functions, in the order of their addresses, from its .eh_frame_hdr."""

    def __init__(self, index: int) -> None:
        count = ctypes.c_uint32.from_address(index + 8).value
        self._index = index
        self._pairs = memoryview(ctypes.string_at(index + 12, 8 * count)).cast("i")
        self.count = count

    def number_at(self, address: int) -> int:
        return bisect.bisect_right(self._pairs[::2], address - self._index) - 1

    def start(self, number: int) -> int:
        return self._index + self._pairs[2 * number]

    def end(self, number: int) -> int:
        return self.start(number) + int.from_bytes(self._record(number)[12:16], "little")

    def is_frameless(self, number: int) -> bool:
        return 0 <= number < self.count and call_frames.is_trivial(self._record(number))

    def _record(self, number: int) -> bytes:
        address = self._index + self._pairs[2 * number + 1]
        return ctypes.string_at(address, 4 + ctypes.c_uint32.from_address(address).value)


def add_libraries(unwind_index: Callable[[int], int]) -> None:
    """`unwind_index` gives the .eh_frame_hdr of the library at an address, or 0."""
    for address, extent in _wanted():
        if address and (index := unwind_index(address)):
            library = _Library(index)
            low, high = extent(library, library.number_at(address))
            add(library.start(low), library.end(high))


def _wanted() -> Iterator[tuple[int, Callable[[_Library, int], tuple[int, int]]]]:
    """An address, and how to get from its function to the first and last that count."""
    for name in _OF_MEMORY:
        yield symbols.find(name), _with_variants
    for name in (*_SINGLE, *_IN_BOTH):
        yield symbols.find(name), lambda _, number: (number, number)
    for file, names in _MATHEMATICS.items():
        yield _lowest(file, *names.split()), lambda library, _: (0, library.count - 1)
    # libgcc's arithmetic comes before its unwinder, which takes locks.
    yield _lowest("libgcc_s.so.1", *_UNWINDER), lambda _, number: (0, number - 1)


def _with_variants(library: _Library, number: int) -> tuple[int, int]:
    """glibc's variants of a routine lie side by side, have no frames, and jump into each other."""
    low = high = number
    for _ in range(_MOST_VARIANTS):
        low -= library.is_frameless(low - 1)
        high += library.is_frameless(high + 1)
    return low, high


def _lowest(file: str, *names: str) -> int:
    try:
        handle = libraries.open_library(file)
    except OSError:  # then generated code cannot call it either
        return 0
    return min(filter(None, [libraries.find_symbol(handle, name) for name in names]), default=0)
