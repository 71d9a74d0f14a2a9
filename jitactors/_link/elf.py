"""Read a 64-bit little-endian relocatable ELF object into a link graph."""

import struct
from collections.abc import Callable

from .._errors import LinkError
from .graph import ABSOLUTE, COMMON, UNDEFINED, Content, LinkGraph, Section, Symbol, SymbolKind

_SHT_SYMTAB, _SHT_RELA, _SHT_NOTE, _SHT_NOBITS, _SHT_SYMTAB_SHNDX = 2, 4, 7, 8, 18
_BOOKKEEPING = (0, _SHT_SYMTAB, 3, _SHT_RELA, 17)  # with the null section, strings and groups
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECINSTR, _SHF_MERGE, _SHF_STRINGS = 1, 2, 4, 0x10, 0x20
_STB_LOCAL, _STB_WEAK = 0, 2
_KINDS = {
    2: SymbolKind.FUNCTION,
    3: SymbolKind.SECTION,
    6: SymbolKind.THREAD_LOCAL,
    10: SymbolKind.RESOLVER,
}
_SPECIAL_INDEXES = {0: UNDEFINED, 0xFFF1: ABSOLUTE, 0xFFF2: COMMON}
_SHN_XINDEX = 0xFFFF
_DEFAULT_PRIORITY = 65535
_OLD_ARRAYS = (".ctors", ".dtors")  # these run from the end, and count priorities down
_HEADER = struct.Struct("<6s10xHH20xQ10xHHH")
_SECTION = struct.Struct("<IIQ8xQQIIQQ")
_SYMBOL = struct.Struct("<IBxHQQ")
_RELA = struct.Struct("<QIIq")


def read(data: bytes, machine: int, rename: Callable[[str], str] = str) -> LinkGraph:
    """Parse an object file, or raise LinkError if it is malformed."""
    try:
        return _parse(data, machine, rename)
    except (struct.error, IndexError, ValueError, OverflowError) as error:
        raise LinkError(f"the compiler's object file is malformed: {error}") from None


def _parse(data: bytes, machine: int, rename: Callable[[str], str]) -> LinkGraph:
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
    symbols = _symbols(data, headers, rename)
    for header in headers:
        if header[1] == _SHT_RELA and sections[header[6]].data:
            _add_edges(sections[header[6]], _contents(data, header), len(symbols))
    for each in symbols:
        if each.kind is SymbolKind.FUNCTION and each.section >= 0:
            sections[each.section].functions.append(each)
    defined = {each.name: each for each in symbols if each.section != UNDEFINED}
    return LinkGraph(sections, symbols, defined, data, b".debug_line" in names)


def _add_edges(section: Section, relocations: bytes, symbol_count: int) -> None:
    edges, last = section.edges, len(section.data) - 4
    edges.extend([each for each in _RELA.iter_unpack(relocations) if each[1]])  # 0 is "none"
    for offset, _, symbol, _ in edges:
        if symbol >= symbol_count or offset > last:
            raise ValueError(f"a relocation of {section.name} is out of bounds")
    if section.content in (Content.CONSTRUCTORS, Content.DESTRUCTORS):
        edges.sort(reverse=section.name.startswith(_OLD_ARRAYS))


def _slice(data: bytes, offset: int, size: int) -> bytes:
    if offset + size > len(data):
        raise ValueError("it is truncated")
    return data[offset : offset + size]


def _contents(data: bytes, header: tuple[int, ...]) -> bytes:
    return _slice(data, header[3], header[4])


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode("utf-8", "surrogateescape")


def _section(data: bytes, header: tuple[int, ...], names: bytes) -> Section:
    name_at, kind, flags, offset, size, _, _, alignment, entry_size = header
    # Sections are aligned in the file too, so no true padding is larger than the file.
    if alignment & alignment - 1 or (alignment > len(data) and kind != _SHT_NOBITS):
        raise ValueError(f"a section is aligned to {alignment} bytes")
    if kind in _BOOKKEEPING:
        return Section("", Content.UNLOADED, b"", size, 1, 0, 0, [], [])
    name = _string(names, name_at)
    if not flags & _SHF_ALLOC or kind == _SHT_NOTE:
        contents = _slice(data, offset, size) if name.startswith(".debug_line") else b""
        return Section(name, Content.UNLOADED, contents, size, 1, 0, 0, [], [])
    content = Content.ZEROS if kind == _SHT_NOBITS else _content(name, flags)
    contents = b"" if content is Content.ZEROS else _slice(data, offset, size)
    if flags & (_SHF_MERGE | _SHF_STRINGS) != _SHF_MERGE or entry_size > len(contents):
        entry_size = 0
    return Section(
        name, content, contents, size, alignment or 1, entry_size, _priority(name), [], []
    )


def _content(name: str, flags: int) -> Content:
    if flags & _SHF_EXECINSTR:
        if flags & _SHF_WRITE:
            raise LinkError(f"section {name} asks to be both writable and executable")
        return Content.CODE
    if name == ".eh_frame":
        return Content.FRAMES
    if name.startswith((".init_array", ".ctors")):
        return Content.CONSTRUCTORS
    if name.startswith((".fini_array", ".dtors")):
        return Content.DESTRUCTORS
    # Relocations are applied before the code is written, so .data.rel.ro can be read-only.
    writable = flags & _SHF_WRITE and not name.startswith(".data.rel.ro")
    return Content.VARIABLES if writable else Content.READ_ONLY


def _priority(name: str) -> int:
    stem, _, number = name.rpartition(".")
    if not number.isdecimal():
        return _DEFAULT_PRIORITY
    return _DEFAULT_PRIORITY - int(number) if stem in _OLD_ARRAYS else int(number)


def _symbols(
    data: bytes, headers: list[tuple[int, ...]], rename: Callable[[str], str]
) -> list[Symbol]:
    by_type = {header[1]: header for header in headers}
    if (table := by_type.get(_SHT_SYMTAB)) is None:
        return []
    names = _contents(data, headers[table[5]])
    wide = _contents(data, by_type[_SHT_SYMTAB_SHNDX]) if _SHT_SYMTAB_SHNDX in by_type else b""
    symbols: list[Symbol] = []
    for name, info, index, value, size in _SYMBOL.iter_unpack(_contents(data, table)):
        if index == _SHN_XINDEX:
            (index,) = struct.unpack_from("<I", wide, 4 * len(symbols))
        else:
            index = _SPECIAL_INDEXES.get(index, index)
        if index >= len(headers):
            raise ValueError(f"a symbol is in section {index}, which does not exist")
        kind, binding = _KINDS.get(info & 15, SymbolKind.OTHER), info >> 4
        is_local, is_weak = binding == _STB_LOCAL, binding == _STB_WEAK
        shown = rename(_string(names, name)) if name else ""
        symbols.append(Symbol(shown, kind, is_local, is_weak, index, value, size))
    return symbols
