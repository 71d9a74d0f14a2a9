"""One worker process, and the socket to it."""

import contextlib
import signal
from typing import Any

import trio

from ..._platform import supervision
from ..._platform.sockets import NO_SIGNAL
from ..._protocol import wire
from ..._protocol.orders import Answer, Target, TimedOrder, WorkerSettings
from .launch import cannot_start, launch

_START_TIME_LIMIT = 120.0
_TICK = 1.0  # seconds between looks at a busy worker
_MAX_WORDS = 4000
_READ_SIZE = 1 << 18


class Died(Exception):
    """How a worker ended."""

    def __init__(self, status: int, words: str) -> None:
        self.status = status  # negative for a signal; 0 if it is lost, as when SIGCHLD is ignored
        self.words = words  # the end of its standard error

    def __str__(self) -> str:
        try:
            cause = f"was ended by {signal.Signals(-self.status).name}"
        except ValueError:
            cause = f"exited with status {self.status}" if self.status else "ended"
        return f"{cause}: {self.words}" if self.words else cause


class Process:
    """A running worker. Its times are real time, which trio's clock need not be."""

    def __init__(self, settings: WorkerSettings, launched: list[supervision.Child]) -> None:
        """Take over the first of the `launched` workers, or else start one."""
        with contextlib.ExitStack() as on_failure:
            try:
                self._timer = on_failure.enter_context(contextlib.closing(supervision.Timer()))
            except (OSError, RuntimeError) as error:
                raise cannot_start(error) from None
            child = launched.pop(0) if launched else launch(settings)
            on_failure.pop_all()
        self._child, self._finish = child.popen, child.finish
        self._socket, self._errors = child.socket, child.errors
        self.pid = self._child.pid
        self.target: Target | None = None
        self.has_stalled = False
        self._reader = wire.FrameReader(copies_bytes=False)
        self._words = b""
        self._patience: float | None = None  # how long it may use no CPU, while it owes an answer
        self._stalled_for = 0.0
        self._cpu_time: int | None = None
        self._is_ticking = self._is_doomed = False
        self._ending = trio.Lock()

    # Orders

    async def greet(self) -> Target:
        """Wait for the worker to start, or raise Died. Any other error kills it too."""
        if self.target is None:
            try:
                self.target = await self._receive(_START_TIME_LIMIT)
            except Exception:
                self.kill()
                raise
        return self.target

    async def exchange(self, order: TimedOrder, patience: float) -> Answer:
        """Return the answer, or raise Died. A worker that uses no CPU for `patience` is killed."""
        self._words = b""
        self._expect(patience)
        for number, frame in enumerate(wire.frames(order, order.is_small)):
            if number:
                await trio.lowlevel.checkpoint()
            await self._send(memoryview(frame))
        answer: Answer = await self._receive(patience)
        return answer

    async def _send(self, data: memoryview) -> None:
        while data:
            try:
                data = data[self._socket.send(data, NO_SIGNAL) :]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._socket)
            except OSError:
                raise await self._death() from None

    async def _receive(self, patience: float) -> Any:
        self._expect(patience)
        while self._socket.fileno() >= 0:  # its watcher may have seen it die first
            await trio.lowlevel.wait_readable(self._socket)
            try:
                if not (data := self._socket.recv(_READ_SIZE)):
                    break
                if (value := self._reader.feed(data)) is not None:
                    self._patience, self._is_doomed = None, False
                    return value
            except BlockingIOError:
                continue
            except (OSError, wire.ProtocolError):
                break
        raise await self._death()

    # Time. The worker times its own orders, but not while it is stopped.

    def _expect(self, patience: float) -> None:
        # The next tick may be due at once, so it only takes a first reading.
        self._patience, self._stalled_for, self._cpu_time = patience, 0.0, -1
        if not self._is_ticking:
            self._set_timer(_TICK)

    def _set_timer(self, seconds: float) -> None:
        if not self._timer.closed:
            self._timer.set(seconds)
            self._is_ticking = True

    def kill_unless_it_answers(self, seconds: float) -> None:
        self._is_doomed = True
        try:
            self._set_timer(seconds)
        except OSError:
            self.kill()

    async def keep_time(self) -> None:
        """Kill the worker if it stalls or is doomed, and return. An idle worker has no ticks."""
        try:
            with contextlib.suppress(trio.ClosedResourceError):
                while not (self._ending.locked() or self._timer.closed or self.has_stalled):
                    await trio.lowlevel.wait_readable(self._timer)
                    if self._timer.closed or self._ending.locked() or not self._timer.has_expired():
                        continue  # it has been set again since
                    if self._is_doomed:
                        break
                    self._tick()
        finally:
            self.kill()

    def _tick(self) -> None:
        self._is_ticking = False
        if self._patience is not None:
            before, self._cpu_time = self._cpu_time, supervision.cpu_time(self.pid)
            self._stalled_for = self._stalled_for + _TICK if before == self._cpu_time else 0.0
            self.has_stalled = self._stalled_for > self._patience
            self._set_timer(_TICK)

    # The end

    async def listen(self) -> None:
        """Keep the worker's last words, and return when it has ended."""
        with contextlib.suppress(trio.ClosedResourceError):
            while self._read_words():
                await trio.lowlevel.wait_readable(self._errors)

    def _read_words(self) -> bool:
        """Read some of its standard error, and return whether there may be more."""
        try:
            data = self._errors.recv(_READ_SIZE)
        except BlockingIOError:
            return True
        except OSError:
            return False
        self._words = (self._words + data)[-_MAX_WORDS:]
        return bool(data)

    async def _death(self) -> Died:
        await self.end()
        return self.cause_of_death()

    def cause_of_death(self) -> Died:
        return Died(self._child.returncode, self._words.decode(errors="replace").strip())

    @property
    def has_ended(self) -> bool:
        return self._child.returncode is not None

    def kill(self) -> None:
        self._child.kill()

    async def end(self) -> None:
        """Kill and reap the worker, even under cancellation. Idempotent."""
        self.kill()
        with trio.CancelScope(shield=True):
            async with self._ending:
                if not self._timer.closed:
                    await self._reap()

    async def _reap(self) -> None:
        trio.lowlevel.notify_closing(self._timer)  # which ends `keep_time`
        while self._child.poll() is None:
            try:
                self._set_timer(0.001)
                await trio.lowlevel.wait_readable(self._timer)
            except OSError:
                self._child.wait()  # it has been killed, so this blocks only for a moment
        self._finish()
        self._read_words()
        for end in (self._socket, self._errors, self._timer):
            trio.lowlevel.notify_closing(end)
            end.close()

    def disown(self) -> None:
        """In a forked child: forget the parent's worker without touching it."""
        self._child.returncode = 0
        self._timer.disown()
        self._socket.close()
        self._errors.close()
