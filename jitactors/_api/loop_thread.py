"""A trio run in a thread of its own, hosting one Jit for the asyncio and blocking fronts."""

import contextlib
import inspect
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import trio

from .._actors.tasks import run_soon
from .._errors import ClosedError, JitError
from .._platform import interpreter
from .._protocol.tenants import Tenant
from . import jit
from .waiting import Request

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

    def ask(self, request: Request, message: object, tenant: Tenant) -> None:
        if not self._call_soon(self._start, request, [message], tenant):
            raise ClosedError("the Jit is closed")

    def cancel(self, request: Request) -> None:
        if request is self.opening:
            self._stopping = True  # first: either the run sees this, or we see its token
            self._call_soon(request.scope.cancel)
        elif request is not self.closing and not self._call_soon(request.cancel):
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

    def describe(self, door: str, tenant: Tenant) -> str:
        return repr(self._jit._serving(tenant)).replace("jitactors", door)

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

    def _start(self, request: Request, box: list[object], tenant: Tenant) -> None:
        if self._nursery is None:
            request.fail(ClosedError("the Jit is closed"))
        else:
            request.has_started = True
            ask = self._jit._dispatcher._serving(tenant)._ask
            self._nursery.start_soon(request.answer, ask, box)
