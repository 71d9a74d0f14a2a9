"""An actor's channel, and the one ingress for senders that cannot await.

Channels have no bound of their own, so no actor waits for another and no message is overtaken. What
bounds them is the number of requests that the edge admits.
"""

import collections
import contextlib
import itertools
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import attrs
import trio

from .._errors import JitError
from .._platform import descriptors, fork
from .tasks import run_soon, unexpected

CHUNK = 128  # how many small steps an actor takes before it lets other tasks run

_T = TypeVar("_T")
Channel = tuple[trio.MemorySendChannel[Any], trio.MemoryReceiveChannel[Any]]


def open_channel() -> Channel:
    return trio.open_memory_channel(math.inf)  # with a subscript, this would take twice as long


@attrs.frozen(eq=False, repr=False, weakref_slot=False)
class ReplyTo:
    """The way back to whoever asked. It also names the request. Whoever holds the job answers."""

    _channel: trio.MemorySendChannel[Any]

    def give(self, outcome: Any) -> None:
        """Send a value, or an exception to raise. The asker takes only the first."""
        if isinstance(outcome, Exception):
            # Its traceback holds the frames of an actor, and whatever handles they had.
            outcome.__traceback__ = outcome.__context__ = None
        # Trio keeps what it wakes a task with until the task's next checkpoint. So this goes in a
        # list that the receiver empties, and a handle can be dropped at once.
        try:  # noqa: SIM105 - suppress() is slower
            self._channel.send_nowait([self, outcome])
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass


class ReplyChannels:
    """Channels for one reply at a time. To use one again is much cheaper than to open one."""

    def __init__(self) -> None:
        self._spare: list[Channel] = []

    def take(self) -> Channel:
        return self._spare.pop() if self._spare else open_channel()

    def give_back(self, channel: Channel, has_reply: bool) -> None:
        if has_reply:
            self._spare.append(channel)
        else:  # one may yet come
            channel[1].close()


def unpack(box: list[Any]) -> Any:
    """Return or raise what a ReplyTo gave, and keep no reference to it."""
    if isinstance(box[-1], Exception):
        raise box.pop()
    return box.pop()


class _Posted(list[Any]):
    """Messages from the ingress, which travel together."""


class _Letter:
    """A message that was posted, and not dropped."""

    __slots__ = ("channel", "message")

    def __init__(self, channel: trio.MemorySendChannel[Any], message: object) -> None:
        self.channel = channel
        self.message = message


