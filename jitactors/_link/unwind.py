"""Tell the unwinder about generated code, so that C++ exceptions can pass through it.

libgcc before 13 keeps registered frames in a list, which makes each removal linear. So tables
wait here until the process loads the first code or library that throws or catches.
"""

import ctypes
import functools
import threading
from collections.abc import Callable

from .. import _os
from . import symbols

_THROWERS = ("__cxa_throw", "_Unwind_", "__gxx_personality", "__gcc_personality", "_ZSt")

# Both map a code block to its table.
_waiting: dict[int, int] = {}
_registered: dict[int, int] = {}
_wanted = False
# Or one Jit could free a block while another Jit's thread registers its table. Finalizers re-enter.
_lock = threading.RLock()


@functools.cache
def _libgcc(name: str) -> Callable[[int], None]:
    return ctypes.PYFUNCTYPE(None, ctypes.c_size_t)(symbols.find(name))


def add(block: int, table: int, externals: tuple[tuple[str, bool], ...], catches: bool) -> None:
    global _wanted
    with _lock:
        _waiting[block] = table
        _wanted = _wanted or catches or _may_throw(externals)
        if _wanted:
            for block in list(_waiting):
                if table := _waiting.get(block, 0):
                    _registered[block] = table  # first, so that `forget` finds it in one of them
                    _libgcc("__register_frame")(table)
                    _waiting.pop(block, None)


def _may_throw(externals: tuple[tuple[str, bool], ...]) -> bool:
    return bool(symbols.throwing_libraries) or any(n.startswith(_THROWERS) for n, _ in externals)


def forget(block: int) -> None:
    """Call this before the block is overwritten."""
    if block not in _waiting and block not in _registered:
        return
    with _lock:
        _waiting.pop(block, None)
        if (table := _registered.pop(block, None)) is not None:
            _libgcc("__deregister_frame")(table)


def _reset_in_child() -> None:
    global _lock
    _lock = threading.RLock()


_os.on_fork(after_in_child=_reset_in_child)
