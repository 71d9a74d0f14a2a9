"""Background builds for tiered modules. They hold no module, so one can go meanwhile."""

import functools
import itertools
import logging
import weakref

import trio

from ..._errors import JitError
from ..._protocol.orders import TOP_LEVEL, Interface, Split, SplitHotCode
from ..._protocol.profiles import Sample
from ..._protocol.tenants import Account, Tally
from ..._runtime.lifetime.lifetimes import ModuleId, ModuleState, Program
from ..._runtime.loading.builds import BuildKind, LoadedBuild
from ..._runtime.loading.profile import LiveProfile
from .. import messages as m
from ..mailbox import ReplyTo
from ..tasks import all_of, as_failure, sleep_in_real_time
from .building import Building
from .module_set import ModuleSet
from .pipeline import Pipeline

# Call counts keep changing, so no order can be kept. Each choice of the next module to build looks
# at this many, and the next choice at the following ones.
_WINDOW = 256
_TIME_TO_REPORT = 0.002  # seconds, for a frame to show that it still loops
_MOST_NAMES_LOGGED = 20

_log = logging.getLogger("jitactors")


class Tiering:
    """Keeps a compiler's tiered modules, and chooses which gets its background build next."""

    def __init__(self, modules: ModuleSet, pipeline: Pipeline, tally: Tally) -> None:
        self._modules = modules
        self._pipeline = pipeline
        self._tally = tally
        self._tiered: dict[ModuleId, weakref.ref[ModuleState]] = {}  # all that can still go up
        self._running: dict[ModuleId, trio.CancelScope] = {}
        self._waiting: dict[Account, dict[ModuleId, None]] = {}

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
            self._waiting.get(self._modules.tenant_of(key).account, {}).pop(key, None)
        if scope := self._running.pop(key, None):
            scope.cancel()

    def note_use(self, key: ModuleId) -> None:
        """Queue a module, unless it has a build running, which looks again before it ends."""
        if (module := self._module(key)) and key not in self._running:
            module.calls = module.calls or 1  # so that holders report no more
            if not (waiting := self._waiting.setdefault(self._modules.tenant_of(key).account, {})):
                self._ask_for_a_turn(key)
            waiting[key] = None

    def _ask_for_a_turn(self, key: ModuleId) -> None:
        builders = self._pipeline.builders
        builders.dispatcher.send(m.WantsTierUp(builders.owner, self._modules.tenant_of(key)))

    def _note_if_due(self, key: ModuleId) -> None:
        profile = (module := self._module(key)) and module.current().program.profile
        if profile and profile.needs_review:
            self.note_use(key)

    def _module(self, key: ModuleId) -> ModuleState | None:
        return self._tiered[key]() if key in self._tiered else None

    def _calls(self, account: Account) -> dict[ModuleId, int]:
        first = itertools.islice(self._waiting.get(account, ()), _WINDOW)
        return {key: module.calls if (module := self._module(key)) else 0 for key in first}

    def most_calls(self, account: Account) -> int:
        return max(self._calls(account).values(), default=0)

    async def take_turn(self, reply_to: ReplyTo, account: Account) -> None:
        """Make the background build of the account's most called module that waits."""
        try:
            if calls := self._calls(account):
                waiting = self._waiting[account]
                for key in calls:
                    waiting[key] = waiting.pop(key)  # to the back
                del waiting[chosen := max(calls, key=calls.__getitem__)]
                if waiting:  # another turn may be free
                    self._ask_for_a_turn(chosen)
                await self._run(chosen)
        finally:
            if not self._waiting.get(account):
                self._waiting.pop(account, None)
            reply_to.give(account in self._waiting)

    async def _run(self, key: ModuleId) -> None:
        scope = self._running[key] = trio.CancelScope()
        try:
            with scope:
                build = _BackgroundBuild(self._tiered[key], scope, self._modules, self._pipeline)
                if build.program.profile:
                    await build.promote(self._tally)
                else:
                    await build.optimise_whole()
                    del self._tiered[key]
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


class _Superseded(Exception):
    """The module has gone, or a swap has overtaken its background build."""


