"""What `imports` offers a source. A module holds only the part that its source uses."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..._errors import LinkError
from ..._protocol.orders import Surroundings
from ..calls.callbacks import Callback
from ..lifetime.lifetimes import Importable, Imports, ModuleId
from ..loading.exports import Export
from ..namespace.namespaces import Held, MemberHold, NamespaceState
from .libraries import InlinedModule


class ImportedFunction(NamedTuple):
    """Another module's export."""

    module: Held
    export: Export
    anchor: object  # which forbids `free_generated_code`


class ImportedAddress(NamedTuple):
    """A ctypes object or a number."""

    address: int
    is_thread_local: bool  # then the address is that of its descriptor
    owner: object  # kept alive for the code's sake


Import = ImportedFunction | ImportedAddress | Callback


# An import, held weakly: (reference, make, detail). `make(reference(), detail)` is the real one.
Offered = tuple[Callable[[], Any], Callable[[Any, Any], Import], Any]


class Offer(Imports):
    """Names to import. Unused ones stay on offer while others keep them, for `replace`."""

    __slots__ = ("_held", "_offered", "joins", "libraries", "modules", "space", "used")

    def __init__(
        self, offered: Mapping[str, Offered], not_builtin: tuple[str, ...], held: object = None
    ) -> None:
        super().__init__(Surroundings(not_builtin))
        self._offered = offered
        self._held = held  # all the targets, for the length of a request
        self.space: NamespaceState | None = None  # the one given as `imports`
        self.joins: NamespaceState | None = None  # and as `namespace`, which no member may hold
        self.libraries: tuple[InlinedModule, ...] = ()  # those of `inline_from`
        self.used: Mapping[str, Import] = {}
        self.modules: tuple[Importable, ...] = ()  # all that the code can call into

    def __contains__(self, name: str) -> bool:
        return name in self._offered

    def beside(
        self,
        space: NamespaceState | None,
        joins: NamespaceState | None,
        libraries: tuple[InlinedModule, ...],
        defined: Iterable[str] = (),
    ) -> "Offer":
        """Return the offer with these other places to look. `defined` has the `space`'s names."""
        if self is NOTHING and not (space or joins or libraries):
            return self
        offer = copy.copy(self)
        offer.space, offer.joins, offer.libraries = space, joins, libraries
        names = defined if space else self._offered
        offer.surroundings = Surroundings(
            self.surroundings.not_builtin,
            bool(space or joins),
            tuple([each.key for each in libraries]),
            tuple(sorted({name for each in libraries for name in names if name in each})),
        )
        return offer

    def narrowed(self, names: Iterable[str]) -> "Offer":
        """Return the offer as a module keeps it, holding only the imports with these names."""
        offer = copy.copy(self)
        offer._held = offer.joins = None
        offer.used = {name: self.take(name) for name in names if name in self._offered}
        if self.joins:
            offer.used = {name: _from_within(self.joins, each) for name, each in offer.used.items()}
            offer.libraries = tuple([each.from_within(self.joins) for each in self.libraries])
        functions = (each for each in offer.used.values() if isinstance(each, ImportedFunction))
        modules: list[Importable] = [each.module for each in functions]
        if self.space:
            modules.append(self.space)
        modules += [module for each in offer.libraries for module in each.modules]
        offer.modules = tuple(dict.fromkeys(modules))
        return offer

    def module_ids(self) -> tuple[ModuleId, ...]:
        return tuple({each.membership.id for each in self.modules})

    def drop_callbacks(self) -> None:
        self.used = {k: v for k, v in self.used.items() if not isinstance(v, Callback)}

    def peek(self, name: str) -> Import | None:
        """Return an import, or None if its target has gone."""
        return self.take(name) if self._offered[name][0]() is not None else None

    def take(self, name: str) -> Import:
        if name in self.used:
            return self.used[name]
        reference, make, detail = self._offered[name]
        if (target := reference()) is None:
            raise LinkError(
                f"the import {name} has gone: the earlier source did not use it, so the module did "
                "not keep it; pass imports again",
                [name],
            )
        return make(target, detail)


NOTHING = Offer({}, ())


def offer_in(imports: Imports) -> Offer:
    """Return the offer that a module or a program keeps, which lower layers know as `Imports`."""
    return imports if isinstance(imports, Offer) else NOTHING


def _from_within(space: NamespaceState, value: Import) -> Import:
    """Return a member's import without the hold on its namespace, which would make a cycle."""
    if isinstance(value, ImportedFunction):
        if value.module is space:
            return ImportedAddress(space.address(value.export), False, None)
        if isinstance(hold := value.module, MemberHold) and hold.space is space:
            return ImportedFunction(hold.state, value.export, hold.release)
    return value
