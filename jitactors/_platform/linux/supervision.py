"""The application's end of a worker."""

import contextlib
import ctypes
import io
import os
import signal
import struct
import time

from ..libc import checked, libc
from ..posix.supervision import Child as Child
from ..posix.supervision import is_fault as is_fault


class Timer(io.FileIO):
    """A timer of real time, whose descriptor becomes readable when it expires."""

    def __init__(self) -> None:
        flags = os.O_CLOEXEC | os.O_NONBLOCK
        super().__init__(checked(libc().timerfd_create(time.CLOCK_MONOTONIC, flags)))

    def set(self, seconds: float) -> None:
        """Start it again from now."""
        setting = struct.pack("4q", 0, 0, *divmod(int(seconds * 1e9), 10**9))
        checked(libc().timerfd_settime(self.fileno(), 0, setting, None))

    def has_expired(self) -> bool:
        """Whether it has expired since this was last asked."""
        return bool(self.read(8))

    def disown(self) -> None:
        self.close()


def is_timeout(status: int) -> bool:
    return -status in (signal.SIGALRM, signal.SIGPROF)


def cpu_time(pid: int) -> int | None:
    """Return a process's CPU time in nanoseconds, or None if the system does not say."""
    clock = ctypes.c_int()
    with contextlib.suppress(OSError):
        if not libc().clock_getcpuclockid(pid, ctypes.byref(clock)):
            return time.clock_gettime_ns(clock.value)
    return None
