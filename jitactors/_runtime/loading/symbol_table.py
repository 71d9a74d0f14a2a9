"""The names in a program that its later builds, and Python, can ask for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._platform import pages
from ..._protocol.image import DATA, EXPORT, FIRST_EXTERNAL, Image
from ..._protocol.orders import Interface


class Variable(NamedTuple):
    """A visible global."""

    address: int  # for a thread-local, that of its descriptor
    size: int
    kind: str  # "global", "constant" or "thread_local"


class SymbolTable(NamedTuple):
    """The symbols of a program's first build. Programs with nothing to record share one table."""

    bases: Sequence[int] = ()  # the addresses that the image's own places are relative to
    bound: Mapping[str, int] = {}  # the addresses that imports, or libraries, supplied
    shared: Mapping[str, tuple[int, int, int]] = {}  # this and `slots` are the image's
    slots: Mapping[str, int] = {}
    variables: Mapping[str, str] = {}  # the kind of each visible one
    calls_out: bool = False
    takes_export_addresses: bool = False

    @classmethod
    def of(
        cls, image: Image, interface: Interface, bases: Sequence[int], bound: Mapping[str, int]
    ) -> "SymbolTable":
        if not (bound or image.shared or image.bodies or interface.calls_out):
            return _EMPTY
        calls_out = interface.calls_out or bool(bound)  # LLVM may add a call to an import
        takes_addresses = any(meaning == EXPORT for _, meaning in image.externals)
        names = bound, image.shared, image.slots, interface.variables
        return cls(tuple(bases[:FIRST_EXTERNAL]), *names, calls_out, takes_addresses)

    def address(self, name: str) -> int | None:
        if name in self.bound:
            return self.bound[name]
        place = self.shared.get(name)
        return place and self.bases[place[0]] + place[1]

    def extent(self, name: str) -> tuple[int, int]:
        """Return the address and size of something in the first build."""
        base, offset, size = self.shared[name]
        return self.bases[base] + offset, size

    def slot(self, name: str) -> int:
        return self.bases[DATA] + self.slots[name]

    def stubs(self) -> dict[int, str]:
        """Return the name of each function with a stub in the first build, by that address."""
        return {self.extent(name)[0]: name for name in self.slots.keys() & self.shared.keys()}

    def variable(self, name: str) -> Variable | None:
        if name not in self.variables or not (address := self.address(name)):
            return None
        return Variable(address, self.shared[name][2], self.variables[name])

    def point_slots(self, bodies: Mapping[str, int]) -> None:
        """Store the address of each of these functions to its slot, if it has one."""
        if self.slots:
            words, slots = pages.words_at(self.bases[DATA]), self.slots
            for name in slots.keys() & bodies.keys():
                words[slots[name] // 8] = bodies[name]


_EMPTY = SymbolTable()
