"""`open_jit` and `Jit`: a thin front over the messages."""

import os
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from typing import Any, Self

import trio

from .._actors.system import System
from .._protocol.tenants import Tenant
from .._runtime.calls import function
from . import in_thread, self_test, settings, tracing
from .admission import Admission
from .advice import only_async_with
from .methods import Methods, Tenants
from .reference import ActorRef
from .request_table import RequestTable
from .requests import Reply

function.run_in_thread = in_thread.run


class Jit(Methods, Tenants):
    """What `open_jit` yields. Use it from tasks of the trio run that opened it."""

    def __init__(
        self, dispatcher: ActorRef, allocator: ActorRef, compilers: tuple[ActorRef, ...]
    ) -> None:
        self._dispatcher = dispatcher
        self.allocator = allocator
        self.compilers = compilers

    def _serving(self, tenant: Tenant) -> Self:
        own = [
            each._serving(tenant) for each in (self._dispatcher, self.allocator, *self.compilers)
        ]
        return type(self)(own[0], own[1], tuple(own[2:]))

    async def ask(self, message: object) -> Any:
        """Send a request, and return its result. If this is cancelled, it had no effect."""
        return await self._dispatcher.ask(message)

    _ask = ask

    async def send(self, message: object, reply_to: trio.MemorySendChannel[Reply]) -> None:
        """Send a request, waiting only for room in the mailbox. Exactly one Reply follows."""
        await self._dispatcher.send(message, reply_to)

    def _check_open(self) -> None:
        self._dispatcher._table.check_open()

    def _is_cut_off(self) -> bool:
        return self._dispatcher._dispatcher.ingress.is_cut_off()

    def __repr__(self) -> str:
        closed = "closed " if self._dispatcher._table.closed else ""
        name = self._dispatcher._tenant.account.name
        tenant = "" if name is None else f", tenant {name!r}"
        return f"<{closed}jitactors.Jit, compilers={len(self.compilers)}{tenant}>"


@only_async_with
async def open_jit(
    *,
    compilers: int | None = None,
    memory_limit: int = 256 << 20,
    compile_timeout: float = 60,
    compiler_memory_limit: int = 4 << 30,
    cache_dir: str | os.PathLike[str] | None = None,
    cpu: str = "host",
    perf_map: bool = False,
    debug: bool = False,
    executor: Executor | None = None,
    python: str | os.PathLike[str] | None = None,
    on_request: tracing.OnRequest | None = None,
) -> AsyncIterator[Jit]:
    """Start the actors and their workers, for the length of an `async with` block.

    `compilers` defaults to the usable cores, at most 8. The limits are in bytes and seconds.
    `executor`, such as a Dask client's, takes large builds, and is never shut down.
    `python` is the interpreter for workers, by default the one that runs the application.
    `on_request` is called with a record of each request about code, in its caller's context.
    However the block ends, workers are reaped and requests raise ClosedError. Handles keep working.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError("this needs trio; see jitactors.aio and jitactors.blocking")
    checked = settings.check(
        compilers,
        memory_limit,
        compile_timeout,
        compiler_memory_limit,
        cache_dir,
        cpu,
        perf_map,
        debug,
        executor,
        python,
    )
    tracing.check_hook("on_request", on_request)
    await self_test.run(checked.python)
    table = RequestTable(on_request)
    system = System(
        checked.compilers, checked.for_worker(), checked.perf_map, executor, table.disown
    )
    raised: list[BaseException] = []  # kept out of the nursery, which would put it in a group
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            try:
                nursery.start_soon(system.run)
                nursery.start_soon(table.forward_replies)
                yield await _connect(system, table, checked)
            except BaseException as error:
                raised.append(error)
            nursery.cancel_scope.shield = True
            table.close()
            system.stop()
    except BaseExceptionGroup as group:  # a Ctrl-C while closing, or a bug in an actor
        raised[:] = group.exceptions if len(group.exceptions) == 1 else [group]
    if raised:
        raise raised.pop()


async def _connect(system: System, table: RequestTable, checked: settings.Settings) -> Jit:
    target = await system.start_workers()
    if not target.processor:
        raise settings.unknown_cpu(checked.cpu)

    def reference(subject: int | str) -> ActorRef:
        return ActorRef(
            table, Admission(table, system.identity, target, subject), system.dispatcher
        )

    return Jit(
        reference("jit"), reference("allocator"), tuple(map(reference, range(checked.compilers)))
    )
