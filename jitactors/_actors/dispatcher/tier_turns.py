"""Which compiler may start a background build next, and for which tenant."""

import time
from collections.abc import Sequence

import trio

from ..._protocol.tenants import Account, Tenant
from .. import messages as m
from ..mailbox import Mailbox
from ..tasks import spawn
from . import tuning
from .shares import Shares


class TierTurns:
    """Tenants take turns by their shares. Then the owner of the most called module goes first."""

    def __init__(self, compilers: Sequence[Mailbox], nursery: trio.Nursery) -> None:
        self._compilers = compilers
        self._nursery = nursery
        self._shares = Shares()
        self._wanting: dict[Account, dict[int, Tenant]] = {}  # by compiler
        self._running = 0
        self._most_running = max(1, len(compilers) - 1)  # with two cores, leave callers one
        self._idle = trio.Event()

    def add(self, compiler: int, tenant: Tenant) -> None:
        self._want(compiler, tenant)
        if self._running < self._most_running:
            if not self._running:
                self._idle = trio.Event()
            self._running += 1
            spawn(self._nursery, self._give_turns)

    def _want(self, compiler: int, tenant: Tenant) -> None:
        self._wanting.setdefault(tenant.account, {})[compiler] = tenant
        self._shares.join(tenant.account)

    async def until_idle(self) -> None:
        if self._running:
            await self._idle.wait()

    async def _give_turns(self) -> None:
        try:
            # Uses that were posted together reach their owners together. Hear from them all.
            await trio.lowlevel.checkpoint()
            while self._wanting:
                await self._give_turn(self._shares.in_order()[0])
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()

    async def _give_turn(self, account: Account) -> None:
        compiler = await self._choose(account)
        if (tenant := self._wanting.get(account, {}).pop(compiler, None)) is None:
            return  # another turn has taken it meanwhile
        if not self._wanting[account]:
            del self._wanting[account]
            self._shares.leave(account)
        self._shares.charge(tenant, tuning.BACKGROUND_TURN)
        started = time.perf_counter()
        if await self._compilers[compiler].ask(m.TierUp, account):
            self._want(compiler, tenant)
        self._shares.charge(tenant, time.perf_counter() - started - tuning.BACKGROUND_TURN)

    async def _choose(self, account: Account) -> int:
        if len(wanting := list(self._wanting[account])) == 1:
            return wanting[0]
        calls = {each: await self._compilers[each].ask(m.CountCalls, account) for each in wanting}
        return max(calls, key=calls.__getitem__)
