"""The dispatcher's message loop, and the few jobs that span several compilers."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any, cast

import attrs
import trio

from ..._protocol.tenants import Account
from ..._runtime import doorbell
from ..._runtime.lifetime.lifetimes import ModuleId
from .. import messages as m
from ..destructors import wait_for_destructors
from ..jobs import JobGroup
from ..mailbox import CHUNK, Inbox, Mailbox, ReplyTo, wait_for_thread
from ..records import Statistics, statistics
from ..tasks import as_failure, sleep_in_real_time, spawn
from . import tuning
from .import_graph import ImportGraph
from .pool import WorkerPool
from .states import RequestStates, State, Turns
from .tier_turns import TierTurns

_ROUNDS_OF_RETIREMENT = 8

_log = logging.getLogger("jitactors")


class Dispatcher:
    """Orders requests. It gives work only to an idle worker, so none waits behind a hang."""

    def __init__(
        self,
        inbox: Inbox,
        compilers: Sequence[Mailbox],
        allocator: Mailbox,
        registrar: Mailbox,
        jit: object,
        nursery: trio.Nursery,
    ) -> None:
        self._inbox = inbox
        self._compilers = compilers
        self._allocator = allocator
        self._registrar = registrar
        self._has_namespaces = False
        self._jit = jit
        self._nursery = nursery
        self._states = RequestStates()
        self._turns = Turns()
        self._foreground = WorkerPool(len(compilers))
        self._background = WorkerPool(len(compilers), m.BACKGROUND)
        self._is_starting_a_spare = self._will_look_again = False
        self._tiers = TierTurns(compilers, nursery)
        self._reports: dict[ReplyTo, JobGroup] = {}
        self._imports = ImportGraph()
        # The leases of these and their importers need renewing. A replacement may wait for that.
        self._stale: dict[ModuleId, ReplyTo | None] = {}
        self._renewed = trio.Event()
        self._renewed.set()
        self._retiring = trio.Lock()

    async def run(self) -> None:
        try:
            await self._inbox.serve(self._handle, then=self._assign)
        finally:  # jobs hold handles
            self._states, self._foreground = RequestStates(), WorkerPool(0)

    def _handle(self, message: object) -> None:
        match message:
            case m.NewProgram():
                self._queue(message, self._foreground)
            case m.Built(outcomes):
                for leader, outcome in outcomes:
                    self._foreground.backlog.settle(leader, outcome)
            case m.WorkerFree():
                self._release(message)
            case m.Work(worker=m.BACKGROUND):
                self._queue(message, self._background)
            case m.Work():
                self._queue(message, self._foreground)
                self._foreground.prefer(message.owner)
            case m.RemoteWork():
                self._compilers[0].send(message)  # which has the executor
            case m.TakeTurn(reply_to, modules):
                self._states.move(reply_to, State.ADMITTING)
                self._turns.join(reply_to, modules)
            case m.ModuleJob(request) | m.FreeCode(request):
                self._states.move(request, State.BLOCKED, waiter=request)
                self._states.blocked[request] = message
                self._start_if_due(request)
            case m.InspectUnit():
                self._states.move(message.reply_to, State.ASSIGNED)
                self._compilers[message.compiler].send(message)
            case m.Finished(request):
                self._finish(request)
            case m.Cancel(request) if request in self._reports:
                self._reports[request].withdraw(request)
            case m.Cancel():
                self._cancel(message)
            case m.WantsTierUp(compiler, tenant):
                self._tiers.add(compiler, tenant)
            case m.ClaimImports(reply_to, module, importer, imports):
                reply_to.give(self._imports.claim(module, importer, imports))
            case m.ReleaseImports(module):
                self._imports.release(module)
            case m.Linked(module, owner, imports):
                self._imports.set_imports(module, owner, imports)
                if imports and not self._renewed.is_set():
                    self._stale.setdefault(module)  # it may have linked against a stale lease
            case m.Replaced(reply_to, module):
                self._renew_above(module, reply_to)
            case m.NewNamespace():
                self._has_namespaces = True
                self._registrar.send(message)
            case m.Survey() | m.AwaitIdle():
                spawn(self._nursery, self._report, message, JobGroup(self._reports, [message]))

    # Workers

    def _queue(
        self, job: m.NewProgram | m.Work, pool: WorkerPool, has_waited: bool = False
    ) -> None:
        """Queue a job. The later steps of a large build do not count as its request's wait."""
        is_first = isinstance(job, m.NewProgram) or job.is_first
        self._states.move(job.reply_to, State.QUEUED, waiter=job.request if is_first else None)
        pool.backlog.add(job, urgent=has_waited or job.cost == m.URGENT)

    def _assign(self) -> None:
        for (compiler, worker), jobs in (*self._foreground.assign(), *self._background.assign()):
            for job in jobs:
                self._states.move(job.reply_to, State.ASSIGNED)
            if isinstance(work := jobs[0], m.Work):
                given = work if work.worker == worker else attrs.evolve(work, worker=worker)
                self._compilers[compiler].send(given)
            else:
                self._compilers[compiler].send(m.Assign(cast(Any, tuple(jobs)), worker))
        if self._foreground.backlog:
            self._look_after_cheap_jobs(self._foreground)

    def _look_after_cheap_jobs(self, pool: WorkerPool) -> None:
        if not (pool.has_spare or self._is_starting_a_spare) and pool.wants_a_spare():
            self._is_starting_a_spare = True
            spawn(self._nursery, self._start_spare)
        if not self._will_look_again and (seconds := pool.seconds_until_stuck) > 0:
            self._will_look_again = True
            spawn(self._nursery, self._look_again, seconds)

    async def _look_again(self, seconds: float) -> None:
        with contextlib.suppress(OSError):  # for want of a descriptor. Jobs then only wait longer
            await sleep_in_real_time(seconds)
            self._inbox.mailbox.send(None)
        self._will_look_again = False

    async def _start_spare(self) -> None:
        try:
            await self._compilers[0].ask(m.Start, m.SPARE)
            self._foreground.has_spare = True
        except Exception as error:
            _log.warning("cheap requests wait, for want of a spare worker: %s", str(error))
            await trio.sleep(tuning.BEFORE_ANOTHER_SPARE)
        self._is_starting_a_spare = False
        self._inbox.mailbox.send(None)

    def _release(self, free: m.WorkerFree) -> None:
        pool = self._background if free.worker == m.BACKGROUND else self._foreground
        requests = set(pool.release(free.compiler, free.worker, free.seconds))
        for job in free.returned:
            if free.worker == m.SPARE and free.seconds >= m.SPARE_TIME_LIMIT:
                pool.distrust(job.tenant)
            if self._states[job.reply_to] is State.CANCELLING:  # the two messages crossed
                job.reply_to.give(m.Withdrawn())
                pool.backlog.remove(job.reply_to)
            else:
                requests.remove(job.reply_to)
                self._queue(job, pool, has_waited=True)
        for request in requests:
            self._states.forget(request)

    # Each module's order

    def _start_if_due(self, request: ReplyTo) -> None:
        if self._states[request] is State.BLOCKED and self._turns.has_turn(request):
            job = self._states.blocked.pop(request)
            if isinstance(job, m.ModuleJob):
                self._states.move(request, State.ASSIGNED)
                self._compilers[job.compiler].send(job)
            else:
                self._states.move(request, State.COMMITTED)
                spawn(self._nursery, self._free_code, job)

    def _finish(self, request: ReplyTo) -> None:
        self._states.forget(request)
        for following in self._turns.leave(request):
            self._start_if_due(following)

    def _cancel(self, cancel: m.Cancel) -> None:
        request = cancel.request
        match self._states[request]:
            case State.ADMITTING | State.BLOCKED | State.QUEUED:
                self._foreground.backlog.remove(request)
                self._background.backlog.remove(request)
                self._finish(request)
                request.give(m.Withdrawn())
            case State.ASSIGNED | State.NEW as state:  # a new program may still be loading
                if state is State.ASSIGNED:
                    self._states.move(request, State.CANCELLING)
                for compiler in self._compilers:
                    compiler.send(cancel)

    async def _free_code(self, job: m.FreeCode) -> None:
        try:
            freed = set()
            for owner, modules in job.by_owner.items():
                for start in range(0, len(modules), CHUNK):
                    chunk = tuple(modules[start : start + CHUNK])
                    freed.update(await self._compilers[owner].ask(m.Unload, chunk))
            job.reply_to.give([handle for each, handle in job.modules.items() if each in freed])
        except Exception as error:
            job.reply_to.give(as_failure(error))
        self._inbox.mailbox.send(m.Finished(job.reply_to))

    # Leases

    def _renew_above(self, module: ModuleId, request: ReplyTo | None) -> None:
        self._stale[module] = request
        if self._renewed.is_set():
            self._renewed = trio.Event()
            spawn(self._nursery, self._renew)

    async def _renew(self) -> None:
        """Renew stale leases. Until then an importer keeps more than it needs, which is safe."""
        while self._stale:
            stale, self._stale = self._stale, {}
            try:
                for owner, modules in self._imports.renewals(stale):
                    await self._compilers[owner].ask(m.RenewLeases, modules)
            except Exception as error:
                as_failure(error)
            for request in filter(None, stale.values()):
                request.give(None)
                self._inbox.mailbox.send(m.Finished(request))
        self._renewed.set()

    # Reports

    async def _report(self, job: m.Survey | m.AwaitIdle, group: JobGroup) -> None:
        with group:
            if group:
                gathering = self._survey(job) if isinstance(job, m.Survey) else self._until_idle()
                group.answer(job.reply_to, await gathering)

    async def _await_destructors(self) -> bool:
        # A drop can retire a member, whose end can end a change of type, which retires another.
        async with self._retiring:  # the registrar tells only the first who asks
            for _ in range(_ROUNDS_OF_RETIREMENT * self._has_namespaces):
                if not await self._registrar.ask(m.Report):
                    break
                await trio.lowlevel.checkpoint()  # for the registrar's own messages
                await self._renewed.wait()
        return await wait_for_destructors(self._inbox.mailbox.ingress, self._jit)

    async def _gather(self, account: Account | None = None) -> Statistics:
        reports = [await each.ask(m.Report, account) for each in self._compilers]
        memory = await self._allocator.ask(m.Report, account)
        compilers, remote_builds = zip(*reports, strict=True)
        running = sum(account in (None, e.tenant.account) for e in self._foreground.requests())
        own = *self._states.waits(account), running
        return statistics(memory, compilers, sum(remote_builds), *own)

    async def _survey(self, job: m.Survey) -> object:
        subject, account = job.subject, job.account
        if subject == "names":
            return [name for each in self._compilers for name in await each.ask(m.ListModules)]
        await self._await_destructors()
        gathered = await self._gather(account)
        if subject == "allocator":
            return await self._allocator.ask(m.Report, account)
        return gathered.compilers[subject] if isinstance(subject, int) else gathered

    async def _until_idle(self) -> None:
        await wait_for_thread(self._inbox.mailbox.ingress, doorbell.after_earlier_rings)
        await self._gather()  # by its end, each compiler has said which of its modules are hot
        await self._tiers.until_idle()
        while not await self._await_destructors():
            pass
        await self._gather()
