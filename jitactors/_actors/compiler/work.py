"""An owner's orders, which the dispatcher gives to whichever worker is free."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from ..._protocol import glue_keys, orders
from ..._protocol.orders import CompiledGlue, Failure, Order
from ..._protocol.tenants import THE_JIT, Tenant
from ..._runtime.calls import glue
from .. import messages as m
from ..mailbox import Mailbox, ReplyTo, open_channel, unpack
from ..ticket import Ticket
from .memory_manager import MemoryManager

_THUNKS_FOR_A_WORKER = 16  # the fewest that are worth an order of their own
# The other orders are steps of a large build.
_MAY_BE_QUICK = (
    *(orders.BuildUnits, orders.MakeGlue, orders.RecallHistory),
    *(orders.SplitForListing, orders.ListPiece),
)

_Result = TypeVar("_Result")


class PendingWork(Generic[_Result]):
    """An order that the dispatcher has been given. To close it unanswered cancels it."""

    def __init__(self, dispatcher: Mailbox, make: Callable[..., object], *fields: object) -> None:
        send, self._receive = open_channel()
        self._dispatcher = dispatcher
        self._reply_to: ReplyTo | None = ReplyTo(send)
        dispatcher.send(make(self._reply_to, *fields))

    def close(self) -> None:
        if self._reply_to:
            self._dispatcher.send(m.Cancel(self._reply_to))
        self._reply_to = None
        self._receive.close()

    async def result(self) -> _Result | Failure:
        try:
            box = await self._receive.receive()
            self._reply_to = None
        finally:
            self.close()
        result: _Result | Failure = unpack(box)
        return result

    async def value(self) -> _Result:
        """Return the result, or raise the worker's failure."""
        if isinstance(result := await self.result(), Failure):
            raise result.error()
        return result


_GlueOrder = tuple[list[str], PendingWork[CompiledGlue]]


class PendingGlue(list[_GlueOrder]):
    """Orders for glue, with their keys, in the order to install them."""

    async def install(self, memory: MemoryManager) -> None:
        try:
            for keys, work in self:
                if (load := glue.GlueLoad(keys, *await work.value())).is_needed():
                    await memory.write_glue(load)
        finally:
            self.close()

    def close(self) -> None:
        for _, work in self:
            work.close()


class Builders(NamedTuple):
    """An owner's way to every compiler's workers and to the executor, and who pays for them."""

    dispatcher: Mailbox
    owner: int
    compilers: int
    has_executor: bool
    memory: MemoryManager  # which writes the glue that they make
    tenant: Tenant = THE_JIT
    request: Ticket | None = None
    worker: int = m.FOREGROUND

    def serving(self, tenant: Tenant, request: Ticket | None = None) -> "Builders":
        return self._replace(tenant=tenant, request=request)

    def tell(self, **facts: Any) -> None:
        if self.request:
            self.request.tell(**facts)

    def submit(
        self,
        order: Order[_Result],
        cost: int,
        is_first: bool = False,
        is_shared: bool = False,
        parts: int = 1,
    ) -> PendingWork[_Result]:
        is_slow = not isinstance(order, _MAY_BE_QUICK)
        fields = self.worker, cost, self.tenant, self.request, is_first, is_shared, parts, is_slow
        return PendingWork(self.dispatcher, m.Work, self.owner, order, *fields)

    async def try_remotely(self, order: Order[_Result], cost: int) -> _Result | None:
        """Return the executor's result, or None if a local worker must carry out the order."""
        if not self.has_executor:
            return None
        work = PendingWork[_Result | None](self.dispatcher, m.RemoteWork, order, cost, self.tenant)
        return await work.value()

    def order_glue(
        self, lacking: set[str], is_shared: bool = False, earlier: Sequence[_GlueOrder] = ()
    ) -> PendingGlue:
        """Order the glue that `earlier` lacks. It goes in several orders, for several workers."""
        ordered = PendingGlue(earlier)
        helpers = [each for each in lacking if each.startswith(glue_keys.HELPER_PREFIXES)]
        thunks, routines = glue.missing(lacking.difference(helpers))
        coming = {key for keys, _ in earlier for key in keys}
        thunks, routines = ([e for e in keys if e not in coming] for keys in (thunks, routines))
        shares = [[each for each in routines if each in glue_keys.LARGE]]
        common = [each for each in routines if each not in glue_keys.LARGE]
        for is_optimised in (True, False):
            alike = [each for each in thunks if glue_keys.is_optimised(each) == is_optimised]
            parts = min(len(alike) // _THUNKS_FOR_A_WORKER, self.compilers) or 1
            shares += [alike[n::parts] for n in range(parts)]
        for keys, names in [(common, helpers), *[(each, []) for each in shares]]:
            if keys or names:
                order = orders.MakeGlue(list(map(str, keys)), names)
                ordered.append((keys, self.submit(order, m.URGENT, is_shared=is_shared)))
        return ordered
