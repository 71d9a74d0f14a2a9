"""Reading and writing memory by its address."""

import ctypes
import mmap
from collections.abc import Sequence
from typing import Any

from .host import SYSTEM

PAGE_SIZE = max(SYSTEM.page_size, mmap.PAGESIZE)

_Words = ctypes.c_uint64 * (1 << 27)


def _keeping_the_gil(function: Any, second: Any) -> Any:
    kind = ctypes.PYFUNCTYPE(None, ctypes.c_size_t, second, ctypes.c_size_t)
    return kind(ctypes.c_size_t.from_buffer_copy(function).value)


_memmove = _keeping_the_gil(ctypes.memmove, ctypes.c_char_p)
_memset = _keeping_the_gil(ctypes.memset, ctypes.c_int)


def write_data(address: int, data: bytes) -> None:
    _memmove(address, data, len(data))


def zero_data(address: int, size: int) -> None:
    _memset(address, 0, size)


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
