"""Unwind tables (.eh_frame): read their records, and cut one up by section.

A table is a run of records. A CIE has what functions have in common, and an FDE describes one.
A function with no FDE has not moved the stack pointer, nor its return address.
"""

import struct
from collections.abc import Iterator

from .graph import LinkGraph, Section

_RECORD = struct.Struct("<II")  # length; 0 for a CIE, or else the distance back to the FDE's
_FDE_HEADER = 17  # with the function's address and size, and the length of the augmentation


def records(table: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the start and end of each record, and the start of its CIE."""
    start = 0
    while start + _RECORD.size <= len(table):
        length, back = _RECORD.unpack_from(table, start)
        if not length:
            return
        yield start, start + 4 + length, start + 4 - back if back else start
        start += 4 + length


def is_trivial(table: bytes) -> bool:
    """Whether none of a table's functions moves the stack pointer or its return address."""
    fdes = (table[start + _FDE_HEADER : end] for start, end, cie in records(table) if cie != start)
    return not any(map(any, fdes))


def by_section(graph: LinkGraph, whole: Section) -> dict[int, Section]:
    """Cut a table into one for each section of code. The CIEs must refer to no personality."""
    edges = {edge[0]: edge for edge in whole.edges}
    ends: dict[int, int] = {}
    parts: dict[int, Section] = {}
    for start, end, cie in records(whole.data):
        ends[start] = end
        if cie != start:
            _, kind, symbol, addend = edges[start + 8]
            index = graph.symbols[symbol].section
            part = parts.get(index) or whole._replace(data=b"", edges=[])
            common = whole.data[cie : ends[cie]]
            fde = _RECORD.pack(end - start - 4, len(common) + 4) + whole.data[start + 8 : end]
            part.edges.append((len(part.data) + len(common) + 8, kind, symbol, addend))
            parts[index] = part._replace(data=part.data + common + fde)
    return parts
