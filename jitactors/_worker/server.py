"""Carry out each order under the time limit, and keep the worker's memory in bounds."""

import functools
import gc
import time
from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import CompileError, JitError
from .._platform import confinement
from .._platform.host import HOST
from .._protocol import orders
from .._protocol.image import DIRECT, MERGED, PARTITIONED
from .._protocol.orders import Compiled, CompileUnit, Failure, Split
from .._protocol.profiles import Sample
from . import build, passes
from .ir import intake, sources
from .llvm.binding import Context, tidy
from .passes import libraries
from .passes.source import Source
from .routes import merged

# In seconds.
_COMPANY_TIME_LIMIT = 1.0  # for sources that came together, after which each is tried alone
_LEAST_GLUE_TIME_LIMIT = 10.0  # so that a strict compile_timeout cannot starve the first call
_KEEPS_A_SOURCE_FOR = 30.0  # while idle, for further promotions
_BETWEEN_WEIGHINGS = 0.05  # since one takes a call to the system
_PAUSE, _BUSY_FOR_LONG = 0.5, 10.0  # after either of which a large build's heap is trimmed

_MAX_GROWTH = 32 << 20  # bytes that LLVM may leak before the worker is recycled
_BYTES_KEPT_FOR_A_BYTE = 8  # of the text of a source that is kept
_MOST_FRAMES_LOGGED = 40

_T = TypeVar("_T")


