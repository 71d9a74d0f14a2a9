"""The dispatcher: it orders the jobs, gives them to compilers, and gathers reports."""

from collections import deque
from collections.abc import Sequence

import attrs
import trio

from .. import _startup
from .._lifetime import ModuleState
from .._records import AllocatorStatistics, CompilerStatistics, Statistics
from . import protocol as p
from .backlog import Backlog
from .mailbox import Mailbox
from .replies import ReplyTo
from .tasks import in_own_thread, spawn
from .turns import OrderedJob, Turns

# Statistics wait this long for destructors, so that one which hangs cannot hide the figures.
_DESTRUCTOR_PATIENCE = 0.5


class Dispatcher:
    def __init__(
        self,
        mailbox: Mailbox,
        compilers: Sequence[Mailbox],
        allocator: Mailbox,
        nursery: trio.Nursery,
    ) -> None:
        self.mailbox = mailbox
        self._compilers = compilers
        self._allocator = allocator
        self._nursery = nursery
        self._backlog = Backlog(len(compilers))
        self._turns = Turns()
        self._idle = deque(range(len(compilers)))
        self._used: dict[int, p.Used] = {}
        self._in_background: set[int] = set()  # compilers
        self._awaiting_idle: list[ReplyTo] = []

    async def run(self) -> None:
        await self.mailbox.serve(self._handle, then=self._assign)

    def _handle(self, message: object) -> None:
        match message:
            case p.NewProgram() | p.ExamineArtifact():
                if message.reply_to.wanted:  # its withdrawal may have come first
                    self._backlog.add(message)
            case p.WorkerFree(compiler, outcomes):
                self._idle.appendleft(compiler)  # the warmest goes first
                for job, outcome in reversed(outcomes):
                    self._backlog.settle(job, outcome)
            case p.ModuleJob() | p.Unload():
                if message.reply_to.wanted and self._turns.join(message):
                    self._start(message)
            case p.Finished(reply_to):
                self._pass_turn(reply_to)
            case p.Withdrawn(reply_to):
                self._withdraw(reply_to)
            case p.Used(key):
                self._used[key] = message
            case p.BackgroundFree(compiler):
                self._in_background.remove(compiler)
            case p.Survey():
                spawn(self._nursery, self._survey, message)
            case p.AwaitIdle(reply_to):
                self._awaiting_idle.append(reply_to)

    def _assign(self) -> None:
        for compiler in list(self._idle) if self._backlog else ():
            if jobs := self._backlog.take(compiler):
                self._idle.remove(compiler)
                self._compilers[compiler].tell(p.Assign(tuple(jobs)))
        # Where there are two cores, leave one to the callers.
        while self._used and len(self._in_background) < max(1, len(self._compilers) - 1):
            if not self._start_busiest():
                break
        if self._awaiting_idle and not (self._used or self._in_background):
            spawn(self._nursery, self._report_idle, self._awaiting_idle)
            self._awaiting_idle = []

    def _start_busiest(self) -> bool:
        busiest: tuple[int, int, int] | None = None
        for key, used in list(self._used.items()):
            if (module := used.module()) is None or module.tiering is None:
                del self._used[key]
            elif module.home.compiler not in self._in_background and (
                busiest is None or module.calls > busiest[0]
            ):
                busiest = module.calls, key, module.home.compiler
        if busiest:
            _, key, compiler = busiest
            self._in_background.add(compiler)
            self._compilers[compiler].tell(self._used.pop(key))
        return busiest is not None

    def _start(self, job: OrderedJob) -> None:
        if isinstance(job, p.Unload):
            spawn(self._nursery, self._unload, job)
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
        """Done here, and in one step, because the modules may belong to several compilers."""
        if job.reply_to.wanted:
            job.reply_to.give([handle for each, handle in job.modules.items() if self._free(each)])
        self.mailbox.tell(p.Finished(job.reply_to))

    def _free(self, module: ModuleState) -> bool:
        compiler, was_tiering = module.home.compiler, module.tiering
        if (program := module.unload()) is None:
            return False
        self._allocator.post(p.Retire(program.blocks), wake=False)
        if was_tiering and compiler in self._in_background:
            self._compilers[compiler].post(p.StopBackground(module.ticket.token))
        return True

    async def _gather(self, patience: float | None) -> Statistics:
        if _startup.destructors_pending():
            await in_own_thread(_startup.wait_for_destructors, patience, abandon_on_cancel=True)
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
        statistics = await self._gather(_DESTRUCTOR_PATIENCE)
        if job.subject == "allocator":
            job.reply_to.give(await self._allocator.ask(p.Report))
        elif isinstance(job.subject, int):
            job.reply_to.give(statistics.compilers[job.subject])
        else:
            job.reply_to.give(statistics)

    async def _report_idle(self, waiting: list[ReplyTo]) -> None:
        await self._gather(None)
        for reply_to in waiting:
            reply_to.give(None)

    def close(self) -> None:
        """Let go of the jobs, and so of the handles in them."""
        self.mailbox.close()
        self.mailbox.discard_sent()
        self._backlog, self._turns = Backlog(0), Turns()
