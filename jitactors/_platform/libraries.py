"""Shared libraries, as the dynamic linker sees them."""

import contextlib
import ctypes
import functools
import os
import re
from typing import NamedTuple

from .libc import checked, libc

PROCESS = 0  # the handle of the global scope
RUNTIME_LIBRARIES = ("libm.so.6", "libgcc_s.so.1", "libatomic.so.1", "librt.so.1")
# What a linker name brings besides its own library, since the linker script lists that too.
COMPANIONS = {"m": ("libmvec.so.1",)}

_RTLD_DL_SYMENT, _RTLD_DL_LINKMAP, _RTLD_DI_LINKMAP = 1, 2, 2
_STT_OBJECT = _MFD_CLOEXEC = 1


class Definition(NamedTuple):
    """Where an address lies."""

    library: int  # as `identity` gives it
    is_data: bool


def find_symbol(handle: int, name: str, version: bytes | None = None) -> int:
    """The address of a symbol, or 0. For a thread-local, that of the calling thread's copy."""
    encoded = name.encode(errors="surrogateescape")
    address: int = libc().dlsym(handle, encoded)
    if version and not address:
        address = libc().dlvsym(handle, encoded, version)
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


def open_from_memory(contents: bytes) -> int:
    """Its file stays open, under a path that a debugger can read."""
    file = checked(libc().memfd_create(b"jitactors debugger", _MFD_CLOEXEC))
    try:
        os.write(file, contents)
        return ctypes.CDLL(f"/proc/{os.getpid()}/fd/{file}")._handle
    except OSError:
        os.close(file)
        raise


def identity(handle: int) -> int:
    """The library's entry in the dynamic linker's list."""
    entry = ctypes.c_size_t()
    libc().dlinfo(ctypes.c_void_p(handle), _RTLD_DI_LINKMAP, ctypes.byref(entry))
    return entry.value


def definition_at(address: int) -> Definition | None:
    """None if no library's file covers the address, as for a thread-local."""
    info, library, symbol = (ctypes.c_size_t * 4)(), ctypes.c_size_t(), ctypes.c_size_t()
    if not libc().dladdr1(address, info, ctypes.byref(library), _RTLD_DL_LINKMAP):
        return None
    libc().dladdr1(address, info, ctypes.byref(symbol), _RTLD_DL_SYMENT)
    kind = ctypes.string_at(symbol.value, 5)[4] & 15 if symbol.value else None
    return Definition(library.value, kind == _STT_OBJECT)


def library_at(address: int) -> int:
    """A handle for the library that an address lies in, or PROCESS."""
    path = (ctypes.c_char_p * 4)()
    with contextlib.suppress(OSError):  # the executable cannot be opened by its path
        if libc().dladdr1(address, path, None, 0):
            return ctypes.CDLL(os.fsdecode(path[0] or b""), os.RTLD_NOLOAD)._handle
    return PROCESS


def executable() -> int:
    return identity(libc()._handle)


def c_library() -> int:
    return identity(ctypes.CDLL("libc.so.6")._handle)


@functools.cache
def preloaded() -> frozenset[int]:
    """The libraries that LD_PRELOAD or the system's list put before all others."""
    with open("/proc/self/environ", "rb") as file:  # as it was at the start
        names = b" ".join(re.findall(rb"(?:^|\0)LD_PRELOAD=([^\0]*)", file.read()))
    with contextlib.suppress(FileNotFoundError), open("/etc/ld.so.preload", "rb") as file:
        names += b" " + file.read()
    found = set()
    for name in names.replace(b":", b" ").split():
        with contextlib.suppress(OSError):  # the dynamic linker has ignored it too
            found.add(identity(ctypes.CDLL(os.fsdecode(name), os.RTLD_NOLOAD)._handle))
    return frozenset(found)
