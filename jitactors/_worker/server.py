"""The worker's loop: read an order, carry it out under the time limit, answer."""

import gc
import os
import time
from collections.abc import Callable
from typing import Any

from .._errors import CompileError, JitError
from .._platform import processes
from .._protocol import orders, wire
from .._protocol.orders import CompileUnit
from . import build, merge
from .cache import Cache
from .llvm import Context, tidy
from .prepare import Prepared

# Sources that came together must not wait long for each other. Past this, each is tried alone.
_COMPANY_TIME_LIMIT = 1.0
_LEAST_GLUE_TIME_LIMIT = 10.0  # so that a strict compile_timeout cannot starve the first call
_MAX_GROWTH = 32 << 20
_NICENESS, _BACKGROUND_NICENESS = 3, 10  # where cores are short, the event loop goes first

Result = tuple[int, Any]


def serve(socket: int) -> None:
    reader = wire.FrameReader()

    def receive() -> tuple[Any, ...] | None:
        while data := os.read(socket, 1 << 16):
            if (value := reader.feed(data)) is not None:
                return value
        return None

    def send(value: tuple[Any, ...]) -> None:
        data = memoryview(wire.frame(tuple(value)))
        while data:
            data = data[os.write(socket, data) :]

    if (settings := receive()) is None:
        return
    server = _Server(orders.WorkerSettings._make(settings))
    send(server.context.target)
    while (order := receive()) is not None:
        send(server.answer(order))
        del order  # it may be a huge source
        tidy()


class _Server:
    """A background worker's time limits count CPU time, since a busy host can starve it."""

    def __init__(self, settings: orders.WorkerSettings) -> None:
        processes.confine_worker(settings.memory_limit)
        os.nice(_BACKGROUND_NICENESS if settings.background else _NICENESS)
        self._settings = settings
        self._warnings: list[str] = []
        self.context = Context(settings.cpu, settings.image_limit)
        self._cache = settings.cache_dir and Cache(
            settings.cache_dir, self.context.target, self._warnings.append
        )
        gc.freeze()
        self._recycle_at = processes.private_bytes() + min(_MAX_GROWTH, settings.memory_limit // 4)
        self._next_weighing = 0.0

    def answer(self, order: tuple[Any, ...]) -> orders.Answer:
        kind, *arguments = order
        self._warnings.clear()
        limit = self._settings.compile_timeout
        if kind == orders.BUILD:
            results = self._build([CompileUnit._make(each) for each in arguments])
        elif kind == orders.GLUE:
            results = [self._attempt(max(limit, _LEAST_GLUE_TIME_LIMIT), build.glue, *arguments)]
        else:
            results = [self._attempt(limit, build.listing, CompileUnit._make(arguments))]
        return orders.Answer(results, self._warnings, self._needs_recycling())

    def _needs_recycling(self) -> bool:
        if (now := time.monotonic()) < self._next_weighing:
            return False
        self._next_weighing = now + 0.05
        return processes.private_bytes() > self._recycle_at

    def _attempt(self, limit: float, step: Callable[..., Any], *arguments: Any) -> Result:
        processes.die_after(limit, self._settings.background)
        try:
            return orders.DONE, step(self.context, *arguments)
        except JitError as error:
            return orders.FAILED, tuple(orders.Failure.of(error, getattr(error, "source", None)))
        except MemoryError:
            raise  # ending the process reports it as LLVM's own lack of memory is reported
        except Exception as error:
            message = f"jitactors could not process this source: {error!r}"
            return orders.FAILED, tuple(orders.Failure.of(CompileError(message)))
        finally:
            processes.die_after(0, self._settings.background)

    def _alone(self, limit: float, unit: CompileUnit) -> Result:
        status, value = self._attempt(limit, lambda c: build.whole(c, Prepared(c, unit)))
        return orders.COMPILED if status == orders.DONE else status, value

    def _build(self, units: list[CompileUnit]) -> list[Result | None]:
        """Build one unit, or those of several that can be merged. None means: send it alone."""
        results: list[Result | None] = [None] * len(units)
        in_company = len(units) > 1
        limit = min(self._settings.compile_timeout, _COMPANY_TIME_LIMIT if in_company else 1e9)
        groups: dict[int, dict[int, Prepared]] = {}
        for index, unit in enumerate(units):
            if self._cache and (found := self._cache.get(unit)):
                results[index] = orders.CACHED, found
            elif not in_company:
                results[index] = self._alone(limit, unit)
            elif (attempt := self._attempt(limit, merge.admit, unit))[0] == orders.FAILED:
                results[index] = attempt
            elif attempt[1]:
                groups.setdefault(unit.opt, {})[index] = attempt[1]
        for group in groups.values():
            status, parts = self._attempt(limit, merge.build_together, list(group.values()))
            if status == orders.DONE:
                for index, part in zip(group, parts, strict=True):
                    results[index] = part and (orders.COMPILED, part.pack())
        for unit, result in zip(units, results, strict=True):
            if self._cache and result and result[0] == orders.COMPILED:
                self._cache.put(unit, result[1])
        return results
