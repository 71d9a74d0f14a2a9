"""The public way to talk to an actor: `ask` and `send`."""

import contextvars
import time
from typing import Any

import trio

from .._actors import messages as m
from .._actors.mailbox import unpack
from .._actors.ticket import Note, Ticket
from .._protocol.tenants import Tenant
from . import requests, tracing
from .admission import Admission, Connection, lane_of
from .request_table import OpenRequest
from .requests import Reply
from .thread_request import ThreadRequest
from .tracing import Caller


class ActorRef:
    """A Jit, one of its compilers, or its allocator. Use it from the Jit's own trio run."""

    def __init__(self, connection: Connection, subject: int | str, tenant: Tenant) -> None:
        self._connection = connection
        self._table, self._dispatcher = connection.table, connection.dispatcher
        self._subject = subject  # a compiler's number, "jit" or "allocator"
        self._tenant = tenant

    async def ask(self, message: object) -> Any:
        """Send a request, and return its result or raise its error.

        If this raises Cancelled, the request has had no effect and has left the queue.
        """
        return await self._ask(message, Caller(time.perf_counter()))

    @trio.lowlevel.enable_ki_protection
    async def _ask(self, message: object, caller: Caller) -> Any:
        self._check(message)
        await trio.lowlevel.checkpoint_if_cancelled()
        table, box = self._table, []
        send, receive = channel = table.channels.take()
        request = self._open(message, caller, send)
        try:
            await self._submit(request)
            try:
                box = await _reply(request, receive)
            except (trio.Cancelled, KeyboardInterrupt) as error:
                self._cancel(request)
                # Whoever has the job answers at once, since no actor waits for anything.
                with trio.CancelScope(shield=True):
                    box = await _reply(request, receive)
                # If it has taken effect, say so. The next checkpoint raises Cancelled.
                if isinstance(box[-1], Exception) or isinstance(error, KeyboardInterrupt):
                    box.clear()
                    raise
        except BaseException as error:
            table.conclude(request, error)
            raise
        finally:
            # Once the Jit has closed, an actor's reply may follow the table's.
            table.channels.give_back(channel, has_reply=bool(box) and not table.closed)
        box[-1] = table.conclude(request, box[-1])
        return unpack(box)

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
        table, clone = self._table, reply_to.clone()
        caller = Caller(time.perf_counter(), contextvars.copy_context().run)
        request = self._open(message, caller, table.replies)
        try:
            await self._submit(request)
            table.subscribe(request, clone, reply_to)
        except BaseException as error:
            if table.closed or not isinstance(error, Exception):
                table.remove(request)
                clone.close()
                raise
            table.deliver(request, error, clone, reply_to)
        await trio.lowlevel.cancel_shielded_checkpoint()

    def _from_thread(self, message: object, tenant: Tenant | None = None) -> ThreadRequest:
        """Make a request that another thread can start, and wait for."""
        asked = ActorRef(self._connection, self._subject, tenant or self._tenant)
        return ThreadRequest(self._dispatcher.ingress.token, asked._ask, message)

    def _check(self, message: object) -> None:
        self._table.check_open()
        if self._subject == "allocator" and not isinstance(message, requests.GetStatistics):
            raise TypeError(f"the allocator takes only GetStatistics, not {type(message).__name__}")
        if not isinstance(message, requests.KINDS):
            raise TypeError(f"expected a request from jitactors.messages, not {message!r}")
        if trio.lowlevel.current_trio_token() is not self._dispatcher.ingress.token:
            raise RuntimeError("a Jit can be asked only from the trio run that opened it")

    def _open(
        self, message: object, caller: Caller, replies: trio.MemorySendChannel[Any]
    ) -> OpenRequest:
        tenant = self._tenant
        trace = tracing.trace_of(message, caller, tenant.account.name, self._table.on_request)
        return OpenRequest(message, Ticket(replies, tenant, trace is not None), caller, trace)

    async def _submit(self, request: OpenRequest) -> None:
        """Admit a request, and send its job. If this raises, no job was sent."""
        admission = Admission(self._connection, self._subject, request, self._from_thread)
        if (modules := admission.modules) is not None:
            # Now, or a later request could overtake while this waits for room or reads a file.
            ids = tuple([each.membership.id for each in modules])
            self._dispatcher.send(m.TakeTurn(request.ticket, ids))
            if request.trace and modules and not getattr(request.message, "name", None):
                request.trace.hear(Note(name=next(iter(modules)).name))
        try:
            await self._table.admit(request, lane_of(request.message))
            job = await admission.job()
            self._table.check_open()
        except BaseException:
            if modules is not None:
                self._cancel(request)
            raise
        self._dispatcher.send(job)

    def _cancel(self, request: OpenRequest) -> None:
        if not self._table.closed:
            self._dispatcher.send(m.Cancel(request.ticket))

    def __repr__(self) -> str:
        name = f"compiler {self._subject}" if isinstance(self._subject, int) else self._subject
        return f"<{'closed ' if self._table.closed else ''}jitactors {name}>"


async def _reply(request: OpenRequest, channel: trio.MemoryReceiveChannel[Any]) -> list[Any]:
    """Return the box with a request's reply, and pass the notes before that to its trace."""
    while True:
        box: list[Any] = await channel.receive()
        if box[0] is request.ticket and type(box[-1]) is not Note:
            return box
        if box[0] is request.ticket and request.trace:
            request.trace.hear(box[-1])
        box.clear()  # which may also be for an earlier request
