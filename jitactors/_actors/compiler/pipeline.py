"""From a unit to loaded code: build, make glue, load. Any worker may do the first two."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any

from ..._errors import CompileError, JitError
from ..._platform import cpython
from ..._protocol import glue_keys, orders, signature
from ..._protocol.image import Image
from ..._protocol.orders import Compiled, CompileUnit, Failure, Order, Split, Target
from ..._protocol.profiles import Sample
from ..._runtime.calls import glue
from ..._runtime.lifetime.lifetimes import Program
from ..._runtime.linking.link_context import LinkContext, check_runs_here
from ..._runtime.linking.program_loader import Loaded
from ..._runtime.loading import signature_keys
from ..._runtime.loading.builds import Kind
from ..._runtime.loading.spec import ModuleSpec
from ..._runtime.namespace.namespaces import NamespaceState
from .. import messages as m
from ..mailbox import Mailbox, ReplyTo, open_channel, unpack
from ..records import Inspection, Remark
from ..tasks import all_of, copy_of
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
        """The order's status and value."""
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


class PendingGlue(list[tuple[list[str], PendingWork]]):
    """Orders for glue, with their keys, in the order to install them."""

    async def install(self) -> None:
        try:
            for keys, work in self:
                names, image = await work.value()
                glue.install(keys, names, Image._make(image))
        finally:
            self.close()

    def close(self) -> None:
        for _, work in self:
            work.close()


