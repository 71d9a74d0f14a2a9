"""What a call keeps on the stack if it may be left early, and what each thread keeps for those."""

import ctypes
import functools
import os
import signal
import sys
import threading
from typing import Any

from ..._errors import Trap
from ..._platform import cpython, fork, processes, signals

# The bits of a thread's `notices`, which a guarded call attends to before it starts.
UNPREPARED = 1  # it lacks its timer or its alternate stack
SIGNALLED = 2  # Python's handler for Ctrl-C is due
WITHHELD = 4  # there was a Ctrl-C that Python has not been told of
OVERFLOWED = 8  # its stack's reserve is open, so its guarded calls must end
cpython.OFFSETS.update(
    notice_signalled=SIGNALLED,
    notice_withheld=WITHHELD,
    notice_overflowed=OVERFLOWED,
    notice_stops=SIGNALLED | WITHHELD | OVERFLOWED,
)

CallFrame = cpython.record(
    "frame",
    *("type", "value", "traceback"),  # the exception that the call will raise
    "outer",  # the enclosing frame
    "thread",
    "state",  # Python's thread state, if the call has released the GIL
    "depth",  # of Python's stack
    "guard",  # the address of the arena's checkpoint word, or 0 for an unguarded call
    "diverted",  # the return address of a foreign frame that now returns to the guards, or 0
    "blocks",  # the list of those that kernels have allocated in this call
    "must_stop",
    "is_armed",  # whether it has set the checkpoint word
    *("exit_sp", "exit_fp", "exit_pc", "exit_modes"),
)
ThreadRecord = cpython.record(
    "thread",
    "frame",  # the innermost, or 0 while Python runs
    "suspended",  # how many of its guarded calls are running Python
    "depth",  # the address of Python's count
    "notices",
    "timer",
    "is_cancelled",  # whether its `in_thread` is, which stops each guarded call within that
    "python_floor",  # the stack has room to run Python above this address
    *("reserve", "reserve_size"),  # of its stack
    *("stack", "stack_size", "recursion_floor"),  # zeros where the system does not say
    *("report", "rules"),  # the addresses of a Report and of a hash table, for walks of the stack
    *("walks", "is_walking"),
)
# One entry of that table. _worker/glue/unwind_rules.ll describes it.
_Rule = cpython.record(
    "rule", "walk", "pc", "kind", "register", "offset", "fp_at", "return_at", "is_signed"
)
_CACHED_RULES = 4096
_ROOM_FOR_PYTHON = 256 << 10
_MOST_RECURSION = 64 << 20  # bytes of stack, where that has no limit of its own
FRAMES_AT_EACH_END = 100  # of a long backtrace


class Report(ctypes.Structure):
    """What a signal handler saw of a fault."""

    _fields_ = (
        *[(name, ctypes.c_uint64) for name in ("is_wanted", "number", "code", "address", "sp")],
        ("count", ctypes.c_uint64),  # of all the frames, whether or not they are kept
        ("frames", ctypes.c_uint64 * (2 * FRAMES_AT_EACH_END)),
    )


cpython.OFFSETS.update(
    {f"report_{name}": getattr(Report, name).offset for name, *_ in Report._fields_},
    report_size=ctypes.sizeof(Report),
    frames_at_each_end=FRAMES_AT_EACH_END,
    rule_words=ctypes.sizeof(_Rule) // 8,
    cached_rules=_CACHED_RULES,
)

main_thread = ctypes.c_size_t()  # its record, once it has a timer

_local = threading.local()
_spare_records: list[Any] = []


@functools.cache
def thread_key() -> ctypes.c_size_t:
    """The key under which glue finds the calling thread's record."""
    return ctypes.c_size_t(processes.new_thread_key())


