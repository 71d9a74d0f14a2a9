"""The open requests of one Jit, on the callers' side. No actor sees it."""

import contextlib
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import trio

from .._actors.mailbox import ReplyChannels, open_channel
from .._actors.records import Statistics
from .._actors.tasks import as_failure, unexpected
from .._actors.ticket import Note, Ticket
from .._errors import ClosedError
from .._protocol.tenants import Account, Tally
from .requests import Reply
from .tracing import Caller, OnRequest, Trace

CAPACITY = 512  # of each lane

Finish = Callable[[Any], Any]  # from a job's result to the request's
_Lane = tuple[Account, object]


class Subscriber(NamedTuple):
    """Where the reply to a `send` goes."""

    request: object
    channel: trio.MemorySendChannel[Reply]  # a clone of the user's
    original: object
    trace: Trace | None
    finish: Finish | None = None


class RequestTable:
    """Bounds each lane of the queue, and answers the open requests when it closes.

    A request waits for room only behind its tenant's others of like cost, which the dispatcher
    would put first anyway. So this decides no order.
    """

    def __init__(self, on_request: OnRequest | None) -> None:
        self.on_request = on_request
        self.closed: str | None = None  # the reason
        self._tally = Tally()
        self._admitted: dict[_Lane, int] = {}
        self._outside: dict[_Lane, trio.lowlevel.ParkingLot] = {}  # those that wait for room
        self._open: dict[Ticket, _Lane | None] = {}
        self._subscribers: dict[Ticket, Subscriber] = {}
        self._in_threads: set[trio.CancelScope] = set()
        self._planners = weakref.WeakKeyDictionary[Account, trio.Lock]()
        self.channels = ReplyChannels()  # for `ask`
        self.replies, self._replies = open_channel()  # those to every `send`, in order

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError(self.closed)

    async def admit(
        self, request: Ticket, kind: object, caller: Caller, trace: Trace | None
    ) -> None:
        """A request of the kind None needs no room."""
        lane = None if kind is None else (request.tenant.account, kind)
        try:
            if lane and (count := self._admitted.get(lane, 0)) < CAPACITY:
                self._admitted[lane] = count + 1
            elif lane:
                await self._wait_for_room(lane)
        finally:
            if lane:
                self._tally.add(lane[0], "seconds", waited := time.perf_counter() - caller.started)
                if trace:
                    trace.hear(Note(waited=waited))
        self.check_open()
        self._open[request] = lane

    async def _wait_for_room(self, lane: _Lane) -> None:
        """`remove` hands on its place."""
        lot = self._outside.setdefault(lane, trio.lowlevel.ParkingLot())
        try:
            await lot.park()
        finally:
            if not lot and self._outside.get(lane) is lot:
                del self._outside[lane]

    def planner(self, account: Account) -> trio.Lock:
        """A tenant plans one query at a time, since that takes the GIL from everyone."""
        return self._planners.setdefault(account, trio.Lock())

    async def in_thread(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """A step of admission that may wait for a slow file. `close` abandons it."""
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

    def remove(self, request: Ticket) -> None:
        if lane := self._open.pop(request, None):
            if lot := self._outside.get(lane):
                lot.unpark()
            elif self._admitted[lane] > 1:
                self._admitted[lane] -= 1
            else:
                del self._admitted[lane]

    def conclude(self, request: Ticket, trace: Trace | None, outcome: object) -> None:
        if has_failed := isinstance(outcome, Exception):
            self._tally.add(request.tenant.account, "failed")
        if trace:
            was_cancelled = isinstance(outcome, BaseException) and not has_failed
            trace.end(
                type(outcome).__name__ if has_failed else "Withdrawn" if was_cancelled else None
            )

    def subscribe(self, request: Ticket, subscriber: Subscriber) -> None:
        self._subscribers[request] = subscriber

    @trio.lowlevel.enable_ki_protection
    async def forward_replies(self) -> None:
        """Until `close`."""
        with trio.CancelScope(shield=True), contextlib.suppress(trio.EndOfChannel):
            while True:
                self._forward(await self._replies.receive())

    def _forward(self, box: list[Any]) -> None:
        outcome, request = box.pop(), box.pop()
        if (subscriber := self._subscribers.get(request)) is None:
            return
        if subscriber.trace and type(outcome) is Note:
            subscriber.trace.hear(outcome)
        else:
            del self._subscribers[request]
            self.remove(request)
            self.deliver(request, subscriber, outcome)

    def deliver(self, request: Ticket, subscriber: Subscriber, outcome: Any) -> None:
        self.conclude(request, subscriber.trace, outcome := finished(outcome, subscriber.finish))
        _deliver(subscriber, outcome)

    def completing(self, account: Account | None) -> Finish:
        """Add what only the edge sees: failures, and the wait for room."""

        def complete(found: object) -> object:
            if not isinstance(found, Statistics):
                return found
            own = self._tally.of(account)
            return attrs.evolve(
                found,
                failed_requests=own["failed"],
                queue_seconds=found.queue_seconds + own["seconds"],
            )

        return complete

    def close(self) -> None:
        if not self.closed:
            self.closed = "the Jit is closed"
            for request in list(self._open):
                request.give(ClosedError("the Jit was closed before it could answer"))
            for lot in self._outside.values():
                lot.unpark_all()
            for scope in self._in_threads:
                scope.cancel()
        self.replies.close()

    def disown(self) -> None:
        self.closed = "the Jit belongs to the parent of this forked process"


# The replies that wait for room, for each full channel.
_late: dict[object, deque[tuple[trio.MemorySendChannel[Reply], Reply]]] = {}


def finished(outcome: Any, finish: Finish | None) -> Any:
    """A request's result or error, from its job's."""
    if finish is None or isinstance(outcome, Exception):
        return outcome
    try:
        return finish(outcome)
    except Exception as error:
        return as_failure(error)


def _deliver(subscriber: Subscriber, outcome: Any) -> None:
    """The user's channel may be full, or have no receiver left."""
    request, channel, original, *_ = subscriber
    if isinstance(outcome, Exception):
        outcome.__traceback__ = outcome.__context__ = None
        reply = Reply(request, None, outcome)
    else:
        reply = Reply(request, outcome)
    if original not in _late:
        try:
            with contextlib.suppress(trio.BrokenResourceError):
                channel.send_nowait(reply)
            channel.close()
            return
        except trio.WouldBlock:
            _late[original] = deque()
            # A system task, so that the reply can still arrive after the Jit has closed.
            trio.lowlevel.spawn_system_task(_deliver_late, original)
    _late[original].append((channel, reply))


async def _deliver_late(original: object) -> None:
    replies = _late[original]
    try:
        while replies:
            with replies[0][0] as channel, contextlib.suppress(trio.BrokenResourceError):
                await channel.send(replies[0][1])
            replies.popleft()
    finally:
        del _late[original]
