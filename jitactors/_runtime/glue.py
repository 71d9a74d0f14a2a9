"""The glue that this process has: compiled by any Jit's worker, shared by all, and never freed."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from .._errors import LinkError
from .._link import patch, symbols
from .._memory.arena import GRAIN, Arena
from .._platform import cpython, fork, processes
from .._platform.host import HOST
from .._protocol import glue_keys
from .._protocol.image import FIXUP, Image, round_up
from . import arguments, callbacks, doorbell

_ARENA_SIZE = 2 << 20

addresses: dict[str, int] = {}  # by key and by symbol; a file of routines has address 0
_arenas: list[Arena] = []
_lock = threading.Lock()  # Jits on several threads may install at once


@functools.cache
def _python_symbols() -> dict[str, int]:
    cells: dict[str, Any] = {
        "thread_key": ctypes.c_uint(processes.new_thread_key()),
        "ndarray": ctypes.c_void_p(),
        "doorbell": doorbell.descriptor,
    }
    objects = {
        "truth": arguments.truth,
        "address": arguments.address,
        "is_complex": arguments.is_complex,
        "live_callbacks": callbacks.LIVE,
    }
    cpython.keep_forever(cells, objects)
    found = {name: ctypes.addressof(cell) for name, cell in cells.items()}
    found.update({name: id(each) for name, each in objects.items()})
    return {f"jitactors.python.{name}": address for name, address in found.items()}


def missing(keys: Iterable[str]) -> list[str]:
    """Which of these thunks and callbacks, and of the routines under them, are not here yet."""
    if not (absent := [key for key in keys if key not in addresses]):
        return []
    return absent + [key for key in glue_keys.routines_for(absent) if key not in addresses]


def install(keys: list[str], names: list[str], image: Image) -> None:
    """Link what a worker made of `keys`. If another got there first, its copy stays in use."""
    with _lock:
        if all(name in addresses for name in (*keys, *names)):
            return
        start = _write(image)
        found = dict.fromkeys(keys, 0)
        found.update(zip(names, (start + offset for _, offset in image.entries), strict=True))
        # One update, so that another thread never sees a key without the symbols under it.
        addresses.update({name: at for name, at in found.items() if name not in addresses})


def _find(name: str) -> int:
    if address := _python_symbols().get(name) or addresses.get(name) or symbols.find(name):
        return address
    raise LinkError(f"this Python does not export {name}, which calls to generated code need")


def _write(image: Image) -> int:
    """Return the address of the code. Glue has no initialised data."""
    externals = [_find(name) for name, _ in image.externals]
    size = round_up(len(image.code) or 1, GRAIN)
    if not _arenas or _arenas[-1].inherited or _arenas[-1].code_space.largest < size + 64:
        _arenas.append(Arena(max(_ARENA_SIZE, 2 * size)))
    arena, code = _arenas[-1], bytearray(image.code)
    start, data_size = arena.take(True, size, 64), round_up(image.data_size, GRAIN)
    data = arena.take(False, data_size, 64) if data_size else 0
    assert start is not None and data is not None
    try:
        bases = patch.bases(image, start, data, externals)
        patch.apply(HOST, image, FIXUP.iter_unpack(image.fixups), [code], bases)
        arena.writer.write(start, bytes(code))
        for _, offset in image.constructors:
            if failure := ctypes.PYFUNCTYPE(ctypes.c_int)(start + offset)():
                raise OSError(failure, os.strerror(failure))
    except Exception:
        arena.give_back(start, start + size)
        if data:
            arena.give_back(data, data + data_size)
        raise
    return start


@functools.cache
def released() -> Callable[[Any, tuple[Any, ...], int], Any]:
    """The builtin that calls (function, arguments, address of the cancel byte) without the GIL."""
    return cpython.builtin("released", addresses[glue_keys.RELEASED])


def _reset_lock() -> None:
    global _lock
    _lock = threading.Lock()


fork.on_fork(after_in_child=_reset_lock)
