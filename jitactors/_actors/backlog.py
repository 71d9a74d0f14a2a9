"""Which jobs wait for a compiler, and which go next. Synchronous."""

from collections import OrderedDict
from collections.abc import Iterable

import attrs

from .._wire import Recipe
from .protocol import NewProgram, Outcome, WorkerJob
from .replies import ReplyTo

# Small sources go to a worker together. These bound how long one can hold the others up.
_MAX_BATCH_JOBS = 32
_MAX_BATCH_BYTES = 8192

_Queue = OrderedDict[ReplyTo, WorkerJob]


class Backlog:
    """Of identical jobs that any compiler may take, one leads, and the rest await its outcome."""

    def __init__(self, compilers: int) -> None:
        self._shared: _Queue = OrderedDict()
        self._pinned: list[_Queue] = [OrderedDict() for _ in range(compilers)]
        self._pinned_went_last = [False] * compilers
        self._leaders: dict[Recipe, ReplyTo] = {}
        self._followers: dict[ReplyTo, _Queue] = {}  # by leader
        self._places: dict[ReplyTo, _Queue] = {}

    def __len__(self) -> int:
        return len(self._places)

    def add(self, job: WorkerJob, urgent: bool = False) -> None:
        queue = self._shared if job.compiler is None else self._pinned[job.compiler]
        if isinstance(job, NewProgram) and job.compiler is None and job.outcome is None:
            leader = self._leaders.setdefault(job.recipe, job.reply_to)
            if leader is not job.reply_to:
                queue = self._followers.setdefault(leader, OrderedDict())
        queue[job.reply_to] = job
        self._places[job.reply_to] = queue
        if urgent:
            queue.move_to_end(job.reply_to, last=False)

    def remove(self, reply_to: ReplyTo) -> bool:
        """Return whether the job was waiting here."""
        if (queue := self._places.pop(reply_to, None)) is None:
            return False
        if isinstance(job := queue.pop(reply_to), NewProgram):
            self.settle(job, None)
        return True

    def settle(self, job: NewProgram, outcome: Outcome | None) -> None:
        """Take a worker's outcome. With none, the job or one of its followers tries again."""
        if outcome is None and job.reply_to.wanted:
            self.add(attrs.evolve(job, alone=True), urgent=True)
        elif self._leaders.get(job.recipe) is job.reply_to:
            del self._leaders[job.recipe]
            for follower in reversed(self._followers.pop(job.reply_to, _Queue()).values()):
                assert isinstance(follower, NewProgram)
                self.add(attrs.evolve(follower, outcome=outcome), urgent=True)

    def take(self, compiler: int) -> list[WorkerJob]:
        """The next assignment. A compiler's own jobs and the shared ones take turns."""
        pinned = self._pinned[compiler]
        use_pinned = bool(pinned) and not (self._shared and self._pinned_went_last[compiler])
        self._pinned_went_last[compiler] = use_pinned
        queue = pinned if use_pinned else self._shared
        # Leave the other compilers their share.
        most = len(queue) if use_pinned else -(-len(queue) // len(self._pinned))
        jobs = _batch(queue.values(), min(most, _MAX_BATCH_JOBS))
        for job in jobs:
            del queue[job.reply_to], self._places[job.reply_to]
        return jobs


def _batch(waiting: Iterable[WorkerJob], most: int) -> list[WorkerJob]:
    batch: list[WorkerJob] = []
    size, first_is_built = 0, False
    for job in waiting:
        if not isinstance(job, NewProgram) or job.alone:
            return batch or [job]
        built = job.outcome is not None
        size += sum(map(len, job.recipe.sources))
        if not batch:
            first_is_built = built
        elif built != first_is_built or size > _MAX_BATCH_BYTES or len(batch) == most:
            break
        batch.append(job)
    return batch
