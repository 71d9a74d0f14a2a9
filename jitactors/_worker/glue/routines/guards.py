"""Signal handlers, and the personality that catches what leaves a guarded call.

A handler decides by itself, with `walk`. Python (`_runtime/guards/traps.py`) makes the exception
after the handler has returned. A handler's first argument is the action that it displaced. Its last
is the thread's ucontext_t, as words.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import NoReturn

from ...._language.primitives import (
    NULL,
    address_of,
    assembly,
    at,
    atomic,
    function_at,
    inline,
    on_stack,
    routine,
)
from ...._platform.layouts import (
    OVERFLOWED,
    SIGNALLED,
    TICK_VALUE,
    WITHHELD,
    CallFrame,
    Displaced,
    FaultReport,
    ThreadRecord,
)
from ...._platform.objects import Object
from ...._platform.records import Bytes, Int32, Ints, Record, Words, embedded, size_of
from .. import host
from . import c, callbacks, core, walk
from .c import shared

IS_COLD = True

_SIGINT, _SIGILL, _SIGTRAP, _SIGBUS, _SIGSEGV = 2, 4, 5, 7, 11
_SIG_IGN, _SIG_SETMASK, _SS_ONSTACK, _SEGV_ACCERR, _PROT_READ_WRITE = 1, 2, 1, 2, 3
_SEARCH, _CLEAN_UP, _HANDLE = 1, 2, 6  # what the unwinder asks of a personality
_HANDLER_FOUND, _CONTINUE_UNWIND = 6, 8
_MOST_THROWN_FRAMES = 200
_MORE_CALLS = 50  # that Python may make beyond its recursion limit, to raise an exception
_MOST_ATTEMPTS = 100


class _Information(Record):
    """The start of a siginfo_t."""

    signal: Int32
    error: Int32
    code: Int32  # at most 0 if the signal was sent
    address: int
    value: int  # of a timer's signal, or a queued one


class _SignalSet(Record):
    bits: Words = embedded(16)


class _Stack(Record):
    start: int
    flags: Int32
    size: int


def handler(signal: Int32, info: _Information, context: Words) -> None: ...


@routine(has_context=True)
def on_fault(previous: Displaced, signal: Int32, info: _Information, context: Words) -> None:
    was_sent = info.code <= 0
    if not was_sent and _handle_fault(_guarded_frame(), info, context):
        return
    if _pass_on(previous, signal, info, context) or (was_sent and previous.handler == _SIG_IGN):
        return
    c.signal(signal, NULL)
    if was_sent or signal == _SIGTRAP:  # any other happens again on return
        c.raise_signal(signal)


@inline
def _handle_fault(frame: CallFrame, info: _Information, context: Words) -> bool:
    signal, pc = info.signal, context[host.PC]
    if signal == _SIGILL and _pass_stopping_point(frame, context):
        return True
    has_jumped = signal in (_SIGSEGV, _SIGBUS) and info.address == pc
    if signal == _SIGTRAP:
        pc -= host.BREAKPOINT_OVERRUN
    if frame and _leave_with_trap(frame, context, pc, has_jumped, False, info):
        return True
    return signal == _SIGSEGV and _open_reserve(frame, info.address, context)


@inline
def _open_reserve(frame: CallFrame, address: int, context: Words) -> bool:
    """If the stack is full where no call can be left, open its reserve so that this code can go on.

    The guarded call stops as soon as that returns. A callback's return polls by itself.
    """
    thread = core.this_thread()
    if not thread or not 0 <= address - thread.reserve < thread.reserve_size:
        return False
    failure = c.mprotect(thread.reserve, thread.reserve_size, _PROT_READ_WRITE)
    atomic("or", thread.notices, OVERFLOWED)
    if frame:
        _try_to_stop(frame, context, True)
        _keep_trying(frame)
    return not failure


def _leave_with_trap(
    frame: CallFrame, context: Words, pc: int, has_jumped: bool, diverts: bool, info: _Information
) -> bool:
    """If the call can be left, report the fault and leave it."""
    report = frame.thread.report
    if report.is_wanted:  # a tick may interrupt a fault's walk
        return False
    report.is_wanted, report.count = True, 0
    if not walk.can_leave(frame, context, pc, has_jumped, diverts):
        report.is_wanted = False
        return False
    report.signal, report.code, report.address = info.signal, info.code, info.address
    report.sp = context[host.SP]
    _exit_on_return(frame, context, address_of(_after_fault))
    return True


@inline
def _pass_stopping_point(frame: CallFrame, context: Words) -> bool:
    """At a checkpoint or the landing, put the thread where it was going, and try to stop it."""
    pc = context[host.PC]
    if frame and pc == walk.landing_address():
        context[host.PC], frame.diverted = frame.diverted, 0
    elif walk.arena_with(pc) and at(Ints, pc)[0] == host.CHECKPOINT_FAULT:
        context[host.PC] = pc - host.CHECKPOINT_JUMP_SIZE
    else:
        return False
    if core.should_stop(frame):
        core.disarm(frame)  # if it cannot stop, the code must get on until the next tick
        _try_to_stop(frame, context, True)
    return True


@routine(has_context=True)
def on_tick(previous: Displaced, signal: Int32, info: _Information, context: Words) -> None:
    if info.code >= 0 or info.value != TICK_VALUE:
        _pass_on(previous, signal, info, context)
    elif not (frame := _guarded_frame()):
        _deliver_withheld(core.this_thread())
    elif core.should_stop(frame):
        # A return is diverted only once a checkpoint has had its chance.
        _try_to_stop(frame, context, frame.is_armed)
        _keep_trying(frame)


@routine(has_context=True)
def on_interrupt(previous: Displaced, signal: Int32, info: _Information, context: Words) -> None:
    """Ctrl-C, on any thread.

    asyncio's handler would cancel the task as well as stop the call, so the first press during a
    call is withheld from it. A second is not, in case the call cannot stop.
    """
    thread, notice = shared.main_thread, WITHHELD
    is_in_call = bool(thread and (thread.frame or thread.suspended))
    if not (is_in_call and previous.withholds) or thread.notices & WITHHELD:
        _pass_on(previous, signal, info, context)
        notice = SIGNALLED
    if thread:
        atomic("or", thread.notices, notice)
        _tick_soon(thread)


@inline
def _deliver_withheld(thread: ThreadRecord) -> None:
    """Tell Python of a withheld Ctrl-C, if its call has ended and is not just in a callback."""
    if thread and not thread.suspended and atomic("and", thread.notices, ~WITHHELD) & WITHHELD:
        atomic("or", thread.notices, SIGNALLED)
        c.PyErr_SetInterrupt()


def _pass_on(previous: Displaced, signal: Int32, info: _Information, context: Words) -> bool:
    """Return False if there was no handler. Ours has its mask, and its flags but SA_RESETHAND."""
    if (address := previous.handler) <= _SIG_IGN:
        return False
    if previous.flags < 0:  # SA_RESETHAND
        previous.handler = 0
        if signal == _SIGINT:  # the next one ends the process, which needs no guard
            c.signal(signal, NULL)
    function_at(handler, address)(signal, info, context)
    return True


def arm(frame: CallFrame) -> None:
    """Send the first tick at once, since a loop of callbacks would be in Python for the timer's."""
    frame.is_armed = True
    c.pthread_sigqueue(c.pthread_self(), host.TICK_SIGNAL, TICK_VALUE)


