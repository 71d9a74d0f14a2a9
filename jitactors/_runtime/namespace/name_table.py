"""A namespace's table: which member defines each name, who calls it, and which members can go."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..._errors import SignatureError
from ..._protocol.signature import Signature, compatible
from ..lifetime.lifetimes import ModuleId, ModuleState, Owner, Program
from ..loading.exports import Export
from ..loading.stubs import Detour
from ..loading.symbol_table import Variable
from .entries import Entry

_MOST_NAMES_SHOWN = 8


class LoadedMember(NamedTuple):
    """What the owner of a joining module tells the registrar, which never opens the module."""

    module: ModuleState  # to keep, and to pass to handles
    program: Program  # to keep, and to pass to the destructor thread
    owner: Owner
    entries: Sequence[int]  # where each export runs, and then each inline function
    variables: Mapping[str, Variable | None]
    guard: int
    awaits_use: bool  # whether it is tiered, and nothing has used it yet


class NamespaceMember:
    """A module that has joined, or one that only imports the namespace."""

    __slots__ = ("current", "holds", "id", "loaded", "name", "uses")
    loaded: LoadedMember  # once it has joined

    def __init__(self, key: ModuleId, name: str, uses: dict[Entry, tuple[str, ...]]) -> None:
        self.id, self.name = key, name
        self.uses = uses  # with the exports that lead to each. With none, it is used for good
        self.current: set[str] = set()  # the exports that have not been redefined
        self.holds = 1  # the deferred updates that will release it, and one more if it must stay

    @property
    def has_joined(self) -> bool:
        return hasattr(self, "loaded")

    def note_use(self) -> None:
        if self.loaded.awaits_use:
            self.loaded = self.loaded._replace(awaits_use=False)
            self.loaded.owner.report_use(self.id)


class Definition(NamedTuple):
    """The newest definition of a function."""

    member: NamespaceMember
    export: Export

    @property
    def code(self) -> int:
        return self.member.loaded.entries[self.export.number]


class NameTable:
    """The registrar's record of one namespace. The first four mappings are published."""

    def __init__(
        self, when_dropped: Callable[..., object], supply: Callable[[str], bool] | None
    ) -> None:
        self.exports: dict[str, Export] = {}
        self.definers: dict[str, ModuleState] = {}  # of each export
        self.variables: dict[str, tuple[Variable, str]] = {}  # with the name of the module
        self.undefined: dict[str, None] = {}
        # What calls in flight may still need. The registrar takes these after each change.
        self.retired_members: list[NamespaceMember] = []
        self.retired_others: list[object] = []
        self.definitions: dict[str, Definition] = {}
        self.entries: dict[str, list[Entry]] = {}
        self.members: dict[ModuleId, NamespaceMember] = {}  # in the order that they came
        # Given a method of this class and its arguments, it returns an object whose drop has the
        # registrar make that call.
        self.when_dropped = when_dropped
        self.supply = (
            supply  # called, on any thread, with an undefined name that a call has reached
        )

    def programs(self) -> list[Program]:
        """Return the members' programs. The destructor thread asks too, so this reads a copy."""
        return [each.loaded.program for each in self.members.copy().values() if each.has_joined]

    def add(self, member: NamespaceMember, fresh: Iterable[Entry]) -> None:
        """Record a module as a caller, and the new entries that were written for it."""
        for entry in fresh:
            self.entries.setdefault(entry.name, []).append(entry)
        self.members[member.id] = member
        for entry in member.uses:
            entry.callers[member.id] = member.name
            self.refresh(entry.name)
            if definition := self.definitions.get(entry.name):
                definition.member.note_use()

    def define(self, new: Definition, for_handles: Export | None) -> NamespaceMember | None:
        """Lead a name to a definition, and return the member that had it."""
        name, prototype = new.export.name, new.export.signature.prototype
        old, entries = self.definitions.get(name), self.entries[name]
        misfits = [e for e in entries if not compatible(e.prototype, prototype) and not e.grace]
        if stale := [each for each in misfits if each.leads_to_code]:
            self._start_grace(stale, old and old.member)
        if old or any(each.callers for each in entries):
            new.member.note_use()
        self.definitions[name] = new
        self.refresh(name)
        self.definers[name] = new.member.loaded.module  # now that a call would reach it
        if for_handles:
            self.exports[name] = for_handles
        if old:
            old.member.current.remove(name)
        return old and old.member

    def refresh(self, name: str) -> None:
        """Point each entry of a name to its definition, or else to the right refusal."""
        entries = self.entries[name]
        if (definition := self.definitions.get(name)) is None:
            self._refresh_undefined(name, [each for each in entries if not each.fallback])
            return
        module, code = definition.member.name, definition.code
        new = definition.export.signature
        for entry in entries:
            if not (serves := entry.serves(new)):
                entry.refuse_with(SignatureError, _change(entry, new, module))
            if fits := compatible(entry.prototype, new.prototype):
                entry.grace = None
            if not entry.grace:
                entry.lead_to(code if fits else None)
            entry.lead_handles_to(code if serves else None)
        self.undefined.pop(name, None)

    def _refresh_undefined(self, name: str, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.callers:
                self.refuse_as_undefined(entry, entry.callers.values())
        if any(each.callers for each in entries):
            self.undefined[name] = None
        else:
            self.undefined.pop(name, None)

    def refuse_as_undefined(self, entry: Entry, callers: Iterable[str]) -> None:
        message = (
            f"undefined symbol: {entry.name} (declared in module {listed(map(repr, callers))})"
        )
        entry.refuse_as_undefined(message, self.supply)

    def follow(self, key: ModuleId, entries: Sequence[int]) -> None:
        """Note that a member's exports now run at these addresses."""
        if member := self.members.get(key):
            inline = member.loaded.entries[len(entries) :]  # these are stubs, which do not move
            member.loaded = member.loaded._replace(entries=[*entries, *inline])
            for name in member.current:
                self.refresh(name)

    # Letting go

    def review(self, member: NamespaceMember) -> None:
        """Forget the calls that only its redefined functions make, and retire it if it can go."""
        can_go = not (member.holds or member.current)
        for entry, functions in list(member.uses.items()):
            if can_go or (functions and member.current.isdisjoint(functions)):
                del member.uses[entry], entry.callers[member.id]
                if entry.name in self.undefined:
                    self.refresh(entry.name)
        if can_go:
            del self.members[member.id]
            if member.has_joined:
                self.retired_members.append(member)

    def release(self, key: ModuleId) -> None:
        self.members[key].holds -= 1
        self.review(self.members[key])

    def _start_grace(self, entries: list[Entry], member: NamespaceMember | None) -> None:
        """Let entries of the old type lead to its code until the calls in flight have ended."""
        grace = object()
        for entry in entries:
            entry.grace = grace
        if member:
            member.holds += 1
        key = member and member.id
        self.retired_others.append(self.when_dropped(NameTable.end_grace, grace, entries, key))

    def end_grace(self, grace: object, entries: list[Entry], key: ModuleId | None) -> None:
        for entry in entries:
            if entry.grace is grace:
                entry.grace = None
        self.refresh(entries[0].name)
        if key is not None:
            self.release(key)

    def set_detour(self, entry: Entry, detour: Detour | None) -> None:
        self.retired_others += filter(None, [entry.stubs.detour(entry.number)])
        entry.stubs.set_detour(entry.number, detour)

    def end_detours(self, detours: Mapping[Entry, Detour]) -> None:
        """Remove a source's detours, but for those that a later source's have displaced."""
        for entry, detour in detours.items():
            if entry.stubs.detour(entry.number) is detour:
                self.set_detour(entry, None)


def _change(entry: Entry, new: Signature, module: str) -> str:
    is_same_type = entry.prototype == new.prototype
    was, now = (entry.signature, new) if is_same_type else (entry.prototype, new.prototype)
    return f"{entry.name} was {was}, and module {module!r} made it {now}"


def listed(items: Iterable[str]) -> str:
    first = list(itertools.islice(items, _MOST_NAMES_SHOWN + 1))
    if len(first) > _MOST_NAMES_SHOWN:
        first[-1] = "and more"
    return "; ".join(first)
