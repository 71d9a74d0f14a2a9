"""Supervision: keep a worker process running for a compiler actor, and tell its deaths apart."""

import contextlib
import logging
import re
import time
from typing import Any

import trio

from ..._errors import CompilerCrashed, CompileTimeout
from ..._platform import supervision
from ..._protocol import orders
from ..._protocol.orders import Answer, Failure, Target, TimedOrder, WorkerSettings
from ..messages import Withdrawn
from ..tasks import spawn
from .process import Died, Process

RESTART_SECONDS = 0.15  # about what a restart costs, and so what an unwanted order gets to finish
_ATTEMPTS = 8  # for one order, and for restarts that no order has asked for
_LEAST_BACKGROUND_PATIENCE = 60.0  # on a busy host it can get no CPU for a long while
_OUT_OF_MEMORY = re.compile(
    r"out of memory|bad_alloc|MemoryError|[Aa]llocation failed|to map segment"
)

_log = logging.getLogger("jitactors")


def _is_fault(death: Died) -> bool:
    """Whether the worker ended by itself, and was not killed from outside."""
    return supervision.is_fault(death.status) if death.status else bool(death.words)


def _may_be_timeout(death: Died) -> bool:
    """Whether the worker's own timer ended it, as far as can be told when the status is lost."""
    return supervision.is_timeout(death.status) if death.status else not death.words


def _library_unit(order: orders.Order[object], wanted: bytes) -> orders.CompileUnit:
    """Return the source of a library that one of the order's units inlines from."""
    fields = order.units if isinstance(order, orders.BuildUnits) else order
    keys = [key for each in fields if isinstance(each, orders.CompileUnit) for key in each.inlined]
    return next(key.unit for key in keys if key == wanted and isinstance(key, orders.LibraryKey))


