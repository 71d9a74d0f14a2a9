"""An actor's mailbox: a bounded channel, with a letter slot for senders that cannot wait."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import trio

CAPACITY = 512
CHUNK = 128  # how many small steps an actor takes before it lets other tasks run

_DOORBELL = object()


def open_reply_channel() -> tuple[trio.MemorySendChannel[Any], trio.MemoryReceiveChannel[Any]]:
    return trio.open_memory_channel(1)  # with a subscript, this would take twice as long


class Mailbox:
    def __init__(self) -> None:
        self._send, self._receive = trio.open_memory_channel[Any](CAPACITY)
        self.token = trio.lowlevel.current_trio_token()
        self._posted: deque[Any] = deque()
        self._ringing = False
        self._heir: Callable[[Any], None] | None = None
        self._inheriting = threading.Lock()

    async def send(self, message: object) -> None:
        """Wait only if the mailbox is full. Actors never block on each other, so this ends."""
        try:
            self._send.send_nowait(message)
        except trio.WouldBlock:
            await self._send.send(message)

    def tell(self, message: object) -> None:
        """Send from an actor's message handler, which cannot wait."""
        try:
            self._send.send_nowait(message)
        except trio.WouldBlock:
            self.post(message)

    async def ask(self, make: Callable[[trio.MemorySendChannel[Any]], object]) -> Any:
        """Send `make(reply_channel)`, and return the reply."""
        send, receive = open_reply_channel()
        await self.send(make(send))
        return await receive.receive()

    def post(self, message: object, wake: bool = True) -> None:
        """Leave a message without blocking: from any thread, a finalizer or a cancelled task.

        Posted messages keep their order, and are received before anything sent after them. There
        is at most one for each thing dropped or withdrawn, which bounds them.
        """
        self._posted.append(message)
        # After the append: either this sees the heir, or `close` sees the message.
        if self._heir:
            self._hand_over()
        elif wake and not self._ringing:
            self._ringing = True
            with contextlib.suppress(trio.RunFinishedError):
                self.token.run_sync_soon(self._ring)

    def _ring(self) -> None:
        self._ringing = False
        if self._posted:
            with contextlib.suppress(trio.WouldBlock):  # then the actor is about to wake anyway
                self._send.send_nowait(_DOORBELL)

    async def receive(self) -> deque[Any]:
        """Wait for a message, and return all that there are."""
        sent = [await self._receive.receive()]
        for _ in range(self._receive.statistics().current_buffer_used):
            sent.append(self._receive.receive_nowait())
        batch = deque([self._posted.popleft() for _ in range(len(self._posted))])
        batch.extend([each for each in sent if each is not _DOORBELL])
        return batch

    async def serve(
        self, handle: Callable[[Any], None], then: Callable[[], object] = lambda: None
    ) -> None:
        """Handle messages for ever, calling `then` after each chunk. None is kept once handled."""
        while True:
            batch = await self.receive()
            try:
                while batch:
                    for _ in range(min(len(batch), CHUNK)):
                        handle(batch.popleft())
                    then()
                    if batch:
                        await trio.lowlevel.checkpoint()
            finally:
                self._posted.extendleft(reversed(batch))  # on cancellation, these go to the heir

    def close(self, heir: Callable[[Any], None] = lambda message: None) -> None:
        """Give what was posted, and what will be, to `heir`: one at a time, in any thread."""
        self._heir = heir
        self._hand_over()

    @property
    def is_closed(self) -> bool:
        return self._heir is not None

    def discard_sent(self) -> None:
        for _ in range(self._receive.statistics().current_buffer_used):
            self._receive.receive_nowait()

    def _hand_over(self) -> None:
        # Never wait for the lock: its holder may be this very thread, interrupted by a finalizer.
        while self._heir and self._posted and self._inheriting.acquire(blocking=False):
            try:
                while self._posted:
                    self._heir(self._posted.popleft())
            finally:
                self._inheriting.release()
