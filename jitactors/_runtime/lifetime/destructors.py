"""Run a program's destructors once it is dropped, off the event loop, and then let it go.

A program that has destructors is revived by its finalizer and queued for the `DestructorThread`,
so its memory and its imports last until they have run. That thread runs no native code itself. It
hands programs to runner threads, and starts another whenever all of those are blocked.
"""

import collections
import contextlib
import functools
import graphlib
import os
import queue
import threading
import time
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from ..._platform import cpython, fork
from ..._protocol import graphs
from .. import doorbell
from ..calls import thread_locals
from ..loading.builds import LoadedBuild
from ..loading.exports import Exports
from ..loading.symbol_table import SymbolTable
from .lifetimes import NO_DEPENDENCIES, Dependencies, Program
from .routines import MortalProgram, ProgramGroup

_Mortal = TypeVar("_Mortal", bound=MortalProgram)

_BLOCKED_AFTER = 0.05  # seconds in which no runner has finished anything
_RUNNER_LASTS = 0.2  # a destructor may give it a thread-local object, which waits for its end


class Watch(weakref.ref[MortalProgram]):
    """A weak reference to a program. Without the GIL, its callback may run after it is spent."""

    is_spent = False
    # A plain one hashes its program, which may be collected before the watch first enters a set.
    __hash__ = object.__hash__


class _Job:
    """A dropped program to destroy, or else a step in the imports between two of those."""

    def __init__(self, program: MortalProgram | None = None) -> None:
        self.program = program
        self.jit = program and program.jit
        self.order: graphlib.TopologicalSorter[_Job] | None = None  # of a dead cycle's jobs


class _Waiter(NamedTuple):
    """Someone who waits for one Jit's destructors."""

    jit: object
    deadline: float
    notify: Callable[[int | None], None]


_Item = MortalProgram | Watch | _Waiter | Callable[[], None]


