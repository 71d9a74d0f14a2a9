"""The jobs that a compiler holds, each of which it must answer exactly once."""

from collections.abc import Iterable
from typing import Any

import trio

from ..mailbox import ReplyTo
from ..messages import Withdrawn
from ..tasks import as_failure, copy_of


class JobGroup(dict[ReplyTo, Any]):
    """The unanswered jobs that one task serves."""

    scope: trio.CancelScope | None = None  # while the task can be interrupted
    is_committed = False

    async def commit(self) -> None:
        """From here on no job can be withdrawn. Unlike a shield, this lets the Jit close."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self.is_committed = True


class OpenRequests:
    """A compiler's unanswered jobs. Each is wanted for as long as it is in its group."""

    def __init__(self) -> None:
        self._groups: dict[ReplyTo, JobGroup] = {}

    def open(self, jobs: Iterable[Any]) -> JobGroup:
        group = JobGroup({job.reply_to: job for job in jobs})
        self._groups.update(dict.fromkeys(group, group))
        return group

    def take(self, request: ReplyTo) -> Any:
        """Remove a job unanswered, to hand it on."""
        return self._groups.pop(request).pop(request)

    def split_off(self, requests: Iterable[ReplyTo]) -> JobGroup:
        """Move jobs to a new group, for another task to serve."""
        return self.open([self.take(each) for each in requests])

    def answer(self, request: ReplyTo, outcome: Any) -> None:
        if request in self._groups:
            self.take(request)
            request.give(outcome)

    def cancel(self, request: ReplyTo) -> JobGroup | None:
        """Return the job's group, if it is here."""
        if (group := self._groups.get(request)) is not None and not group.is_committed:
            if len(group) == 1 and group.scope:
                group.scope.cancel()  # it is answered once its task has let go of everything
            else:
                self.answer(request, Withdrawn())
        return group

    def serving(self, group: JobGroup) -> "_Serving":
        """However the block ends, every job that is left in the group gets a reply."""
        return _Serving(self, group)


class _Serving:
    """Not a generator, with which Python 3.12 puts a swallowed exception's frames in a cycle."""

    def __init__(self, requests: OpenRequests, group: JobGroup) -> None:
        self._requests = requests
        self._group = group

    def __enter__(self) -> None:
        self._scope = self._group.scope = trio.CancelScope().__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        failure = as_failure(error) if isinstance(error, Exception) else None
        if failure or not error:
            self._scope.__exit__(None, None, None)
        elif not self._scope.__exit__(kind, error, traceback):
            return False
        for request in list(self._group):
            self._requests.answer(request, copy_of(failure) if failure else Withdrawn())
        return True
