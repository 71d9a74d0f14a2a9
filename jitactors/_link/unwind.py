"""Tell the unwinder about generated code, so that C++ exceptions can pass through it.

libgcc before 13 keeps registered frames in a list, which makes each removal linear. So tables
wait here until the process loads the first code that throws or catches.
"""

import ctypes
import functools
from collections.abc import Callable

from . import symbols

_THROWERS = ("__cxa_throw", "_Unwind_", "__gxx_personality", "__gcc_personality", "_ZSt")

# Both map a code block to its table. Each step on them is atomic, so threads need no lock.
_waiting: dict[int, int] = {}
_registered: dict[int, int] = {}
_wanted = False


@functools.cache
def _libgcc(name: str) -> Callable[[int], None]:
    return ctypes.PYFUNCTYPE(None, ctypes.c_size_t)(symbols.find(name))


def add(block: int, table: int, externals: tuple[tuple[str, bool], ...], catches: bool) -> None:
    global _wanted
    _waiting[block] = table
    _wanted = _wanted or catches or any(name.startswith(_THROWERS) for name, _ in externals)
    while _wanted and _waiting:
        block, table = _waiting.popitem()
        _registered[block] = table
        _libgcc("__register_frame")(table)


def forget(block: int) -> None:
    """Call this before the block is overwritten."""
    _waiting.pop(block, None)
    if (table := _registered.pop(block, None)) is not None:
        _libgcc("__deregister_frame")(table)