class Thread:
    """Owns a thread's record, for as long as Python knows the thread."""

    def __init__(self) -> None:
        self._identity = threading.get_ident()
        self._stack: signals.AlternateStack | None = None
        self._reserve: signals.StackReserve | None = None
        self._timer_pid = 0
        try:
            self.record = _spare_records.pop()
        except IndexError:
            cpython.keep_forever(record := ThreadRecord())  # a daemon thread may outlive Python
            self.record = record
        self.record.depth, self.record.notices = cpython.depth_address(), UNPREPARED
        self.record.reserve_size = 0
        start, size = self.record.stack, self.record.stack_size = processes.stack_extent()
        self.record.recursion_floor = start + max(
            min(size // 4, 2 * _ROOM_FOR_PYTHON), size - _MOST_RECURSION
        )
        processes.set_thread_value(thread_key().value, ctypes.addressof(self.record))

    def prepare_for_guards(self) -> None:
        if self.record.notices & UNPREPARED:
            self._stack = self._stack or self._new_stack()
            self._stack.use()
            if self._timer_pid != os.getpid():
                self.record.timer, self._timer_pid = signals.new_timer(), os.getpid()
            if threading.current_thread() is threading.main_thread():
                main_thread.value = ctypes.addressof(self.record)
            self._reserve = self._reserve or self._new_reserve()
            self.record.notices &= ~UNPREPARED

    def _new_reserve(self) -> signals.StackReserve:
        """It starts open, since the thread may be deep in its stack already."""
        reserve, record = (
            signals.StackReserve(self.record.stack, self.record.stack_size),
            self.record,
        )
        record.reserve, record.reserve_size = reserve.start, reserve.size
        record.python_floor = reserve.start + reserve.size + _ROOM_FOR_PYTHON
        record.notices |= OVERFLOWED
        return reserve

    def close_reserve(self, call_at: int) -> bool:
        """Return whether it is closed. It stays open if the call's frame is within it, or near."""
        if self.record.notices & OVERFLOWED and (reserve := self._reserve):
            if 0 <= call_at - reserve.start < reserve.size * 5 // 4:
                return False
            self.record.notices &= ~OVERFLOWED  # first, since closing it may overflow again
            reserve.close()
        return True

    def _new_stack(self) -> signals.AlternateStack:
        report_size = ctypes.sizeof(Report)
        stack = signals.AlternateStack(report_size + _CACHED_RULES * ctypes.sizeof(_Rule))
        self.record.report, self.record.rules = stack.scratch, stack.scratch + report_size
        return stack

    def attend_to_signals(self) -> int:
        """Run Python's handlers, which may raise. Return the notices that there were."""
        notices: int = self.record.notices
        if notices & (SIGNALLED | WITHHELD):
            self.record.notices = notices & ~(SIGNALLED | WITHHELD)
            cpython.check_signals()
            if notices & WITHHELD:
                raise KeyboardInterrupt
        return notices

    def cancel(self) -> None:
        """From any thread, while this one is known to run: stop its guarded calls."""
        self.record.is_cancelled = 1
        if self._timer_pid == os.getpid():
            signals.tick_soon(self.record.timer)

    def end_cancellation(self) -> None:
        self.record.is_cancelled = 0

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing() and self._identity == threading.get_ident():
            processes.set_thread_value(thread_key().value, 0)
            if self._timer_pid == os.getpid():
                signals.delete_timer(self.record.timer)
            if self._reserve:  # the C library gives the stack to a later thread
                self._reserve.open()
            if self._stack:
                self._stack.close()
            _spare_records.append(self.record)


def this_thread() -> Thread:
    if (thread := vars(_local).get("thread")) is None:
        thread = _local.thread = Thread()
    return thread


def prepare(module: Any, calls: int, guarded_at: int) -> None:
    """The slow half of entering a frame. `guarded_at` is its address, or 0 if it is unguarded."""
    if not calls:
        module.first_use()
    thread = this_thread()
    if guarded_at:
        thread.prepare_for_guards()
        if not thread.close_reserve(guarded_at):
            raise Trap("stack overflow", "stack overflow")
        thread.attend_to_signals()


def defers_ctrl_c() -> bool:
    """Whether the handler is that of asyncio.run, which only cancels a task at its next await."""
    handler = getattr(signal.getsignal(signal.SIGINT), "func", None)
    return getattr(handler, "__qualname__", None) == "Runner._on_sigint"


def forget_preparation() -> None:
    """The calling thread has lost its timer or its alternate stack."""
    if thread := vars(_local).get("thread"):
        thread.record.notices |= UNPREPARED


def _reset_in_child() -> None:
    main_thread.value = 0
    forget_preparation()


fork.on_fork(after_in_child=_reset_in_child)
