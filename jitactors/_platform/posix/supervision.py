"""The application's end of a worker."""

import contextlib
import signal
import subprocess

from .. import sockets
from ..watchdog import TIMEOUT_STATUS

Timer = sockets.ThreadTimer

_OWN_FAULTS = ("SIGABRT", "SIGSEGV", "SIGBUS", "SIGILL", "SIGTRAP")


class Child:
    """A process, a socket to it, and a socket with its standard error that ends when it does."""

    def __init__(self, command: list[str]) -> None:
        """Run the command, with the number of its socket as one more argument."""
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            self.socket, remote = sockets.pair(ours, theirs)
            self.errors, remote_errors = sockets.pair(ours, theirs)
            while remote.fileno() < 3:  # the application has closed a standard stream
                remote = theirs.enter_context(remote.dup())
            self.popen = subprocess.Popen(
                [*command, str(remote.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=remote_errors.fileno(),
                stderr=remote_errors.fileno(),
                pass_fds=[remote.fileno()],
                # Ctrl-C is for the application. A new session would also keep it away, but Linux
                # schedules sessions apart, and the worker's niceness would then mean nothing.
                process_group=0,
            )
            ours.pop_all()

    def finish(self) -> None:
        """Once the process has ended, wait for all its output to reach `errors`."""


def is_timeout(status: int) -> bool:
    return status == TIMEOUT_STATUS


def is_fault(status: int) -> bool:
    """Whether a worker ended by itself, and was not killed from outside."""
    return status > 0 or any(-status == getattr(signal, name) for name in _OWN_FAULTS)


def cpu_time(pid: int) -> int | None:
    """Return None, since macOS does not tell another process's CPU time."""
    return None
