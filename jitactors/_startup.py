"""A program's constructors and destructors. Both are native code, so both run off the event loop.

One thread runs every destructor in the process. A program that has destructors is revived by its
finalizer and queued for that thread, so its memory and its imports last until they have run.
"""

import ctypes
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Sequence

from . import _os
from ._lifetime import Program

_Routine = ctypes.CFUNCTYPE(None)
_Resolver = ctypes.CFUNCTYPE(ctypes.c_size_t)


class MortalProgram(Program):
    __slots__ = ("__weakref__", "destructors", "pending", "undertaker", "watch")
    destructors: Sequence[int]
    pending: "Pending"
    undertaker: "_Undertaker"
    watch: "weakref.ref[MortalProgram]"

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # With no undertaker it never started; with another one, this is a forked child.
        if not exiting() and getattr(self, "undertaker", None) is _undertaker:
            _undertaker.receive(self)


def construct(
    program: Program,
    pending: "Pending",
    resolvers: Sequence[tuple[int, int]],
    constructors: Sequence[int],
    destructors: Sequence[int],
) -> None:
    """Run IFUNC resolvers, then constructors. Call it in a thread."""
    leases = program.imports.leases()  # these are calls in flight
    if isinstance(program, MortalProgram):
        program.destructors, program.pending = destructors, pending
        _undertaker.expect(program)
    for resolver, slot in resolvers:
        _os.store_word(slot, _Resolver(resolver)())
    for constructor in constructors:
        _Routine(constructor)()
    del leases


class Pending:
    """One Jit's programs that have been dropped, and whose destructors have yet to finish."""

    def __init__(self) -> None:
        self.count: list[None] = []  # any thread can change a list atomically

    def wait(self, timeout: float) -> bool:
        """Block until those dropped so far, and any that they alone held, have gone."""
        done = threading.Event()
        _undertaker.queue.put(done)
        return done.wait(timeout) or not self.count


class _Undertaker:
    def __init__(self) -> None:
        self.queue: queue.SimpleQueue[MortalProgram | threading.Event] = queue.SimpleQueue()
        self._watches: set[weakref.ref[MortalProgram]] = set()
        self._doomed: set[weakref.ref[MortalProgram]] = set()
        self._started = threading.Lock()

    def expect(self, program: MortalProgram) -> None:
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run, name="jitactors destructors", daemon=True).start()
        # The cycle collector clears weak references first, then finalizes in no useful order. So
        # the callbacks say how many programs to wait for before sorting them.
        program.watch = weakref.ref(program, self._doomed.add)
        self._watches.add(program.watch)
        program.undertaker = self

    def receive(self, program: MortalProgram) -> None:
        """Finalizers call this at any point in any thread, so it takes no lock."""
        program.pending.count.append(None)
        self._watches.discard(program.watch)
        self.queue.put(program)

    def _run(self) -> None:
        waiting: list[threading.Event] = []
        while True:
            self._bury(self._gather(waiting))
            while waiting and self.queue.empty():
                waiting.pop().set()

    def _gather(self, waiting: list[threading.Event]) -> list[MortalProgram]:
        programs: list[MortalProgram] = []
        while not (programs or waiting) or self._doomed or not self.queue.empty():
            if isinstance(item := self.queue.get(), threading.Event):
                waiting.append(item)
            else:
                self._doomed.discard(item.watch)
                del item.watch
                programs.append(item)
        return programs

    def _bury(self, programs: list[MortalProgram]) -> None:
        # An importer reaches more modules than anything that it imports, so it is popped first.
        programs.sort(key=lambda each: len(each.imports.reach()))
        while programs:
            pending = programs[-1].pending
            _destroy(programs.pop())
            pending.count.pop()  # only now: its drop, and its imports', are posted


def _destroy(program: MortalProgram) -> None:
    leases = program.imports.leases()
    for destructor in program.destructors:
        _Routine(destructor)()
    del leases
    # Break any cycle through a callback, which has been revived and would wait for another pass.
    for binding in program.bindings:
        binding.disarm()
    program.imports.drop_callbacks()


_undertaker = _Undertaker()


def _reset_in_child() -> None:
    global _undertaker
    _undertaker = _Undertaker()


_os.on_fork(after_in_child=_reset_in_child)
