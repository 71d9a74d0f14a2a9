"""Tell the process's unwinders about generated code, so that exceptions can pass through it.

libgcc before 13 keeps registered frames in a list, which makes each removal linear. So tables
wait here until the process loads the first code or library that throws or catches.
"""

import ctypes
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._platform import fork, libraries
from . import symbols

_THROWERS = ("__cxa_throw", "_Unwind_", "__gxx_personality", "__gcc_personality", "_ZSt")
_LIBGCC = "libgcc_s.so.1"
_LIBGCC_CALLS = "__register_frame", "__deregister_frame"
# LLVM's unwinder has those too, but they take one function's entry there, and not a table.
_LLVM_CALLS = "__unw_add_dynamic_eh_frame_section", "__unw_remove_dynamic_eh_frame_section"
_Call = ctypes.PYFUNCTYPE(None, ctypes.c_size_t)


class _Unwinder(NamedTuple):
    """The calls that add a table, and remove one."""

    add: Callable[[int], None]
    remove: Callable[[int], None]


_tables: set[int] = set()  # each is registered with all of the unwinders
_unwinders: dict[int, _Unwinder] = {}
_examined: set[int] = set()  # handles of libraries
# Or one Jit could free a block while another Jit's thread registers its table. Finalizers re-enter.
_lock = threading.RLock()


class Table:
    """The registration of one unwind table."""

    __slots__ = ("_address",)

    def __init__(self, address: int) -> None:
        self._address = address
        with _lock:
            for unwinder in _unwinders.values():
                unwinder.add(address)
            _tables.add(address)

    def remove(self) -> None:
        with _lock:
            _tables.remove(self._address)
            for unwinder in _unwinders.values():
                unwinder.remove(self._address)


def prepare_for(externals: Iterable[tuple[str, int]], catches: bool) -> None:
    """Start to use the unwinders that a new build, or a library opened for it, may need."""
    wanted = {*symbols.throwing_libraries}
    if catches or wanted or any(name.startswith(_THROWERS) for name, _ in externals):
        wanted.add(libraries.PROCESS)
    for handle in wanted - _examined:
        _use(libraries.open_library(_LIBGCC), _LIBGCC_CALLS)
        _use(handle, _LLVM_CALLS)
        _examined.add(handle)


def _use(handle: int, calls: tuple[str, str]) -> None:
    """Give all the tables to a library's unwinder, if it has one that is new.

    A finalizer on this thread may remove a table at any point. Until the unwinder is in the list,
    that does not reach it, so those removals are made up for afterwards.
    """
    add, remove = (libraries.find_symbol(handle, name) for name in calls)
    with _lock:
        if add and add not in _unwinders:
            unwinder, added = _Unwinder(_Call(add), _Call(remove)), set()
            for table in list(_tables):
                if table in _tables:
                    unwinder.add(table)
                    added.add(table)
            _unwinders[add] = unwinder
            for table in added - _tables:
                unwinder.remove(table)


def _reset_in_child() -> None:
    global _lock
    _lock = threading.RLock()


fork.on_fork(after_in_child=_reset_in_child)
