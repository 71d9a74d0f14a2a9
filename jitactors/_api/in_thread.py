"""Await a native call that runs in a thread, under trio or asyncio.

Native code cannot be interrupted. So cancellation sets a byte that the code may poll, and waits.
"""

import contextlib
import contextvars
import ctypes
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import trio


async def run(call: Callable[[int], Any]) -> Any:
    """Return `call(address of the cancel byte)`."""
    flag = ctypes.c_uint64()  # a whole word, since a thunk needs an even address
    context = contextvars.copy_context()  # for callbacks
    # Not left to the event loop. trio would put it in a reference cycle with the arguments, and
    # asyncio refuses StopIteration, and logs what a cancelled caller does not collect.
    errors: list[BaseException] = []

    def work() -> Any:
        try:
            return context.run(call, ctypes.addressof(flag))
        except BaseException as error:
            errors.append(error)

    try:
        result = await (_under_trio if trio.lowlevel.in_trio_task() else _under_asyncio)(work, flag)
        if errors:
            raise errors[0]
        return result
    finally:
        errors.clear()  # a traceback leads back to this list


@trio.lowlevel.enable_ki_protection
async def _under_trio(call: Callable[[], Any], flag: ctypes.c_uint64) -> Any:
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    interruptions: list[Callable[[], NoReturn]] = []

    def abort(interrupt: Callable[[], NoReturn]) -> trio.lowlevel.Abort:
        flag.value = 1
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


async def _under_asyncio(call: Callable[[], Any], flag: ctypes.c_uint64) -> Any:
    import asyncio  # so that trio programs do not pay for it

    turn = threading.Lock()  # whichever takes it first, the thread or a cancellation, wins
    future = asyncio.get_running_loop().run_in_executor(
        None, lambda: call() if turn.acquire(blocking=False) else None
    )
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        flag.value = 1
        if turn.acquire(blocking=False):
            future.cancel()
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise
