"""A trio run in a thread of its own, hosting one Jit for the asyncio and blocking fronts.

Values and errors cross threads in lists that the receiver empties. A Future would keep them: a
handle would outlive its drop, and an error would form a cycle with its traceback.
"""

import contextlib
import inspect
import os
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

import trio

from .._actors.tasks import run_soon
from .._errors import ClosedError, JitError
from .._platform import interpreter
from .._runtime.lifetime import under_construction
from . import jit

_P = ParamSpec("_P")
_R = TypeVar("_R")
_WATCH_INTERVAL = 3600.0  # trio polls again after a day at most


def takes_options_of(model: Callable[_P, Any]) -> Callable[[Callable[..., _R]], Callable[_P, _R]]:
    """Show type checkers and `inspect` what a function's `**options` are."""

    def decorate(function: Callable[..., _R]) -> Callable[_P, _R]:
        parameters = list(inspect.signature(model).parameters.values())
        vars(function)["__signature__"] = inspect.signature(function).replace(parameters=parameters)
        return function

    return decorate


class Request:
    """`done` always ends. By then the request has a value or an error, or it had no effect."""

    def __init__(self) -> None:
        self.done: Future[None] = Future()
        self.done.set_running_or_notify_cancel()  # so that asyncio cannot cancel it
        self.values: list[Any] = []
        self.errors: list[BaseException] = []
        self.scope = trio.CancelScope()
        self.has_started = False
        self.held_up = under_construction.waiting.get()  # by whoever asks
        self._has_finished = False
        self._wake_up: queue.SimpleQueue[None] = queue.SimpleQueue()

    def finish(self) -> None:
        if not self._has_finished:
            self._has_finished = True
            self.done.set_result(None)
            self._wake_up.put(None)

    def wait(self) -> None:
        """Not on `done`, whose lock is written in Python, where Ctrl-C can break it."""
        while not self._has_finished:
            self._wake_up.get()

    def take(self) -> Any:
        """Return the value or raise the error, and keep neither."""
        if self.errors:
            raise self.errors.pop()
        return self.values.pop() if self.values else None


class LoopThread:
    """Any thread may call its methods."""

    def __init__(self, options: dict[str, Any]) -> None:
        interpreter.check_threads_are_real()
        self.opening = Request()  # its scope is around the Jit's whole life
        self.closing = Request()  # it has an error if the Jit itself failed
        self._opener = jit.open_jit(**options)
        self._jit: jit.Jit
        self._pid = os.getpid()
        self._token: trio.lowlevel.TrioToken | None = None
        self._nursery: trio.Nursery | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="jitactors", daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            raise JitError(f"{error}; raise the ulimit on threads or on address space") from None
        except BaseException:  # Ctrl-C, perhaps once the thread runs. Nobody else can stop it
            if self.stop() and self._thread.is_alive():
                self.join()
            raise

    @property
    def has_lost_descriptors(self) -> bool:
        """Whether the application has closed them, so that nothing can wake the thread."""
        return self._pid == os.getpid() and hasattr(self, "_jit") and self._jit._is_cut_off()

    def check_caller(self) -> None:
        self._jit._check_open()
        interpreter.check_threads_are_real()
        if threading.current_thread() is self._thread:
            raise RuntimeError("a log handler or finalizer on the Jit's own thread cannot ask it")

    def ask(self, request: Request, message: object) -> None:
        if not self._call_soon(self._start, request, [message]):
            raise ClosedError("the Jit is closed")

    def cancel(self, request: Request) -> None:
        if request is self.opening:
            self._stopping = True  # first: either the run sees this, or we see its token
            self._call_soon(request.scope.cancel)
        elif request is not self.closing and not self._call_soon(self._cancel, request):
            request.finish()

    def stop(self) -> bool:
        """Start to close the Jit. Return whether the caller can wait for `closing`."""
        # The thread does not exist in a forked child, and never runs again once Python is exiting.
        if self._pid != os.getpid() or sys.is_finalizing() or self.has_lost_descriptors:
            return False
        self.cancel(self.opening)
        return threading.current_thread() is not self._thread

    def join(self) -> None:
        self._thread.join()

    def describe(self, door: str) -> str:
        return repr(self._jit).replace("jitactors", door)

    def _call_soon(self, function: Callable[..., object], *arguments: object) -> bool:
        if self._token is not None:
            with contextlib.suppress(trio.RunFinishedError):
                run_soon(self._token, function, *arguments)
                return True
        return False

    # The rest runs in the thread.

    def _run(self) -> None:
        try:
            trio.run(self._main)
        except BaseException as error:
            self._stay_if_descriptors_are_lost()  # trio closes them once the traceback goes
            self._fail(error)
        for request in self.opening, self.closing:
            request.finish()

    def _fail(self, error: BaseException) -> None:
        (self.closing if self.opening.done.done() else self.opening).errors.append(error)

    async def _main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if self._stopping:
            return
        # The requests' nursery is outside, so that each gets its ClosedError and is not cancelled.
        async with trio.open_nursery() as self._nursery:
            try:
                await self._keep_open()
            except Exception as error:
                self._fail(error)
            self._nursery = None

    async def _keep_open(self) -> None:
        with self.opening.scope:
            async with self._opener as self._jit:
                self.opening.finish()
                while True:
                    await trio.sleep(_WATCH_INTERVAL)
                    self._stay_if_descriptors_are_lost()

    def _stay_if_descriptors_are_lost(self) -> None:
        """Block for ever, since their numbers may now be those of the application's files."""
        if self.has_lost_descriptors:
            threading.Event().wait()

    def _start(self, request: Request, box: list[object]) -> None:
        if self._nursery is None:
            request.errors.append(ClosedError("the Jit is closed"))
            request.finish()
        else:
            request.has_started = True
            self._nursery.start_soon(self._answer, request, box)

    def _cancel(self, request: Request) -> None:
        request.scope.cancel()
        if not request.has_started:  # Ctrl-C came before it was sent
            request.finish()

    async def _answer(self, request: Request, box: list[object]) -> None:
        under_construction.waiting.set(request.held_up)
        with request.scope:
            try:
                request.values.append(await self._jit.ask(box.pop()))
            except Exception as error:
                request.errors.append(error.with_traceback(None))
        request.finish()
