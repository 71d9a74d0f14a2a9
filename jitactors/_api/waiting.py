"""How a thread waits for something that a Jit's own thread does.

Values and errors cross threads in lists that the receiver empties. A Future would keep them: a
handle would outlive its drop, and an error would form a cycle with its traceback.
"""

import functools
import queue
from collections.abc import Callable
from typing import Any


class Pending:
    """It always finishes. By then there is a value or an error, or else nothing took effect."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.errors: list[BaseException] = []
        self.has_finished = False
        self._hooks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        # An event loop puts its own here, and then checks `has_finished`. So one sees the other.
        self.wake: Callable[[], object] = functools.partial(self._hooks.put, None)

    # In the Jit's thread

    def run_hook(self, function: Callable[..., object], *arguments: object) -> None:
        """Have the thread that blocks call a function."""
        self._hooks.put(functools.partial(function, *arguments))

    def finish(self) -> None:
        self.has_finished = True
        self.wake()

    # In the caller's

    def block(self, start: Callable[[], object], cancel: Callable[[], object]) -> Any:
        """Start it and wait. Ctrl-C cancels it, unless it has just taken effect."""
        try:
            start()
            self._wait()
        except BaseException:  # from a signal handler
            cancel()
            self._wait()  # so that nothing takes effect after we raise
            self.values.clear()
            raise
        return self.take()

    def _wait(self) -> None:
        # Not on a threading.Event, whose lock is written in Python, where Ctrl-C can break it.
        while not (self.has_finished and self._hooks.empty()):
            if hook := self._hooks.get():
                hook()

    def take(self) -> Any:
        """Return the value or raise the error, and keep neither."""
        if self.errors:
            raise self.errors.pop()
        return self.values.pop() if self.values else None
