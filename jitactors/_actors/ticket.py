"""What became of one request for code, on its way through the actors, for the log."""

import logging
import time
from typing import Any

import trio

from .mailbox import ReplyTo

_log = logging.getLogger("jitactors")


class Ticket(ReplyTo):
    """It travels with the job, and whoever holds that fills it in. Its reply is logged."""

    __slots__ = ("_kind", "name", "route", "sent", "waited")

    def __init__(self, channel: trio.MemorySendChannel[Any], kind: str) -> None:
        self._channel = channel
        self._kind = kind
        self.name: str | None = None
        self.route: str | None = None
        self.sent: float | None = None  # when the dispatcher got it, if it is about code
        self.waited = 0.0

    def took(self, route: str) -> None:
        """The first to be named stands, so "cache" or "remote" hides how the image was made."""
        self.route = self.route or route

    def give(self, outcome: Any) -> None:
        if self.sent is not None and self._channel and _log.isEnabledFor(logging.DEBUG):
            self._log(time.perf_counter() - self.sent - self.waited, outcome)
        super().give(outcome)

    def _log(self, seconds: float, outcome: object) -> None:
        error = type(outcome).__name__ if isinstance(outcome, Exception) else None
        fields = {
            "request": self._kind,
            "module_name": self.name,
            "route": self.route,
            "wait_seconds": self.waited,
            "build_seconds": seconds,
            "error": error,
        }
        text = "%(request)s of %(module_name)r by route %(route)s: waited %(wait_seconds).4f s, "
        text += "ran %(build_seconds).4f s" + ", ended in %(error)s" * bool(error)
        _log.debug(text, fields, extra=fields)