class Worker:
    """Carries out one order at a time. Its process starts when first needed."""

    def __init__(self, settings: WorkerSettings, nursery: trio.Nursery) -> None:
        self.settings = settings
        self._nursery = nursery
        self._turn = trio.Lock()
        self._process: Process | None = None
        self._processes: set[Process] = set()  # with one that is starting or ending
        self._busy: Process | None = None
        self._recycling = False
        self._idle_deaths = 0
        self._hurried: trio.Event | None = None  # set once that order is over
        self.restarts = 0
        self.seconds = self.cpu_seconds = 0.0  # of its last order. A fatal attempt counts in full

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def _start(self) -> Process:
        if self._process is None:
            self._process = self._spawn()
        return self._process

    def start_early(self, launched: list[supervision.Child]) -> None:
        with contextlib.suppress(Exception):  # whoever needs it tries again, and gets the reason
            self._process = self._spawn(launched)

    async def target(self) -> Target:
        """Start the process and wait for it, or raise CompilerCrashed."""
        async with self._turn:
            target = (await self._ready()).target
        assert target is not None
        return target

    def hurry(self) -> None:
        """Give the running order, which nobody wants, a moment to finish, and then stop it."""
        if self._hurried is None:
            self._hurried = trio.Event()
        if self._busy:
            self._busy.kill_unless_it_answers(RESTART_SECONDS)

    async def wait_if_hurried(self) -> None:
        if self._hurried is not None:
            await self._hurried.wait()

    async def carry_out(self, order: TimedOrder, is_shared: bool = False) -> list[Any]:
        """Return the order's results, or raise CompileError, or Withdrawn if it was stopped.

        An order that `is_shared` may run out of time through no fault of its jobs: it has several,
        or it is on a worker that must stay free for others.
        """
        try:
            self._turn.acquire_nowait()
        except trio.WouldBlock:
            await self._turn.acquire()
        self.seconds = self.cpu_seconds = 0.0
        try:
            return await self._with_libraries(order, is_shared)
        finally:
            self._turn.release()
            if self._hurried is not None:
                self._hurried.set()
            self._busy = self._hurried = None

    async def _with_libraries(self, order: TimedOrder, is_shared: bool) -> list[Any]:
        """Send the order, after any library that the worker says it lacks."""
        while wanted := (answer := await self._attempt(order, is_shared)).missing_library:
            reading = orders.ReadLibrary(wanted, _library_unit(order.order, wanted))
            timed = TimedOrder(reading, self.settings.compile_timeout)
            [result] = await self._with_libraries(timed, is_shared)
            if isinstance(result, Failure):
                raise result.error()
        return answer.results

    async def _attempt(self, order: TimedOrder, is_shared: bool) -> Answer:
        attempt = 0
        patience = max(order.limit, _LEAST_BACKGROUND_PATIENCE * self.settings.background)
        while True:
            process = self._busy = await self._ready()
            if self._hurried is not None:
                process.kill_unless_it_answers(RESTART_SECONDS)
            started = time.perf_counter()
            try:
                answer = await process.exchange(order, patience)
            except Died as death:
                self.seconds += (seconds := time.perf_counter() - started)
                self.cpu_seconds += seconds
                attempt, self._busy = attempt + 1, None
                if self._hurried is not None:
                    self._replace(process, "its order was cancelled", logging.INFO)
                    raise Withdrawn from None
                if is_shared and _may_be_timeout(death):
                    self._drop(
                        process, "a shared order was slow, so it is tried again", logging.DEBUG
                    )
                    raise CompileTimeout("a batch took too long") from None
                self._replace(
                    process, "it has stopped running" if process.has_stalled else f"it {death}"
                )
                self._blame_order(process, death, attempt, seconds, order.limit)
            except Exception as error:  # its socket may be in the middle of a frame
                self._replace(process, f"talking to it raised {error!r}")
                raise
            else:
                self.seconds += time.perf_counter() - started
                self._take_note(process, answer)
                return answer

    def _take_note(self, process: Process, answer: Answer) -> None:
        self._idle_deaths = 0
        self.cpu_seconds += answer.cpu_seconds
        for warning in answer.warnings:
            _log.warning("%s", warning)
        for traceback in answer.bugs:
            _log.error("a bug in worker %d: %s", process.pid, traceback)
        if answer.needs_recycling and not self._recycling:
            self._recycling = True
            spawn(self._nursery, self._recycle, process)

    def _blame_order(
        self, process: Process, death: Died, attempt: int, seconds: float, limit: float
    ) -> None:
        """Raise, unless the death may have come from outside and is worth another attempt."""
        settings = self.settings
        is_lost_and_late = not death.status and seconds >= limit
        if process.has_stalled or supervision.is_timeout(death.status) or is_lost_and_late:
            raise CompileTimeout(f"compiling took longer than compile_timeout, which is {limit} s")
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
        while (process := self._start()).target is None:
            try:
                await process.greet()
            except Died as death:
                attempt += 1
                self._process = None
                if _is_fault(death) or process.has_stalled or attempt >= _ATTEMPTS:
                    raise CompilerCrashed(f"a compiler's worker cannot start; it {death}") from None
                self.restarts += 1
            except Exception:
                self._process = None
                raise
        return process

    def _spawn(self, launched: list[supervision.Child] | None = None) -> Process:
        process = Process(self.settings, launched or [])
        self._processes.add(process)
        spawn(self._nursery, self._watch, process)
        spawn(self._nursery, process.keep_time)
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
        self.restarts += 1
        self._drop(process, reason, level)

    def _drop(self, process: Process, reason: str, level: int) -> None:
        _log.log(level, "replacing worker %d: %s", process.pid, reason)
        process.kill()  # and its watcher reaps it
        self._process = None
        # Otherwise the next order starts one. That, not a loop, reports why it cannot start.
        if self._idle_deaths < _ATTEMPTS and not self.settings.background:
            try:
                self._start()
            except Exception as error:
                _log.warning("%s", str(error))

    async def _recycle(self, old: Process) -> None:
        """Replace a worn process. Its successor starts first, so that no caller waits for that."""
        try:
            successor = self._spawn()
            await successor.greet()
        except Exception as error:
            _log.warning("cannot recycle worker %d: its successor %s", old.pid, str(error))
        else:
            async with self._turn:
                if self._process is old and not successor.has_ended:
                    _log.debug("recycled worker %d as %d", old.pid, successor.pid)
                    self._process, successor = successor, old
                successor.kill()
        self._recycling = False

    async def close(self) -> None:
        """Call this once the nursery has ended."""
        for process in self._processes:
            process.kill()
        for process in self._processes:
            await process.end()

    def disown(self) -> None:
        for process in self._processes:
            process.disown()
