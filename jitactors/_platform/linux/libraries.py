"""Shared libraries, as the dynamic linker sees them."""

import contextlib
import ctypes
import functools
import os
import re
from typing import NamedTuple

from ..libc import checked, libc
from ..posix import libraries as posix
from ..posix.libraries import PROCESS as PROCESS
from ..posix.libraries import is_absent as is_absent

# What a linker name brings besides its own library, since the linker script lists that too.
COMPANIONS = {"m": ("libmvec.so.1",)}

# __builtin_cpu_supports and target_clones use these. libgcc_s has them, but hidden from dlsym.
_VERSIONED = {"__cpu_model": b"GCC_4.8.0", "__cpu_indicator_init": b"GCC_4.8.0"}
_RTLD_DL_SYMENT, _RTLD_DL_LINKMAP, _RTLD_DI_LINKMAP = 1, 2, 2
_STT_OBJECT = _MFD_CLOEXEC = 1


class _Location(NamedTuple):
    """Where an address lies."""

    library: int  # as `_identity` gives it
    is_data: bool


def find_symbol(handle: int, name: str) -> int:
    """The address of a symbol, or 0. For a thread-local, that of the calling thread's copy."""
    encoded = name.encode(errors="surrogateescape")
    address: int = libc().dlsym(handle, encoded)
    if not address and name in _VERSIONED:
        address = libc().dlvsym(handle, encoded, _VERSIONED[name])
    return address


def open_library(name: str) -> int:
    # First, or a library that brings both unwinders would bind libgcc's inner calls to LLVM's.
    with contextlib.suppress(OSError):
        ctypes.CDLL("libgcc_s.so.1")
    return posix.open_library(name)


def interposes(first: int, found: int, handle: int) -> bool:
    """Whether the process's first definition beats one that was found through a listed library.

    It must where everything else uses it: a preloaded malloc, or the executable's copy of a
    variable. Only a listed library's own definitions override the rest of the process.
    """
    winner, loser = _locate(first), _locate(found)
    if winner is None or loser is None:
        return False
    return (
        loser.library != _identity(handle)
        or loser.library == _identity(ctypes.CDLL("libc.so.6")._handle)
        or winner.library in _preloaded()
        or (winner.is_data and winner.library == _identity(libc()._handle))
    )


@functools.lru_cache(maxsize=1024)
def is_thread_local(address: int) -> bool:
    """Whether `find_symbol` found a thread-local, whose copies lie outside every library."""
    return _locate(address) is None


def is_function(address: int) -> bool:
    found = _locate(address)
    return bool(found and not found.is_data)


def defines(handle: int, name: str) -> bool:
    """Whether the library itself defines a name, and not just one that it links to."""
    found = _locate(find_symbol(handle, name))
    return bool(found and found.library == _identity(handle))


def open_from_memory(contents: bytes) -> int:
    """Open a library from bytes. Its file stays open, under a path that a debugger can read."""
    file = checked(libc().memfd_create(b"jitactors debugger", _MFD_CLOEXEC))
    try:
        os.write(file, contents)
        return ctypes.CDLL(f"/proc/{os.getpid()}/fd/{file}")._handle
    except OSError:
        os.close(file)
        raise


def _identity(handle: int) -> int:
    """The library's entry in the dynamic linker's list."""
    entry = ctypes.c_size_t()
    libc().dlinfo(ctypes.c_void_p(handle), _RTLD_DI_LINKMAP, ctypes.byref(entry))
    return entry.value


def _locate(address: int) -> _Location | None:
    """Find the library and the symbol at an address, or return None if no library covers it."""
    info, library, symbol = (ctypes.c_size_t * 4)(), ctypes.c_size_t(), ctypes.c_size_t()
    if not libc().dladdr1(address, info, ctypes.byref(library), _RTLD_DL_LINKMAP):
        return None
    libc().dladdr1(address, info, ctypes.byref(symbol), _RTLD_DL_SYMENT)
    kind = ctypes.string_at(symbol.value, 5)[4] & 15 if symbol.value else None
    return _Location(library.value, kind == _STT_OBJECT)


def library_at(address: int) -> int:
    """A handle for the library that an address lies in, or PROCESS."""
    path = (ctypes.c_char_p * 4)()
    with contextlib.suppress(OSError):  # the executable cannot be opened by its path
        if libc().dladdr1(address, path, None, 0):
            return ctypes.CDLL(os.fsdecode(path[0] or b""), os.RTLD_NOLOAD)._handle
    return PROCESS


@functools.cache
def _preloaded() -> frozenset[int]:
    """The libraries that LD_PRELOAD or the system's list put before all others."""
    with open("/proc/self/environ", "rb") as file:  # as it was at the start
        names = b" ".join(re.findall(rb"(?:^|\0)LD_PRELOAD=([^\0]*)", file.read()))
    with contextlib.suppress(FileNotFoundError), open("/etc/ld.so.preload", "rb") as file:
        names += b" " + file.read()
    found = set()
    for name in names.replace(b":", b" ").split():
        with contextlib.suppress(OSError):  # the dynamic linker has ignored it too
            found.add(_identity(ctypes.CDLL(os.fsdecode(name), os.RTLD_NOLOAD)._handle))
    return frozenset(found)
