"""Pages of data and of code."""

import ctypes
import functools
import mmap
from collections.abc import Callable

from ..host import HOST
from ..libc import checked, libc
from ..pages import PAGE_SIZE, zero_data
from ..protected_code import ProtectedCode

MAP_FIXED = 0x10  # on Linux and macOS alike


def _map(address: int, size: int, flags: int) -> int:
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, flags | mmap.MAP_PRIVATE | mmap.MAP_ANON
    return int(libc().mmap(address, size, access, flags, -1, 0))


def map_data(size: int) -> int:
    """Map zeroed, writable pages that cost nothing until they are touched."""
    slack = PAGE_SIZE - mmap.PAGESIZE  # where larger pages are imitated
    mapped = checked(_map(0, size + slack, 0))
    start = mapped + -mapped % PAGE_SIZE
    for first, last in ((mapped, start), (start + size, mapped + size + slack)):
        if first < last:
            unmap(first, last - first)
    return start


def unmap(address: int, size: int) -> None:
    checked(libc().munmap(address, size))


def commit(address: int, size: int) -> None:
    """Do nothing, since mapped pages are ready for use."""


def discard_pages(address: int, size: int) -> None:
    """Map fresh pages over these, since no advice to the kernel promises that they read as zero."""
    if _map(address, size, MAP_FIXED) == -1:
        libc().mprotect(address, size, mmap.PROT_READ | mmap.PROT_WRITE)
        zero_data(address, size)


def _protect(address: int, size: int, is_executable: bool) -> None:
    access = mmap.PROT_READ | (mmap.PROT_EXEC if is_executable else mmap.PROT_WRITE)
    checked(libc().mprotect(address, size, access))
    if is_executable and HOST.names[0] == "aarch64":
        cache_maintenance()(address, size)


@functools.cache
def cache_maintenance() -> Callable[[int, int], None]:
    """Clean the data cache and invalidate the instruction cache, for an address and a size."""
    kind = ctypes.PYFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)
    if hasattr(libc(), "sys_icache_invalidate"):  # macOS
        return kind(("sys_icache_invalidate", libc()))
    clear = kind(("__clear_cache", ctypes.PyDLL("libgcc_s.so.1")))
    return lambda address, size: clear(address, address + size)


def code_pages(address: int, size: int, anonymous: bool) -> ProtectedCode:
    return ProtectedCode(_protect, discard_pages)
