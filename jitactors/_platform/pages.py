"""Pages of data and of code."""

import ctypes
import errno
import functools
import mmap
import os
from collections.abc import Callable, Sequence
from typing import Any

from .libc import checked, libc

PAGE_SIZE = mmap.PAGESIZE

_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_MFD_CLOEXEC = 0x1
_PUNCH_HOLE_KEEP_SIZE = 0x3
_MEMBARRIER_SYNC_CORE = 1 << 5
_MEMBARRIER_REGISTER_SYNC_CORE = 1 << 6

_Words = ctypes.c_uint64 * (1 << 27)


def map_data(size: int) -> int:
    """Map zeroed, writable pages that cost nothing until they are touched."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    address = checked(libc().mmap(0, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0))
    # One huge page would make the first global cost 2 MiB.
    libc().madvise(address, size, mmap.MADV_NOHUGEPAGE)
    return address


def unmap(address: int, size: int) -> None:
    checked(libc().munmap(address, size))


def write_data(address: int, data: bytes) -> None:
    libc().memmove(address, data, len(data))


def zero_data(address: int, size: int) -> None:
    libc().memset(address, 0, size)


def discard_pages(address: int, size: int) -> None:
    """Give private pages back. They read as zero afterwards."""
    if libc().madvise(address, size, mmap.MADV_DONTNEED) == -1:
        zero_data(address, size)  # the process has locked its memory


def store_word(address: int, value: int) -> None:
    """One aligned 8-byte store, so a thread that loads the word sees all of it or none."""
    ctypes.c_uint64.from_address(address).value = value


def words_at(address: int) -> Any:
    """A view of memory, to each of whose items an assignment is one `store_word`."""
    return _Words.from_address(address)


def store_words(address: int, values: Sequence[int]) -> None:
    """Store consecutive words, each as `store_word` does."""
    words_at(address)[: len(values)] = values


def load_words(address: int, count: int) -> list[int]:
    return _Words.from_address(address)[:count]


def _write_at(descriptor: int, offset: int, data: bytes) -> None:
    while (written := checked(libc().pwrite(descriptor, data, len(data), offset))) < len(data):
        data, offset = data[written:], offset + written


class SharedCode:
    """Read-and-execute pages backed by a memory file. Writes go to the file, never to a mapping."""

    def __init__(self, address: int, size: int) -> None:
        self._address = address
        self._size = size
        self._open()

    def _open(self) -> None:
        # Through libc: a Python that was built against an old one has no os.memfd_create.
        self._file = checked(libc().memfd_create(b"jitactors", _MFD_CLOEXEC))
        try:
            os.ftruncate(self._file, self._size)
            self._map(0, self._size)
        except OSError:
            self.close()
            raise

    def _map(self, offset: int, size: int) -> None:
        access, flags = mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_SHARED | _MAP_FIXED
        checked(libc().mmap(self._address + offset, size, access, flags, self._file, offset))

    def write(self, address: int, data: bytes) -> None:
        _write_at(self._file, address - self._address, data)

    def map_again(self, address: int, size: int) -> None:
        """Replace these pages' mapping with an equal one. Threads may go on running in them."""
        start = address - address % PAGE_SIZE
        self._map(start - self._address, address + size - start)

    def discard(self, address: int, size: int) -> None:
        libc().fallocate(self._file, _PUNCH_HOLE_KEEP_SIZE, address - self._address, size)

    def snapshot(self) -> list[tuple[int, bytes]]:
        """Copy the pages in use, since a forked child would go on sharing the file."""
        extents: list[tuple[int, bytes]] = []
        end = 0
        while True:
            try:
                start = os.lseek(self._file, end, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                return extents
            end = os.lseek(self._file, start, os.SEEK_HOLE)
            extents.append((start, os.pread(self._file, end - start, start)))

    def detach(self, snapshot: list[tuple[int, bytes]]) -> None:
        """In a forked child: move to a file of its own."""
        self.close()
        self._open()
        for offset, data in snapshot:
            _write_at(self._file, offset, data)

    def close(self) -> None:
        """Idempotent: after a failed `detach`, the number may belong to another file."""
        file, self._file = self._file, -1
        if file >= 0:
            os.close(file)


class AnonymousCode:
    """Read-and-execute pages with no file, written as a debugger writes them.

    `perf` consults a perf map only for such pages. Hardened kernels forbid the writes.
    """

    def __init__(self, address: int, size: int) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE | _MAP_FIXED
        checked(libc().mmap(address, size, mmap.PROT_READ | mmap.PROT_EXEC, flags, -1, 0))
        self._file = os.open("/proc/self/mem", os.O_RDWR)
        try:
            self.write(address, b"\0")
        except OSError:
            self.close()
            raise

    def write(self, address: int, data: bytes) -> None:
        _write_at(self._file, address, data)

    def discard(self, address: int, size: int) -> None:
        libc().madvise(address, size, mmap.MADV_DONTNEED)

    def snapshot(self) -> list[tuple[int, bytes]]:
        return []  # fork copies private pages by itself

    def detach(self, snapshot: list[tuple[int, bytes]]) -> None:
        self.close()  # it names the parent's memory, and a child never writes to inherited code
        self._file = os.open(os.devnull, os.O_RDONLY)

    def close(self) -> None:
        os.close(self._file)


@functools.cache
def instruction_barrier(membarrier_call: int) -> Callable[[int, int], None]:
    """Return a function that makes new code safe for every thread to run.

    It cleans the data cache and invalidates the instruction cache for the range, then has the
    kernel synchronise the context of each core that is running one of our threads.
    """
    clear_cache = ctypes.PyDLL("libgcc_s.so.1")["__clear_cache"]
    clear_cache.restype, clear_cache.argtypes = None, (ctypes.c_size_t, ctypes.c_size_t)

    def membarrier(command: int) -> None:
        checked(libc().syscall(*map(ctypes.c_long, (membarrier_call, command, 0, 0))))

    def barrier(address: int, size: int) -> None:
        clear_cache(address, address + size)
        membarrier(_MEMBARRIER_SYNC_CORE)

    membarrier(_MEMBARRIER_REGISTER_SYNC_CORE)  # a forked child inherits the registration
    return barrier
