"""The worker's loop: read an order, carry it out under the time limit, answer."""

import gc
import os
import time
from collections.abc import Callable
from typing import Any

from .. import _os, _wire
from .._errors import CompileError, JitError
from .._wire import Recipe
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
    reader = _wire.FrameReader()

    def receive() -> tuple[Any, ...] | None:
        while data := os.read(socket, 1 << 16):
            if (value := reader.feed(data)) is not None:
                return value
        return None

    def send(value: tuple[Any, ...]) -> None:
        data = memoryview(_wire.frame(tuple(value)))
        while data:
            data = data[os.write(socket, data) :]

    if (settings := receive()) is None:
        return
    server = _Server(_wire.WorkerSettings._make(settings))
    send(server.context.target)
    while (order := receive()) is not None:
        send(server.answer(order))
        del order  # it may be a huge source
        tidy()


class _Server:
    def __init__(self, settings: _wire.WorkerSettings) -> None:
        _os.confine_worker(settings.memory_limit)
        os.nice(_BACKGROUND_NICENESS if settings.background else _NICENESS)
        self._settings = settings
        self._warnings: list[str] = []
        self.context = Context(settings.cpu)
        self._cache = settings.cache_dir and Cache(
            settings.cache_dir, self.context.target, self._warnings.append
        )
        gc.freeze()
        self._worn_at = _os.private_bytes() + min(_MAX_GROWTH, settings.memory_limit // 4)
        self._next_weighing = 0.0

    def answer(self, order: tuple[Any, ...]) -> _wire.Answer:
        kind, *arguments = order
        self._warnings.clear()
        limit = self._settings.compile_timeout
        if kind == _wire.BUILD:
            results = self._build([Recipe._make(each) for each in arguments])
        elif kind == _wire.GLUE:
            results = [self._attempt(max(limit, _LEAST_GLUE_TIME_LIMIT), build.glue, *arguments)]
        else:
            results = [self._attempt(limit, build.listing, Recipe._make(arguments))]
        return _wire.Answer(results, self._warnings, self._is_worn())

    def _is_worn(self) -> bool:
        if (now := time.monotonic()) < self._next_weighing:
            return False
        self._next_weighing = now + 0.05
        return _os.private_bytes() > self._worn_at

    def _attempt(self, limit: float, step: Callable[..., Any], *arguments: Any) -> Result:
        _os.die_after(limit)
        try:
            return _wire.COMPILED, step(self.context, *arguments)
        except JitError as error:
            return _wire.FAILED, tuple(_wire.Failure.of(error, getattr(error, "source", None)))
        except MemoryError:
            raise  # ending the process reports it as LLVM's own lack of memory is reported
        except Exception as error:
            message = f"jitactors could not process this source: {error!r}"
            return _wire.FAILED, tuple(_wire.Failure.of(CompileError(message)))
        finally:
            _os.die_after(0)

    def _build(self, recipes: list[Recipe]) -> list[Result | None]:
        """Build one recipe, or those of several that can be merged. None means: send it alone."""
        results: list[Result | None] = [None] * len(recipes)
        in_company = len(recipes) > 1
        limit = min(self._settings.compile_timeout, _COMPANY_TIME_LIMIT if in_company else 1e9)
        groups: dict[int, dict[int, Prepared]] = {}
        for index, recipe in enumerate(recipes):
            if self._cache and (found := self._cache.get(recipe)):
                results[index] = _wire.CACHED, found
            elif not in_company:
                results[index] = self._attempt(limit, build.alone, recipe)
            elif (attempt := self._attempt(limit, merge.admit, recipe))[0] == _wire.FAILED:
                results[index] = attempt
            elif attempt[1]:
                groups.setdefault(recipe.opt, {})[index] = attempt[1]
        for group in groups.values():
            status, parts = self._attempt(limit, merge.build_together, list(group.values()))
            if status == _wire.COMPILED:
                for index, part in zip(group, parts, strict=True):
                    results[index] = part and (_wire.COMPILED, part.pack())
        for recipe, result in zip(recipes, results, strict=True):
            if self._cache and result and result[0] == _wire.COMPILED:
                self._cache.put(recipe, result[1])
        return results
