"""From a build to loaded code: check it, make its glue, load it and start it."""

import contextlib
from collections.abc import AsyncIterator

from ..._errors import JitError, copy_of
from ..._protocol import orders
from ..._protocol.orders import Compiled, Failure, Target
from ..._runtime.lifetime.lifetimes import Program
from ..._runtime.linking.link_context import LinkContext, check_runs_here
from ..._runtime.linking.program_loader import Loaded
from ..._runtime.loading.builds import BuildKind
from ..._runtime.loading.spec import ModuleSpec
from ..._runtime.namespace.namespaces import NamespaceState
from .. import messages as m
from ..mailbox import Mailbox
from .work import Builders


class Pipeline:
    """The general way to load a build, which every owner's job can take."""

    target: Target  # once the worker has started

    def __init__(self, builders: Builders, registrar: Mailbox, has_cache: bool) -> None:
        self.builders = builders
        self._dispatcher = builders.dispatcher
        self._registrar = registrar
        self._memory = builders.memory
        self._has_cache = has_cache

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
            await self._make_glue(context, m.FOREGROUND)
            for space in context.spaces:
                await self._link_against(space, context, always)
            await self._start(loaded := await self._write(context))
            yield loaded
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

    def needs_only_memory(self, context: LinkContext) -> bool:
        """Whether `loading` would only write this build, given that its glue is there."""
        image = context.image
        runs_code = image.constructors or image.resolvers or image.destructors
        return not (runs_code or context.spaces or self._may_have_history(context))

    async def load_later_build(
        self,
        outcome: m.Outcome,
        program: Program,
        kind: BuildKind = BuildKind.WHOLE,
        worker: int = m.FOREGROUND,
    ) -> Loaded:
        """Load another build of a program, which has neither imports nor constructors to see to."""
        context = LinkContext.for_later_build(self.check(outcome, program.spec), program, kind)
        await self._make_glue(context, worker)
        return await self._write(context)

    async def _make_glue(self, context: LinkContext, worker: int) -> None:
        if lacking := context.lacking_glue():
            builders = self.builders._replace(tenant=context.spec.tenant, worker=worker)
            await builders.order_glue(lacking).install(self._memory)

    async def _write(self, context: LinkContext) -> Loaded:
        [loaded] = await self._memory.load([context])
        if isinstance(loaded, JitError):
            raise loaded
        return loaded

    def _may_have_history(self, context: LinkContext) -> bool:
        return self._has_cache and context.kind is BuildKind.COUNTING

    async def _start(self, loaded: Loaded) -> None:
        """Give a new program the promotions of earlier runs, and run its constructors."""
        if self._may_have_history(context := loaded.context):
            with contextlib.suppress(JitError):  # it is right without them
                await self._recall(loaded.program)
        if loaded.initialisers and context.joins:
            entries = context.member_entries(loaded.program)
            await self._registrar.ask(m.ShowEntries, context.joins, entries)
        await self._memory.initialise(loaded)

    async def _recall(self, program: Program) -> None:
        assert program.profile
        order = orders.RecallHistory(program.later_unit(orders.TOP_LEVEL)._replace(tiered=True))
        history = await self.builders.serving(program.spec.tenant).submit(order, m.URGENT).value()
        for compiled in history.promotions:
            loaded = await self.load_later_build(compiled, program, BuildKind.PARTIAL)
            program.run([program.add(loaded.build)])
            program.profile.resume(history.heat, loaded.build.bodies)


def compiled_from(outcome: m.Outcome, spec: ModuleSpec) -> Compiled:
    if isinstance(outcome, Failure):
        raise outcome.error(spec.labels)
    if isinstance(outcome, JitError):
        raise copy_of(outcome)
    return outcome
