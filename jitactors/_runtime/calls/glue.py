"""The glue that this process has: compiled by any Jit's worker, and shared by all.

Routines stay for good. The code of thunks and callbacks is freed once their keys have gone.
"""

import contextlib
import ctypes
import functools
import os
import sys
import weakref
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
from ..loading import loader, signature_keys
from . import arguments, call_leases, callbacks, columns, kernels

_ARENA_SIZE = 2 << 20
_ALIGNMENT = 64
_PER_SIGNATURE = glue_keys.THUNK, glue_keys.CALLBACK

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
    "numpy_api": kernels.numpy_api,
}

UfuncLoop = cpython.record(
    "loop",
    *("contiguous", "strided", "may_raise", "takes_any_steps", "is_light", "block"),
    *("inputs", "operands", "sizes", "float_sizes", "has_divided_by_zero"),
)

# The head of a version in a Native's table, which `dispatch.py` describes.
Version = cpython.record("version", "bytes", "function", "mode", "key_length", "arguments")
LONGEST_KEY = MOST_PASSED = 64
cpython.OFFSETS.update(longest_key=LONGEST_KEY, most_passed=MOST_PASSED)
_arenas: list[Arena] = []


class _Code:
    """One image, in an arena."""

    def __init__(self) -> None:
        self.arena: Arena
        self.blocks: list[tuple[int, int]] = []  # the start and end of each
        self.registrations: list[unwind.Table | debugger.Entry] = []
        self.is_shown = False  # to a debugger

    def free(self) -> None:
        for each in self.registrations:
            each.remove()
        if not self.arena.inherited:
            for block in self.blocks:
                self.arena.give_back(*block)


class _Holder:
    """What keeps some code. The collector would drop it before a program's destructors had run."""

    __slots__ = ("__weakref__",)

    def __init__(self) -> None:
        cpython.hide_from_collector(self)


# Code is freed at the next `install`, and not by a finalizer, which could run in the middle of one.
_loaded: dict[weakref.ref[_Holder], _Code] = {}
_dropped: list[weakref.ref[_Holder]] = []


@functools.cache
def _python_symbols() -> dict[str, int]:
    cells["thread_key"] = frames.thread_key()
    cells["is_main_interpreter"] = ctypes.c_bool(cpython.in_main_interpreter())
    functions = (
        *(arguments.truth, arguments.address, arguments.is_complex, frames.prepare),
        *(arguments.pointer_target, arguments.wide_integer, callbacks.Binding.bad_result),
        *(call_leases.take, arguments.as_complex, columns.take_column),
        *(kernels.raise_failure, kernels.load_numpy, kernels.view_of),
        *(traps.on_fault, traps.on_stop, traps.on_interrupt, traps.on_throw, traps.on_catch),
    )
    objects: dict[str, object] = {each.__name__: each for each in functions}
    objects["arrow_method"] = sys.intern("__arrow_c_array__")
    cpython.keep_forever(cells, objects, _loaded, [callbacks.LIVE])
    found = {name: ctypes.addressof(cell) for name, cell in cells.items()}
    found.update({name: id(each) for name, each in objects.items()})
    found["live_callbacks"] = cpython.count_address(callbacks.LIVE)
    return {f"jitactors.python.{name}": address for name, address in found.items()}


def has(key: str) -> bool:
    return key in addresses or (isinstance(key, signature_keys.Key) and key.address != 0)


def address(key: signature_keys.Key) -> int:
    return key.address or addresses[key]


def missing(keys: Iterable[str]) -> tuple[list[str], list[str]]:
    """The thunks and callbacks that are not here yet, and then the routines that are not."""
    if not (absent := [key for key in keys if not has(key)]):
        return [], []
    thunks = [key for key in absent if key.startswith(_PER_SIGNATURE)]
    wanted = dict.fromkeys(absent + glue_keys.routines_for(absent))
    return thunks, [key for key in wanted if key not in addresses and key not in thunks]


