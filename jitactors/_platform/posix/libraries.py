"""Shared libraries, as dlopen and dlsym show them."""

import contextlib
import ctypes
import errno
import os

from ..host import SYSTEM
from ..libc import libc

PROCESS = 0  # stands for the handle of the global scope
# What a linker name brings besides its own library.
COMPANIONS: dict[str, tuple[str, ...]] = {}


def find_symbol(handle: int, name: str) -> int:
    """Return a symbol's address, or 0. A name in the assembler's form may have one more _."""
    handle, encoded = (handle or libc()._handle) % 2**64, name.encode(errors="surrogateescape")
    address: int = libc().dlsym(handle, encoded)
    if not address and SYSTEM.mangling == "m:o" and name.startswith("_"):
        address = libc().dlsym(handle, encoded[1:])
    return address


def open_library(name: str) -> int:
    """Open a library by path, file name or linker name ("stdc++"). It is never closed."""
    from ctypes.util import find_library  # slow to import, and seldom needed

    if "/" in name or SYSTEM.library_file.partition("{}")[2] in name:
        return ctypes.CDLL(name)._handle
    try:
        return ctypes.CDLL(SYSTEM.library_file.format(name))._handle
    except OSError:
        # The unversioned file is often absent, or is a linker script.
        with contextlib.suppress(FileNotFoundError):  # which find_library can let out
            if versioned := find_library(name):
                return ctypes.CDLL(versioned)._handle
        raise


def is_absent(error: OSError) -> bool:
    return os.strerror(errno.ENOENT) in str(error)


# POSIX has no way to ask these.


def interposes(first: int, found: int, handle: int) -> bool:
    return False


def is_thread_local(address: int) -> bool:
    return False


def is_function(address: int) -> bool:
    return False


def defines(handle: int, name: str) -> bool:
    return False
