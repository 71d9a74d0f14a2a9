"""What a request's caller hears of it: its progress, its record, and the log."""

import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs

from .._actors.records import OnRequest, RequestRecord
from .._actors.tasks import traceback_text
from .._actors.ticket import Note
from . import requests
from .options import Progress

_SUMMARY = (
    "%(request)s of %(module_name)r by route %(route)s: waited %(wait_seconds).4f s, "
    "ran %(build_seconds).4f s"
)

_log = logging.getLogger("jitactors")


def _directly(function: Callable[..., object], *arguments: object) -> None:
    function(*arguments)


class Caller(NamedTuple):
    """When a request was made, and how to get back to whoever made it."""

    started: float
    run: Callable[..., object] = _directly  # it calls a function in the caller's context, in order


@attrs.define
class Trace:
    """Adds up the notes about one request, and calls its hooks."""

    _caller: Caller
    _request: str
    _tenant: str | None
    _name: str | None
    _on_request: OnRequest | None
    _progress: Progress | None
    _route: str | None = None
    _waited: float = 0.0
    _cpu_seconds: float = 0.0
    _steps: int = 1

    def hear(self, note: Note) -> None:
        self._name = note.name or self._name
        self._route = self._route or note.route  # so "cache" or "remote" hides how it was made
        self._waited += note.waited
        self._cpu_seconds += note.cpu_seconds
        if note.progress and self._progress is not None:
            self._steps = note.progress[1]
            self._caller.run(_call, "progress", self._progress, *note.progress)

    def end(self, error: str | None) -> None:
        if self._progress is not None and not error:
            self._caller.run(_call, "progress", self._progress, self._steps, self._steps)
        self._caller.run(self._report, error)

    def _report(self, error: str | None) -> None:
        rest = time.perf_counter() - self._caller.started - self._waited
        named = self._request, self._name, self._route
        record = RequestRecord(*named, self._waited, rest, error, self._tenant, self._cpu_seconds)
        if _log.isEnabledFor(logging.DEBUG):
            fields = attrs.asdict(record)
            _log.debug(_SUMMARY + ", ended in %(error)s" * bool(error), fields, extra=fields)
        if self._on_request is not None:
            _call("on_request", self._on_request, record)


def trace_of(
    message: Any, caller: Caller, tenant: str | None, on_request: OnRequest | None
) -> Trace | None:
    """Start the trace of a request about code, unless no hook or log would hear of it."""
    progress = getattr(message, "progress", None)
    is_heard = on_request is not None or progress is not None or _log.isEnabledFor(logging.DEBUG)
    if not (is_heard and isinstance(message, requests.ABOUT_CODE)):
        return None
    kind = type(message).__name__.removesuffix("Native")
    return Trace(caller, kind, tenant, getattr(message, "name", None), on_request, progress)


def _call(name: str, hook: Callable[..., object], *arguments: Any) -> None:
    try:
        hook(*arguments)
    except Exception as error:
        _log.error("%s raised\n%s", name, traceback_text(error))
