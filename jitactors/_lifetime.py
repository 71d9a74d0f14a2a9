"""Who holds what, and what a swap changes. Synchronous; CPython's reference counts do the counting.

    handle -> ModuleState -> Lease -> Program -> Claims on memory
    call in flight --------> Lease -> the Leases of its imports, and its successor

Invariants:
- Memory is freed only when its Claim is deallocated, so whatever can reach code keeps it.
- A call holds one Lease, which reaches every program that the call could enter: those that were
  current when it began, and through successors all that came later.
- References point only to imports and forward in time, so there are no cycles.
- Only the Jit's own thread changes a module. Any thread may read one, or drop it.
"""

import ctypes
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from . import _os
from ._calls.callbacks import Binding, Callback
from ._calls.native_types import api, native
from ._calls.signature import Signature
from ._errors import LinkError, NotLoadedError
from ._link.host import HOST

Blocks = tuple[int, ...]

_untrack = api("PyObject_GC_UnTrack", None, ctypes.py_object)


class Claim:
    """Calls `drop(token)` once: when released, or when nothing can reach it any more."""

    __slots__ = ("_drop", "token")

    def __init__(self, drop: Callable[[Any], None], token: Any) -> None:
        self._drop: Callable[[Any], None] | None = drop
        self.token = token
        # The cycle collector finalizes all of a dead cycle at once, while another finalizer in it
        # may yet call the code, or revive it. Unseen by the collector, a claim ends strictly last.
        _untrack(self)

    def release(self) -> None:
        drop, self._drop = self._drop, None
        if drop:
            drop(self.token)

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():  # a daemon thread may still be running the code
            self.release()


class Gate(Claim):
    """A fixed address for each export, which jumps through the table that one cell points to.

    Its blocks are the stubs, and the cell. Exports that a replacement adds get a further gate.
    """

    __slots__ = ("_earlier", "_first")

    def __init__(
        self, drop: Callable[[Blocks], None], blocks: Blocks, earlier: "Gate | None", first: int
    ) -> None:
        self._earlier = earlier
        self._first = first
        super().__init__(drop, blocks)

    def _holding(self, index: int) -> "Gate":
        gate = self
        while gate._earlier and index < gate._first:
            gate = gate._earlier
        return gate

    @property
    def cell(self) -> int:
        cell: int = self._holding(-1).token[1]
        return cell

    def address(self, index: int) -> int:
        gate = self._holding(index)
        stubs: int = gate.token[0]
        return stubs + (index - gate._first) * HOST.gate_size


class Export(NamedTuple):
    name: str
    slot: int  # its place in each build's table
    signature: Signature
    thunk_key: str


class Symbol(NamedTuple):
    address: int
    size: int = 0
    constant: bool | None = None  # None for all but the variables that Python may ask for


class Imports:
    """What a module was given to link against. The modules among them count it as an importer."""

    __slots__ = ("__weakref__", "_loans", "importer", "modules", "not_builtin", "values")

    def __init__(
        self,
        values: Mapping[str, object],
        modules: Iterable["ModuleState"],
        not_builtin: tuple[str, ...],
    ) -> None:
        self.values = values
        self.modules = tuple(dict.fromkeys(modules))
        self.not_builtin = not_builtin
        self.importer: weakref.ref[ModuleState] | None = None
        self._loans = tuple([module.lend_address() for module in self.modules])
        for module in self.modules:
            module.importers = module.importers or weakref.WeakSet()
            module.importers.add(self)

    def leases(self) -> tuple["Lease | None", ...]:
        return tuple([module.lease for module in self.modules])

    def drop_callbacks(self) -> None:
        """Only if the module has gone. Its programs call through bindings of their own."""
        if self.importer and self.importer() is None:
            self.values = {k: v for k, v in self.values.items() if not isinstance(v, Callback)}

    def reach(self) -> set["ModuleState"]:
        """The modules imported, directly or not."""
        found, unvisited = set(), list(self.modules)
        while unvisited:
            if (module := unvisited.pop()) not in found:
                found.add(module)
                unvisited += module.imports.modules
        return found


NO_IMPORTS = Imports({}, (), ())


class Program:
    """A source's globals, and its builds. A build's first block starts with its table."""

    __slots__ = ("bindings", "builds", "gate", "imports", "symbols", "ticket")

    def __init__(
        self,
        gate: Gate,
        imports: Imports,
        symbols: Mapping[str, Symbol],
        bindings: tuple[Binding, ...],
    ) -> None:
        self.builds: tuple[Claim | None, ...] = (None,) * 4  # by level
        self.gate = gate
        self.imports = imports
        self.symbols = symbols  # what later builds link against
        self.bindings = bindings
        self.ticket: Claim | None = None

    def add(self, level: int, build: Claim) -> None:
        self.builds = (*self.builds[:level], build, *self.builds[level + 1 :])

    @property
    def blocks(self) -> Blocks:
        return tuple(block for build in self.builds if build for block in build.token)


