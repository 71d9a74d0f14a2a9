"""This process: its cores, its threads' keys, and the C library's state."""

import ctypes

from ..posix.processes import stack_extent as stack_extent
from ..posix.processes import usable_cores as usable_cores
from .kernel import checked, kernel


def hardware_capabilities() -> tuple[int, int]:
    return 0, 0


def new_thread_key() -> int:
    return checked(kernel.FlsAlloc(0) + 1) - 1  # it fails with -1


def set_thread_value(key: int, value: int) -> None:
    checked(kernel.FlsSetValue(key, value))


def environment() -> int:
    """Return the address of the C library's array of environment strings."""
    library = ctypes.CDLL("ucrtbase")
    library.getenv(b"PATH")  # which makes that array, if there is none yet
    place = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_size_t))(("__p__environ", library))
    return int(place()[0])


def flush_c_streams() -> None:
    for library in ("ucrtbase", "msvcrt"):
        ctypes.CDLL(library).fflush(None)
