"""Signal handlers, alternate stacks and the timers that interrupt one thread. Linux only."""

import ctypes
import functools
import mmap
import signal
import struct
import threading
import time

from . import fork
from .layouts import TICK, TICK_VALUE
from .libc import checked, libc
from .linux import memory
from .pages import PAGE_SIZE

FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP")

_SA_SIGINFO, _SA_ONSTACK, _SA_RESTART, _SA_NODEFER = 4, 1 << 27, 1 << 28, 1 << 30
_SS_DISABLE, _SIGEV_THREAD_ID = 2, 4
_STACK_SIZE = 1 << 20  # the handlers that we displace run on it too
_LARGEST_RESERVE = 256 << 10
_MILLISECOND = struct.pack("4q", 0, 0, 0, 1_000_000)


class Action(ctypes.Structure):
    """A struct sigaction. A handler of 0 is the default, and 1 ignores the signal."""

    _fields_ = (
        ("handler", ctypes.c_size_t),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_size_t),
    )


def action(name: str) -> Action:
    found = Action()
    checked(libc().sigaction(getattr(signal, name), None, ctypes.byref(found)))
    return found


def handle(name: str, handler: int, previous: Action) -> None:
    """With the mask and flags of the previous handler, so the kernel applies those for it."""
    is_handled = previous.handler > 1
    kept = previous.flags & (_SA_ONSTACK | _SA_RESTART | _SA_NODEFER) if is_handled else _SA_RESTART
    needed = _SA_SIGINFO if name == "SIGINT" else _SA_SIGINFO | _SA_ONSTACK
    new = Action(handler, previous.mask, kept | needed)
    checked(libc().sigaction(getattr(signal, name), ctypes.byref(new), None))


class AlternateStack:
    """Handlers run on it, so they still can once the thread's own stack is full."""

    def __init__(self, scratch_size: int) -> None:
        self._size = _STACK_SIZE + scratch_size
        self._start = memory.map_data(self._size)
        self.scratch = self._start + _STACK_SIZE  # zeros, for the handlers' own use

    def use(self) -> None:
        """On the calling thread."""
        libc().sigaltstack(struct.pack("PiN", self._start, 0, _STACK_SIZE), None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [getattr(signal, e) for e in (*FAULTS, TICK)])

    def close(self) -> None:
        if libc().sigaltstack(struct.pack("PiN", 0, _SS_DISABLE, 0), None) == 0:
            memory.unmap(self._start, self._size)


class StackReserve:
    """The lowest part of the calling thread's stack, which faults until a handler opens it.

    A library that overflows the rest can then go on, and return to where a guard can leave.
    """

    def __init__(self, start: int, size: int) -> None:
        self._thread = threading.get_ident()
        self.start = start
        self.size = min(_LARGEST_RESERVE, size // 8) // PAGE_SIZE * PAGE_SIZE
        # The main thread's stack is mapped as it grows. The kernel's write makes it grow, or fails.
        if self.size and libc().sigaltstack(None, ctypes.c_void_p(self.start)):
            self.size = 0

    def close(self) -> None:
        _reserves[self._thread] = self
        libc().mprotect(self.start, self.size, 0)

    def open(self) -> None:
        libc().mprotect(self.start, self.size, mmap.PROT_READ | mmap.PROT_WRITE)
        _reserves.pop(self._thread, None)


_reserves: dict[int, StackReserve] = {}  # those that may be closed, by thread


def _open_reserves_in_child() -> None:
    """The other threads are gone, and the C library gives their stacks to new ones."""
    for thread in _reserves.keys() - {threading.get_ident()}:
        _reserves[thread].open()


fork.on_fork(after_in_child=_open_reserves_in_child)


def new_timer() -> int:
    """One that sends TICK to the calling thread. A forked child does not inherit it."""
    event = struct.pack(
        "Piii44x", TICK_VALUE, getattr(signal, TICK), _SIGEV_THREAD_ID, threading.get_native_id()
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
