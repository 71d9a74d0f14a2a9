"""What waits for a worker, and what goes next."""

from collections import OrderedDict
from collections.abc import Iterable

import attrs

from ..._protocol.orders import CompileUnit
from ..mailbox import ReplyTo
from ..messages import NewProgram, Outcome, Work

# Small sources go to a worker together. These bound how long one can hold the others up.
_MAX_BATCH_JOBS = 32
_MAX_BATCH_BYTES = 24 << 10

_Queue = OrderedDict[ReplyTo, NewProgram | Work]


class Backlog:
    """Of identical jobs that any compiler may take, one leads, and the rest await its outcome."""

    def __init__(self, compilers: int) -> None:
        self._shared: _Queue = OrderedDict()
        self._pinned: list[_Queue] = [OrderedDict() for _ in range(compilers)]
        self._pinned_went_last = [False] * compilers
        self._leaders: dict[CompileUnit, ReplyTo] = {}
        self._units: dict[ReplyTo, CompileUnit] = {}  # by leader
        self._followers: dict[ReplyTo, _Queue] = {}
        self._places: dict[ReplyTo, _Queue] = {}

    def __len__(self) -> int:
        return len(self._places)

    def add(self, job: NewProgram | Work, urgent: bool = False) -> None:
        queue = self._shared
        if isinstance(job, NewProgram):
            if job.compiler is not None:
                queue = self._pinned[job.compiler]
            elif job.outcome is None:
                leader = self._leaders.setdefault(job.unit, job.reply_to)
                self._units[leader] = job.unit
                if leader is not job.reply_to:
                    queue = self._followers.setdefault(leader, OrderedDict())
        queue[job.reply_to] = job
        self._places[job.reply_to] = queue
        if urgent:
            queue.move_to_end(job.reply_to, last=False)

    def remove(self, request: ReplyTo) -> None:
        if (queue := self._places.pop(request, None)) is not None:
            del queue[request]
        self.settle(request, None)

    def settle(self, leader: ReplyTo, outcome: Outcome | None) -> None:
        """Pass an outcome to the followers. With none, one of them takes the lead."""
        if (unit := self._units.pop(leader, None)) is not None:
            del self._leaders[unit]
            for follower in reversed(self._followers.pop(leader, {}).values()):
                assert isinstance(follower, NewProgram)
                self.add(attrs.evolve(follower, outcome=outcome), urgent=True)

    def take(self, compiler: int) -> list[NewProgram] | Work:
        """The next assignment. A compiler's own jobs and the shared ones take turns."""
        pinned, first_shared = self._pinned[compiler], next(iter(self._shared.values()), None)
        is_urgent = isinstance(first_shared, Work) and first_shared.is_urgent
        shared_is_due = first_shared and (is_urgent or self._pinned_went_last[compiler])
        use_pinned = self._pinned_went_last[compiler] = bool(pinned) and not shared_is_due
        if not use_pinned and isinstance(first_shared, Work):
            del self._shared[first_shared.reply_to], self._places[first_shared.reply_to]
            return first_shared
        queue = pinned if use_pinned else self._shared
        # Leave the other compilers their share.
        most = len(queue) if use_pinned else -(-len(queue) // len(self._pinned))
        jobs = _batch(queue.values(), min(most, _MAX_BATCH_JOBS))
        for job in jobs:
            del queue[job.reply_to], self._places[job.reply_to]
        return jobs


def _batch(waiting: Iterable[NewProgram | Work], most: int) -> list[NewProgram]:
    batch: list[NewProgram] = []
    size, first_is_built = 0, False
    for job in waiting:
        if isinstance(job, Work):
            break
        if job.alone:
            return batch or [job]
        built = job.outcome is not None
        size += sum(map(len, job.unit.sources))
        if not batch:
            first_is_built = built
        elif built != first_is_built or size > _MAX_BATCH_BYTES or len(batch) == most:
            break
        batch.append(job)
    return batch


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
        if not self.backlog:
            return []
        assignments = []
        for compiler in list(self._idle):
            if jobs := self.backlog.take(compiler):
                self._idle.remove(compiler)
                each = jobs if isinstance(jobs, list) else [jobs]
                self._assigned[compiler] = [job.reply_to for job in each]
                assignments.append((compiler, jobs))
        return assignments
