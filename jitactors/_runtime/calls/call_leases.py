"""How a call takes its lease without the GIL.

A thunk cannot borrow the module's lease then, and threads would contend for its count. So each
Function keeps a holder of its own, from its first call until the module's lease changes.
Nothing here takes a lock, which Ctrl-C could leave held.
"""

import contextlib
import weakref
from typing import Any

from ..._platform import cpython, objects


@cpython.native(objects.Holder)
class Holder:
    """One Function's hold on a lease. It never changes, so a thunk may borrow its fields."""

    __slots__ = ("lease", "lease_source")

    def __init__(self, lease_source: object, lease: object) -> None:
        self.lease_source = lease_source
        self.lease = lease


def take(function: Any) -> Holder | None:
    """Give a function a current holder, for its thunk. None means: refuse the call."""
    if (source := function._lease_source) is None or (lease := source.lease) is None:
        return None
    cpython.disown(holder := Holder(source, lease))
    try:
        function._holder = holder
        source.callers.add(weakref.ref(function, source.callers.discard))
    finally:
        # `revoke` or `close` may have run before the holder was stored.
        if source.lease is not lease or function._lease_source is None:
            function._holder = None
    return holder


def no_callers() -> set[Any] | None:
    return set() if cpython.IS_FREE_THREADED else None


def revoke(callers: set[Any] | None) -> None:
    """Take the holders from a module's callers, once its lease has changed."""
    while callers:
        with contextlib.suppress(KeyError):  # the last has just gone
            if function := callers.pop()():
                function._holder = None
