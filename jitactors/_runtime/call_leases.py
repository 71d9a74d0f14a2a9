"""How a call takes its lease without the GIL.

A thunk cannot borrow the module's lease then, and threads would contend for its count. So each
Function keeps a holder of its own, from its first call until the module's lease changes.
"""

import contextlib
import weakref
from typing import Any

from .._platform import cpython, fork

# It stands in for the GIL, around each change of a module's lease and the tests that depend on it.
exclusion: Any = fork.lock if cpython.IS_FREE_THREADED else contextlib.nullcontext()


@cpython.native("holder", slots=("gate", "lease"))
class Holder:
    """It never changes, so a thunk that holds it may borrow its fields."""

    __slots__ = ("gate", "lease")

    def __init__(self, gate: object, lease: object) -> None:
        self.gate = gate
        self.lease = lease


def take(function: Any) -> Holder | None:
    """For a thunk whose function has none. None means that the call must be refused."""
    with exclusion:
        if (gate := function._gate) is None or gate.lease is None:
            return None
        cpython.disown(holder := Holder(gate, gate.lease))
        if gate.callers is None:
            gate.callers = weakref.WeakSet()
        gate.callers.add(function)
        function._holder = holder
    if function._gate is None:  # it was closed meanwhile
        function._holder = None
    return holder


def revoke(gate: Any) -> None:
    """Under `exclusion`, once its lease has changed."""
    callers, gate.callers = gate.callers, None
    for function in callers or ():
        function._holder = None
