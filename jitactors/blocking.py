"""The Jit for plain threads. Its actors run under trio in a thread of their own."""

import contextlib as _contextlib
import functools as _functools
import typing as _t
from collections import abc as _abc

from . import _jit
from ._loop_thread import LoopThread as _LoopThread
from ._methods import Methods as _Methods

__all__ = ["Jit", "open_jit"]

_P = _t.ParamSpec("_P")
_R = _t.TypeVar("_R")


class _Waiting(_Methods):
    """Its coroutines block the thread, and so never suspend."""

    def __init__(self, thread: _LoopThread) -> None:
        self.thread = thread

    async def _ask(self, message: object) -> _t.Any:
        request = self.thread.ask(message)
        try:
            request.done.result()
        except BaseException:  # Ctrl-C
            request.cancel()
            raise
        return request.take()


def _blocking(
    method: _abc.Callable[_t.Concatenate[_Methods, _P], _abc.Coroutine[_t.Any, _t.Any, _R]],
) -> _abc.Callable[_t.Concatenate["Jit", _P], _R]:
    @_functools.wraps(method)
    def call(self: "Jit", /, *args: _P.args, **options: _P.kwargs) -> _R:
        try:
            method(self._waiting, *args, **options).send(None)
        except StopIteration as finished:
            return _t.cast(_R, finished.value)
        raise AssertionError("a blocking request was suspended")

    return call


class Jit:
    """What `open_jit` yields. Any thread may call its methods, and each waits for its answer."""

    def __init__(self, thread: _LoopThread) -> None:
        self._waiting = _Waiting(thread)

    compile = _blocking(_Methods.compile)
    reoptimize = _blocking(_Methods.reoptimize)
    replace = _blocking(_Methods.replace)
    free_generated_code = _blocking(_Methods.free_generated_code)
    build = _blocking(_Methods.build)
    load = _blocking(_Methods.load)
    inspect = _blocking(_Methods.inspect)
    wait_idle = _blocking(_Methods.wait_idle)
    statistics = _blocking(_Methods.statistics)

    def __repr__(self) -> str:
        return repr(self._waiting.thread.jit).replace(".Jit", ".blocking.Jit")


def _in_thread(
    opener: _abc.Callable[_P, _contextlib.AbstractAsyncContextManager[_jit.Jit]],
) -> _abc.Callable[_P, _contextlib.AbstractContextManager[Jit]]:
    @_contextlib.contextmanager
    def open_jit(*args: _P.args, **options: _P.kwargs) -> _abc.Iterator[Jit]:
        """Open a Jit for a `with` block. It takes the options of `jitactors.open_jit`."""
        thread = _LoopThread(_functools.partial(opener, *args, **options))
        try:
            thread.opened.result()
            yield Jit(thread)
        finally:
            thread.stop()
            if not thread.is_inherited:
                thread.closed.result()

    return open_jit


open_jit = _in_thread(_jit.open_jit)
