"""The lifetimes of modules, programs and calls in flight. CPython's reference counts do the work.

    handle -> ModuleState -> Lease -> Program -> Allocations
    call in flight --------> Lease -> the Leases of its imports, and its successor

Invariants:
- Memory is freed only when its Allocation is dropped, so whatever can reach code keeps it.
- A call holds one Lease, which reaches every program that the call could enter: those that were
  current when it began, and through successors all that came later.
- References point only to imports and forward in time, so there are no cycles.
- Only a module's owner changes it, apart from `calls` and `callers`, which calls keep. Any thread
  may hold it or drop it, and a holder may read what the owner has published.
"""

import array
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from ..._errors import NotLoadedError
from ..._memory.allocation import Blocks
from ..._platform import cpython, objects, pages
from ..._protocol.orders import CompileUnit, Surroundings
from ..calls import call_leases
from ..calls.callbacks import Binding
from ..loading.builds import BuildKind, LoadedBuild
from ..loading.exports import Export, Exports
from ..loading.profile import LiveProfile
from ..loading.spec import ModuleSpec
from ..loading.stubs import Stubs
from ..loading.symbol_table import SymbolTable
from . import ending_threads

ModuleId = int
new_id = itertools.count().__next__

_ALL_BITS = 2**64 - 1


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
    pid: int
    compiler: int
    report_use: Callable[[ModuleId], None]  # posts a message to the owner, from any thread


class Importable(Protocol):
    """What an importer may ask of a module or a namespace that it holds."""

    @property
    def lease(self) -> "Lease | None": ...

    @property
    def membership(self) -> Membership: ...

    def note_use(self) -> None: ...


class Imports:
    """Keeps what a module was given to import. `linking.imports.Offer` adds the names."""

    __slots__ = ("surroundings",)

    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings

    def drop_callbacks(self) -> None:
        """Let go of the Python functions, which may be all that keeps a cycle alive."""


_NO_IMPORTS = Imports(Surroundings())


class Linkage(NamedTuple):
    """What a namespace gives a program that links against it."""

    addresses: Mapping[str, int]  # of the functions and variables that it needs
    slots: Mapping[str, int]  # of those functions that can only ever be members'
    exports: Mapping[str, int]  # the address that the namespace gives each of its own functions
    kept: object


class Dependencies(NamedTuple):
    """What a program's code refers to, and so keeps."""

    modules: tuple[Importable, ...] = ()
    bindings: tuple[Binding, ...] = ()
    offer: Imports = _NO_IMPORTS
    linkages: tuple[Linkage, ...] = ()
    live: object = None  # `callbacks.LIVE`, if it has kernels that may raise

    def leases(self) -> tuple["Lease | None", ...]:
        return tuple([module.lease for module in self.modules])


NO_DEPENDENCIES = Dependencies()


class Program:
    """A source's globals and its builds, with all that they refer to. No build goes before it does.

    Slots are the one record of which build a function runs, and only `run` stores to them. Python
    enters an export through its word in `table`, which the module's stubs copy. The program's own
    calls go through the words in its data, where it has any.
    """

    __slots__ = (
        *("__weakref__", "_own_table", "builds", "dependencies", "exports", "guard", "level"),
        *("membership", "profile", "spec", "stubs", "symbols"),
    )
    spec: ModuleSpec
    stubs: Stubs

    def __init__(
        self,
        dependencies: Dependencies,
        symbols: SymbolTable,
        exports: Exports,
        *builds: LoadedBuild,
    ) -> None:
        self.dependencies = dependencies
        self.symbols = symbols
        self.exports = exports
        self.builds = builds  # in the order loaded
        self.level = builds[0].level if builds else 0  # the highest that any function runs at
        self.membership: Membership | None = None
        self.profile: LiveProfile | None = None
        self.guard = 0  # if its calls are guarded, the address of the arena's checkpoint word
        self._own_table: array.array[int] | None = None

    @property
    def may_raise(self) -> bool:
        """Whether a call can end in an exception, or leave the program. It then needs a thunk."""
        return bool(self.guard or self.symbols.calls_out)

    @property
    def table(self) -> int:
        """The address of the exports' slots. Until one changes, the first build's words serve."""
        if self._own_table:
            return self._own_table.buffer_info()[0]
        return self.builds[0].memory.blocks[0]

    @property
    def blocks(self) -> Blocks:
        return tuple([block for build in self.builds for block in build.memory.blocks])

    def entries(self) -> list[int]:
        """Return where each export runs now."""
        return pages.load_words(self.table, len(self.exports))

    def whole_build(self, level: int) -> LoadedBuild | None:
        whole = (each for each in self.builds if each.kind is BuildKind.WHOLE)
        return next((each for each in whole if each.level == level), None)

    def tiered_builds(self) -> list[LoadedBuild]:
        """Return the build with counters, if there is one, and then its promotions."""
        return [e for e in self.builds if e.kind in (BuildKind.COUNTING, BuildKind.PARTIAL)]

    def add(self, build: LoadedBuild) -> LoadedBuild:
        """Return the build to run: a caller and the background may have built the same level."""
        if build.kind is BuildKind.WHOLE and (known := self.whole_build(build.level)):
            return known
        self.builds += (build,)
        return build

    def run(self, builds: Sequence[LoadedBuild]) -> None:
        """Point each function to the last of `builds` that has it. Threads may be calling."""
        entries, bodies = self.entries(), dict[str, int]()
        for build in builds:
            bodies.update(build.bodies)
            if build.kind is BuildKind.PARTIAL:
                for name in self.exports.keys() & build.bodies.keys():
                    entries[self.exports[name].number] = bodies[name]
            else:
                entries = pages.load_words(build.memory.blocks[0], len(entries))
        self.symbols.point_slots(dict(zip(self.exports, entries, strict=True)) | bodies)
        if self._own_table:
            pages.store_words(self.table, entries)
        elif entries != self.entries():
            self._own_table = array.array("Q", entries)
        self.level = max(each.level for each in builds)

    def retire(self, successor: "Lease") -> None:
        """Note that a replacement, which has this lease, is taking over."""
        if self.profile:
            self.profile.retire()

    def later_unit(self, level: int) -> CompileUnit:
        around = self.dependencies.offer.surroundings
        return CompileUnit(self.spec.sources, level, *around, later=True)

    def functions_by_address(self) -> dict[int, str]:
        """Return the name of each of its functions, by the address that a pointer to it has."""
        exports = {self.stubs.address(each.number): name for name, each in self.exports.items()}
        return self.symbols.stubs() | exports


