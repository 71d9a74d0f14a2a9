"""Signal handlers, alternate stacks and the timers that interrupt one thread. Linux only."""

import ctypes
import functools
import signal
import struct
import threading
import time

from .libc import checked, libc
from .linux import memory

FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP")
TICK = "SIGURG"  # by default it is ignored, and debuggers let it pass

_SA_SIGINFO, _SA_ONSTACK, _SA_RESTART, _SA_NODEFER = 4, 1 << 27, 1 << 28, 1 << 30
_SS_DISABLE, _SIGEV_THREAD_ID = 2, 4
_STACK_SIZE = 1 << 20  # Python runs on it
_MILLISECOND = struct.pack("4q", 0, 0, 0, 1_000_000)


class Action(ctypes.Structure):
    """A struct sigaction. A handler of 0 is the default, and 1 ignores the signal."""

    _fields_ = (
        ("handler", ctypes.c_size_t),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_size_t),
    )


class Information(ctypes.Structure):
    """The start of a siginfo_t."""

    _fields_ = (
        ("number", ctypes.c_int),
        ("error", ctypes.c_int),
        ("code", ctypes.c_int),
        ("address", ctypes.c_size_t),
    )


def action(name: str) -> Action:
    found = Action()
    checked(libc().sigaction(getattr(signal, name), None, ctypes.byref(found)))
    return found


def handle(name: str, handler: int, previous: Action) -> None:
    """System calls restart, or not, as they did."""
    restarts = _SA_RESTART if name == TICK else previous.flags & _SA_RESTART
    new = Action(handler, flags=_SA_SIGINFO | _SA_ONSTACK | _SA_NODEFER | restarts)
    checked(libc().sigaction(getattr(signal, name), ctypes.byref(new), None))


class AlternateStack:
    """Handlers run on it, so they still can once the thread's own stack is full."""

    def __init__(self) -> None:
        self._start = memory.map_data(_STACK_SIZE)

    def use(self) -> None:
        """On the calling thread."""
        libc().sigaltstack(struct.pack("PiN", self._start, 0, _STACK_SIZE), None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [getattr(signal, e) for e in (*FAULTS, TICK)])

    def close(self) -> None:
        if libc().sigaltstack(struct.pack("PiN", 0, _SS_DISABLE, 0), None) == 0:
            memory.unmap(self._start, _STACK_SIZE)


def new_timer() -> int:
    """One that sends TICK to the calling thread. A forked child does not inherit it."""
    event = struct.pack(
        "Piii44x", 0, getattr(signal, TICK), _SIGEV_THREAD_ID, threading.get_native_id()
    )
    timer = ctypes.c_size_t()
    checked(_timers().timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)))
    return timer.value


def tick_soon(timer: int) -> None:
    _timers().timer_settime(ctypes.c_size_t(timer), 0, _MILLISECOND, None)


def delete_timer(timer: int) -> None:
    _timers().timer_delete(ctypes.c_size_t(timer))


@functools.cache
def _timers() -> ctypes.PyDLL:
    return ctypes.PyDLL("librt.so.1", use_errno=True)  # the C library has them from glibc 2.34
