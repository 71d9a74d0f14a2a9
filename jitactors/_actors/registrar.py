"""The registrar actor: the only owner of the tables of a Jit's namespaces."""

import contextlib
import threading
import weakref
from collections.abc import Sequence

from .._errors import JitError
from .._memory.allocation import Allocation
from .._runtime.handles import Namespace
from .._runtime.lifetime.lifetimes import Owner
from .._runtime.loading.linkage import Linkage, Preview
from .._runtime.namespace.namespaces import DeferredTableUpdate, NamespaceState
from .._runtime.namespace.proposals import Proposal
from . import messages as m
from .mailbox import Inbox, Mailbox
from .tasks import as_failure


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
        self._lines: dict[NamespaceState, dict[int, m.Link]] = {}  # the first has the turn
        self._proposals: dict[NamespaceState, Proposal] = {}  # of those that have the turn
        self._patience = min(patience, threading.TIMEOUT_MAX)
        self._timers: dict[NamespaceState, threading.Timer] = {}  # real time, unlike trio's
        self._overdue: set[NamespaceState] = set()
        self._has_retired = False  # since the last report

    async def run(self) -> None:
        try:
            await self._inbox.serve(self._handle)
        finally:
            for space in list(self._proposals):
                self._end_turn(space)
            self._lines = {}

    def _handle(self, message: object) -> None:
        match message:
            case DeferredTableUpdate() if space := message.space():
                message.action(space.table)
                self._retire(space)
            case m.Link(_, space, request):
                self._lines.setdefault(space, {})[request.id] = message
                if len(self._lines[space]) == 1:
                    self._propose(message)
                elif space in self._overdue:
                    self._refuse_those_waiting(space)
            case m.Overdue(request):
                for space in [k for k, e in self._proposals.items() if e.request.id == request]:
                    self._overdue.add(space)
                    self._refuse_those_waiting(space)
            case m.Open(reply_to, space, written):
                reply_to.give(self._open(space, written))
            case m.ShowEntries(reply_to, space, entries):
                self._proposals[space].show(entries)
                reply_to.give(None)
            case m.ListNames(reply_to, space):
                reply_to.give(space.names())
            case m.Join(reply_to, space, member):
                proposal = self._proposals[space]
                space.start_guarding(member.guard)
                release = space.table.join(proposal, member)
                self._retire(space)
                self._leave(space, proposal.request.id)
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

    def _propose(self, link: m.Link) -> None:
        try:
            proposal = self._proposals[link.space] = link.space.table.propose(link.request)
            link.reply_to.give(proposal.new_entries())
        except Exception as error:
            link.reply_to.give(as_failure(error))

    def _open(self, space: NamespaceState, written: list[Allocation]) -> tuple[Linkage, Preview]:
        proposal = self._proposals[space]
        opened = space.table.open(proposal, proposal.place(written))
        self._retire(space)
        if not proposal.request.joins:
            self._leave(space, proposal.request.id)
        elif proposal.request.runs_early:
            self._start_timer(space, proposal.request.id)
        return opened

    def _start_timer(self, space: NamespaceState, request: int) -> None:
        timer = threading.Timer(self._patience, self._inbox.mailbox.post, [m.Overdue(request)])
        timer.name, timer.daemon = "jitactors timer", True
        self._timers[space] = timer
        with contextlib.suppress(RuntimeError):  # the constructors need a thread too, and say so
            timer.start()

    def _refuse_those_waiting(self, space: NamespaceState) -> None:
        first, *others = self._lines[space].values()
        for link in others:
            del self._lines[space][link.request.id]
            message = (
                f"module {link.request.name!r} cannot link: the constructors of module "
                f"{first.request.name!r} have held the namespace for over compile_timeout, "
                f"{self._patience:g} s; a constructor must not wait for a compile that uses it"
            )
            link.reply_to.give(JitError(message))

    def _end_turn(self, space: NamespaceState) -> None:
        self._proposals.pop(space, None)
        self._overdue.discard(space)
        if timer := self._timers.pop(space, None):
            timer.cancel()

    def _leave(self, space: NamespaceState, request: int) -> None:
        if request in (line := self._lines.get(space, {})):
            had_turn = next(iter(line)) == request
            del line[request]
            if had_turn:
                self._end_turn(space)
            if not line:
                del self._lines[space]
            elif had_turn:
                self._propose(next(iter(line.values())))

    def _retire(self, space: NamespaceState) -> None:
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
