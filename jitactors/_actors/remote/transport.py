"""Send orders to the executor while it is well, and learn by probes when it is well again."""

import contextlib
import functools
import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import trio

from ..._protocol.orders import Target, TimedOrder, WorkerSettings
from ..mailbox import Mailbox, open_channel
from ..messages import RemoteWork
from ..tasks import sleep_in_real_time, spawn
from . import far_side

_GRACE = 3.0  # seconds past compile_timeout, for the far side to start a worker and to answer
_LONGEST_QUEUE = 10  # times that patience, for an order that waits while others are answered
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0  # before a probe
_CHEAP = 1 << 23  # a `CompileUnit.cost` of about a second
_TIME_TO_CANCEL = 1.0  # when the Jit closes

_log = logging.getLogger("jitactors")


class _Call:
    """One request to the far side. Some thread gives `finish` its result, or an exception."""

    def __init__(self, request: object, finish: Callable[[object], None]) -> None:
        self.request: object = request  # None once it has been sent, or is not wanted
        self.finish = finish
        self.packed = b""  # once it has been sent


class _Submitter:
    """The one thread that calls an executor, whose methods may block. These return at once."""

    def __init__(self, executor: Executor) -> None:
        self._steps: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._executor = executor
        # Equal calls share a future: Dask would give them one task, and cancel it for both.
        self._sent: dict[bytes, tuple[Future[bytes], set[_Call]]] = {}
        self.thread = threading.Thread(target=self._run, name="jitactors executor", daemon=True)
        self.thread.start()

    def submit(self, call: _Call) -> None:
        self._steps.put(functools.partial(self._send, call))

    def cancel(self, call: _Call) -> None:
        call.request = None
        self._steps.put(functools.partial(self._cancel, call))

    def stop(self) -> None:
        self._steps.put(None)

    def _run(self) -> None:
        while step := self._steps.get():
            step()
            del step

    def _send(self, call: _Call) -> None:
        request, call.request = call.request, None
        try:
            if request:
                if (packed := far_side.pack(request)) not in self._sent:
                    self._sent[packed] = self._executor.submit(far_side.carry_out, packed), set()
                call.packed, (future, calls) = packed, self._sent[packed]
                calls.add(call)
                future.add_done_callback(functools.partial(_deliver, call.finish))
        except Exception as error:
            call.finish(error.with_traceback(None))

    def _cancel(self, call: _Call) -> None:
        if call.packed:
            future, calls = self._sent[call.packed]
            calls.remove(call)
            if not calls:
                del self._sent[call.packed]
                with contextlib.suppress(Exception):  # a closed cluster has nothing to cancel
                    future.cancel()


def _deliver(finish: Callable[[object], None], future: Future[bytes]) -> None:
    try:
        finish(far_side.unpack(future.result()))
    except BaseException as error:  # which the far side raised, so Ctrl-C there is no matter here
        finish(RuntimeError(f"{type(error).__name__}: {error}".removesuffix(": ")))


class Transport:
    """The first compiler's way to the executor. It never shuts that down."""

    def __init__(
        self,
        executor: Executor | None,
        settings: WorkerSettings,
        compiler: Mailbox,
        nursery: trio.Nursery,
    ) -> None:
        self._executor = executor
        self._settings = settings
        self._compiler = compiler
        self._nursery = nursery
        self._submitter: _Submitter | None = None
        self._calls: dict[_Call, tuple[float, int]] = {}  # when each was sent, and its cost
        self._last_heard = 0.0
        self._is_down = self._is_watching = False
        self._pause = _FIRST_PAUSE

    async def carry_out(self, work: RemoteWork, target: Target) -> Any:
        """Return the order's result, or None if a local worker must do it."""
        if self._is_down or self._would_wait(work.cost):
            return None
        cpu, _, features = target.processor.partition(" ")
        # Without what a piece does not need, so that more applications send the same bytes.
        settings = self._settings._replace(
            cpu=cpu,
            features=features,
            python=None,
            compile_timeout=float(self._settings.compile_timeout),
            image_limit=0,
            cache_dir=None,
        )
        preamble = target.toolchain, settings
        order = TimedOrder(
            work.order, float(work.tenant.compile_timeout or settings.compile_timeout)
        )
        if isinstance(result := await self._exchange([*preamble, order], work.cost), Exception):
            self._give_up(result, preamble)
            return None
        self._pause = _FIRST_PAUSE
        return result

    def _would_wait(self, cost: int) -> bool:
        """Whether a cheap unit would queue behind dearer ones, which it can pass if it stays."""
        return cost < _CHEAP and any(each > max(2 * cost, 0) for _, each in self._calls.values())

    async def _exchange(self, request: object, cost: int = 0) -> object:
        """Return the far side's answer, or the exception that came in its place."""
        assert self._executor is not None
        try:
            submitter = self._submitter = self._submitter or _Submitter(self._executor)
        except RuntimeError as error:  # no thread could start
            return error.with_traceback(None)
        send, receive = open_channel()
        finish = functools.partial(self._compiler.ingress.post, send)
        submitter.submit(call := _Call(request, finish))
        self._calls[call] = time.monotonic(), cost
        if not self._is_watching:
            self._is_watching = True
            spawn(self._nursery, self._watch)
        try:
            with receive:
                answer = (await receive.receive())[0]
            self._last_heard = time.monotonic()
            return answer
        finally:
            del self._calls[call]
            submitter.cancel(call)  # which does nothing to a future that is done

    async def _watch(self) -> None:
        """Abandon the calls if the executor falls silent. Answers to earlier orders count."""
        patience = self._settings.compile_timeout + _GRACE
        try:
            while self._calls:
                oldest, _ = next(iter(self._calls.values()))
                due = min(max(oldest, self._last_heard), oldest + _LONGEST_QUEUE * patience)
                if (left := due + patience - time.monotonic()) <= 0:
                    self._abandon(TimeoutError("it stayed silent past compile_timeout"))
                await sleep_in_real_time(max(left, _FIRST_PAUSE))
        finally:
            self._is_watching = False

    def _abandon(self, reason: Exception) -> None:
        for call in self._calls:
            call.finish(reason)

    def _give_up(self, reason: Exception, preamble: tuple[object, ...]) -> None:
        if not self._is_down:
            self._is_down = True
            _log.warning("building locally until the executor answers again: %s", str(reason))
            self._abandon(reason)
            spawn(self._nursery, self._probe, preamble)

    async def _probe(self, preamble: tuple[object, ...]) -> None:
        try:
            while True:
                await sleep_in_real_time(self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                if not isinstance(await self._exchange([*preamble, None]), Exception):
                    _log.info("the executor answers again")
                    return
        finally:
            self._is_down = False

    async def close(self) -> None:
        """_Call this once the nursery has ended."""
        if self._submitter:
            self._submitter.stop()
            join, limiter = self._submitter.thread.join, trio.CapacityLimiter(1)
            await trio.to_thread.run_sync(join, _TIME_TO_CANCEL, limiter=limiter)
