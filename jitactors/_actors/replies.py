"""The way back to whoever asked: exactly one Reply for each request that was admitted."""

import contextlib
from collections import deque
from typing import Any

import trio

from .._errors import ClosedError
from ..messages import Reply
from .mailbox import CAPACITY


class Desk:
    """Admits a bounded number of requests at a time, and answers the open ones when it closes."""

    def __init__(self) -> None:
        self.closed: str | None = None  # the reason
        self.order = trio.StrictFIFOLock()
        self._room = trio.Semaphore(CAPACITY)
        self._open: dict[ReplyTo, bool] = {}  # whether each takes up room

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError(self.closed)

    async def admit(self, reply_to: "ReplyTo", needs_room: bool) -> None:
        if needs_room:
            try:
                self._room.acquire_nowait()
            except trio.WouldBlock:
                await self._room.acquire()
                if self.closed:
                    self._room.release()  # which wakes the next in line
        self.check_open()
        self._open[reply_to] = needs_room
        reply_to.was_admitted = reply_to.wanted = True

    def dismiss(self, reply_to: "ReplyTo") -> bool:
        """Close a request, and return whether it was open."""
        reply_to.wanted = False
        took_room = self._open.pop(reply_to, None)
        if took_room:
            self._room.release()
        return took_room is not None

    def close(self) -> None:
        self.closed = "the Jit is closed"
        for reply_to in list(self._open):
            reply_to.fail(ClosedError("the Jit was closed before it could answer"))


class ReplyTo:
    """The sending end of one request's reply channel."""

    __slots__ = ("_channel", "_desk", "is_irrevocable", "wanted", "was_admitted")

    def __init__(self, desk: Desk, channel: trio.MemorySendChannel[Any]) -> None:
        self._desk = desk
        self._channel = channel
        self.was_admitted = False
        # False once it is answered or withdrawn. Check it just before a change takes effect.
        self.wanted = False
        self.is_irrevocable = False  # set by a job that takes effect over several steps

    def give(self, value: Any) -> None:
        if self._desk.dismiss(self):
            self._deliver(value, None)

    def fail(self, error: Exception) -> None:
        # Its traceback holds the frames of an actor, and whatever handles they had.
        error.__traceback__ = error.__context__ = error.__cause__ = None
        if self._desk.dismiss(self):
            self._deliver(None, error)

    def withdraw(self) -> None:
        self._desk.dismiss(self)

    def _deliver(self, value: Any, error: Exception | None) -> None:
        # Trio keeps what it wakes a task with until the task's next checkpoint. So the result goes
        # in a list that the receiver empties, and a handle can be dropped at once.
        self._channel.send_nowait([error or value])


def unpack(box: list[Any]) -> Any:
    """Return or raise what a ReplyTo sent, and keep no reference to it."""
    if isinstance(box[0], Exception):
        raise box.pop()
    return box.pop()


# The replies that wait for room, for each full channel.
_late: dict[object, deque[tuple[trio.MemorySendChannel[Reply], Reply]]] = {}


class ReplyToUser(ReplyTo):
    """Replies on a clone of the user's channel, which may be full, or have no receiver left."""

    __slots__ = ("_original", "_request")

    def __init__(self, desk: Desk, request: object, channel: trio.MemorySendChannel[Reply]) -> None:
        super().__init__(desk, channel.clone())
        self._request = request
        self._original = channel

    def withdraw(self) -> None:
        super().withdraw()
        self._channel.close()

    def _deliver(self, value: Any, error: Exception | None) -> None:
        reply, self._request = Reply(self._request, value, error), None
        if self._original not in _late:
            try:
                with contextlib.suppress(trio.BrokenResourceError):
                    self._channel.send_nowait(reply)
                self._channel.close()
                return
            except trio.WouldBlock:
                _late[self._original] = deque()
                # A system task, so that the reply can still arrive after the Jit has closed.
                trio.lowlevel.spawn_system_task(_deliver_late, self._original)
        _late[self._original].append((self._channel, reply))


async def _deliver_late(original: object) -> None:
    replies = _late[original]
    try:
        while replies:
            with replies[0][0] as channel, contextlib.suppress(trio.BrokenResourceError):
                await channel.send(replies[0][1])
            replies.popleft()
    finally:
        del _late[original]
