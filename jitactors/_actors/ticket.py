"""The reply address of a public request, and the notes that actors send to it before the reply."""

from typing import Any

import attrs

from .._protocol.tenants import Tenant
from .mailbox import ReplyTo


@attrs.frozen
class Note:
    """Something that has happened to a request. The caller's side adds these up."""

    name: str | None = None  # of its module
    route: str | None = None
    waited: float = 0.0
    cpu_seconds: float = 0.0
    progress: tuple[int, int] | None = None


@attrs.frozen(eq=False, repr=False, weakref_slot=False)
class Ticket(ReplyTo):
    """A public request's address. It gets notes only if `is_traced`, since each wakes a task."""

    tenant: Tenant
    is_traced: bool

    def tell(self, **facts: Any) -> None:
        if self.is_traced:
            self.give(Note(**facts))
