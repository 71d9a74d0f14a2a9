"""The compiler actor. It alone owns its LLVM context (in a worker), module set and memory manager.

Each assignment is a task in three stages: build in the worker; tell the dispatcher that the worker
is free; then load and publish. Between the last check that a job is wanted and its reply there is
no await, so a job that fails or is cancelled has changed nothing.
"""

import contextlib
import logging
from collections.abc import AsyncIterator

import attrs
import trio

from .. import _artifact, _wire
from .._blueprint import Blueprint, check_runs_here, exports_of
from .._calls import glue, native_types
from .._errors import JitError
from .._handles import Module
from .._lifetime import Home, Imports, ModuleState
from .._link.image import Image
from .._plan import Plan
from .._records import CompilerStatistics, Inspection
from .._wire import Failure, Recipe
from . import protocol as p
from .mailbox import Mailbox, protected
from .memory_manager import Loaded, MemoryManager
from .module_set import ModuleSet
from .worker import Abandoned, Worker

_TOP_LEVEL = 3

_log = logging.getLogger("jitactors")


class Compiler:
    def __init__(
        self,
        home: Home,
        settings: _wire.WorkerSettings,
        dispatcher: Mailbox,
        memory_manager: MemoryManager,
        nursery: trio.Nursery,
    ) -> None:
        self.mailbox = Mailbox()
        self._number = home.compiler
        self._dispatcher = dispatcher
        self._nursery = nursery
        self._worker = Worker(settings, nursery)
        # Background builds have a process to themselves, so that no caller ever waits behind one.
        self._background_worker = Worker(settings._replace(background=True), nursery)
        self._module_set = ModuleSet(home, self.mailbox)
        self._memory_manager = memory_manager
        self._building: set[object] = set()  # the reply channels of the jobs in the worker
        self._tiering: int | None = None  # the key of the module in the background worker
        self._target: _wire.Target

    def launch(self) -> None:
        self._worker.start()

    async def wait_until_started(self) -> _wire.Target:
        self._target = await self._worker.target()
        return self._target

    async def run(self) -> None:
        await self.mailbox.serve(self._handle, then=lambda: None)

    def _handle(self, message: object) -> None:
        match message:
            case p.Forget(key):
                self._module_set.forget(key)
                self._stop_background(key)
            case p.Assign([p.ModuleJob() as job]):
                self._nursery.start_soon(protected, self._module_job, job)
            case p.Assign(jobs):
                self._nursery.start_soon(protected, self._new_programs, jobs)
            case p.Withdrawn(reply_to) if reply_to in self._building:
                self._worker.hurry()
            case p.Used():
                self._nursery.start_soon(protected, self._tier_up, message)
            case p.StopBackground(key):
                self._stop_background(key)
            case p.Report(reply):
                reply.send_nowait(self._statistics())
            case p.ListModules(names):
                names.send_nowait(self._module_set.names())

    def _statistics(self) -> CompilerStatistics:
        one, other = self._worker, self._background_worker
        return CompilerStatistics(
            pid=one.pid,
            modules=len(self._module_set),
            compiles=one.compiles + other.compiles,
            cache_hits=one.cache_hits + other.cache_hits,
            restarts=one.restarts + other.restarts,
            compile_seconds=one.seconds + other.seconds,
        )

    # Compile, Build and Load

    async def _new_programs(self, jobs: tuple[p.NewProgram, ...]) -> None:
        outcomes = await self._build_all(jobs)
        ready: dict[p.NewProgram, Blueprint] = {}
        for job, outcome in outcomes.items():
            try:
                if outcome and job.reply_to.wanted:
                    self._take_outcome(job, outcome, ready)
            except JitError as error:
                job.reply_to.fail(error)
        try:
            await self._fetch_glue(list(ready.values()))
        except JitError as error:
            while ready:
                ready.popitem()[0].reply_to.fail(Failure.of(error).error())
        await self._dispatcher.send(p.WorkerFree(self._number, tuple(outcomes.items())))
        if ready:
            results = await self._memory_manager.load(list(ready.values()))
            for (job, blueprint), loaded in zip(ready.items(), results, strict=True):
                if isinstance(loaded, JitError):
                    job.reply_to.fail(loaded)
                elif loaded.construct and job.reply_to.wanted:
                    arguments = job, blueprint, loaded
                    self._nursery.start_soon(protected, self._construct_and_publish, *arguments)
                else:
                    self._publish(job, blueprint, loaded)

    async def _build_all(
        self, jobs: tuple[p.NewProgram, ...]
    ) -> dict[p.NewProgram, p.Outcome | None]:
        outcomes = {job: job.outcome for job in jobs}
        if unbuilt := [job for job in jobs if job.outcome is None and job.reply_to.wanted]:
            self._building = {job.reply_to for job in unbuilt}
            built = await self._worker.build([job.recipe for job in unbuilt])
            self._building = set()
            outcomes.update(zip(unbuilt, built, strict=True))
        return outcomes

    def _take_outcome(
        self, job: p.NewProgram, outcome: p.Outcome, ready: dict[p.NewProgram, Blueprint]
    ) -> None:
        if isinstance(outcome, Failure):
            raise outcome.error(job.plan.labels)
        if job.imports is None:
            exports_of(outcome.interface.exports, job.plan.signatures)  # report a mismatch now
            job.reply_to.give(
                _artifact.make(job.plan, job.recipe.not_builtin, self._target, outcome)
            )
        else:
            check_runs_here(outcome, self._target)
            ready[job] = Blueprint(outcome, job.plan, job.imports)

    async def _construct_and_publish(
        self, job: p.NewProgram, blueprint: Blueprint, loaded: Loaded
    ) -> None:
        await _construct(loaded)
        self._publish(job, blueprint, loaded)

    def _publish(self, job: p.NewProgram, blueprint: Blueprint, loaded: Loaded) -> None:
        if job.reply_to.wanted:
            module = self._module_set.add(job.plan, blueprint.exports)
            self._start(module, blueprint, loaded)
            job.reply_to.give(Module(module))

    def _start(self, module: ModuleState, blueprint: Blueprint, loaded: Loaded) -> None:
        plan = blueprint.plan
        if retired := module.start(loaded.program, plan.first_level, blueprint.exports):
            self._memory_manager.retire(retired)
        if plan.opt == "tiered":
            module.want_tier_up()
        for imported in blueprint.imports.modules:
            imported.note_use()

    async def _fetch_glue(self, blueprints: list[Blueprint], worker: Worker | None = None) -> None:
        keys = glue.missing(set().union(*[each.glue_keys() for each in blueprints]))
        helpers = list({name for each in blueprints for name in each.missing_helpers()})
        if keys or helpers:
            order = _wire.GLUE, native_types.OFFSETS, keys, helpers
            names, image = await (worker or self._worker).ask(*order)
            glue.install(keys, names, Image._make(image))

    # Reoptimize, Replace and Inspect

    async def _module_job(self, job: p.ModuleJob) -> None:
        try:
            match job:
                case p.Rebuild():
                    await self._reoptimize(job)
                case p.Swap():
                    plan = self._module_set[job.module].changed(job.changes)
                    await self._restart(job, plan, job.imports or job.module.imports)
                case _:
                    await self._inspect(job)
        except JitError as error:
            job.reply_to.fail(error)
        except Abandoned:
            pass  # it was withdrawn
        await self._dispatcher.send(p.Finished(job.reply_to))

    @contextlib.asynccontextmanager
    async def _worker_stage(self, job: p.ModuleJob) -> AsyncIterator[None]:
        try:
            if not job.reply_to.wanted:
                raise Abandoned
            self._building = {job.reply_to}
            yield
        finally:
            self._building = set()
            await self._dispatcher.send(p.WorkerFree(self._number))

    async def _restart(self, job: p.ModuleJob, plan: Plan, imports: Imports) -> None:
        """Give the module a new program."""
        module = job.module
        async with self._worker_stage(job):
            module.check_imports(imports)
            blueprint = await self._design(self._worker, plan, imports, module)
        loaded = await self._load(blueprint)
        if job.reply_to.wanted:
            await _construct(loaded)
        if job.reply_to.wanted:
            self._start(module, blueprint, loaded)
            self._took_effect(job, plan)

    async def _reoptimize(self, job: p.Rebuild) -> None:
        module = job.module
        plan = attrs.evolve(self._module_set[module], opt=job.opt)
        if module.lease is None:
            return await self._restart(job, plan, module.imports)
        program, blueprint = module.lease.program, None
        async with self._worker_stage(job):
            if job.opt != "tiered" and not program.builds[job.opt]:
                blueprint = await self._design(self._worker, plan, module.imports, module, True)
        loaded = await self._load(blueprint) if blueprint else None
        if job.reply_to.wanted:
            if job.opt != "tiered":
                _switch(module, job.opt, loaded)
            elif module.level != _TOP_LEVEL:
                module.want_tier_up()
            self._took_effect(job, plan)
        return None

    def _took_effect(self, job: p.ModuleJob, plan: Plan) -> None:
        self._module_set[job.module] = plan
        self._stop_background(job.module.ticket.token)
        job.reply_to.give(None)

    async def _design(
        self, worker: Worker, plan: Plan, imports: Imports, module: ModuleState, later: bool = False
    ) -> Blueprint:
        [outcome] = await worker.build([plan.recipe(imports.not_builtin)._replace(later=later)])
        blueprint = self._blueprint(outcome, plan, imports, module, later)
        await self._fetch_glue([blueprint], worker)
        return blueprint

    def _blueprint(
        self,
        outcome: p.Outcome | None,
        plan: Plan,
        imports: Imports,
        module: ModuleState,
        later: bool,
    ) -> Blueprint:
        if outcome is None:
            raise Abandoned
        if isinstance(outcome, Failure):
            raise outcome.error(plan.labels)
        check_runs_here(outcome, self._target)
        program = module.current().program if later else None
        return Blueprint(outcome, plan, imports, module, program)

    async def _load(self, blueprint: Blueprint) -> Loaded:
        [loaded] = await self._memory_manager.load([blueprint])
        if isinstance(loaded, JitError):
            raise loaded
        return loaded

    async def _inspect(self, job: p.ModuleJob) -> None:
        module = job.module
        plan = self._module_set[module]
        level = plan.first_level if module.level is None else module.level
        async with self._worker_stage(job):
            recipe = Recipe(plan.sources, level, module.imports.not_builtin)
            job.reply_to.give(Inspection(*await self._worker.ask(_wire.INSPECT, *recipe)))

    # Tiering

    async def _tier_up(self, used: p.Used) -> None:
        self._tiering = used.key
        try:
            await self._build_in_background(used)
        except JitError as error:
            if module := used.module():
                _log.warning("module %r stays at O%s: %s", module.name, module.level, str(error))
            error.__traceback__ = None  # or it and its frames would keep each other
        except Abandoned:
            pass
        self._tiering = None
        await self._dispatcher.send(p.BackgroundFree(self._number))

    async def _build_in_background(self, used: p.Used) -> None:
        wish = (module := _still_tiering(used)).tiering
        plan = attrs.evolve(self._module_set[module], opt=_TOP_LEVEL)
        loaded = None
        if not module.current().program.builds[_TOP_LEVEL]:
            recipe = Recipe(plan.sources, _TOP_LEVEL, module.imports.not_builtin, later=True)
            del module  # it must be free to go while LLVM works
            [outcome] = await self._background_worker.build([recipe])
            module = _still_tiering(used, wish)
            blueprint = self._blueprint(outcome, plan, module.imports, module, later=True)
            await self._fetch_glue([blueprint], self._background_worker)
            loaded = await self._load(blueprint)
        _switch(_still_tiering(used, wish), _TOP_LEVEL, loaded)
        _log.info("module %r now runs at O%d", module.name, _TOP_LEVEL)

    def _stop_background(self, key: int) -> None:
        if self._tiering == key:
            self._background_worker.hurry()

    # The end

    async def close(self) -> None:
        self.mailbox.close()
        self.mailbox.discard_sent()
        self._module_set.clear()
        self._building = set()
        await self._worker.close()
        await self._background_worker.close()

    def disown(self) -> None:
        self.mailbox.close()
        self._worker.disown()
        self._background_worker.disown()


def _still_tiering(used: p.Used, wish: object = None) -> ModuleState:
    """The module, unless it has gone, or a swap has overtaken the wish to tier it up."""
    module = used.module()
    if module is None or module.tiering is None or wish not in (None, module.tiering):
        raise Abandoned
    return module


def _switch(module: ModuleState, level: int, loaded: Loaded | None) -> None:
    # A caller and the background may have built the same level. The second build is dropped.
    if loaded and not loaded.program.builds[level]:
        loaded.program.add(level, loaded.build)
    module.switch(level)


async def _construct(loaded: Loaded) -> None:
    if loaded.construct:
        # The thread takes the only copy, so the program can go before the thread has wound down.
        pending = [loaded.construct]
        await trio.to_thread.run_sync(
            lambda: pending.pop()(), abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
