"""A compiler's three workers, and the accounts of what they have done for each tenant."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import trio

from ..._protocol import orders
from ..._protocol.orders import Order, WorkerSettings
from ..._protocol.tenants import Account, Tally, Tenant
from .. import messages as m
from ..records import CompilerStatistics
from ..ticket import Ticket
from .worker import Worker

_SPARE_TIME_LIMIT = 0.5  # seconds. A job that takes longer goes back to wait for another worker
_COUNTED = {orders.COMPILED: "compiles", orders.CACHED: "cache_hits"}

Payer = tuple[Tenant, Ticket | None, int]  # with its part of an order's cost


class Workers(tuple[Worker, ...]):
    """By m.FOREGROUND, m.BACKGROUND and m.SPARE. Each starts when it is first needed."""

    tally: Tally
    latest: dict[int, float]  # the seconds of each one's last order, until they are reported
    _time_limit: float

    @classmethod
    def of(cls, settings: WorkerSettings, nursery: trio.Nursery) -> "Workers":
        # Background builds have a process to themselves, so that no caller ever waits behind one.
        each = settings, settings._replace(background=True), settings
        workers = cls([Worker(own, nursery) for own in each])
        workers.tally, workers._time_limit = Tally(), settings.compile_timeout
        workers.latest = {}
        return workers

    def begin(self, number: int, order: Order) -> Order:
        """Return the order as that worker has it, for `finish`."""
        if number == m.SPARE:
            limit, order = orders.limit_of(order, self._time_limit)
            order = orders.within(min(limit, _SPARE_TIME_LIMIT), order)
        self[number].begin(order)
        return order

    async def finish(
        self, number: int, order: Order, payers: Sequence[Payer], is_shared: bool
    ) -> list[Any]:
        """As `Worker.finish`. There is a payer for each result."""
        worker = self[number]
        before = worker.seconds, worker.cpu_seconds, worker.restarts
        try:
            results = await worker.finish(order, is_shared or number == m.SPARE)
        finally:
            self.latest[number] = worker.seconds - before[0]
            self._charge(payers, self.latest[number], worker.cpu_seconds - before[1])
            if restarts := worker.restarts - before[2]:
                self.tally.add(payers[0][0].account, "restarts", restarts)
        pairs = zip(payers, results, strict=True)
        for (account, status), count in Counter(
            [(p[0].account, e[0]) for p, e in pairs if e]
        ).items():
            if status in _COUNTED:
                self.tally.add(account, _COUNTED[status], count)
        return results

    def _charge(self, payers: Sequence[Payer], seconds: float, cpu_seconds: float) -> None:
        whole = sum([cost for _, _, cost in payers])
        for tenant, request, cost in payers:
            self.tally.add(tenant.account, "seconds", seconds * cost / whole)
            if request and request.is_traced:
                request.tell(cpu_seconds=cpu_seconds * cost / whole)

    def statistics(self, account: Account | None, modules: int) -> CompilerStatistics:
        own = self.tally.of(account)
        return CompilerStatistics(
            pid=self[m.FOREGROUND].pid,
            modules=modules,
            compiles=own["compiles"],
            cache_hits=own["cache_hits"],
            restarts=own["restarts"] if account else sum(each.restarts for each in self),
            compile_seconds=float(own["seconds"]),
            promoted_functions=own["promoted"],
        )
