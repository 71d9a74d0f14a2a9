"""Keep retired code for the threads that are running their `thread_local` destructors.

Those are calls in flight, but they have no Python and so take no lease. Glue counts them instead.
"""

import ctypes
import functools

from ..._platform import fork
from ..._protocol import glue_keys
from .. import doorbell
from ..calls import glue, thread_locals

_count = glue.cells["ending_threads"]  # in the form of a program's count of pending destructors
_kept: set[object] = set()


def keep(lease: object) -> None:
    """Hold a lease until no thread is ending. Call this once no slot leads to its code.

    A thread that starts to end later cannot reach that code, so a count of zero at any later moment
    is enough.
    """
    if glue_keys.THREADS in glue.addresses and thread_locals.has_pending_destructors(
        ctypes.addressof(_count)
    ):
        _kept.add(lease)
        doorbell.Listener(ctypes.addressof(_count), _release)
        _release()  # the doorbell may have rung already


def _release() -> None:
    leases = set(_kept)  # first: what is added later may be for a thread that the count lacks
    if not thread_locals.has_pending_destructors(ctypes.addressof(_count)):
        _kept.difference_update(leases)


fork.on_fork(after_in_child=functools.partial(setattr, _count, "value", 0))
