"""Background builds for tiered modules. They hold no module, so one can go meanwhile."""

import logging
from collections.abc import Callable

import trio

from ..._runtime.lifetimes import ModuleId, ModuleState
from ..._runtime.link_context import LinkContext
from .. import messages as m
from ..mailbox import Mailbox
from ..tasks import as_failure, spawn
from .module_set import ModuleSet
from .pipeline import Pipeline

TOP_LEVEL = 3

_log = logging.getLogger("jitactors")


class _Superseded(Exception):
    """The module has gone, or a swap has overtaken its background build."""


class Tiering:
    """A module goes to the top level after its first use."""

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

    def reset(self, module: ModuleState, is_tiered: bool) -> None:
        """After a module has started, or has been swapped or unloaded."""
        self.stop(module.membership.id)
        module.is_tiering = is_tiered and module.level != TOP_LEVEL
        if module.is_tiering:
            module.await_use()

    def stop(self, module: ModuleId) -> None:
        if scope := self._running.pop(module, None):
            scope.cancel()

    def start(self, used: m.Used) -> None:
        self.stop(used.id)
        self._running[used.id] = scope = trio.CancelScope()
        spawn(self._nursery, self._run, used, scope)

    async def _run(self, used: m.Used, scope: trio.CancelScope) -> None:
        def current() -> ModuleState:
            if scope.cancel_called or not ((module := used.module()) and module.is_tiering):
                raise _Superseded
            return module

        try:
            with scope:
                await self._tier_up(current)
        except _Superseded:
            pass
        except Exception as error:
            reason = str(as_failure(error))
            if module := used.module():
                _log.warning("module %r stays at O%s: %s", module.name, module.level, reason)
        if self._running.get(used.id) is scope:
            del self._running[used.id]
        self._dispatcher.send(m.TierUpDone())

    async def _tier_up(self, current: Callable[[], ModuleState]) -> None:
        if not current().current().program.builds[TOP_LEVEL]:
            spec = self._modules[current()]
            _, loaded = await self._pipeline.make(
                spec.later_build(current().imports.not_builtin, TOP_LEVEL),
                lambda outcome: self._check(
                    outcome, spec, current().imports, current(), later=True
                ),
            )
            current()
            loaded.add_to_program(TOP_LEVEL)
        module = current()
        module.switch(TOP_LEVEL)
        module.is_tiering = False
        _log.info("module %r now runs at O%d", module.name, TOP_LEVEL)
