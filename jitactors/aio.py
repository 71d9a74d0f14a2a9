"""The Jit for asyncio. Its actors run under trio in a thread; its handles are the usual ones."""

import contextlib as _contextlib
import functools as _functools
import typing as _t
from collections import abc as _abc
from concurrent.futures import Future as _Future

from . import _jit
from ._loop_thread import LoopThread as _LoopThread
from ._methods import Methods as _Methods

__all__ = ["Jit", "open_jit"]

_P = _t.ParamSpec("_P")


class Jit(_Methods):
    """What `open_jit` yields. A request that raises CancelledError had no effect."""

    def __init__(self, thread: _LoopThread) -> None:
        self._thread = thread

    async def _ask(self, message: object) -> _t.Any:
        request = self._thread.ask(message)
        await _see_through(request.done, request.cancel, lambda: bool(request.values))
        return request.take()

    def __repr__(self) -> str:
        return repr(self._thread.jit).replace(".Jit", ".aio.Jit")


async def _see_through(
    future: _Future[None], on_cancel: _abc.Callable[[], None], took_effect: _abc.Callable[[], bool]
) -> None:
    """Wait for the other thread to finish, even if this task is cancelled meanwhile."""
    import asyncio  # so that trio programs do not pay for it

    waiter, cancellation = asyncio.wrap_future(future), None
    while not waiter.done():
        try:
            await asyncio.wait([waiter])
        except asyncio.CancelledError as error:
            cancellation = error.args
            on_cancel()
    if cancellation is not None and not took_effect():
        waiter.exception()
        raise asyncio.CancelledError(*cancellation)
    if cancellation is not None and (task := asyncio.current_task()):
        # Too late to undo. Report the truth, and cancel at the next await, as trio would.
        asyncio.get_running_loop().call_soon(_cancel_again, task)
    waiter.result()


def _cancel_again(task: _t.Any) -> None:
    if task.cancelling():  # zero if the timeout that cancelled it has been left since
        task.uncancel()
        task.cancel()


def _in_thread(
    opener: _abc.Callable[_P, _contextlib.AbstractAsyncContextManager[_jit.Jit]],
) -> _abc.Callable[_P, _contextlib.AbstractAsyncContextManager[Jit]]:
    @_contextlib.asynccontextmanager
    async def open_jit(*args: _P.args, **options: _P.kwargs) -> _abc.AsyncIterator[Jit]:
        """Open a Jit for an `async with` block. It takes the options of `jitactors.open_jit`."""
        thread = _LoopThread(_functools.partial(opener, *args, **options))
        try:
            await _see_through(thread.opened, thread.stop, lambda: False)
            yield Jit(thread)
        finally:
            thread.stop()
            if not thread.is_inherited:
                await _see_through(thread.closed, thread.stop, lambda: False)

    return open_jit


open_jit = _in_thread(_jit.open_jit)
