"""A request that another thread makes of a Jit's trio run.

Values and errors cross threads in lists that the receiver empties. A Future would keep them: a
handle would outlive its drop, and an error would form a cycle with its traceback.
"""

import functools
import queue
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import trio

from .._errors import ClosedError
from .._runtime.lifetime import under_construction
from .tracing import Caller, Run

Ask = Callable[[object, Caller], Awaitable[Any]]


class Request:
    """`done` always ends. By then the request has a value or an error, or it had no effect.

    Its hooks go to `run`. Without that, they run on the thread that `block`s.
    """

    def __init__(self, run: Run | None = None) -> None:
        self.done: Future[None] = Future()
        self.done.set_running_or_notify_cancel()  # so that asyncio cannot cancel it
        self.values: list[Any] = []
        self.errors: list[BaseException] = []
        self.scope = trio.CancelScope()
        self.has_started = False
        self._held_up = under_construction.waiting.get()  # by whoever asks
        self._has_finished = False
        self._hooks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._caller = Caller(time.perf_counter(), run or functools.partial(_put, self._hooks))

    # In the Jit's thread

    async def answer(self, ask: Ask, box: list[Any]) -> None:
        under_construction.waiting.set(self._held_up)
        try:
            with self.scope:
                self.values.append(await ask(box.pop(), self._caller))
        except Exception as error:
            self.errors.append(error.with_traceback(None))
        except trio.Cancelled:  # the run is ending
            self.errors.append(ClosedError("the Jit is closed"))
            raise
        finally:
            self.finish()

    def cancel(self) -> None:
        self.scope.cancel()
        if not self.has_started:  # Ctrl-C came before it was sent
            self.finish()

    def fail(self, error: Exception) -> None:
        self.errors.append(error)
        self.finish()

    def finish(self) -> None:
        if not self._has_finished:
            self._has_finished = True
            self.done.set_result(None)
            self._hooks.put(None)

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
        """Not on `done`, whose lock is written in Python, where Ctrl-C can break it."""
        while not (self._has_finished and self._hooks.empty()):
            if hook := self._hooks.get():
                hook()

    def take(self) -> Any:
        """Return the value or raise the error, and keep neither."""
        if self.errors:
            raise self.errors.pop()
        return self.values.pop() if self.values else None


def _put(hooks: Any, function: Callable[..., object], *arguments: object) -> None:
    hooks.put(functools.partial(function, *arguments))
