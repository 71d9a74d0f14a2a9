"""From a unit to loaded code: build, make glue, load. Any worker may do the first two."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

import trio

from ..._errors import CompileError, JitError
from ..._platform import cpython
from ..._protocol import glue_keys, orders, signature
from ..._protocol.image import Image
from ..._protocol.orders import Compiled, CompileUnit, Failure, Order, Split
from ..._runtime.calls import glue
from ..._runtime.lifetime.lifetimes import ModuleState
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.linking.program_loader import Loaded
from ..._runtime.loading.spec import ModuleSpec
from .. import messages as m
from ..mailbox import Mailbox, ReplyTo, open_channel, unpack
from ..records import Inspection, Remark
from ..tasks import as_failure
from .memory_manager import MemoryManager


class PendingWork:
    """An order that the dispatcher has been given. To leave its `with` block cancels it."""

    def __init__(self, dispatcher: Mailbox, make: Callable[[ReplyTo], m.Work]) -> None:
        send, self._receive = open_channel()
        self._dispatcher = dispatcher
        self._reply_to: ReplyTo | None = ReplyTo(send)
        dispatcher.send(make(self._reply_to))

    def __enter__(self) -> "PendingWork":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        if self._reply_to:
            self._dispatcher.send(m.Cancel(self._reply_to))
        self._reply_to = None
        self._receive.close()

    async def result(self) -> tuple[int, Any]:
        """Its status and its value."""
        with self:
            box = await self._receive.receive()
            self._reply_to = None
        result: tuple[int, Any] = unpack(box)[0]
        return result

    async def value(self) -> Any:
        status, value = await self.result()
        if status == orders.FAILED:
            raise Failure._make(value).error()
        return value


PendingGlue = list[tuple[list[str], PendingWork]]  # in the order to install it


class Pipeline:
    """An owner has one for its callers' jobs, and one for background builds."""

    def __init__(
        self,
        owner: int,
        compilers: int,
        dispatcher: Mailbox,
        registrar: Mailbox,
        memory: MemoryManager,
        in_background: bool,
    ) -> None:
        self._owner = owner
        self._compilers = compilers
        self._dispatcher = dispatcher
        self._registrar = registrar
        self._memory = memory
        self._in_background = in_background

    def _submit(self, order: Order, is_urgent: bool = False) -> PendingWork:
        return PendingWork(
            self._dispatcher,
            lambda reply_to: m.Work(reply_to, self._owner, order, self._in_background, is_urgent),
        )

    # Build

    async def build(
        self, unit: CompileUnit, spec: ModuleSpec | None, is_urgent: bool = False
    ) -> m.Outcome:
        """With a `spec`, a large unit's glue is made meanwhile."""
        if not unit.is_large:
            return outcome_of(await self._submit((orders.BUILD, tuple(unit)), is_urgent).result())
        if unit.is_worth_scouting:
            splitting = self._submit((orders.SPLIT, tuple(unit), True), is_urgent)
            with splitting, self._submit((orders.SCOUT, tuple(unit))) as scouting:
                route = self._build_tiered if unit.tiered else self._build_directly
                if outcome := await route(splitting, scouting, spec):
                    return outcome
        result = await self._submit((orders.SPLIT, tuple(unit), False), is_urgent).result()
        return await self._finish(result, spec)

    # Two workers read the source at once. These return None if the scout's part did not work out.

    async def _build_directly(
        self, splitting: PendingWork, scouting: PendingWork, spec: ModuleSpec | None
    ) -> m.Outcome | None:
        """The scout emits the source as it is, while the other finds out whether that will do."""
        status, value = result = await splitting.result()
        if status != orders.DONE or (split := Split._make(value)).pieces is not None:
            # With a worker of its own the scout is nearly done, and a new worker would cost more.
            if self._compilers == 1:
                scouting.close()
            return await self._finish(result, spec)
        async with self._making_glue(_thunk_keys(split.exports, spec)):
            obj = await _value_or_none(scouting)
            return await self._link(split, [obj]) if obj else None

    async def _build_tiered(
        self, splitting: PendingWork, scouting: PendingWork, spec: ModuleSpec | None
    ) -> m.Outcome | None:
        """The scout verifies the source, so the other need not. Then its worker makes the glue."""
        is_valid, likely_exports = await _value_or_none(scouting) or (None, ())
        if is_valid is False:
            return None
        async with self._making_glue(_thunk_keys(likely_exports, spec) | {glue_keys.THREADS}):
            result = await splitting.result()
        if is_valid is None and result[0] == orders.DONE:  # it left the unit to the cache, in vain
            return None
        return await self._finish(result, spec)

    async def _finish(self, result: tuple[int, Any], spec: ModuleSpec | None) -> m.Outcome:
        if result[0] != orders.DONE:
            return outcome_of(result)
        split = Split._make(result[1])
        objects = await self._share_out(orders.EMIT, split.pieces or ())
        async with self._making_glue(_thunk_keys(split.exports, spec)):
            return await self._link(split, objects)

    async def _share_out(self, kind: str, pieces: Sequence[Any]) -> list[Any]:
        """Only as many are out as there are workers, so others' requests go between them."""
        results: list[Any] = [None] * len(pieces)
        waiting, failures = enumerate(pieces), list[JitError]()

        async def work() -> None:
            try:
                for number, piece in waiting:
                    results[number] = await self._submit((kind, *piece)).value()
            except Exception as error:
                failures.append(as_failure(error))
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for _ in range(self._compilers):
                nursery.start_soon(trio.lowlevel.enable_ki_protection(work))
        if failures:
            raise failures.pop(0)
        return results

    async def _link(self, split: Split, objects: list[bytes]) -> m.Outcome:
        order = orders.LINK, split.link_inputs, split.cache_key, *objects
        return outcome_of(await self._submit(order, is_urgent=True).result())

    async def read_for_promotion(self, unit: CompileUnit) -> None:
        await self._submit((orders.PROMOTE, tuple(unit), [])).value()

    async def promote(
        self, unit: CompileUnit, hot: list[str], insisted: list[str], counters: bytes
    ) -> m.Outcome:
        order = orders.PROMOTE, tuple(unit), hot, insisted, counters
        return await self._finish(await self._submit(order).result(), None)

    async def inspect(self, unit: CompileUnit) -> Inspection:
        listing, pieces = await self._submit(
            (orders.INSPECT, tuple(unit._replace(tiered=False)))
        ).value()
        listings = [listing] if listing else await self._share_out(orders.LIST_PIECE, pieces)
        irs, assemblies, remarks = zip(*listings, strict=True)
        records = tuple(Remark(*each) for piece in remarks for each in piece)
        return Inspection("\n".join(irs), "\n".join(assemblies), records)

    # Glue

    def order_glue(self, contexts: list[LinkContext]) -> PendingGlue:
        helpers = list({name for each in contexts for name in each.missing_helpers()})
        return self._order_glue(set().union(*[each.glue_keys() for each in contexts]), helpers)

    def _order_glue(self, wanted: Iterable[str], helpers: list[str]) -> PendingGlue:
        """Shared routines go apart from the thunks that call them, for another worker to make."""
        thunks, routines = glue.missing(wanted)
        return [
            (keys, self._submit((orders.GLUE, cpython.OFFSETS, keys, names), is_urgent=True))
            for keys, names in ((routines, helpers), (thunks, []))
            if keys or names
        ]

    @contextlib.asynccontextmanager
    async def _making_glue(self, keys: set[str]) -> AsyncIterator[None]:
        """On another worker, during the block."""
        ordered = self._order_glue(keys, [])
        try:
            yield
            await self._install(ordered)
        finally:
            _withdraw(ordered)

    async def _install(self, ordered: PendingGlue) -> None:
        try:
            for keys, work in ordered:
                names, image = await work.value()
                glue.install(keys, names, Image._make(image))
        finally:
            _withdraw(ordered)

    # Load

    async def load_all(
        self, contexts: list[LinkContext], ordered: PendingGlue
    ) -> list[Loaded | JitError]:
        if ordered:
            await self._install(ordered)
        return await self._memory.load(contexts)

    @contextlib.asynccontextmanager
    async def linking(self, context: LinkContext) -> AsyncIterator[None]:
        """Link against its namespaces. A member has the turn until it joins or the block ends."""
        with contextlib.ExitStack() as stack:
            for space in context.spaces:
                await self._install(self.order_glue([context]))
                request = context.link_request(space)
                stack.callback(self._registrar.send, m.Leave(space, request.id))
                context.link(*await self._registrar.ask(m.Link, space, request))
            yield

    async def join(self, context: LinkContext, module: ModuleState) -> object:
        """Return what its handles must point to."""
        hold: object = await self._registrar.ask(m.Join, context.joins, module)
        return hold

    async def load(self, context: LinkContext) -> Loaded:
        """With its constructors run. Nothing can reach the result yet."""
        [loaded] = await self.load_all([context], self.order_glue([context]))
        if isinstance(loaded, JitError):
            raise loaded
        await self._memory.initialise(loaded)
        return loaded


def _withdraw(ordered: PendingGlue) -> None:
    for _, work in ordered:
        work.close()


async def _value_or_none(work: PendingWork) -> Any:
    try:
        return await work.value()
    except CompileError:
        return None


def _thunk_keys(prototypes: Iterable[tuple[str, str]], spec: ModuleSpec | None) -> set[str]:
    """Those that need no declared signature. The rest wait until the build has been checked."""
    declared = dict(spec.signatures) if spec else {}
    inferred = {prototype for name, prototype in prototypes if spec and name not in declared}
    return {glue_keys.thunk_key(signature.infer(each)) for each in inferred}


def outcome_of(result: tuple[int, Any]) -> m.Outcome:
    status, value = result
    return Failure._make(value) if status == orders.FAILED else Compiled.unpack(value)
