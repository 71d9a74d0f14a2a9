"""How actors start tasks, and what becomes of an exception that nobody expected."""

import contextlib
import logging
import sys
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

from .._errors import JitError
from .._platform import supervision

_T = TypeVar("_T")
_log = logging.getLogger("jitactors")


def spawn(nursery: trio.Nursery, function: Callable[..., Awaitable[object]], *args: Any) -> None:
    """Start a task that cannot take the Jit down. Ctrl-C goes to the application's own task."""
    nursery.start_soon(_protected, function, [args], name=function.__qualname__)


@trio.lowlevel.enable_ki_protection
async def _protected(
    function: Callable[..., Awaitable[object]], box: list[tuple[Any, ...]]
) -> None:
    try:
        await function(*box.pop())  # so that the function alone holds its arguments
    except Exception as error:
        unexpected(error)


async def all_of(*steps: Callable[[], Awaitable[_T]]) -> list[_T]:
    """Start the steps in order, run them side by side, and return their results.

    The first exception cancels the rest, and is raised by itself.
    """
    results: dict[int, _T] = {}
    failures: list[Exception] = []
    waiting = enumerate(steps)  # since trio starts tasks in any order

    @trio.lowlevel.enable_ki_protection
    async def run_next() -> None:
        number, step = next(waiting)
        try:
            results[number] = await step()
        except Exception as error:
            failures.append(error)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for _ in steps:
            nursery.start_soon(run_next)
    try:
        if failures:
            raise failures[0]
        return [results[number] for number in range(len(steps))]
    finally:
        failures.clear()  # or they would be in a cycle with this frame


async def sleep_in_real_time(seconds: float) -> None:
    """Trio's clock may be a test's, which jumps."""
    with contextlib.closing(supervision.Timer()) as timer:
        timer.set(seconds)
        try:
            await trio.lowlevel.wait_readable(timer)
        finally:
            trio.lowlevel.notify_closing(timer)


def traceback_text(error: Exception) -> str:
    """Format a traceback for the log, which may keep a record: its frames would hold handles."""
    return "".join(traceback.format_exception(error)).rstrip()


def unexpected(error: Exception) -> JitError:
    """Log an exception, and return the error for the request that met it."""
    _log.error("unexpected exception\n%s", traceback_text(error))
    error.__traceback__ = error.__context__ = None
    failure = JitError(f"the request met an unexpected {error!r}")
    failure.__cause__ = error
    return failure


def as_failure(error: Exception) -> JitError:
    """Return the JitError for a request that met this exception. It holds no frames."""
    if not isinstance(error, JitError):
        return unexpected(error)
    error.__traceback__ = error.__context__ = None
    return error


def run_soon(
    token: trio.lowlevel.TrioToken, function: Callable[..., object], *arguments: object
) -> None:
    """`token.run_sync_soon`, for a thread that Ctrl-C may interrupt."""
    try:
        token.run_sync_soon(function, *arguments)
    except BaseException as error:
        # CPython 3.14 may run a signal handler between a `with` statement's __enter__ and its
        # body, and then skips __exit__. Trio's lock would stay held, and stop the event loop.
        if sys.version_info[:2] == (3, 14) and not isinstance(error, trio.RunFinishedError):
            with contextlib.suppress(RuntimeError):  # this thread does not hold it
                token._reentry_queue.lock.release()
        raise
