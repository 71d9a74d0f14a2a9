"""Python's half of a guard: the exception for a call that native code has decided to leave.

The signal handlers call these with addresses, and give the call's frame what they return or raise.
"""

import signal
from typing import Any

from ..._errors import JitError, Trap
from ..._platform import layouts
from ..._platform.records import structure
from . import backtrace, foreign_exceptions, frames

_NEAR_THE_STACK = 1 << 16
_SI_KERNEL = 128  # the si_code of a fault for which the processor gives no address
# By the signal and its si_code: the kind, and the words.
_CAUSES = {
    ("SIGSEGV", 1): ("bad address", "bad address {address:#x}"),
    ("SIGSEGV", 2): ("bad address", "bad address {address:#x} (access not permitted)"),
    ("SIGBUS", 1): ("bad address", "bad address {address:#x} (misaligned)"),
    ("SIGBUS", 2): ("bad address", "bad address {address:#x} (mapped, with no memory behind it)"),
    ("SIGFPE", 1): ("division", "integer division by zero, or overflow,"),
    ("SIGFPE", 2): ("division", "integer overflow"),
    ("SIGFPE", 3): ("division", "floating-point division by zero"),
    ("SIGFPE", 4): ("floating point", "floating-point overflow"),
    ("SIGFPE", 5): ("floating point", "floating-point underflow"),
    ("SIGFPE", 6): ("floating point", "inexact floating-point result"),
    ("SIGFPE", 7): ("floating point", "invalid floating-point operation"),
}
_OTHER_ACCESS = "bad address", "bad address {address:#x} ({name}, si_code {code})"
_OTHER_CAUSES = {
    "SIGSEGV": _OTHER_ACCESS,
    "SIGBUS": _OTHER_ACCESS,
    "SIGFPE": ("floating point", "floating-point exception (si_code {code})"),
}
_NO_ADDRESS = "protection fault (a non-canonical or misaligned address, or a forbidden instruction)"
_TRAP = "trap", "trap or illegal instruction"


def on_fault(call_at: int, report_at: int, _: int) -> Trap:
    report = structure(layouts.FaultReport).from_address(report_at)
    frames.this_thread().close_reserve(call_at)
    return _trap(*_cause(report, call_at), backtrace.of_report(report))


def _cause(report: Any, call_at: int) -> tuple[str, str]:
    address = report.address % 2**64
    name = signal.Signals(report.signal).name
    if name in ("SIGSEGV", "SIGBUS"):
        if report.code == _SI_KERNEL:
            return "bad address", _NO_ADDRESS
        is_misaligned = (name, report.code) == ("SIGBUS", 1)
        if report.sp - _NEAR_THE_STACK <= address < call_at and not is_misaligned:
            return "stack overflow", "stack overflow"
    kind, words = _CAUSES.get((name, report.code)) or _OTHER_CAUSES.get(name, _TRAP)
    return kind, words.format(address=address, name=name, code=report.code)


def _trap(kind: str, what: str, trace: list[int]) -> Trap:
    found = backtrace.frames(trace)
    return Trap(f"{what} in {found[0]}" if found else what.rstrip(","), kind, found)


def on_interrupt(*_: int) -> None:
    """The call is only paused. It stops if this raises."""
    if frames.this_thread().attend_to_signals() & layouts.SIGNALLED and frames.defers_ctrl_c():
        raise KeyboardInterrupt


def on_stop(*_: int) -> JitError:
    """What this returns is raised only if the frame has no exception yet: for a cancelled call."""
    on_interrupt()
    if frames.this_thread().record.notices & layouts.OVERFLOWED:  # amid a throw, which cannot go on
        return _trap("stack overflow", "stack overflow", [])
    return JitError("the call was stopped")


def on_throw(_: int, exception: int, trace: int) -> Trap:
    return _trap("exception", foreign_exceptions.describe(exception), backtrace.until_null(trace))


def on_catch(call_at: int, exception: int, _: int) -> None:
    if (
        not structure(layouts.CallFrame).from_address(call_at).must_stop
    ):  # or else this may be a second try
        foreign_exceptions.destroy(exception)
