"""The application's end of a worker."""

import contextlib
import ctypes
import socket
import subprocess
import sys
import threading
from typing import Any

from .. import sockets
from ..posix.supervision import Timer as Timer
from ..posix.supervision import cpu_time as cpu_time
from ..posix.supervision import is_timeout as is_timeout
from .kernel import checked, kernel

assert sys.platform == "win32"

_EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000
_ABORTED, _FIRST_EXCEPTION = 3, 0x8000_0000


class Child:
    """A process, a socket to it, and a socket with its standard error that ends when it does."""

    def __init__(self, command: list[str]) -> None:
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            self.socket, remote = sockets.pair(ours, theirs)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.errors, forwarded = sockets.pair(ours, ours)
            self._job = _new_job(ours)
            popen: Any = subprocess.Popen(
                [*command, "standard input"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                creationflags=subprocess.DETACHED_PROCESS,  # Ctrl-C is for the application
            )
            self.popen = ours.enter_context(popen)
            ours.callback(popen.kill)
            checked(kernel.AssignProcessToJobObject(self._job, int(popen._handle)))
            with popen.stdin as channel:
                channel.write(remote.share(popen.pid))
            self._forwarder = threading.Thread(
                target=self._forward, args=(forwarded,), name="jitactors errors", daemon=True
            )
            self._forwarder.start()
            ours.pop_all()

    def _forward(self, errors: socket.socket) -> None:
        """Copy the process's output to a socket, since an event loop cannot wait for a pipe."""
        with errors, self.popen.stdout as pipe, contextlib.suppress(OSError):
            while words := pipe.read1():
                errors.sendall(words)

    def finish(self) -> None:
        """Once the process has ended, wait for all its output to reach `errors`."""
        kernel.CloseHandle(self._job)
        self._forwarder.join(1)


def _new_job(stack: contextlib.ExitStack) -> int:
    """Make a job object, whose processes end when this one does and so closes its handle."""
    stack.callback(kernel.CloseHandle, job := checked(kernel.CreateJobObjectW(0, 0)))
    limits = (ctypes.c_uint64 * 18)(0, 0, _KILL_ON_CLOSE)
    checked(kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits)))
    return job


def is_fault(status: int) -> bool:
    """Guess whether a worker ended by itself: a killer picks the status. Python fails with 1."""
    return status in (1, _ABORTED) or status >= _FIRST_EXCEPTION
