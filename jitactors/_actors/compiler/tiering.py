"""Background builds for tiered modules. They hold no module, so one can go meanwhile."""

import functools
import logging
import weakref
from collections.abc import Awaitable, Callable

import trio

from ..._errors import JitError
from ..._protocol.orders import TOP_LEVEL, CompileUnit, Interface, Split
from ..._protocol.profiles import Sample
from ..._protocol.tenants import Account, Tally
from ..._runtime.lifetime.lifetimes import ModuleId, ModuleState, Program
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.loading.builds import Build, Kind
from ..._runtime.loading.profile import LiveProfile
from .. import messages as m
from ..mailbox import ReplyTo
from ..tasks import all_of, as_failure, sleep_in_real_time
from .building import Building
from .module_set import ModuleSet
from .pipeline import Pipeline
from .tier_queue import TierQueue

_MOST_NAMES_LOGGED = 20
_TIME_TO_REPORT = 0.002  # seconds, for a frame to show that it still loops

_log = logging.getLogger("jitactors")

_Current = Callable[[], ModuleState]  # raises _Superseded


class _Superseded(Exception):
    """The module has gone, or a swap has overtaken its background build."""


class Tiering:
    """A program with a profile goes up by function. Any other goes up whole after its first use."""

    def __init__(self, compiler: int, modules: ModuleSet, pipeline: Pipeline, tally: Tally) -> None:
        self._compiler = compiler
        self._modules = modules
        self._pipeline = pipeline
        self._dispatcher = pipeline.builders.dispatcher
        self._tiered: dict[ModuleId, weakref.ref[ModuleState]] = {}  # all that can still go up
        self._running: dict[ModuleId, trio.CancelScope] = {}
        self._waiting: dict[Account, TierQueue] = {}
        self._tally = tally

    def reset(self, module: ModuleState, is_tiered: bool) -> None:
        """Call this after a module has started, or has been swapped or unloaded."""
        self.stop(key := module.membership.id)
        profile = module.current().program.profile if is_tiered else None
        if not (profile or (is_tiered and module.level != TOP_LEVEL)):
            return
        self._tiered[key] = weakref.ref(module)
        if profile:
            profile.listen(functools.partial(module.owner.report_use, key))
        if module.level == TOP_LEVEL or (profile and not profile.is_small):
            self._note_if_due(key)
        else:
            module.await_use()

    def stop(self, key: ModuleId) -> None:
        if self._tiered.pop(key, None):
            self._waiting.get(self._modules.tenant_of(key).account, TierQueue()).pop(key, None)
        if scope := self._running.pop(key, None):
            scope.cancel()

    def note_use(self, key: ModuleId) -> None:
        """Queue a module, unless it has a build running, which looks again before it ends."""
        if (module := self._module(key)) and key not in self._running:
            module.calls = module.calls or 1  # so that holders report no more
            tenant = self._modules.tenant_of(key)
            if not (waiting := self._waiting.setdefault(tenant.account, TierQueue())):
                self._dispatcher.send(m.WantsTierUp(self._compiler, tenant))
            waiting[key] = self._tiered[key]

    def most_calls(self, account: Account) -> int:
        return self._waiting.get(account, TierQueue()).most_calls()

    def _note_if_due(self, key: ModuleId) -> None:
        profile = (module := self._module(key)) and module.current().program.profile
        if profile and profile.needs_review:
            self.note_use(key)

    def _module(self, key: ModuleId) -> ModuleState | None:
        return self._tiered[key]() if key in self._tiered else None

    async def take_turn(self, reply_to: ReplyTo, account: Account) -> None:
        """Make the background build of the account's most called module that waits."""
        try:
            if (key := self._waiting.get(account, TierQueue()).take()) is not None:
                if self._waiting[account]:  # another turn may be free
                    tenant = self._modules.tenant_of(key)
                    self._dispatcher.send(m.WantsTierUp(self._compiler, tenant))
                await self._run(key)
        finally:
            if not self._waiting.get(account):
                self._waiting.pop(account, None)
            reply_to.give(account in self._waiting)

    async def _run(self, key: ModuleId) -> None:
        def current() -> ModuleState:
            if scope.cancel_called or not (module := self._module(key)):
                raise _Superseded
            return module

        scope = self._running[key] = trio.CancelScope()
        try:
            with scope:
                has_profile = bool(_program(current).profile)
                await (self._promote if has_profile else self._tier_up)(current)
        except _Superseded:
            pass
        except Exception as error:
            reason = str(as_failure(error))
            if not scope.cancel_called and (module := self._module(key)):
                _log.warning("module %r stays at O%s: %s", module.name, module.level, reason)
                if profile := module.current().program.profile:
                    profile.give_up()
        if self._running.get(key) is scope:
            del self._running[key]
            self._note_if_due(key)

    def _building(self, current: _Current, unit: CompileUnit) -> Building:
        return Building(self._pipeline.builders.serving(_program(current).spec.tenant), unit)

    async def _tier_up(self, current: _Current) -> None:
        if not (build := _program(current).whole_build(TOP_LEVEL)):
            unit = _program(current).later_unit(TOP_LEVEL)
            building = self._building(current, unit).run
            build, _ = await self._add_build(current, building, Kind.WHOLE)
        self._modules.switch(module := current(), [build])
        del self._tiered[module.membership.id]
        _log.info("module %r now runs at O%d", module.name, TOP_LEVEL)

    async def _promote(self, current: _Current) -> None:
        if not _profile(current).review():
            return
        unit = _program(current).later_unit(TOP_LEVEL)._replace(tiered=True)
        steps = self._building(current, unit)
        # Reading takes a while, in which more functions get hot and the counters say more.
        await steps.read_for_promotion()
        sample = await _sample(current)
        if sample.hot or sample.loops:
            continued, promoted = await steps.split_hot_code(sample)
            await all_of(
                functools.partial(self._land_continuations, current, steps, continued, sample),
                functools.partial(self._land_promotion, current, steps, promoted, sample),
            )

    async def _land_continuations(
        self, current: _Current, steps: Building, split: Split | None, sample: Sample
    ) -> None:
        if not split:
            return
        try:
            building = functools.partial(steps.finish, split, is_urgent=True)
            build, interface = await self._add_build(current, building, Kind.CONTINUING)
        except JitError as error:  # which need not cost the promotion
            names = ", ".join(sample.loops)
            _log.warning("module %r cannot move up in %s: %s", current().name, names, str(error))
        else:
            _move_up(current, build, interface, sample)

    async def _land_promotion(
        self, current: _Current, steps: Building, split: Split | None, sample: Sample
    ) -> None:
        if split:
            building = functools.partial(steps.finish, split)
            build, interface = await self._add_build(current, building, Kind.PARTIAL)
            is_whole = _profile(current).is_small and current().level != TOP_LEVEL
            self._modules.switch(module := current(), [build])
            _profile(current).settle(sample.hot, build.bodies)
            if is_whole:
                _log.info("module %r now runs at O%d", module.name, TOP_LEVEL)
            else:
                asked = dict.fromkeys([*sample.hot, *sample.loops])
                names = [name for name in asked if name in build.bodies]
                self._tally.add(_program(current).spec.tenant.account, "promoted", len(names))
                _log_promotion(module.name, names)
            _move_up(current, build, interface, sample)

    async def _add_build(
        self, current: _Current, building: Callable[[], Awaitable[m.Outcome]], kind: Kind
    ) -> tuple[Build, Interface]:
        async with self._pipeline.make(
            building,
            _program(current).spec,
            lambda compiled: LinkContext.for_later_build(compiled, _program(current), kind),
        ) as loaded:
            return _program(current).add(loaded.build), loaded.context.interface


def _program(current: _Current) -> Program:
    return current().current().program


def _profile(current: _Current) -> LiveProfile:
    profile = _program(current).profile
    assert profile
    return profile


async def _sample(current: _Current) -> Sample:
    _profile(current).review()
    if _profile(current).has_old_frames:
        await sleep_in_real_time(_TIME_TO_REPORT)
    return _profile(current).sample(_program(current).functions_by_address())


def _move_up(current: _Current, build: Build, interface: Interface, sample: Sample) -> None:
    """Give the loops any continuations that this build has."""
    made = interface.continuations
    if addresses := {loop: build.bodies[name] for name, loops in made.items() for loop in loops}:
        _profile(current).move_up(addresses)
        names = ", ".join([name for name, loop in sample.loops.items() if loop in addresses])
        _log.info("module %r moves running calls up, in: %s", current().name, names)


def _log_promotion(module: str, names: list[str]) -> None:
    shown = ", ".join(names[:_MOST_NAMES_LOGGED])
    if len(names) > _MOST_NAMES_LOGGED:
        shown += ", ..."
    _log.info(
        "module %r now runs %d more functions at O%d: %s", module, len(names), TOP_LEVEL, shown
    )
