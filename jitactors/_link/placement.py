"""Where each section of some link graphs lies in an image. One is placed when first asked for."""

from collections.abc import Mapping, Sequence

from .._errors import LinkError
from .._protocol.image import CODE, DATA, Place
from .graph import Content, LinkGraph, Section
from .segments import Segments

SectionId = tuple[int, int]  # the graph, and the section in it

WRITABLE = (Content.VARIABLES, Content.ZEROS)


class Placement:
    """The sections that have a place so far."""

    def __init__(self, graphs: Sequence[LinkGraph], out: Segments) -> None:
        self._graphs = graphs
        self._out = out
        self.placed: dict[SectionId, Place] = {}
        self.unrelocated: list[SectionId] = []
        self.bounds: dict[str, Place] = {}  # __start_ and __stop_ symbols
        self.frames: list[int] = []  # the offsets of unwind tables

    def place(self, key: SectionId) -> Place:
        if key not in self.placed:
            self._record(key, self._append(self._graphs[key[0]].sections[key[1]]))
        return self.placed[key]

    def place_named(self, sections: Mapping[SectionId, Section]) -> None:
        """Sections of one name are one array, so they are all writable if any is."""
        arrays: dict[str, list[SectionId]] = {}
        for key, section in sections.items():
            arrays.setdefault(section.name, []).append(key)
        for name, keys in arrays.items():
            segment = DATA if any(sections[key].content in WRITABLE for key in keys) else CODE
            for key in keys:
                section = sections[key]
                if section.content is Content.ZEROS and len(keys) == 1:
                    place = self.place(key)
                elif section.content is Content.CODE and segment == DATA:
                    raise LinkError(f"section {name} asks to be both writable and executable")
                else:
                    contents = section.data.ljust(section.size, b"\0")
                    place = self._out.append(segment, contents, section.alignment)
                    self._record(key, place)
                self.bounds.setdefault("__start_" + name, place)
                self.bounds["__stop_" + name] = place[0], place[1] + section.size

    def _record(self, key: SectionId, place: Place) -> None:
        self.placed[key] = place
        self.unrelocated.append(key)

    def _append(self, section: Section) -> Place:
        if section.content is Content.ZEROS:
            return self._out.append_zeros(section.size, section.alignment)
        if section.content is Content.FRAMES:
            place = self._out.append(CODE, section.data + bytes(4), 8)  # a zero length ends it
            self.frames.append(place[1])
            return place
        segment = DATA if section.content is Content.VARIABLES else CODE
        return self._out.append(segment, section.data, section.alignment)
