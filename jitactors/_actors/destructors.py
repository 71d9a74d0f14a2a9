"""Wait for the process's destructor thread."""

import functools

from .._runtime import destructors
from .mailbox import Ingress, wait_for_thread


async def wait_for_destructors(ingress: Ingress, jit: object, patience: float = 0.5) -> bool:
    """Return whether a Jit's dropped programs have gone. The patience is real time."""
    if not destructors.has_programs(jit):
        return True
    start = functools.partial(destructors.notify_when_done, jit, patience)
    return bool(await wait_for_thread(ingress, start))
