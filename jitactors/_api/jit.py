"""The trio front, and the life of a Jit's actors, which the other fronts host in a thread."""

import contextlib
from collections.abc import AsyncIterator
from types import SimpleNamespace
from typing import Self

import trio

from .._actors.system import System
from .._platform import supervision
from .._protocol.orders import WorkerSettings
from .._protocol.tenants import THE_JIT, Tenant
from .._runtime.calls import function
from .._runtime.handles import Module, Namespace
from . import in_thread, self_test, settings
from .admission import Connection
from .artifact import Artifact
from .methods import Methods, Tenants
from .query import Query
from .reference import ActorRef
from .request_table import RequestTable

function.run_in_thread = in_thread.run


class Jit(ActorRef, Methods, Tenants):
    """What `open_jit` yields. Use it from tasks of the trio run that opened it."""

    def __init__(self, connection: Connection, tenant: Tenant = THE_JIT) -> None:
        super().__init__(connection, "jit", tenant)
        self.allocator = ActorRef(connection, "allocator", tenant)
        self.compilers = tuple(
            [ActorRef(connection, each, tenant) for each in range(connection.compilers)]
        )

    _request = ActorRef.ask

    def _serving(self, tenant: Tenant) -> Self:
        return type(self)(self._connection, tenant)

    def __repr__(self) -> str:
        closed = "closed " if self._table.closed else ""
        name = self._tenant.account.name
        tenant = "" if name is None else f", tenant {name!r}"
        return f"<{closed}jitactors.Jit, compilers={len(self.compilers)}{tenant}>"


# The package gives a class its public name when it is asked for. Requests return these unasked.
for _returned in (Artifact, function.Function, Jit, Module, Namespace, Query):
    _returned.__module__ = "jitactors"


@contextlib.asynccontextmanager
async def running(
    given: SimpleNamespace,
    compilers: int,
    worker: WorkerSettings,
    launched: list[supervision.Child],
) -> AsyncIterator[Jit]:
    """Run the actors for the length of a block. The options have been checked."""
    await self_test.run(worker.python)
    table = RequestTable(given.on_request)
    system = System(compilers, worker, bool(given.perf_map), given.executor, table.disown, launched)
    raised: list[BaseException] = []  # kept out of the nursery, which would put it in a group
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            try:
                nursery.start_soon(system.run)
                nursery.start_soon(table.forward_replies)
                if not (target := await system.start_workers()).processor:
                    raise settings.unknown_cpu(worker.cpu)
                yield Jit(Connection(table, system.dispatcher, system.identity, target, compilers))
            except BaseException as error:
                raised.append(error)
            nursery.cancel_scope.shield = True
            table.close()
            system.stop()
    except BaseExceptionGroup as group:  # a Ctrl-C while closing, or a bug in an actor
        raised[:] = group.exceptions if len(group.exceptions) == 1 else [group]
    if raised:
        raise raised.pop()
