"""Python's side of thread-local variables. The routines themselves are glue.

Generated code knows a thread-local by its *descriptor*, and asks for the calling thread's copy.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from ..._platform.layouts import ThreadLocal
from ..._platform.records import structure
from ..._protocol.glue_keys import RUNTIME, THREAD_DESTRUCTOR_COUNT
from ..loading.symbol_table import SymbolTable
from . import glue

_of_libraries: dict[tuple[int, str], tuple[Any, object]] = {}  # for good, as the libraries are


@functools.cache
def _routine(name: str) -> Callable[[int], int]:
    return ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)(glue.addresses[RUNTIME + name])


def of_library(handle: int, name: str) -> int:
    """The address of a descriptor for a library's thread-local."""
    text = ctypes.create_string_buffer(os.fsencode(name))
    made = structure(ThreadLocal)(alignment=handle, initial=ctypes.addressof(text))
    return ctypes.addressof(_of_libraries.setdefault((handle, name), (made, text))[0])


def size_of(descriptor: int) -> int:
    """The size of a thread-local, or 0 for a library's."""
    size: int = structure(ThreadLocal).from_address(descriptor).size
    return size


class Copy:
    """The calling thread's copy of a variable. It outlasts the thread for as long as this does."""

    __slots__ = ("__del__", "address")

    def __init__(self, descriptor: int) -> None:
        self.__del__: Callable[[], object] = tuple  # nothing to do
        self.address = _routine("address")(descriptor)
        if size_of(descriptor):
            release = functools.partial(_routine("release"), self.address)
            _routine("retain")(self.address)
            self.__del__ = release  # a C call, which Ctrl-C cannot skip


def destructor_count(symbols: SymbolTable) -> int:
    """The address where a program counts its pending thread destructors, or 0."""
    return symbols.address(THREAD_DESTRUCTOR_COUNT) or 0


def has_pending_destructors(count: int) -> bool:
    """From now on, the doorbell rings with `count` when the last of them has run."""
    return bool(_routine("watch")(count))
