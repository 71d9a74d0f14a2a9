"""The registrar actor: the only owner of the tables of a Jit's namespaces."""

import contextlib
import threading
import weakref
from collections.abc import Sequence

from .._errors import JitError
from .._runtime.handles import Namespace
from .._runtime.lifetime.lifetimes import Owner
from .._runtime.namespace.namespaces import DeferredTableUpdate, NamespaceState
from .._runtime.namespace.proposals import Proposal
from . import messages as m
from .mailbox import Inbox, Mailbox
from .tasks import as_failure


class _Turn:
    """The source that may link against a namespace now, and those that wait, in order."""

    proposal: Proposal  # unless the source was refused

    def __init__(self, link: m.Link, waiting: dict[int, m.Link]) -> None:
        self.request = link.request
        self.waiting = waiting
        self.timer: threading.Timer | None = None  # real time, unlike trio's
        self.is_overdue = False


class Registrar:
    """Keeps names. Sources build side by side, and take turns to link. It holds no idle namespace.

    A turn is `Link`, then `Open`, and for a member `Join`. `Leave` ends it at any point.
    Constructors run within the turn, and may be waiting for a source that is behind them in the
    line. So once they have run for `patience` seconds, the others are refused.
    """

    def __init__(
        self,
        inbox: Inbox,
        owner: Owner,
        dispatcher: Mailbox,
        compilers: Sequence[Mailbox],
        patience: float,
    ) -> None:
        self._inbox = inbox
        self._owner = owner
        self._dispatcher = dispatcher
        self._compilers = compilers
        self._deferred = inbox.mailbox.returning(DeferredTableUpdate)
        self._turns: dict[NamespaceState, _Turn] = {}
        self._patience = min(patience, threading.TIMEOUT_MAX)
        self._has_retired = False  # since the last report

    async def run(self) -> None:
        try:
            await self._inbox.serve(self._handle)
        finally:
            for space in list(self._turns):
                self._end_turn(space)

    def _handle(self, message: object) -> None:
        match message:
            case DeferredTableUpdate() if space := message.space():
                message.action(space.table, *message.arguments)
                self._retire(space)
            case m.Link(_, space, request) if turn := self._turns.get(space):
                turn.waiting[request.id] = message
                self._refuse_if_overdue(turn)
            case m.Link():
                self._start_turn(message, {})
            case m.Overdue(request):
                for turn in self._turns.values():
                    turn.is_overdue |= turn.request.id == request
                    self._refuse_if_overdue(turn)
            case m.Open(reply_to, space, written):
                turn = self._turns[space]
                opened = turn.proposal.open(written)
                self._retire(space)
                if not turn.request.joins:
                    self._leave(space, turn.request.id)
                elif turn.request.runs_early:
                    self._start_timer(turn)
                reply_to.give(opened)
            case m.ShowEntries(reply_to, space, entries):
                self._turns[space].proposal.show(entries)
                reply_to.give(None)
            case m.ListNames(reply_to, space):
                reply_to.give(space.names())
            case m.Join(reply_to, space, member):
                turn = self._turns[space]
                space.start_guarding(member.guard)
                release = turn.proposal.join(member)
                self._retire(space)
                self._leave(space, turn.request.id)
                reply_to.give(release)
            case m.Leave(space, request):
                self._leave(space, request)
            case m.MemberChanged(space, module, entries, old_lease):
                space.table.follow(module, entries)
                space.table.retired_others += filter(None, [old_lease])
                self._retire(space)
            case m.NewNamespace(reply_to, on_missing):
                reply_to.give(Namespace(NamespaceState(self._owner, self._deferred, on_missing)))
            case m.Report(reply_to):
                reply_to.give(self._has_retired)
                self._has_retired = False

    def _start_turn(self, link: m.Link, waiting: dict[int, m.Link]) -> None:
        turn = self._turns[link.space] = _Turn(link, waiting)
        try:
            turn.proposal = Proposal(link.space.table, link.request)
            link.reply_to.give(turn.proposal.new_entries)
        except Exception as error:
            link.reply_to.give(as_failure(error))

    def _start_timer(self, turn: _Turn) -> None:
        overdue = m.Overdue(turn.request.id)
        timer = turn.timer = threading.Timer(self._patience, self._inbox.mailbox.post, [overdue])
        timer.name, timer.daemon = "jitactors timer", True
        with contextlib.suppress(RuntimeError):  # the constructors need a thread too, and say so
            timer.start()

    def _refuse_if_overdue(self, turn: _Turn) -> None:
        while turn.is_overdue and turn.waiting:
            _, link = turn.waiting.popitem()
            message = (
                f"module {link.request.name!r} cannot link: the constructors of module "
                f"{turn.request.name!r} have held the namespace for over compile_timeout, "
                f"{self._patience:g} s; a constructor must not wait for a compile that uses it"
            )
            link.reply_to.give(JitError(message))

    def _end_turn(self, space: NamespaceState) -> None:
        if timer := self._turns.pop(space).timer:
            timer.cancel()

    def _leave(self, space: NamespaceState, request: int) -> None:
        if turn := self._turns.get(space):
            turn.waiting.pop(request, None)
            if turn.request.id == request:
                self._end_turn(space)
                if waiting := turn.waiting:
                    self._start_turn(waiting.pop(next(iter(waiting))), waiting)

    def _retire(self, space: NamespaceState) -> None:
        """Hand what the table has let go of to the calls in flight, and tell the other actors."""
        table = space.table
        members, others = table.retired_members, table.retired_others
        if members or others:
            table.retired_members, table.retired_others = [], []
            for each in members:
                retired = m.MemberRetired(each.id, weakref.ref(each.loaded.program))
                self._compilers[each.loaded.owner.compiler].send(retired)
            space.retire([each.loaded for each in members], others)
            self._dispatcher.send(m.Replaced(None, space.membership.id))
            self._has_retired = True
