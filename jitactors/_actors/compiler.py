"""The compiler actor. It alone owns its LLVM context (in a worker), module set and memory manager.

Each assignment is a task of this actor, in three stages: build in the worker; tell the dispatcher
that the worker is free; then load and publish. So the mailbox is served while LLVM works.
"""

from typing import cast

import trio

from .. import _wire
from .._errors import JitError
from .._lifetime import Home
from .._records import CompilerStatistics, Inspection
from . import new_programs, swaps
from . import protocol as p
from .mailbox import Mailbox
from .memory_manager import MemoryManager
from .module_set import ModuleSet
from .tasks import spawn
from .worker import Abandoned
from .workshop import Workshop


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
        module_set = ModuleSet(home, self.mailbox)
        self._shop = Workshop(
            home.compiler, settings, module_set, memory_manager, dispatcher, nursery
        )
        self._workers = self._shop.worker, self._shop.background_worker

    def launch(self) -> None:
        self._shop.worker.start()

    async def wait_until_started(self) -> _wire.Target:
        self._shop.target = await self._shop.worker.target()
        return self._shop.target

    async def run(self) -> None:
        await self.mailbox.serve(self._handle)

    def _handle(self, message: object) -> None:
        shop = self._shop
        match message:
            case p.Forget(key):
                shop.module_set.forget(key)
                shop.stop_background(key)
            case p.Assign(jobs) if isinstance(jobs[0], p.NewProgram):
                new_programs.begin(shop, cast("tuple[p.NewProgram, ...]", jobs))
            case p.Assign([job]):
                spawn(shop.nursery, self._carry_out, job)
            case p.ChangeLevel(rebuild):
                swaps.change_level(shop, rebuild)
                shop.dispatcher.tell(p.Finished(rebuild.reply_to))
            case p.Withdrawn(reply_to):
                shop.withdraw(reply_to)
            case p.Used():
                spawn(shop.nursery, swaps.tier_up, shop, message)
            case p.StopBackground(key):
                shop.stop_background(key)
            case p.Report(reply):
                reply.send_nowait(self._statistics())
            case p.ListModules(names):
                names.send_nowait(shop.module_set.names())

    async def _carry_out(self, job: p.ModuleJob | p.ExamineArtifact) -> None:
        try:
            match job:
                case p.Rebuild():
                    await swaps.reoptimize(self._shop, job)
                case p.Swap():
                    await swaps.replace(self._shop, job)
                case _:
                    await self._inspect(job)
        except JitError as error:
            job.reply_to.fail(error)
        except Abandoned:
            pass  # it was withdrawn
        self._shop.dispatcher.tell(p.Finished(job.reply_to))

    async def _inspect(self, job: p.ModuleJob | p.ExamineArtifact) -> None:
        if isinstance(job, p.ExamineArtifact):
            recipe = job.recipe
        else:
            recipe = self._shop.module_set[job.module].recipe(job.module.imports.not_builtin)
            if job.module.level is not None:
                recipe = recipe._replace(opt=job.module.level)
        async with self._shop.worker_stage(job.reply_to):
            job.reply_to.give(Inspection(*await self._shop.worker.ask(_wire.INSPECT, *recipe)))

    def _statistics(self) -> CompilerStatistics:
        return CompilerStatistics(
            pid=self._shop.worker.pid,
            modules=len(self._shop.module_set),
            compiles=sum(each.compiles for each in self._workers),
            cache_hits=sum(each.cache_hits for each in self._workers),
            restarts=sum(each.restarts for each in self._workers),
            compile_seconds=sum(each.seconds for each in self._workers),
        )

    async def close(self) -> None:
        """Call this once the actor's tasks have ended."""
        self.mailbox.close()
        self.mailbox.discard_sent()
        self._shop.module_set.clear()
        for worker in self._workers:
            await worker.close()

    def disown(self) -> None:
        self.mailbox.close()
        for worker in self._workers:
            worker.disown()
