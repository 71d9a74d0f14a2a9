"""The registrar actor: the only owner of the tables of a Jit's namespaces."""

import trio

from .._errors import JitError
from .._runtime.handles import Namespace
from .._runtime.lifetime.lifetimes import Owner
from .._runtime.loading.stubs import Detours
from .._runtime.namespace.namespaces import MemberHold, NamespaceState, Reminder
from .._runtime.namespace.proposals import Proposal
from . import messages as m
from .mailbox import Inbox, Mailbox
from .tasks import as_failure, spawn


class Registrar:
    """Sources build side by side, and then take turns to link. It holds no idle namespace."""

    def __init__(
        self,
        inbox: Inbox,
        owner: Owner,
        dispatcher: Mailbox,
        allocator: Mailbox,
        nursery: trio.Nursery,
    ) -> None:
        self._inbox = inbox
        self._owner = owner
        self._dispatcher = dispatcher
        self._allocator = allocator
        self._nursery = nursery
        self._reminder = inbox.mailbox.returning(Reminder)
        self._lines: dict[NamespaceState, dict[int, m.Link]] = {}  # the first has the turn
        self._proposals: dict[NamespaceState, Proposal] = {}  # of those that are loading
        self._has_retired = False  # since the last report

    async def run(self) -> None:
        try:
            await self._inbox.serve(self._handle)
        finally:
            self._lines, self._proposals = {}, {}

    def _handle(self, message: object) -> None:
        match message:
            case Reminder() if space := message.space():
                message.action(space.table)
                self._retire(space)
            case m.Link(_, space, request):
                self._lines.setdefault(space, {})[request.id] = message
                if len(self._lines[space]) == 1:
                    spawn(self._nursery, self._link, message)
            case m.Join(reply_to, space, module):
                proposal = self._proposals[space]
                space.start_guarding(module.current().program.guard)
                hold = MemberHold(space, module, space.table.join(proposal, module))
                self._retire(space)
                self._leave(space, proposal.request.id)
                reply_to.give(hold)
            case m.Leave(space, request):
                self._leave(space, request)
            case m.MemberChanged(space, module, old_lease):
                space.table.follow(module)
                space.table.retired_others += filter(None, [old_lease])
                self._retire(space)
            case m.NewNamespace(reply_to):
                reply_to.give(Namespace(NamespaceState(self._owner, self._reminder)))
            case m.Report(reply_to):
                reply_to.give(self._has_retired)
                self._has_retired = False

    async def _link(self, link: m.Link) -> None:
        space, request = link.space, link.request
        try:
            proposal = space.table.propose(request)
            detours = await self._write(proposal)
            if request.id not in self._lines.get(space, ()):
                return
            if request.joins:
                space.claim_imports(request)
                self._proposals[space] = proposal
            link.reply_to.give(space.table.open(proposal, detours))
            self._retire(space)
            if request.joins:
                return
        except Exception as error:
            link.reply_to.give(as_failure(error))
        self._leave(space, request.id)

    async def _write(self, proposal: Proposal) -> Detours | None:
        if not (needs := proposal.needs()):
            return None
        [memory] = await self._allocator.ask(m.Reserve, [needs])
        if isinstance(memory, JitError):
            raise memory
        self._allocator.send(m.Commit(tuple([block for each in memory.blocks for block in each])))
        try:
            return proposal.write(memory)
        finally:
            memory.finalize()

    def _leave(self, space: NamespaceState, request: int) -> None:
        if request in (line := self._lines.get(space, {})):
            had_turn = next(iter(line)) == request
            del line[request]
            if had_turn and (proposal := self._proposals.pop(space, None)):
                space.release_imports(proposal.request)
            if not line:
                del self._lines[space]
            elif had_turn:
                spawn(self._nursery, self._link, next(iter(line.values())))

    def _retire(self, space: NamespaceState) -> None:
        table = space.table
        members, others = table.retired_members, table.retired_others
        space.publish_imports()
        if members or others:
            table.retired_members, table.retired_others = [], []
            for member in members:
                self._allocator.send(m.Retire(member.current().program.blocks))
            space.retire(members, others)
            self._dispatcher.send(m.Replaced(None, space.membership.id))
            self._has_retired = True
