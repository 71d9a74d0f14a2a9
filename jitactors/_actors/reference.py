"""The public way to talk to an actor: `ask` and `send`."""

from typing import Any

import trio

from .. import messages
from ..messages import Reply
from .admission import Admission
from .mailbox import Mailbox, open_reply_channel
from .protocol import Withdrawn
from .replies import Desk, ReplyTo, ReplyToUser, unpack

# These are answered even while the queue of compiles is full.
_NEED_NO_ROOM = (messages.GetStatistics, messages.WaitIdle)
_ABOUT_MODULES = (
    messages.Reoptimize,
    messages.Replace,
    messages.FreeGeneratedCode,
    messages.Inspect,
)


class ActorRef:
    """A Jit, one of its compilers, or its allocator. Use it from the Jit's own trio run."""

    def __init__(self, desk: Desk, admission: Admission, dispatcher: Mailbox) -> None:
        self._desk = desk
        self._admission = admission
        self._dispatcher = dispatcher

    @trio.lowlevel.enable_ki_protection
    async def ask(self, message: object) -> Any:
        """Send a request, and return its result or raise its error.

        If this raises Cancelled, the request has had no effect and has left the queue.
        """
        self._check(message)
        await trio.lowlevel.checkpoint_if_cancelled()
        send, receive = open_reply_channel()
        reply_to = ReplyTo(self._desk, send)
        try:
            await self._submit(message, reply_to)
            box = await receive.receive()
        except BaseException as error:
            too_late = reply_to.is_irrevocable or receive.statistics().current_buffer_used
            if too_late and isinstance(error, trio.Cancelled):
                # It has taken effect, so say so. The next checkpoint raises Cancelled.
                with trio.CancelScope(shield=True):
                    box = await receive.receive()
                if not isinstance(box[0], Exception):
                    return unpack(box)
            elif reply_to.wanted:
                reply_to.withdraw()
                self._dispatcher.post(Withdrawn(reply_to))
            raise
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
        back = ReplyToUser(self._desk, message, reply_to)
        try:
            await self._submit(message, back)
        except Exception as error:
            if not back.was_admitted:
                back.withdraw()
                raise
            back.fail(error)
        except BaseException:
            back.withdraw()
            raise
        await trio.lowlevel.cancel_shielded_checkpoint()

    async def _submit(self, message: object, reply_to: ReplyTo) -> None:
        # Reading a file takes time, and a later request about the same module must not overtake.
        if in_order := isinstance(message, _ABOUT_MODULES):
            await self._desk.order.acquire()
        try:
            await self._desk.admit(reply_to, not isinstance(message, _NEED_NO_ROOM))
            job = await self._admission.job(message, reply_to)
            if reply_to.wanted:  # or the Jit has closed meanwhile, and has answered
                await self._dispatcher.send(job)
        finally:
            if in_order:
                self._desk.order.release()

    def _check(self, message: object) -> None:
        self._desk.check_open()
        self._admission.check_kind(message)
        if trio.lowlevel.current_trio_token() is not self._dispatcher.token:
            raise RuntimeError("a Jit can be asked only from the trio run that opened it")

    def __repr__(self) -> str:
        subject = self._admission.subject
        name = f"compiler {subject}" if isinstance(subject, int) else subject
        return f"<{'closed ' * bool(self._desk.closed)}jitactors {name}>"