def _keep_trying(frame: CallFrame) -> None:
    """Stop the thread at its next checkpoint, or at the next tick that can."""
    frame.is_armed = True
    frame.guard[0] = int(c.thread_pointer())
    _tick_soon(frame.thread)


def _tick_soon(thread: ThreadRecord) -> None:
    errno, setting = c.errno(), on_stack(Words, 4)
    setting[0] = setting[1] = setting[2] = 0
    setting[3], before = 1_000_000, errno[0]  # once, in so many nanoseconds
    c.timer_settime(thread.timer, 0, setting, NULL)
    errno[0] = before


def _try_to_stop(frame: CallFrame, context: Words, diverts: bool) -> None:
    """After Ctrl-C, a handler in Python decides, unless the stack has no room for one."""
    thread, pc, sp = frame.thread, context[host.PC], context[host.SP]
    if thread.notices & OVERFLOWED:
        info = on_stack(_Information)
        info.signal, info.code, info.address = _SIGSEGV, _SEGV_ACCERR, sp
        _leave_with_trap(frame, context, pc, False, diverts, info)
    elif walk.can_leave(frame, context, pc, False, diverts):
        is_certain = (thread.notices & WITHHELD != 0) | thread.is_cancelled | frame.must_stop
        frame.diverted = 0  # a longjmp may have skipped the landing
        if is_certain or sp < thread.python_floor or _pause(frame, context):
            _exit_on_return(frame, context, address_of(_after_stop))


