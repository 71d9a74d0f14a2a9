"""`open_jit` and `Jit`: a thin front over the messages."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

import trio

from . import _settings
from ._actors.reference import ActorRef
from ._actors.system import System
from ._methods import Methods
from .messages import Reply


class Jit(Methods):
    """What `open_jit` yields. Use it from tasks of the trio run that opened it."""

    def __init__(
        self, dispatcher: ActorRef, allocator: ActorRef, compilers: tuple[ActorRef, ...]
    ) -> None:
        self._dispatcher = dispatcher
        self.allocator = allocator
        self.compilers = compilers

    async def ask(self, message: object) -> Any:
        """Send a request, and return its result. If this is cancelled, it had no effect."""
        return await self._dispatcher.ask(message)

    _ask = ask

    async def send(self, message: object, reply_to: trio.MemorySendChannel[Reply]) -> None:
        """Send a request, waiting only for room in the mailbox. Exactly one Reply follows."""
        await self._dispatcher.send(message, reply_to)

    def _check_open(self) -> None:
        self._dispatcher._desk.check_open()

    def __repr__(self) -> str:
        closed = "closed " if self._dispatcher._desk.closed else ""
        return f"<{closed}jitactors.Jit, compilers={len(self.compilers)}>"


@contextlib.asynccontextmanager
async def open_jit(
    *,
    compilers: int | None = None,
    memory_limit: int = 256 << 20,
    compile_timeout: float = 60,
    compiler_memory_limit: int = 4 << 30,
    cache_dir: str | os.PathLike[str] | None = None,
    cpu: str = "host",
    perf_map: bool = False,
) -> AsyncIterator[Jit]:
    """Start the actors and their workers, for the length of an `async with` block.

    `compilers` defaults to the usable cores, at most 8. The limits are in bytes and seconds.
    However the block ends, workers are reaped and requests raise ClosedError. Handles keep working.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError("this needs trio; see jitactors.aio and jitactors.blocking")
    system = System(
        _settings.check(
            compilers,
            memory_limit,
            compile_timeout,
            compiler_memory_limit,
            cache_dir,
            cpu,
            perf_map,
        )
    )
    raised: list[BaseException] = []  # kept out of the nursery, which would put it in a group
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            try:
                nursery.start_soon(system.run)
                yield Jit(*await system.start_workers())
            except BaseException as error:
                raised.append(error)
            nursery.cancel_scope.shield = True
            system.stop()
    except BaseExceptionGroup as group:  # a Ctrl-C while closing, or a bug in an actor
        raised[:] = group.exceptions if len(group.exceptions) == 1 else [group]
    if raised:
        raise raised.pop()
