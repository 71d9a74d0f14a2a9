"""The glue that this process has: compiled by any Jit's worker, shared by all, and never freed."""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

from .. import _os
from .._errors import LinkError
from .._link import patch, symbols
from .._link.host import HOST
from .._link.image import Image
from .._memory.arena import GRAIN, Arena
from . import arguments, glue_source, native_types

_ARENA_SIZE = 2 << 20

addresses: dict[str, int] = {}  # by key and by symbol; a file of routines has address 0
_arenas: list[Arena] = []
_lock = threading.Lock()  # Jits on several threads may install at once

# Once any callback exists, every call leaves a frame where a callback's exception can wait.
_watching = ctypes.c_bool()


def watch_for_callbacks() -> None:
    _watching.value = True


@functools.cache
def _python_symbols() -> dict[str, int]:
    cells: dict[str, Any] = {
        "thread_key": ctypes.c_uint(_os.new_thread_key()),
        "watching": _watching,
        "ndarray": ctypes.c_void_p(),
    }
    hooks = {"truth": arguments.truth, "address": arguments.address}
    native_types.keep_forever(cells, hooks)
    found = {name: ctypes.addressof(cell) for name, cell in cells.items()}
    found.update({name: id(hook) for name, hook in hooks.items()})
    return {f"jitactors.python.{name}": address for name, address in found.items()}


def missing(keys: Iterable[str]) -> list[str]:
    """Which of these thunks and callbacks, and of the routines under them, are not here yet."""
    if not (absent := [key for key in keys if key not in addresses]):
        return []
    return absent + [key for key in glue_source.routines_for(absent) if key not in addresses]


def install(keys: list[str], names: list[str], image: Image) -> None:
    """Link what a worker made of `keys`. If another got there first, its copy stays in use."""
    with _lock:
        externals = [_find(name) for name, _ in image.externals]
        arena, start = _take(len(image.code) + -len(image.code) % GRAIN or GRAIN)
        code = bytearray(image.code)
        bases = patch.bases(image, start, 0, externals)
        patch.apply(HOST, image, image.fixups, [code], bases)
        arena.write_code(start, bytes(code))
        found = dict.fromkeys(keys, 0)
        found.update(zip(names, (start + offset for _, offset in image.entries), strict=True))
        # One update, so that another thread never sees a key without the symbols under it.
        addresses.update({name: at for name, at in found.items() if name not in addresses})


def _find(name: str) -> int:
    if address := _python_symbols().get(name) or addresses.get(name) or symbols.find(name):
        return address
    raise LinkError(f"this Python does not export {name}, which calls to generated code need")


def _take(size: int) -> tuple[Arena, int]:
    if not _arenas or _arenas[-1].inherited or _arenas[-1].code_space.largest < size + 64:
        _arenas.append(Arena(max(_ARENA_SIZE, 2 * size)))
    found = _arenas[-1].take(True, size, 64)
    assert found is not None
    return _arenas[-1], found


@functools.cache
def released() -> Callable[[Any, tuple[Any, ...], int], Any]:
    """The builtin that calls (function, arguments, address of the cancel byte) without the GIL."""
    return native_types.builtin("released", addresses[glue_source.RELEASED])


def _reset_lock() -> None:
    global _lock
    _lock = threading.Lock()


_os.on_fork(after_in_child=_reset_lock)
