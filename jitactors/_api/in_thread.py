"""Await a native call that runs in a thread, under trio or asyncio.

Cancellation sets a byte, which the code may poll, and tells the thread's guards. Then it waits.
"""

import contextlib
import contextvars
import ctypes
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from .._runtime.guards import frames


class _Stop:
    """Lets any thread ask a call to stop. The call's own thread runs it in a `with` block."""

    def __init__(self) -> None:
        self.flag = ctypes.c_uint64()  # a whole word, since a thunk needs an even address
        self._thread: frames.Thread | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            self._thread = frames.this_thread()
            if self.flag.value:
                self._thread.cancel()

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            frames.this_thread().end_cancellation()
            self._thread = None

    def ask(self) -> None:
        with self._lock:
            self.flag.value = 1
            if self._thread:
                self._thread.cancel()


async def run(call: Callable[[int], Any]) -> Any:
    """Return `call(address of the cancel byte)`."""
    stop = _Stop()
    context = contextvars.copy_context()  # for callbacks
    # Not left to the event loop. trio would put it in a reference cycle with the arguments, and
    # asyncio refuses StopIteration, and logs what a cancelled caller does not collect.
    errors: list[BaseException] = []

    def work() -> Any:
        try:
            with stop:
                return context.run(call, ctypes.addressof(stop.flag))
        except BaseException as error:
            errors.append(error)

    try:
        result = await _waiter()(work, stop)
        if errors:
            raise errors[0]
        return result
    finally:
        errors.clear()  # a traceback leads back to this list


def _waiter() -> Callable[[Callable[[], Any], _Stop], Awaitable[Any]]:
    """Choose for the running event loop. To import trio just to ask it would stall asyncio's."""
    if "trio" in sys.modules:
        import trio

        if trio.lowlevel.in_trio_task():
            return trio.lowlevel.enable_ki_protection(_under_trio)
    return _under_asyncio


async def _under_trio(call: Callable[[], Any], stop: _Stop) -> Any:
    import trio

    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    interruptions: list[Callable[[], NoReturn]] = []

    def abort(interrupt: Callable[[], NoReturn]) -> trio.lowlevel.Abort:
        stop.ask()
        interruptions.append(interrupt)
        return trio.lowlevel.Abort.FAILED

    async with trio.to_thread.current_default_thread_limiter():
        trio.lowlevel.start_thread_soon(
            call, lambda outcome: token.run_sync_soon(trio.lowlevel.reschedule, task, outcome)
        )
        try:
            return await trio.lowlevel.wait_task_rescheduled(abort)
        finally:
            if interruptions:
                interruptions[-1]()


async def _under_asyncio(call: Callable[[], Any], stop: _Stop) -> Any:
    import asyncio  # so that trio programs do not pay for it

    turn = threading.Lock()  # whichever takes it first, the thread or a cancellation, wins
    future = asyncio.get_running_loop().run_in_executor(
        None, lambda: call() if turn.acquire(blocking=False) else None
    )
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        stop.ask()
        if turn.acquire(blocking=False):
            future.cancel()
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise
