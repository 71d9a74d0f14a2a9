"""Background builds for tiered modules. They hold no module, so one can go meanwhile."""

import functools
import logging
import weakref
from collections.abc import Awaitable, Callable

import trio

from ..._protocol.orders import CompileUnit
from ..._runtime.lifetime.lifetimes import ModuleId, ModuleState
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.loading.builds import TOP_LEVEL, Build, Kind
from ..._runtime.loading.profile import LiveProfile
from ..._runtime.loading.spec import ModuleSpec
from .. import messages as m
from ..mailbox import Mailbox, ReplyTo
from ..tasks import as_failure
from .module_set import ModuleSet
from .pipeline import Pipeline
from .tier_queue import TierQueue

_MOST_NAMES_LOGGED = 20

_log = logging.getLogger("jitactors")

_Current = Callable[[], ModuleState]  # raises _Superseded


class _Superseded(Exception):
    """The module has gone, or a swap has overtaken its background build."""


class Tiering:
    """A small module goes up whole after its first use, and a profiled one by function."""

    def __init__(
        self, compiler: int, modules: ModuleSet, pipeline: Pipeline, dispatcher: Mailbox
    ) -> None:
        self._compiler = compiler
        self._modules = modules
        self._pipeline = pipeline
        self._dispatcher = dispatcher
        self._tiered: dict[ModuleId, weakref.ref[ModuleState]] = {}  # all that can still go up
        self._profiled: set[ModuleId] = set()
        self._running: dict[ModuleId, trio.CancelScope] = {}
        self.waiting = TierQueue()
        self.promoted = 0  # functions

    def reset(self, module: ModuleState, is_tiered: bool) -> None:
        """Call this after a module has started, or has been swapped or unloaded."""
        self.stop(key := module.membership.id)
        profile = module.current().program.profile if is_tiered else None
        if profile:
            self._tiered[key] = weakref.ref(module)
            self._profiled.add(key)
            profile.listen(functools.partial(module.owner.report_use, key))
            if profile.has_rung or profile.hot():
                self.note_use(key)
        elif is_tiered and module.level != TOP_LEVEL:
            self._tiered[key] = weakref.ref(module)
            module.await_use()

    def stop(self, key: ModuleId) -> None:
        if self._tiered.pop(key, None):
            self._profiled.discard(key)
            self.waiting.pop(key, None)
        if scope := self._running.pop(key, None):
            scope.cancel()

    def note_use(self, key: ModuleId) -> None:
        """Queue a module, unless it has a build running, which looks again before it ends."""
        if (module := self._module(key)) and key not in self._running:
            module.calls = module.calls or 1  # so that holders report no more
            if not self.waiting:
                self._dispatcher.send(m.WantsTierUp(self._compiler))
            self.waiting[key] = self._tiered[key]

    def note_hot_modules(self) -> None:
        """Queue those that have rung, since the doorbell's thread may be late."""
        for key in self._profiled:
            self._note_if_rung(key)

    def _note_if_rung(self, key: ModuleId) -> None:
        if key in self._profiled and (module := self._module(key)) and _profile_of(module).has_rung:
            self.note_use(key)

    def _module(self, key: ModuleId) -> ModuleState | None:
        return self._tiered[key]() if key in self._tiered else None

    async def take_turn(self, reply_to: ReplyTo) -> None:
        """Make the background build of the most called module that waits."""
        try:
            if (key := self.waiting.take()) is not None:
                if self.waiting:  # another turn may be free
                    self._dispatcher.send(m.WantsTierUp(self._compiler))
                await self._run(key)
        finally:
            reply_to.give(bool(self.waiting))

    async def _run(self, key: ModuleId) -> None:
        def current() -> ModuleState:
            if scope.cancel_called or not (module := self._module(key)):
                raise _Superseded
            return module

        scope = self._running[key] = trio.CancelScope()
        try:
            with scope:
                await (self._promote if key in self._profiled else self._tier_up)(current)
        except _Superseded:
            pass
        except Exception as error:
            reason = str(as_failure(error))
            if module := self._module(key):
                _log.warning("module %r stays at O%s: %s", module.name, module.level, reason)
        if self._running.get(key) is scope:
            del self._running[key]
            self._note_if_rung(key)

    async def _tier_up(self, current: _Current) -> None:
        if not (build := current().current().program.whole_build(TOP_LEVEL)):
            spec, unit = self._source(current())
            build = await self._add_build(
                current, spec, self._pipeline.build(unit, None), Kind.WHOLE
            )
        self._modules.switch(module := current(), [build])
        del self._tiered[module.membership.id]
        _log.info("module %r now runs at O%d", module.name, TOP_LEVEL)

    async def _promote(self, current: _Current) -> None:
        spec, unit = self._source(current())
        if not (hot := _profile_of(current()).hot()):
            return
        try:
            # Reading takes a while, in which more functions get hot and the counters say more.
            await self._pipeline.read_for_promotion(unit)
            hot, insisted, counters = _profile_of(current()).sample()
            building = self._pipeline.promote(unit, list(hot), insisted, counters)
            build = await self._add_build(current, spec, building, Kind.PARTIAL)
        except _Superseded:
            raise
        except Exception:
            _profile_of(current()).give_up(hot)
            raise
        self._modules.switch(module := current(), [build])
        _profile_of(module).settle(hot, build.bodies)
        self.promoted += len(names := [name for name in hot if name in build.bodies])
        _log_promotion(module.name, names)

    def _source(self, module: ModuleState) -> tuple[ModuleSpec, CompileUnit]:
        spec = self._modules[module]
        return spec, spec.later_build(module.imports.surroundings, TOP_LEVEL)

    async def _add_build(
        self, current: _Current, spec: ModuleSpec, building: Awaitable[m.Outcome], kind: Kind
    ) -> Build:
        async with self._pipeline.make(
            building,
            spec,
            lambda e: LinkContext.for_later_build(e, current().current().program, TOP_LEVEL, kind),
        ) as loaded:
            return current().current().program.add(loaded.build)


def _profile_of(module: ModuleState) -> LiveProfile:
    profile = module.current().program.profile
    assert profile
    return profile


def _log_promotion(module: str, names: list[str]) -> None:
    shown = ", ".join(names[:_MOST_NAMES_LOGGED])
    if len(names) > _MOST_NAMES_LOGGED:
        shown += ", ..."
    _log.info(
        "module %r now runs %d more functions at O%d: %s", module, len(names), TOP_LEVEL, shown
    )
