"""The lifetimes of a namespace and its members.

    handle ---------> NamespaceState -> Lease -> ProgramGroup -> NameTable -> members
    call in flight -------------------> Lease -> what has been retired since, and its successor

Members refer to each other only through entries, so cycles of calls are no cycles of references.
Every call into a namespace takes the same lease, so to retire a member renews just that one.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from ..._platform import cpython
from ..lifetime import destructors, ending_threads
from ..lifetime.lifetimes import Dependencies, Lease, Membership, ModuleState, Owner, new_id
from ..lifetime.routines import MortalProgram
from ..loading.exports import Export
from .name_table import LoadedMember, NameTable


class DeferredTableUpdate:
    """A call of a method of a namespace's table, to make once the last holder of this has gone.

    Each registrar has a subclass, whose instances go back to it when they are dropped.
    """

    __slots__ = ("action", "arguments", "space")

    def __init__(
        self, space: "weakref.ref[NamespaceState]", action: Callable[..., None], *arguments: object
    ) -> None:
        self.space = space
        self.action = action
        self.arguments = arguments
        cpython.hide_from_collector(self)


class NamespaceState(ModuleState):
    """What the registrar publishes. To thunks and importers it is a module, with every export."""

    __slots__ = ("_guard", "definers", "on_missing", "table", "undefined", "unguarded", "variables")

    def __init__(
        self, owner: Owner, deferred: type[DeferredTableUpdate], on_missing: "OnMissing | None"
    ) -> None:
        super().__init__("namespace", owner, Membership(new_id()))
        reference = weakref.ref(self)
        self.on_missing = on_missing
        supply = functools.partial(_supply, reference) if on_missing else None
        self.table = table = NameTable(functools.partial(deferred, reference), supply)
        self.exports, self.variables = table.exports, table.variables
        self.definers, self.undefined = table.definers, table.undefined
        # A call through an unguarded member's own handle takes its lease from here.
        self.unguarded = ModuleState(self.name, owner, self.membership)
        self._guard = 0
        self._publish(Lease(destructors.new_group(owner.jit, table.programs), 0))

    # For holders, on any thread

    def address(self, export: Export) -> int:
        return export.address

    def names(self) -> list[str]:
        return [*self.exports, *self.variables]

    # For the registrar

    def _publish(self, lease: Lease) -> None:
        guarded = Lease(lease.program, 0)
        guarded.imports, guarded.guard = (lease,), self._guard
        self.unguarded.publish(lease)
        self.publish(guarded)

    def start_guarding(self, guard: int) -> None:
        """Guard all calls by name once one member is guarded, since a name may come to mean it."""
        self._guard = self.current().guard = guard or self._guard

    def retire(self, members: list[LoadedMember], others: list[object]) -> None:
        """Keep retired members and other objects for the calls in flight, and no longer."""
        programs = [each.program for each in members]
        if mortal := [each for each in programs if isinstance(each, MortalProgram)]:
            around = Dependencies((self,))  # their destructors may call what is left
            others.append(destructors.new_group(self.owner.jit, mortal.copy, around))
        old = self.unguarded.current()
        old.imports = *members, *others
        old.successor = Lease(old.program, 0)
        self._publish(old.successor)
        ending_threads.keep(old)


OnMissing = Callable[[NamespaceState, str], None]  # it returns once it has tried to define the name


def _supply(reference: "weakref.ref[NamespaceState]", name: str) -> bool:
    """Try to have a name defined. Entries hold this, so it must not hold the namespace."""
    if (space := reference()) and space.on_missing:
        space.on_missing(space, name)
    return bool(space and name in space.definers)


class MemberHold:
    """What a member's handles and importers point to, in place of its ModuleState."""

    __slots__ = ("__weakref__", "_first_slot", "_lease_source", "release", "space", "state")

    def __init__(self, space: NamespaceState, state: ModuleState, release: object) -> None:
        program = state.current().program
        self.space = space
        self.state = state
        self.release = release  # which lets the member retire, once it is dropped
        self._lease_source = space if program.guard else space.unguarded
        self._first_slot = program.stubs.slot(0) // 8

    def call_target(self, export: Export) -> tuple[ModuleState, int]:
        self.note_use()  # the thunk counts calls for the lease's source, and not for the member
        return self._lease_source, self._first_slot + export.number

    def __getattr__(self, name: str) -> Any:
        is_about_calls = name in ("lease", "current", "membership")
        return getattr(self.space if is_about_calls else self.state, name)


Held = ModuleState | MemberHold
