"""What waits for a worker, and what goes next.

This is self-clocked fair queueing. Jobs of like cost wait in one lane, in order, and the lanes take
equal shares of the workers' time. So a cheap job passes expensive ones, and an expensive job at the
front of its lane waits only until each other lane has had about its own cost.
"""

from collections import OrderedDict

import attrs

from ..._protocol.orders import CompileUnit
from ..mailbox import ReplyTo
from ..messages import NewProgram, Outcome, Work

# Small sources go to a worker together. These bound how long one can hold the others up.
_MAX_BATCH_JOBS = 32
_MAX_BATCH_BYTES = 24 << 10
# In the units of `CompileUnit.cost`. The second is a second or two.
_FIXED_COST, _MOST_COST = 4000, 1 << 24

_Job = NewProgram | Work
_Queue = OrderedDict[ReplyTo, tuple[_Job, int]]  # with what each is charged
_LaneKey = tuple[int | None, int]  # the one compiler that may take its jobs, and their size class


class _Lane(_Queue):
    """Jobs whose costs are within a factor of four."""

    def __init__(self, key: _LaneKey, start: int) -> None:
        super().__init__()
        self.key = key
        self.start = start  # the clock when its first job came to the front

    @property
    def due(self) -> int:
        return self.start + next(iter(self.values()))[1]


class Backlog:
    """Of identical jobs that any compiler may take, one leads, and the rest await its outcome."""

    def __init__(self, compilers: int) -> None:
        self._compilers = compilers
        self._clock = 0
        self._lanes: dict[_LaneKey, _Lane] = {}
        self._leaders: dict[CompileUnit, ReplyTo] = {}
        self._units: dict[ReplyTo, CompileUnit] = {}  # by leader
        self._followers: dict[ReplyTo, _Queue] = {}
        self._places: dict[ReplyTo, _Queue] = {}

    def __len__(self) -> int:
        return len(self._places)

    def add(self, job: _Job, urgent: bool = False) -> None:
        """An urgent job has waited once already, or is the next step of one that has."""
        queue = self._behind_a_leader(job)
        charge = 0 if urgent else min(job.cost // job.parts, _MOST_COST) + _FIXED_COST
        if queue is None:
            key = job.compiler, -1 if urgent else job.cost.bit_length() // 2
            if (queue := self._lanes.get(key)) is None:
                queue = self._lanes[key] = _Lane(key, self._clock)
        queue[job.reply_to] = job, charge
        self._places[job.reply_to] = queue

    def _behind_a_leader(self, job: _Job) -> _Queue | None:
        if isinstance(job, NewProgram) and job.compiler is None and job.outcome is None:
            leader = self._leaders.setdefault(job.unit, job.reply_to)
            self._units[leader] = job.unit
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
        if not queue and isinstance(queue, _Lane):
            del self._lanes[queue.key]

    def settle(self, leader: ReplyTo, outcome: Outcome | None) -> None:
        """Pass an outcome to the followers. With none, one of them takes the lead."""
        if (unit := self._units.pop(leader, None)) is not None:
            del self._leaders[unit]
            for follower, _ in self._followers.pop(leader, {}).values():
                assert isinstance(follower, NewProgram)
                self.add(attrs.evolve(follower, outcome=outcome), urgent=True)

    def take(self, compiler: int) -> list[NewProgram] | Work:
        """The next assignment: an order, or a batch of new programs, which may be empty."""
        lanes = [each for each in self._lanes.values() if each.key[0] in (None, compiler)]
        # Leave the other compilers their share.
        share = sum([len(e) / (self._compilers if e.key[0] is None else 1) for e in lanes])
        batch: list[NewProgram] = []
        size = 0
        while len(batch) < min(share, _MAX_BATCH_JOBS):
            lane = min(filter(None, lanes), key=_priority)
            job, _ = next(iter(lane.values()))
            if isinstance(job, NewProgram):
                size += sum(map(len, job.unit.sources))
            if batch and not (size <= _MAX_BATCH_BYTES and _may_go_together(batch[0], job)):
                break
            self._clock = lane.start = max(self._clock, lane.due)
            self._take_out(job.reply_to)
            if isinstance(job, Work):
                return job
            batch.append(job)
        return batch


def _priority(lane: _Lane) -> int:
    return -1 if lane.key[1] < 0 else lane.due


def _may_go_together(first: NewProgram, job: _Job) -> bool:
    if isinstance(job, Work) or first.alone or job.alone:
        return False
    return (first.outcome is None) == (job.outcome is None)


class WorkerPool:
    """One worker of each compiler, with what waits for them. The warmest idle one goes first."""

    def __init__(self, compilers: int) -> None:
        self.backlog = Backlog(compilers)
        self._idle = list(range(compilers))
        self._assigned: dict[int, list[ReplyTo]] = {}

    def prefer(self, compiler: int) -> None:
        if compiler in self._idle:
            self._idle.remove(compiler)
            self._idle.insert(0, compiler)

    def release(self, compiler: int) -> list[ReplyTo]:
        """Return the requests that the worker had."""
        self._idle.insert(0, compiler)
        return self._assigned.pop(compiler)

    def assign(self) -> list[tuple[int, list[NewProgram] | Work]]:
        assignments = []
        for compiler in list(self._idle):
            if self.backlog and (jobs := self.backlog.take(compiler)):
                self._idle.remove(compiler)
                each = jobs if isinstance(jobs, list) else [jobs]
                self._assigned[compiler] = [job.reply_to for job in each]
                assignments.append((compiler, jobs))
        return assignments
