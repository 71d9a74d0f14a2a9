"""A compiler's work for Compile, Build and Load, done for several jobs at a time."""

from .. import _artifact
from .._blueprint import Blueprint, exports_of
from .._errors import JitError
from .._handles import Module
from .._wire import Compiled, Failure
from .memory_manager import Loaded
from .protocol import NewProgram, Outcome, WorkerFree
from .tasks import spawn
from .workshop import Workshop


async def carry_out(shop: Workshop, jobs: tuple[NewProgram, ...]) -> None:
    outcomes = await _build(shop, jobs)
    ready = _check(shop, outcomes)
    try:
        await shop.fetch_glue(shop.worker, list(ready.values()))
    except JitError as error:
        while ready:
            ready.popitem()[0].reply_to.fail(Failure.of(error).error())
    shop.dispatcher.tell(WorkerFree(shop.number, tuple(outcomes.items())))
    if not ready:
        return
    results = await shop.memory_manager.load(list(ready.values()))
    for (job, blueprint), loaded in zip(ready.items(), results, strict=True):
        if isinstance(loaded, JitError):
            job.reply_to.fail(loaded)
        elif loaded.construct:
            spawn(shop.nursery, _construct_and_publish, shop, job, blueprint, loaded)
        else:
            _publish(shop, job, blueprint, loaded)


async def _build(shop: Workshop, jobs: tuple[NewProgram, ...]) -> dict[NewProgram, Outcome | None]:
    outcomes = {job: job.outcome for job in jobs}
    if unbuilt := [job for job in jobs if job.outcome is None and job.reply_to.wanted]:
        shop.building = {job.reply_to for job in unbuilt}
        built = await shop.worker.build([job.recipe for job in unbuilt])
        shop.building = set()
        outcomes.update(zip(unbuilt, built, strict=True))
    return outcomes


def _check(
    shop: Workshop, outcomes: dict[NewProgram, Outcome | None]
) -> dict[NewProgram, Blueprint]:
    """Answer the jobs that need no memory, and return the rest."""
    ready = {}
    for job, outcome in outcomes.items():
        if outcome is None or not job.reply_to.wanted:
            continue
        try:
            if job.imports:
                ready[job] = shop.blueprint(outcome, job.plan, job.imports)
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
