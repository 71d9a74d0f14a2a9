"""Change which code an existing module runs: replace it, reoptimise it or unload it.

After a swap has taken effect there is no await. So one that fails or is cancelled changed nothing.
"""

from collections.abc import Callable

import attrs

from ..._runtime.lifetime.lifetimes import ModuleState
from ..._runtime.linking.imports import Offer
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.loading.spec import ModuleSpec
from .. import messages as m
from .memory_manager import MemoryManager
from .module_set import ModuleSet
from .pipeline import Pipeline
from .tiering import Tiering


class Swaps:
    """The dispatcher sends one job at a time for each module, so these need no lock."""

    def __init__(
        self,
        modules: ModuleSet,
        pipeline: Pipeline,
        check: Callable[..., LinkContext],
        memory: MemoryManager,
        tiering: Tiering,
    ) -> None:
        self._modules = modules
        self._pipeline = pipeline
        self._check = check
        self._memory = memory
        self._tiering = tiering

    async def replace(self, job: m.Replace) -> None:
        module = job.module
        offer = job.imports or module.imports
        libraries = module.imports.libraries if job.libraries is None else job.libraries
        offer = offer.beside(offer.space, None, libraries)
        await self._start_afresh(module, self._modules[module].changed(job.changes), offer)

    async def reoptimize(self, job: m.Reoptimize) -> None:
        module = job.module
        spec = attrs.evolve(self._modules[module], opt=job.opt)
        if module.lease is None:
            await self._start_afresh(module, spec, module.imports)
            return
        program, level = module.lease.program, spec.opt
        if level != "tiered":
            if not program.builds[level]:
                unit = spec.later_build(module.imports.surroundings, level)
                outcome = await self._pipeline.build(unit, None)
                context = self._check(outcome, spec, module.imports, module, later=True)
                (await self._pipeline.load(context)).add_to_program(level)
            module.switch(level)
        self._took_effect(module, spec)

    def unload(self, module: ModuleState) -> bool:
        """Return whether it had code to free. A namespace's members keep theirs."""
        if program := None if module.space else module.unload():
            self._memory.retire(program)
            self._tiering.reset(module, is_tiered=False)
        return program is not None

    async def _start_afresh(self, module: ModuleState, spec: ModuleSpec, imports: Offer) -> None:
        outcome = await self._pipeline.build(spec.first_build(imports.surroundings), spec)
        context = self._check(outcome, spec, imports, module)
        async with self._pipeline.linking(context):
            loaded = await self._pipeline.load(context)
        if retired := self._modules.start(module, context, loaded):
            self._memory.retire(retired)
        self._took_effect(module, spec)

    def _took_effect(self, module: ModuleState, spec: ModuleSpec) -> None:
        self._modules[module] = spec
        self._tiering.reset(module, spec.opt == "tiered")
        if self._modules.announce(module):
            module.note_use()  # calls to a member are not counted
