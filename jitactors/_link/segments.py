"""The bytes of an image while it is laid out, with the slots, stubs and fixups that those need."""

import struct

from .._errors import LinkError
from .._platform.architecture import Architecture, OutOfRange, Stub
from .._protocol.image import CHECKPOINT, CODE, DATA, FIRST_EXTERNAL, FIXUP, ZEROS, Place, round_up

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

    def external(self, name: str, meaning: int) -> Place:
        return self.externals.setdefault((name, meaning), FIRST_EXTERNAL + len(self.externals)), 0

    def pointer(self, target: Place) -> Place:
        """A read-only word that holds the target's address: an entry of the global offset table."""
        if target not in self._pointers:
            self._pointers[target] = place = self.append(CODE, bytes(8), 8)
            self.fix(place, self._architecture.address_relocation, target, 0)
        return self._pointers[target]

    def slot(self, target: Place | None) -> Place:
        """A new writable word, which starts as the target's address."""
        place = self.append(DATA, bytes(8), 8)
        if target:
            self.fix(place, self._architecture.address_relocation, target, 0)
        return place

    def stub(self, slot: Place, alignment: int = 4) -> Place:
        """Code that jumps through a word."""
        return self._stubs.get(slot) or self._add_stub(self._architecture.stub, slot, alignment)

    def checkpoint(self, slot: Place) -> Place:
        """A stub at which a guard can stop a loop that spends all its time in libraries."""
        return self._stubs.get(slot) or self._add_stub(self._architecture.checkpoint, slot, 4)

    def _add_stub(self, stub: Stub, slot: Place, alignment: int) -> Place:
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
