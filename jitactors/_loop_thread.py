"""A trio run in a thread of its own, hosting one Jit for the asyncio and blocking front doors."""

import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import trio

from ._errors import ClosedError
from ._jit import Jit


class Request:
    """`done` always ends. By then the request has a value or an error, or it had no effect."""

    def __init__(self, token: trio.lowlevel.TrioToken) -> None:
        self.done = _uncancellable()
        self.values: list[Any] = []
        self.errors: list[Exception] = []
        self.scope = trio.CancelScope()
        self._token = token

    def cancel(self) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self.scope.cancel)

    def take(self) -> Any:
        """Return the value or raise the error, and keep neither."""
        if self.errors:
            raise self.errors.pop()
        return self.values.pop()


def _uncancellable() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


class LoopThread:
    def __init__(self, opener: Callable[[], contextlib.AbstractAsyncContextManager[Jit]]) -> None:
        self.opened = _uncancellable()
        self.closed = _uncancellable()  # it has the error, if the Jit itself failed
        self.jit: Jit
        self._opener = opener
        self._pid = os.getpid()
        self._token: trio.lowlevel.TrioToken | None = None
        self._nursery: trio.Nursery | None = None
        self._stopping = False
        self._stop = trio.Event()
        threading.Thread(target=self._run, name="jitactors", daemon=True).start()

    def _run(self) -> None:
        try:
            trio.run(self._main)
        except BaseException as error:
            (self.closed if self.opened.done() else self.opened).set_exception(error)
        if not self.closed.done():
            self.closed.set_result(None)

    async def _main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        failure = None
        # The requests' nursery is outside, so that each gets its ClosedError and is not cancelled.
        async with trio.open_nursery() as self._nursery:
            try:
                async with self._opener() as self.jit:
                    self.opened.set_result(None)
                    if not self._stopping:
                        await self._stop.wait()
            except Exception as error:
                failure = error
            self._nursery = None
        if failure:
            raise failure

    def stop(self) -> None:
        self._stopping = True  # first: either the run sees this, or we see its token
        if self._token and not self.is_inherited:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._stop.set)

    @property
    def is_inherited(self) -> bool:
        return self._pid != os.getpid()

    def ask(self, message: object) -> Request:
        """Any thread may call this."""
        self.jit._check_open()
        assert self._token is not None
        request = Request(self._token)
        try:
            self._token.run_sync_soon(self._start, request, [message])
        except trio.RunFinishedError:
            raise ClosedError("the Jit is closed") from None
        return request

    def _start(self, request: Request, box: list[object]) -> None:
        if self._nursery is None:
            request.errors.append(ClosedError("the Jit is closed"))
            request.done.set_result(None)
        else:
            self._nursery.start_soon(self._answer, request, box)

    async def _answer(self, request: Request, box: list[object]) -> None:
        # The message comes in a box, so that this thread holds no handle once the caller can wake.
        with request.scope:
            try:
                request.values.append(await self.jit.ask(box.pop()))
            except Exception as error:
                request.errors.append(error.with_traceback(None))
        request.done.set_result(None)
