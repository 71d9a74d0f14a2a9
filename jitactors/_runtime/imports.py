"""What `imports` offers a source. A module holds only the part that its source uses."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .._errors import LinkError
from .callbacks import Callback
from .exports import Export


class ImportedFunction(NamedTuple):
    """Another module's export."""

    module: Any  # its ModuleState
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


class Offer:
    """The unused part stays on offer, for as long as others keep it, since `replace` inherits."""

    __slots__ = ("_held", "_offered", "modules", "not_builtin", "used")

    def __init__(
        self, offered: Mapping[str, Offered], not_builtin: tuple[str, ...], held: object = None
    ) -> None:
        self._offered = offered
        self._held = held  # all the targets, for the length of a request
        self.not_builtin = not_builtin
        self.used: Mapping[str, Import] = {}
        self.modules: tuple[Any, ...] = ()  # those of the used functions

    def __contains__(self, name: str) -> bool:
        return name in self._offered

    def narrowed(self, names: Iterable[str]) -> "Offer":
        """The same offer, but holding just those of the names that it has."""
        offer = Offer(self._offered, self.not_builtin)
        offer.used = {name: self.take(name) for name in names if name in self._offered}
        functions = (each for each in offer.used.values() if isinstance(each, ImportedFunction))
        offer.modules = tuple(dict.fromkeys(each.module for each in functions))
        return offer

    def drop_callbacks(self) -> None:
        self.used = {k: v for k, v in self.used.items() if not isinstance(v, Callback)}

    def peek(self, name: str) -> Import | None:
        """None if it has gone."""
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
