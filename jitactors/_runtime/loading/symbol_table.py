"""The names in a program that its later builds, and Python, can ask for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._platform import pages
from ..._protocol.image import DATA, EXPORT, Image
from ..._protocol.orders import Interface


class Variable(NamedTuple):
    """A visible global."""

    address: int  # for a thread-local, that of its descriptor
    size: int
    kind: str  # "global", "constant" or "thread_local"


class SymbolTable:
    """Made from a program's first build. Programs with nothing to record share EMPTY."""

    __slots__ = (
        *("_bases", "_bound", "_shared", "_slots", "_variables"),
        *("calls_out", "takes_export_addresses"),
    )

    def __init__(self) -> None:
        self._bases: Sequence[int] = ()
        self._bound: Mapping[str, int] = {}
        self._shared: Mapping[str, tuple[int, int, int]] = {}
        self._slots: Mapping[str, int] = {}
        self._variables: Mapping[str, str] = {}
        self.calls_out = self.takes_export_addresses = False

    @classmethod
    def of(
        cls, image: Image, interface: Interface, bases: Sequence[int], bound: Mapping[str, int]
    ) -> "SymbolTable":
        """`bound` has the addresses that imports, or libraries, supplied."""
        if not (bound or image.shared or image.bodies or interface.calls_out):
            return EMPTY
        table = cls()
        table._bases, table._bound, table._variables = bases[:4], bound, interface.variables
        table._shared, table._slots = image.shared, image.slots
        table.calls_out = interface.calls_out or bool(bound)  # LLVM may add a call to an import
        table.takes_export_addresses = any(meaning == EXPORT for _, meaning in image.externals)
        return table

    def address(self, name: str) -> int | None:
        if name in self._bound:
            return self._bound[name]
        place = self._shared.get(name)
        return place and self._bases[place[0]] + place[1]

    def extent(self, name: str) -> tuple[int, int]:
        """The address and size of something in the first build."""
        base, offset, size = self._shared[name]
        return self._bases[base] + offset, size

    def slot(self, name: str) -> int:
        return self._bases[DATA] + self._slots[name]

    def stubs(self) -> dict[int, str]:
        """The name of each function that has a stub in the first build, by the stub's address."""
        return {self.extent(name)[0]: name for name in self._slots.keys() & self._shared.keys()}

    def variable(self, name: str) -> Variable | None:
        if name not in self._variables or not (address := self.address(name)):
            return None
        return Variable(address, self._shared[name][2], self._variables[name])

    def point_slots(self, bodies: Mapping[str, int]) -> None:
        """Store the address of each of these functions to its slot, if it has one."""
        if self._slots:
            words, slots = pages.words_at(self._bases[DATA]), self._slots
            for name in slots.keys() & bodies.keys():
                words[slots[name] // 8] = bodies[name]


EMPTY = SymbolTable()
