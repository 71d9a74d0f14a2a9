"""The messages that pass between actors."""

import weakref
from typing import Any

import attrs
import trio

from .._lifetime import Blocks, Imports, ModuleState
from .._memory.ledger import Need
from .._plan import Opt, Plan
from .._wire import Compiled, Failure, Recipe
from .replies import ReplyTo

Outcome = Compiled | Failure

# Jobs: the requests that were admitted, checked and made independent of the caller's objects.


@attrs.frozen(eq=False)
class NewProgram:
    """Compile, Build or Load."""

    reply_to: ReplyTo
    compiler: int | None  # None for whichever is idle first
    plan: Plan
    imports: Imports | None  # None to make an artifact, not a module
    recipe: Recipe
    outcome: Outcome | None = None  # from an artifact, or from an identical job
    alone: bool = False  # whether it must not share a worker's order with other jobs


@attrs.frozen(eq=False)
class ModuleJob:
    reply_to: ReplyTo
    module: ModuleState

    @property
    def compiler(self) -> int:
        return self.module.home.compiler


@attrs.frozen(eq=False)
class Rebuild(ModuleJob):
    opt: Opt

    @property
    def needs_worker(self) -> bool:
        lease = self.module.lease
        return lease is None or (self.opt != "tiered" and not lease.program.builds[self.opt])


@attrs.frozen(eq=False)
class Swap(ModuleJob):
    changes: dict[str, Any]  # to the module's plan
    imports: Imports | None  # None to inherit


@attrs.frozen(eq=False)
class Examine(ModuleJob):
    pass


@attrs.frozen(eq=False)
class ExamineArtifact:
    reply_to: ReplyTo
    compiler: int | None
    recipe: Recipe


@attrs.frozen(eq=False)
class Unload:
    reply_to: ReplyTo
    modules: dict[ModuleState, object]  # with the handle to report for each


@attrs.frozen(eq=False)
class Survey:
    reply_to: ReplyTo
    subject: int | str  # a compiler's number, "jit", "allocator" or "names"


@attrs.frozen(eq=False)
class AwaitIdle:
    reply_to: ReplyTo


WorkerJob = NewProgram | ModuleJob | ExamineArtifact
Job = WorkerJob | Unload | Survey | AwaitIdle

# To the dispatcher.


@attrs.frozen
class Withdrawn:
    """The caller was cancelled. The dispatcher passes this on if the job has left its queue."""

    reply_to: ReplyTo


@attrs.frozen
class WorkerFree:
    """A compiler can take another assignment. A job with no outcome must be tried again."""

    compiler: int
    outcomes: tuple[tuple[NewProgram, Outcome | None], ...] = ()


@attrs.frozen
class Finished:
    """A module job has taken effect or failed, so the module's next may start."""

    reply_to: ReplyTo


@attrs.frozen
class Used:
    """A tiered module has been used. The dispatcher passes this on when the build may start."""

    compiler: int
    key: int
    module: weakref.ref[ModuleState]  # background work is not a holder


@attrs.frozen
class BackgroundFree:
    compiler: int


# To a compiler.


@attrs.frozen
class Assign:
    jobs: tuple[WorkerJob, ...]  # any number of new programs, or one other job


@attrs.frozen
class ChangeLevel:
    """A rebuild that needs no worker, and so does not wait for one."""

    job: Rebuild


@attrs.frozen
class Forget:
    """A module's last holder has gone."""

    key: int


@attrs.frozen
class StopBackground:
    key: int


@attrs.frozen
class Report:
    """Also to the allocator. The reply follows everything that was posted before."""

    reply: trio.MemorySendChannel[Any]


@attrs.frozen
class ListModules:
    reply: trio.MemorySendChannel[list[str]]


# To the allocator.


@attrs.frozen
class Reserve:
    """The reply has a Claim or a MemoryLimitError for each load. Releasing a claim aborts it."""

    loads: list[list[Need]]
    reply: trio.MemorySendChannel[Any]


@attrs.frozen
class Commit:
    blocks: Blocks


@attrs.frozen
class Retire:
    blocks: Blocks


@attrs.frozen
class Release:
    blocks: Blocks
