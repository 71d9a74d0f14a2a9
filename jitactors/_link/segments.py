"""The bytes of an image while it is laid out: sections, and the slots and stubs that they need."""

import struct
from collections.abc import Mapping

from .._errors import LinkError
from .._platform.architecture import Architecture, OutOfRange
from .._protocol.image import CHECKPOINT, CODE, DATA, FIRST_EXTERNAL, FIXUP, ZEROS, Place, round_up
from .graph import Content, Section

SectionId = tuple[int, int]  # the graph, and the section in it
WRITABLE = (Content.VARIABLES, Content.ZEROS)

_MAX_ALIGNMENT = 1 << 26


class Segments:
    """Code, initialised data and zeros. Each only grows."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        self.contents = (bytearray(), bytearray())
        self.zeros = 0
        self.alignments = [1, 1, 1]
        self.externals: dict[tuple[str, int], int] = {}
        self.fixups = bytearray()
        self.placed: dict[SectionId, Place] = {}
        self.unrelocated: list[SectionId] = []
        self.bounds: dict[str, Place] = {}  # __start_ and __stop_ symbols
        self.frames: list[int] = []  # the offsets of unwind tables
        self._pointers: dict[Place, Place] = {}
        self._stubs: dict[Place, Place] = {}

    def append(self, segment: int, contents: bytes, alignment: int) -> Place:
        self._align(segment, alignment)
        buffer = self.contents[segment]
        buffer += bytes(-len(buffer) % alignment)
        offset = len(buffer)
        buffer += contents
        return segment, offset

    def append_zeros(self, size: int, alignment: int) -> Place:
        self._align(ZEROS, alignment)
        offset = round_up(self.zeros, alignment)
        self.zeros = offset + max(size, 1)
        return ZEROS, offset

    def _align(self, segment: int, alignment: int) -> None:
        if alignment > self.alignments[segment]:
            if alignment > _MAX_ALIGNMENT:
                raise LinkError(f"an alignment of {alignment} is over the limit, {_MAX_ALIGNMENT}")
            self.alignments[segment] = alignment

    def place(self, key: SectionId, section: Section, segment: int | None = None) -> Place:
        """Return where a section lies, and append it if it is new. It may be given a segment."""
        if key in self.placed:
            return self.placed[key]
        if segment is not None:
            place = self.append(segment, section.data.ljust(section.size, b"\0"), section.alignment)
        elif section.content is Content.ZEROS:
            place = self.append_zeros(section.size, section.alignment)
        elif section.content is Content.FRAMES:
            place = self.append(CODE, section.data + bytes(4), 8)  # a zero length ends it
            self.frames.append(place[1])
        else:
            segment = DATA if section.content is Content.VARIABLES else CODE
            place = self.append(segment, section.data, section.alignment)
        self.placed[key] = place
        self.unrelocated.append(key)
        return place

    def place_array(self, name: str, sections: Mapping[SectionId, Section]) -> None:
        """Place the sections of one name side by side. They are all writable if any is."""
        contents = [each.content for each in sections.values()]
        segment = DATA if any(each in WRITABLE for each in contents) else CODE
        if segment == DATA and Content.CODE in contents:
            raise LinkError(f"section {name} asks to be both writable and executable")
        for key, section in sections.items():
            place = self.place(key, section, None if len(sections) == 1 else segment)
            self.bounds.setdefault("__start_" + name, place)
            self.bounds["__stop_" + name] = place[0], place[1] + section.size

    def external(self, name: str, meaning: int) -> Place:
        return self.externals.setdefault((name, meaning), FIRST_EXTERNAL + len(self.externals)), 0

    def pointer(self, target: Place) -> Place:
        """Return a read-only word with the target's address, as in a global offset table."""
        if target not in self._pointers:
            self._pointers[target] = place = self.append(CODE, bytes(8), 8)
            self.fix(place, self._architecture.address_relocation, target, 0)
        return self._pointers[target]

    def slot(self, target: Place | None) -> Place:
        """Return a new writable word, which starts as the target's address."""
        place = self.append(DATA, bytes(8), 8)
        if target:
            self.fix(place, self._architecture.address_relocation, target, 0)
        return place

    def stub(self, slot: Place, alignment: int = 4, is_checkpoint: bool = False) -> Place:
        """Return code that jumps through a word. At a checkpoint, a guard can stop the thread."""
        if slot in self._stubs:
            return self._stubs[slot]
        stub = self._architecture.checkpoint if is_checkpoint else self._architecture.stub
        self._stubs[slot] = _, start = self.append(CODE, stub.code, alignment)
        for offset, kind, addend in stub.to_slot:
            self.fix((CODE, start + offset), kind, slot, addend)
        for offset, kind, addend in stub.to_checkpoint:
            self.fix((CODE, start + offset), kind, self.external("", CHECKPOINT), addend)
        return self._stubs[slot]

    def fix(self, place: Place, kind: int, target: Place, addend: int) -> None:
        """Apply a relocation now if it needs no address, or else leave a fixup."""
        segment, offset = place
        relocation = self._architecture.relocations[kind]
        try:
            if relocation.relative and target[0] == segment:
                relocation.apply(self.contents[segment], offset, target[1] + addend, offset)
            else:
                wrapped = (target[1] + addend + 2**63) % 2**64 - 2**63
                self.fixups += FIXUP.pack(segment, offset, kind, target[0], wrapped)
        except (OutOfRange, struct.error) as error:
            raise LinkError(f"{relocation.name} cannot reach its target: {error}") from None
