"""The Jit for asyncio. Its actors run under trio in a thread; its handles are the usual ones."""

import contextlib
import contextvars
import functools
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, Self

from ._api import opening
from ._api.advice import only_async_with
from ._api.loop_thread import LoopThread, takes_options_of
from ._api.methods import Methods, Tenants
from ._api.waiting import Pending
from ._protocol.tenants import THE_JIT, Tenant

if TYPE_CHECKING:
    import asyncio  # functions import it when called, so that trio programs do not pay for it

__all__ = ["Jit", "open_jit"]


class Jit(Methods, Tenants):
    """What `open_jit` yields. A request that raises CancelledError had no effect.

    One that is cancelled too late returns its result, and the task's next await is cancelled.
    """

    def __init__(self, thread: LoopThread, tenant: Tenant = THE_JIT) -> None:
        self._thread = thread
        self._tenant = tenant

    def _serving(self, tenant: Tenant) -> Self:
        return type(self)(self._thread, tenant)

    async def _request(self, message: object) -> Any:
        import asyncio

        await asyncio.sleep(0)  # a cancellation that is already pending stops it here
        request = self._thread.checked_jit()._from_thread(message, self._tenant)
        soon = asyncio.get_running_loop().call_soon_threadsafe
        request.start(functools.partial(soon, context=contextvars.copy_context()))
        return await _wait(request, request.cancel)

    def __repr__(self) -> str:
        return self._thread.describe(__name__, self._tenant)


@takes_options_of(opening.open_jit)
@only_async_with
async def open_jit(**options: Any) -> AsyncIterator[Jit]:
    """Open a Jit for an `async with` block. It takes the options of `jitactors.open_jit`.

    However the block ends, its workers and its thread have ended too. Handles keep working.
    """
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError("this needs asyncio; under trio, use jitactors.open_jit") from None
    thread = LoopThread(opening.with_defaults(options))
    try:
        await _wait(thread.opening, thread.stop)
        yield Jit(thread)
    finally:
        if thread.stop():
            try:
                await _wait(thread.closing, thread.stop)
            finally:
                thread.join()


async def _wait(request: Pending, cancel: Callable[[], object]) -> Any:
    """Pass on any cancellation, and wait to learn whether it came in time."""
    import asyncio

    task = asyncio.current_task()
    assert task is not None
    earlier, cancellation = task.cancelling(), None
    loop, done = task.get_loop(), asyncio.Event()

    def wake() -> None:  # after the request's hooks, which take the same way
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(done.set)

    request.wake = wake
    if request.has_finished:
        wake()
    while not done.is_set():
        try:
            await done.wait()
        except asyncio.CancelledError as error:
            cancellation = error.args
            cancel()
    if cancellation is not None:
        if not request.values:
            raise asyncio.CancelledError(*cancellation)
        loop.call_soon(_cancel_again, task, earlier, cancellation)
    return request.take()


def _cancel_again(task: "asyncio.Task[Any]", earlier: int, cancellation: tuple[Any, ...]) -> None:
    if task.cancelling() > earlier:  # not so if the timeout that cancelled it has been left since
        task.uncancel()
        task.cancel(*cancellation)
