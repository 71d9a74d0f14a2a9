"""The dispatcher: it orders the jobs, gives them to compilers, and gathers reports."""

from collections import deque
from collections.abc import Sequence

import attrs
import trio

from .._lifetime import ModuleState
from .._records import AllocatorStatistics, CompilerStatistics, Statistics
from .._startup import Pending
from . import protocol as p
from .backlog import Backlog
from .mailbox import CHUNK, Mailbox
from .replies import ReplyTo
from .tasks import spawn, wait_for_destructors
from .tier_queue import TierQueue
from .turns import OrderedJob, Turns


class Dispatcher:
    def __init__(
        self,
        mailbox: Mailbox,
        compilers: Sequence[Mailbox],
        allocator: Mailbox,
        destructors: Pending,
        nursery: trio.Nursery,
    ) -> None:
        self.mailbox = mailbox
        self._compilers = compilers
        self._allocator = allocator
        self._destructors = destructors
        self._nursery = nursery
        self._backlog = Backlog(len(compilers))
        self._turns = Turns()
        self._idle = deque(range(len(compilers)))
        self._assigned: dict[int, list[ReplyTo]] = {}  # for each busy compiler
        self._worker_free: dict[int, trio.Event] = {}
        self._tiers = TierQueue(len(compilers))
        self._awaiting_idle: list[ReplyTo] = []

    async def run(self) -> None:
        await self.mailbox.serve(self._handle, then=self._assign)

    def _handle(self, message: object) -> None:
        match message:
            case p.NewProgram() | p.ExamineArtifact():
                if message.reply_to.wanted:  # its withdrawal may have come first
                    self._backlog.add(message)
            case p.WorkerFree(compiler, outcomes):
                self._make_idle(compiler)
                for job, outcome in reversed(outcomes):
                    self._backlog.settle(job, outcome)
            case p.ModuleJob() | p.Unload():
                if message.reply_to.wanted and self._turns.join(message):
                    self._start(message)
            case p.Finished(reply_to):
                self._pass_turn(reply_to)
            case p.Withdrawn(reply_to):
                self._withdraw(reply_to)
            case p.Used():
                self._tiers.add(message)
            case p.BackgroundFree(compiler):
                self._tiers.finish(compiler)
            case p.Survey():
                spawn(self._nursery, self._survey, message)
            case p.AwaitIdle(reply_to):
                self._awaiting_idle.append(reply_to)

    def _make_idle(self, compiler: int) -> None:
        self._idle.appendleft(compiler)  # the warmest goes first
        del self._assigned[compiler]
        if compiler in self._worker_free:
            self._worker_free.pop(compiler).set()

    def _assign(self) -> None:
        for compiler in list(self._idle) if self._backlog else ():
            if jobs := self._backlog.take(compiler):
                self._idle.remove(compiler)
                self._assigned[compiler] = [job.reply_to for job in jobs]
                self._compilers[compiler].tell(p.Assign(tuple(jobs)))
        while used := self._tiers.take():
            self._compilers[used.compiler].tell(used)
        if self._awaiting_idle and self._tiers.is_idle:
            spawn(self._nursery, self._report_idle, self._awaiting_idle)
            self._awaiting_idle = []

    def _start(self, job: OrderedJob) -> None:
        if isinstance(job, p.Unload):
            spawn(self._nursery, self._unload, job)
        elif isinstance(job, p.Rebuild) and not job.needs_worker:
            self._compilers[job.compiler].tell(p.ChangeLevel(job))
        else:
            self._backlog.add(job)

    def _pass_turn(self, reply_to: ReplyTo) -> None:
        for job in self._turns.leave(reply_to):
            self._start(job)

    def _withdraw(self, reply_to: ReplyTo) -> None:
        if reply_to in self._awaiting_idle:
            self._awaiting_idle.remove(reply_to)
        elif self._backlog.remove(reply_to) or self._turns.is_waiting(reply_to):
            self._pass_turn(reply_to)
        else:
            for compiler in self._compilers:
                compiler.tell(p.Withdrawn(reply_to))

    async def _unload(self, job: p.Unload) -> None:
        """Done here, because the modules may belong to several compilers."""
        await self._let_withdrawn_jobs_leave()
        if job.reply_to.wanted:
            job.reply_to.is_irrevocable = True
            freed = []
            for number, (module, handle) in enumerate(job.modules.items(), 1):
                if self._free(module):
                    freed.append(handle)
                if number % CHUNK == 0:
                    await trio.lowlevel.checkpoint()
            job.reply_to.give(freed)
        self.mailbox.tell(p.Finished(job.reply_to))

    def _free(self, module: ModuleState) -> bool:
        compiler, was_tiering = module.home.compiler, module.tiering
        if (program := module.unload()) is None:
            return False
        self._allocator.post(p.Retire(program.blocks), wake=False)
        if was_tiering:
            self._compilers[compiler].post(p.StopBackground(module.ticket.token))
        return True

    async def _let_withdrawn_jobs_leave(self) -> None:
        """A cancelled job holds its modules until its worker has finished or been stopped."""
        for compiler, replies in list(self._assigned.items()):
            if self._assigned.get(compiler) is replies and not all(e.wanted for e in replies):
                await self._worker_free.setdefault(compiler, trio.Event()).wait()

    async def _gather(self) -> Statistics:
        await self._let_withdrawn_jobs_leave()
        await wait_for_destructors(self._destructors)
        compilers: list[CompilerStatistics] = [await each.ask(p.Report) for each in self._compilers]
        memory: AllocatorStatistics = await self._allocator.ask(p.Report)
        return Statistics(
            **attrs.asdict(memory),
            modules=sum(each.modules for each in compilers),
            compiles=sum(each.compiles for each in compilers),
            cache_hits=sum(each.cache_hits for each in compilers),
            restarts=sum(each.restarts for each in compilers),
            compile_seconds=sum(each.compile_seconds for each in compilers),
            queue_depth=len(self._backlog) + self._turns.waiting,
            compilers=tuple(compilers),
        )

    async def _survey(self, job: p.Survey) -> None:
        if job.subject == "names":
            job.reply_to.give(
                [name for each in self._compilers for name in await each.ask(p.ListModules)]
            )
            return
        statistics = await self._gather()
        if job.subject == "allocator":
            job.reply_to.give(await self._allocator.ask(p.Report))
        elif isinstance(job.subject, int):
            job.reply_to.give(statistics.compilers[job.subject])
        else:
            job.reply_to.give(statistics)

    async def _report_idle(self, waiting: list[ReplyTo]) -> None:
        await self._let_withdrawn_jobs_leave()
        while not await wait_for_destructors(self._destructors):
            if not any(each.wanted for each in waiting):
                return
        await self._gather()
        for reply_to in waiting:
            reply_to.give(None)

    def close(self) -> None:
        """Let go of the jobs, and so of the handles in them."""
        self.mailbox.close()
        self.mailbox.discard_sent()
        self._backlog, self._turns = Backlog(0), Turns()
