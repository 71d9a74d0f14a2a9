"""The lifetimes of modules, programs and calls in flight. CPython's reference counts do the work.

    handle -> ModuleState -> Lease -> Program -> Allocations
    call in flight --------> Lease -> the Leases of its imports, and its successor

Invariants:
- Memory is freed only when its Allocation is dropped, so whatever can reach code keeps it.
- A call holds one Lease, which reaches every program that the call could enter: those that were
  current when it began, and through successors all that came later.
- References point only to imports and forward in time, so there are no cycles.
- Only a module's owner changes it. Any thread may read it, hold it or drop it.
"""

import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..._errors import NotLoadedError
from ..._memory.allocation import Allocation, Blocks
from ..._platform import cpython, pages
from ..calls import call_leases
from ..calls.callbacks import Binding
from ..linking import imports
from ..loading.exports import Export, Exports
from ..loading.profile import Profile
from ..loading.spec import ModuleSpec
from ..loading.stubs import Stubs
from ..loading.symbol_table import SymbolTable
from ..namespace.entries import Linkage
from . import ending_threads

ModuleId = int
new_id = itertools.count().__next__

_ALL_BITS = 2**64 - 1
TOP_LEVEL = 3
PROFILED = 4  # in place of a level: the build with counters, and its promotions

_NO_BUILDS = (None,) * 5


class Membership:
    """A module's place in its owner's module set.

    Each compiler has a subclass, whose instances go back to it when they are dropped.
    """

    __slots__ = ("id",)

    def __init__(self, module: ModuleId) -> None:
        self.id = module
        cpython.hide_from_collector(self)


class Owner(NamedTuple):
    """Names the compiler that owns a module."""

    jit: object
    compiler: int
    report_use: Callable[["ModuleState"], None]  # any thread may call it


class Dependencies(NamedTuple):
    """What a program's code refers to, and so keeps."""

    modules: tuple["ModuleState", ...] = ()
    bindings: tuple[Binding, ...] = ()
    offer: imports.Offer = imports.NOTHING
    linkages: tuple[Linkage, ...] = ()

    def leases(self) -> tuple["Lease | None", ...]:
        return tuple([module.lease for module in self.modules])


NO_DEPENDENCIES = Dependencies()


class Program:
    """A source's globals, and its builds. A build's first block starts with its table."""

    __slots__ = (
        *("builds", "dependencies", "guard", "library_key", "membership"),
        *("profile", "spec", "stubs", "symbols"),
    )
    spec: ModuleSpec  # once it has started

    def __init__(self, stubs: Stubs, dependencies: Dependencies, symbols: SymbolTable) -> None:
        self.builds: tuple[Allocation | None, ...] = _NO_BUILDS  # by level
        self.stubs = stubs
        self.dependencies = dependencies
        self.symbols = symbols
        self.membership: Membership | None = None
        self.profile: Profile | None = None
        self.library_key: bytes | None = None  # a memo, for whoever first inlines from it
        self.guard = 0  # if its calls are guarded, the address of the arena's checkpoint word

    def add_build(self, level: int, build: Allocation) -> None:
        self.builds = (*self.builds[:level], build, *self.builds[level + 1 :])

    def table(self, level: int) -> int:
        """The address of a build's entry points, one for each export."""
        if self.profile and level == PROFILED:
            return self.profile.table
        build = self.builds[level]
        assert build is not None
        return build.blocks[0]

    def entries(self, level: int) -> list[int]:
        return pages.load_words(self.table(level), self.stubs.count)

    @property
    def blocks(self) -> Blocks:
        promotions = [each[0] for each in self.profile.promotions] if self.profile else ()
        return tuple(block for each in (*self.builds, *promotions) if each for block in each.blocks)

    def highest_level(self, level: int) -> int:
        if self.profile and level == PROFILED:
            return TOP_LEVEL if self.profile.promotions else 0
        return level

    @property
    def runs_after_retirement(self) -> bool:
        return False

    def retire(self, successor: "Lease") -> None:
        """Called when a replacement takes over."""


@cpython.native("lease", "table", "calls_out", "guard")
class Lease:
    """Stands for the code that a call beginning now could run."""

    __slots__ = ("imports", "program", "successor")
    table: int
    calls_out: int  # a mask: only such a program can meet a callback
    guard: int

    def __init__(self, program: Program, table: int) -> None:
        self.program = program
        self.imports: tuple[object, ...] = program.dependencies.leases()
        self.successor: Lease | None = None
        self.table = table
        self.calls_out = _ALL_BITS * program.symbols.calls_out
        self.guard = program.guard


class Pin(NamedTuple):
    """A holder that lives inside a ctypes object."""

    module: object
    anchor: object
    held: Lease | Program


