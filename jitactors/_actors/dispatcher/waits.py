"""How long requests wait for a compiler, or for their module's turn."""

import time

from ..._protocol.tenants import Account, Tally
from ..mailbox import ReplyTo
from ..ticket import Ticket


class Waits:
    """A request waits until a worker starts on it. The later steps of a large one do not count."""

    def __init__(self) -> None:
        self._waiting: dict[ReplyTo, tuple[Ticket, float]] = {}  # by the job or order that waits
        self._ended = Tally()

    def begin(self, job: ReplyTo, request: Ticket) -> None:
        self._waiting[job] = request, time.perf_counter()

    def end(self, job: ReplyTo) -> None:
        if wait := self._waiting.pop(job, None):
            request, waited = wait[0], time.perf_counter() - wait[1]
            self._ended.add(request.tenant.account, "seconds", waited)
            request.tell(waited=waited)

    def figures(self, account: Account | None) -> tuple[int, float]:
        """How many wait now, and the seconds of the waits that have ended."""
        count = sum(account in (None, each.tenant.account) for each, _ in self._waiting.values())
        return count, float(self._ended.of(account)["seconds"])
