"""Gives the backlog's jobs to idle workers, and charges their tenants for the time they take."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from ..._protocol.orders import size_class
from ..._protocol.tenants import Tenant
from ..mailbox import ReplyTo
from ..messages import FOREGROUND, SPARE, Work
from ..ticket import Ticket
from .backlog import Backlog, Job, Lane, guessed_seconds

# Which cheap jobs the spare worker takes.
_STUCK = 0.25  # seconds that every other worker has been on its order, after which it takes any
_FEW_JOBS, _FEW_TENANTS = 8, 32  # before then, only those of a short lane, among few tenants

Slot = tuple[int, int]  # a compiler, and one of its workers
_THE_SPARE = 0, SPARE


class _Given(NamedTuple):
    """What is kept of a job that a worker has. The job itself holds handles."""

    reply_to: ReplyTo
    request: Ticket | None
    tenant: Tenant
    size: int
    guess: float  # of its seconds, which is charged until the real ones are known


class WorkerPool:
    """One worker of each compiler, with what waits for them. The warmest idle one goes first."""

    def __init__(self, compilers: int, worker: int = FOREGROUND) -> None:
        self.backlog = Backlog(compilers)
        self.has_spare = False  # whether that has started
        self._worker = worker
        self._idle = list(range(compilers))
        self._busy: dict[Slot, tuple[float, list[_Given]]] = {}  # since when, and with what

    def prefer(self, compiler: int) -> None:
        if compiler in self._idle:
            self._idle.remove(compiler)
            self._idle.insert(0, compiler)

    def requests(self) -> set[Ticket]:
        return {e.request for _, given in self._busy.values() for e in given if e.request}

    def release(self, compiler: int, worker: int) -> list[ReplyTo]:
        """Return the jobs that the worker had."""
        if worker != SPARE:
            self._idle.insert(0, compiler)
        since, given = self._busy.pop((compiler, worker))
        error = (time.perf_counter() - since) / sum([each.guess for each in given]) - 1
        for each in given:
            self.backlog.shares.charge(each.tenant, error * each.guess)
        return [each.reply_to for each in given]

    def assign(self) -> Iterator[tuple[Slot, list[Job]]]:
        for compiler in list(self._idle):
            if self.backlog and (jobs := self.backlog.take(compiler)):
                self._idle.remove(compiler)
                yield self._give((compiler, self._worker), jobs)
        is_free = self.has_spare and _THE_SPARE not in self._busy
        if is_free and self.backlog and (jobs := self.backlog.take(0, self._suits_the_spare)):
            yield self._give(_THE_SPARE, jobs)

    def _give(self, slot: Slot, jobs: list[Job]) -> tuple[Slot, list[Job]]:
        given = []
        for job in jobs:
            request = job.request if isinstance(job, Work) else job.reply_to
            guess = guessed_seconds(job)
            given.append(_Given(job.reply_to, request, job.tenant, size_class(job.cost), guess))
            self.backlog.shares.charge(job.tenant, guess)
        self._busy[slot] = time.perf_counter(), given
        return slot, jobs

    # The spare

    @property
    def seconds_until_stuck(self) -> float:
        latest = max([e[0] for slot, e in self._busy.items() if slot != _THE_SPARE], default=0.0)
        return latest + _STUCK - time.perf_counter()

    def wants_a_spare(self) -> bool:
        is_worth_a_look = self.backlog.tenants <= _FEW_TENANTS or self.seconds_until_stuck <= 0
        return is_worth_a_look and any(self.backlog.next_lanes(0, self._suits_the_spare))

    def _suits_the_spare(self, lane: Lane) -> bool:
        """A flood must not get a further worker, or there would be none for the quiet."""
        if not lane.is_cheap:
            return False
        if self.seconds_until_stuck <= 0:
            return True
        if len(lane) > _FEW_JOBS or self.backlog.tenants > _FEW_TENANTS:
            return False
        # To start it takes a while, so only another tenant's work is reason enough for that.
        return not any(
            each.tenant.account is lane.account
            and (not self.has_spare or each.size == size_class(lane.first.cost))
            for slot, (_, given) in self._busy.items()
            if slot != _THE_SPARE
            for each in given
        )
