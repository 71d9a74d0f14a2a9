"""The glue that this process has: compiled by any Jit's worker, shared by all, and never freed."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._errors import LinkError
from ..._link import call_frames, code_map, debugger, patch, symbols, unwind
from ..._memory import code_ranges
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._memory.arena import Arena
from ..._platform import cpython, fork, pages
from ..._platform.host import SYSTEM
from ..._protocol import glue_keys
from ..._protocol.image import Description, Image, round_up
from .. import doorbell
from ..guards import frames, stateless, traps
from ..loading import loader
from . import arguments, call_leases, callbacks

_ARENA_SIZE = 2 << 20
_ALIGNMENT = 64

addresses: dict[str, int] = {}  # by key and by symbol; a file of routines has address 0
# The variables that glue shares with Python.
cells: dict[str, Any] = {
    **{name: ctypes.c_void_p() for name in ("ndarray", "arm", "personality", "find_object")},
    "doorbell": doorbell.descriptor,
    "ending_threads": ctypes.c_size_t(),
    "code_ranges": code_ranges.first,
    "stateless_ranges": stateless.first,
    "trailer_mark": code_map.shared_mark,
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
        *(traps.on_fault, traps.on_stop, traps.on_interrupt, traps.on_throw, traps.on_catch),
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
        start = _load(image)
        for name, (_, offset) in zip(names, image.entries, strict=True):
            addresses.setdefault(name, start + offset)
        for key in keys:  # last, so that no thread sees a key without the symbols under it
            addresses.setdefault(key, 0)


def _find(name: str) -> int:
    name = SYSTEM.glue_names.get(name, name)
    if address := _python_symbols().get(name) or addresses.get(name) or symbols.find(name):
        return address
    raise LinkError(f"this Python does not export {name}, which calls to generated code need")


def _arena_with_room(size: int) -> Arena:
    room = size + _ALIGNMENT + pages.PAGE_SIZE
    if not _arenas or _arenas[-1].inherited or _arenas[-1].code_space.largest < room:
        _arenas.append(Arena(max(_ARENA_SIZE, 2 * room), is_glue=True))
    return _arenas[-1]


@contextlib.contextmanager
def _reserved(needs: list[Need]) -> Iterator[InFlightAllocation]:
    """Blocks that are never freed, unless the `with` block raises. The first is for code."""
    arena, blocks = _arena_with_room(needs[0][1]), []
    with contextlib.ExitStack() as undo:
        for is_code, size, _ in needs:
            size = round_up(size, arena.grains[is_code])
            start = arena.take(is_code, size, _ALIGNMENT)
            assert start is not None
            undo.callback(arena.give_back, start, start + size)
            blocks.append(start)
        yield InFlightAllocation([Allocation(tuple(blocks))], [needs], arena.writer.write)
        undo.pop_all()


def _write(memory: InFlightAllocation, contents: loader.Contents) -> None:
    for _ in loader.write(memory, contents):  # with no pause, since `fork.lock` is held
        pass


def _load(image: Image) -> int:
    """Return the address of the code."""
    externals = [_find(name) for name, _ in image.externals]
    with _reserved(loader.image_needs(image)) as memory:
        start, data = memory.blocks[0][0], memory.blocks[0][-1]
        bases = patch.bases(image, start, data, externals)
        _write(memory, loader.image_contents(image, bases, b"", {}))
        for _, offset in image.constructors:
            if failure := ctypes.PYFUNCTYPE(ctypes.c_int)(start + offset)():
                raise OSError(failure, os.strerror(failure))
    _register(start, image)
    return start


def _register(start: int, image: Image) -> None:
    """Tell the guards of stateless routines, and the unwinder of code with our personality.

    That code ends each table. Exceptions must not pass through any other glue.
    """
    _hidden_from_debugger.append(start)
    description = Description.unpack(image.description)
    for name, offset, size in description.functions:
        if name.startswith(glue_keys.STATELESS_PREFIXES):
            stateless.add(start + offset, start + offset + size)
    for offset in description.frames:
        table = image.code[offset:]
        last = max(cie for _, _, cie in call_frames.records(table))
        if table.startswith(b"zP", last + 9):
            unwind.Table(start + offset + last)


def show_to_debugger() -> None:
    """Show all the glue so far, so that a backtrace goes on through it."""
    with fork.lock:
        while _hidden_from_debugger:
            cpython.keep_forever(debugger.Entry(debugger.symbol_file(_hidden_from_debugger[-1])))
            _hidden_from_debugger.pop()


def add_code(code: bytes) -> int:
    """Return the address of a few instructions, which stay for good."""
    code += code_map.PLAIN_TRAILER
    with fork.lock, _reserved([(True, len(code), _ALIGNMENT)]) as memory:
        [start] = memory.blocks[0]
        _write(memory, [(start, code)])
    return start


@functools.cache
def released() -> Callable[[Any, tuple[Any, ...], int], Any]:
    """The builtin that calls (function, arguments, address of the cancel byte) without the GIL."""
    return cpython.builtin("released", addresses[glue_keys.RELEASED])
