"""What each thread keeps for the calls that may be left early."""

import ctypes
import functools
import os
import signal
import sys
import threading
from typing import Any

from ..._errors import Trap
from ..._platform import cpython, fork, layouts, processes, signals
from ..._platform.layouts import OVERFLOWED, SIGNALLED, UNPREPARED, WITHHELD
from ..._platform.records import size_of, structure

_ROOM_FOR_PYTHON = 256 << 10
_MOST_RECURSION = 64 << 20  # bytes of stack, where that has no limit of its own

_local = threading.local()
_spare_records: list[Any] = []


@functools.cache
def thread_key() -> int:
    """The key under which glue finds the calling thread's record."""
    key = cpython.shared.thread_key = processes.new_thread_key()
    return key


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
            cpython.keep_forever(
                record := structure(layouts.ThreadRecord)()
            )  # a daemon thread may outlive Python
            self.record = record
        self.record.depth, self.record.notices = cpython.depth_address(), UNPREPARED
        self.record.reserve_size = 0
        start, size = self.record.stack, self.record.stack_size = processes.stack_extent()
        self.record.recursion_floor = start + max(
            min(size // 4, 2 * _ROOM_FOR_PYTHON), size - _MOST_RECURSION
        )
        processes.set_thread_value(thread_key(), ctypes.addressof(self.record))

    def prepare_for_guards(self) -> None:
        if self.record.notices & UNPREPARED:
            self._stack = self._stack or self._new_stack()
            self._stack.use()
            if self._timer_pid != os.getpid():
                self.record.timer, self._timer_pid = signals.new_timer(), os.getpid()
            if threading.current_thread() is threading.main_thread():
                cpython.shared.main_thread = ctypes.addressof(self.record)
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
        report_size = size_of(layouts.FaultReport)
        stack = signals.AlternateStack(report_size + layouts.CACHED_RULES * size_of(layouts.Rule))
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
        self.record.is_cancelled = True
        if self._timer_pid == os.getpid():
            signals.tick_soon(self.record.timer)

    def end_cancellation(self) -> None:
        self.record.is_cancelled = False

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing() and self._identity == threading.get_ident():
            processes.set_thread_value(thread_key(), 0)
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
    cpython.shared.main_thread = 0
    forget_preparation()


fork.on_fork(after_in_child=_reset_in_child)
