"""From jobs to new modules. A build is loaded in one of two ways.

    in a batch   if it needs only memory. It shares a task and a reservation with others
    alone        by the pipeline, which can do all that a load may need

Either way, jobs that lack glue first wait for one order of it, so as not to order it once each.
"""

import contextlib
from typing import Any

import trio

from ..._errors import JitError
from ..._protocol import glue_keys
from ..._protocol.orders import BuildUnits
from ..._runtime.calls import glue
from ..._runtime.handles import Module
from ..._runtime.lifetime.lifetimes import ModuleState
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.linking.program_loader import Loaded
from ..._runtime.loading import exports
from .. import messages as m
from ..jobs import JobGroup
from ..mailbox import ReplyTo
from ..tasks import as_failure, spawn
from .building import Building
from .module_set import ModuleSet
from .pipeline import Pipeline, compiled_from
from .runner import JobRunner
from .tiering import Tiering
from .work import PendingGlue

# Loads, and the callers that they wake, run this many at a time, so that timers stay punctual.
_LOADS_AT_ONCE = 8

_Outcomes = dict[ReplyTo, m.Outcome | None]
_Contexts = dict[ReplyTo, LinkContext]


class NewPrograms:
    """Builds and loads the programs that the dispatcher assigns to one compiler."""

    def __init__(
        self, pipeline: Pipeline, modules: ModuleSet, tiering: Tiering, nursery: trio.Nursery
    ) -> None:
        self._pipeline = pipeline
        self._builders = pipeline.builders
        self._modules = modules
        self._tiering = tiering
        self._nursery = nursery

    def start(self, group: JobGroup, runner: JobRunner) -> None:
        job = next(iter(group.values()))
        is_large = job.outcome is None and job.unit.is_large  # such a one never has company
        build = self._build_large if is_large else self._build_small
        spawn(self._nursery, build, group, list(group), runner)

    async def _build_small(self, group: JobGroup, given: list[ReplyTo], runner: JobRunner) -> None:
        # Identical jobs wait to hear of each, even if it has been withdrawn already.
        outcomes: _Outcomes = {request: None for request in given if request not in group}
        early = self._order_early_glue(group)
        if units := {request: job.unit for request, job in group.items() if job.outcome is None}:
            outcomes |= await runner.run(
                BuildUnits([*units.values()]), group, units, len(units) > 1
            )
        with group:
            try:
                ready = self._check(
                    group, outcomes, early
                )  # first, so glue precedes the next batch
            finally:
                self._builders.dispatcher.send(m.Built(tuple(outcomes.items())))
                runner.release()
                del outcomes, units
            await self._load(group, ready)

    async def _build_large(self, group: JobGroup, given: list[ReplyTo], runner: JobRunner) -> None:
        """Build a large unit in steps, which go to whichever workers are free."""
        [request] = given
        outcomes: _Outcomes = {request: None}
        runner.release()
        with group:
            try:
                if job := group.get(request):
                    builders = self._builders.serving(job.tenant, job.reply_to)
                    building = Building(builders, job.unit, job.spec if job.imports else None)
                    outcomes[request] = await building.run(is_urgent=True)
            except Exception as error:  # which identical requests share
                outcomes[request] = as_failure(error)
            finally:
                self._builders.dispatcher.send(m.Built(tuple(outcomes.items())))
            await trio.lowlevel.checkpoint_if_cancelled()
            await self._load(group, self._check(group, outcomes, PendingGlue()))

    def _order_early_glue(self, group: JobGroup) -> PendingGlue:
        """Order beside the build what is sure to be needed. Every thunk calls the core."""
        if job := next((each for each in group.values() if each.imports), None):
            known = job.spec.glue if len(group) == 1 else ()
            if known or not glue.has(glue_keys.CORE):
                builders = self._builders.serving(job.tenant, job.reply_to)
                return builders.order_glue({glue_keys.CORE, *known})
        return PendingGlue()

    def _check(self, group: JobGroup, outcomes: _Outcomes, early: PendingGlue) -> _Contexts:
        """Return the jobs that can load now. Answer the others, or leave them to wait for glue."""
        ready: _Contexts = {}
        waiting: _Contexts = {}
        wanted, builders = set[str](), self._builders
        for request, job in list(group.items()):
            try:
                if job.outcome:
                    job.reply_to.tell(route=job.route)
                if not (context := self._context(group, job, job.outcome or outcomes[request])):
                    continue
                if lacking := context.lacking_glue():
                    builders = builders if waiting else builders.serving(job.tenant, job.reply_to)
                    wanted |= lacking
                (waiting if lacking else ready)[request] = context
            except Exception as error:
                group.answer(request, as_failure(error))
        if waiting or early:
            ordered = builders.order_glue(wanted, len(waiting) > 1, early)
            spawn(self._nursery, self._await_glue, group.split_off(waiting), waiting, ordered)
        return ready

    def _context(self, group: JobGroup, job: m.NewProgram, outcome: Any) -> LinkContext | None:
        """Check a build against its job. Answer at once if that asks for nothing to be loaded."""
        if not job.imports:
            compiled = compiled_from(outcome, job.spec)
            exports.of(compiled.interface, job.spec.signatures)  # it may raise
            group.answer(job.reply_to, compiled)
            return None
        context = LinkContext(self._pipeline.check(outcome, job.spec), job.spec, job.imports)
        job.reply_to.tell(name=context.name)
        return context

    async def _await_glue(self, group: JobGroup, contexts: _Contexts, ordered: PendingGlue) -> None:
        """If glue for several jobs fails, each orders its own, so only the one at fault fails."""
        with contextlib.closing(ordered), group:
            has_glue = True
            try:
                if group or not contexts:
                    await ordered.install(self._builders.memory)
            except Exception:
                if len(contexts) == 1:
                    raise
                has_glue = False
            await trio.lowlevel.checkpoint_if_cancelled()
            await self._load(group, contexts, has_glue)

    async def _load(self, group: JobGroup, contexts: _Contexts, has_glue: bool = True) -> None:
        for request in list(group):
            if not (has_glue and self._pipeline.needs_only_memory(contexts[request])):
                alone = group.split_off([request])
                spawn(self._nursery, self._load_alone, alone, request, contexts.pop(request))
        while requests := list(group)[:_LOADS_AT_ONCE]:
            await self._load_batch(group, {each: contexts.pop(each) for each in requests})

    async def _load_batch(self, group: JobGroup, contexts: _Contexts) -> None:
        results = await self._builders.memory.load(list(contexts.values()))
        for request, loaded in zip(contexts, results, strict=True):
            try:
                if isinstance(loaded, JitError):
                    group.answer(request, loaded)
                elif request in group:
                    group.answer(request, Module(self._create(loaded)))
            except Exception as error:
                group.answer(request, as_failure(error))

    async def _load_alone(self, group: JobGroup, request: ReplyTo, context: LinkContext) -> None:
        with group:
            if request in group:
                async with self._pipeline.loading(context) as loaded:
                    await group.commit()
                    module = self._create(loaded)
                    hold = context.joins and await self._modules.join(
                        module, context.joins, context
                    )
                group.answer(request, Module(hold or module))

    def _create(self, loaded: Loaded) -> ModuleState:
        module = self._modules.create(loaded.context)
        self._modules.start(module, loaded)
        if loaded.context.spec.opt == "tiered":
            self._tiering.reset(module, is_tiered=True)
        return module
