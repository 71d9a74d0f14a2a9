"""From a unit to loaded code: build, make glue, load. Any worker may do the first two."""

from collections.abc import Callable
from typing import Any

from ..._errors import JitError
from ..._platform import cpython
from ..._protocol import orders
from ..._protocol.image import Image
from ..._protocol.orders import Compiled, CompileUnit, Failure, Order
from ..._runtime import glue
from ..._runtime.link_context import LinkContext
from ..._runtime.loader import Loaded
from .. import messages as m
from ..mailbox import Mailbox, ReplyTo, open_channel, unpack
from ..records import Inspection
from .memory_manager import MemoryManager


class PendingWork:
    """An order that the dispatcher has been given. Await `result`, or it is never cancelled."""

    def __init__(self, dispatcher: Mailbox, make: Callable[[ReplyTo], m.Work]) -> None:
        send, self._receive = open_channel()
        self._dispatcher = dispatcher
        self._reply_to = ReplyTo(send)
        dispatcher.send(make(self._reply_to))

    async def result(self) -> tuple[int, Any]:
        """Its status and value. If this is cancelled, so is the order."""
        with self._receive:
            try:
                box = await self._receive.receive()
            except BaseException:
                self._dispatcher.send(m.Cancel(self._reply_to))
                raise
        result: tuple[int, Any] = unpack(box)[0]
        return result

    async def value(self) -> Any:
        status, value = await self.result()
        if status == orders.FAILED:
            raise Failure._make(value).error()
        return value


PendingGlue = tuple[list[str], PendingWork] | None


class Pipeline:
    """An owner has one for its callers' jobs, and one for background builds."""

    def __init__(
        self, owner: int, dispatcher: Mailbox, memory: MemoryManager, in_background: bool
    ) -> None:
        self._owner = owner
        self._dispatcher = dispatcher
        self._memory = memory
        self._in_background = in_background

    def _submit(self, order: Order, is_urgent: bool = False) -> PendingWork:
        return PendingWork(
            self._dispatcher,
            lambda reply_to: m.Work(reply_to, self._owner, order, self._in_background, is_urgent),
        )

    async def make(
        self, unit: CompileUnit, check: Callable[[m.Outcome], LinkContext]
    ) -> tuple[LinkContext, Loaded]:
        """All the steps, for one unit. Nothing can reach the result yet."""
        context = check(outcome_of(await self._submit((orders.BUILD, tuple(unit))).result()))
        [loaded] = await self.load([context], self.order_glue([context]))
        if isinstance(loaded, JitError):
            raise loaded
        await self._memory.initialise(loaded)
        return context, loaded

    def order_glue(self, contexts: list[LinkContext]) -> PendingGlue:
        keys = glue.missing(set().union(*[each.glue_keys() for each in contexts]))
        helpers = list({name for each in contexts for name in each.missing_helpers()})
        if not (keys or helpers):
            return None
        return keys, self._submit((orders.GLUE, cpython.OFFSETS, keys, helpers), is_urgent=True)

    async def load(
        self, contexts: list[LinkContext], ordered: PendingGlue
    ) -> list[Loaded | JitError]:
        if ordered:
            names, image = await ordered[1].value()
            glue.install(ordered[0], names, Image._make(image))
        return await self._memory.load(contexts)

    async def inspect(self, unit: CompileUnit) -> Inspection:
        return Inspection(*await self._submit((orders.INSPECT, *unit)).value())


def outcome_of(result: tuple[int, Any]) -> m.Outcome:
    status, value = result
    return Failure._make(value) if status == orders.FAILED else Compiled.unpack(value)
