"""Wait for the process's destructor thread."""

import functools
import time

from .._runtime.lifetime import destructors
from .mailbox import Ingress, wait_for_thread


async def wait_for_destructors(ingress: Ingress, jit: object, patience: float = 0.5) -> bool:
    """Return whether a Jit's dropped programs have gone. The patience is real time."""
    deadline, before = time.monotonic() + patience, None
    while destructors.serves(jit):
        start = functools.partial(destructors.notify_when_done, jit, deadline - time.monotonic())
        if (destroyed := await wait_for_thread(ingress, start)) is None:
            return False
        # Without the GIL, the imports of a program that has just gone are dropped only when this
        # thread next runs. So ask again, until a round finds that nothing more has gone.
        if destroyed == before:
            break
        before = destroyed
    return True
