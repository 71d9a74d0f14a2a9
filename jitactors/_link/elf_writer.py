"""The few ELF files that we write, all of them for a debugger to read."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._platform.host import HOST
from .._protocol.image import round_up

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_PROGBITS, _SYMTAB, _STRTAB, _HASH, _DYNAMIC, _NOBITS, _DYNSYM = 1, 2, 3, 5, 6, 8, 11
_READ, _WRITE, _RUN = 2, 3, 6  # a section's flags
_EXECUTABLE, _SHARED = 2, 3
_GLOBAL_OBJECT, _GLOBAL_FUNCTION = 0x11, 0x12
_SLOT = 256  # each section of the shared library has so many bytes
_SECOND_MAPPING = 1 << 16  # of its file, which is writable. That is the largest size of a page


class _Section(NamedTuple):
    """A section's header and contents."""

    name: str
    kind: int
    flags: int = 0
    address: int = 0
    data: bytes = b""
    size: int = 0  # where it has no data
    link: int = 0


def with_addresses(obj: bytes, addresses: Mapping[int, int]) -> bytes:
    """Return an object file that says where its sections, given by index, were loaded."""
    patched, headers = bytearray(obj), _HEADER.unpack_from(obj)[6]
    for index, address in addresses.items():
        struct.pack_into("<Q", patched, headers + index * _SECTION.size + 16, address)
    return bytes(patched)


def symbol_file(
    start: int, size: int, functions: Sequence[tuple[str, int, int]], tables: Mapping[int, bytes]
) -> bytes:
    """Return a file with the names and the unwind tables of code that has no object file."""
    symbols, names = _symbols([(e, _GLOBAL_FUNCTION, 1, start + at, n) for e, at, n in functions])
    first = min((at for _, at, _ in functions), default=0)
    end = max((at + n for _, at, n in functions), default=size)
    sections = [
        _Section(".text", _NOBITS, _RUN, start + first, size=end - first),
        _Section(".symtab", _SYMTAB, data=symbols, link=3),
        _Section(".strtab", _STRTAB, data=names),
        *[_Section(".eh_frame", _PROGBITS, _READ, at, data) for at, data in tables.items()],
    ]
    return _file(_EXECUTABLE, sections, [], 8)


def shared_library(function: str, code: bytes, variable: str, data: bytes) -> bytes:
    """Return a shared library that defines one function and one variable."""
    text, symbols_at, names_at, hash_at = range(_SLOT, 5 * _SLOT, _SLOT)
    dynamic_at, data_at = _SECOND_MAPPING + 5 * _SLOT, _SECOND_MAPPING + 6 * _SLOT
    symbols, names = _symbols(
        [
            (function, _GLOBAL_FUNCTION, 1, text, len(code)),
            (variable, _GLOBAL_OBJECT, 6, data_at, len(data)),
        ]
    )
    # DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ and DT_SYMENT
    tags = 4, hash_at, 5, names_at, 6, symbols_at, 10, len(names), 11, _SYMBOL.size, 0, 0
    sections = [
        _Section(".text", _PROGBITS, _RUN, text, code),
        _Section(".dynsym", _DYNSYM, _READ, symbols_at, symbols, link=3),
        _Section(".dynstr", _STRTAB, _READ, names_at, names),
        _Section(".hash", _HASH, _READ, hash_at, struct.pack("<6I", 1, 3, 1, 0, 2, 0), link=2),
        _Section(".dynamic", _DYNAMIC, _WRITE, dynamic_at, struct.pack("<12Q", *tags), link=3),
        _Section(".data", _PROGBITS, _WRITE, data_at, data),
    ]
    # Two of PT_LOAD, and PT_DYNAMIC. Without PT_GNU_STACK, every stack would become executable.
    segments = [
        _SEGMENT.pack(1, 5, 0, 0, 0, 5 * _SLOT, 5 * _SLOT, _SECOND_MAPPING),
        _SEGMENT.pack(1, 6, 5 * _SLOT, *[dynamic_at] * 2, *[2 * _SLOT] * 2, _SECOND_MAPPING),
        _SEGMENT.pack(2, 6, 5 * _SLOT, *[dynamic_at] * 2, *[8 * len(tags)] * 2, 8),
        _SEGMENT.pack(0x6474E551, 6, 0, 0, 0, 0, 0, 16),
    ]
    return _file(_SHARED, sections, segments, _SLOT)


def _strings(names: Sequence[str]) -> tuple[list[int], bytes]:
    offsets, table = [], bytearray(1)
    for name in names:
        offsets.append(len(table))
        table += name.encode(errors="surrogateescape") + b"\0"
    return offsets, bytes(table)


def _symbols(symbols: Sequence[tuple[str, int, int, int, int]]) -> tuple[bytes, bytes]:
    """Return a symbol table and its strings, given each name, kind, section, address and size."""
    offsets, names = _strings([each[0] for each in symbols])
    entries = [_SYMBOL.pack(at, e[1], 0, *e[2:]) for at, e in zip(offsets, symbols, strict=True)]
    return bytes(_SYMBOL.size) + b"".join(entries), names


def _file(kind: int, sections: list[_Section], segments: list[bytes], alignment: int) -> bytes:
    """Join the sections' contents, then their headers, and last the segments' headers."""
    offsets, names = _strings([*[each.name for each in sections], ".shstrtab"])
    sections = [*sections, _Section(".shstrtab", _STRTAB, data=names)]
    body, headers = bytearray(_HEADER.size), bytearray(_SECTION.size)
    for name, each in zip(offsets, sections, strict=True):
        body += bytes(round_up(len(body), alignment) - len(body))
        is_symbols = each.kind in (_SYMTAB, _DYNSYM)
        entry_size = _SYMBOL.size if is_symbols else {_HASH: 4, _DYNAMIC: 16}.get(each.kind, 0)
        headers += _SECTION.pack(
            *(name, each.kind, each.flags, each.address, len(body), each.size or len(each.data)),
            *(each.link, is_symbols, 1, entry_size),
        )
        body += each.data
    body += bytes(-len(body) % 8)
    _HEADER.pack_into(
        *(body, 0, b"\x7fELF\2\1\1", kind, HOST.elf_machine, 1, 0),
        *((len(body) + len(headers)) * bool(segments), len(body), 0, _HEADER.size),
        *(_SEGMENT.size, len(segments), _SECTION.size, len(sections) + 1, len(sections)),
    )
    return bytes(body + headers + b"".join(segments))