@cpython.native(objects.Lease)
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


@cpython.native(objects.ModuleState)
class ModuleState:
    """What a module's owner publishes, and handles point to. It is loaded while it has a lease."""

    __slots__ = (
        *("__weakref__", "anchor", "callers", "exports", "imports", "is_member", "is_unloading"),
        *("lease", "level", "membership", "name", "owner"),
    )
    calls: int  # counted by thunks, which report the step from zero

    def __init__(self, name: str, owner: Owner, membership: Membership) -> None:
        self.name = name
        self.owner = owner
        self.membership = membership
        self.lease: Lease | None = None
        self.level: int | None = None
        self.exports: Exports = {}
        self.imports = _NO_IMPORTS
        # Whoever keeps an address in the module keeps this too, and takes it before the lease.
        self.anchor = object()
        self.is_member = False  # of a namespace
        self.callers = call_leases.no_callers()
        self.is_unloading = False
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
        """Return whose lease a thunk takes, and the export's index in the lease's table."""
        return self, export.number

    def address(self, export: Export) -> int:
        return self.current().program.stubs.address(export.number)

    def note_use(self) -> None:
        """Report a use that no thunk counts, such as an import, if the owner awaits one."""
        if self.calls == 0:
            self.first_use()

    def first_use(self) -> None:
        self.owner.report_use(self.membership.id)

    # For its owner

    @property
    def is_anchored(self) -> bool:
        """Whether anything outside the module keeps an address in it."""
        own, shared = cpython.reference_counts(self.anchor)
        return bool(own.value + (shared.value >> 2) > 1)

    def publish(self, lease: Lease | None) -> None:
        self.lease = lease
        call_leases.revoke(self.callers)

    def start(self, program: Program) -> Program | None:
        """Make `program` the module's own, and return the one that this retires."""
        program.membership = self.membership
        lease, old = Lease(program, program.table), self.lease
        # A call under the old lease may enter the new program as soon as a stub leads there. So
        # that lease must hold the new one before any slot changes.
        if old:
            old.successor = lease
            old.program.retire(lease)
        program.stubs.point_all(program.entries())
        self.publish(lease)
        if old:
            ending_threads.keep(old)
        self.level = program.level
        # After the lease, or a handle for a new export could call past the end of the old table.
        self.exports = program.exports
        return old.program if old else None

    def switch(self, builds: Sequence[LoadedBuild]) -> None:
        """Run other builds of the current program. The lease covers them all."""
        lease = self.current()
        program = lease.program
        program.run(builds)
        program.stubs.point_all(program.entries())
        lease.table, self.level = program.table, program.level

    def renew(self) -> None:
        """For calls from now on, let go of the leases that the imports no longer offer."""
        if old := self.lease:
            old.successor = Lease(old.program, old.table)
            self.publish(old.successor)

    def unload(self) -> Program | None:
        """Let go of the code and return its program, unless something has its address."""
        lease, (own, shared) = self.lease, cpython.reference_counts(self.anchor)
        # A holder takes the anchor and then reads the lease. If it did both between this count and
        # this store, it would keep an address in freed code. The three statements make no call, so
        # no finalizer or signal handler comes between them, nor another thread if there is a GIL.
        # Without one, `current` waits while the flag is set, and then sees the outcome.
        self.is_unloading = True
        self.lease = lease if own.value + (shared.value >> 2) > 1 else None
        self.is_unloading = False
        call_leases.revoke(self.callers)
        if lease is None or self.lease:
            return None
        self.level = None
        return lease.program

    def await_use(self) -> None:
        """Have the next call reported. Calls by address go unseen, so an anchor counts as one."""
        self.calls = 0
        if self.is_anchored:
            self.note_use()