class Ingress:
    """A queue for finalizers and other threads, which cannot await. It forwards in order."""

    def __init__(self) -> None:
        self.token = trio.lowlevel.current_trio_token()
        # To look an object up both queues it and returns `_wake`, without running any Python.
        self._posted: dict[Any, Callable[[], None]] = collections.defaultdict(
            itertools.repeat(self._wake).__next__
        )
        self._is_waking = self._is_delivering = False
        self._after_close: Callable[[Iterable[Any]], None] | None = None
        self._after_close_lock = threading.RLock()
        self._pid = os.getpid()
        try:
            self._witness, other = descriptors.pipe()
        except OSError as error:
            advice = "lower `compilers`, or raise `ulimit -n`"
            raise JitError(f"a Jit cannot open: {error}; {advice}") from None
        other.close()
        _ingresses.add(self)

    def is_cut_off(self) -> bool:
        """Whether the application has closed all descriptors, and so the event loop's too."""
        return not (self._after_close or self._witness.is_open())

    def post(self, channel: trio.MemorySendChannel[Any], message: object) -> None:
        """Queue a message, from any thread. This never blocks."""
        self._posted[_Letter(channel, message)]()

    def returning(self, base: type[_T], channel: trio.MemorySendChannel[Any]) -> type[_T]:
        """A subclass whose instances are posted to `channel` when they are dropped.

        Ctrl-C can skip a finalizer that is written in Python. This one has queued the object by
        the time that any Python runs.
        """
        finalizer = property(self._posted.__getitem__)
        return type(
            base.__name__, (base,), {"__slots__": (), "__del__": finalizer, "channel": channel}
        )

    def _wake(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if exiting():  # a daemon thread may still be running the code
            return
        if self._after_close:
            self._deliver_after_close()
        elif not self._is_waking and self._pid == os.getpid() and not self.is_cut_off():
            self._is_waking = True
            try:
                run_soon(self.token, self._awake)
            except BaseException as error:
                self._is_waking = False
                if not isinstance(error, trio.RunFinishedError):
                    raise

    def _awake(self) -> None:
        self._is_waking = False
        self.flush()

    def _take(self) -> list[Any]:
        # One loop in C, until none is left. With a count taken first, a later post would be
        # popped in place of the oldest.
        newest_first: list[tuple[Any, object]] = []
        try:  # noqa: SIM105 - suppress() is slower
            newest_first += iter(self._posted.popitem, None)
        except KeyError:
            pass
        return [each for each, _ in reversed(newest_first)]

    def flush(self) -> None:
        """Forward all that has been posted. Only the event loop's thread may call this."""
        if self._posted and not self._after_close:
            batches: dict[trio.MemorySendChannel[Any], _Posted] = collections.defaultdict(_Posted)
            for each in self._take():
                batches[each.channel].append(each.message if type(each) is _Letter else each)
            for channel, batch in batches.items():
                with contextlib.suppress(trio.BrokenResourceError):
                    channel.send_nowait(batch)

    def close(self, after_close: Callable[[Iterable[Any]], None]) -> None:
        """From now on call `after_close` with what is posted, in the posting thread, serially."""
        self._after_close = after_close
        self._witness.close()
        self._deliver_after_close()

    def _deliver_after_close(self) -> None:
        # In a forked child drops can precede the hook that makes a new lock.
        if self._after_close and self._pid == os.getpid():
            with self._after_close_lock:
                if not self._is_delivering:  # or else a finalizer has interrupted the loop below
                    try:
                        self._is_delivering = True
                        while self._posted:
                            self._after_close(self._take())
                    finally:
                        self._is_delivering = False

    def _reset_in_child(self) -> None:
        self._after_close_lock, self._is_delivering = threading.RLock(), False
        if self._after_close:
            self._pid = os.getpid()

    def disown(self, after_close: Callable[[Iterable[Any]], None]) -> None:
        """Close the ingress in a forked child."""
        self._after_close = after_close
        self._witness.close()
        self._reset_in_child()


_ingresses: "weakref.WeakSet[Ingress]" = weakref.WeakSet()


def _reset_in_child() -> None:
    for ingress in _ingresses:
        ingress._reset_in_child()


fork.on_fork(after_in_child=_reset_in_child)


class Mailbox:
    """An actor's address: the sending end of its channel."""

    __slots__ = ("_channel", "ingress")

    def __init__(self, channel: trio.MemorySendChannel[Any], ingress: Ingress) -> None:
        self._channel = channel
        self.ingress = ingress

    def send(self, message: object) -> None:
        """Send after all that was posted before, so that a report reflects every earlier drop."""
        self.ingress.flush()
        self._channel.send_nowait(message)

    def post(self, message: object) -> None:
        """Send from any thread."""
        self.ingress.post(self._channel, message)

    def returning(self, base: type[_T]) -> type[_T]:
        return self.ingress.returning(base, self._channel)

    async def ask(self, make: Callable[..., object], *arguments: object) -> Any:
        """Send `make(reply_to, *arguments)`, and return or raise the reply."""
        send, receive = open_channel()
        with receive:
            self.send(make(ReplyTo(send), *arguments))
            return unpack(await receive.receive())


async def wait_for_thread(
    ingress: Ingress, start: Callable[[Callable[[Any], None]], object]
) -> Any:
    """Call `start(finish)`, and return what some thread passes to `finish`."""
    send, receive = open_channel()
    with receive:
        start(lambda result: ingress.post(send, result))
        return (await receive.receive()).pop()


class Inbox:
    """The receiving end of an actor's channel."""

    def __init__(self, ingress: Ingress) -> None:
        send, self._channel = open_channel()
        self.mailbox = Mailbox(send, ingress)
        self._received: collections.deque[Any] = collections.deque()

    async def serve(
        self, handle: Callable[[Any], None], then: Callable[[], object] = lambda: None
    ) -> None:
        """Handle messages for ever, calling `then` after each chunk. None is kept once handled."""
        received = self._received
        while True:
            self._add(await self._channel.receive())
            self._add_waiting()
            while received:
                for _ in range(min(len(received), CHUNK)):
                    _guarded(handle, received.popleft())
                _guarded(then)
                if received:
                    await trio.lowlevel.checkpoint()

    def _add(self, message: object) -> None:
        if type(message) is _Posted:
            self._received.extend(message)
            message.clear()
        else:
            self._received.append(message)

    def _add_waiting(self) -> None:
        try:
            while True:
                self._add(self._channel.receive_nowait())
        except trio.WouldBlock:
            pass

    def drain(self) -> list[Any]:
        """The messages that `serve` did not get to."""
        self._add_waiting()
        return [self._received.popleft() for _ in range(len(self._received))]


def _guarded(step: Callable[..., object], *message: object) -> None:
    try:
        step(*message)
    except Exception as error:
        failure = unexpected(error)
        if message and (reply_to := getattr(message[0], "reply_to", None)):
            reply_to.give(failure)
