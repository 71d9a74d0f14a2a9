"""Pages of data and of code."""

import ctypes
import errno
import functools
import logging
import mmap
import os
from collections.abc import Callable

from .. import pages
from ..descriptors import Descriptor
from ..host import HOST
from ..libc import checked, libc
from ..pages import PAGE_SIZE
from ..posix.memory import MAP_FIXED, cache_maintenance
from ..posix.memory import commit as commit
from ..posix.memory import unmap as unmap

_MAP_NORESERVE = 0x4000
_MFD_CLOEXEC = 0x1
_PUNCH_HOLE_KEEP_SIZE = 0x3
_MEMBARRIER_SYNC_CORE = 1 << 5
_MEMBARRIER_REGISTER_SYNC_CORE = 1 << 6

_log = logging.getLogger("jitactors")


def map_data(size: int) -> int:
    """Map zeroed, writable pages that cost nothing until they are touched."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    address = checked(libc().mmap(0, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0))
    # One huge page would make the first global cost 2 MiB.
    libc().madvise(address, size, mmap.MADV_NOHUGEPAGE)
    return address


def discard_pages(address: int, size: int) -> None:
    """Give private pages back. They read as zero afterwards."""
    if libc().madvise(address, size, mmap.MADV_DONTNEED) == -1:
        pages.zero_data(address, size)  # the process has locked its memory


def _write_at(descriptor: int, offset: int, data: bytes) -> None:
    while (written := checked(libc().pwrite(descriptor, data, len(data), offset))) < len(data):
        data, offset = data[written:], offset + written


class _CodePages:
    """Pages that are written through a file while threads run there, so blocks can share them."""

    grain = 16
    _file: Descriptor

    def __init__(self, origin: int) -> None:
        self._origin = origin  # the address of the file's start
        call = HOST.membarrier_call
        self._after_write = [] if call is None else [_instruction_barrier(call)]

    def write(self, address: int, data: bytes) -> None:
        """Write code, which any thread may run once this returns."""
        if not data:
            return
        _write_at(self._descriptor(), address - self._origin, data)
        for step in self._after_write:
            step(address, len(data))

    def close(self) -> None:
        self._file.close()

    def _descriptor(self) -> int:
        if not self._file.is_open():
            self._reopen()
        return self._file.number

    def _reopen(self) -> None:
        raise NotImplementedError


class SharedCode(_CodePages):
    """Read-and-execute pages backed by a memory file. Writes go to the file, never to a mapping."""

    def __init__(self, address: int, size: int) -> None:
        super().__init__(address)
        self._size = size
        self._end = 0  # of all that has been written
        self._open([])
        try:
            self._cope_with_emulators()
        except OSError:
            self.close()
            raise

    def _open(self, snapshot: list[tuple[int, bytes]]) -> None:
        """Move to a new file. It is filled before it is mapped, since threads may be running."""
        # Through libc: a Python that was built against an old one has no os.memfd_create.
        self._file = Descriptor(checked(libc().memfd_create(b"jitactors", _MFD_CLOEXEC)))
        try:
            os.ftruncate(self._file.number, self._size)
            for offset, data in snapshot:
                _write_at(self._file.number, offset, data)
            self._map(0, self._size)
        except OSError:
            self.close()
            raise

    def _reopen(self) -> None:
        """Replace a file that the application has closed, with a copy of what is still mapped."""
        offsets = range(0, self._end, PAGE_SIZE)
        copies = ((each, ctypes.string_at(self._origin + each, PAGE_SIZE)) for each in offsets)
        self._open([(offset, page) for offset, page in copies if page.strip(b"\0")])

    def write(self, address: int, data: bytes) -> None:
        self._end = max(self._end, address - self._origin + len(data))
        super().write(address, data)

    def _map(self, offset: int, size: int) -> None:
        access, flags = mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_SHARED | MAP_FIXED
        checked(libc().mmap(self._origin + offset, size, access, flags, self._file.number, offset))

    def _cope_with_emulators(self) -> None:
        """Test whether an emulator keeps its translation of code after the file changes."""
        start = self._origin
        no_error = ctypes.c_size_t.from_buffer_copy(ctypes.pythonapi["PyErr_Occurred"]).value
        for code in (HOST.thread_pointer, HOST.trampoline(0, no_error)):  # not null, and then null
            self.write(start, code)
            is_stale = ctypes.PYFUNCTYPE(ctypes.c_size_t)(start)()
        self.discard(start, PAGE_SIZE)
        if is_stale:
            self._after_write.append(self._map_again)

    def _map_again(self, address: int, size: int) -> None:
        """Replace these pages' mapping with an equal one. Threads may go on running in them."""
        start = address - address % PAGE_SIZE
        self._map(start - self._origin, address + size - start)

    def discard(self, address: int, size: int) -> None:
        if self._file.is_open():
            libc().fallocate(self._file.number, _PUNCH_HOLE_KEEP_SIZE, address - self._origin, size)

    def snapshot(self) -> list[tuple[int, bytes]]:
        """Copy the pages in use, since a forked child would go on sharing the file."""
        extents: list[tuple[int, bytes]] = []
        file, end = self._descriptor(), 0
        while True:
            try:
                start = os.lseek(file, end, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                return extents
            end = os.lseek(file, start, os.SEEK_HOLE)
            extents.append((start, os.pread(file, end - start, start)))

    def detach(self, snapshot: list[tuple[int, bytes]]) -> None:
        """In a forked child: move to a file of its own."""
        self.close()
        self._open(snapshot)


class AnonymousCode(_CodePages):
    """Read-and-execute pages with no file, written as a debugger writes them.

    `perf` consults a perf map only for such pages. Hardened kernels forbid the writes.
    """

    def __init__(self, address: int, size: int) -> None:
        super().__init__(0)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE | MAP_FIXED
        checked(libc().mmap(address, size, mmap.PROT_READ | mmap.PROT_EXEC, flags, -1, 0))
        self._reopen()
        try:
            self.write(address, b"\0")
        except OSError:
            self.close()
            raise

    def _reopen(self) -> None:
        self._file = Descriptor(os.open("/proc/self/mem", os.O_RDWR))

    def discard(self, address: int, size: int) -> None:
        libc().madvise(address, size, mmap.MADV_DONTNEED)

    def snapshot(self) -> list[tuple[int, bytes]]:
        return []  # fork copies private pages by itself

    def detach(self, snapshot: list[tuple[int, bytes]]) -> None:
        self.close()  # it names the parent's memory, and a child never writes to inherited code


def code_pages(address: int, size: int, anonymous: bool) -> SharedCode | AnonymousCode:
    if anonymous:
        try:
            return AnonymousCode(address, size)
        except OSError as error:
            _log.warning("perf will not name generated code, nor a debugger stop in it: %s", error)
    return SharedCode(address, size)


@functools.cache
def _instruction_barrier(membarrier_call: int) -> Callable[[int, int], None]:
    """Return a function that makes new code safe for every thread to run.

    It cleans the data cache and invalidates the instruction cache for the range, then has the
    kernel synchronise the context of each core that is running one of our threads.
    """
    clear_cache = cache_maintenance()

    def membarrier(command: int) -> None:
        checked(libc().syscall(*map(ctypes.c_long, (membarrier_call, command, 0, 0))))

    def barrier(address: int, size: int) -> None:
        clear_cache(address, size)
        membarrier(_MEMBARRIER_SYNC_CORE)

    membarrier(_MEMBARRIER_REGISTER_SYNC_CORE)  # a forked child inherits the registration
    return barrier
