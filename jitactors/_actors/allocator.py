"""The allocator actor: the only owner of a Jit's arena, limits and ledger, and of room for glue."""

from collections.abc import Iterable
from typing import Any

from .._errors import JitError
from .._memory import glue_space
from .._memory.allocation import Allocation, InFlightAllocation, Need
from .._memory.ledger import Ledger
from .._protocol.tenants import Account, Tenant
from . import messages as m
from .mailbox import Inbox
from .records import AllocatorStatistics
from .tasks import as_failure


class Allocator:
    """Grants and frees blocks. It gathers drops, since neighbours then share a system call."""

    def __init__(self, inbox: Inbox, memory_limit: int, anonymous: bool) -> None:
        self._inbox = inbox
        self._ledger = Ledger(memory_limit, anonymous)
        self._allocation = inbox.mailbox.returning(Allocation)
        self._dropped: list[Allocation] = []
        self._glue: glue_space.GlueSpace | None = None
        self._is_unmapped = False

    async def run(self) -> None:
        await self._inbox.serve(self._handle, then=self._free_dropped)

    def _handle(self, message: object) -> None:
        match message:
            case Allocation():
                self._dropped.append(message)
            case m.Commit(blocks):
                self._ledger.commit(blocks)
            case m.Reserve(reply_to, loads, tenants):
                self._free_dropped()
                reply_to.give(list(map(self._reserve, loads, tenants)))
            case m.ReserveGlue(reply_to, needs):
                reply_to.give(self._reserve_glue(needs))
            case m.Retire(blocks):
                self._ledger.retire(blocks)
            case m.Report(reply_to, account):
                self._free_dropped()
                reply_to.give(self._statistics(account))

    def _free_dropped(self) -> None:
        self._ledger.release(self._dropped)

    def _reserve(self, needs: list[list[Need]], tenant: Tenant) -> InFlightAllocation | JitError:
        try:
            return self._ledger.grant(needs, self._allocation, tenant)
        except Exception as error:
            return as_failure(error)

    def _reserve_glue(self, needs: list[list[Need]]) -> InFlightAllocation | JitError:
        try:
            self._glue = self._glue or glue_space.adopt()
            return self._glue.reserve(needs)
        except Exception as error:
            return as_failure(error)

    def _statistics(self, account: Account | None) -> AllocatorStatistics:
        ledger = self._ledger
        mapped = ledger.arena.mapped_bytes
        unused = 1 - ledger.code_bytes / mapped if mapped else 0.0
        return AllocatorStatistics(*ledger.figures(account), mapped, unused)

    def free_after_close(self, messages: Iterable[Any]) -> None:
        """Free each drop at once, now that the actor has stopped. The last unmaps the arena."""
        self._dropped += [each for each in messages if isinstance(each, Allocation)]
        self._free_dropped()
        if self._ledger.code_bytes == 0 and not self._is_unmapped:
            self._is_unmapped = True
            self._ledger.arena.close()

    def close(self) -> None:
        """Pass the arena to the handles, and the memory for glue to the next allocator."""
        if self._glue:
            glue_space.unowned.append(self._glue)
            self._glue = None
        self._dropped += [each for each in self._inbox.drain() if isinstance(each, Allocation)]
        self._inbox.mailbox.post(None)  # so that an empty arena goes now
        self._inbox.mailbox.ingress.close(self.free_after_close)