@native("lease", "table")
class Lease:
    """Stands for the code that a call beginning now could run."""

    __slots__ = ("imports", "program", "successor")
    table: int

    def __init__(self, program: Program) -> None:
        self.program = program
        self.imports = program.imports.leases()
        self.successor: Lease | None = None


class Pin:
    """A holder that lives inside a ctypes object."""

    __slots__ = ("_held", "_loan", "_module")

    def __init__(self, module: "ModuleState", held: Lease | Program) -> None:
        self._module = module
        self._held = held
        self._loan = module.lend_address()


class Home(NamedTuple):
    """The compiler that owns a module."""

    jit: object
    compiler: int
    report_use: Callable[["ModuleState"], None]  # any thread may call it


@native("module", "calls", slots=("lease",))
class ModuleState:
    """What handles point to. It is loaded while it has a lease."""

    __slots__ = (
        *("__weakref__", "_loans", "exports", "home", "importers", "imports"),
        *("lease", "level", "name", "ticket", "tiering"),
    )
    calls: int  # counted by thunks, which report the step from zero

    def __init__(self, name: str, home: Home, ticket: Claim) -> None:
        self.name = name
        self.home = home
        self.ticket = ticket  # on the module's place in its compiler's module set
        self.lease: Lease | None = None
        self.level: int | None = None
        self.exports: Mapping[str, Export] = {}
        self.imports = NO_IMPORTS
        self.importers: weakref.WeakSet[Imports] | None = None
        self._loans: list[None] | None = None  # a count that any thread can change atomically
        self.tiering: object = None  # a new object for each wish to tier up
        self.calls = 1

    def current(self) -> Lease:
        if (lease := self.lease) is None:
            raise NotLoadedError(
                f"the code of module {self.name!r} was freed; reoptimize() brings it back"
            )
        return lease

    def check_imports(self, imports: Imports) -> None:
        if imports.modules and self in imports.reach():
            raise LinkError(f"module {self.name!r} would import itself, through a cycle of imports")

    def start(self, program: Program, level: int, exports: Mapping[str, Export]) -> Program | None:
        """Make `program` the module's own, and return the one that this retires."""
        self.check_imports(program.imports)
        program.ticket = self.ticket
        lease, old = Lease(program), self.lease
        # Before the gate turns: a call under the old lease may enter the new program through it.
        if old:
            old.successor = lease
        self._turn(lease, level)
        self.lease, self.imports = lease, program.imports
        self.exports = exports  # after the lease: a new export needs the new, longer table
        if program.imports.values:
            program.imports.importer = weakref.ref(self)
        # After the gate turns: a call under a renewed lease must not enter the old program.
        if self.importers:
            for importer in self._importers_in_order():
                importer._renew()
        return old.program if old else None

    def switch(self, level: int) -> None:
        """Run another of the current program's builds. The lease covers them all."""
        self._turn(self.current(), level)

    def _turn(self, lease: Lease, level: int) -> None:
        build = lease.program.builds[level]
        assert build is not None
        lease.table = build.token[0]
        _os.store_word(lease.program.gate.cell, lease.table)
        self.level = level
        self.tiering = None

    def _renew(self) -> None:
        """Let go of the leases that the imports no longer offer, for calls from now on."""
        if old := self.lease:
            lease = Lease(old.program)
            lease.table = old.table
            self.lease = old.successor = lease

    def _importers_in_order(self) -> list["ModuleState"]:
        """Every module above this one, each after all of its imports."""
        finished: list[ModuleState] = []
        seen = {self}
        path = [(self, iter(self._direct_importers()))]
        while path:
            if (importer := next(path[-1][1], None)) is None:
                finished.append(path.pop()[0])
            elif importer not in seen:
                seen.add(importer)
                path.append((importer, iter(importer._direct_importers())))
        return finished[-2::-1]

    def _direct_importers(self) -> list["ModuleState"]:
        return [
            module
            for imports in self.importers or ()
            if (module := imports.importer and imports.importer()) and module.imports is imports
        ]

    def unload(self) -> Program | None:
        """Let go of the code and return its program, unless something has its address."""
        if self.lease is None or self._loans:
            return None
        program = self.lease.program
        self.lease = self.level = self.tiering = None
        return program

    def pin(self, held: Lease | Program) -> Pin:
        return Pin(self, held)

    def lend_address(self) -> Claim:
        """Forbid `unload` while the claim lasts. The collector would clear a weak one too soon."""
        if self._loans is None:
            self._loans = []
        self._loans.append(None)
        return Claim(self._loans.remove, None)

    def want_tier_up(self) -> None:
        self.tiering = object()
        self.calls = 0
        if self._loans:
            self.note_use()

    def note_use(self) -> None:
        if self.calls == 0:
            self.calls = 1
            self.first_use()

    def first_use(self) -> None:
        if self.tiering:
            self.home.report_use(self)
