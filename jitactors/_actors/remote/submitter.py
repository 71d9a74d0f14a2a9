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
        self.future: Future[bytes] | None = None


class Submitter:
    """Its methods return at once."""

    def __init__(self, executor: Executor) -> None:
        self._steps: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._executor = executor
        self.thread = threading.Thread(target=self._run, name="jitactors executor", daemon=True)
        self.thread.start()

    def submit(self, call: Call) -> None:
        self._steps.put(functools.partial(self._send, call))

    def cancel(self, call: Call) -> None:
        call.request = None
        self._steps.put(functools.partial(_cancel, call))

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
                call.future = self._executor.submit(far_side.carry_out, far_side.pack(request))
                call.future.add_done_callback(functools.partial(_deliver, call.finish))
        except Exception as error:
            call.finish(error.with_traceback(None))


def _cancel(call: Call) -> None:
    with contextlib.suppress(Exception):  # a cluster that has closed has nothing to cancel
        if call.future:
            call.future.cancel()


def _deliver(finish: Callable[[object], None], future: Future[bytes]) -> None:
    try:
        finish(far_side.unpack(future.result()))
    except BaseException as error:  # which the far side raised, so Ctrl-C there is no matter here
        finish(RuntimeError(f"{type(error).__name__}: {error}".removesuffix(": ")))
