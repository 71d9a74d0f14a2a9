"""The compiler's message loop. Each job is a task, so the loop never waits for LLVM.

Between a swap and its reply there is no await. So one that fails or is cancelled changed nothing.
"""

import contextlib
from concurrent.futures import Executor

import trio

from ..._errors import JitError
from ..._platform import supervision
from ..._protocol.orders import CompileUnit, WorkerSettings
from ..._protocol.tenants import Account, Tally
from ..._runtime.calls import glue
from ..._runtime.lifetime.lifetimes import Membership, Owner
from .. import messages as m
from ..jobs import JobGroup
from ..mailbox import Inbox, Mailbox, ReplyTo
from ..records import CompilerStatistics
from ..remote.transport import Transport
from ..tasks import spawn
from ..ticket import Ticket
from .building import Building
from .module_set import ModuleSet
from .new_programs import NewPrograms
from .pipeline import Pipeline
from .runner import JobRunner
from .swaps import Swaps
from .tiering import Tiering
from .work import Builders
from .worker import Worker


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
        self._builders = builders
        self._nursery = nursery
        self._groups: dict[ReplyTo, JobGroup] = {}  # of each job that it has yet to answer
        self._tally = tally = Tally()
        # Background builds have a process to themselves, so that no caller ever waits behind one.
        self._workers = [
            Worker(settings._replace(background=number == m.BACKGROUND), nursery)
            for number in (m.FOREGROUND, m.BACKGROUND, m.SPARE)
        ]
        self._runners = [
            JobRunner(worker, (owner.compiler, number), builders.dispatcher, tally)
            for number, worker in enumerate(self._workers)
        ]
        self._transport = Transport(executor, settings, inbox.mailbox, nursery)
        self._modules = modules = ModuleSet(owner, inbox.mailbox, builders.dispatcher, registrar)
        self._pipeline = pipeline = Pipeline(builders, registrar, bool(settings.cache_dir))
        self._tiering = Tiering(modules, pipeline, tally)
        self._swaps = Swaps(modules, pipeline, self._tiering)
        self._new_programs = NewPrograms(pipeline, modules, self._tiering, nursery)

    def start_worker(self, launched: list[supervision.Child]) -> None:
        self._workers[m.FOREGROUND].start_early(launched)

    async def run(self) -> None:
        mailbox = self._inbox.mailbox
        glue.makers[identity := object()] = lambda key: mailbox.post(m.MakeHotThunk(key))
        try:
            await self._inbox.serve(self._handle)
        finally:
            glue.makers.pop(identity, None)

    def _handle(self, message: object) -> None:
        match message:
            case Membership():
                self._tiering.stop(message.id)
                self._modules.forget(message.id)
            case m.Assign(jobs, worker):
                self._new_programs.start(JobGroup(self._groups, jobs), self._runners[worker])
            case m.Work(worker=worker):
                group = JobGroup(self._groups, [message])
                spawn(self._nursery, _do_work, message, group, self._runners[worker])
            case m.ModuleJob() | m.InspectUnit() | m.RemoteWork() | m.Report() | m.Start():
                group = JobGroup(self._groups, [message])
                spawn(self._nursery, self._carry_out, group, message.reply_to)
            case m.Cancel(request) if request in self._groups:
                self._withdraw(self._groups[request], request)
            case m.Used(module):
                self._tiering.note_use(module)
            case m.MakeHotThunk(key):
                spawn(self._nursery, self._make_hot_thunk, key)
            case m.CountCalls(reply_to, account):
                reply_to.give(self._tiering.most_calls(account))
            case m.TierUp(reply_to, account):
                spawn(self._nursery, self._tiering.take_turn, reply_to, account)
            case m.MemberRetired(module, reference):
                self._modules.release_imports(module)
                if program := reference():
                    self._builders.memory.retire(program)
            case m.Unload(reply_to, modules):
                reply_to.give([each for each in modules if self._swaps.unload(each)])
            case m.RenewLeases(reply_to, modules):
                self._modules.renew_leases(modules)
                reply_to.give(None)
            case m.ListModules(reply_to):
                reply_to.give(self._modules.names())

    def _withdraw(self, group: JobGroup, request: ReplyTo) -> None:
        group.withdraw(request)
        for runner in () if group else self._runners:
            runner.abandon(group)

    # Jobs that have a task each

    async def _carry_out(self, group: JobGroup, request: ReplyTo) -> None:
        with group:
            if job := group.get(request):
                result = await self._result_of(job)
                if isinstance(job, m.ReplaceProgram) and job.module.is_anchored:
                    group.take(request)
                    self._builders.dispatcher.send(m.Replaced(request, job.module.membership.id))
                    return
                group.answer(request, result)
        self._builders.dispatcher.send(m.Finished(request))

    async def _result_of(self, job: object) -> object:
        match job:
            case m.Start(_, worker):
                self._pipeline.target = await self._workers[worker].target()
                return self._pipeline.target
            case m.Report(_, account):
                return await self._report(account)
            case m.RemoteWork():
                result = await self._transport.carry_out(job, self._pipeline.target)
                self._tally.add(job.tenant.account, "remote", result is not None)
                return result
            case m.ReplaceProgram():
                await self._swaps.replace(job)
            case m.RebuildProgram():
                await self._swaps.reoptimize(job)
            case m.InspectUnit():
                return await self._inspect(job.unit, job.reply_to)
            case m.ModuleJob(request, _, module):
                unit = self._modules[module].first_build(module.imports.surroundings)
                running = unit if module.level is None else unit._replace(opt=module.level)
                return await self._inspect(running, request)
        return None

    async def _make_hot_thunk(self, key: str) -> None:
        with contextlib.suppress(JitError):  # the first thunk goes on working
            await self._builders.order_glue({key}).install(self._builders.memory)

    async def _inspect(self, unit: CompileUnit, request: Ticket) -> object:
        builders = self._builders.serving(request.tenant, request)
        return await Building(builders, unit._replace(tiered=False)).inspect()

    async def _report(self, account: Account | None) -> tuple[CompilerStatistics, int]:
        for worker in self._workers:
            await worker.wait_if_hurried()
        own = self._tally.of(account)
        statistics = CompilerStatistics(
            pid=self._workers[m.FOREGROUND].pid,
            modules=self._modules.count(account),
            compiles=own["compiles"],
            cache_hits=own["cache_hits"],
            restarts=own["restarts"] if account else sum(each.restarts for each in self._workers),
            compile_seconds=float(own["seconds"]),
            promoted_functions=own["promoted"],
        )
        return statistics, own["remote"]

    # The end

    async def close(self) -> None:
        """Call this once the actor's tasks have ended."""
        self._groups.clear()  # jobs hold handles
        self._runners.clear()
        self._modules.clear()
        for worker in self._workers:
            await worker.close()
        await self._transport.close()

    def disown(self) -> None:
        for worker in self._workers:
            worker.disown()


async def _do_work(work: m.Work, group: JobGroup, runner: JobRunner) -> None:
    if group:
        outcomes = await runner.run(work.order, group, [work.reply_to], work.is_shared)
        group.answer(work.reply_to, outcomes.get(work.reply_to))
    runner.release()
