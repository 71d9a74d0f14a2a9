"""Pages of data and of code."""

import ctypes

from ..protected_code import ProtectedCode
from .kernel import THIS_PROCESS, checked, kernel

_COMMIT, _RESERVE, _DECOMMIT, _RELEASE = 0x1000, 0x2000, 0x4000, 0x8000
_READ_WRITE, _READ_EXECUTE = 0x04, 0x20


def map_data(size: int) -> int:
    """Only reserve the addresses: committed pages count against the system's memory."""
    return checked(kernel.VirtualAlloc(0, size, _RESERVE, _READ_WRITE))


def unmap(address: int, size: int) -> None:
    checked(kernel.VirtualFree(address, 0, _RELEASE))


def commit(address: int, size: int) -> None:
    checked(kernel.VirtualAlloc(address, size, _COMMIT, _READ_WRITE))


def discard_pages(address: int, size: int) -> None:
    kernel.VirtualFree(address, size, _DECOMMIT)


def _protect(address: int, size: int, is_executable: bool) -> None:
    access = _READ_EXECUTE if is_executable else _READ_WRITE
    checked(kernel.VirtualProtect(address, size, access, ctypes.byref(ctypes.c_uint32())))
    if is_executable:
        kernel.FlushInstructionCache(THIS_PROCESS, address, size)


def code_pages(address: int, size: int, anonymous: bool) -> ProtectedCode:
    return ProtectedCode(_protect, discard_pages)