class Pipeline:
    """An owner's steps. It has one Pipeline for callers' jobs, and one for background builds."""

    target: Target  # once the worker has started

    def __init__(
        self,
        owner: int,
        compilers: int,
        dispatcher: Mailbox,
        registrar: Mailbox,
        memory: MemoryManager,
        in_background: bool,
        has_cache: bool,
    ) -> None:
        self._owner = owner
        self._compilers = compilers
        self._dispatcher = dispatcher
        self._registrar = registrar
        self._memory = memory
        self._in_background = in_background
        self._has_cache = has_cache

    def _submit(
        self, order: Order, is_urgent: bool = False, is_shared: bool = False
    ) -> PendingWork:
        details = self._owner, order, self._in_background, is_urgent, is_shared
        return PendingWork(self._dispatcher, lambda reply_to: m.Work(reply_to, *details))

    @contextlib.asynccontextmanager
    async def make(
        self,
        building: Callable[[], Awaitable[m.Outcome]],
        spec: ModuleSpec,
        link: Callable[[Compiled], LinkContext],
    ) -> AsyncIterator[Loaded]:
        """Build, check and load. The `with` block puts the result into effect."""
        async with self.loading(link(self.check(await building(), spec))) as loaded:
            yield loaded

    def check(self, outcome: m.Outcome, spec: ModuleSpec) -> Compiled:
        """Raise unless this is a build that this machine can run."""
        check_runs_here(compiled := compiled_from(outcome, spec), self.target)
        return compiled

    # Build

    async def build(
        self, unit: CompileUnit, spec: ModuleSpec | None, is_urgent: bool = False
    ) -> m.Outcome:
        """With a `spec`, a large unit's glue is made meanwhile."""
        if not unit.is_large:
            return outcome_of(await self._submit((orders.BUILD, tuple(unit)), is_urgent).result())
        if unit.suits_two_readers and (self._compilers > 1 or not unit.tiered):
            second, route = (
                (orders.VERIFY, self._build_tiered)
                if unit.tiered
                else (orders.EMIT_UNEDITED, self._build_directly)
            )
            splitting = self._submit((orders.SPLIT, tuple(unit), second), is_urgent)
            with splitting, self._submit((second, tuple(unit))) as reading:
                if outcome := await route(splitting, reading, spec):
                    return outcome
        result = await self._submit((orders.SPLIT, tuple(unit), None), is_urgent).result()
        return await self._finish(result, spec)

    # Two workers read the source at once. These return None if the second's part failed.

    async def _build_directly(
        self, splitting: PendingWork, emitting: PendingWork, spec: ModuleSpec | None
    ) -> m.Outcome | None:
        """One worker emits the source unedited, while the other finds out whether that will do."""
        status, value = result = await splitting.result()
        if status != orders.DONE or (split := Split._make(value)).pieces is not None:
            # On another worker the emitting is nearly done, and a restart would cost more.
            if self._compilers == 1:
                emitting.close()
            return await self._finish(result, spec)
        async with self._making_glue(_thunk_keys(split.exports, spec)):
            objects = await _value_or_none(emitting)
            return await self._link(split, objects) if objects else None

    async def _build_tiered(
        self, splitting: PendingWork, verifying: PendingWork, spec: ModuleSpec | None
    ) -> m.Outcome | None:
        """One worker verifies the source, so the other need not. The verifier then makes glue."""
        is_valid, likely_exports = await _value_or_none(verifying) or (None, ())
        if is_valid is False:
            return None
        async with self._making_glue(_thunk_keys(likely_exports, spec) | {glue_keys.PROFILES}):
            result = await splitting.result()
        if is_valid is None and result[0] == orders.DONE:
            return None  # verification was skipped, but the cache missed
        return await self._finish(result, spec)

    async def _finish(self, result: tuple[int, Any], spec: ModuleSpec | None) -> m.Outcome:
        if result[0] != orders.DONE:
            return outcome_of(result)
        return await self.finish(Split._make(result[1]), spec)

    async def finish(
        self, split: Split, spec: ModuleSpec | None = None, is_urgent: bool = False
    ) -> m.Outcome:
        objects = await self._share_out(orders.EMIT, split.pieces or (), is_urgent)
        async with self._making_glue(_thunk_keys(split.exports, spec)):
            return await self._link(split, objects)

    async def _share_out(
        self, kind: str, pieces: Sequence[Any], is_urgent: bool = False
    ) -> list[Any]:
        """Send out only as many pieces as there are workers, so other requests go between."""
        results: list[Any] = [None] * len(pieces)
        waiting = enumerate(pieces)

        async def work() -> None:
            for number, piece in waiting:
                results[number] = await self._submit((kind, *piece), is_urgent).value()

        await all_of(*[work] * min(self._compilers, len(pieces)))
        return results

    async def _link(self, split: Split, objects: list[bytes]) -> m.Outcome:
        order = orders.LINK, split.link_inputs, split.cache_key, *objects
        return outcome_of(await self._submit(order, is_urgent=True).result())

    async def read_for_promotion(self, unit: CompileUnit) -> None:
        await self._submit((orders.PROMOTE, tuple(unit), None)).value()

    async def split_hot_code(self, unit: CompileUnit, sample: Sample) -> list[Split | None]:
        """The pieces of the continuations, and those of the hot functions."""
        splits = await self._submit((orders.PROMOTE, tuple(unit), tuple(sample))).value()
        return [each and Split._make(each) for each in splits]

    async def inspect(self, unit: CompileUnit) -> Inspection:
        listing, pieces = await self._submit(
            (orders.INSPECT, tuple(unit._replace(tiered=False)))
        ).value()
        listings = [listing] if listing else await self._share_out(orders.LIST_PIECE, pieces)
        irs, assemblies, remarks = zip(*listings, strict=True)
        records = tuple(Remark(*each) for piece in remarks for each in piece)
        return Inspection("\n".join(irs), "\n".join(assemblies), records)

    # Glue

    def order_glue(self, lacking: set[str], is_shared: bool = False) -> PendingGlue:
        """Common routines go apart from the thunks that call them, for another worker to make."""
        helpers = [each for each in lacking if each.startswith(glue_keys.HELPER_PREFIXES)]
        thunks, routines = glue.missing(lacking.difference(helpers))
        order = orders.GLUE, cpython.OFFSETS
        return PendingGlue(
            (keys, self._submit((*order, list(map(str, keys)), names), True, is_shared))
            for keys, names in ((routines, helpers), (thunks, []))
            if keys or names
        )

    @contextlib.asynccontextmanager
    async def _making_glue(self, keys: set[str]) -> AsyncIterator[None]:
        """Have another worker make glue during the block."""
        with contextlib.closing(self.order_glue(keys)) as ordered:
            yield
            await ordered.install()

    # Load

    @contextlib.asynccontextmanager
    async def loading(self, context: LinkContext) -> AsyncIterator[Loaded]:
        """Load a build and run its constructors. Only the `with` block can make it reachable.

        Until the block ends, its imports are claimed, and a member has its namespace's turn.
        """
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            if (importer := context.importer) is not None:
                # A member's claim lasts until it retires. Any other gives way to `Linked`.
                until = on_failure if context.joins else always
                until.callback(self._dispatcher.send, m.ReleaseImports(context.module_id))
                claim = context.module_id, importer, context.imports.module_ids()
                if not await self._dispatcher.ask(m.ClaimImports, *claim):
                    raise context.cycle_error()
            await self.order_glue(context.lacking_glue()).install()
            for space in context.spaces:
                await self._link_against(space, context, always)
            yield await self._load(context)
            on_failure.pop_all()

    async def _link_against(
        self, space: NamespaceState, context: LinkContext, turn: contextlib.ExitStack
    ) -> None:
        request = context.link_request(space)
        turn.callback(self._registrar.send, m.Leave(space, request.id))
        written = await self._memory.write_entries(
            await self._registrar.ask(m.Link, space, request)
        )
        context.link(*await self._registrar.ask(m.Open, space, written))

    async def _load(self, context: LinkContext) -> Loaded:
        [loaded] = await self._memory.load([context])
        if isinstance(loaded, JitError):
            raise loaded
        await self.start(loaded)
        return loaded

    def needs_starting(self, loaded: Loaded) -> bool:
        return bool(loaded.initialisers) or self._may_have_history(loaded)

    def _may_have_history(self, loaded: Loaded) -> bool:
        return self._has_cache and loaded.build.kind is Kind.COUNTING

    async def start(self, loaded: Loaded) -> None:
        """Give a new program the promotions of earlier runs, and run its constructors."""
        if self._may_have_history(loaded):
            with contextlib.suppress(JitError):  # it is right without them
                await self._recall(loaded.program)
        await self._memory.initialise(loaded)

    async def _recall(self, program: Program) -> None:
        unit = program.later_unit(orders.TOP_LEVEL)._replace(tiered=True)
        heat, stored = await self._submit((orders.RECALL, tuple(unit)), is_urgent=True).value()
        for packed in stored:
            compiled = self.check(Compiled.unpack(packed), program.spec)
            context = LinkContext.for_later_build(compiled, program, Kind.PARTIAL)
            async with self.loading(context) as loaded:
                program.run([program.add(loaded.build)])
                assert program.profile
                program.profile.resume(heat, loaded.build.bodies)


async def _value_or_none(work: PendingWork) -> Any:
    try:
        return await work.value()
    except CompileError:
        return None


def _thunk_keys(prototypes: Iterable[tuple[str, str]], spec: ModuleSpec | None) -> set[str]:
    """The thunks that need no declared signature. The rest wait until the build is checked."""
    declared = dict(spec.signatures) if spec else {}
    inferred = {prototype for name, prototype in prototypes if spec and name not in declared}
    return {signature_keys.thunk_key(signature.infer(each)) for each in inferred}


def outcome_of(result: tuple[int, Any]) -> m.Outcome:
    status, value = result
    return Failure._make(value) if status == orders.FAILED else Compiled.unpack(value)


def compiled_from(outcome: m.Outcome, spec: ModuleSpec) -> Compiled:
    if isinstance(outcome, Failure):
        raise outcome.error(spec.labels)
    if isinstance(outcome, JitError):
        raise copy_of(outcome)
    return outcome
