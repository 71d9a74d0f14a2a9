"""The jobs that an actor holds, each of which it must answer exactly once."""

from collections.abc import Iterable
from typing import Any

import trio

from .._errors import copy_of
from .mailbox import ReplyTo
from .messages import Withdrawn
from .tasks import as_failure


class JobGroup(dict[ReplyTo, Any]):
    """The unanswered jobs that one task serves. Each is wanted for as long as it is here.

    The task serves them in a `with` block. However that ends, every job that is left gets a reply.
    """

    _scope: trio.CancelScope | None = None  # while the task can be interrupted
    _is_committed = False

    def __init__(self, groups: dict[ReplyTo, "JobGroup"], jobs: Iterable[Any]) -> None:
        """`groups` is the actor's index of all its open jobs, which this keeps up to date."""
        super().__init__({job.reply_to: job for job in jobs})
        self._groups = groups
        groups.update(dict.fromkeys(self, self))

    def take(self, request: ReplyTo) -> Any:
        """Remove a job unanswered, to hand it on."""
        del self._groups[request]
        return self.pop(request)

    def split_off(self, requests: Iterable[ReplyTo]) -> "JobGroup":
        """Move jobs to a new group, for another task. Check for a cancellation first."""
        return JobGroup(self._groups, [self.take(each) for each in requests])

    def answer(self, request: ReplyTo, outcome: Any) -> None:
        if request in self:
            self.take(request)
            request.give(outcome)

    def withdraw(self, request: ReplyTo) -> None:
        if self._is_committed:
            return
        if len(self) == 1 and self._scope:
            self._scope.cancel()  # it is answered once its task has let go of everything
        else:
            self.answer(request, Withdrawn())

    async def commit(self) -> None:
        """Let no job be withdrawn from here on. Unlike a shield, this lets the Jit close."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._is_committed = True

    # Not a generator, with which Python 3.12 puts a swallowed exception's frames in a cycle.

    def __enter__(self) -> None:
        self._scope = trio.CancelScope().__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        assert self._scope
        failure = as_failure(error) if isinstance(error, Exception) else None
        if failure or not error:
            self._scope.__exit__(None, None, None)
        elif not self._scope.__exit__(kind, error, traceback):
            return False
        for request in list(self):
            self.answer(request, copy_of(failure) if failure else Withdrawn())
        return True
