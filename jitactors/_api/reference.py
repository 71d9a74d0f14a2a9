"""The public way to talk to an actor: `ask` and `send`."""

from typing import Any

import trio

from .._actors import messages as m
from .._actors.mailbox import Mailbox, ReplyTo, unpack
from .._actors.ticket import Ticket
from . import requests
from .admission import Admission
from .request_table import Finish, RequestTable, Subscriber, deliver, finished
from .requests import Reply

# These are answered even while the queue of compiles is full.
_NEED_NO_ROOM = (requests.GetStatistics, requests.WaitIdle)


class ActorRef:
    """A Jit, one of its compilers, or its allocator. Use it from the Jit's own trio run."""

    def __init__(self, table: RequestTable, admission: Admission, dispatcher: Mailbox) -> None:
        self._table = table
        self._admission = admission
        self._dispatcher = dispatcher

    @trio.lowlevel.enable_ki_protection
    async def ask(self, message: object) -> Any:
        """Send a request, and return its result or raise its error.

        If this raises Cancelled, the request has had no effect and has left the queue.
        """
        self._check(message)
        await trio.lowlevel.checkpoint_if_cancelled()
        channel, box = self._table.channels.take(), []
        reply_to, receive = (
            Ticket(channel[0], type(message).__name__.removesuffix("Native")),
            channel[1],
        )
        try:
            finish = await self._submit(message, reply_to)
            try:
                box = await receive.receive()
            except (trio.Cancelled, KeyboardInterrupt) as error:
                box = await self._withdraw(reply_to, receive)
                # If it has taken effect, say so. The next checkpoint raises Cancelled.
                if isinstance(box[-1], Exception) or isinstance(error, KeyboardInterrupt):
                    box.clear()
                    raise
        except Exception:
            self._table.failed_requests += 1
            raise
        finally:
            self._table.remove(reply_to)
            self._table.channels.give_back(channel, has_reply=bool(box))
        box[-1] = finished(box[-1], finish)
        self._table.failed_requests += isinstance(box[-1], Exception)
        return unpack(box)

    async def _withdraw(self, request: ReplyTo, replies: trio.MemoryReceiveChannel[Any]) -> Any:
        """Whoever has the job answers at once, since no actor waits for anything."""
        if not self._table.closed:
            self._dispatcher.send(m.Cancel(request))
        with trio.CancelScope(shield=True):
            return await replies.receive()

    @trio.lowlevel.enable_ki_protection
    async def send(self, message: object, reply_to: trio.MemorySendChannel[Reply]) -> None:
        """Send a request, waiting only for room in the mailbox.

        Once this returns, exactly one Reply follows, on a clone of `reply_to`. It waits there if
        the channel is full, and is dropped, with its handles, if the channel has no receiver.
        If this raises, nothing was sent.
        """
        self._check(message)
        if not isinstance(reply_to, trio.MemorySendChannel):
            raise TypeError(f"reply_to must be a trio.MemorySendChannel, not {reply_to!r}")
        await trio.lowlevel.checkpoint_if_cancelled()
        subscriber = Subscriber(message, reply_to.clone(), reply_to)
        request = Ticket(self._table.replies, type(message).__name__)
        try:
            finish = await self._submit(message, request)
            self._table.subscribe(request, subscriber._replace(finish=finish))
        except BaseException as error:
            self._table.remove(request)
            if self._table.closed or not isinstance(error, Exception):
                subscriber.channel.close()
                raise
            self._table.failed_requests += 1
            deliver(subscriber, error)
        await trio.lowlevel.cancel_shielded_checkpoint()

    async def _submit(self, message: object, reply_to: Ticket) -> Finish | None:
        """If this raises, no job was sent."""
        modules = self._admission.modules_of(message)
        if modules is not None:
            # Now, or a later request could overtake while this waits for room or reads a file.
            ids = tuple([each.membership.id for each in modules])
            self._dispatcher.send(m.TakeTurn(reply_to, ids))
        try:
            await self._table.admit(reply_to, not isinstance(message, _NEED_NO_ROOM))
            job, finish = await self._admission.job(message, reply_to, modules or {})
            self._table.check_open()
        except BaseException:
            if modules is not None and not self._table.closed:
                self._dispatcher.send(m.Cancel(reply_to))
            raise
        self._dispatcher.send(job)
        return self._table.with_failures if isinstance(job, m.Survey) else finish

    def _check(self, message: object) -> None:
        self._table.check_open()
        self._admission.check_kind(message)
        if trio.lowlevel.current_trio_token() is not self._dispatcher.ingress.token:
            raise RuntimeError("a Jit can be asked only from the trio run that opened it")

    def __repr__(self) -> str:
        subject = self._admission.subject
        name = f"compiler {subject}" if isinstance(subject, int) else subject
        closed = "closed " if self._table.closed else ""
        return f"<{closed}jitactors {name}>"
