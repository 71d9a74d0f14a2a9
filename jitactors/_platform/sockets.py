"""Sockets that an event loop can wait for on any system."""

import contextlib
import socket
import threading
import time

NO_SIGNAL: int = getattr(socket, "MSG_NOSIGNAL", 0)  # the application may not ignore SIGPIPE


def pair(
    ours: contextlib.ExitStack, theirs: contextlib.ExitStack
) -> tuple[socket.socket, socket.socket]:
    """Open a pair of sockets. Only the second blocks, whatever socket.setdefaulttimeout says."""
    near, far = socket.socketpair()
    ours.enter_context(near).setblocking(False)
    theirs.enter_context(far).setblocking(True)
    return near, far


class ThreadTimer:
    """A timer of real time, whose descriptor becomes readable when it expires."""

    def __init__(self) -> None:
        self.closed = False
        self._due: float | None = None
        self._changed = threading.Condition()
        with contextlib.ExitStack() as stack:
            self._reader, self._writer = pair(stack, stack)
            threading.Thread(target=self._run, name="jitactors timer", daemon=True).start()
            stack.pop_all()

    def fileno(self) -> int:
        return self._reader.fileno()

    def set(self, seconds: float) -> None:
        """Start it again from now."""
        with self._changed:
            self.has_expired()
            self._due = time.monotonic() + seconds
            self._changed.notify()

    def has_expired(self) -> bool:
        """Whether it has expired since this was last asked."""
        with contextlib.suppress(BlockingIOError):
            return bool(self._reader.recv(64))
        return False

    def _run(self) -> None:
        with self._changed:
            while not self.closed:
                if self._due is not None and self._due <= time.monotonic():
                    self._due = None
                    self._writer.send(b"!")
                self._changed.wait(self._due and self._due - time.monotonic())

    def close(self) -> None:
        with self._changed:
            self.disown()
            self._changed.notify()

    def disown(self) -> None:
        """Close it without its lock, which in a forked child may be held for good."""
        self.closed = True
        self._reader.close()
        self._writer.close()
