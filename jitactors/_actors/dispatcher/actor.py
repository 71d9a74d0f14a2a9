"""The dispatcher's message loop, and the few jobs that span several compilers."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

import attrs
import trio

from ..._protocol.tenants import Account
from ..._runtime import doorbell
from ..._runtime.lifetime.lifetimes import ModuleId
from .. import messages as m
from ..destructors import wait_for_destructors
from ..mailbox import CHUNK, Inbox, Mailbox, ReplyTo, wait_for_thread
from ..records import Statistics, statistics
from ..tasks import as_failure, sleep_in_real_time, spawn
from .import_graph import ImportGraph
from .pool import WorkerPool
from .states import RequestStates, State
from .tier_turns import TierTurns
from .turns import Turns
from .waits import Waits

_ROUNDS_OF_RETIREMENT = 8
_BEFORE_ANOTHER_SPARE = 5.0  # seconds, after one could not start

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
        self._waits = Waits()
        self._foreground = WorkerPool(len(compilers))
        self._background = WorkerPool(len(compilers), m.BACKGROUND)
        self._is_starting_a_spare = self._will_look_again = False
        self._tiers = TierTurns(compilers, nursery)
        self._reports: dict[ReplyTo, trio.CancelScope] = {}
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
                self._states.move(message.reply_to, State.QUEUED)
                self._waits.begin(message.reply_to, message.reply_to)
                self._foreground.backlog.add(message)
            case m.Built(outcomes):
                for leader, outcome in outcomes:
                    self._foreground.backlog.settle(leader, outcome)
            case m.WorkerFree():
                self._release(message)
            case m.Work():
                self._queue(message)
            case m.RemoteWork():
                self._compilers[0].send(message)  # which has the executor
            case m.TakeTurn(reply_to, modules):
                self._states.move(reply_to, State.ADMITTING)
                self._turns.join(reply_to, modules)
            case m.ModuleJob() | m.FreeCode():
                self._states.move(message.reply_to, State.BLOCKED)
                self._states.blocked[message.reply_to] = message
                self._waits.begin(message.reply_to, message.reply_to)
                self._start_if_due(message.reply_to)
            case m.InspectUnit():
                self._states.move(message.reply_to, State.ASSIGNED)
                self._compilers[message.compiler].send(message)
            case m.Finished(request):
                self._finish(request)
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
            case m.Survey(reply_to, subject, account):
                self._start_report(reply_to, self._survey, subject, account)
            case m.AwaitIdle(reply_to):
                self._start_report(reply_to, self._until_idle)

    # Workers

    def _queue(self, work: m.Work) -> None:
        self._states.move(work.reply_to, State.QUEUED)
        if work.request and work.is_first:
            self._waits.begin(work.reply_to, work.request)
        if work.worker == m.BACKGROUND:
            self._background.backlog.add(work, work.cost == m.URGENT)
        else:
            self._foreground.backlog.add(work, work.cost == m.URGENT)
            self._foreground.prefer(work.owner)

    def _assign(self) -> None:
        for (compiler, worker), jobs in (*self._foreground.assign(), *self._background.assign()):
            for job in jobs:
                self._states.move(job.reply_to, State.ASSIGNED)
                self._waits.end(job.reply_to)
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
            await trio.sleep(_BEFORE_ANOTHER_SPARE)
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
                self._states.move(job.reply_to, State.QUEUED)
                if isinstance(job, m.NewProgram):
                    self._waits.begin(job.reply_to, job.reply_to)
                pool.backlog.add(job, urgent=True)
        for request in requests:
            self._states.forget(request)

    # Each module's order

    def _start_if_due(self, request: ReplyTo) -> None:
        if self._states[request] is State.BLOCKED and self._turns.has_turn(request):
            job = self._states.blocked.pop(request)
            self._waits.end(request)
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
                self._waits.end(request)
                self._finish(request)
                request.give(m.Withdrawn())
            case State.REPORTING:
                self._reports[request].cancel()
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
        """Until an importer's lease is renewed it keeps more than it needs, which is safe."""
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

    def _start_report(
        self, request: ReplyTo, make: Callable[..., Awaitable[Any]], *args: Any
    ) -> None:
        self._states.move(request, State.REPORTING)
        self._reports[request] = trio.CancelScope()
        spawn(self._nursery, self._report, request, make, *args)

    async def _report(
        self, request: ReplyTo, make: Callable[..., Awaitable[Any]], *args: Any
    ) -> None:
        outcome: Any = m.Withdrawn()
        with self._reports[request]:
            try:
                outcome = await make(*args)
            except Exception as error:
                outcome = as_failure(error)
        del self._reports[request]
        self._states.forget(request)
        request.give(outcome)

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
        own = *self._waits.figures(account), running
        return statistics(memory, compilers, sum(remote_builds), *own)

    async def _survey(self, subject: int | str, account: Account | None) -> object:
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
