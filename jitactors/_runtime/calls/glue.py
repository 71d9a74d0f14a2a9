"""The glue that this process has: compiled by any Jit's worker, and shared by all.

Routines stay for good. The code of thunks and callbacks is freed once their keys have gone.
"""

import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

from ..._errors import LinkError
from ..._link import call_frames, code_map, debugger, patch, symbols, unwind
from ..._memory import code_ranges
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._platform import cpython, fork
from ..._platform.host import SYSTEM
from ..._protocol import glue_keys
from ..._protocol.image import Description, Image
from ..guards import frames, stateless, traps
from ..loading import loader, signature_keys
from . import arguments, call_leases, callbacks, columns, kernels

_ALIGNMENT = 64

addresses: dict[str, int] = {}  # by key and by symbol; a file of routines has address 0
makers: dict[object, Callable[[signature_keys.Key], None]] = {}  # how to ask each Jit for a thunk
fork.on_fork(after_in_child=makers.clear)

# Each image in memory, with whether it has been shown to a debugger.
_loaded = weakref.WeakKeyDictionary[Allocation, bool]()


@functools.cache
def _python_symbols() -> dict[str, int]:
    """Fill in the record that glue shares with Python. Return the symbols that lead to Python."""
    functions = (
        *(arguments.truth, arguments.address, arguments.is_complex, frames.prepare),
        *(arguments.pointer_target, arguments.wide_integer, callbacks.Binding.bad_result),
        *(improve, call_leases.take, arguments.as_complex, columns.take_column),
        *(kernels.raise_failure, kernels.load_numpy, kernels.view_of),
        *(traps.on_fault, traps.on_stop, traps.on_interrupt, traps.on_throw, traps.on_catch),
    )
    shared, method = cpython.shared, sys.intern("__arrow_c_array__")
    cpython.keep_forever(shared, functions, method, _loaded, [callbacks.LIVE], code_map.shared_mark)
    for each in functions:
        setattr(shared, each.__name__, id(each))
    shared.arrow_method, shared.thread_key = id(method), frames.thread_key()
    shared.is_main_interpreter = cpython.in_main_interpreter()
    shared.code_ranges = ctypes.addressof(code_ranges.first)
    shared.trailer_mark = ctypes.addressof(code_map.shared_mark)
    return {
        "jitactors.shared": ctypes.addressof(shared),
        "jitactors.live_callbacks": cpython.count_address(callbacks.LIVE),
    }


def has(key: str) -> bool:
    return key in addresses or (isinstance(key, signature_keys.Key) and key.address != 0)


def address(key: signature_keys.Key) -> int:
    if key.hot and key.hot.address:
        return key.hot.address
    return key.address or addresses.get(key) or signature_keys.WORDS.address


def improve(function: Any, is_finalizing: Any = sys.is_finalizing) -> None:
    """Give a function its optimised thunk, or ask an open Jit for that. A busy thunk calls this."""
    if is_finalizing():  # and so this module may have lost its globals
        return
    if (hot := signature_keys.hot_key(function._export.thunk_key)).address:
        function._thunk = hot.address
    elif hot.asked_of not in (open_jits := makers.copy()) and open_jits:
        hot.asked_of, ask = open_jits.popitem()
        ask(hot)


def missing(keys: Iterable[str]) -> tuple[list[str], list[str]]:
    """The thunks and callbacks that are not here yet, and then the routines that are not."""
    if not (absent := [key for key in keys if not has(key)]):
        return [], []
    thunks = [key for key in absent if key.startswith(glue_keys.PER_SIGNATURE)]
    wanted = dict.fromkeys(absent + glue_keys.routines_for(absent))
    wanted.pop(glue_keys.REFUSE, None)  # the thunk of what cannot be called, which is in the core
    return thunks, [key for key in wanted if key not in addresses and key not in thunks]


class GlueLoad(NamedTuple):
    """What a worker has made of `keys`, for a memory manager to link."""

    keys: list[str]
    names: list[str]
    image: Image

    def _holding(self) -> dict[str, str]:
        """The keys that keep this code, by their text."""
        return {key: key for key in self.keys if key.startswith(glue_keys.PER_SIGNATURE)}

    def is_needed(self) -> bool:
        holding = self._holding()
        return not all(has(holding.get(name, name)) for name in (*self.keys, *self.names))

    def needs(self) -> list[list[Need]]:
        return [[(e[0], e[1], _ALIGNMENT) for e in loader.image_needs(self.image)]]

    def steps(self, memory: InFlightAllocation) -> Generator[None, None, None]:
        """If another Jit has got there first, its copy stays in use."""
        yield from ()
        with fork.lock:
            if self.is_needed():
                self._publish(_load(self.image, memory))
            if any(e.startswith(glue_keys.HOT_THUNK) for e in self.keys) and any(_loaded.values()):
                show_to_debugger()  # as it has been shown the thunk that this replaces

    def _publish(self, code: Allocation) -> None:
        holding, start, _loaded[code] = self._holding(), code.blocks[0], False
        for name, (_, offset) in zip(self.names, self.image.entries, strict=True):
            if not isinstance(key := holding.get(name), signature_keys.Key):
                addresses.setdefault(name, start + offset)
            elif not key.address:
                key.code, key.address = code, start + offset
        if not holding:
            cpython.keep_forever(code)
            for key in self.keys:  # last, so that no thread sees a key without the symbols under it
                addresses.setdefault(key, 0)


def _find(name: str) -> int:
    name = SYSTEM.glue_names.get(name, name)
    if address := _python_symbols().get(name) or addresses.get(name) or symbols.find(name):
        return address
    raise LinkError(f"this Python does not export {name}, which calls to generated code need")


def write(memory: InFlightAllocation, contents: loader.Contents) -> Allocation:
    """With no pause, since `fork.lock` is held."""
    for piece in filter(None, contents):
        memory.write(*piece)
    return memory.finalize()[0]


def _load(image: Image, memory: InFlightAllocation) -> Allocation:
    start, data = memory.blocks[0][0], memory.blocks[0][-1]
    bases = patch.bases(image, start, data, [_find(name) for name, _ in image.externals])
    code = write(memory, loader.image_contents(image, bases, b"", {}))
    for _, offset in image.constructors:
        if failure := ctypes.PYFUNCTYPE(ctypes.c_int)(start + offset)():
            raise OSError(failure, os.strerror(failure))
    _register(start, image, code)
    return code


def _register(start: int, image: Image, code: Allocation) -> None:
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
            code.registrations += (unwind.Table(start + offset + last),)


def show_to_debugger() -> None:
    """Show all the glue so far, so that a backtrace goes on through it."""
    with fork.lock:
        for code in [each for each, is_shown in _loaded.items() if not is_shown]:
            code.registrations += (debugger.SymbolFile(debugger.symbol_file(code.blocks[0])),)
            _loaded[code] = True


@functools.cache
def released() -> Callable[[Any, tuple[Any, ...], int], Any]:
    """The builtin that calls (function, arguments, address of the cancel byte) without the GIL."""
    return cpython.builtin("released", addresses[glue_keys.RELEASED])
