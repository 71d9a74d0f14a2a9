"""Keep retired code for the threads that are running their `thread_local` destructors.

Those are calls in flight, but they have no Python and so take no lease. Glue counts them instead.
"""

import ctypes
import functools

from ..._platform import cpython, fork, layouts
from ..._platform.records import offset_of
from ..._protocol import glue_keys
from .. import doorbell
from ..calls import glue, thread_locals

_COUNT = ctypes.addressof(cpython.shared) + offset_of(layouts.Shared, "ending_threads")
_kept: set[object] = set()


def keep(lease: object) -> None:
    """Hold a lease until no thread is ending. Call this once no slot leads to its code.

    A thread that starts to end later cannot reach that code, so a count of zero at any later moment
    is enough.
    """
    if glue_keys.THREADS in glue.addresses and thread_locals.has_pending_destructors(_COUNT):
        _kept.add(lease)
        doorbell.Listener(_COUNT, _release)
        _release()  # the doorbell may have rung already


def _release() -> None:
    leases = set(_kept)  # first: what is added later may be for a thread that the count lacks
    if not thread_locals.has_pending_destructors(_COUNT):
        _kept.difference_update(leases)


fork.on_fork(after_in_child=functools.partial(setattr, cpython.shared, "ending_threads", 0))
