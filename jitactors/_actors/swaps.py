"""A compiler's work for Reoptimize and Replace, and for tiering up.

Between the last check that a swap is wanted and its reply there is no await. So one that fails or
is cancelled has changed nothing.
"""

import logging

import attrs

from .._blueprint import Blueprint
from .._errors import JitError
from .._lifetime import Imports, ModuleState
from .._plan import Plan
from .._wire import Recipe
from .memory_manager import Loaded
from .protocol import BackgroundFree, ModuleJob, Rebuild, Swap, Used
from .worker import Abandoned
from .workshop import Workshop

_TOP_LEVEL = 3

_log = logging.getLogger("jitactors")


async def replace(shop: Workshop, job: Swap) -> None:
    plan = shop.module_set[job.module].changed(job.changes)
    await _start_afresh(shop, job, plan, job.imports or job.module.imports)


async def reoptimize(shop: Workshop, job: Rebuild) -> None:
    module = job.module
    plan = attrs.evolve(shop.module_set[module], opt=job.opt)
    if module.lease is None:
        await _start_afresh(shop, job, plan, module.imports)
        return
    async with shop.worker_stage(job.reply_to):
        blueprint = await _design(shop, plan, module.imports, module, later=True)
    change_level(shop, job, await shop.load(blueprint))


def change_level(shop: Workshop, job: Rebuild, loaded: Loaded | None = None) -> None:
    """The last step of `reoptimize`, and the only one if the program has the build already."""
    if job.reply_to.wanted:
        if job.opt != "tiered":
            _switch(job.module, job.opt, loaded)
        elif job.module.level != _TOP_LEVEL:
            job.module.want_tier_up()
        _took_effect(shop, job, attrs.evolve(shop.module_set[job.module], opt=job.opt))


async def _start_afresh(shop: Workshop, job: ModuleJob, plan: Plan, imports: Imports) -> None:
    async with shop.worker_stage(job.reply_to):
        job.module.check_imports(imports)
        blueprint = await _design(shop, plan, imports, job.module, later=False)
    loaded = await shop.load(blueprint)
    await shop.construct(loaded, job.reply_to)
    if job.reply_to.wanted:
        shop.start(job.module, blueprint, loaded)
        _took_effect(shop, job, plan)


async def _design(
    shop: Workshop, plan: Plan, imports: Imports, module: ModuleState, later: bool
) -> Blueprint:
    outcome = await shop.worker.build(plan.recipe(imports.not_builtin)._replace(later=later))
    blueprint = shop.blueprint(outcome, plan, imports, module, later)
    await shop.fetch_glue(shop.worker, [blueprint])
    return blueprint


def _took_effect(shop: Workshop, job: ModuleJob, plan: Plan) -> None:
    shop.module_set[job.module] = plan
    shop.stop_background(job.module.ticket.token)
    job.reply_to.give(None)


def _switch(module: ModuleState, level: int, loaded: Loaded | None) -> None:
    # A caller and the background may have built the same level. The second build is dropped.
    if loaded and not loaded.program.builds[level]:
        loaded.program.add(level, loaded.build)
    module.switch(level)


async def tier_up(shop: Workshop, used: Used) -> None:
    shop.tiering = used.key
    try:
        await _build_in_background(shop, used)
    except JitError as error:
        if module := used.module():
            _log.warning("module %r stays at O%s: %s", module.name, module.level, str(error))
        error.__traceback__ = None  # or it and its frames would keep each other, and the module
    except Abandoned:
        pass
    shop.tiering = None
    shop.dispatcher.tell(BackgroundFree(shop.number))


async def _build_in_background(shop: Workshop, used: Used) -> None:
    wish = (module := _still_tiering(used)).tiering
    plan = attrs.evolve(shop.module_set[module], opt=_TOP_LEVEL)
    loaded = None
    if not module.current().program.builds[_TOP_LEVEL]:
        recipe = Recipe(plan.sources, _TOP_LEVEL, module.imports.not_builtin, later=True)
        del module  # it must be free to go while LLVM works
        outcome = await shop.background_worker.build(recipe)
        module = _still_tiering(used, wish)
        blueprint = shop.blueprint(outcome, plan, module.imports, module, later=True)
        await shop.fetch_glue(shop.background_worker, [blueprint])
        loaded = await shop.load(blueprint)
    _switch(_still_tiering(used, wish), _TOP_LEVEL, loaded)
    _log.info("module %r now runs at O%d", module.name, _TOP_LEVEL)


def _still_tiering(used: Used, wish: object = None) -> ModuleState:
    """The module, unless it has gone, or a swap has overtaken the wish to tier it up."""
    module = used.module()
    if module is None or module.tiering is None or wish not in (None, module.tiering):
        raise Abandoned
    return module
