"""A trio run in a thread of its own, hosting one Jit for the asyncio and blocking fronts."""

import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from .._errors import JitError
from .._platform import interpreter
from .._protocol.tenants import Tenant
from .opening import launching
from .waiting import Pending

if TYPE_CHECKING:  # the thread imports these, once it has started the workers
    from .jit import Jit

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
    """Opens a Jit in a new thread, and keeps it open until `stop`. Any thread may use it."""

    def __init__(self, options: dict[str, Any]) -> None:
        interpreter.check_threads_are_real()
        self.opening = Pending()
        self.closing = Pending()  # it has an error if the Jit itself failed
        self._jit: Jit
        self._pid = os.getpid()
        self._is_stopping = False
        self._cancel: Callable[[], object] = lambda: None
        self._thread = threading.Thread(None, self._run, "jitactors", [options], daemon=True)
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
        is_open_here = self._pid == os.getpid() and hasattr(self, "_jit")
        return is_open_here and self._jit._dispatcher.ingress.is_cut_off()

    def checked_jit(self) -> "Jit":
        """Return the open Jit, or raise if the calling thread cannot ask it."""
        self._jit._table.check_open()
        interpreter.check_threads_are_real()
        if threading.current_thread() is self._thread:
            raise RuntimeError("a log handler or finalizer on the Jit's own thread cannot ask it")
        return self._jit

    def stop(self) -> bool:
        """Start to close the Jit. Return whether the caller can wait for `closing`."""
        # The thread does not exist in a forked child, and never runs again once Python is exiting.
        if self._pid != os.getpid() or sys.is_finalizing() or self.has_lost_descriptors:
            return False
        self._is_stopping = True  # first: either the run sees this, or we see its `_cancel`
        self._cancel()
        return threading.current_thread() is not self._thread

    def join(self) -> None:
        self._thread.join()

    def describe(self, front: str, tenant: Tenant) -> str:
        return repr(self._jit._serving(tenant)).replace("jitactors", front, 1)

    # The rest runs in the thread.

    def _run(self, options: dict[str, Any]) -> None:
        try:
            with launching(options) as running:
                import trio

                trio.run(self._keep_open, running)
        except BaseException as error:
            self._stay_if_descriptors_are_lost()  # trio closes them once the traceback goes
            (self.closing if self.opening.has_finished else self.opening).errors.append(error)
        self.opening.finish()
        self.closing.finish()

    async def _keep_open(self, running: contextlib.AbstractAsyncContextManager["Jit"]) -> None:
        import trio

        from .thread_request import call_soon

        with trio.CancelScope() as scope:
            token = trio.lowlevel.current_trio_token()
            self._cancel = functools.partial(call_soon, token, scope.cancel)
            if self._is_stopping:
                return
            async with running as self._jit:
                self.opening.finish()
                while True:
                    await trio.sleep(_WATCH_INTERVAL)
                    self._stay_if_descriptors_are_lost()

    def _stay_if_descriptors_are_lost(self) -> None:
        """Block for ever, since their numbers may now be those of the application's files."""
        if self.has_lost_descriptors:
            threading.Event().wait()
