"""Operations on one module take effect in the order sent. Synchronous."""

from .._lifetime import ModuleState
from .protocol import ModuleJob, Unload
from .replies import ReplyTo

OrderedJob = ModuleJob | Unload


class Turns:
    """A job may start when it is first in the line of every module that it names."""

    def __init__(self) -> None:
        self._lines: dict[ModuleState, list[ReplyTo]] = {}
        self._jobs: dict[ReplyTo, OrderedJob] = {}
        self._blocked: dict[ReplyTo, int] = {}  # in how many lines it is not yet first

    @property
    def waiting(self) -> int:
        return len(self._blocked)

    def is_waiting(self, reply_to: ReplyTo) -> bool:
        return reply_to in self._blocked

    def join(self, job: OrderedJob) -> bool:
        """Return whether it may start now. Either way, it must `leave`."""
        self._jobs[job.reply_to] = job
        behind = 0
        for module in _modules(job):
            line = self._lines.setdefault(module, [])
            behind += bool(line)
            line.append(job.reply_to)
        if behind:
            self._blocked[job.reply_to] = behind
        return not behind

    def leave(self, reply_to: ReplyTo) -> list[OrderedJob]:
        """Return the jobs that may start because this one has gone."""
        if (job := self._jobs.pop(reply_to, None)) is None:
            return []
        self._blocked.pop(reply_to, None)
        started = []
        for module in _modules(job):
            line = self._lines[module]
            was_first = line[0] is reply_to
            line.remove(reply_to)
            if not line:
                del self._lines[module]
            elif was_first:
                self._blocked[line[0]] -= 1
                if not self._blocked[line[0]]:
                    del self._blocked[line[0]]
                    started.append(self._jobs[line[0]])
        return started


def _modules(job: OrderedJob) -> list[ModuleState]:
    return list(job.modules) if isinstance(job, Unload) else [job.module]
