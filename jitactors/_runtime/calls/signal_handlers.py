"""The process's signal handlers. There are none until the first guarded module is loaded.

Each passes on what is not its own to the handler that it displaced. Python replaces a handler
without passing anything on, so the functions that do that are wrapped, to put ours back in front.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import faulthandler
import functools
from collections.abc import Callable, Generator
from typing import Any

from ..._errors import JitError
from ..._link import symbols
from ..._link.code_map import PLAIN_TRAILER
from ..._memory.allocation import InFlightAllocation, Need
from ..._platform import cpython, fork, layouts, signals
from ..._platform.host import HOST
from ..._platform.records import structure
from ..._protocol import glue_keys
from ..guards import frames, stateless
from . import glue

_ROUTINES = {
    **dict.fromkeys(signals.FAULTS, "jitactors.on_fault"),
    layouts.TICK: "jitactors.on_tick",
    "SIGINT": "jitactors.on_interrupt",
}

# One for each displaced action, so that a chain through a later handler and back cannot loop.
_handlers: dict[tuple[str, int, int, bool], int] = {}
_displaced: dict[int, Any] = {}  # by the address of our handler
# Handlers that are yet to be used, for each routine. They are written ahead, since one may be
# needed when no Jit is open.
stubs: dict[str, list[tuple[int, Any]]] = {}
_STUBS_FOR_A_ROUTINE = 64


class HandlerStubs:
    """Their code, for a memory manager to write. Each passes its own record to its routine."""

    _routines = [*dict.fromkeys(_ROUTINES.values())] * _STUBS_FOR_A_ROUTINE

    def needs(self) -> list[list[Need]]:
        return [[(True, len(self._routines) * HOST.trampoline_size + len(PLAIN_TRAILER), 64)]]

    def steps(self, memory: InFlightAllocation) -> Generator[None, None, None]:
        yield from ()
        [[start]], code, made = memory.blocks, b"", dict[str, list[tuple[int, Any]]]()
        for routine in self._routines:
            made.setdefault(routine, []).append(
                (start + len(code), record := structure(layouts.Displaced)())
            )
            code += HOST.trampoline(ctypes.addressof(record), glue.addresses[routine])
        with fork.lock:
            if not stubs:
                cpython.keep_forever(
                    glue.write(memory, [(start, code + PLAIN_TRAILER)]), _displaced
                )
                stubs.update(made)


def install() -> None:
    """Put our handlers in front of any others. The guards' glue and `stubs` must be there."""
    with fork.lock:
        _set_up()
        for name in _ROUTINES:
            current = signals.action(name)
            is_unhandled_ctrl_c = name == "SIGINT" and current.handler <= 1
            if current.handler not in _displaced and not is_unhandled_ctrl_c:
                withholds = name == "SIGINT" and frames.defers_ctrl_c()
                handler = _handler(name, current.handler, current.flags, withholds)
                signals.handle(name, handler, current)


def _handler(*key: Any) -> int:
    if key not in _handlers:
        if not (unused := stubs[_ROUTINES[key[0]]]):
            raise JitError(
                f"guards can pass signals on to only {_STUBS_FOR_A_ROUTINE} other handlers"
            )
        _handlers[key], previous = unused.pop()
        _, previous.handler, previous.flags, previous.withholds = key
        _displaced[_handlers[key]] = previous
    _displaced[_handlers[key]].handler = key[1]  # one that runs only once may have been spent
    return _handlers[key]


@functools.cache
def _set_up() -> None:
    cpython.shared.find_object = symbols.find("_dl_find_object")
    prototype = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)
    stateless.add_libraries(prototype(glue.addresses[glue_keys.UNWIND_INDEX]))
    for name in ("arm", "personality"):
        setattr(cpython.shared, name, glue.addresses["jitactors." + name])
    for module, name in ((_signal, "signal"), (faulthandler, "enable"), (faulthandler, "disable")):
        setattr(module, name, _followed_by_install(getattr(module, name)))


def _followed_by_install(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        result = function(*args, **keywords)
        frames.forget_preparation()  # faulthandler brings a small alternate stack of its own
        install()
        return result

    return wrapper
