"""How one source is linked against a namespace.

To make its `Proposal` changes nothing, and finds every fault. Once its new entries have memory it
is `open`ed, loaded and constructed. Then it `join`s, which cannot fail.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._errors import LinkError, SignatureError
from ..._memory.allocation import Allocation
from ..._protocol.orders import DATA, THREAD_LOCAL, Interface
from ..._protocol.signature import compatible
from ..lifetime.lifetimes import Linkage
from ..lifetime.routines import Preview
from ..loading.exports import Export, Exports
from ..loading.stubs import Detour, Stubs, detour_rows
from ..loading.symbol_table import Variable
from .entries import Entry, NewEntries, entry_rows
from .name_table import Definition, LoadedMember, NamespaceMember, NameTable, listed


class LinkRequest(NamedTuple):
    """One source, as a namespace sees it."""

    id: int  # for a source that joins, that of its module
    name: str
    interface: Interface
    declared: Mapping[str, str]  # the prototype of each name that nothing earlier has supplied
    outside: Mapping[str, int]  # the address of those that libraries or the process have
    variables: Mapping[str, int]  # with their sizes
    joins: bool = False  # the fields below are only for a source that joins
    exports: Exports = {}  # noqa: RUF012 - its own, and then its inline functions
    runs_early: bool = False  # whether it has constructors or resolvers

    def callers(self, name: str) -> tuple[str, ...]:
        """Return the exports that lead to a declared function."""
        known = self.interface.callers.get(name, self.exports)
        return tuple([each for each in known if each in self.exports])


class Proposal:
    """The entries and addresses that one source would get from a table."""

    def __init__(self, table: NameTable, request: LinkRequest) -> None:
        self.request = request
        self._table = table
        self._variables: dict[str, int] = {}  # the address of each that another member has
        self._called: dict[str, Entry] = {}
        self._own: dict[str, Entry] = {}  # the address of each function that it defines
        # The exports that will be the newest of their name, each with the entry for its handles.
        self._defined: dict[str, Entry] = {}
        self._fresh: dict[Entry, None] = {}
        self._detoured: list[Entry] = []
        self._detours: dict[Entry, Detour] = {}  # once it is open
        for name, declared in request.declared.items():
            self._use(name, declared)
        for name in request.variables:
            self._define_variable(name)
        weak = set(request.interface.weak)
        for export in request.exports.values():
            self._define_function(export, export.name in weak)
        for name in self._defined:
            self._check_callers(name)
        if not request.joins:
            self._share_inline_functions()
        rows = entry_rows(list(self._fresh), request.interface.alignment)
        self.new_entries = NewEntries(rows, detour_rows(len(self._detoured)))

    # Before the load

    def _entry(self, name: str, prototype: str, fallback: int = 0) -> Entry:
        for entry in self._table.entries.get(name, ()):
            if (entry.prototype, entry.fallback) == (prototype, fallback):
                return entry
        return self._new_entry(name, prototype, fallback)

    def _new_entry(self, name: str, prototype: str, fallback: int = 0) -> Entry:
        self._fresh[entry := Entry(name, prototype, fallback)] = None
        return entry

    def _use(self, name: str, declared: str) -> None:
        """Link a declared name. What this leaves out, the loader finds elsewhere or reports."""
        table, request = self._table, self.request
        if definition := table.definitions.get(name):
            check_function(name, declared, request.name, definition.export, definition.member.name)
            self._called[name] = self._entry(name, declared)
        elif name in table.variables:
            self._use_variable(name, declared)
        elif declared not in (DATA, THREAD_LOCAL):
            may_wait = request.joins or table.supply or name in table.undefined
            if name in request.outside or (may_wait and name not in request.interface.weak):
                self._called[name] = self._entry(name, declared, request.outside.get(name, 0))

    def _use_variable(self, name: str, declared: str) -> None:
        variable, owner = self._table.variables[name]
        check_variable(name, declared, self.request.name, variable, owner)
        self._variables[name] = variable.address

    def _define_variable(self, name: str) -> None:
        table, request = self._table, self.request
        if name in table.variables:
            first, owner = table.variables[name]
            other = "an earlier member" if owner == request.name else f"module {owner!r}"
            both = f"module {request.name!r} defines the variable {name}, and so does {other}"
            if name not in request.interface.weak:
                raise LinkError(both, [name])
            if request.variables[name] > first.size:
                raise LinkError(f"{both}, with only {first.size} bytes", [name])
            is_thread_local = request.interface.variables[name] == THREAD_LOCAL
            self._use_variable(name, THREAD_LOCAL if is_thread_local else DATA)
        elif request.joins and name in table.definitions:
            raise self._clash(name, "variable", table.definitions[name].member.name)
        elif request.joins and name in table.undefined:
            callers = (each for entry in table.entries[name] for each in entry.callers.values())
            raise self._clash(name, "variable", next(callers))

    def _clash(self, name: str, kind: str, other: str) -> LinkError:
        return LinkError(
            f"module {self.request.name!r} defines {name} as a {kind}, and for module {other!r} "
            "it is not one",
            [name],
        )

    def _define_function(self, export: Export, is_weak: bool) -> None:
        table, name, prototype = self._table, export.name, export.signature.prototype
        if name in table.variables:
            raise self._clash(name, "function", table.variables[name][1])
        own = self._own[name] = self._entry(name, prototype)
        # Even a weak export displaces an inline function, since handles must find it.
        is_inline = name in self.request.interface.inline_functions
        if is_weak and name in (table.definitions if is_inline else table.exports):
            return
        known = table.entries.get(name, ())
        serving = (e for e in known if e.serves(export.signature)) if own.signature else iter([own])
        self._defined[name] = next(serving, None) or self._new_entry(name, prototype)
        if self.request.runs_early:
            self._detoured += [each for each in known if compatible(each.prototype, prototype)]

    def _check_callers(self, name: str) -> None:
        """Refuse a new type, unless the source also redefines all that calls the old one."""
        new, misfits = self.request.exports[name].signature.prototype, []
        for entry in self._table.entries.get(name, ()):
            if compatible(entry.prototype, new):
                continue
            for key, module in entry.callers.items():
                member = self._table.members[key]
                functions = member.uses[entry]
                left = [e for e in functions if e in member.current and e not in self._defined]
                if left or not functions:
                    who = f"{', '.join(left)} in " if left else ""
                    misfits.append(f"{who}module {module!r} declares it as {entry.prototype}")
        if misfits:
            raise SignatureError(
                f"module {self.request.name!r} defines {name} as {new}, but {listed(misfits)}"
            )

    def _share_inline_functions(self) -> None:
        """Give a mere importer's copy of each inline function the namespace's address for it."""
        for name, prototype in self.request.interface.inline_functions.items():
            definition = self._table.definitions.get(name)
            if definition and compatible(prototype, definition.export.signature.prototype):
                self._own[name] = self._called[name] = self._entry(name, prototype)

    def open(self, written: Sequence[Allocation]) -> tuple[Linkage, Preview]:
        """Take the memory of the `new_entries`, and link. A mere importer needs nothing more."""
        table, request = self._table, self.request
        if self._fresh:
            stubs = Stubs(written[0], self.new_entries.entries)
            for number, entry in enumerate(self._fresh):
                entry.place(stubs, number)
                table.refuse_as_undefined(entry, [request.name])  # for its constructors
        for name, entry in self._called.items():
            if entry in self._fresh and (definition := table.definitions.get(name)):
                entry.lead_to(definition.code)
        if not request.joins:
            self._add_member()
            return self._linkage(table.when_dropped(NameTable.release, request.id)), Preview()
        return self._linkage(), self._start_detours(written[-1]) if self._detoured else Preview()

    def _linkage(self, kept: object = None) -> Linkage:
        declared = {name: each for name, each in self._called.items() if name not in self._own}
        return Linkage(
            {**self._variables, **{name: each.address for name, each in declared.items()}},
            {name: each.slot for name, each in declared.items() if not each.fallback},
            {name: each.address for name, each in self._own.items()},
            (kept, *self._fresh),
        )

    def _start_detours(self, memory: Allocation) -> Preview:
        numbers = {}
        for row, entry in enumerate(self._detoured):
            detour = self._detours[entry] = Detour(memory, row)
            self._table.set_detour(entry, detour)
            numbers[detour] = self.request.exports[entry.name].number
        return Preview(numbers, self._table.when_dropped(NameTable.end_detours, self._detours))

    def _add_member(self) -> NamespaceMember:
        request = self.request
        uses = {entry: request.callers(name) for name, entry in self._called.items()}
        self._table.add(member := NamespaceMember(request.id, request.name, uses), self._fresh)
        return member

    # After the load

    def show(self, entries: Sequence[int]) -> None:
        """Lead the entries that nothing else can reach yet to the member's own code."""
        for name, entry in self._own.items():
            if entry in self._fresh:
                entry.lead_to(entries[self.request.exports[name].number])

    def join(self, loaded: LoadedMember) -> object:
        """Make the source a member, and return what its handles must hold."""
        table, request, member = self._table, self.request, self._add_member()
        member.loaded, member.current = loaded, set(self._defined)
        own = [name for name in request.variables if name not in table.variables]
        for name in own:
            if variable := loaded.variables[name]:
                table.variables[name] = variable, member.name
        member.holds += bool(own) or request.interface.has_closures
        # Entries that are new come first, so that they work by the time that a call can reach them.
        names = sorted(self._defined, key=lambda name: self._own[name] not in self._fresh)
        superseded = [self._publish(member, request.exports[name]) for name in names]
        for name in self._own.keys() - self._defined.keys():
            table.refresh(name)
        table.end_detours(self._detours)
        for each in {member, *filter(None, superseded)}:
            table.review(each)
        return table.when_dropped(NameTable.release, member.id)

    def _publish(self, member: NamespaceMember, export: Export) -> NamespaceMember | None:
        """Define a name, and return the member that had it. Handles call through a table at 0."""
        entry, address = self._defined[export.name], self._own[export.name].address
        entry.signature = export.signature
        shown = export._replace(number=entry.handle_slot // 8, address=address)
        is_inline = export.name in self.request.interface.inline_functions
        return self._table.define(Definition(member, export), None if is_inline else shown)


def check_function(name: str, declared: str, module: str, export: Export, owner: str) -> None:
    actual = export.signature.prototype
    if declared in (DATA, THREAD_LOCAL) or not compatible(declared, actual):
        kind = "data" if declared in (DATA, THREAD_LOCAL) else declared
        raise SignatureError(
            f"module {module!r} declares {name} as {kind}, but in module {owner!r} it is {actual}"
        )


def check_variable(name: str, declared: str, module: str, variable: Variable, owner: str) -> None:
    if declared not in (DATA, THREAD_LOCAL):
        raise SignatureError(
            f"module {module!r} declares {name} as {declared}, but in module {owner!r} it is data"
        )
    if (declared == THREAD_LOCAL) != (variable.kind == THREAD_LOCAL):
        one, other = (module, owner) if declared == THREAD_LOCAL else (owner, module)
        raise LinkError(f"{name} is thread-local in module {one!r}, and not in {other!r}", [name])
