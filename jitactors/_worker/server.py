"""Carry out each order under the time limit, and keep the worker's memory in bounds."""

import functools
import gc
import time
from collections.abc import Callable
from typing import Any

from .._errors import CompileError, JitError
from .._platform import confinement
from .._platform.host import HOST
from .._protocol import orders
from .._protocol.image import DIRECT, MERGED, PARTITIONED, PROMOTED
from .._protocol.orders import CompileUnit
from .._protocol.profiles import Sample
from . import build, history, passes
from .cache import Cache
from .ir import intake, sources
from .llvm.binding import Context, tidy
from .passes import libraries
from .passes.source import Source
from .routes import merged

# Sources that came together must not wait long for each other. Past this, each is tried alone.
_COMPANY_TIME_LIMIT = 1.0
_LEAST_GLUE_TIME_LIMIT = 10.0  # so that a strict compile_timeout cannot starve the first call
_MOST_FRAMES_LOGGED = 40
_MAX_GROWTH = 32 << 20
_KEEPS_A_SOURCE_FOR = 30.0  # idle seconds, for further promotions
_BYTES_KEPT_FOR_A_BYTE = 8  # of its text
_PAUSE, _BUSY_FOR_LONG = 0.5, 10.0

Result = tuple[int, Any]


class Server:
    """A background worker's time limits count CPU time, since a busy host can starve it."""

    def __init__(self, settings: orders.WorkerSettings) -> None:
        self._settings = settings
        self._limit = settings.compile_timeout  # of the order in hand
        self._warnings: list[str] = []
        self._bugs: list[str] = []
        self.context = _context_for(settings)
        self._cache = settings.cache_dir and Cache(
            settings.cache_dir, self.context.target, self._warnings.append
        )
        self._promoter: Any = None
        self._promoter_bytes = 0  # what keeping its source may take, which is no leak
        self._steps: dict[str, Callable[..., Result]] = {
            orders.SPLIT: self._split,
            orders.VERIFY: functools.partial(self._unless_cached, intake.verdict),
            orders.EMIT_UNEDITED: functools.partial(self._unless_cached, _emit_unedited),
            orders.EMIT: self._emit,
            orders.LINK: self._link,
            orders.PROMOTE: self._promote,
            orders.RECALL: self._recall,
            orders.LIBRARY: self._library,
            orders.INSPECT: self._inspect,
            orders.LIST_PIECE: self._list_piece,
        }
        gc.freeze()
        self._recycle_at = confinement.private_bytes() + min(
            _MAX_GROWTH, settings.memory_limit // 4
        )
        self._room_for_libraries = settings.memory_limit // 8
        self._needs_recycling = self._was_small = False
        self._overweight_since: float | None = None
        self._next_weighing = 0.0

    def answer(self, order: tuple[Any, ...]) -> orders.Answer:
        self._warnings.clear()
        self._bugs.clear()
        self._limit, order = orders.limit_of(order, self._settings.compile_timeout)
        started = time.process_time()
        try:
            notes = self._results(*order), self._warnings, self._bugs, self._needs_recycling
            return orders.Answer(*notes, cpu_seconds=time.process_time() - started)
        except libraries.LibraryMissing as missing:
            return orders.Answer([], self._warnings, self._bugs, False, *missing.args)

    def _results(self, kind: str, *arguments: Any) -> list[Any]:
        self._was_small = kind == orders.BUILD
        limit = self._limit
        if kind == orders.BUILD:
            results = self._build([CompileUnit._make(each) for each in arguments])
        elif kind == orders.GLUE:
            limit = max(limit, _LEAST_GLUE_TIME_LIMIT)
            results = [self._attempt(limit, _done, build.glue, self.context, *arguments)]
        else:
            results = [self._attempt(limit, self._steps[kind], *arguments)]
        if kind != orders.LIBRARY:  # the order that wanted it may want more
            libraries.forget_old()
        return results

    def tidy(self, stays_idle: Callable[[float], bool]) -> None:
        """Free LLVM's garbage, and weigh the process.

        Trim the heap only after a small build or a pause, since a large build reuses it.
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
        self._next_weighing = now + 0.05
        if not self._is_overweight():
            self._overweight_since = None
            return
        self._overweight_since = self._overweight_since or now
        if self._was_small or stays_idle(_PAUSE) or now > self._overweight_since + _BUSY_FOR_LONG:
            confinement.return_free_memory()
            self._needs_recycling = self._is_overweight()
            self._overweight_since = None

    def _attempt(self, limit: float, step: Callable[..., Result], *arguments: Any) -> Result:
        confinement.die_after(limit, self._settings.background)
        try:
            return step(*arguments)
        except JitError as error:
            return orders.FAILED, tuple(orders.Failure.of(error, getattr(error, "source", None)))
        except libraries.LibraryMissing:
            raise
        except MemoryError:
            raise  # ending the process reports it as LLVM's own lack of memory is reported
        except Exception as error:
            self._bugs.append(_traceback())
            message = f"jitactors could not process this source: {error!r}"
            return orders.FAILED, tuple(orders.Failure.of(CompileError(message)))
        finally:
            confinement.die_after(0, self._settings.background)

    # Small units

    def _build(self, units: list[CompileUnit]) -> list[Result | None]:
        """Build one unit, or those of several that can be merged. None means: send it alone."""
        cache, results = self._cache, dict[int, Result]()
        for number, unit in enumerate(units):
            if cache and (found := cache.get(cache.key(unit))):
                results[number] = orders.CACHED, found
        unbuilt = {number: unit for number, unit in enumerate(units) if number not in results}
        if len(units) > 1:
            results |= self._together(unbuilt)
        elif unbuilt:
            results[0] = self._attempt(self._limit, self._whole, units[0])
        for number, (status, packed) in results.items():
            if cache and status == orders.COMPILED:
                cache.put(cache.key(units[number]), packed)
        return list(map(results.get, range(len(units))))

    def _together(self, units: dict[int, CompileUnit]) -> dict[int, Result]:
        """A unit that cannot be read has its failure. One with no result must be sent alone."""
        attempt = functools.partial(self._attempt, min(self._limit, _COMPANY_TIME_LIMIT), _done)
        libraries.find([key for unit in units.values() for key in unit.inlined])
        read = {n: attempt(Source, self.context, unit, [MERGED]) for n, unit in units.items()}
        results = {number: each for number, each in read.items() if each[0] == orders.FAILED}
        status, members = attempt(merged.admit, {n: read[n][1] for n in read if n not in results})
        for group in merged.groups(members) if status == orders.DONE else ():
            status, parts = attempt(merged.build_together, self.context, [*group.values()])
            if status == orders.DONE:
                built = zip(group, parts, strict=True)
                results |= {n: (orders.COMPILED, part.pack()) for n, part in built if part}
        return results

    def _whole(self, unit: CompileUnit) -> Result:
        return orders.COMPILED, build.whole(passes.run(Source(self.context, unit)))

    # Large units

    def _split(self, fields: tuple[Any, ...], beside: str | None) -> Result:
        """`beside` is the order that another worker has for the same unit."""
        from .routes import partitioned  # which a worker that never needs it starts sooner without

        unit = CompileUnit._make(fields)
        key = self._cache.key(unit) if self._cache else None
        if self._cache and key and (found := self._cache.get(key)):
            return orders.CACHED, found
        routes = [PARTITIONED, DIRECT] if beside == orders.EMIT_UNEDITED else [PARTITIONED]
        read = sources.read(self.context, unit.sources, verifies=beside != orders.VERIFY)
        split = partitioned.split(passes.run(Source(self.context, unit, routes, read)))
        return orders.DONE, tuple(split._replace(cache_key=key))

    def _unless_cached(self, step: Callable[..., Any], fields: tuple[Any, ...]) -> Result:
        unit = CompileUnit._make(fields)
        if self._cache and self._cache.has(self._cache.key(unit)):
            return orders.DONE, None
        return orders.DONE, step(self.context, unit.sources[0])

    def _emit(self, *piece: Any) -> Result:
        from .routes import partitioned

        return orders.DONE, partitioned.emit(self.context, orders.Piece(*piece))

    def _link(self, link_inputs: bytes, cache_key: str | None, *objects: bytes) -> Result:
        from .routes import partitioned

        packed = partitioned.link(self.context, link_inputs, objects)
        if self._cache and cache_key:
            if orders.Compiled.unpack(packed).image.route == PROMOTED:
                history.add_promotion(self._cache, cache_key, packed)
            else:
                self._cache.put(cache_key, packed)
        return orders.COMPILED, packed

    # Tiering

    def _promote(self, fields: tuple[Any, ...], sampled: tuple[Any, ...] | None) -> Result:
        """With no sample, only read the source."""
        from .routes import promoted

        unit, cache = CompileUnit._make(fields), self._cache
        if self._promoter and self._promoter.unit == unit:
            promoter = self._promoter
        elif unit.is_large:
            self._forget_promoter()  # first, so that the two are never in memory together
            promoter = self._promoter = promoted.Promoter(self.context, unit)
            self._promoter_bytes = _BYTES_KEPT_FOR_A_BYTE * unit._replace(opt=0).cost
        elif sampled:  # a small one is quick to read, and is not kept
            promoter = promoted.Promoter(self.context, unit)
        if not sampled:
            return orders.DONE, None
        sample = Sample._make(sampled)
        earlier = history.exchange_profile(cache, unit, sample) if cache else []
        continued, hot = promoter.splits(sample, earlier)
        if cache and hot:
            hot = hot._replace(cache_key=cache.key(unit, history.PROMOTIONS))
        return orders.DONE, [each and tuple(each) for each in (continued, hot)]

    def _recall(self, fields: tuple[Any, ...]) -> Result:
        assert self._cache
        found = history.recall(self._cache, CompileUnit._make(fields))
        return orders.CACHED if found[1] else orders.DONE, found

    def _library(self, key: bytes, fields: tuple[Any, ...]) -> Result:
        before = confinement.private_bytes()
        source = Source(self.context, CompileUnit._make(fields))
        libraries.keep(key, passes.run(source, passes.FOR_A_LIBRARY))
        # Or a large one would look like a leak. A worker that has seen many is still recycled.
        grown = min(max(confinement.private_bytes() - before, 0), self._room_for_libraries)
        self._recycle_at += grown
        self._room_for_libraries -= grown
        return orders.DONE, None

    def _inspect(self, fields: tuple[Any, ...]) -> Result:
        """The result is the pieces to list."""
        from .routes import partitioned

        unit = CompileUnit._make(fields)
        source = passes.run(Source(self.context, unit, [PARTITIONED] * unit.is_large))
        return orders.DONE, partitioned.split(source).pieces

    def _list_piece(self, *fields: Any) -> Result:
        from .routes import partitioned

        piece = orders.Piece(*fields)
        with partitioned.open_piece(self.context, piece) as module:
            return orders.DONE, build.listing(self.context, module, piece.opt, piece.needs_passes)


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


def _emit_unedited(context: Context, source: str | bytes) -> list[bytes] | None:
    from .routes import direct

    return direct.emit(context, source)


def _traceback() -> str:
    import traceback  # which a worker that meets no bug starts sooner without

    return traceback.format_exc(limit=-_MOST_FRAMES_LOGGED)


def _done(step: Callable[..., Any], *arguments: Any) -> Result:
    return orders.DONE, step(*arguments)
