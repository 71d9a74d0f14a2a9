"""How a call takes its lease without the GIL.

A thunk cannot borrow the module's lease then, and threads would contend for its count. So each
Function keeps a holder of its own, from its first call until the module's lease changes.
Nothing here takes a lock, which Ctrl-C could leave held.
"""

import contextlib
import weakref
from typing import Any

from .._platform import cpython


@cpython.native("holder", slots=("gate", "lease"))
class Holder:
    """It never changes, so a thunk that holds it may borrow its fields."""

    __slots__ = ("gate", "lease")

    def __init__(self, gate: object, lease: object) -> None:
        self.gate = gate
        self.lease = lease


def take(function: Any) -> Holder | None:
    """For a thunk whose function has none that is current. None means: refuse the call."""
    if (gate := function._gate) is None or (lease := gate.lease) is None:
        return None
    cpython.disown(holder := Holder(gate, lease))
    try:
        function._holder = holder
        gate.callers.add(weakref.ref(function, gate.callers.discard))
    finally:
        if gate.lease is not lease or function._gate is None:  # `revoke` or `close` may have been
            function._holder = None
    return holder


def no_callers() -> set[Any] | None:
    return set() if cpython.IS_FREE_THREADED else None


def revoke(callers: set[Any] | None) -> None:
    """Once their module's lease has changed."""
    while callers:
        with contextlib.suppress(KeyError):  # the last has just gone
            if function := callers.pop()():
                function._holder = None
