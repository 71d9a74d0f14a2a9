"""Memory for glue, which outlives the Jit that made it.

One allocator at a time owns a space. When that closes, the next allocator to need one inherits it.
So there are no more spaces than there have been Jits at once.
"""

import functools

from .._platform.pages import PAGE_SIZE
from .allocation import Allocation, Blocks, InFlightAllocation, Need
from .ledger import Ledger

_LEAST_SIZE = 1 << 20


class GlueAllocation(Allocation):
    """Blocks of glue. Once this is dropped, its space's next reservation frees them."""

    __slots__ = ("__weakref__", "dropped")

    def __init__(self, dropped: list[Allocation], blocks: Blocks, size: int) -> None:
        self.dropped = dropped
        super().__init__(blocks, size)

    def __del__(self) -> None:
        self.dropped.append(self)


class GlueSpace:
    """Ledgers for glue, each with its allocations that wait to be freed."""

    def __init__(self) -> None:
        self._ledgers: list[tuple[Ledger, list[Allocation]]] = []

    def reserve(self, needs: list[list[Need]]) -> InFlightAllocation:
        for ledger, dropped in self._ledgers:
            ledger.release(dropped)
        room = 2 * sum(size for group in needs for _, size, _ in group) + PAGE_SIZE
        roomy = [e for e in self._ledgers if not e[0].arena.inherited and e[0].room >= room]
        if not roomy:
            self._ledgers.append((Ledger(max(_LEAST_SIZE, room), is_glue=True), []))
        ledger, dropped = roomy[0] if roomy else self._ledgers[-1]
        return ledger.grant(needs, functools.partial(GlueAllocation, dropped))


unowned: list[GlueSpace] = []  # one is taken or put back in a single step, so this needs no lock


def adopt() -> GlueSpace:
    try:
        return unowned.pop()
    except IndexError:
        return GlueSpace()