class DestructorThread:
    """One for the process. Other threads reach its state only through its inbox."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[_Item] = queue.SimpleQueue()
        # Written in C, so that Ctrl-C cannot come between a drop and its record.
        finalizer = property(functools.partial(types.MethodType, self._inbox.put))
        MortalProgram.__del__ = finalizer  # type: ignore[attr-defined]
        self._door = threading.Lock()  # over the next two, which its own thread never touches
        self._served = weakref.WeakSet[object]()  # the Jits that it has made programs for
        self._is_started = False
        # The cycle collector clears weak references first, then finalizes in no useful order. So
        # their callbacks say which programs it found, and how many to wait for before sorting.
        self._watches: set[Watch] = set()
        self._expected: set[Watch] = set()
        self._collected: list[MortalProgram] = []
        self._ready: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._pending: collections.Counter[object] = collections.Counter()  # ready or running
        self._destroyed: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
        # By the address of the count that each waits for.
        self._postponed: dict[int, tuple[_Job, doorbell.Listener]] = {}
        self._waiters: list[_Waiter] = []
        self._runners = 0
        self._progress_at = 0.0

    # For any thread

    def make(self, kind: type[_Mortal], jit: object, *arguments: Any) -> _Mortal:
        """Make a program that comes back here. If the thread cannot start, none is made."""
        with self._door:
            if not self._is_started:
                name = "jitactors destructors"
                threading.Thread(target=self._run, name=name, daemon=True).start()
                self._is_started = True
            self._served.add(jit)
        program = kind(*arguments)
        program.jit, program.pid, program.destructors = jit, os.getpid(), []
        program.watch = watch = Watch(program, self._expected.add)
        self._inbox.put(watch)
        return program

    def serves(self, jit: object) -> bool:
        with self._door:
            return jit in self._served

    def notify_when_done(
        self, jit: object, patience: float, notify: Callable[[int | None], None]
    ) -> None:
        self._inbox.put(_Waiter(jit, time.monotonic() + patience, notify))

    # For its own thread

    def _run(self) -> None:
        while True:
            is_busy = self._waiters or not self._ready.empty()
            with contextlib.suppress(queue.Empty):
                self._handle(self._inbox.get(timeout=_BLOCKED_AFTER / 2 if is_busy else None))
            if self._inbox.empty() and not self._expects_more() and self._collected:
                self._sort_collected()
            self._add_runner_if_blocked()
            self._answer_waiters()

    def _expects_more(self) -> bool:
        """Whether the collector has found programs that it has yet to finalize."""
        expected = list(self._expected)
        self._expected.difference_update([each for each in expected if each.is_spent])
        return not all(each.is_spent for each in expected)

    def _handle(self, item: _Item) -> None:
        if isinstance(item, Watch):
            self._watches.add(item)
        elif isinstance(item, _Waiter):
            self._waiters.append(item)
        elif not isinstance(item, MortalProgram):
            item()
        elif item.pid == os.getpid():  # a forked child runs none of its parent's
            self._pending[item.jit] += 1
            watch = cast(Watch, item.watch)
            del item.watch
            watch.is_spent = True
            self._watches.discard(watch)
            if watch in self._expected:
                self._expected.discard(watch)
                self._collected.append(item)
                item.dependencies.offer.drop_callbacks()  # its module is in the dead cycle too
            else:
                self._ready.put(_Job(item))

    def _sort_collected(self) -> None:
        """Make each of a dead cycle's programs wait for those that import it, at any depth."""
        collected, self._collected = self._collected, []
        jobs = collections.defaultdict[Program, _Job](_Job, {e: _Job(e) for e in collected})
        order = graphlib.TopologicalSorter[_Job](dict.fromkeys(jobs.values(), ()))

        def imports_of(importer: Program) -> list[Program]:
            members = importer.parts() if isinstance(importer, ProgramGroup) else ()
            imports = [*members, *[each.program for each in importer.dependencies.leases() if each]]
            for program in imports:
                order.add(jobs[program], jobs[importer])
            return imports

        graphs.post_order(list(jobs), imports_of)
        # Live modules may be swapped during the walk, and so seem to form a cycle. No dead program
        # waits for those.
        with contextlib.suppress(graphlib.CycleError):
            order.prepare()
        self._schedule_ready(order)
        for program in collected:
            self._count_down(program.jit)

    def _schedule_ready(self, order: graphlib.TopologicalSorter[_Job]) -> None:
        while ready := order.get_ready():
            for job in ready:
                if job.program:
                    job.order = order
                    self._schedule(job)
                else:
                    order.done(job)

    def _schedule(self, job: _Job) -> None:
        self._pending[job.jit] += 1
        self._ready.put(job)

    def _count_down(self, jit: object) -> None:
        self._pending[jit] -= 1
        if not self._pending[jit]:
            del self._pending[jit]

    def _finished(self, job: _Job) -> None:
        self._progress_at = time.monotonic()
        if (order := job.order) is not None:
            job.order = None
            order.done(job)
            self._schedule_ready(order)
        self._destroyed[job.jit] = self._destroyed.get(job.jit, 0) + 1
        self._count_down(job.jit)
        if cpython.IS_FREE_THREADED and callable(job.jit):
            job.jit()  # only its own thread can free what the program held

    def _postpone(self, job: _Job, count: int) -> None:
        """Keep a program until the threads that have its destructors pending have ended."""
        resume = functools.partial(self._resume, count)
        listener = doorbell.Listener(count, functools.partial(self._inbox.put, resume))
        self._postponed[count] = job, listener
        if not thread_locals.has_pending_destructors(count):  # the doorbell may have rung already
            resume()
        self._count_down(job.jit)

    def _resume(self, count: int) -> None:
        """Schedule a postponed job. If that is too early, it is only postponed again."""
        if count in self._postponed:
            job, listener = self._postponed.pop(count)
            listener.remove()
            self._schedule(job)

    def _add_runner_if_blocked(self) -> None:
        now = time.monotonic()
        if not self._ready.empty() and (
            not self._runners or now > self._progress_at + _BLOCKED_AFTER
        ):
            self._progress_at = now
            with contextlib.suppress(RuntimeError, MemoryError):  # then the next round tries again
                name = "jitactors destructor"
                threading.Thread(target=self._run_jobs, name=name, daemon=True).start()
                self._runners += 1

    def _runner_left(self) -> None:
        self._runners -= 1

    def _answer_waiters(self) -> None:
        now = time.monotonic()
        for waiter in list(self._waiters):
            is_done = waiter.jit not in self._pending and self._inbox.empty()
            if is_done or now > waiter.deadline:
                self._waiters.remove(waiter)
                waiter.notify(self._destroyed.get(waiter.jit, 0) if is_done else None)

    # For runners

    def _run_jobs(self) -> None:
        end = time.monotonic() + _RUNNER_LASTS
        with contextlib.suppress(queue.Empty):
            while (left := end - time.monotonic()) > 0:
                self._inbox.put(self._run_job(self._ready.get(timeout=left)))
        self._inbox.put(self._runner_left)

    def _run_job(self, job: _Job) -> Callable[[], None]:
        assert job.program
        if count := job.program.destroy():
            return functools.partial(self._postpone, job, count)
        job.program = None  # first, so that what it alone held is in the inbox
        return functools.partial(self._finished, job)


_thread = DestructorThread()


def new_program(
    jit: object,
    dependencies: Dependencies,
    symbols: SymbolTable,
    exports: Exports,
    first: LoadedBuild,
) -> MortalProgram:
    if thread_locals.destructor_count(symbols):
        doorbell.start()
    return _thread.make(MortalProgram, jit, dependencies, symbols, exports, first)


def new_group(
    jit: object, members: Callable[[], Sequence[Program]], around: Dependencies = NO_DEPENDENCIES
) -> ProgramGroup:
    return _thread.make(ProgramGroup, jit, members, around)


def notify_when_done(jit: object, patience: float, notify: Callable[[int | None], None]) -> None:
    """Call `notify`, from any thread, once the programs that a Jit has dropped so far have gone.

    It is told how many have gone in all, or None if they take over `patience` in real time.
    """
    _thread.notify_when_done(jit, patience, notify)


def serves(jit: object) -> bool:
    """Whether a Jit has ever had a program with destructors. If not, there is no need to ask."""
    return _thread.serves(jit)


def _reset_in_child() -> None:
    global _thread
    _thread = DestructorThread()


fork.on_fork(after_in_child=_reset_in_child)
