"""The Jit for plain threads. Its actors run under trio in a thread of their own."""

import functools
import logging
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from ._api import opening
from ._api.loop_thread import LoopThread, takes_options_of
from ._api.methods import Methods, Tenants
from ._errors import ClosedError
from ._protocol.tenants import THE_JIT, Tenant

__all__ = ["Jit", "open_jit"]

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Threads:
    """Opens one LoopThread for a Jit in each process, at its first need."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options, self._pid = options, os.getpid()
        self._locks: dict[int, threading.RLock] = {}  # by process: a fork may copy one held
        self._threads: dict[int, LoopThread] = {}  # the same
        self.is_closed = self.is_in_block = False

    @property
    def thread(self) -> LoopThread | None:
        """This process's. A forked child has its parent's only inside that one's `with` block."""
        latest = next(reversed([*self._threads.values()]), None)
        return latest if self.is_in_block or self.is_closed else self._threads.get(os.getpid())

    def opened(self) -> LoopThread:
        if (thread := self.thread) and not thread.has_lost_descriptors:
            return thread
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if (thread := self.thread) and thread.has_lost_descriptors:  # as a daemon's are
                del self._threads[os.getpid()]
            if self.is_closed and not self.thread:
                raise ClosedError("the Jit is closed")
            thread = self.thread or self._threads.setdefault(os.getpid(), _open(self._usable()))
        if self.is_closed:  # meanwhile, by a signal handler
            _close(thread)
        return thread

    def _usable(self) -> dict[str, Any]:
        """The options, less an executor in a forked child: its threads are the parent's."""
        if self._pid == os.getpid() or self._options["executor"] is None:
            return self._options
        logging.getLogger("jitactors").warning(
            "building locally: the executor belongs to the parent of this forked process"
        )
        return {**self._options, "executor": None}

    def close(self, waits: bool = True) -> None:
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            self.is_closed = True
        if thread := self.thread:
            _close(thread) if waits else thread.stop()


def _open(options: dict[str, Any]) -> LoopThread:
    thread = LoopThread(options)
    try:
        thread.opening.block(lambda: None, thread.stop)
    except BaseException:
        _close(thread)
        raise
    return thread


def _close(thread: LoopThread) -> None:
    if thread.stop():
        thread.join()
        thread.closing.take()


def _blocking(
    method: Callable[Concatenate[Methods, _P], Coroutine[Any, Any, _R]],
) -> Callable[Concatenate["Jit", _P], _R]:
    @functools.wraps(method)
    def call(self: "Jit", /, *args: _P.args, **options: _P.kwargs) -> _R:
        try:
            method(cast(Methods, self), *args, **options).send(None)
        except StopIteration as finished:
            return cast(_R, finished.value)
        raise AssertionError("a blocking request was suspended")

    return call


class Jit(Tenants):
    """What `open_jit` returns. Any thread may call its methods, and each waits for its answer.

    Ctrl-C cancels the request that it interrupts, unless that has just taken effect.
    """

    def __init__(
        self, threads: _Threads, tenant: Tenant = THE_JIT, whole: "Jit | None" = None
    ) -> None:
        self._threads, self._tenant = threads, tenant
        self._whole = whole  # which a tenant keeps open, and cannot close
        if whole is None:
            # A drop can happen on any thread, so it does not wait. At exit, workers die with us.
            weakref.finalize(self, threads.close, waits=False).atexit = False

    compile = _blocking(Methods.compile)
    reoptimize = _blocking(Methods.reoptimize)
    replace = _blocking(Methods.replace)
    free_generated_code = _blocking(Methods.free_generated_code)
    build = _blocking(Methods.build)
    load = _blocking(Methods.load)
    vectorize = _blocking(Methods.vectorize)
    query = _blocking(Methods.query)
    namespace = _blocking(Methods.namespace)
    inspect = _blocking(Methods.inspect)
    wait_idle = _blocking(Methods.wait_idle)
    statistics = _blocking(Methods.statistics)

    def _serving(self, tenant: Tenant) -> Self:
        return type(self)(self._threads, tenant, self._whole or self)

    def _ask(self, message: object) -> Any:
        request = self._threads.opened().checked_jit()._from_thread(message, self._tenant)
        return request.block(request.start, request.cancel)

    async def _request(self, message: object) -> Any:
        """Block the thread, so that a method's coroutine runs to its end in one step."""
        return self._ask(message)

    def close(self) -> None:
        """End its workers and its thread, unless it is a tenant. Handles keep working."""
        if self._whole is None:
            self._threads.close()

    def __enter__(self) -> Self:
        try:
            self._threads.opened().checked_jit()
            self._threads.is_in_block |= self._whole is None
        except KeyboardInterrupt:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if thread := self._threads.thread:
            return thread.describe(__name__, self._tenant)
        return f"<{'closed' if self._threads.is_closed else 'unopened'} {__name__}.Jit>"


@takes_options_of(opening.open_jit)
def open_jit(**options: Any) -> Jit:
    """A Jit that opens in a `with` block, or at its first request. See `jitactors.open_jit`.

    It closes at the end of that block, on `close`, or when it is dropped. Handles keep working.
    """
    return Jit(_Threads(opening.with_defaults(options)))
