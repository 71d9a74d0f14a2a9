"""Supervision: keep a worker process running for a compiler actor, and tell its deaths apart."""

import logging
import re
import signal
import time
from typing import Any

import trio

from .. import _wire
from .._errors import CompileError, CompilerCrashed, CompileTimeout
from .._wire import Compiled, Failure, Recipe
from .process import Died, Process
from .tasks import spawn

_GRACE = 0.15  # seconds that an unwanted order gets to finish, since a restart costs about as much
_ATTEMPTS = 8  # for one order, and for restarts that no order has asked for
_OWN_FAULTS = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGTRAP)
_OUT_OF_MEMORY = re.compile(
    r"out of memory|bad_alloc|MemoryError|[Aa]llocation failed|to map segment"
)

_log = logging.getLogger("jitactors")


Order = tuple[Any, ...]


class Abandoned(Exception):
    """The order was hurried, and did not finish in time."""


def _is_fault(death: Died) -> bool:
    """Whether the worker ended by itself, and was not killed from outside."""
    return (death.status > 0 or -death.status in _OWN_FAULTS) if death.status else bool(death.words)


class Worker:
    """Carries out one order at a time. Its process starts when first needed."""

    def __init__(self, settings: _wire.WorkerSettings, nursery: trio.Nursery) -> None:
        self._settings = settings
        self._nursery = nursery
        self._turn = trio.Lock()
        self._process: Process | None = None
        self._processes: set[Process] = set()  # with one that is starting or ending
        self._recycling = False
        self._idle_deaths = 0
        self._hurried = False
        self._patience = trio.CancelScope()
        self.restarts = self.compiles = self.cache_hits = 0
        self.seconds = 0.0

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> Process:
        if self._process is None:
            self._process = self._spawn()
        return self._process

    async def target(self) -> _wire.Target:
        """Start the process and wait for it, or raise CompilerCrashed."""
        async with self._turn:
            target = (await self._ready()).target
        assert target is not None
        return target

    def hurry(self) -> None:
        """Nobody may want the running order: let it finish soon, or stop it."""
        self._hurried = True
        self._patience.cancel()

    async def build(self, recipe: Recipe) -> Compiled | Failure | None:
        """None means that it was hurried, and then stopped."""
        return (await self.finish(self.begin([recipe])))[0]

    def begin(self, recipes: list[Recipe]) -> Order:
        """Start to build, if that needs no waiting. The caller must `finish` the order."""
        order = (_wire.BUILD, *map(tuple, recipes))
        self._hurried = False
        if self._process and self._process.target and not self._turn.locked():
            self._process.send_ahead(order)
        return order

    async def finish(self, order: Order) -> list[Compiled | Failure | None]:
        """None stands for a recipe that should be tried again, alone."""
        count = len(order) - 1
        try:
            results = await self._run(order)
        except Abandoned:
            return [None] * count
        except CompileError as error:
            return [Failure.of(error)] if count == 1 else [None] * count
        return [each and self._outcome(*each) for each in results]

    def _outcome(self, status: int, value: Any) -> Compiled | Failure:
        if status == _wire.FAILED:
            return Failure._make(value)
        self.compiles += status == _wire.COMPILED
        self.cache_hits += status == _wire.CACHED
        return Compiled.unpack(value)

    async def ask(self, *order: Any) -> Any:
        """Carry out an order that has one result, or raise its error."""
        self._hurried = False
        [(status, value)] = await self._run(order)
        if status == _wire.FAILED:
            raise Failure._make(value).error()
        return value

    async def _run(self, order: Order) -> list[Any]:
        try:
            self._turn.acquire_nowait()
        except trio.WouldBlock:
            await self._turn.acquire()
        try:
            attempt = 0
            while True:
                process = await self._ready()
                started = time.perf_counter()
                try:
                    return await self._exchange(process, order)
                except Died as death:
                    attempt += 1
                    self._replace(process, f"it {death}")
                    self._blame_order(death, attempt, time.perf_counter() - started)
        finally:
            self._turn.release()

    async def _exchange(self, process: Process, order: Order) -> list[Any]:
        started = time.perf_counter()
        with trio.CancelScope() as self._patience:
            if self._hurried:
                self._patience.cancel()
            await process.send(order)
            reply = await process.receive()
        if self._patience.cancelled_caught:
            reply = await self._wait_briefly(process)
        answer = _wire.Answer._make(reply)
        self.seconds += time.perf_counter() - started
        self._idle_deaths = 0
        for warning in answer.warnings:
            _log.warning("%s", warning)
        if answer.worn and not self._recycling:
            self._recycling = True
            spawn(self._nursery, self._recycle, process)
        return answer.results

    async def _wait_briefly(self, process: Process) -> tuple[Any, ...]:
        if await process.answers_within(_GRACE):
            return await process.receive()
        self._replace(process, "its order was cancelled", logging.INFO)
        raise Abandoned

    def _blame_order(self, death: Died, attempt: int, seconds: float) -> None:
        """Raise, unless the death may have come from outside and is worth another attempt."""
        settings = self._settings
        if death.status == -signal.SIGALRM or (
            not death.status and seconds >= settings.compile_timeout
        ):
            raise CompileTimeout(
                f"compiling took longer than compile_timeout, which is {settings.compile_timeout} s"
            )
        if _OUT_OF_MEMORY.search(death.words):
            raise CompilerCrashed(
                "compiling needed more memory than compiler_memory_limit, which is "
                f"{settings.memory_limit} bytes; the worker {death}"
            )
        # LLVM usually says why it gives up. A silent fault gets the benefit of the doubt once.
        if attempt >= _ATTEMPTS or (_is_fault(death) and (death.words or attempt > 1)):
            raise CompilerCrashed(f"LLVM failed on this source; the worker {death}")

    async def _ready(self) -> Process:
        attempt = 0
        while (process := self.start()).target is None:
            try:
                await process.greet()
            except Died as death:
                attempt += 1
                self._process = None
                if _is_fault(death) or attempt >= _ATTEMPTS:
                    raise CompilerCrashed(f"a compiler's worker cannot start; it {death}") from None
                self.restarts += 1
        return process

    def _spawn(self) -> Process:
        process = Process(self._settings)
        self._processes.add(process)
        spawn(self._nursery, self._watch, process)
        return process

    async def _watch(self, process: Process) -> None:
        await process.listen()
        async with self._turn:  # an order in progress deals with the death first
            await process.end()
            self._processes.discard(process)
            if self._process is process:
                self._idle_deaths += 1
                self._replace(process, f"it {process.cause_of_death()}")

    def _replace(self, process: Process, reason: str, level: int = logging.WARNING) -> None:
        _log.log(level, "replacing worker %d: %s", process.pid, reason)
        process.kill()  # and its watcher reaps it
        self.restarts += 1
        self._process = None
        # Otherwise the next order starts one. That, not a loop, reports why it cannot start.
        if self._idle_deaths < _ATTEMPTS and not self._settings.background:
            try:
                self.start()
            except CompilerCrashed as error:
                _log.warning("%s", error)

    async def _recycle(self, worn: Process) -> None:
        """Start the successor first, so that no caller waits for it."""
        try:
            successor = self._spawn()
            await successor.greet()
        except (CompilerCrashed, Died, trio.ClosedResourceError) as error:
            _log.warning("cannot recycle worker %d: its successor %s", worn.pid, error)
        else:
            async with self._turn:
                if self._process is worn and not successor.has_ended:
                    _log.debug("recycled worker %d as %d", worn.pid, successor.pid)
                    self._process, successor = successor, worn
                successor.kill()
        self._recycling = False

    async def close(self) -> None:
        """Call this once the nursery has ended."""
        for process in self._processes:
            process.kill()
        while self._processes:
            await self._processes.pop().end()

    def disown(self) -> None:
        for process in self._processes:
            process.disown()