def _pause(frame: CallFrame, context: Words) -> bool:
    """Run Python's handlers of signals as if the code had called them. Return whether one raised.

    Python needs the thread's own stack, so this moves there by allocating the whole gap.
    """
    stack, every, before = on_stack(_Stack), on_stack(_SignalSet), on_stack(_SignalSet)
    c.sigfillset(every)
    c.pthread_sigmask(_SIG_SETMASK, every, before)
    c.sigaltstack(NULL, stack)
    here, moves = c.stack_pointer(), stack.flags & _SS_ONSTACK
    gap = on_stack(Bytes, moves * (int(here) - context[host.SP] + walk.RED_ZONE))
    assembly("", "r", gap)
    in_use = moves * (stack.start + stack.size - int(here))
    _run_handlers(frame, address_of(context[host.SIGNAL_MASK]), here, in_use)
    c.set_stack_pointer(here)
    c.pthread_sigmask(_SIG_SETMASK, before, NULL)
    return frame.must_stop


def _run_handlers(frame: CallFrame, mask: int, in_use: Bytes, size: int) -> None:
    """Run them, and put back the part of the alternate stack that another signal overwrites."""
    blocked, copy = on_stack(_SignalSet), on_stack(Bytes, size)
    c.memcpy(copy, in_use, size)
    c.pthread_sigmask(_SIG_SETMASK, mask, blocked)
    _ask(shared.on_interrupt, frame, 0, 0)
    c.pthread_sigmask(_SIG_SETMASK, blocked, NULL)
    c.memcpy(in_use, copy, size)


def _exit_on_return(frame: CallFrame, context: Words, code: int) -> None:
    """Have the handler return into code(frame), in place of the abandoned frames.

    To return restores the signal mask. A walk from there ends at the null return address.
    """
    sp = ((frame.exit_sp - walk.RED_ZONE) & -16) - host.PUSHED_SIZE
    frame.diverted = at(Words, sp)[0] = context[host.LINK] = 0
    context[host.SP], context[host.PC], context[host.ARGUMENT] = sp, code, int(frame)


def _after_fault(frame: CallFrame) -> NoReturn:
    callbacks.reset_modes(frame)
    copy = on_stack(FaultReport)  # since any Python code might make a call that faults too
    c.memcpy(copy, frame.thread.report, size_of(FaultReport))
    frame.thread.report.is_wanted = False
    _ask(shared.on_fault, frame, int(copy), 0)
    callbacks.abandon(frame)


def _after_stop(frame: CallFrame) -> NoReturn:
    callbacks.reset_modes(frame)
    _ask(shared.on_stop, frame, 0, 0)
    callbacks.abandon(frame)


def _ask(judge: Object, frame: CallFrame, first: int, second: int) -> None:
    """Call judge(frame, first, second). An answer other than None is an exception for the frame.

    If it raises, a signal's handler has: keep that, and try again.
    """
    errno, calls_left, answer = c.errno(), at(Ints, frame.thread.depth), at(Object, 0)
    before, attempts = errno[0], _MOST_ATTEMPTS
    callbacks.suspend()
    gil = c.PyGILState_Ensure()
    calls_left[0] += _MORE_CALLS
    while attempts and not (answer := core.call(judge, NULL, 3, int(frame), first, second)):
        callbacks.keep(frame)
        frame.must_stop, attempts = True, attempts - 1
    if answer and answer is not c.NONE:
        c.PyErr_SetObject(answer.type, answer)
        callbacks.keep(frame)
    c.Py_DecRef(answer)
    calls_left[0] -= _MORE_CALLS
    c.PyGILState_Release(gil)
    callbacks.resume(frame)
    errno[0] = before


def _guarded_frame() -> CallFrame:
    frame = callbacks.current()
    return frame if frame and frame.guard else at(CallFrame, 0)


def personality(version: Int32, actions: Int32, kind: int, exception: int, context: int) -> Int32:
    """Catch an exception that would leave a guarded call.

    In the unwinder's search the stack is whole. By the time that it handles, destructors have run.
    An exception cannot pass a diverted return, so the call stops there.
    """
    # It names a personality only to be among the tables that the unwinder is given.
    assembly(".cfi_personality 0x1b, personality", "")
    frame, trace = _guarded_frame(), on_stack(Words, _MOST_THROWN_FRAMES + 1)
    if not callbacks.encloses(frame):
        return _CONTINUE_UNWIND
    is_stopping = frame.diverted != 0
    if actions == _SEARCH:
        if not is_stopping:
            trace[c.backtrace(trace, _MOST_THROWN_FRAMES)] = 0
            _ask(shared.on_throw, frame, exception, int(trace))
        return _HANDLER_FOUND
    if actions == _HANDLE or (actions == _CLEAN_UP and is_stopping):
        _ask(shared.on_catch, frame, exception, 0)
        if is_stopping:
            _after_stop(frame)
        callbacks.abandon(frame)
    return _CONTINUE_UNWIND
