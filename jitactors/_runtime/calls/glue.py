"""The glue that this process has: compiled by any Jit's worker, shared by all, and never freed."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ..._errors import LinkError
from ..._link import call_frames, code_map, debugger, patch, symbols, unwind
from ..._memory import code_ranges
from ..._memory.arena import GRAIN, Arena
from ..._platform import cpython, fork, pages
from ..._platform.host import HOST, SYSTEM
from ..._protocol import glue_keys
from ..._protocol.image import FIXUP, Description, Image, round_up
from .. import doorbell
from ..guards import frames, traps
from . import arguments, call_leases, callbacks

_ARENA_SIZE = 2 << 20
_ALIGNMENT = 64

addresses: dict[str, int] = {}  # by key and by symbol; a file of routines has address 0
# The variables that glue shares with Python.
cells: dict[str, Any] = {
    **{name: ctypes.c_void_p() for name in ("ndarray", "arm", "personality")},
    "doorbell": doorbell.descriptor,
    "ending_threads": ctypes.c_size_t(),
    "code_ranges": code_ranges.first,
    "main_thread": frames.main_thread,
}

_arenas: list[Arena] = []
_hidden_from_debugger: list[int] = []  # the address of each image


@functools.cache
def _python_symbols() -> dict[str, int]:
    cells["thread_key"] = frames.thread_key()
    functions = (
        *(arguments.truth, arguments.address, arguments.is_complex, frames.prepare),
        *(arguments.pointer_target, arguments.wide_integer, callbacks.Binding.bad_result),
        call_leases.take,
        *(traps.on_fault, traps.on_tick, traps.on_throw, traps.on_catch),
    )
    objects: dict[str, object] = {each.__name__: each for each in functions}
    objects["arrow_method"] = sys.intern("__arrow_c_array__")
    cpython.keep_forever(cells, objects, [callbacks.LIVE])
    found = {name: ctypes.addressof(cell) for name, cell in cells.items()}
    found.update({name: id(each) for name, each in objects.items()})
    found["live_callbacks"] = cpython.count_address(callbacks.LIVE)
    return {f"jitactors.python.{name}": address for name, address in found.items()}


def missing(keys: Iterable[str]) -> tuple[list[str], list[str]]:
    """The thunks and callbacks that are not here yet, and then the routines that are not."""
    if not (absent := [key for key in keys if key not in addresses]):
        return [], []
    thunks = [key for key in absent if key.startswith((glue_keys.THUNK, glue_keys.CALLBACK))]
    wanted = dict.fromkeys(absent + glue_keys.routines_for(absent))
    return thunks, [key for key in wanted if key not in addresses and key not in thunks]


def install(keys: list[str], names: list[str], image: Image) -> None:
    """Link what a worker made of `keys`. If another got there first, its copy stays in use."""
    with fork.lock:
        if all(name in addresses for name in (*keys, *names)):
            return
        start = _write(image)
        for name, (_, offset) in zip(names, image.entries, strict=True):
            addresses.setdefault(name, start + offset)
        for key in keys:  # last, so that no thread sees a key without the symbols under it
            addresses.setdefault(key, 0)


def _find(name: str) -> int:
    name = SYSTEM.glue_names.get(name, name)
    if address := _python_symbols().get(name) or addresses.get(name) or symbols.find(name):
        return address
    raise LinkError(f"this Python does not export {name}, which calls to generated code need")


def _take_code(size: int) -> tuple[Arena, int, int]:
    """Return the block's start and end."""
    room = size + _ALIGNMENT + pages.PAGE_SIZE
    if not _arenas or _arenas[-1].inherited or _arenas[-1].code_space.largest < room:
        _arenas.append(Arena(max(_ARENA_SIZE, 2 * room), is_glue=True))
    size = round_up(size, _arenas[-1].grains[True])
    start = _arenas[-1].take(True, size, _ALIGNMENT)
    assert start is not None
    return _arenas[-1], start, start + size


def _write(image: Image) -> int:
    """Return the address of the code. Glue has no initialised data."""
    externals = [_find(name) for name, _ in image.externals]
    arena, start, end = _take_code(len(image.code) + code_map.trailer_size(image))
    code, data_size = bytearray(image.code), round_up(image.data_size, GRAIN)
    data = arena.take(False, data_size, _ALIGNMENT) if data_size else 0
    assert data is not None
    try:
        bases = patch.bases(image, start, data, externals)
        patch.apply(HOST, image, FIXUP.iter_unpack(image.fixups), [code], bases)
        arena.writer.write(start, bytes(code) + code_map.trailer(image))
        for _, offset in image.constructors:
            if failure := ctypes.PYFUNCTYPE(ctypes.c_int)(start + offset)():
                raise OSError(failure, os.strerror(failure))
    except Exception:
        arena.give_back(start, end)
        if data:
            arena.give_back(data, data + data_size)
        raise
    _register(start, image)
    return start


def _register(start: int, image: Image) -> None:
    """Exceptions must not pass through glue, apart from what has our personality. That is last."""
    _hidden_from_debugger.append(start)
    for offset in Description.unpack(image.description).frames:
        table = image.code[offset:]
        last = max(cie for _, _, cie in call_frames.records(table))
        if table.startswith(b"zP", last + 9):
            unwind.Table(start + offset + last)


def show_to_debugger() -> None:
    """All the glue so far, so that a backtrace goes on through it."""
    with fork.lock:
        while _hidden_from_debugger:
            cpython.keep_forever(debugger.Entry(debugger.symbol_file(_hidden_from_debugger[-1])))
            _hidden_from_debugger.pop()


def add_code(code: bytes) -> int:
    """Return the address of a few instructions, which stay for good."""
    with fork.lock:
        arena, start, _ = _take_code(len(code) + len(code_map.PLAIN_TRAILER))
        arena.writer.write(start, code + code_map.PLAIN_TRAILER)
        return start


@functools.cache
def released() -> Callable[[Any, tuple[Any, ...], int], Any]:
    """The builtin that calls (function, arguments, address of the cancel byte) without the GIL."""
    return cpython.builtin("released", addresses[glue_keys.RELEASED])