class _BackgroundBuild:
    """One step up for one module. Keep neither that nor its program while a worker is awaited."""

    def __init__(
        self,
        module: weakref.ref[ModuleState],
        scope: trio.CancelScope,
        modules: ModuleSet,
        pipeline: Pipeline,
    ) -> None:
        self._reference = module
        self._scope = scope
        self._modules = modules
        self._pipeline = pipeline
        builders = pipeline.builders._replace(tenant=self.program.spec.tenant, worker=m.BACKGROUND)
        unit = self.program.later_unit(TOP_LEVEL)._replace(tiered=bool(self.program.profile))
        self._building = Building(builders, unit)

    @property
    def _module(self) -> ModuleState:
        if self._scope.cancel_called or not (module := self._reference()):
            raise _Superseded
        return module

    @property
    def program(self) -> Program:
        return self._module.current().program

    @property
    def _profile(self) -> LiveProfile:
        assert self.program.profile
        return self.program.profile

    async def optimise_whole(self) -> None:
        if not (build := self.program.whole_build(TOP_LEVEL)):
            build, _ = await self._add(await self._building.run(), BuildKind.WHOLE)
        self._modules.switch(module := self._module, [build])
        _log.info("module %r now runs at O%d", module.name, TOP_LEVEL)

    async def promote(self, tally: Tally) -> None:
        """Optimise the hot functions, and the loops in which frames have long been."""
        if not self._profile.review():
            return
        # Reading takes a while, in which more functions get hot and the counters say more.
        await self._split(None)
        self._profile.review()
        if self._profile.has_old_frames:
            await sleep_in_real_time(_TIME_TO_REPORT)
        sample = self._profile.sample(self.program.functions_by_address())
        if sample.hot or sample.loops:
            continued, promoted = await self._split(sample)
            await all_of(
                functools.partial(self._land_continuations, continued, sample),
                functools.partial(self._land_promotion, promoted, sample, tally),
            )

    async def _split(self, sample: Sample | None) -> list[Split | None]:
        return await self._building.begin(SplitHotCode(self._building.unit, sample)).value()

    async def _land_continuations(self, split: Split | None, sample: Sample) -> None:
        if not split:
            return
        try:
            outcome = await self._building.finish(split, is_urgent=True)
            build, interface = await self._add(outcome, BuildKind.CONTINUING)
        except JitError as error:  # which need not cost the promotion
            names = ", ".join(sample.loops)
            _log.warning("module %r cannot move up in %s: %s", self._module.name, names, str(error))
        else:
            self._move_up(build, interface, sample)

    async def _land_promotion(self, split: Split | None, sample: Sample, tally: Tally) -> None:
        if not split:
            return
        build, interface = await self._add(await self._building.finish(split), BuildKind.PARTIAL)
        module = self._module
        is_whole = self._profile.is_small and module.level != TOP_LEVEL
        self._modules.switch(module, [build])
        self._profile.settle(sample.hot, build.bodies)
        if is_whole:
            _log.info("module %r now runs at O%d", module.name, TOP_LEVEL)
        else:
            names = [e for e in dict.fromkeys([*sample.hot, *sample.loops]) if e in build.bodies]
            tally.add(self.program.spec.tenant.account, "promoted", len(names))
            shown = ", ".join(names[:_MOST_NAMES_LOGGED])
            shown += ", ..." if len(names) > _MOST_NAMES_LOGGED else ""
            message = "module %r now runs %d more functions at O%d: %s"
            _log.info(message, module.name, len(names), TOP_LEVEL, shown)
        self._move_up(build, interface, sample)

    async def _add(self, outcome: m.Outcome, kind: BuildKind) -> tuple[LoadedBuild, Interface]:
        loaded = await self._pipeline.load_later_build(outcome, self.program, kind, m.BACKGROUND)
        return self.program.add(loaded.build), loaded.context.interface

    def _move_up(self, build: LoadedBuild, interface: Interface, sample: Sample) -> None:
        """Give the loops any continuations that this build has."""
        made = interface.continuations.items()
        if addresses := {loop: build.bodies[name] for name, loops in made for loop in loops}:
            self._profile.move_up(addresses)
            names = ", ".join([name for name, loop in sample.loops.items() if loop in addresses])
            _log.info("module %r moves running calls up, in: %s", self._module.name, names)
