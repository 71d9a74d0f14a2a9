"""Python's half of a guard: decide whether a call can be left, and with which exception.

glue/guards.ll calls these from its handlers, with addresses. None means: do not leave.
"""

import signal

from ..._errors import JitError, Trap
from ..._platform import pages, signals
from ..._platform.host import HOST
from . import backtrace, foreign_exceptions, frames

_NEAR_THE_STACK = 1 << 16
_DIVISION = "division", "integer division by zero, or overflow,"
_TRAP = "trap", "trap or illegal instruction"


def on_fault(call_at: int, context: int, information: int) -> Trap | None:
    call, fault = (
        frames.CallFrame.from_address(call_at),
        signals.Information.from_address(information),
    )
    pc, registers = backtrace.registers(context)
    sp = registers[HOST.registers.stack_pointer]
    is_access = fault.number in (signal.SIGSEGV, signal.SIGBUS)
    if fault.number == signal.SIGTRAP and len(HOST.trap) == 1:
        pc -= 1  # x86 reports a breakpoint after it has run
    if (trace := backtrace.walk(pc, registers, call, is_access and fault.address == pc)) is None:
        return None
    if not is_access:
        is_division = fault.number == signal.SIGFPE
        return _trap(*(_DIVISION if is_division else _TRAP), trace)
    if sp - _NEAR_THE_STACK <= fault.address < call_at:
        return _trap("stack overflow", "stack overflow", trace)
    return _trap("bad address", f"bad address {fault.address:#x}", trace)


def _trap(kind: str, what: str, trace: list[int]) -> Trap:
    found = backtrace.frames(trace)
    return Trap(f"{what} in {found[0]}" if found else what, kind, found)


def on_tick(call_at: int, context: int, _: int) -> JitError | None:
    """What this returns is raised only if the frame has no exception yet: for a cancelled call."""
    call = frames.CallFrame.from_address(call_at)
    if frames.this_thread().attend_to_signals() & frames.SIGNALLED and frames.defers_ctrl_c():
        raise KeyboardInterrupt
    is_cancelled = call.cancel and pages.load_words(call.cancel, 1)[0]
    if (call.must_stop or is_cancelled) and backtrace.walk(*backtrace.registers(context), call):
        return JitError("the call was stopped")
    return None


def on_throw(_: int, exception: int, trace: int) -> Trap:
    return _trap("exception", foreign_exceptions.describe(exception), backtrace.until_null(trace))


def on_catch(call_at: int, exception: int, _: int) -> None:
    if not frames.CallFrame.from_address(call_at).must_stop:  # or else this may be a second try
        foreign_exceptions.destroy(exception)
