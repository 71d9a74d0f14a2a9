"""The one thread that calls an executor, since `submit` and `cancel` may block."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future

from . import far_side


class Call:
    """One request to the far side. Some thread gives `finish` its result, or an exception."""

    def __init__(self, request: object, finish: Callable[[object], None]) -> None:
        self.request: object = request  # None once it has been sent, or is not wanted
        self.finish = finish
        self.packed = b""  # once it has been sent


class Submitter:
    """Its methods return at once."""

    def __init__(self, executor: Executor) -> None:
        self._steps: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._executor = executor
        # Equal calls share a future: Dask would give them one task, and cancel it for both.
        self._sent: dict[bytes, tuple[Future[bytes], set[Call]]] = {}
        self.thread = threading.Thread(target=self._run, name="jitactors executor", daemon=True)
        self.thread.start()

    def submit(self, call: Call) -> None:
        self._steps.put(functools.partial(self._send, call))

    def cancel(self, call: Call) -> None:
        call.request = None
        self._steps.put(functools.partial(self._cancel, call))

    def stop(self) -> None:
        self._steps.put(None)

    def _run(self) -> None:
        while step := self._steps.get():
            step()
            del step

    def _send(self, call: Call) -> None:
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

    def _cancel(self, call: Call) -> None:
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
