"""Programs that have destructors, and how to run those. `destructors.py` says when, and where."""

import collections
import contextlib
import logging
import weakref
from collections.abc import Callable, Sequence

from ..calls import thread_locals
from . import routines
from .lifetimes import Lease, Program

_log = logging.getLogger("jitactors")


class Watch(weakref.ref["MortalProgram"]):
    """A weak reference to a program. Without the GIL, its callback may run after it is spent."""

    is_spent = False
    # A plain one hashes its program, which may be collected before the watch first enters a set.
    __hash__ = object.__hash__


class MortalProgram(Program):
    """A program with destructors."""

    __slots__ = ("destructors", "entries_at_start", "jit", "pid", "successor", "watch")
    jit: object
    pid: int
    destructors: Sequence[int]  # empty until its constructors start
    entries_at_start: Sequence[int]
    successor: Lease
    watch: Watch  # for the destructor thread

    def arm(self, destructors: Sequence[int], entries: Sequence[int]) -> None:
        self.destructors, self.entries_at_start = destructors, entries

    def parts(self) -> Sequence[Program]:
        """The programs to destroy when this one goes, in the order of their construction."""
        return [self]

    @property
    def runs_after_retirement(self) -> bool:
        return True

    def retire(self, successor: Lease) -> None:
        super().retire(successor)
        # A thread's destructor takes no detour, so a stub may lead it into a later program.
        if self.symbols.takes_export_addresses and thread_locals.destructor_count(self.symbols):
            self.successor = successor


class ProgramGroup(MortalProgram):
    """Programs that may call each other, so that none is freed until all are destroyed."""

    __slots__ = ("members",)
    members: Callable[[], Sequence[Program]]

    def parts(self) -> Sequence[Program]:
        return self.members()


def destroy(whole: MortalProgram) -> int:
    """Return 0 when done, or else the address of the count of thread destructors to wait for."""
    parts, leases = whole.parts(), whole.dependencies.leases()  # as for any call in flight
    for program in reversed(parts):
        if isinstance(program, MortalProgram) and (count := _run_destructors(program)):
            return count
    # Break any cycle through a callback, which would wait for another collection.
    for program in parts:
        for binding in program.dependencies.bindings:
            binding.disarm()
    del leases
    return 0


def _run_destructors(program: MortalProgram) -> int:
    count = thread_locals.destructor_count(program.symbols)
    with contextlib.ExitStack() as stack:
        if program.destructors and program.symbols.takes_export_addresses:
            stack.enter_context(program.stubs.leading_this_thread_to(program.entries_at_start))
        remaining = program.destructors = collections.deque(program.destructors)
        # Any destructor may construct a thread-local object, on this very thread.
        while not (count and thread_locals.has_pending_destructors(count)):
            if not remaining:
                return 0
            try:
                routines.call(program, remaining.popleft())
            except Exception as error:
                _log.error("a destructor was cut short by %s", repr(error))
    return count
