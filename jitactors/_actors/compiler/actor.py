"""The compiler's message loop, and its jobs. Each job is a task, so the loop never waits for LLVM.

Between a swap and its reply there is no await. So one that fails or is cancelled changed nothing.
"""

import contextlib
from concurrent.futures import Executor
from typing import cast

import attrs
import trio

from ..._errors import CompileTimeout, JitError
from ..._platform import supervision
from ..._protocol import orders
from ..._protocol.orders import WorkerSettings
from ..._protocol.tenants import Account
from ..._runtime.handles import Module
from ..._runtime.lifetime.lifetimes import Membership, ModuleState, Owner
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.linking.program_loader import Loaded
from ..._runtime.loading import exports
from .. import messages as m
from ..mailbox import Inbox, Mailbox, ReplyTo
from ..remote.transport import Transport
from ..tasks import as_failure, spawn
from ..ticket import Ticket
from .building import Building, outcome_of
from .module_set import ModuleSet
from .open_requests import JobGroup, OpenRequests
from .pipeline import Pipeline, compiled_from
from .swaps import Swaps
from .tiering import Tiering
from .work import Builders, PendingGlue
from .workers import Workers

# Loads, and the callers that they wake, run this many at a time, so that timers stay punctual.
_LOADS_AT_ONCE = 8

_Outcomes = dict[ReplyTo, m.Outcome | None]


