"""Change which code an existing module runs: replace it, reoptimise it or unload it.

After a swap has taken effect there is no await. So one that fails or is cancelled changed nothing.
"""

import attrs

from ..._runtime.lifetime.lifetimes import ModuleState, Program
from ..._runtime.linking.imports import Offer, offer_in
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.loading.builds import LoadedBuild
from ..._runtime.loading.spec import ModuleSpec
from .. import messages as m
from ..ticket import Ticket
from .building import Building
from .module_set import ModuleSet
from .pipeline import Pipeline
from .tiering import Tiering
from .work import Builders


class Swaps:
    """An owner's swaps. The dispatcher sends one at a time for a module, so they need no lock."""

    def __init__(self, modules: ModuleSet, pipeline: Pipeline, tiering: Tiering) -> None:
        self._modules = modules
        self._pipeline = pipeline
        self._memory = pipeline.builders.memory
        self._tiering = tiering

    def _builders(self, request: Ticket) -> Builders:
        return self._pipeline.builders.serving(request.tenant, request)

    async def replace(self, job: m.ReplaceProgram) -> None:
        module = job.module
        inherited = offer_in(module.imports)
        offer = job.imports or inherited
        libraries = inherited.libraries if job.libraries is None else job.libraries
        names = await self._pipeline.names_in(offer.space) if offer.space and libraries else ()
        offer = offer.beside(offer.space, None, libraries, names)
        await self._start_afresh(job, self._modules[module].changed(job.changes), offer)

    async def reoptimize(self, job: m.RebuildProgram) -> None:
        module = job.module
        spec = attrs.evolve(self._modules[module], opt=job.opt)
        if module.lease is None:
            await self._start_afresh(job, spec, offer_in(module.imports))
            return
        if spec.opt != "tiered":
            build = await self._build_at(module.lease.program, spec.opt, job.reply_to)
            self._modules.switch(module, [build])
        elif self._modules[module].opt == "tiered":
            return  # to start again would forget a call that is running
        elif builds := module.lease.program.tiered_builds():
            self._modules.switch(module, builds)
        self._took_effect(module, spec)

    async def _build_at(self, program: Program, level: int, request: Ticket) -> LoadedBuild:
        if build := program.whole_build(level):
            return build
        outcome = await Building(self._builders(request), program.later_unit(level)).run()
        loaded = await self._pipeline.load_later_build(outcome, program)
        return program.add(loaded.build)

    def unload(self, module: ModuleState) -> bool:
        """Return whether the module had code to free. A namespace's members keep theirs."""
        if program := None if module.is_member else module.unload():
            self._memory.retire(program)
            self._tiering.reset(module, is_tiered=False)
        return program is not None

    async def _start_afresh(self, job: m.ModuleJob, spec: ModuleSpec, imports: Offer) -> None:
        module, unit = job.module, spec.first_build(imports.surroundings)
        outcome = await Building(self._builders(job.reply_to), unit, spec).run()
        context = LinkContext(self._pipeline.check(outcome, spec), spec, imports, module)
        async with self._pipeline.loading(context) as loaded:
            if retired := self._modules.start(module, loaded):
                self._memory.retire(retired)
            self._took_effect(module, spec)

    def _took_effect(self, module: ModuleState, spec: ModuleSpec) -> None:
        self._modules[module] = spec
        self._tiering.reset(module, spec.opt == "tiered")
        if module.is_member:
            module.note_use()  # calls to a member are not counted
