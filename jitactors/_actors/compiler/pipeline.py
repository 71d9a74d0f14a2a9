"""From a build to loaded code: check it, make its glue, load it and start it."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from ..._errors import JitError
from ..._protocol import orders
from ..._protocol.orders import Compiled, Failure, Target
from ..._runtime.lifetime.lifetimes import Program
from ..._runtime.linking.link_context import LinkContext, check_runs_here
from ..._runtime.linking.program_loader import Loaded
from ..._runtime.loading.builds import Kind
from ..._runtime.loading.spec import ModuleSpec
from ..._runtime.namespace.namespaces import NamespaceState
from .. import messages as m
from ..mailbox import Mailbox
from ..tasks import copy_of
from .memory_manager import MemoryManager
from .work import Builders


class Pipeline:
    """An owner's steps. It has one Pipeline for callers' jobs, and one for background builds."""

    target: Target  # once the worker has started

    def __init__(
        self, builders: Builders, registrar: Mailbox, memory: MemoryManager, has_cache: bool
    ) -> None:
        self.builders = builders
        self._dispatcher = builders.dispatcher
        self._registrar = registrar
        self._memory = memory
        self._has_cache = has_cache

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
            if lacking := context.lacking_glue():
                await (
                    self.builders.serving(context.spec.tenant)
                    .order_glue(lacking)
                    .install(self._memory)
                )
            for space in context.spaces:
                await self._link_against(space, context, always)
            yield await self._load(context)
            on_failure.pop_all()

    async def _link_against(
        self, space: NamespaceState, context: LinkContext, turn: contextlib.ExitStack
    ) -> None:
        request = context.link_request(space)
        turn.callback(self._registrar.send, m.Leave(space, request.id))
        entries = await self._registrar.ask(m.Link, space, request)
        written = await self._memory.write_entries(entries, context.spec.tenant)
        context.link(*await self._registrar.ask(m.Open, space, written))

    async def names_in(self, space: NamespaceState) -> list[str]:
        names: list[str] = await self._registrar.ask(m.ListNames, space)
        return names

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
        if loaded.initialisers and (context := loaded.context).joins:
            entries = context.member_entries(loaded.program)
            await self._registrar.ask(m.ShowEntries, context.joins, entries)
        await self._memory.initialise(loaded)

    async def _recall(self, program: Program) -> None:
        unit = program.later_unit(orders.TOP_LEVEL)._replace(tiered=True)
        builders = self.builders.serving(program.spec.tenant)
        heat, stored = await builders.submit((orders.RECALL, tuple(unit)), m.URGENT).value()
        for packed in stored:
            compiled = self.check(Compiled.unpack(packed), program.spec)
            context = LinkContext.for_later_build(compiled, program, Kind.PARTIAL)
            async with self.loading(context) as loaded:
                program.run([program.add(loaded.build)])
                assert program.profile
                program.profile.resume(heat, loaded.build.bodies)


def compiled_from(outcome: m.Outcome, spec: ModuleSpec) -> Compiled:
    if isinstance(outcome, Failure):
        raise outcome.error(spec.labels)
    if isinstance(outcome, JitError):
        raise copy_of(outcome)
    return outcome
