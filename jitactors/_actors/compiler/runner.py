"""Run the dispatcher's jobs on one worker, and charge their tenants for it."""

from collections.abc import Collection
from typing import Any, NamedTuple

import attrs

from ..._errors import CompileTimeout
from ..._protocol.orders import Cached, Compiled, History, Order, TimedOrder
from ..._protocol.tenants import Tally, Tenant
from .. import messages as m
from ..jobs import JobGroup
from ..mailbox import Mailbox, ReplyTo
from ..tasks import as_failure
from ..ticket import Ticket
from .worker import RESTART_SECONDS, Worker


class _Payer(NamedTuple):
    """What is kept of a job. The job itself holds handles, which a cancellation must drop."""

    job: ReplyTo
    tenant: Tenant
    request: Ticket | None
    cost: int


class JobRunner:
    """One of a compiler's three workers. Whoever is given jobs for it must `release` it."""

    def __init__(
        self, worker: Worker, place: tuple[int, int], dispatcher: Mailbox, tally: Tally
    ) -> None:
        """`place` has the compiler's number, and m.FOREGROUND, m.BACKGROUND or m.SPARE."""
        self._worker = worker
        self._place = place
        self._is_spare = place[1] == m.SPARE
        self._dispatcher = dispatcher
        self._tally = tally
        self._group: JobGroup | None = None  # that it is busy for
        self._returned: list[m.NewProgram | m.Work] = []
        self._seconds = 0.0

    def abandon(self, group: JobGroup) -> None:
        """Hurry the worker, if it is busy for this group, whose jobs have all been withdrawn."""
        if self._group is group:
            self._worker.hurry()

    async def run(
        self, order: Order[object], group: JobGroup, requests: Collection[ReplyTo], is_shared: bool
    ) -> dict[ReplyTo, Any]:
        """Return the result or error for each request. One to try again leaves the group."""
        jobs = map(group.__getitem__, requests)
        payers = [_Payer(e.reply_to, e.tenant, e.request, max(e.cost, 1)) for e in jobs]
        limit = payers[0].tenant.compile_timeout or self._worker.settings.compile_timeout
        timed = TimedOrder(order, min(limit, m.SPARE_TIME_LIMIT) if self._is_spare else limit)
        self._group = group
        results = await self._results(timed, payers, is_shared)
        self._group, outcomes = None, {}
        for payer, result in zip(payers, results, strict=True):
            if result is None and payer.job in group:
                # A job that was alone already comes back only from the spare worker.
                self._returned.append(_to_retry(group.take(payer.job), len(payers) == 1))
            else:
                outcomes[payer.job] = result
                self._count(payer, result)
        return outcomes

    def release(self) -> None:
        """Tell the dispatcher that the worker is free, and hand back the jobs to try again."""
        self._dispatcher.send(m.WorkerFree(*self._place, tuple(self._returned), self._seconds))
        self._returned, self._seconds = [], 0.0

    async def _results(self, order: TimedOrder, payers: list[_Payer], is_shared: bool) -> list[Any]:
        restarts = self._worker.restarts
        try:
            return await self._worker.carry_out(order, is_shared or self._is_spare)
        except Exception as error:
            failure, is_too_slow = as_failure(error), isinstance(error, CompileTimeout)
            may_pass = isinstance(error, m.Withdrawn) or (self._is_spare and is_too_slow)
            return [None] * len(payers) if may_pass or len(payers) > 1 else [failure]
        finally:
            self._charge(payers, self._worker.restarts - restarts)

    def _charge(self, payers: list[_Payer], restarts: int) -> None:
        worker, whole = self._worker, sum([each.cost for each in payers])
        for _, tenant, request, cost in payers:
            self._tally.add(tenant.account, "seconds", worker.seconds * cost / whole)
            if request and request.is_traced:
                request.tell(cpu_seconds=worker.cpu_seconds * cost / whole)
        self._tally.add(payers[0].tenant.account, "restarts", restarts)
        self._seconds = worker.seconds + restarts * RESTART_SECONDS

    def _count(self, payer: _Payer, result: object) -> None:
        if isinstance(result, Compiled):
            is_hit = isinstance(result, Cached)
            self._tally.add(payer.tenant.account, "cache_hits" if is_hit else "compiles")
            if payer.request:
                payer.request.tell(route="cache" if is_hit else result.image.route)
        elif isinstance(result, History) and result.promotions:
            self._tally.add(payer.tenant.account, "cache_hits")


def _to_retry(job: m.NewProgram | m.Work, is_slow: bool) -> m.NewProgram | m.Work:
    if isinstance(job, m.Work):
        return attrs.evolve(job, worker=m.FOREGROUND, is_slow=is_slow)
    return attrs.evolve(job, alone=True, is_slow=is_slow)
