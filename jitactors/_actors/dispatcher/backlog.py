"""What waits for a worker, and what goes next: one fair queue, by tenant and then by cost.

Tenants share the workers' time by weight. Within a tenant this is self-clocked fair queueing. Jobs
of like cost wait in one lane, in order, and the lanes take equal shares. So a cheap job passes
expensive ones, and an expensive one waits only until each other lane has had about its own cost.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import attrs

from ..._protocol.orders import CompileUnit, size_class
from ..._protocol.tenants import Account, Tenant
from ..mailbox import ReplyTo
from ..messages import NewProgram, Outcome, Work
from . import tuning
from .shares import Shares

Job = NewProgram | Work
_Queue = OrderedDict[ReplyTo, tuple[Job, int]]  # with what each is charged
# The one compiler that may take its jobs; their size class; whether the spare worker may.
_LaneKey = tuple[int | None, int, bool]


class Lane(_Queue):
    """One tenant's jobs, whose costs are within a factor of four."""

    def __init__(self, account: Account, key: _LaneKey, start: int) -> None:
        super().__init__()
        self.account = account
        self.key = key
        self.start = start  # its tenant's clock when its first job came to the front

    @property
    def is_cheap(self) -> bool:
        return self.key[2]

    @property
    def first(self) -> Job:
        return next(iter(self.values()))[0]

    @property
    def due(self) -> int:
        return self.start + next(iter(self.values()))[1]


class _Lanes(dict[_LaneKey, Lane]):
    """The lanes of one tenant."""

    clock = 0


class Assignment(NamedTuple):
    """Jobs for one worker, with a guess at the seconds that each tenant's will take."""

    jobs: list[Job]
    guesses: dict[Tenant, float]


class Backlog:
    """The jobs that wait. Of a tenant's identical ones, one leads, and the rest await it."""

    def __init__(self, compilers: int) -> None:
        self.shares = Shares()
        self._compilers = compilers
        self._tenants: dict[Account, _Lanes] = {}
        self._counts: Counter[int | None] = Counter()  # of the jobs in lanes, by their compiler
        self._leaders: dict[tuple[Tenant, CompileUnit], ReplyTo] = {}
        self._units: dict[ReplyTo, tuple[Tenant, CompileUnit]] = {}  # by leader
        self._followers: dict[ReplyTo, _Queue] = {}
        self._places: dict[ReplyTo, _Queue] = {}

    def __len__(self) -> int:
        return len(self._places)

    @property
    def tenants(self) -> int:
        return len(self._tenants)

    def add(self, job: Job, urgent: bool = False) -> None:
        """Queue a job. It is urgent if it has waited once, or is the next step of one that has."""
        if (queue := self._behind_a_leader(job)) is None:
            queue = self._lane(job, -1 if urgent else size_class(job.cost))
            self._counts[job.compiler] += 1
        queue[job.reply_to] = job, min(job.cost // job.parts, tuning.MOST_COST) + tuning.FIXED_COST
        self._places[job.reply_to] = queue

    def _lane(self, job: Job, size: int) -> Lane:
        if (lanes := self._tenants.get(account := job.tenant.account)) is None:
            lanes = self._tenants[account] = _Lanes()
            self.shares.join(account)
        key = job.compiler, size, _is_cheap(job)
        if (lane := lanes.get(key)) is None:
            lane = lanes[key] = Lane(account, key, lanes.clock)
        return lane

    def _behind_a_leader(self, job: Job) -> _Queue | None:
        if isinstance(job, NewProgram) and job.compiler is None and job.outcome is None:
            leader = self._leaders.setdefault(key := (job.tenant, job.unit), job.reply_to)
            self._units[leader] = key
            if leader is not job.reply_to:
                return self._followers.setdefault(leader, OrderedDict())
        return None

    def remove(self, request: ReplyTo) -> None:
        if request in self._places:
            self._take_out(request)
        self.settle(request, None)

    def _take_out(self, request: ReplyTo) -> None:
        queue = self._places.pop(request)
        del queue[request]
        if isinstance(queue, Lane):
            self._counts[queue.key[0]] -= 1
            if not queue:
                del self._tenants[queue.account][queue.key]
                if not self._tenants[queue.account]:
                    del self._tenants[queue.account]
                    self.shares.leave(queue.account)

    def settle(self, leader: ReplyTo, outcome: Outcome | None) -> None:
        """Pass an outcome to the followers. With none, one of them takes the lead."""
        if (key := self._units.pop(leader, None)) is not None:
            del self._leaders[key]
            for follower, _ in self._followers.pop(leader, {}).values():
                assert isinstance(follower, NewProgram)
                self.add(attrs.evolve(follower, outcome=outcome), urgent=True)

    def next_lanes(self, compiler: int, suits: Callable[[Lane], bool]) -> Iterator[Lane]:
        """Yield the lane whose first job is next, again and again, as those are taken.

        It stays with a tenant for as long as it can, since a batch's time is only known in all.
        """
        for account in self.shares.in_order():
            while lanes := [
                each
                for each in self._tenants.get(account, _NO_LANES).values()
                if each.key[0] in (None, compiler) and suits(each)
            ]:
                while lanes[0] and len(lanes) == 1:  # the usual case, with nothing to choose
                    yield lanes[0]
                if len(lanes) > 1:
                    yield min(lanes, key=_priority)

    def take(self, compiler: int, suits: Callable[[Lane], bool] = bool) -> Assignment:
        """Remove and return one order, or a batch of new programs, which may be empty."""
        # Leave the other compilers their share.
        most = min(
            self._counts[None] / self._compilers + self._counts[compiler],
            tuning.MOST_JOBS_IN_A_BATCH,
        )
        batch, guesses = taken = Assignment([], {})
        room = tuning.BYTES_IN_A_BATCH if len(self._tenants) == 1 else tuning.BYTES_IF_OTHERS_WAIT
        for lane in self.next_lanes(compiler, suits):
            job, charge = next(iter(lane.values()))
            if isinstance(job, NewProgram):
                room -= sum(map(len, job.unit.sources))
            if batch and not (room >= 0 and _may_go_together(batch[0], job)):
                break
            if lane.key[1] >= 0:
                lanes = self._tenants[lane.account]
                lanes.clock = lane.start = max(lanes.clock, lane.start + charge)
            self._take_out(job.reply_to)
            batch.append(job)
            guesses[job.tenant] = guesses.get(job.tenant, 0) + charge * tuning.SECONDS_FOR_A_UNIT
            if len(batch) >= most:
                break
        return taken


_NO_LANES = _Lanes()


def _is_cheap(job: Job) -> bool:
    """Whether it is cheap enough for the spare worker. A large source, built in steps, is not."""
    is_in_steps = isinstance(job, NewProgram) and job.outcome is None and job.unit.is_large
    return job.cost <= tuning.CHEAP and not (job.is_slow or is_in_steps)


def _priority(lane: Lane) -> int:
    return -1 if lane.key[1] < 0 else lane.due


def _may_go_together(first: Job, job: Job) -> bool:
    if isinstance(first, Work) or isinstance(job, Work) or first.alone or job.alone:
        return False
    # Another tenant's job joins only if it is no more expensive, since the first waits for it.
    is_alike = first.tenant is job.tenant or (
        first.tenant.compile_timeout == job.tenant.compile_timeout
        and size_class(job.cost) <= size_class(first.cost)
    )
    return is_alike and (first.outcome is None) == (job.outcome is None)
