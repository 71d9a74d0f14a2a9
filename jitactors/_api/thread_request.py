"""A request that another thread makes of a Jit's trio run."""

import contextvars
import time
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from .._actors.tasks import run_soon
from .._errors import ClosedError
from .tracing import Caller
from .waiting import Pending


class ThreadRequest(Pending):
    """It is asked in a task of its own, with a copy of its caller's context."""

    def __init__(
        self,
        token: trio.lowlevel.TrioToken,
        ask: Callable[[object, Caller], Awaitable[Any]],
        message: object,
    ) -> None:
        super().__init__()
        self._token, self._ask, self._message = token, ask, [message]
        # The end of the run cancels system tasks. By then the closing Jit has an answer for this.
        self._scope = trio.CancelScope(shield=True)
        self._has_started = False

    def start(self, run_hook: Callable[..., object] | None = None) -> None:
        """Send it. Its hooks go to `run_hook`, or else run on the thread that blocks."""
        caller = Caller(time.perf_counter(), run_hook or self.run_hook)
        if not call_soon(self._token, self._spawn, caller, contextvars.copy_context()):
            raise ClosedError("the Jit is closed")

    def cancel(self) -> None:
        if not call_soon(self._token, self._cancel):
            self.finish()

    # In the Jit's thread

    def _spawn(self, caller: Caller, context: contextvars.Context) -> None:
        try:
            trio.lowlevel.spawn_system_task(self._answer, caller, context=context)
            self._has_started = True
        except RuntimeError:  # the run is ending
            self.errors.append(ClosedError("the Jit is closed"))
            self.finish()

    async def _answer(self, caller: Caller) -> None:
        try:
            with self._scope:
                self.values.append(await self._ask(self._message.pop(), caller))
        except BaseException as error:  # a system task that raised would end the run
            self.errors.append(error.with_traceback(None))
        self.finish()

    def _cancel(self) -> None:
        self._scope.cancel()
        if not self._has_started:  # Ctrl-C came before it was sent
            self.finish()


def call_soon(
    token: trio.lowlevel.TrioToken, function: Callable[..., object], *arguments: object
) -> bool:
    """Have a trio run call a function. Return False if that run has ended."""
    try:
        run_soon(token, function, *arguments)
    except trio.RunFinishedError:
        return False
    return True
