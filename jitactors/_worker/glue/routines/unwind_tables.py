"""From an address of code to its record in an unwind table. All of this runs in signal handlers.

`_link/call_frames.py` describes the tables, and `_link/code_map.py` the trailer of a block of code.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from ...._language.primitives import address_of, at, function_at, inline, on_stack, routine
from ...._platform.layouts import MARK_SIZE, Range, Trailer
from ...._platform.records import Bytes, Int32, Ints, Record, UInt16, UInt32, Words, embedded
from . import c
from .c import shared
from .dwarf import Walk

IS_COLD = True

_USUAL_ENCODINGS = 0x3B031B01  # of an .eh_frame_hdr, as linkers write it
_PT_LOAD, _PT_GNU_EH_FRAME = 1, 0x6474E550


class Fde(Record):
    """The record of a function. The common record that it refers to, or CIE, starts the same."""

    length: UInt32  # of all that follows
    cie: UInt32  # the distance back to it, or 0 in a CIE
    function: Int32  # the distance to it
    size: UInt32
    augmentation: Bytes = embedded(0, "UInt8")


class _Index(Record):
    """An .eh_frame_hdr. Its pairs are the offsets of a function and of its record."""

    encodings: UInt32
    table: Int32
    count: UInt32
    pairs: Ints = embedded(0, "Int32")


class _Found(Record):
    """A struct dl_find_object. `_examine` has the address to look for in its first word."""

    pc: int
    unread: Words = embedded(3)
    index: _Index
    reserved: Words = embedded(7)


class _Segment(Record):
    """An Elf64_Phdr."""

    kind: UInt32
    offset: int
    address: int
    unread: Words = embedded(2)
    size: int
    alignment: int


class _Library(Record):
    """The start of a struct dl_phdr_info."""

    base: int
    name: int
    segments: _Segment
    count: UInt16


def find_object(pc: int, found: _Found) -> Int32: ...


def range_with(entry: Range, pc: int) -> Range:
    """The one in a list that has this address, or null."""
    while entry and not 0 <= pc - entry.start < entry.length:
        entry = entry.next
    return entry


@inline
def offset_in(record: Fde, pc: int) -> int:
    return pc - address_of(record.function) - record.function


@routine(is_hot=True)
def covers(record: Fde, pc: int) -> bool:
    return 0 <= offset_in(record, pc) < record.size


def in_arena(walk: Walk, arena: Range) -> Fde:
    """The record for a walk's address, or null."""
    pc, trailer = walk.pc, walk.trailer
    if not trailer or not 0 < int(trailer) - pc <= trailer.code_size:
        rest = arena.start + arena.length - pc
        trailer = at(Trailer, c.memmem(pc, rest, shared.trailer_mark, MARK_SIZE))
        if not trailer or not trailer.is_full:
            return at(Fde, 0)
        walk.trailer = trailer
    tables = at(Ints, trailer[1])  # their count, and then their offsets
    for number in range(tables[0]):
        if record := _in_table(at(Fde, int(trailer) - trailer.code_size + tables[1 + number]), pc):
            return record
    return at(Fde, 0)


@routine(is_hot=True)
def _in_table(record: Fde, pc: int) -> Fde:
    while length := record.length:
        if record.cie and covers(record, pc):
            return record
        record = at(Fde, address_of(record.cie) + length)
    return at(Fde, 0)


def in_library(pc: int) -> Fde:
    """The record for an address, or null."""
    if not (index := unwind_index(pc)) or not (high := index.count):
        return at(Fde, 0)
    low = 0
    while high - low > 1:
        middle = low + high >> 1
        if pc < int(index) + index.pairs[2 * middle]:
            high = middle
        else:
            low = middle
    record = at(Fde, int(index) + index.pairs[2 * low + 1])
    return record if covers(record, pc) else at(Fde, 0)


def unwind_index(pc: int) -> _Index:
    """That of the library at an address, or null. From glibc 2.35 this takes no lock."""
    found = on_stack(_Found)
    found.pc, found.index = pc, at(_Index, 0)
    if shared.find_object:
        function_at(find_object, shared.find_object)(pc, found)
    else:
        c.dl_iterate_phdr(_examine, found)
    index = found.index
    return index if index and index.encodings == _USUAL_ENCODINGS else at(_Index, 0)


def _examine(library: _Library, size: int, found: _Found) -> Int32:
    """If one of its segments has the address, note its index and return 1."""
    index, has_pc = 0, False
    for number in range(library.count):
        segment = library.segments[number]
        start = library.base + segment.address
        has_pc |= segment.kind == _PT_LOAD and 0 <= found.pc - start < segment.size
        if segment.kind == _PT_GNU_EH_FRAME:
            index = start
    found.index = at(_Index, index * has_pc)
    return has_pc
