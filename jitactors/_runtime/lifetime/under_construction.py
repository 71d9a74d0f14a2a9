"""Which modules and namespaces wait for the constructors that led to this code.

A constructor's callback must not wait for a request that waits for the constructor. A context
variable follows the callback into trio and asyncio.
"""

import contextlib
import contextvars
from collections.abc import Collection, Iterable, Iterator

from ..._errors import JitError
from .lifetimes import ModuleId

waiting = contextvars.ContextVar[Collection[ModuleId]]("waiting for constructors", default=())


@contextlib.contextmanager
def holding_up(keys: Iterable[ModuleId]) -> Iterator[None]:
    """Mark these as waiting for the constructors that run during the block."""
    held = set(keys)
    token = waiting.set(held)
    try:
        yield
    finally:
        held.clear()  # for the copies of this context, which may outlast it
        waiting.reset(token)


def check_is_free(key: ModuleId, what: str) -> None:
    if key in waiting.get():
        raise JitError(
            f"a constructor's callback cannot make a request of {what}, which waits for that "
            "constructor; make it before or after the compile"
        )
