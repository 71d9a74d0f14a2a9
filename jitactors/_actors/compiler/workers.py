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
from .worker import RESTART_SECONDS, Worker

_COUNTED = {orders.COMPILED: "compiles", orders.CACHED: "cache_hits"}

Payer = tuple[Tenant, Ticket | None, int]  # with its part of an order's cost


class Workers:
    """By m.FOREGROUND, m.BACKGROUND and m.SPARE. Each starts when it is first needed."""

    def __init__(self, settings: WorkerSettings, nursery: trio.Nursery) -> None:
        # Background builds have a process to themselves, so that no caller ever waits behind one.
        each = settings, settings._replace(background=True), settings
        self.all = [Worker(own, nursery) for own in each]
        self.tally = Tally()
        self.latest: dict[int, float] = {}  # the seconds of each one's last order, until reported
        self._time_limit = settings.compile_timeout

    def begin(self, number: int, order: Order) -> Order:
        """Return the order as that worker has it, for `finish`."""
        if number == m.SPARE:
            limit, order = orders.limit_of(order, self._time_limit)
            order = orders.within(min(limit, m.SPARE_TIME_LIMIT), order)
        self.all[number].begin(order)
        return order

    async def finish(
        self, number: int, order: Order, payers: Sequence[Payer], is_shared: bool
    ) -> list[Any]:
        """As `Worker.finish`. There is a payer for each result."""
        worker = self.all[number]
        before = worker.seconds, worker.cpu_seconds, worker.restarts
        try:
            results = await worker.finish(order, is_shared or number == m.SPARE)
        finally:
            self.latest[number] = worker.seconds - before[0]
            self._charge(payers, self.latest[number], worker.cpu_seconds - before[1])
            if restarts := worker.restarts - before[2]:
                self.tally.add(payers[0][0].account, "restarts", restarts)
                self.latest[number] += restarts * RESTART_SECONDS
        pairs = zip(payers, results, strict=True)
        statuses = Counter([(payer[0].account, result[0]) for payer, result in pairs if result])
        for (account, status), count in statuses.items():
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
            pid=self.all[m.FOREGROUND].pid,
            modules=modules,
            compiles=own["compiles"],
            cache_hits=own["cache_hits"],
            restarts=own["restarts"] if account else sum(each.restarts for each in self.all),
            compile_seconds=float(own["seconds"]),
            promoted_functions=own["promoted"],
        )
