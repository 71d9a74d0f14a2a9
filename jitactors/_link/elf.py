"""A reader for 64-bit little-endian relocatable ELF objects."""

import struct
from typing import NamedTuple

from .._errors import LinkError

SHT_SYMTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_SYMTAB_SHNDX = 2, 4, 7, 8, 18
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_MERGE, SHF_STRINGS = 1, 2, 4, 0x10, 0x20
STB_WEAK = 2
STT_FUNC, STT_SECTION, STT_TLS, STT_GNU_IFUNC = 2, 3, 6, 10
# Negative, so that they cannot clash with the real indexes of an object with many sections.
UNDEFINED, ABSOLUTE, COMMON = -1, -2, -3

_SPECIAL_INDEXES = {0: UNDEFINED, 0xFFF1: ABSOLUTE, 0xFFF2: COMMON}
_SHN_XINDEX = 0xFFFF
_HEADER = struct.Struct("<6s10xHH20xQ10xHHH")
_SECTION = struct.Struct("<IIQ8xQQIIQQ")
_SYMBOL = struct.Struct("<IBxHQQ")
_RELA = struct.Struct("<QIIq")


class Symbol(NamedTuple):
    name: str
    binding: int
    type: int
    section: int
    value: int
    size: int


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    data: bytes  # empty for SHT_NOBITS, and for what is never loaded
    size: int
    alignment: int
    entry_size: int
    relocations: list[tuple[int, int, int, int]]  # offset, kind, symbol, addend
    functions: list[Symbol]


class Object(NamedTuple):
    sections: list[Section]
    symbols: list[Symbol]
    defined: dict[str, Symbol]


def parse(data: bytes, machine: int) -> Object:
    """Read an object, or raise LinkError. Every index in the result is in range."""
    try:
        return _parse(data, machine)
    except (struct.error, IndexError, ValueError, OverflowError) as error:
        raise LinkError(f"the compiler's object file is malformed: {error}") from None


def _parse(data: bytes, machine: int) -> Object:
    identity, kind, found, start, entry_size, count, names_index = _HEADER.unpack_from(data)
    if (identity, kind, found, entry_size) != (b"\x7fELF\2\1", 1, machine, _SECTION.size):
        raise ValueError("it is not a relocatable ELF object for this architecture")
    # With 65,280 sections or more, the true figures are in section 0.
    first = _SECTION.unpack_from(data, start)
    count = count or first[4]
    names_index = first[5] if names_index == _SHN_XINDEX else names_index
    headers = list(_SECTION.iter_unpack(_slice(data, start, count * _SECTION.size)))
    names = _contents(data, headers[names_index])
    sections = [_section(data, header, names) for header in headers]
    symbols = _symbols(data, headers)
    for header in headers:
        if header[1] == SHT_RELA and (section := sections[header[6]]).flags & SHF_ALLOC:
            section.relocations.extend(_RELA.iter_unpack(_contents(data, header)))
            for offset, _, symbol, _ in section.relocations:
                if symbol >= len(symbols) or offset + 4 > len(section.data):
                    raise ValueError(f"a relocation of {section.name} is out of bounds")
    for each in symbols:
        if each.type == STT_FUNC and each.section >= 0:
            sections[each.section].functions.append(each)
    defined = {each.name: each for each in symbols if each.section != UNDEFINED}
    return Object(sections, symbols, defined)


def _slice(data: bytes, offset: int, size: int) -> bytes:
    if offset + size > len(data):
        raise ValueError("it is truncated")
    return data[offset : offset + size]


def _contents(data: bytes, header: tuple[int, ...]) -> bytes:
    return _slice(data, header[3], header[4])


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode("utf-8", "surrogateescape")


def _section(data: bytes, header: tuple[int, ...], names: bytes) -> Section:
    name, kind, flags, offset, size, _, _, alignment, entry_size = header
    # Sections are aligned in the file too, so no true padding is larger than the file.
    if alignment & alignment - 1 or (alignment > len(data) and kind != SHT_NOBITS):
        raise ValueError(f"a section is aligned to {alignment} bytes")
    contents = _slice(data, offset, size) if flags & SHF_ALLOC and kind != SHT_NOBITS else b""
    return Section(
        _string(names, name), kind, flags, contents, size, alignment or 1, entry_size, [], []
    )


def _symbols(data: bytes, headers: list[tuple[int, ...]]) -> list[Symbol]:
    by_type = {header[1]: header for header in headers}
    if (table := by_type.get(SHT_SYMTAB)) is None:
        return []
    names = _contents(data, headers[table[5]])
    wide = _contents(data, by_type[SHT_SYMTAB_SHNDX]) if SHT_SYMTAB_SHNDX in by_type else b""
    symbols: list[Symbol] = []
    for name, info, index, value, size in _SYMBOL.iter_unpack(_contents(data, table)):
        if index == _SHN_XINDEX:
            (index,) = struct.unpack_from("<I", wide, 4 * len(symbols))
        else:
            index = _SPECIAL_INDEXES.get(index, index)
        if index >= len(headers):
            raise ValueError(f"a symbol is in section {index}, which does not exist")
        symbols.append(Symbol(_string(names, name), info >> 4, info & 15, index, value, size))
    return symbols
