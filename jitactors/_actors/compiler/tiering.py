"""Background builds for tiered modules. They hold no module, so one can go meanwhile."""

import functools
import logging
import weakref
from collections.abc import Callable

import trio

from ..._runtime.lifetime.lifetimes import PROFILED, TOP_LEVEL, ModuleId, ModuleState
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.loading.profile import Profile
from .. import messages as m
from ..mailbox import Mailbox
from ..tasks import as_failure, spawn
from .module_set import ModuleSet
from .pipeline import Pipeline

_MOST_NAMES_LOGGED = 20

_log = logging.getLogger("jitactors")

_Current = Callable[[], ModuleState]  # raises _Superseded


class _Superseded(Exception):
    """The module has gone, or a swap has overtaken its background build."""


class Tiering:
    """A small module goes up whole after its first use, and a profiled one by function."""

    def __init__(
        self,
        modules: ModuleSet,
        pipeline: Pipeline,
        check: Callable[..., LinkContext],
        dispatcher: Mailbox,
        nursery: trio.Nursery,
    ) -> None:
        self._modules = modules
        self._pipeline = pipeline
        self._check = check
        self._dispatcher = dispatcher
        self._nursery = nursery
        self._running: dict[ModuleId, trio.CancelScope] = {}
        self._profiled: dict[ModuleId, weakref.ref[ModuleState]] = {}
        self.promoted = 0  # functions

    def reset(self, module: ModuleState, is_tiered: bool) -> None:
        """After a module has started, or has been swapped or unloaded."""
        self.stop(module.membership.id)
        profile = module.lease.program.profile if module.lease and is_tiered else None
        module.is_tiering = bool(profile) or (is_tiered and module.level != TOP_LEVEL)
        if profile:
            module.switch(PROFILED)
            self._profiled[module.membership.id] = reference = weakref.ref(module)
            profile.listen(functools.partial(_report_use, reference))
            if profile.has_rung or profile.hot():
                module.first_use()
        elif module.is_tiering:
            module.await_use()

    def stop(self, module: ModuleId) -> None:
        self._profiled.pop(module, None)
        if scope := self._running.pop(module, None):
            scope.cancel()

    def report_hot_modules(self) -> None:
        """Now, since the doorbell's thread may be late."""
        for reference in self._profiled.values():
            if (module := reference()) and _profile_of(module).has_rung:
                module.first_use()

    def start(self, used: m.Used) -> None:
        if used.id in self._running:  # which looks again before it ends
            self._dispatcher.send(m.TierUpDone())
        else:
            self._running[used.id] = scope = trio.CancelScope()
            spawn(self._nursery, self._run, used, scope)

    async def _run(self, used: m.Used, scope: trio.CancelScope) -> None:
        def current() -> ModuleState:
            if scope.cancel_called or not ((module := used.module()) and module.is_tiering):
                raise _Superseded
            return module

        try:
            with scope:
                await (self._promote if used.id in self._profiled else self._tier_up)(current)
        except _Superseded:
            pass
        except Exception as error:
            reason = str(as_failure(error))
            if module := used.module():
                _log.warning("module %r stays at O%s: %s", module.name, module.level, reason)
        if self._running.get(used.id) is scope:
            del self._running[used.id]
            if (
                used.id in self._profiled
                and (module := used.module())
                and _profile_of(module).has_rung
            ):
                module.first_use()
        self._dispatcher.send(m.TierUpDone())

    async def _tier_up(self, current: _Current) -> None:
        if not current().current().program.builds[TOP_LEVEL]:
            spec = self._modules[current()]
            unit = spec.later_build(current().imports.surroundings, TOP_LEVEL)
            outcome = await self._pipeline.build(unit, None)
            loaded = await self._pipeline.load(
                self._check(outcome, spec, current().imports, current(), True)
            )
            current()
            loaded.add_to_program(TOP_LEVEL)
        module = current()
        module.switch(TOP_LEVEL)
        self._modules.announce(module)
        module.is_tiering = False
        _log.info("module %r now runs at O%d", module.name, TOP_LEVEL)

    async def _promote(self, current: _Current) -> None:
        spec = self._modules[current()]
        unit = spec.later_build(current().imports.surroundings, TOP_LEVEL)
        if not (hot := _profile_of(current()).hot()):
            return
        try:
            # That takes a while, in which more functions get hot and the counters say more.
            await self._pipeline.read_for_promotion(unit)
            hot, insisted, counters = _profile_of(current()).sample()
            outcome = await self._pipeline.promote(unit, list(hot), insisted, counters)
            loaded = await self._pipeline.load(
                self._check(outcome, spec, current().imports, current(), True)
            )
        except _Superseded:
            raise
        except Exception:
            _profile_of(current()).give_up(hot)
            raise
        module = current()
        _profile_of(module).promote(hot, loaded.build, loaded.code, loaded.bodies, module.exports)
        module.take_promotion()
        self._modules.announce(module)
        self.promoted += len(names := [name for name in hot if name in loaded.bodies])
        shown = ", ".join(names[:_MOST_NAMES_LOGGED])
        if len(names) > _MOST_NAMES_LOGGED:
            shown += ", ..."
        _log.info(
            "module %r now runs %d more functions at O%d: %s",
            module.name,
            len(names),
            TOP_LEVEL,
            shown,
        )


def _profile_of(module: ModuleState) -> Profile:
    profile = module.current().program.profile
    assert profile
    return profile


def _report_use(reference: "weakref.ref[ModuleState]") -> None:
    if module := reference():
        module.first_use()