class Server:
    """Answers one worker's orders. It imports a part at first need, so that it starts sooner."""

    def __init__(self, settings: orders.WorkerSettings) -> None:
        self._is_background, self._memory_limit = settings.background, settings.memory_limit
        self._warnings: list[str] = []
        self._bugs: list[str] = []
        self.context = _context_for(settings)
        self._cache = None
        if settings.cache_dir:
            from .cache import Cache

            self._cache = Cache(settings.cache_dir, self.context.target, self._warnings.append)
        self._promoter: Any = None
        self._promoter_bytes = 0  # what keeping its source may take, which is no leak
        gc.freeze()
        growth = min(_MAX_GROWTH, settings.memory_limit // 4)
        self._recycle_at = confinement.private_bytes() + growth
        self._room_for_libraries = settings.memory_limit // 8
        self._needs_recycling = self._was_small = False
        self._overweight_since: float | None = None
        self._next_weighing = 0.0

    def answer(self, timed: orders.TimedOrder) -> orders.Answer:
        self._warnings.clear()
        self._bugs.clear()
        self._was_small, started = timed.is_small, time.process_time()
        try:
            results = self._results(*timed)
        except libraries.LibraryMissing as missing:
            return orders.Answer([], self._warnings, self._bugs, False, *missing.args)
        if not isinstance(timed.order, orders.ReadLibrary):  # whoever wanted it may want more
            libraries.forget_old()
        notes = self._warnings, self._bugs, self._needs_recycling
        return orders.Answer(results, *notes, cpu_seconds=time.process_time() - started)

    def _results(self, order: orders.Order[object], limit: float) -> list[Any]:
        match order:
            case orders.BuildUnits(units):
                return self._build(units, limit)
            case orders.MakeGlue():
                limit = max(limit, _LEAST_GLUE_TIME_LIMIT)
                return [self._attempt(limit, build.glue, self.context, order)]
        return [self._attempt(limit, self._carry_out, order)]

    def _attempt(self, limit: float, step: Callable[..., _T], *arguments: Any) -> _T | Failure:
        """Take a step under a limit: of CPU time in the background, which a host can starve."""
        confinement.die_after(limit, self._is_background)
        try:
            return step(*arguments)
        except JitError as error:
            return Failure.of(error, getattr(error, "source", None))
        except (libraries.LibraryMissing, MemoryError):
            raise  # the second ends the process, and is reported as LLVM's lack of memory is
        except Exception as error:
            import traceback

            self._bugs.append(traceback.format_exc(limit=-_MOST_FRAMES_LOGGED))
            return Failure.of(CompileError(f"jitactors could not process this source: {error!r}"))
        finally:
            confinement.die_after(0, self._is_background)

    # Small units

    def _build(self, units: list[CompileUnit], limit: float) -> list[Compiled | Failure | None]:
        """Build one unit, or those of several that can be merged. None means: send it alone."""
        cache = self._cache
        found = [cache.find(cache.key(unit)) if cache else None for unit in units]
        unbuilt = {number: unit for number, unit in enumerate(units) if not found[number]}
        if len(units) > 1:
            built = self._together(unbuilt, min(limit, _COMPANY_TIME_LIMIT))
        else:
            built = {number: self._attempt(limit, self._whole, units[0]) for number in unbuilt}
        for number, result in built.items():
            if cache and isinstance(result, Compiled):
                cache.keep(cache.key(units[number]), result)
        return [each or built.get(number) for number, each in enumerate(found)]

    def _together(
        self, units: dict[int, CompileUnit], limit: float
    ) -> dict[int, Compiled | Failure]:
        """Return the builds that could be merged, and the failures of units that cannot be read."""
        attempt = functools.partial(self._attempt, limit)
        libraries.find([key for unit in units.values() for key in unit.inlined])
        read = {n: attempt(Source, self.context, unit, [MERGED]) for n, unit in units.items()}
        results: dict[int, Any] = {n: e for n, e in read.items() if isinstance(e, Failure)}
        members: Any = attempt(merged.admit, {n: read[n] for n in read if n not in results})
        for group in () if isinstance(members, Failure) else merged.groups(members):
            parts: Any = attempt(merged.build_together, self.context, [*group.values()])
            if not isinstance(parts, Failure):
                results |= {n: part for n, part in zip(group, parts, strict=True) if part}
        return results

    def _whole(self, unit: CompileUnit) -> Compiled:
        return build.whole(passes.run(Source(self.context, unit)))

    # Every other order

    def _carry_out(self, order: orders.Order[object]) -> object:
        context, cache = self.context, self._cache
        match order:
            case orders.ReadLibrary(key, unit):
                return self._read_library(key, unit)
            case orders.RecallHistory(unit) if cache:
                return cache.recall(unit)
            case orders.SplitHotCode(unit, sample):
                return self._split_hot_code(unit, sample)
            case orders.VerifySource(unit):
                is_cached = cache and cache.has(cache.key(unit))
                return (None, []) if is_cached else intake.verdict(context, unit.sources[0])
            case orders.EmitUnedited(unit):
                from .routes import direct

                is_cached = cache and cache.has(cache.key(unit))
                return [] if is_cached else direct.emit(context, unit.sources[0])
        return self._in_pieces(order)

    def _in_pieces(self, order: orders.Order[object]) -> object:
        from .routes import partitioned

        context, cache = self.context, self._cache
        match order:
            case orders.SplitUnit(unit, verifies, may_be_direct):
                key = cache.key(unit) if cache else None
                if cache and key and (found := cache.find(key)):
                    return found
                routes = [PARTITIONED, DIRECT] if may_be_direct else [PARTITIONED]
                read = sources.read(context, unit.sources, verifies)
                source = passes.run(Source(context, unit, routes, read))
                return partitioned.split(source)._replace(cache_key=key)
            case orders.EmitPiece(piece):
                return partitioned.emit(context, piece)
            case orders.LinkObjects(link_inputs, key, objects):
                compiled = partitioned.link(context, link_inputs, objects)
                if cache and key:
                    cache.keep(key, compiled)
                return compiled
            case orders.SplitForListing(unit):
                source = passes.run(Source(context, unit, [PARTITIONED] * unit.is_large))
                return partitioned.split(source).pieces
            case orders.ListPiece(piece):
                return partitioned.listing(context, piece)
        raise TypeError(f"this worker cannot carry out a {type(order).__name__}")

    def _split_hot_code(self, unit: CompileUnit, sample: Sample | None) -> list[Split | None]:
        from .routes.promoted import Promoter

        if unit.is_large and not (self._promoter and self._promoter.unit == unit):
            self._forget_promoter()  # first, so that the two are never in memory together
            self._promoter = Promoter(self.context, unit)
            self._promoter_bytes = _BYTES_KEPT_FOR_A_BYTE * unit._replace(opt=0).cost
        if not sample:
            return []
        # A small source is quick to read, and is not kept.
        promoter = self._promoter if unit.is_large else Promoter(self.context, unit)
        earlier = self._cache.exchange_profile(unit, sample) if self._cache else []
        continued, hot = promoter.splits(sample, earlier)
        if self._cache and hot:
            hot = hot._replace(cache_key=self._cache.promotions_key(unit))
        return [continued, hot]

    def _read_library(self, key: bytes, unit: CompileUnit) -> bool:
        before = confinement.private_bytes()
        libraries.keep(key, passes.run(Source(self.context, unit), passes.FOR_A_LIBRARY))
        # A large one must not look like a leak. A worker that has seen many is still recycled.
        grown = min(max(confinement.private_bytes() - before, 0), self._room_for_libraries)
        self._recycle_at += grown
        self._room_for_libraries -= grown
        return True

    # Memory

    def tidy(self, stays_idle: Callable[[float], bool]) -> None:
        """Free LLVM's garbage, and weigh the process.

        A large build reuses the heap, so trimming it waits for a pause, unless memory is short.
        """
        tidy()
        self._weigh(stays_idle)
        if self._promoter and stays_idle(_KEEPS_A_SOURCE_FOR):
            self._forget_promoter()

    def _forget_promoter(self) -> None:
        self._promoter, self._promoter_bytes = None, 0

    def _is_overweight(self) -> bool:
        return confinement.private_bytes() > self._recycle_at + self._promoter_bytes

    def _weigh(self, stays_idle: Callable[[float], bool]) -> None:
        # One that is overweight looks after every order, or it could miss the pause that follows.
        if (now := time.monotonic()) < self._next_weighing and not self._overweight_since:
            return
        self._next_weighing = now + _BETWEEN_WEIGHINGS
        if not self._is_overweight():
            self._overweight_since = None
            return
        self._overweight_since = self._overweight_since or now
        is_overdue = now > self._overweight_since + _BUSY_FOR_LONG
        is_near_limit = confinement.private_bytes() > self._memory_limit // 2
        if self._was_small or is_overdue or is_near_limit or stays_idle(_PAUSE):
            confinement.return_free_memory()
            self._needs_recycling = self._is_overweight()
            self._overweight_since = None


def _context_for(settings: orders.WorkerSettings) -> Context:
    context, cpu = Context(settings.image_limit, settings.debug), settings.cpu
    if settings.features is not None:
        context.choose_cpu(cpu, (), settings.features)
    elif cpu in HOST.baselines:
        context.choose_cpu(cpu, HOST.baselines[cpu])
    elif cpu != "host":
        from .llvm import processors

        features = processors.features(context, cpu, context.host_features)
        context.choose_cpu("" if features is None else cpu, features or ())
    return context
