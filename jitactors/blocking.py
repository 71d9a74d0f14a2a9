"""The Jit for plain threads. Its actors run under trio in a thread of their own."""

import contextlib
import functools
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ._api import jit as _jit
from ._api.loop_thread import LoopThread, Request, takes_options_of
from ._api.methods import Methods

__all__ = ["Jit", "open_jit"]

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Waiting(Methods):
    """Its coroutines block the thread, and so never suspend."""

    def __init__(self, thread: LoopThread) -> None:
        self.thread = thread

    async def _ask(self, message: object) -> Any:
        return _wait(self.thread, Request(), message)


def _blocking(
    method: Callable[Concatenate[Methods, _P], Coroutine[Any, Any, _R]],
) -> Callable[Concatenate["Jit", _P], _R]:
    @functools.wraps(method)
    def call(self: "Jit", /, *args: _P.args, **options: _P.kwargs) -> _R:
        try:
            method(self._waiting, *args, **options).send(None)
        except StopIteration as finished:
            return cast(_R, finished.value)
        raise AssertionError("a blocking request was suspended")

    return call


class Jit:
    """What `open_jit` yields. Any thread may call its methods, and each waits for its answer.

    Ctrl-C cancels the request that it interrupts, unless that has just taken effect.
    """

    def __init__(self, thread: LoopThread) -> None:
        self._waiting = _Waiting(thread)

    compile = _blocking(Methods.compile)
    reoptimize = _blocking(Methods.reoptimize)
    replace = _blocking(Methods.replace)
    free_generated_code = _blocking(Methods.free_generated_code)
    build = _blocking(Methods.build)
    load = _blocking(Methods.load)
    namespace = _blocking(Methods.namespace)
    inspect = _blocking(Methods.inspect)
    wait_idle = _blocking(Methods.wait_idle)
    statistics = _blocking(Methods.statistics)

    def __repr__(self) -> str:
        return self._waiting.thread.describe(__name__)


@takes_options_of(_jit.open_jit)
@contextlib.contextmanager
def open_jit(**options: Any) -> Iterator[Jit]:
    """Open a Jit for a `with` block. It takes the options of `jitactors.open_jit`.

    However the block ends, its workers and its thread have ended too. Handles keep working.
    """
    thread = LoopThread(options)
    try:
        _wait(thread, thread.opening)
        yield Jit(thread)
    finally:
        if thread.stop():
            thread.join()
            thread.closing.take()


def _wait(thread: LoopThread, request: Request, message: object = None) -> Any:
    if message:
        thread.check_caller()
    try:
        if message:
            thread.ask(request, message)
        request.wait()
    except BaseException:  # from a signal handler
        thread.cancel(request)
        request.wait()  # so that nothing takes effect after we raise
        request.values.clear()
        raise
    return request.take()