class Compiler:
    """The actor that owns some modules, a memory manager, and the LLVM contexts of its workers."""

    def __init__(
        self,
        inbox: Inbox,
        owner: Owner,
        builders: Builders,
        settings: WorkerSettings,
        executor: Executor | None,
        registrar: Mailbox,
        nursery: trio.Nursery,
    ) -> None:
        self._inbox = inbox
        self._number = owner.compiler
        self._dispatcher = dispatcher = builders.dispatcher
        self._builders = builders
        self._memory = memory = builders.memory
        self._nursery = nursery
        self._workers = Workers(settings, nursery)
        self._transport = Transport(executor, settings, inbox.mailbox, nursery)
        # Who waits for each worker.
        self._building: list[JobGroup | None] = [None] * len(self._workers.all)
        self._requests = OpenRequests()
        self._modules = ModuleSet(owner, inbox.mailbox, dispatcher, registrar)
        self._pipeline, self._background = (
            Pipeline(each, registrar, memory, bool(settings.cache_dir))
            for each in (builders, attrs.evolve(builders, worker=m.BACKGROUND))
        )
        self._tiering = Tiering(self._number, self._modules, self._background, self._workers.tally)
        self._swaps = Swaps(self._modules, self._pipeline, memory, self._tiering)

    def start_worker(self, launched: list[supervision.Child]) -> None:
        self._workers.all[m.FOREGROUND].start_early(launched)

    async def run(self) -> None:
        await self._inbox.serve(self._handle)

    def _handle(self, message: object) -> None:
        match message:
            case Membership():
                self._tiering.stop(message.id)
                self._modules.forget(message.id)
            case m.Assign([job]) if job.outcome is None and job.unit.is_large:
                spawn(self._nursery, self._large_program, self._requests.open([job]), job.reply_to)
            case m.Assign(jobs, worker):
                self._start_new_programs(jobs, worker)
            case m.Work(worker=worker):
                self._building[worker] = self._requests.open([message])
                spawn(
                    self._nursery, self._work, message, self._workers.begin(worker, message.order)
                )
            case m.ModuleJob() | m.InspectUnit() | m.RemoteWork():
                spawn(
                    self._nursery, self._carry_out, self._requests.open([message]), message.reply_to
                )
            case m.Cancel(request):
                self._cancel(request)
            case m.Used(module):
                self._tiering.note_use(module)
            case m.CountCalls(reply_to, account):
                reply_to.give(self._tiering.most_calls(account))
            case m.TierUp(reply_to, account):
                spawn(self._nursery, self._tiering.take_turn, reply_to, account)
            case m.MemberRetired(module, reference):
                self._modules.release_imports(module)
                if program := reference():
                    self._memory.retire(program)
            case m.Unload(reply_to, modules):
                reply_to.give([each for each in modules if self._swaps.unload(each)])
            case m.RenewLeases(reply_to, modules):
                self._modules.renew_leases(modules)
                reply_to.give(None)
            case m.Report(reply_to, account):
                spawn(self._nursery, self._report, reply_to, account)
            case m.ListModules(reply_to):
                reply_to.give(self._modules.names())
            case m.Start(reply_to, worker):
                spawn(self._nursery, self._report_target, reply_to, worker)

    def _cancel(self, request: ReplyTo) -> None:
        group = self._requests.cancel(request)
        for worker, waiting in zip(self._workers.all, self._building, strict=True):
            if waiting is group and group is not None and not group:
                worker.hurry()

    # As a builder, for any owner

    async def _work(self, work: m.Work, order: orders.Order) -> None:
        payers, returned = [(work.tenant, work.request, 1)], list[m.Work]()
        try:
            outcome: object = await self._workers.finish(work.worker, order, payers, work.is_shared)
        except Exception as error:
            outcome = as_failure(error)
        is_wanted = self._building[work.worker]
        if work.worker == m.SPARE and isinstance(outcome, CompileTimeout) and is_wanted:
            self._requests.take(work.reply_to)
            returned.append(attrs.evolve(work, worker=m.FOREGROUND, is_slow=True))
        self._requests.answer(work.reply_to, outcome)
        self._building[work.worker] = None
        self._report_free(work.worker, tuple(returned))

    def _report_free(self, worker: int, returned: tuple[m.NewProgram | m.Work, ...] = ()) -> None:
        seconds = self._workers.latest.pop(worker, 0.0)
        self._dispatcher.send(m.WorkerFree(self._number, worker, returned, seconds))

    # New programs, which its own worker builds, several at a time

    def _start_new_programs(self, jobs: tuple[m.NewProgram, ...], worker: int) -> None:
        """Set the worker going at once, and leave the rest to a task."""
        unbuilt = [job for job in jobs if job.outcome is None]
        order = (orders.BUILD, *[tuple(job.unit) for job in unbuilt])
        group = self._requests.open(jobs)
        if unbuilt:
            self._building[worker] = group
            order = self._workers.begin(
                worker, orders.within(jobs[0].tenant.compile_timeout, order)
            )
        costs = {job.reply_to: job.cost + 1 for job in unbuilt}
        spawn(self._nursery, self._new_programs, group, costs, order, worker)

    async def _new_programs(
        self, group: JobGroup, unbuilt: dict[Ticket, int], order: orders.Order, worker: int
    ) -> None:
        core = self._order_early(group)
        built = await self._build(unbuilt, order, worker)
        outcomes: _Outcomes = dict(zip(unbuilt, built, strict=True))
        self._building[worker] = None
        retried = [each for each in unbuilt if outcomes[each] is None and each in group]
        is_slow = len(unbuilt) == 1  # which only the spare gives back
        returned = tuple(
            [attrs.evolve(self._requests.take(e), alone=True, is_slow=is_slow) for e in retried]
        )
        for request in retried:
            del outcomes[request]
        with self._requests.serving(group):
            try:
                contexts = self._check_new(group, outcomes)
                self._set_aside(contexts, core)  # first, so that glue goes before the next batch
            finally:
                self._dispatcher.send(m.Built(tuple(outcomes.items())))
                self._report_free(worker, returned)
                del built, outcomes, returned
            await self._load_new(group, contexts)

    def _order_early(self, group: JobGroup) -> PendingGlue:
        for job in group.values():
            if job.imports:
                known = job.spec.glue if len(group) == 1 else ()
                return self._builders.order_early(known, job.reply_to)
        return PendingGlue()

    async def _build(
        self, costs: dict[Ticket, int], order: orders.Order, worker: int
    ) -> list[m.Outcome | None]:
        """Return each unit's outcome, or None for one that must be tried again, alone."""
        if (count := len(costs)) == 0:
            return []
        try:
            payers = [(each.tenant, each, cost) for each, cost in costs.items()]
            results = await self._workers.finish(worker, order, payers, is_shared=count > 1)
            return [e and outcome_of(e, r) for e, r in zip(results, costs, strict=True)]
        except m.Withdrawn:
            return [None] * count
        except Exception as error:
            failure, was_hurried = as_failure(error), worker == m.SPARE
            is_final = count == 1 and not (was_hurried and isinstance(error, CompileTimeout))
            return [failure] if is_final else [None] * count

    def _check_new(self, group: JobGroup, outcomes: _Outcomes) -> dict[ReplyTo, LinkContext]:
        """Answer the jobs that need no memory, and return the rest."""
        contexts = {}
        for request, job in list(group.items()):
            outcome: m.Outcome = job.outcome or outcomes[request]  # type: ignore[assignment]
            try:
                if job.outcome:
                    job.reply_to.tell(route=job.route)
                if job.imports:
                    compiled = self._pipeline.check(outcome, job.spec)
                    contexts[request] = LinkContext(compiled, job.spec, job.imports)
                    job.reply_to.tell(name=contexts[request].name)
                else:
                    compiled = compiled_from(outcome, job.spec)
                    exports.of(compiled.interface, job.spec.signatures)  # it may raise
                    self._requests.answer(request, compiled)
            except Exception as error:
                self._requests.answer(request, as_failure(error))
        return contexts

    def _set_aside(self, contexts: dict[ReplyTo, LinkContext], core: PendingGlue) -> None:
        """Give other tasks the loads that wait for a namespace or for glue, and leave the rest."""
        waiting, wanted = {}, set()
        for request, context in list(contexts.items()):
            try:
                if context.spaces:
                    self._start_alone(request, contexts.pop(request))
                elif lacking := context.lacking_glue():
                    waiting[request] = contexts.pop(request)
                    wanted |= lacking
            except Exception as error:
                contexts.pop(request, None)
                self._requests.answer(request, as_failure(error))
        if waiting or core:
            payer = cast(Ticket | None, next(iter(waiting), None))
            builders = self._builders.serving(payer.tenant, payer) if payer else self._builders
            glue = builders.order_glue(wanted, len(waiting) > 1, core)
            spawn(
                self._nursery,
                self._load_with_glue,
                self._requests.split_off(waiting),
                waiting,
                glue,
            )

    async def _load_with_glue(
        self, group: JobGroup, contexts: dict[ReplyTo, LinkContext], glue: PendingGlue
    ) -> None:
        """If glue for several jobs fails, each orders its own, so only the one at fault fails."""
        with contextlib.closing(glue), self._requests.serving(group):
            try:
                if group or not contexts:
                    await glue.install(self._memory)
            except Exception:
                if len(contexts) == 1:
                    raise
                for request in list(group):
                    self._start_alone(request, contexts[request])
            await self._load_new(group, contexts)

    async def _load_new(self, group: JobGroup, contexts: dict[ReplyTo, LinkContext]) -> None:
        while requests := [each for each in contexts if each in group][:_LOADS_AT_ONCE]:
            await self._load_some(group, {each: contexts.pop(each) for each in requests})

    async def _load_some(self, group: JobGroup, contexts: dict[ReplyTo, LinkContext]) -> None:
        results = await self._memory.load(list(contexts.values()))
        for request, loaded in zip(contexts, results, strict=True):
            if request not in group:
                continue
            if isinstance(loaded, JitError):
                self._requests.answer(request, loaded)
            elif not self._pipeline.needs_starting(loaded):
                self._publish(request, loaded)
            elif not (group.scope and group.scope.cancel_called):
                spawn(
                    self._nursery, self._initialise_new, self._requests.split_off([request]), loaded
                )

    async def _initialise_new(self, group: JobGroup, loaded: Loaded) -> None:
        with self._requests.serving(group):
            for request in list(group):
                await self._pipeline.start(loaded)
                self._publish(request, loaded)

    def _start_alone(self, request: ReplyTo, context: LinkContext) -> None:
        spawn(self._nursery, self._serve_alone, self._requests.split_off([request]), context)

    async def _serve_alone(self, group: JobGroup, context: LinkContext) -> None:
        with self._requests.serving(group):
            for request in list(group):
                await self._load_alone(group, request, context)

    async def _load_alone(self, group: JobGroup, request: ReplyTo, context: LinkContext) -> None:
        async with self._pipeline.loading(context) as loaded:
            await group.commit()
            module = self._create(loaded)
            hold = context.joins and await self._modules.join(module, context.joins, context)
        self._requests.answer(request, Module(hold or module))

    async def _large_program(self, group: JobGroup, request: ReplyTo) -> None:
        """Build a large unit in steps, which go to whichever workers are free, and load it."""
        outcomes: _Outcomes = {request: None}
        self._report_free(m.FOREGROUND)
        with self._requests.serving(group):
            try:
                if job := group.get(request):
                    spec = job.spec if job.imports else None
                    building = Building(
                        self._builders.serving(job.tenant, job.reply_to), job.unit, spec
                    )
                    outcomes[request] = await building.run(is_urgent=True)
            except Exception as error:  # which identical requests share
                outcomes[request] = as_failure(error)
            finally:
                self._dispatcher.send(m.Built(tuple(outcomes.items())))
            for context in self._check_new(group, outcomes).values():
                await self._load_alone(group, request, context)

    def _publish(self, request: ReplyTo, loaded: Loaded) -> None:
        try:
            self._requests.answer(request, Module(self._create(loaded)))
        except Exception as error:
            self._requests.answer(request, as_failure(error))

    def _create(self, loaded: Loaded) -> ModuleState:
        module = self._modules.create(loaded.context)
        self._modules.start(module, loaded)
        if loaded.context.spec.opt == "tiered":
            self._tiering.reset(module, is_tiered=True)
        return module

    # Jobs that have a task each

    async def _carry_out(self, group: JobGroup, request: ReplyTo) -> None:
        with self._requests.serving(group):
            if job := group.get(request):
                result = await self._result_of(job)
                if isinstance(job, m.Replace) and job.module.is_anchored:
                    self._requests.take(request)
                    self._dispatcher.send(m.Replaced(request, job.module.membership.id))
                    return
                self._requests.answer(request, result)
        self._dispatcher.send(m.Finished(request))

    async def _result_of(self, job: m.ModuleJob | m.InspectUnit | m.RemoteWork) -> object:
        match job:
            case m.RemoteWork():
                result = await self._transport.carry_out(job.order, job.cost, self._pipeline.target)
                self._workers.tally.add(job.tenant.account, "remote", result is not None)
                return [result]
            case m.InspectUnit():
                return await self._inspect(job.unit, job.reply_to)
            case m.Replace():
                await self._swaps.replace(job)
            case m.Reoptimize():
                await self._swaps.reoptimize(job)
            case _:
                return await self._inspect(self._running_unit(job.module), job.reply_to)
        return None

    def _running_unit(self, module: ModuleState) -> orders.CompileUnit:
        unit = self._modules[module].first_build(module.imports.surroundings)
        return unit if module.level is None else unit._replace(opt=module.level)

    async def _inspect(self, unit: orders.CompileUnit, request: Ticket) -> object:
        builders = self._builders.serving(request.tenant, request)
        return await Building(builders, unit._replace(tiered=False)).inspect()

    # Reports, and the end

    async def _report_target(self, request: ReplyTo, worker: int) -> None:
        try:
            self._pipeline.target = self._background.target = await self._workers.all[
                worker
            ].target()
            request.give(self._pipeline.target)
        except Exception as error:
            request.give(as_failure(error))

    async def _report(self, request: ReplyTo, account: Account | None) -> None:
        for worker in self._workers.all:
            await worker.wait_if_hurried()
        statistics = self._workers.statistics(account, self._modules.count(account))
        request.give((statistics, self._workers.tally.of(account)["remote"]))

    async def close(self) -> None:
        """Call this once the actor's tasks have ended."""
        self._requests, self._building = OpenRequests(), []  # jobs hold handles
        self._modules.clear()
        for worker in self._workers.all:
            await worker.close()
        await self._transport.close()

    def disown(self) -> None:
        for worker in self._workers.all:
            worker.disown()
