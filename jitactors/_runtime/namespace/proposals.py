"""What a source asks of a namespace, and the entries and addresses that it would get."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._errors import LinkError, SignatureError
from ..._memory.allocation import Allocation
from ..._protocol.orders import DATA, THREAD_LOCAL, Interface
from ..._protocol.signature import compatible
from ..loading.exports import Export, Exports
from ..loading.linkage import Linkage, Preview
from ..loading.stubs import Detours
from ..loading.symbol_table import Variable
from .entries import Entry, NewEntries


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
        """The exports that lead to a declared function."""
        known = self.interface.callers.get(name, self.exports)
        return tuple([each for each in known if each in self.exports])


class Proposal:
    """How one source would be linked. Making it changes nothing, and raises for any fault."""

    def __init__(self, request: LinkRequest, existing: Mapping[str, Sequence[Entry]]) -> None:
        self.request = request
        self._existing = existing
        self._variables: dict[str, int] = {}
        self.called: dict[str, Entry] = {}
        self.own: dict[str, Entry] = {}  # the address of each function that it defines
        # The exports that will be the newest of their name, each with the entry for its handles.
        self.defined: dict[str, Entry] = {}
        self.fresh: dict[Entry, None] = {}
        self.detoured: list[Entry] = []

    def _entry(self, name: str, prototype: str, fallback: int = 0) -> Entry:
        for entry in self._existing.get(name, ()):
            if (entry.prototype, entry.fallback) == (prototype, fallback):
                return entry
        return self._new_entry(name, prototype, fallback)

    def _new_entry(self, name: str, prototype: str, fallback: int = 0) -> Entry:
        self.fresh[entry := Entry(name, prototype, fallback)] = None
        return entry

    def _entry_for_handles(self, export: Export) -> Entry:
        if (own := self.own[export.name]).signature is None:
            return own
        serving = (each for each in self._existing[export.name] if each.serves(export.signature))
        return next(serving, None) or self._new_entry(export.name, own.prototype)

    def call(self, name: str, declared: str, export: Export, owner: str) -> None:
        check_function(name, declared, self.request.name, export, owner)
        self.called[name] = self._entry(name, declared)

    def call_undefined(self, name: str, declared: str, is_awaited: bool) -> None:
        """What this leaves out, the loader finds elsewhere or reports."""
        request = self.request
        may_wait = (request.joins or is_awaited) and name not in request.interface.weak
        if declared not in (DATA, THREAD_LOCAL) and (name in request.outside or may_wait):
            self.called[name] = self._entry(name, declared, request.outside.get(name, 0))

    def use_inline_function(self, name: str, prototype: str, export: Export) -> None:
        """A module that only imports the namespace gives its copy the namespace's address."""
        if compatible(prototype, export.signature.prototype):
            self.own[name] = self.called[name] = self._entry(name, prototype)

    def use_variable(self, name: str, variable: Variable, owner: str) -> None:
        check_variable(name, self.request.declared[name], self.request.name, variable, owner)
        self._variables[name] = variable.address

    def define_variable_again(self, name: str, first: Variable, owner: str) -> None:
        request = self.request
        other = "an earlier member" if owner == request.name else f"module {owner!r}"
        both = f"module {request.name!r} defines the variable {name}, and so does {other}"
        if name not in request.interface.weak:
            raise LinkError(both, [name])
        if request.variables[name] > first.size:
            raise LinkError(f"{both}, with only {first.size} bytes", [name])
        kind = THREAD_LOCAL if request.interface.variables[name] == THREAD_LOCAL else DATA
        check_variable(name, kind, request.name, first, owner)
        self._variables[name] = first.address

    def clash(self, name: str, kind: str, other: str) -> LinkError:
        return LinkError(
            f"module {self.request.name!r} defines {name} as a {kind}, and for module {other!r} "
            "it is not one",
            [name],
        )

    def define(self, export: Export, yields: bool) -> None:
        name, prototype = export.name, export.signature.prototype
        self.own[name] = self._entry(name, prototype)
        if not yields:
            self.defined[name] = self._entry_for_handles(export)
            if self.request.runs_early:
                known = self._existing.get(name, ())
                self.detoured += [each for each in known if compatible(each.prototype, prototype)]

    # Memory

    def new_entries(self) -> NewEntries:
        trampolines = tuple([each.trampoline() for each in self.fresh])
        return NewEntries(
            trampolines, len(self.detoured), max(self.request.interface.alignment, 16)
        )

    def place(self, written: Sequence[Allocation]) -> Detours | None:
        """Take the memory into which the `new_entries` were written."""
        places = self.new_entries().places(written[0].blocks) if self.fresh else []
        for entry, place in zip(self.fresh, places, strict=True):
            entry.place(written[0], *place)
        return Detours(written[-1], len(self.detoured)) if self.detoured else None

    # The answer

    def linkage(self, kept: object = None) -> Linkage:
        declared = {name: each for name, each in self.called.items() if name not in self.own}
        return Linkage(
            {**self._variables, **{name: each.address for name, each in declared.items()}},
            {name: each.slot for name, each in declared.items() if not each.fallback},
            {name: each.address for name, each in self.own.items()},
            (kept, *self.fresh),
        )

    def preview(self, detours: Detours | None = None, kept: object = None) -> Preview:
        exports = self.request.exports
        return Preview(detours, [exports[e.name].number for e in self.detoured], kept)

    def show(self, entries: Sequence[int]) -> None:
        """Lead the entries that nothing else can reach yet to the member's own code."""
        for name, entry in self.own.items():
            if entry in self.fresh:
                entry.lead_to(entries[self.request.exports[name].number])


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
