"""The open requests of one Jit, on the callers' side. No actor sees them."""

import contextlib
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import attrs
import trio

from .._actors.mailbox import ReplyChannels, open_channel
from .._actors.records import OnRequest, Statistics
from .._actors.tasks import as_failure, unexpected
from .._actors.ticket import Note, Ticket
from .._errors import ClosedError
from .._protocol.tenants import Account, Tally
from .requests import Reply
from .tracing import Caller, Trace

CAPACITY = 512  # of each lane

_Replies = trio.MemorySendChannel[Reply]


@attrs.define(eq=False)
class OpenRequest:
    """A request, from when it is made until it has its reply."""

    message: Any
    ticket: Ticket
    caller: Caller
    trace: Trace | None
    lane: trio.Semaphore | None = None  # in which it has a place
    finish: Callable[[Any], Any] | None = None  # from its job's result to its own


class RequestTable:
    """Bounds each lane of the queue, and answers the open requests when it closes.

    A request waits for room only behind its tenant's others of like cost, which the dispatcher
    would put first anyway. So this decides no order.
    """

    def __init__(self, on_request: OnRequest | None) -> None:
        self.on_request = on_request
        self.closed: str | None = None  # the reason
        self._tally = Tally()
        self._lanes = weakref.WeakKeyDictionary[Account, dict[object, trio.Semaphore]]()
        self._open: dict[Ticket, OpenRequest] = {}
        self._subscribers: dict[Ticket, tuple[_Replies, _Replies]] = {}  # for `deliver`
        self._in_threads: set[trio.CancelScope] = set()
        self.channels = ReplyChannels()  # for `ask`
        self.replies, self._replies = open_channel()  # those to every `send`, in order

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError(self.closed)

    def lane(self, account: Account, kind: object, places: int = CAPACITY) -> trio.Semaphore:
        """The places for a tenant's requests of one kind."""
        lanes = self._lanes.get(account) or self._lanes.setdefault(account, {})
        return lanes.get(kind) or lanes.setdefault(kind, trio.Semaphore(places))

    async def admit(self, request: OpenRequest, kind: object) -> None:
        """Wait for a place in the lane of this kind. The kind None needs no place."""
        if kind is not None:
            lane = self.lane(account := request.ticket.tenant.account, kind)
            try:
                lane.acquire_nowait() if lane.value else await lane.acquire()
                request.lane = lane
            finally:
                waited = time.perf_counter() - request.caller.started
                self._tally.add(account, "seconds", waited)
                if request.trace:
                    request.trace.hear(Note(waited=waited))
        self.check_open()
        self._open[request.ticket] = request

    async def in_thread(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """Run a step of admission that may wait for a slow file. `close` abandons it."""
        # Not under trio's default limiter, which slow files or the application may have used up.
        limiter = trio.CapacityLimiter(1)
        self._in_threads.add(scope := trio.CancelScope())
        try:
            self.check_open()
            with scope:
                return await trio.to_thread.run_sync(
                    function, argument, abandon_on_cancel=True, limiter=limiter
                )
            raise ClosedError(self.closed)
        except (RuntimeError, MemoryError) as error:  # no thread could start
            raise unexpected(error) from error
        finally:
            self._in_threads.remove(scope)

    def remove(self, request: OpenRequest) -> None:
        self._open.pop(request.ticket, None)
        if request.lane:
            request.lane.release()

    def conclude(self, request: OpenRequest, outcome: Any) -> Any:
        """Remove a request, and report how it ended. Return its result or error, from its job's."""
        self.remove(request)
        if request.finish and not isinstance(outcome, BaseException):
            try:
                outcome = request.finish(outcome)
            except Exception as error:
                outcome = as_failure(error)
        ending = "Withdrawn" if isinstance(outcome, BaseException) else None
        if isinstance(outcome, Exception):
            ending = type(outcome).__name__
            self._tally.add(request.ticket.tenant.account, "failed")
        if request.trace:
            request.trace.end(ending)
        return outcome

    def complete(self, account: Account | None, found: Statistics) -> Statistics:
        """Add the figures that no actor sees: failures, and the wait for room."""
        own = self._tally.of(account)
        waited = found.queue_seconds + own["seconds"]
        return attrs.evolve(found, failed_requests=own["failed"], queue_seconds=waited)

    def subscribe(self, request: OpenRequest, channel: _Replies, original: _Replies) -> None:
        """Have `forward_replies` deliver this request's reply."""
        self._subscribers[request.ticket] = channel, original

    @trio.lowlevel.enable_ki_protection
    async def forward_replies(self) -> None:
        """Pass on the replies to `send`, until `close`."""
        with trio.CancelScope(shield=True), contextlib.suppress(trio.EndOfChannel):
            while True:
                self._forward(await self._replies.receive())

    def _forward(self, box: list[Any]) -> None:
        outcome, ticket = box.pop(), box.pop()
        if ticket in self._subscribers:
            request = self._open[ticket]
            if request.trace and type(outcome) is Note:
                request.trace.hear(outcome)
            else:
                self.deliver(request, outcome, *self._subscribers.pop(ticket))

    def deliver(
        self, request: OpenRequest, outcome: Any, channel: _Replies, original: _Replies
    ) -> None:
        """Conclude a request, and put its Reply on `channel`, which is a clone of `original`."""
        if isinstance(outcome := self.conclude(request, outcome), Exception):
            outcome.__traceback__ = outcome.__context__ = None
            _put(Reply(request.message, None, outcome), channel, original)
        else:
            _put(Reply(request.message, outcome), channel, original)

    def close(self) -> None:
        """Answer every open request. Each then hands its place to one that waits, and fails."""
        if not self.closed:
            self.closed = "the Jit is closed"
            for ticket in self._open:
                ticket.give(ClosedError("the Jit was closed before it could answer"))
            for scope in self._in_threads:
                scope.cancel()
        self.replies.close()

    def disown(self) -> None:
        self.closed = "the Jit belongs to the parent of this forked process"


# For each of the application's channels that is full, the replies that wait for room.
_late: dict[_Replies, deque[tuple[_Replies, Reply]]] = {}


def _put(reply: Reply, channel: _Replies, original: _Replies) -> None:
    """Send a reply without waiting, though the channel may be full or have no receiver left."""
    if original not in _late:
        try:
            with contextlib.suppress(trio.BrokenResourceError):
                channel.send_nowait(reply)
            channel.close()
            return
        except trio.WouldBlock:
            _late[original] = deque()
            # A system task, so that the reply can still arrive after the Jit has closed.
            trio.lowlevel.spawn_system_task(_put_late, original)
    _late[original].append((channel, reply))


async def _put_late(original: _Replies) -> None:
    replies = _late[original]
    try:
        while replies:
            with replies[0][0] as channel, contextlib.suppress(trio.BrokenResourceError):
                await channel.send(replies[0][1])
            replies.popleft()
    finally:
        del _late[original]
