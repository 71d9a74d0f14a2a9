"""This process: its cores, its threads' keys, and the C library's state."""

import ctypes
import os

from ..libc import libc


def usable_cores() -> int:
    return os.cpu_count() or 1


def hardware_capabilities() -> tuple[int, int]:
    """Return Linux's AT_HWCAP and AT_HWCAP2. No other system needs them."""
    return (libc().getauxval(16), libc().getauxval(26)) if hasattr(libc(), "getauxval") else (0, 0)


def new_thread_key() -> int:
    key = ctypes.c_size_t()  # as wide as any system's
    if code := libc().pthread_key_create(ctypes.byref(key), None):
        raise OSError(code, os.strerror(code))
    return key.value


def set_thread_value(key: int, value: int) -> None:
    if code := libc().pthread_setspecific(ctypes.c_size_t(key), ctypes.c_void_p(value)):
        raise OSError(code, os.strerror(code))


def environment() -> int:
    """Return the address of the C library's array of environment strings."""
    if hasattr(libc(), "_NSGetEnviron"):  # macOS, where only an executable can name the variable
        place = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t))(("_NSGetEnviron", libc()))
        return int(place()[0])
    return ctypes.c_size_t.in_dll(libc(), "environ").value


def flush_c_streams() -> None:
    libc().fflush(None)


def stack_extent() -> tuple[int, int]:
    """Return zeros, which say that the calling thread's stack is not known."""
    return 0, 0