def install(keys: list[str], names: list[str], image: Image) -> None:
    """Link what a worker made of `keys`. If another got there first, its copy stays in use."""
    with fork.lock:
        holding = {key: key for key in keys if key.startswith(_PER_SIGNATURE)}
        if all(has(holding.get(name, name)) for name in (*keys, *names)):
            return
        while _dropped:
            _loaded.pop(_dropped.pop()).free()
        holder, code = _Holder(), _Code()
        start = _load(image, code)
        _loaded[weakref.ref(holder, _dropped.append)] = code
        for name, (_, offset) in zip(names, image.entries, strict=True):
            if not isinstance(key := holding.get(name), signature_keys.Key):
                addresses.setdefault(name, start + offset)
            elif not key.address:
                key.code, key.address = holder, start + offset
        if not holding:
            cpython.keep_forever(holder)
            for key in keys:  # last, so that no thread sees a key without the symbols under it
                addresses.setdefault(key, 0)


def _find(name: str) -> int:
    name = SYSTEM.glue_names.get(name, name)
    if address := _python_symbols().get(name) or addresses.get(name) or symbols.find(name):
        return address
    raise LinkError(f"this Python does not export {name}, which calls to generated code need")


def _arena_with_room(size: int) -> Arena:
    room = size + _ALIGNMENT + pages.PAGE_SIZE
    for arena in _arenas:
        if not arena.inherited and arena.code_space.largest >= room:
            return arena
    _arenas.append(Arena(max(_ARENA_SIZE, 2 * room), is_glue=True))
    return _arenas[-1]


@contextlib.contextmanager
def _reserved(needs: list[Need], code: _Code) -> Iterator[InFlightAllocation]:
    """Blocks for `code`, which is freed if the `with` block raises. The first is executable."""
    code.arena = arena = _arena_with_room(needs[0][1])
    with contextlib.ExitStack() as undo:
        undo.callback(code.free)
        for is_code, size, _ in needs:
            size = round_up(size, arena.grains[is_code])
            start = arena.take(is_code, size, _ALIGNMENT)
            assert start is not None
            code.blocks.append((start, start + size))
        blocks = [start for start, _ in code.blocks]
        yield InFlightAllocation([Allocation(tuple(blocks))], [needs], arena.writer.write)
        undo.pop_all()


def _write(memory: InFlightAllocation, contents: loader.Contents) -> None:
    for _ in loader.write(memory, contents):  # with no pause, since `fork.lock` is held
        pass


def _load(image: Image, code: _Code) -> int:
    """Return the address of the code."""
    externals = [_find(name) for name, _ in image.externals]
    with _reserved(loader.image_needs(image), code) as memory:
        start, data = memory.blocks[0][0], memory.blocks[0][-1]
        bases = patch.bases(image, start, data, externals)
        _write(memory, loader.image_contents(image, bases, b"", {}))
        for _, offset in image.constructors:
            if failure := ctypes.PYFUNCTYPE(ctypes.c_int)(start + offset)():
                raise OSError(failure, os.strerror(failure))
    _register(start, image, code)
    return start


def _register(start: int, image: Image, code: _Code) -> None:
    """Tell the guards of stateless routines, and the unwinder of code with our personality.

    That code ends each table. Exceptions must not pass through any other glue.
    """
    description = Description.unpack(image.description)
    for name, offset, size in description.functions:
        if name.startswith(glue_keys.STATELESS_PREFIXES):
            stateless.add(start + offset, start + offset + size)
    for offset in description.frames:
        table = image.code[offset:]
        last = max(cie for _, _, cie in call_frames.records(table))
        if table.startswith(b"zP", last + 9):
            code.registrations.append(unwind.Table(start + offset + last))


def show_to_debugger() -> None:
    """Show all the glue so far, so that a backtrace goes on through it."""
    with fork.lock:
        for code in _loaded.values():
            if not code.is_shown:
                code.registrations.append(debugger.Entry(debugger.symbol_file(code.blocks[0][0])))
                code.is_shown = True


def add_code(code: bytes) -> int:
    """Return the address of a few instructions, which stay for good."""
    code += code_map.PLAIN_TRAILER
    with fork.lock, _reserved([(True, len(code), _ALIGNMENT)], _Code()) as memory:
        [start] = memory.blocks[0]
        _write(memory, [(start, code)])
    return start


@functools.cache
def released() -> Callable[[Any, tuple[Any, ...], int], Any]:
    """The builtin that calls (function, arguments, address of the cancel byte) without the GIL."""
    return cpython.builtin("released", addresses[glue_keys.RELEASED])
