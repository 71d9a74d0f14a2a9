"""Gives the backlog's jobs to idle workers, and charges their tenants for the time they take."""

import time
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from ..._protocol.orders import size_class
from ..._protocol.tenants import Account, Tenant
from ..mailbox import ReplyTo
from ..messages import FOREGROUND, SPARE
from ..ticket import Ticket
from . import tuning
from .backlog import Assignment, Backlog, Job, Lane

_Place = tuple[int, int]  # a compiler, and one of its workers
_THE_SPARE = 0, SPARE


class _Given(NamedTuple):
    """What is kept of the jobs that a worker has. They themselves hold handles."""

    since: float
    jobs: list[ReplyTo]
    requests: list[Ticket | None]
    size: int  # the class of the first one's cost
    guesses: dict[Tenant, float]  # of seconds, which are charged until the real ones are known


class WorkerPool:
    """One worker of each compiler, with what waits for them. The warmest idle one goes first."""

    def __init__(self, compilers: int, worker: int = FOREGROUND) -> None:
        self.backlog = Backlog(compilers)
        self.has_spare = False  # whether that has started
        self._worker = worker
        self._distrusted = weakref.WeakKeyDictionary[Account, float]()  # until when
        self._idle = list(range(compilers))
        self._busy: dict[_Place, _Given] = {}

    def prefer(self, compiler: int) -> None:
        if compiler in self._idle:
            self._idle.remove(compiler)
            self._idle.insert(0, compiler)

    def requests(self) -> set[Ticket]:
        return {each for given in self._busy.values() for each in given.requests if each}

    def release(self, compiler: int, worker: int, seconds: float) -> list[ReplyTo]:
        """Charge for a worker's real time, make it idle, and return the jobs that it had."""
        if worker != SPARE:
            self._idle.insert(0, compiler)
        given = self._busy.pop((compiler, worker))
        error = seconds / sum(given.guesses.values()) - 1
        for tenant, guess in given.guesses.items():
            self.backlog.shares.charge(tenant, error * guess)
        return given.jobs

    def assign(self) -> Iterator[tuple[_Place, list[Job]]]:
        for compiler in list(self._idle):
            if self.backlog and (taken := self.backlog.take(compiler)).jobs:
                self._idle.remove(compiler)
                yield self._give((compiler, self._worker), taken)
        is_wanted = self.has_spare and self.backlog and _THE_SPARE not in self._busy
        if is_wanted and (taken := self.backlog.take(0, self._suits_the_spare)).jobs:
            yield self._give(_THE_SPARE, taken)

    def _give(self, place: _Place, taken: Assignment) -> tuple[_Place, list[Job]]:
        jobs, guesses = taken
        for tenant, guess in guesses.items():
            self.backlog.shares.charge(tenant, guess)
        requests = [job.request for job in jobs]
        addresses, size = [job.reply_to for job in jobs], size_class(jobs[0].cost)
        self._busy[place] = _Given(time.perf_counter(), addresses, requests, size, guesses)
        return place, jobs

    # The spare

    @property
    def seconds_until_stuck(self) -> float:
        latest = max(
            [e.since for place, e in self._busy.items() if place != _THE_SPARE], default=0.0
        )
        return latest + tuning.STUCK - time.perf_counter()

    def distrust(self, tenant: Tenant) -> None:
        """Keep the tenant's flood from the spare for a while, since one of its jobs overran."""
        self._distrusted[tenant.account] = time.perf_counter() + tuning.DISTRUST

    def wants_a_spare(self) -> bool:
        is_worth_a_look = (
            self.backlog.tenants <= tuning.FEW_TENANTS or self.seconds_until_stuck <= 0
        )
        return is_worth_a_look and any(self.backlog.next_lanes(0, self._suits_the_spare))

    def _suits_the_spare(self, lane: Lane) -> bool:
        """Whether the spare may serve a lane. A flood must not take it from quiet tenants."""
        if not lane.is_cheap:
            return False
        is_long = len(lane) > tuning.FEW_JOBS
        if self.seconds_until_stuck <= 0:
            return not is_long or self._distrusted.get(lane.account, 0) < time.perf_counter()
        if is_long or self.backlog.tenants > tuning.FEW_TENANTS:
            return False
        # To start it takes a while, so only another tenant's work is reason enough for that.
        size = size_class(lane.first.cost)
        return not any(
            tenant.account is lane.account and (not self.has_spare or given.size == size)
            for place, given in self._busy.items()
            if place != _THE_SPARE
            for tenant in given.guesses
        )
