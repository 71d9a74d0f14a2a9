"""What a compiler actor owns, and the steps that all of its jobs are made of."""

import contextlib
from collections.abc import AsyncIterator

import trio

from .. import _wire
from .._blueprint import Blueprint, check_runs_here
from .._calls import glue, native_types
from .._errors import JitError
from .._lifetime import Imports, ModuleState
from .._link.image import Image
from .._plan import Plan
from .mailbox import Mailbox
from .memory_manager import Loaded, MemoryManager
from .module_set import ModuleSet
from .protocol import Outcome, WorkerFree
from .replies import ReplyTo
from .tasks import in_own_thread
from .worker import Abandoned, Worker


class Workshop:
    """Only the tasks of one compiler actor ever see it."""

    def __init__(
        self,
        number: int,
        settings: _wire.WorkerSettings,
        module_set: ModuleSet,
        memory_manager: MemoryManager,
        dispatcher: Mailbox,
        nursery: trio.Nursery,
    ) -> None:
        self.number = number
        self.worker = Worker(settings, nursery)  # the LLVM context is in its process
        # Background builds have a process to themselves, so that no caller ever waits behind one.
        self.background_worker = Worker(settings._replace(background=True), nursery)
        self.module_set = module_set
        self.memory_manager = memory_manager
        self.dispatcher = dispatcher
        self.nursery = nursery
        self.target: _wire.Target
        self.building: set[ReplyTo] = set()  # who waits for the worker's present order
        self._constructing: dict[ReplyTo, trio.CancelScope] = {}
        self.tiering: int | None = None  # the key of the module in the background worker

    @contextlib.asynccontextmanager
    async def worker_stage(self, reply_to: ReplyTo) -> AsyncIterator[None]:
        """The part of a job that may use the worker. The dispatcher hears when it is over."""
        try:
            if not reply_to.wanted:
                raise Abandoned
            self.building = {reply_to}
            yield
        finally:
            self.building = set()
            self.dispatcher.tell(WorkerFree(self.number))

    def stop_background(self, key: int) -> None:
        if self.tiering == key:
            self.background_worker.hurry()

    def blueprint(
        self,
        outcome: Outcome | None,
        plan: Plan,
        imports: Imports,
        module: ModuleState | None = None,
        later: bool = False,
    ) -> Blueprint:
        if outcome is None:
            raise Abandoned
        if isinstance(outcome, _wire.Failure):
            raise outcome.error(plan.labels)
        check_runs_here(outcome, self.target)
        program = module.current().program if module and later else None
        return Blueprint(outcome, plan, imports, module, program)

    async def fetch_glue(self, worker: Worker, blueprints: list[Blueprint]) -> None:
        keys = glue.missing(set().union(*[each.glue_keys() for each in blueprints]))
        helpers = list({name for each in blueprints for name in each.missing_helpers()})
        if keys or helpers:
            names, image = await worker.ask(_wire.GLUE, native_types.OFFSETS, keys, helpers)
            glue.install(keys, names, Image._make(image))

    async def load(self, blueprint: Blueprint) -> Loaded:
        [loaded] = await self.memory_manager.load([blueprint])
        if isinstance(loaded, JitError):
            raise loaded
        return loaded

    def start(self, module: ModuleState, blueprint: Blueprint, loaded: Loaded) -> None:
        """Put a new program under a module's handles."""
        plan = blueprint.plan
        if retired := module.start(loaded.program, plan.first_level, blueprint.exports):
            self.memory_manager.retire(retired)
        if plan.opt == "tiered":
            module.want_tier_up()
        for imported in blueprint.imports.modules:
            imported.note_use()

    async def construct(self, loaded: Loaded, reply_to: ReplyTo) -> None:
        """Run the constructors. If the job is withdrawn, leave them to finish by themselves."""
        if loaded.construct and reply_to.wanted:
            # The thread takes its copy out, so the program can go before the thread has wound down.
            pending = [loaded.construct]
            with trio.CancelScope() as self._constructing[reply_to]:
                await in_own_thread(lambda: pending.pop()(), abandon_on_cancel=True)
            del self._constructing[reply_to]

    def withdraw(self, reply_to: ReplyTo) -> None:
        if reply_to in self.building:
            self.worker.hurry()
        elif reply_to in self._constructing:
            self._constructing[reply_to].cancel()
