"""Compile a function into a namespace, for a call that has reached its name and is waiting."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import attrs
import trio

from .._errors import ClosedError, InvalidArgument, JitError
from .._platform import fork
from .._runtime.guards import frames
from .._runtime.handles import Namespace
from .._runtime.lifetime import under_construction
from .._runtime.namespace.namespaces import NamespaceState
from . import requests
from .thread_request import ThreadRequest


class Supplier:
    """Calls `on_missing`, and compiles what that returns. Make it on the Jit's thread."""

    def __init__(
        self, on_missing: Callable[[str], Any], from_thread: Callable[[object], ThreadRequest]
    ) -> None:
        self._on_missing = on_missing
        self._from_thread = from_thread
        self._place = os.getpid(), threading.get_ident()
        self._locks = weakref.WeakValueDictionary[str, Any]()  # of names being compiled

    def __call__(self, space: NamespaceState, name: str) -> None:
        if self._place[0] != os.getpid():
            raise ClosedError(
                f"{name} cannot be compiled: the Jit is in the parent of this process"
            )
        with fork.lock:
            lock = self._locks.setdefault(name, threading.RLock())
        self._check_thread(name)
        # Before the lock, whose holder may be waiting for that constructor.
        under_construction.check_is_free(space.membership.id, "the namespace")
        with lock:
            if name not in space.definers and (found := self._on_missing(name)) is not None:
                request = self._from_thread(_into(space, found))
                request.block(request.start, request.cancel)

    def _check_thread(self, name: str) -> None:
        if self._place[1] == threading.get_ident() and trio.lowlevel.in_trio_run():
            raise JitError(
                f"{name} must be compiled first, which cannot happen while this call blocks the "
                "Jit's own thread; use `await function.in_thread(...)`"
            )


def _into(space: NamespaceState, found: Any) -> requests.Compile:
    message = found if isinstance(found, requests.Compile) else requests.Compile(found)
    if message.namespace is not None and message.namespace._open() is not space:
        raise InvalidArgument("on_missing returned a Compile for another namespace")
    if message.guard and not frames.this_thread().record.suspended:
        raise InvalidArgument(
            "on_missing returned a Compile with guard=True, but the call that waits for it began "
            "with no guard; compile its caller with guard=True too"
        )
    return attrs.evolve(message, namespace=Namespace(space))
