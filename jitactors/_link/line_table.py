"""Read an object's DWARF line table (.debug_line, versions 2 to 5), for a Trap's frames."""

import os
from collections.abc import Iterator

from .graph import LinkGraph, Section

_PATH, _DIRECTORY = 1, 2
_FORM_STRING, _FORM_UDATA, _FORM_LINE_STRP = 0x08, 0x0F, 0x1F
_FORM_SIZES = {0x0B: 1, 0x05: 2, 0x06: 4, 0x07: 8, 0x1E: 16}

Row = tuple[int, int, str, int]  # section, offset in it, file, line


def rows(graph: LinkGraph) -> Iterator[Row]:
    """Yield the place at which each line starts. A line of 0 ends a run of code."""
    for section in graph.sections:
        if section.name == ".debug_line":
            reader = _Reader(graph, section)
            while reader.position < len(section.data):
                yield from _LineProgram(reader).rows()


class _Reader:
    """A cursor over DWARF's encodings: little-endian, with 32-bit lengths, as LLVM writes them."""

    def __init__(self, graph: LinkGraph, section: Section, position: int = 0) -> None:
        self.position = position
        self._graph = graph
        self._data = section.data
        self._edges = {edge[0]: edge for edge in section.edges}

    def number(self, size: int, signed: bool = False) -> int:
        self.position += size
        field = self._data[self.position - size : self.position]
        return int.from_bytes(field, "little", signed=signed)

    def leb128(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self._data[self.position]
            self.position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def string(self) -> str:
        start, self.position = self.position, self._data.index(0, self.position) + 1
        return self._data[start : self.position - 1].decode(errors="replace")

    def place(self, size: int) -> tuple[int, int]:
        """Read a section and an offset in it. An object file gives those by a relocation."""
        _, _, index, addend = self._edges[self.position]
        self.position += size
        symbol = self._graph.symbols[index]
        return symbol.section, symbol.value + addend

    def form(self, form: int) -> str | int:
        if form == _FORM_LINE_STRP:
            section, offset = self.place(4)
            return _Reader(self._graph, self._graph.sections[section], offset).string()
        if form == _FORM_STRING:
            return self.string()
        return self.leb128() if form == _FORM_UDATA else self.number(_FORM_SIZES[form])

    def entries(self) -> list[dict[int, str | int]]:
        forms = [(self.leb128(), self.leb128()) for _ in range(self.number(1))]
        return [{key: self.form(form) for key, form in forms} for _ in range(self.leb128())]


class _LineProgram:
    """The instructions that make the rows of one compilation unit."""

    def __init__(self, reader: _Reader) -> None:
        self._reader = reader
        self._end = reader.number(4) + reader.position
        version = reader.number(2)
        reader.position += 2 * (version >= 5)
        start = reader.number(4) + reader.position
        self._step = reader.number(1)
        reader.position += 1 + (version >= 4)
        self._line_base, self._line_range = reader.number(1, signed=True), reader.number(1)
        self._operand_counts = [0, *[reader.number(1) for _ in range(reader.number(1) - 1)]]
        self._files = self._new_files() if version >= 5 else self._old_files()
        reader.position = start

    def _new_files(self) -> list[str]:
        folders = ["", *[str(each[_PATH]) for each in self._reader.entries()[1:]]]
        return [
            os.path.join(folders[int(each.get(_DIRECTORY, 0))], str(each[_PATH]))
            for each in self._reader.entries()
        ]

    def _old_files(self) -> list[str]:
        reader = self._reader
        folders, files = ["", *iter(reader.string, "")], [""]
        for name in iter(reader.string, ""):
            folder, _, _ = reader.leb128(), reader.leb128(), reader.leb128()
            files.append(os.path.join(folders[folder], name))
        return files

    def rows(self) -> Iterator[Row]:
        reader, first_special = self._reader, len(self._operand_counts)
        section, offset, file, line = 0, 0, 1, 1
        while reader.position < self._end:
            match opcode := reader.number(1):
                case _ if opcode >= first_special:
                    steps, lines = divmod(opcode - first_special, self._line_range)
                    offset, line = offset + steps * self._step, line + self._line_base + lines
                    yield section, offset, self._files[file], line
                case 0:
                    end = reader.leb128() + reader.position
                    if (extended := reader.number(1)) == 1:  # end_sequence
                        yield section, offset, "", 0
                        file = line = 1
                    elif extended == 2:  # set_address
                        section, offset = reader.place(8)
                    reader.position = end
                case 1:  # copy
                    yield section, offset, self._files[file], line
                case 2:  # advance_pc
                    offset += reader.leb128() * self._step
                case 3:  # advance_line
                    line += reader.leb128(signed=True)
                case 4:  # set_file
                    file = reader.leb128()
                case 8:  # const_add_pc
                    offset += (255 - first_special) // self._line_range * self._step
                case _:
                    for _ in range(self._operand_counts[opcode]):
                        reader.leb128()
