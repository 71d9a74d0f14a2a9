"""How actors start tasks and threads."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

from .._startup import Pending

_Result = TypeVar("_Result")


def spawn(nursery: trio.Nursery, function: Callable[..., Awaitable[object]], *args: Any) -> None:
    """Start a task in which Ctrl-C is never raised: it goes to the application's own task."""
    nursery.start_soon(_protected, function, [args], name=function.__qualname__)


@trio.lowlevel.enable_ki_protection
async def _protected(
    function: Callable[..., Awaitable[object]], box: list[tuple[Any, ...]]
) -> None:
    await function(*box.pop())  # so that the function alone holds its arguments


async def in_own_thread(
    function: Callable[..., _Result], *args: Any, abandon_on_cancel: bool = False
) -> _Result:
    """Not under trio's default limiter, which the application's own threads may have used up."""
    return await trio.to_thread.run_sync(
        function, *args, abandon_on_cancel=abandon_on_cancel, limiter=trio.CapacityLimiter(1)
    )


async def wait_for_destructors(pending: Pending, patience: float = 0.5) -> bool:
    """Return whether they have finished. The patience is real time, in case one hangs."""
    return not pending.count or await in_own_thread(pending.wait, patience, abandon_on_cancel=True)
