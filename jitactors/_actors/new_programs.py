"""A compiler's work for Compile, Build and Load, done for several jobs at a time."""

from .. import _artifact
from .._blueprint import Blueprint, exports_of
from .._errors import JitError
from .._handles import Module
from .._wire import Compiled, Failure
from .memory_manager import Loaded
from .protocol import NewProgram, Outcome, WorkerFree
from .tasks import spawn
from .worker import Abandoned, Order
from .workshop import Workshop

# Loads, and the callers that they wake, run this many at a time, so that timers stay punctual.
_LOADS_AT_ONCE = 8


def begin(shop: Workshop, jobs: tuple[NewProgram, ...]) -> None:
    """Set the worker going at once, and leave the rest to a task."""
    unbuilt = [job for job in jobs if job.outcome is None and job.reply_to.wanted]
    order = shop.worker.begin([job.recipe for job in unbuilt]) if unbuilt else None
    shop.building = {job.reply_to for job in jobs}
    spawn(shop.nursery, _carry_out, shop, jobs, unbuilt, order)


async def _carry_out(
    shop: Workshop, jobs: tuple[NewProgram, ...], unbuilt: list[NewProgram], order: Order | None
) -> None:
    outcomes = {job: job.outcome for job in jobs}
    if order:
        outcomes.update(zip(unbuilt, await shop.worker.finish(order), strict=True))
    ready = _check(shop, outcomes)
    try:
        await shop.fetch_glue(shop.worker, [blueprint for _, blueprint in ready])
    except JitError as error:
        while ready:
            ready.pop()[0].reply_to.fail(Failure.of(error).error())
    except Abandoned:
        while ready:
            outcomes[ready.pop()[0]] = None
    shop.building = set()
    shop.dispatcher.tell(WorkerFree(shop.number, tuple(outcomes.items())))
    del outcomes, jobs, unbuilt  # a job that has been answered must not hold its imports
    while ready:
        await _load(shop, ready[:_LOADS_AT_ONCE])
        del ready[:_LOADS_AT_ONCE]


async def _load(shop: Workshop, ready: list[tuple[NewProgram, Blueprint]]) -> None:
    results = await shop.memory_manager.load([blueprint for _, blueprint in ready])
    for (job, blueprint), loaded in zip(ready, results, strict=True):
        if isinstance(loaded, JitError):
            job.reply_to.fail(loaded)
        elif loaded.construct:
            spawn(shop.nursery, _construct_and_publish, shop, job, blueprint, loaded)
        else:
            _publish(shop, job, blueprint, loaded)


def _check(
    shop: Workshop, outcomes: dict[NewProgram, Outcome | None]
) -> list[tuple[NewProgram, Blueprint]]:
    """Answer the jobs that need no memory, and return the rest."""
    ready = []
    for job, outcome in outcomes.items():
        if outcome is None or not job.reply_to.wanted:
            continue
        try:
            if job.imports:
                ready.append((job, shop.blueprint(outcome, job.plan, job.imports)))
            elif isinstance(outcome, Compiled):
                exports_of(outcome.interface.exports, job.plan.signatures)  # raises if they misfit
                artifact = _artifact.make(job.plan, job.recipe.not_builtin, shop.target, outcome)
                job.reply_to.give(artifact)
            else:
                job.reply_to.fail(outcome.error(job.plan.labels))
        except JitError as error:
            job.reply_to.fail(error)
    return ready


async def _construct_and_publish(
    shop: Workshop, job: NewProgram, blueprint: Blueprint, loaded: Loaded
) -> None:
    await shop.construct(loaded, job.reply_to)
    _publish(shop, job, blueprint, loaded)


def _publish(shop: Workshop, job: NewProgram, blueprint: Blueprint, loaded: Loaded) -> None:
    if job.reply_to.wanted:
        module = shop.module_set.add(job.plan, blueprint.exports)
        shop.start(module, blueprint, loaded)
        job.reply_to.give(Module(module))
