"""Every call that is particular to the operating system. A port starts here."""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import signal
import sys
from collections.abc import Callable

PAGE_SIZE = mmap.PAGESIZE

_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_MFD_CLOEXEC = 0x1
_PUNCH_HOLE_KEEP_SIZE = 0x3
_PR_SET_PDEATHSIG = 1
_MEMBARRIER_SYNC_CORE = 1 << 5
_MEMBARRIER_REGISTER_SYNC_CORE = 1 << 6


def machine() -> str | None:
    """The architecture of a 64-bit Linux, or None on any other system."""
    return os.uname().machine if sys.platform == "linux" and sys.maxsize > 2**32 else None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def on_fork(**hooks: Callable[[], object]) -> None:
    """Like os.register_at_fork, but the package must import on systems that cannot fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


@functools.cache
def _libc() -> ctypes.PyDLL:
    # A PyDLL keeps the GIL. These calls are short, and to let go of the GIL beside a busy thread
    # would cost the event loop a whole switch interval each time.
    libc = ctypes.PyDLL(None, use_errno=True)
    word, integer, text = ctypes.c_size_t, ctypes.c_int, ctypes.c_char_p
    for name, result, arguments in (
        ("mmap", ctypes.c_ssize_t, (word, word, integer, integer, integer, word)),
        ("munmap", integer, (word, word)),
        ("madvise", integer, (word, word, integer)),
        ("fallocate", integer, (integer, integer, word, word)),
        ("pwrite", ctypes.c_ssize_t, (integer, text, word, word)),
        ("memmove", word, (word, text, word)),
        ("memset", word, (word, integer, word)),
        ("dlsym", word, (word, text)),
        ("dlvsym", word, (word, text, text)),
    ):
        function = getattr(libc, name)
        function.restype, function.argtypes = result, arguments
    return libc


def _checked(result: int) -> int:
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


# Memory


def map_data(size: int) -> int:
    """Map zeroed, writable pages that cost nothing until they are touched."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    address = _checked(_libc().mmap(0, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0))
    # One huge page would make the first global cost 2 MiB.
    _libc().madvise(address, size, mmap.MADV_NOHUGEPAGE)
    return address


def unmap(address: int, size: int) -> None:
    _checked(_libc().munmap(address, size))


def write_data(address: int, data: bytes) -> None:
    _libc().memmove(address, data, len(data))


def zero_data(address: int, size: int) -> None:
    _libc().memset(address, 0, size)


def discard_pages(address: int, size: int) -> None:
    """Give private pages back. They read as zero afterwards."""
    if _libc().madvise(address, size, mmap.MADV_DONTNEED) == -1:
        zero_data(address, size)  # the process has locked its memory


def store_word(address: int, value: int) -> None:
    """One aligned 8-byte store, so a thread that loads the word sees all of it or none."""
    ctypes.c_uint64.from_address(address).value = value


def _write_at(descriptor: int, offset: int, data: bytes) -> None:
    while (written := _checked(_libc().pwrite(descriptor, data, len(data), offset))) < len(data):
        data, offset = data[written:], offset + written


class SharedCode:
    """Read-and-execute pages backed by a memory file. Writes go to the file, never to a mapping."""

    def __init__(self, address: int, size: int) -> None:
        self._address = address
        self._size = size
        self._open()

    def _open(self) -> None:
        # Through libc: a Python that was built against an old one has no os.memfd_create.
        self._file = _checked(_libc().memfd_create(b"jitactors", _MFD_CLOEXEC))
        try:
            os.ftruncate(self._file, self._size)
            self._map(0, self._size)
        except OSError:
            os.close(self._file)
            raise

    def _map(self, offset: int, size: int) -> None:
        access, flags = mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_SHARED | _MAP_FIXED
        _checked(_libc().mmap(self._address + offset, size, access, flags, self._file, offset))

    def write(self, address: int, data: bytes) -> None:
        _write_at(self._file, address - self._address, data)

    def map_again(self, address: int, size: int) -> None:
        """Replace these pages' mapping with an equal one. Threads may go on running in them."""
        start = address - address % PAGE_SIZE
        self._map(start - self._address, address + size - start)

    def discard(self, address: int, size: int) -> None:
        _libc().fallocate(self._file, _PUNCH_HOLE_KEEP_SIZE, address - self._address, size)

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
        os.close(self._file)
        self._open()
        for offset, data in snapshot:
            _write_at(self._file, offset, data)

    def close(self) -> None:
        os.close(self._file)


class AnonymousCode:
    """Read-and-execute pages with no file, written as a debugger writes them.

    `perf` consults a perf map only for such pages. Hardened kernels forbid the writes.
    """

    def __init__(self, address: int, size: int) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE | _MAP_FIXED
        _checked(_libc().mmap(address, size, mmap.PROT_READ | mmap.PROT_EXEC, flags, -1, 0))
        self._file = os.open("/proc/self/mem", os.O_RDWR)
        try:
            self.write(address, b"\0")
        except OSError:
            self.close()
            raise

    def write(self, address: int, data: bytes) -> None:
        _write_at(self._file, address, data)

    def discard(self, address: int, size: int) -> None:
        _libc().madvise(address, size, mmap.MADV_DONTNEED)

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
        _checked(_libc().syscall(*map(ctypes.c_long, (membarrier_call, command, 0, 0))))

    def barrier(address: int, size: int) -> None:
        clear_cache(address, address + size)
        membarrier(_MEMBARRIER_SYNC_CORE)

    membarrier(_MEMBARRIER_REGISTER_SYNC_CORE)  # a forked child inherits the registration
    return barrier


# Symbols


def find_symbol(library: int, name: str, version: bytes | None = None) -> int:
    """The address of a symbol, or 0. Library 0 is the whole process."""
    encoded = name.encode(errors="surrogateescape")
    address: int = _libc().dlsym(library, encoded)
    if version and not address:
        address = _libc().dlvsym(library, encoded, version)
    return address


def open_library(name: str) -> int:
    """Open a library by path, file name or linker name ("stdc++"). It is never closed."""
    from ctypes.util import find_library  # slow to import, and seldom needed

    if "/" in name or ".so" in name:
        return ctypes.CDLL(name)._handle
    try:
        return ctypes.CDLL(f"lib{name}.so")._handle
    except OSError:
        # The unversioned file is often absent, or is a linker script.
        with contextlib.suppress(FileNotFoundError):  # which find_library can let out
            if versioned := find_library(name):
                return ctypes.CDLL(versioned)._handle
        raise


RUNTIME_LIBRARIES = ("libm.so.6", "libgcc_s.so.1", "libatomic.so.1")


def new_thread_key() -> int:
    key = ctypes.c_uint()
    if code := _libc().pthread_key_create(ctypes.byref(key), None):
        raise OSError(code, os.strerror(code))
    return key.value


def open_perf_map() -> int:
    # The name is fixed by perf and lies in a public folder, so do not follow a planted link.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    return os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600)


# The worker process


def die_with_parent(parent: int) -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    _libc().prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:  # it ended before we asked
        os._exit(1)


def die_after(seconds: float) -> None:
    """Have SIGALRM end this process after so much real time. Zero disarms it."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


def confine_worker(memory_limit: int) -> None:
    import resource

    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if ceiling != resource.RLIM_INFINITY:
        memory_limit = min(memory_limit, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Ignored and blocked signals survive exec, and the time limit depends on this one.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def private_bytes() -> int:
    """This process's resident memory, less the pages that it shares with files."""
    with open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, shared, *_ = file.read().split()
    return (int(resident) - int(shared)) * PAGE_SIZE
