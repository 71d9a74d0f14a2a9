"""Turn an ELF object into an image: all the linking that needs no address.

Sections are placed when first reached, starting from the roots. A call that leaves the image goes
through a stub and a slot inside it, so its distance never matters.
"""

import struct
from collections.abc import Collection, Iterable, Sequence

from .._errors import LinkError
from . import elf
from .architecture import Architecture, OutOfRange, Relocation
from .image import CODE, DATA, FIRST_EXTERNAL, NOWHERE, ZEROS, Fixup, Image, Place, round_up

_MAX_ALIGNMENT = 1 << 26
_DEFAULT_PRIORITY = 65535
_CONSTRUCTOR_SECTIONS = (".init_array", ".ctors")
_DESTRUCTOR_SECTIONS = (".fini_array", ".dtors")


def first_build(
    obj: elf.Object,
    architecture: Architecture,
    exports: Sequence[str],
    shared: Collection[str],
    unwinds: bool,
) -> Image:
    """Lay out a whole program, and list the places of the `shared` symbols."""
    layout = _Layout(obj, architecture)
    layout.place_all(_roots(obj, unwinds))
    return layout.finish(
        exports,
        shared,
        constructors=layout.routines(_CONSTRUCTOR_SECTIONS),
        destructors=layout.routines(_DESTRUCTOR_SECTIONS)[::-1],
    )


def later_build(
    obj: elf.Object,
    architecture: Architecture,
    exports: Sequence[str],
    shared: Collection[str],
    unwinds: bool,
) -> Image:
    """Lay out only the code. The `shared` symbols become externals, found in the first build."""
    layout = _Layout(obj, architecture, elsewhere=frozenset(shared))
    layout.place_all(
        index
        for index in _roots(obj, unwinds)
        if obj.sections[index].flags & elf.SHF_EXECINSTR or obj.sections[index].name == ".eh_frame"
    )
    return layout.finish(exports)


def part(obj: elf.Object, architecture: Architecture, exports: Sequence[str]) -> Image | None:
    """Lay out the one section that holds `exports`, or return None if it needs another."""
    layout = _Layout(obj, architecture)
    image = layout.finish(exports)
    return image if len(layout.sections) == 1 else None


def _roots(obj: elf.Object, unwinds: bool) -> list[int]:
    unwanted = _CONSTRUCTOR_SECTIONS + _DESTRUCTOR_SECTIONS + (() if unwinds else (".eh_frame",))
    roots = [
        index
        for index, section in enumerate(obj.sections)
        if section.flags & elf.SHF_ALLOC
        and section.type != elf.SHT_NOTE
        and not section.name.startswith(unwanted)
    ]
    # Instructions go last, beside their stubs. Namesakes go together, for __start_ and __stop_.
    roots.sort(key=lambda i: (obj.sections[i].flags & elf.SHF_EXECINSTR, obj.sections[i].name))
    return roots


def _priority(name: str) -> int:
    stem, _, number = name.rpartition(".")
    if not number.isdecimal():
        return _DEFAULT_PRIORITY
    return _DEFAULT_PRIORITY - int(number) if stem in (".ctors", ".dtors") else int(number)


def _check_alignment(alignment: int) -> None:
    if alignment > _MAX_ALIGNMENT:
        raise LinkError(f"an alignment of {alignment} is over the limit of {_MAX_ALIGNMENT}")


def _check_room(relocation: Relocation, room: int) -> None:
    try:
        relocation.apply(bytearray(room), 0, 0, 0)
    except struct.error:
        raise LinkError(f"{relocation.name} runs past the end of its section") from None


