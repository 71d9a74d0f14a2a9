"""Routines for going back into Python from generated code, and for leaving a call early."""

from __future__ import annotations

from typing import NoReturn

from ...._language.primitives import NULL, address_of, assembly, at, inline
from ...._platform.layouts import CallFrame
from ...._platform.objects import Binding, Object, Objects
from ...._platform.records import Int32, Ints
from .. import host
from . import c, core
from .c import shared

_WAS_RELEASED, _WAS_HELD = -1, -2  # beside the states that PyGILState_Ensure returns


def invoke(binding: Binding, args: Objects, count: int) -> Object:
    """Call the binding's function with these new references, any of which may have failed."""
    result = at(Object, 0)
    if not c.PyErr_Occurred():
        function = core.new_reference(binding, address_of(binding.function))
        result = c.PyObject_Vectorcall(function, args, count, NULL)
        c.Py_DecRef(function)
    for index in range(count):
        c.Py_DecRef(args[index])
    return result


def current() -> CallFrame:
    thread = core.this_thread()
    return thread.frame if thread else at(CallFrame, 0)


def suspend() -> CallFrame:
    """Return the current frame, or null, and leave none current: Python may switch stacks."""
    if frame := current():
        frame.thread.suspended += int(frame.guard) != 0
        frame.thread.frame = NULL
        core.disarm(frame)
    return frame


def resume(frame: CallFrame) -> None:
    if frame:
        frame.thread.frame = frame
        frame.thread.suspended -= int(frame.guard) != 0
        core.poll(frame)


def acquire_gil(frame: CallFrame) -> Int32:
    """Return what `release_gil` needs.

    PyGILState knows only the main interpreter. In any other the only callback is a namespace's
    refusal, and its frame knows whether the call has released the GIL.
    """
    if shared.is_main_interpreter or not frame:
        return c.PyGILState_Ensure()
    if not frame.state:
        return _WAS_HELD
    c.PyEval_RestoreThread(frame.state)
    return _WAS_RELEASED


def release_gil(gil: Int32) -> None:
    if gil == _WAS_RELEASED:
        c.PyEval_SaveThread()
    elif gil != _WAS_HELD:
        c.PyGILState_Release(gil)


def encloses(frame: CallFrame) -> bool:
    """Whether there is a frame, with no Python code between it and here, as after ctypes."""
    return bool(frame and at(Ints, frame.thread.depth)[0] == frame.depth)


def keep(frame: CallFrame) -> None:
    """Move the pending exception to a frame.

    The first one stays, unless this is no Exception: a KeyboardInterrupt or a SystemExit must not
    be lost, and stops a guarded call.
    """
    kind, value, traceback = frame.type, frame.value, frame.traceback
    if not c.PyErr_ExceptionMatches(c.EXCEPTION[0]):
        frame.must_stop = True
    elif kind:
        c.PyErr_Clear()
        return
    c.PyErr_Fetch(address_of(frame.type), address_of(frame.value), address_of(frame.traceback))
    if kind:
        c.Py_DecRef(kind)
        c.Py_DecRef(value)
        c.Py_DecRef(traceback)


@inline
def reset_modes(frame: CallFrame) -> None:
    """Put the processor's modes back as they were when the call began."""
    assembly(host.RESET_MODES, host.EXIT_CONSTRAINTS, address_of(frame.exit_sp))


def abandon(frame: CallFrame) -> NoReturn:  # type: ignore[misc]
    """Abandon every native frame down to the thunk's, which then raises the frame's exception."""
    reset_modes(frame)
    assembly(host.TAKE_EXIT, host.EXIT_CONSTRAINTS, address_of(frame.exit_sp))


def fail(binding: Binding, result: Object, frame: CallFrame, gil: Int32) -> None:
    """Leave Python after a callback has raised, and so has a null result, or returned a bad one.

    The exception is kept for the enclosing call. With no such call, it is reported as unraisable.
    """
    if result:
        c.PyErr_Clear()
        core.call_with_objects(shared.bad_result, binding, result)
    exits = binding.exits
    if encloses(frame) or (frame and not exits):
        keep(frame)
    else:
        c.PyErr_WriteUnraisable(binding)
        if exits:
            c.Py_FatalError(
                b"jitactors: a noreturn callback has no enclosing call of a Function to raise in"
            )
    c.Py_DecRef(result)
    release_gil(gil)
    resume(frame)
    if exits:
        abandon(frame)
