"""The public way to talk to an actor: `ask` and `send`."""

import contextvars
import time
from typing import Any

import attrs
import trio

from .._actors import messages as m
from .._actors.mailbox import Mailbox, unpack
from .._actors.ticket import Note, Ticket
from .._protocol.tenants import THE_JIT, Tenant
from . import requests, tracing
from .admission import Admission, lane_of
from .on_missing import Supplier
from .request_table import Finish, RequestTable, Subscriber, finished
from .requests import Reply
from .tracing import Caller, Trace


@attrs.frozen(eq=False, repr=False)
class ActorRef:
    """A Jit, one of its compilers, or its allocator. Use it from the Jit's own trio run."""

    _table: RequestTable
    _admission: Admission
    _dispatcher: Mailbox
    _tenant: Tenant = THE_JIT

    def _serving(self, tenant: Tenant) -> "ActorRef":
        return ActorRef(self._table, self._admission, self._dispatcher, tenant)

    async def ask(self, message: object) -> Any:
        """Send a request, and return its result or raise its error.

        If this raises Cancelled, the request has had no effect and has left the queue.
        """
        return await self._ask(message, Caller(time.perf_counter()))

    @trio.lowlevel.enable_ki_protection
    async def _ask(self, message: object, caller: Caller) -> Any:
        self._check(message)
        await trio.lowlevel.checkpoint_if_cancelled()
        table, trace, box = self._table, self._trace(message, caller), []
        send, receive = channel = table.channels.take()
        request = Ticket(send, self._tenant, trace is not None)
        try:
            finish = await self._submit(message, request, caller, trace)
            try:
                box = await _reply(request, receive, trace)
            except (trio.Cancelled, KeyboardInterrupt) as error:
                # Whoever has the job answers at once, since no actor waits for anything.
                if not table.closed:
                    self._dispatcher.send(m.Cancel(request))
                with trio.CancelScope(shield=True):
                    box = await _reply(request, receive, trace)
                # If it has taken effect, say so. The next checkpoint raises Cancelled.
                if isinstance(box[-1], Exception) or isinstance(error, KeyboardInterrupt):
                    box.clear()
                    raise
        except BaseException as error:
            table.conclude(request, trace, error)
            raise
        finally:
            table.remove(request)
            # Once the Jit has closed, an actor's reply may follow the table's.
            table.channels.give_back(channel, has_reply=bool(box) and not table.closed)
        box[-1] = finished(box[-1], finish)
        table.conclude(request, trace, box[-1])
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
        caller = Caller(time.perf_counter(), contextvars.copy_context().run)
        trace = self._trace(message, caller)
        subscriber = Subscriber(message, reply_to.clone(), reply_to, trace)
        request = Ticket(self._table.replies, self._tenant, trace is not None)
        try:
            finish = await self._submit(message, request, caller, trace)
            self._table.subscribe(request, subscriber._replace(finish=finish))
        except BaseException as error:
            self._table.remove(request)
            if self._table.closed or not isinstance(error, Exception):
                subscriber.channel.close()
                raise
            self._table.deliver(request, subscriber, error)
        await trio.lowlevel.cancel_shielded_checkpoint()

    def _trace(self, message: object, caller: Caller) -> Trace | None:
        hooks = self._table.on_request, getattr(message, "progress", None)
        is_heard = hooks[0] is not None or hooks[1] is not None or tracing.is_logged()
        if not (is_heard and isinstance(message, requests.ABOUT_CODE)):
            return None
        kind, name = type(message).__name__.removesuffix("Native"), getattr(message, "name", None)
        return Trace(caller, kind, self._tenant.account.name, name, *hooks)

    async def _submit(
        self, message: Any, request: Ticket, caller: Caller, trace: Trace | None
    ) -> Finish | None:
        """If this raises, no job was sent."""
        modules = self._admission.modules_of(message)
        if modules is not None:
            # Now, or a later request could overtake while this waits for room or reads a file.
            ids = tuple([each.membership.id for each in modules])
            self._dispatcher.send(m.TakeTurn(request, ids))
            if trace and modules and not getattr(message, "name", None):
                trace.hear(Note(name=next(iter(modules)).name))
        try:
            await self._table.admit(request, lane_of(message), caller, trace)
            job, finish = await self._admission.job(message, request, modules or {})
            self._table.check_open()
        except BaseException:
            if modules is not None and not self._table.closed:
                self._dispatcher.send(m.Cancel(request))
            raise
        if isinstance(job, m.NewNamespace) and message.on_missing is not None:
            job = m.NewNamespace(request, Supplier(message.on_missing, self._ask))
        self._dispatcher.send(job)
        return self._table.completing(job.account) if isinstance(job, m.Survey) else finish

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


async def _reply(
    request: Ticket, channel: trio.MemoryReceiveChannel[Any], trace: Trace | None
) -> list[Any]:
    while True:
        box: list[Any] = await channel.receive()
        if box[0] is request and type(box[-1]) is not Note:
            return box
        if box[0] is request and trace:
            trace.hear(box[-1])
        box.clear()  # which may also be for an earlier request
