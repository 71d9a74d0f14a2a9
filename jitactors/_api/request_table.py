"""The open requests of one Jit, on the callers' side. No actor sees it."""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import trio

from .._actors.mailbox import ReplyChannels, ReplyTo, open_channel
from .._actors.records import Statistics
from .._actors.tasks import as_failure, unexpected
from .._errors import ClosedError
from .requests import Reply

CAPACITY = 512

Finish = Callable[[Any], Any]  # from a job's result to the request's


class Subscriber(NamedTuple):
    """Where the reply to a `send` goes."""

    request: object
    channel: trio.MemorySendChannel[Reply]  # a clone of the user's
    original: object
    finish: Finish | None = None


class RequestTable:
    """Admits a bounded number of requests at a time, and answers the open ones when it closes."""

    def __init__(self) -> None:
        self.closed: str | None = None  # the reason
        self.failed_requests = 0
        self._room = trio.Semaphore(CAPACITY)
        self._open: dict[ReplyTo, bool] = {}  # whether each takes up room
        self._subscribers: dict[ReplyTo, Subscriber] = {}
        self._in_threads: set[trio.CancelScope] = set()
        self.channels = ReplyChannels()  # for `ask`
        self.replies, self._replies = open_channel()  # those to every `send`, in order

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError(self.closed)

    async def admit(self, request: ReplyTo, needs_room: bool) -> None:
        if needs_room:
            try:
                self._room.acquire_nowait()
            except trio.WouldBlock:
                await self._room.acquire()
                if self.closed:
                    self._room.release()  # which wakes the next in line
        self.check_open()
        self._open[request] = needs_room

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

    def remove(self, request: ReplyTo) -> None:
        if self._open.pop(request, False):
            self._room.release()

    def subscribe(self, request: ReplyTo, subscriber: Subscriber) -> None:
        self._subscribers[request] = subscriber

    @trio.lowlevel.enable_ki_protection
    async def forward_replies(self) -> None:
        """Until `close`."""
        with trio.CancelScope(shield=True), contextlib.suppress(trio.EndOfChannel):
            while True:
                self._forward(await self._replies.receive())

    def _forward(self, box: list[Any]) -> None:
        outcome, request = box.pop(), box.pop()
        if subscriber := self._subscribers.pop(request, None):
            self.remove(request)
            self.failed_requests += isinstance(outcome, Exception)
            deliver(subscriber, outcome)

    def with_failures(self, statistics: object) -> object:
        """Only the edge sees every failure: some requests never reach an actor."""
        if isinstance(statistics, Statistics):
            return attrs.evolve(statistics, failed_requests=self.failed_requests)
        return statistics

    def close(self) -> None:
        if not self.closed:
            self.closed = "the Jit is closed"
            for request in list(self._open):
                request.give(ClosedError("the Jit was closed before it could answer"))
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


def deliver(subscriber: Subscriber, outcome: Any) -> None:
    """The user's channel may be full, or have no receiver left."""
    request, channel, original, finish = subscriber
    if isinstance(outcome := finished(outcome, finish), Exception):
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
