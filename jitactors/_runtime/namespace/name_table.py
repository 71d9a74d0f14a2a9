"""A namespace's table: which member defines each name, who calls it, and which members can go.

A source is first `propose`d, which changes nothing and finds every fault. Once its new entries
have memory it is `open`ed, loaded and constructed. Then it `join`s, which cannot fail.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._errors import SignatureError
from ..._protocol.signature import Signature, compatible
from ..lifetime.lifetimes import ModuleId, ModuleState, Owner, Program
from ..loading.exports import Export
from ..loading.linkage import Linkage, Preview
from ..loading.stubs import Detours
from ..loading.symbol_table import Variable
from .entries import Entry
from .proposals import LinkRequest, Proposal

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

    def __init__(self, request: LinkRequest, uses: dict[Entry, tuple[str, ...]]) -> None:
        self.id, self.name = request.id, request.name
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
        self,
        defer: Callable[[Callable[["NameTable"], None]], object],
        supply: Callable[[str], bool] | None,
    ) -> None:
        """`supply` is called, on any thread, with an undefined name that a call has reached."""
        self.exports: dict[str, Export] = {}
        self.definers: dict[str, ModuleState] = {}  # of each export
        self.variables: dict[str, tuple[Variable, str]] = {}  # with the name of the module
        self.undefined: dict[str, None] = {}
        # What calls in flight may still need. The registrar takes these after each change.
        self.retired_members: list[NamespaceMember] = []
        self.retired_others: list[object] = []
        self._definitions: dict[str, Definition] = {}
        self._entries: dict[str, list[Entry]] = {}
        self._members: dict[ModuleId, NamespaceMember] = {}  # in the order that they came
        self._defer = defer
        self._supply = supply

    def programs(self) -> list[Program]:
        return [each.loaded.program for each in self._members.values() if each.has_joined]

    def _when_dropped(self, method: Callable[..., None], *arguments: object) -> object:
        """An object whose drop makes the registrar call this method of the table."""
        return self._defer(operator.methodcaller(method.__name__, *arguments))

    # Before a load

    def propose(self, request: LinkRequest) -> Proposal:
        proposal = Proposal(request, self._entries)
        for name, declared in request.declared.items():
            definition = self._definitions.get(name)
            if definition:
                proposal.call(name, declared, definition.export, definition.member.name)
            elif name in self.variables:
                proposal.use_variable(name, *self.variables[name])
            else:
                proposal.call_undefined(
                    name, declared, name in self.undefined or bool(self._supply)
                )
        for name in request.variables:
            if name in self.variables:
                proposal.define_variable_again(name, *self.variables[name])
            elif request.joins and (name in self._definitions or name in self.undefined):
                raise proposal.clash(name, "variable", self._who_has_function(name))
        self._propose_functions(proposal)
        return proposal

    def _propose_functions(self, proposal: Proposal) -> None:
        request = proposal.request
        inline, weak = request.interface.inline_functions, set(request.interface.weak)
        for name, export in request.exports.items():
            if name in self.variables:
                raise proposal.clash(name, "function", self.variables[name][1])
            # Even a weak export displaces an inline function, since handles must find it.
            earlier = self._definitions if name in inline else self.exports
            proposal.define(export, yields=name in weak and name in earlier)
        for name in proposal.defined:
            self._check_callers(name, proposal)
        for name in () if request.joins else inline:
            if definition := self._definitions.get(name):
                proposal.use_inline_function(name, inline[name], definition.export)

    def _who_has_function(self, name: str) -> str:
        if definition := self._definitions.get(name):
            return definition.member.name
        return next(self._callers_of(name))

    def _callers_of(self, name: str) -> Iterator[str]:
        return itertools.chain.from_iterable(e.callers.values() for e in self._entries[name])

    def _check_callers(self, name: str, proposal: Proposal) -> None:
        new, misfits = proposal.request.exports[name].signature.prototype, []
        for entry in self._entries.get(name, ()):
            if compatible(entry.prototype, new):
                continue
            for key, module in entry.callers.items():
                member = self._members[key]
                functions = member.uses[entry]
                left = [e for e in functions if e in member.current and e not in proposal.defined]
                if left or not functions:
                    who = f"{', '.join(left)} in " if left else ""
                    misfits.append(f"{who}module {module!r} declares it as {entry.prototype}")
        if misfits:
            raise SignatureError(
                f"module {proposal.request.name!r} defines {name} as {new}, but {_listed(misfits)}"
            )

    def open(self, proposal: Proposal, detours: Detours | None) -> tuple[Linkage, Preview]:
        """Call this once the new entries are placed. A mere importer needs nothing more."""
        request = proposal.request
        for entry in proposal.fresh:  # for its constructors
            self._refuse_as_undefined(entry, [request.name])
        for name, entry in proposal.called.items():
            if entry in proposal.fresh and (definition := self._definitions.get(name)):
                entry.lead_to(definition.code)
        if not request.joins:
            self._enter(proposal)
            return proposal.linkage(
                self._when_dropped(self.release, request.id)
            ), proposal.preview()
        if detours is None:
            return proposal.linkage(), proposal.preview()
        for number, (entry, code) in enumerate(
            zip(proposal.detoured, detours.entries(), strict=True)
        ):
            self._leave_detour(entry)
            entry.take_detour(detours, number, code)
        update = self._when_dropped(self.end_detours, detours, proposal.detoured)
        return proposal.linkage(), proposal.preview(detours, update)

    def _enter(self, proposal: Proposal) -> NamespaceMember:
        request = proposal.request
        for entry in proposal.fresh:
            self._entries.setdefault(entry.name, []).append(entry)
        uses = {entry: request.callers(name) for name, entry in proposal.called.items()}
        member = self._members[request.id] = NamespaceMember(request, uses)
        for entry in uses:
            entry.callers[request.id] = request.name
            self._refresh(entry.name)
            if definition := self._definitions.get(entry.name):
                definition.member.note_use()
        return member

    # After the load

    def join(self, proposal: Proposal, loaded: LoadedMember) -> object:
        """Return what the member's handles must hold."""
        member, request = self._enter(proposal), proposal.request
        member.loaded, member.current = loaded, set(proposal.defined)
        own = [name for name in request.variables if name not in self.variables]
        for name in own:
            if variable := loaded.variables[name]:
                self.variables[name] = variable, member.name
        member.holds += bool(own) or request.interface.has_closures
        # Entries that are new come first, so that they work by the time that a call can reach them.
        superseded = [
            self._define(Definition(member, request.exports[name]), proposal)
            for name in sorted(
                proposal.defined, key=lambda e: proposal.own[e] not in proposal.fresh
            )
        ]
        for name in proposal.own.keys() - proposal.defined.keys():
            self._refresh(name)
        for entry in proposal.detoured:
            self._leave_detour(entry)
        for each in {member, *filter(None, superseded)}:
            self._review(each)
        return self._when_dropped(self.release, member.id)

    def _define(self, new: Definition, proposal: Proposal) -> NamespaceMember | None:
        """Return the member that had the name."""
        name, prototype = new.export.name, new.export.signature.prototype
        old, entries = self._definitions.get(name), self._entries[name]
        misfits = [e for e in entries if not compatible(e.prototype, prototype) and not e.grace]
        if stale := [each for each in misfits if each.leads_to_code]:
            self._start_grace(stale, old and old.member)
        if old or any(each.callers for each in entries):
            new.member.note_use()
        self._definitions[name] = new
        proposal.defined[name].serve(new.export.signature, proposal.own[name].address)
        self._refresh(name)
        self.definers[name] = new.member.loaded.module  # now that a call would reach it
        if name not in proposal.request.interface.inline_functions:
            self.exports[name] = new.export._replace(number=proposal.defined[name].handle_index)
        if old:
            old.member.current.remove(name)
        return old and old.member

    def _refresh(self, name: str) -> None:
        entries = self._entries[name]
        if (definition := self._definitions.get(name)) is None:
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
                self._refuse_as_undefined(entry, entry.callers.values())
        if any(each.callers for each in entries):
            self.undefined[name] = None
        else:
            self.undefined.pop(name, None)

    def _refuse_as_undefined(self, entry: Entry, callers: Iterable[str]) -> None:
        message = (
            f"undefined symbol: {entry.name} (declared in module {_listed(map(repr, callers))})"
        )
        entry.refuse_as_undefined(message, self._supply)

    def follow(self, key: ModuleId, entries: Sequence[int]) -> None:
        """A member's exports now run at these addresses."""
        if member := self._members.get(key):
            inline = member.loaded.entries[len(entries) :]  # these are stubs, which do not move
            member.loaded = member.loaded._replace(entries=[*entries, *inline])
            for name in member.current:
                self._refresh(name)

    # Letting go

    def _review(self, member: NamespaceMember) -> None:
        """Forget the calls that only its redefined functions make, and retire it if it can go."""
        can_go = not (member.holds or member.current)
        for entry, functions in list(member.uses.items()):
            if can_go or (functions and member.current.isdisjoint(functions)):
                del member.uses[entry], entry.callers[member.id]
                if entry.name in self.undefined:
                    self._refresh(entry.name)
        if can_go:
            del self._members[member.id]
            if member.has_joined:
                self.retired_members.append(member)

    def release(self, key: ModuleId) -> None:
        self._members[key].holds -= 1
        self._review(self._members[key])

    def _start_grace(self, entries: list[Entry], member: NamespaceMember | None) -> None:
        """Old callers that are running finish with the old type. Later ones are refused."""
        grace = object()
        for entry in entries:
            entry.grace = grace
        if member:
            member.holds += 1
        key = member and member.id
        self.retired_others.append(self._when_dropped(self.end_grace, grace, entries, key))

    def end_grace(self, grace: object, entries: list[Entry], key: ModuleId | None) -> None:
        for entry in entries:
            if entry.grace is grace:
                entry.grace = None
        self._refresh(entries[0].name)
        if key is not None:
            self.release(key)

    def end_detours(self, detours: Detours, entries: list[Entry]) -> None:
        """Remove the detours of a source that did not join, once its constructors have ended."""
        for entry in entries:
            if entry.detours is detours:
                self._leave_detour(entry)

    def _leave_detour(self, entry: Entry) -> None:
        if entry.detours:
            self.retired_others.append(entry.detours)
            entry.leave_detour()


def _change(entry: Entry, new: Signature, module: str) -> str:
    is_same_type = entry.prototype == new.prototype
    was, now = (entry.signature, new) if is_same_type else (entry.prototype, new.prototype)
    return f"{entry.name} was {was}, and module {module!r} made it {now}"


def _listed(items: Iterable[str]) -> str:
    first = list(itertools.islice(items, _MOST_NAMES_SHOWN + 1))
    if len(first) > _MOST_NAMES_SHOWN:
        first[-1] = "and more"
    return "; ".join(first)
