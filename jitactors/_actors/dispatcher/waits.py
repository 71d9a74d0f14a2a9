"""How long requests wait for a compiler, or for their module's turn."""

import time

from ..mailbox import ReplyTo
from ..ticket import Ticket


class Waits:
    """A request waits until a worker starts on it. The later steps of a large one do not count."""

    def __init__(self) -> None:
        self._waiting: dict[ReplyTo, tuple[Ticket, float]] = {}  # by the job or order that waits
        self.seconds = 0.0  # of the waits that have ended

    def __len__(self) -> int:
        return len(self._waiting)

    def begin(self, job: ReplyTo, request: Ticket) -> None:
        self._waiting[job] = request, (now := time.perf_counter())
        request.sent = request.sent or now

    def end(self, job: ReplyTo) -> None:
        if wait := self._waiting.pop(job, None):
            request, since = wait
            self.seconds += (waited := time.perf_counter() - since)
            request.waited += waited
