"""An owner's orders, which the dispatcher gives to whichever worker is free."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from ..._platform import cpython
from ..._protocol import glue_keys, orders
from ..._protocol.image import Image
from ..._protocol.orders import Failure, Order
from ..._protocol.tenants import THE_JIT, Tenant
from ..._runtime.calls import glue
from .. import messages as m
from ..mailbox import Mailbox, ReplyTo, open_channel, unpack
from ..ticket import Ticket
from .memory_manager import MemoryManager

Result = tuple[int, Any]  # a status and a value

_THUNKS_FOR_A_WORKER = 16  # the fewest that are worth an order of their own
# The other orders are steps of a large build.
_MAY_BE_QUICK = orders.BUILD, orders.GLUE, orders.RECALL, orders.INSPECT, orders.LIST_PIECE


class PendingWork:
    """An order that the dispatcher has been given. To leave its `with` block cancels it."""

    def __init__(self, dispatcher: Mailbox, make: Callable[..., object], *fields: object) -> None:
        send, self._receive = open_channel()
        self._dispatcher = dispatcher
        self._reply_to: ReplyTo | None = ReplyTo(send)
        dispatcher.send(make(self._reply_to, *fields))

    def __enter__(self) -> "PendingWork":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        if self._reply_to:
            self._dispatcher.send(m.Cancel(self._reply_to))
        self._reply_to = None
        self._receive.close()

    async def result(self) -> Result:
        with self:
            box = await self._receive.receive()
            self._reply_to = None
        result: Result = unpack(box)[0]
        return result

    async def value(self) -> Any:
        return value_of(await self.result())


def value_of(result: Result) -> Any:
    status, value = result
    if status == orders.FAILED:
        raise Failure._make(value).error()
    return value


_Glue = tuple[list[str], PendingWork]


class PendingGlue(list[_Glue]):
    """Orders for glue, with their keys, in the order to install them."""

    async def install(self, memory: MemoryManager) -> None:
        try:
            for keys, work in self:
                names, image = await work.value()
                if (load := glue.GlueLoad(keys, names, Image._make(image))).is_needed():
                    await memory.write_glue(load)
        finally:
            self.close()

    def close(self) -> None:
        for _, work in self:
            work.close()


@attrs.frozen
class Builders:
    """Every compiler's foreground workers, or their background ones, and the executor."""

    dispatcher: Mailbox
    owner: int
    count: int
    has_executor: bool
    memory: MemoryManager  # which writes the glue that they make
    worker: int = m.FOREGROUND
    tenant: Tenant = THE_JIT
    request: Ticket | None = None

    def serving(self, tenant: Tenant, request: Ticket | None = None) -> "Builders":
        """The same workers, with these to charge."""
        shared = self.dispatcher, self.owner, self.count, self.has_executor, self.memory
        return Builders(*shared, self.worker, tenant, request)

    def tell(self, **facts: Any) -> None:
        if self.request:
            self.request.tell(**facts)

    def submit(
        self,
        order: Order,
        cost: int,
        is_first: bool = False,
        is_shared: bool = False,
        parts: int = 1,
    ) -> PendingWork:
        is_slow = order[0] not in _MAY_BE_QUICK
        order = orders.within(self.tenant.compile_timeout, order)
        fields = self.worker, cost, self.tenant, self.request, is_first, is_shared, parts, is_slow
        return PendingWork(self.dispatcher, m.Work, self.owner, order, *fields)

    async def try_remotely(self, order: Order, cost: int) -> Result | None:
        if not self.has_executor:
            return None
        order = orders.within(self.tenant.compile_timeout, order)
        return await PendingWork(self.dispatcher, m.RemoteWork, order, cost, self.tenant).result()

    def order_glue(
        self, lacking: set[str], is_shared: bool = False, earlier: Sequence[_Glue] = ()
    ) -> PendingGlue:
        """Common routines go apart from the thunks that call them, for another worker to make."""
        ordered = PendingGlue(earlier)
        helpers = [each for each in lacking if each.startswith(glue_keys.HELPER_PREFIXES)]
        thunks, routines = glue.missing(lacking.difference(helpers))
        coming = {key for keys, _ in earlier for key in keys}
        thunks, routines = ([e for e in keys if e not in coming] for keys in (thunks, routines))
        parts = min(len(thunks) // _THUNKS_FOR_A_WORKER, self.count) or 1
        for keys, names in [(routines, helpers), *[(thunks[n::parts], []) for n in range(parts)]]:
            if keys or names:
                order = orders.GLUE, cpython.OFFSETS, list(map(str, keys)), names
                ordered.append((keys, self.submit(order, m.URGENT, is_shared=is_shared)))
        return ordered

    def order_early(self, known: Sequence[str], request: Ticket) -> PendingGlue:
        """Glue to order beside a build, and not after it. Every thunk calls the core."""
        if not known and glue.has(glue_keys.CORE):
            return PendingGlue()
        return self.serving(request.tenant, request).order_glue({glue_keys.CORE, *known})