@cpython.native("module", "calls", slots=("lease",))
class ModuleState:
    """What a module's owner publishes, and handles point to. It is loaded while it has a lease."""

    __slots__ = (
        *("__weakref__", "anchor", "callers", "exports", "imports", "is_tiering", "is_unloading"),
        *("lease", "level", "membership", "name", "owner", "space"),
    )
    calls: int  # counted by thunks, which report the step from zero

    def __init__(self, name: str, owner: Owner, membership: Membership) -> None:
        self.name = name
        self.owner = owner
        self.membership = membership
        self.lease: Lease | None = None
        self.level: int | None = None
        self.exports: Exports = {}
        self.imports = imports.NOTHING
        # Whoever keeps an address in the module keeps this too, and takes it before the lease.
        self.anchor = object()
        self.space: Any = None  # a weak reference to the namespace that it is a member of
        self.callers = call_leases.no_callers()
        self.is_unloading = False
        self.is_tiering = False
        self.calls = 1

    # For holders, on any thread

    def current(self) -> Lease:
        while self.is_unloading:  # which only a Python without the GIL can see
            time.sleep(0)
        if (lease := self.lease) is None:
            raise NotLoadedError(
                f"the code of module {self.name!r} was freed; reoptimize() brings it back"
            )
        return lease

    @property
    def state(self) -> "ModuleState":
        return self

    def call_target(self, export: Export) -> tuple["ModuleState", int]:
        """Whose lease a thunk takes, and where the lease's table has the code."""
        return self, export.number

    def address(self, export: Export) -> int:
        return self.current().program.stubs.address(export.number)

    def note_use(self) -> None:
        if self.calls == 0:
            self.calls = 1
            self.first_use()

    def first_use(self) -> None:
        if self.is_tiering:
            self.owner.report_use(self)

    # For its owner

    @property
    def is_anchored(self) -> bool:
        own, shared = cpython.reference_counts(self.anchor)
        return bool(own.value + (shared.value >> 2) > 1)

    def publish(self, lease: Lease | None) -> None:
        self.lease = lease
        call_leases.revoke(self.callers)

    def start(self, program: Program, level: int, exports: Exports) -> Program | None:
        """Make `program` the module's own, and return the one that this retires."""
        program.membership = self.membership
        lease, old = Lease(program, program.table(level)), self.lease
        # Before the slots change: a call under the old lease may enter the new program by a stub.
        if old:
            old.successor = lease
            old.program.retire(lease)
        program.stubs.point_to(program.entries(level))
        self.publish(lease)
        if old:
            ending_threads.keep(old)
        self.level = program.highest_level(level)
        self.exports = exports  # after the lease: a new export needs the new, longer table
        return old.program if old else None

    def switch(self, level: int) -> None:
        """Run another of the current program's builds. The lease covers them all."""
        lease = self.current()
        program = lease.program
        if lease.table != program.table(level):
            program.symbols.point_slots_to(level)
            if program.profile and level == PROFILED:
                program.profile.point_slots()
            self._enter(lease, level)

    def take_promotion(self) -> None:
        self._enter(self.current(), PROFILED)

    def _enter(self, lease: Lease, level: int) -> None:
        program = lease.program
        program.stubs.point_to(program.entries(level))
        lease.table, self.level = program.table(level), program.highest_level(level)

    def renew(self) -> None:
        """For calls from now on, let go of the leases that the imports no longer offer."""
        if old := self.lease:
            old.successor = Lease(old.program, old.table)
            self.publish(old.successor)

    def unload(self) -> Program | None:
        """Let go of the code and return its program, unless something has its address."""
        lease, (own, shared) = self.lease, cpython.reference_counts(self.anchor)
        # These statements make no call, so nothing else runs on this thread, nor with the GIL.
        self.is_unloading = True
        self.lease = lease if own.value + (shared.value >> 2) > 1 else None
        self.is_unloading = False
        call_leases.revoke(self.callers)
        if lease is None or self.lease:
            return None
        self.level = None
        return lease.program

    def await_use(self) -> None:
        """Have the next call reported. Calls through a stub are not seen, so assume those."""
        self.calls = 0
        if self.is_anchored:
            self.note_use()


def reaches(modules: Iterable[ModuleState], wanted: ModuleState) -> bool:
    """Whether `wanted` is one of the modules, or of their imports at any depth."""
    seen, unvisited = set(), list(modules)
    while unvisited:
        if (module := unvisited.pop()) is wanted or getattr(module, "space", None) is wanted:
            return True
        if module not in seen:
            seen.add(module)
            unvisited += module.imports.modules
    return False
