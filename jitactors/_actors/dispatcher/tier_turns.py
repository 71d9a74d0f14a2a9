"""Which compiler may start a background build next."""

from collections.abc import Sequence

import trio

from .. import messages as m
from ..mailbox import Mailbox
from ..tasks import spawn


class TierTurns:
    """The owner of the most called module goes first. Each owner counts its own modules' calls."""

    def __init__(self, compilers: Sequence[Mailbox], nursery: trio.Nursery) -> None:
        self._compilers = compilers
        self._nursery = nursery
        self._wanting: set[int] = set()
        self._running = 0
        self._most_running = max(1, len(compilers) - 1)  # with two cores, leave callers one
        self._idle = trio.Event()

    def add(self, compiler: int) -> None:
        self._wanting.add(compiler)
        if self._running < self._most_running:
            if not self._running:
                self._idle = trio.Event()
            self._running += 1
            spawn(self._nursery, self._give_turns)

    async def until_idle(self) -> None:
        if self._running:
            await self._idle.wait()

    async def _give_turns(self) -> None:
        try:
            # Uses that were posted together reach their owners together. Hear from them all.
            await trio.lowlevel.checkpoint()
            while self._wanting:
                self._wanting.discard(compiler := await self._choose())
                if await self._compilers[compiler].ask(m.TierUp):
                    self._wanting.add(compiler)
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()

    async def _choose(self) -> int:
        if len(wanting := list(self._wanting)) == 1:
            return wanting[0]
        calls = {each: await self._compilers[each].ask(m.CountCalls) for each in wanting}
        return max(calls, key=calls.__getitem__)
