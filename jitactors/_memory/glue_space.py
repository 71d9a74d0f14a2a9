"""Memory for glue, which outlives the Jit that made it.

One allocator at a time owns a space. When that closes, the next allocator to need one inherits it.
So there are no more spaces than there have been Jits at once.
"""

from .._platform.pages import PAGE_SIZE
from .allocation import Allocation, InFlightAllocation, Need
from .ledger import Ledger

_LEAST_SIZE = 1 << 20


class GlueAllocation(Allocation):
    """Once it is dropped, the owner of its space frees it at the next reservation."""

    __slots__ = ("__weakref__", "dropped")
    dropped: list[Allocation]

    def __del__(self) -> None:
        self.dropped.append(self)


class GlueSpace:
    """Its ledgers, each with the allocations that wait to be freed."""

    def __init__(self) -> None:
        self._ledgers: list[tuple[Ledger, list[Allocation]]] = []

    def reserve(self, needs: list[Need]) -> InFlightAllocation:
        for ledger, dropped in self._ledgers:
            while dropped:
                for registration in (each := dropped.pop()).registrations:
                    registration.remove()
                ledger.free(each.blocks)
        room = 2 * sum(size for _, size, _ in needs) + PAGE_SIZE
        for ledger, dropped in self._ledgers:
            if not ledger.arena.inherited and ledger.room >= room:
                return _granted(ledger, dropped, needs)
        self._ledgers.append((Ledger(max(_LEAST_SIZE, room), is_glue=True), []))
        return _granted(*self._ledgers[-1], needs)


def _granted(ledger: Ledger, dropped: list[Allocation], needs: list[Need]) -> InFlightAllocation:
    ledger.commit(blocks := ledger.reserve(needs))
    allocation = GlueAllocation(blocks, ledger.size_of(blocks))
    allocation.dropped = dropped
    return InFlightAllocation([allocation], [needs], ledger.arena.writer.write)


unowned: list[GlueSpace] = []  # one is taken or put back in a single step, so this needs no lock


def adopt() -> GlueSpace:
    try:
        return unowned.pop()
    except IndexError:
        return GlueSpace()
