"""One worker process, and the socket to it."""

import contextlib
import functools
import importlib.util
import os
import select
import signal
import socket
import subprocess
import sys
from typing import Any

import trio

from .. import _wire
from .._errors import CompilerCrashed
from .tasks import in_own_thread

_SCRIPT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_worker", "__main__.py")
_START_TIME_LIMIT = 120.0
_MAX_WORDS = 4000
_READ_SIZE = 1 << 18


class Died(Exception):
    def __init__(self, status: int, words: str) -> None:
        self.status = status  # negative for a signal; 0 if it is lost, as when SIGCHLD is ignored
        self.words = words  # the end of its standard error

    def __str__(self) -> str:
        try:
            cause = f"was ended by {signal.Signals(-self.status).name}"
        except ValueError:
            cause = f"exited with status {self.status}" if self.status else "ended"
        return f"{cause}: {self.words}" if self.words else cause


@functools.cache
def _llvmlite_folder() -> str:
    spec = importlib.util.find_spec("llvmlite")
    if spec is None or spec.origin is None:
        raise CompilerCrashed("a compiler's worker cannot start: llvmlite is not installed")
    return os.path.dirname(os.path.dirname(spec.origin))


class Process:
    def __init__(self, settings: _wire.WorkerSettings) -> None:
        try:
            self._spawn()
        except OSError as error:
            raise CompilerCrashed(f"a compiler's worker cannot start: {error}") from None
        self.pid = self._child.pid
        self.target: _wire.Target | None = None
        self._reader = _wire.FrameReader()
        self._words = b""
        self._unsent: memoryview | None = None
        with contextlib.suppress(OSError):  # if it is dead already, `greet` says why
            self._socket.send(_wire.frame(tuple(settings)), socket.MSG_NOSIGNAL)

    def _spawn(self) -> None:
        # Started from the event loop's own thread, because the worker dies with that thread.
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            self._socket, remote = socket.socketpair()
            self._errors, remote_errors = socket.socketpair()
            for stack, end in (
                *((ours, self._socket), (ours, self._errors)),
                *((theirs, remote), (theirs, remote_errors)),
            ):
                stack.enter_context(end)
            while remote.fileno() < 3:  # the application has closed a standard stream
                remote = theirs.enter_context(remote.dup())
            remote.setblocking(True)  # whatever socket.setdefaulttimeout says
            remote_errors.setblocking(True)
            arguments = [str(remote.fileno()), str(os.getpid()), _llvmlite_folder()]
            self._child = subprocess.Popen(
                [sys.executable or "", "-S", "-P", _SCRIPT, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=remote_errors.fileno(),
                stderr=remote_errors.fileno(),
                pass_fds=[remote.fileno()],
                # Ctrl-C is for the application. A new session would also keep it away, but Linux
                # schedules sessions apart, and the worker's niceness would then mean nothing.
                process_group=0,
            )
            ours.pop_all()
        self._socket.setblocking(False)
        self._errors.setblocking(False)

    async def greet(self) -> _wire.Target:
        """Wait for it to start, or raise Died."""
        if self.target is None:
            if not await self.answers_within(_START_TIME_LIMIT):
                raise await self._death()
            self.target = _wire.Target._make(await self.receive())
        return self.target

    def send_ahead(self, order: tuple[Any, ...]) -> None:
        """Send what the socket takes at once. `send` does the rest."""
        self._words = b""
        data = memoryview(_wire.frame(order))
        try:
            sent = self._socket.send(data, socket.MSG_NOSIGNAL)
        except OSError:
            sent = 0
        self._unsent = data[sent:]

    async def send(self, order: tuple[Any, ...]) -> None:
        if self._unsent is None:
            self.send_ahead(order)
        data, self._unsent = self._unsent, None
        while data:
            try:
                data = data[self._socket.send(data, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._socket)
            except OSError:
                raise await self._death() from None

    async def receive(self) -> tuple[Any, ...]:
        """Cancelling this loses nothing."""
        while self._socket.fileno() >= 0:  # its watcher may have seen it die first
            await trio.lowlevel.wait_readable(self._socket)
            try:
                if not (data := self._socket.recv(_READ_SIZE)):
                    break
                if (value := self._reader.feed(data)) is not None:
                    return value
            except BlockingIOError:
                continue
            except (OSError, _wire.ProtocolError):
                break
        raise await self._death()

    async def answers_within(self, seconds: float) -> bool:
        """In real time, which trio's clock need not be."""
        if self._socket.fileno() < 0:
            return True  # `receive` has the news
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        wait = functools.partial(poller.poll, seconds * 1000)
        return bool(poller.poll(0) or await in_own_thread(wait, abandon_on_cancel=True))

    async def listen(self) -> None:
        """Keep its last words, and return when it has ended."""
        with contextlib.suppress(trio.ClosedResourceError):
            while self._read_words():
                await trio.lowlevel.wait_readable(self._errors)

    def _read_words(self) -> bool:
        """Return whether there may be more."""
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
        """Kill and reap it, even under cancellation. Idempotent."""
        self.kill()
        if self._child.poll() is None:
            with trio.CancelScope(shield=True):
                await in_own_thread(self._child.wait)
        self._read_words()
        for end in (self._socket, self._errors):
            if end.fileno() >= 0:
                trio.lowlevel.notify_closing(end)
                end.close()

    def disown(self) -> None:
        """In a forked child: forget the parent's worker without touching it."""
        self._child.returncode = 0
        self._socket.close()
        self._errors.close()
