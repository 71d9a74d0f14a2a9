"""Operations on one module take effect in the order sent. Synchronous."""

from .protocol import ModuleJob, Unload
from .replies import ReplyTo

OrderedJob = ModuleJob | Unload


class Turns:
    """A job may start when it is first in the line of every module that it names.

    Once it has started only the modules' keys stay here, so this is not a holder past the reply.
    """

    def __init__(self) -> None:
        self._lines: dict[int, list[ReplyTo]] = {}
        self._keys: dict[ReplyTo, list[int]] = {}
        self._blocked: dict[ReplyTo, tuple[OrderedJob, int]] = {}  # and in how many lines

    @property
    def waiting(self) -> int:
        return len(self._blocked)

    def is_waiting(self, reply_to: ReplyTo) -> bool:
        return reply_to in self._blocked

    def join(self, job: OrderedJob) -> bool:
        """Return whether it may start now. Either way, it must `leave`."""
        modules = job.modules if isinstance(job, Unload) else [job.module]
        self._keys[job.reply_to] = keys = [each.ticket.token for each in modules]
        if behind := sum(key in self._lines for key in keys):
            self._blocked[job.reply_to] = job, behind
        for key in keys:
            self._lines.setdefault(key, []).append(job.reply_to)
        return not behind

    def leave(self, reply_to: ReplyTo) -> list[OrderedJob]:
        """Return the jobs that may start because this one has gone."""
        self._blocked.pop(reply_to, None)
        started = []
        for key in self._keys.pop(reply_to, ()):
            line = self._lines[key]
            was_first = line[0] is reply_to
            line.remove(reply_to)
            if not line:
                del self._lines[key]
            elif was_first:
                job, behind = self._blocked.pop(line[0])
                if behind > 1:
                    self._blocked[line[0]] = job, behind - 1
                else:
                    started.append(job)
        return started