class _Layout:
    def __init__(
        self, obj: elf.Object, architecture: Architecture, elsewhere: frozenset[str] = frozenset()
    ) -> None:
        self._object = obj
        self._architecture = architecture
        self._elsewhere = elsewhere
        self._contents = (bytearray(), bytearray())
        self._zeros = 0
        self._alignments = [1, 1, 1]
        self.sections: dict[int, Place] = {}
        self._unrelocated: list[int] = []
        self._externals: dict[tuple[str, bool], int] = {}
        self._slots: dict[Place, Place] = {}
        self._stubs: dict[Place, Place] = {}
        self._made: dict[object, Place] = {}  # commons, constants and IFUNC stubs
        self._fixups: list[Fixup] = []
        self._resolvers: list[tuple[Place, Place]] = []
        self._frames: int | None = None

    def place_all(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            self._section(index)

    def routines(self, prefixes: tuple[str, ...]) -> list[Place]:
        """The entries of constructor or destructor arrays, lowest priority number first."""
        found: list[tuple[int, Place]] = []
        for section in self._object.sections:
            if section.name.startswith(prefixes):
                # The older .ctors and .dtors run from the end.
                entries = sorted(section.relocations, reverse="_array" not in section.name)
                for _, _, symbol, addend in entries:
                    base, offset = self._symbol(self._object.symbols[symbol], call=True)
                    found.append((_priority(section.name), (base, offset + addend)))
        found.sort(key=lambda entry: entry[0])
        return [place for _, place in found]

    def finish(
        self,
        exports: Sequence[str],
        shared: Collection[str] = (),
        constructors: Sequence[Place] = (),
        destructors: Sequence[Place] = (),
    ) -> Image:
        defined = self._object.defined
        if missing := [name for name in exports if name not in defined]:
            raise LinkError(f"the compiler emitted no code for {', '.join(missing)}")
        entries = [self._symbol(defined[name], call=True) for name in exports]
        places = {name: extent for name in shared if (extent := self._extent(name))}
        while self._unrelocated:
            self._relocate(self._unrelocated.pop())
        code, data = self._contents
        zeros_offset = round_up(len(data), self._alignments[ZEROS])
        return Image(
            bytes(code),
            self._alignments[CODE],
            bytes(data),
            zeros_offset,
            zeros_offset + self._zeros,
            max(self._alignments[DATA], self._alignments[ZEROS]),
            tuple(self._externals),
            self._fixups,
            entries,
            places,
            self._resolvers,
            list(constructors),
            list(destructors),
            self._frames,
            self._functions(),
        )

    def _extent(self, name: str) -> tuple[int, int, int] | None:
        if symbol := self._object.defined.get(name):
            return *self._symbol(symbol), symbol.size
        return (*place, 0) if (place := self._boundary(name)) else None

    def _functions(self) -> list[tuple[str, int, int]]:
        return [
            (symbol.name, offset + symbol.value, symbol.size)
            for index, (base, offset) in self.sections.items()
            if base == CODE
            for symbol in self._object.sections[index].functions
        ]

    def _append(self, segment: int, contents: bytes, alignment: int) -> Place:
        _check_alignment(alignment)
        buffer = self._contents[segment]
        buffer += bytes(-len(buffer) % alignment)
        offset = len(buffer)
        buffer += contents
        self._alignments[segment] = max(self._alignments[segment], alignment)
        return segment, offset

    def _append_zeros(self, size: int, alignment: int) -> Place:
        _check_alignment(alignment)
        offset = round_up(self._zeros, alignment)
        self._zeros = offset + max(size, 1)
        self._alignments[ZEROS] = max(self._alignments[ZEROS], alignment)
        return ZEROS, offset

    def _section(self, index: int) -> Place:
        if index not in self.sections:
            self.sections[index] = self._place(self._object.sections[index])
            self._unrelocated.append(index)
        return self.sections[index]

    def _place(self, section: elf.Section) -> Place:
        if section.type == elf.SHT_NOBITS:
            return self._append_zeros(section.size, section.alignment)
        if section.name == ".eh_frame":
            place = self._append(CODE, section.data + bytes(4), 8)  # a zero length ends the list
            self._frames = place[1]
            return place
        # Relocations are applied before the code is written, so .data.rel.ro can be read-only.
        writable = section.flags & elf.SHF_WRITE and not section.name.startswith(".data.rel.ro")
        if writable and section.flags & elf.SHF_EXECINSTR:
            raise LinkError(f"section {section.name} asks to be both writable and executable")
        return self._append(DATA if writable else CODE, section.data, section.alignment)

    def _symbol(self, symbol: elf.Symbol, call: bool = False) -> Place:
        if symbol.type == elf.STT_TLS:
            raise LinkError(f"thread-local variables are not supported: {symbol.name}")
        indirect = symbol.type == elf.STT_GNU_IFUNC
        optional = symbol.section == elf.UNDEFINED and symbol.binding == elf.STB_WEAK
        # A call may use this build's faster copy of a shared function; its address may not.
        if symbol.name in self._elsewhere and (indirect or not call):
            return self._external(symbol.name, optional)
        if symbol.section == elf.UNDEFINED:
            return self._boundary(symbol.name) or self._external(symbol.name, optional)
        if symbol.section == elf.ABSOLUTE:
            return NOWHERE, symbol.value
        if symbol.section == elf.COMMON:
            if symbol not in self._made:
                self._made[symbol] = self._append_zeros(symbol.size, symbol.value or 1)
            return self._made[symbol]
        base, offset = self._section(symbol.section)
        place = base, offset + symbol.value
        return self._indirect(symbol, place) if indirect else place

    def _external(self, name: str, weak: bool) -> Place:
        return self._externals.setdefault((name, weak), FIRST_EXTERNAL + len(self._externals)), 0

    def _boundary(self, name: str) -> Place | None:
        """Where a section starts or stops, if `name` asks for that."""
        if not name.startswith(("__start_", "__stop_")):
            return None
        wanted = name[2:].partition("_")[2]
        indexes = [i for i, section in enumerate(self._object.sections) if section.name == wanted]
        if not indexes:
            return None
        if name.startswith("__start_"):
            return self._section(indexes[0])
        base, offset = self._section(indexes[-1])
        return base, offset + self._object.sections[indexes[-1]].size

    def _indirect(self, symbol: elf.Symbol, resolver: Place) -> Place:
        if symbol not in self._made:
            slot = self._append(DATA, bytes(8), 8)
            self._resolvers.append((resolver, slot))
            self._made[symbol] = self._stub(slot)
        return self._made[symbol]

    def _slot(self, target: Place) -> Place:
        if target not in self._slots:
            self._slots[target] = slot = self._append(CODE, bytes(8), 8)
            self._fix(slot, self._architecture.address_relocation, target, 0)
        return self._slots[target]

    def _stub(self, slot: Place) -> Place:
        if slot not in self._stubs:
            self._stubs[slot] = _, start = self._append(CODE, self._architecture.stub, 4)
            for offset, kind, addend in self._architecture.stub_relocations:
                self._fix((CODE, start + offset), kind, slot, addend)
        return self._stubs[slot]

    def _pooled_constant(self, symbol: elf.Symbol, addend: int) -> Place | None:
        """Copy one entry from a pool of constants that is not otherwise wanted."""
        if symbol.section < 0 or symbol.section in self.sections or symbol.name in self._elsewhere:
            return None
        pool = self._object.sections[symbol.section]
        if pool.flags & (elf.SHF_MERGE | elf.SHF_STRINGS) != elf.SHF_MERGE:
            return None
        if not 0 < pool.entry_size <= len(pool.data):
            return None
        position = symbol.value + (addend if symbol.type == elf.STT_SECTION else 0)
        start = position - position % pool.entry_size
        if (key := (symbol.section, start)) not in self._made:
            entry = pool.data[start : start + pool.entry_size]
            self._made[key] = self._append(CODE, entry, pool.alignment)
        return CODE, self._made[key][1] + symbol.value - start

    def _relocate(self, index: int) -> None:
        segment, start = self.sections[index]
        section = self._object.sections[index]
        for offset, kind, number, addend in section.relocations:
            if kind == 0:
                continue
            symbol = self._object.symbols[number]
            relocation = self._architecture.relocations.get(kind)
            target = self._pooled_constant(symbol, addend) or self._symbol(
                symbol, relocation is not None and relocation.call
            )
            if relocation is None:
                raise LinkError(f"relocation type {kind} against {symbol.name!r} is not supported")
            if (room := len(section.data) - offset) < 8:
                _check_room(relocation, room)
            if relocation.through_got:
                target = self._slot(target)
            elif relocation.call and target[0] >= NOWHERE:
                target = self._stub(self._slot(target))
            self._fix((segment, start + offset), kind, target, addend)

    def _fix(self, place: Place, kind: int, target: Place, addend: int) -> None:
        segment, offset = place
        relocation = self._architecture.relocations[kind]
        if not (relocation.relative and target[0] == segment):
            self._fixups.append((segment, offset, kind, target[0], target[1] + addend))
            return
        try:
            relocation.apply(self._contents[segment], offset, target[1] + addend, offset)
        except (OutOfRange, struct.error) as error:
            raise LinkError(f"{relocation.name} cannot reach its target: {error}") from None
