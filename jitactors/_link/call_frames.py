"""Unwind tables (.eh_frame): cut one up by section, and find how to leave a frame.

A table is a run of records. A CIE has what functions have in common, and an FDE describes one.
A function with no FDE has not moved the stack pointer, nor its return address.
"""

import bisect
import struct
from collections.abc import Iterator
from typing import NamedTuple

from .dwarf import Reader
from .graph import LinkGraph, Section

_RECORD = struct.Struct("<II")  # length; 0 for a CIE, or else the distance back to the FDE's
_FDE_HEADER = 17  # with the function's address and size, and the length of the augmentation


class Rule(NamedTuple):
    """The caller's stack pointer is a register plus an offset. The rest is relative to that."""

    register: int
    offset: int
    saved: dict[int, int]  # by register


def records(table: bytes) -> Iterator[tuple[int, int, int]]:
    """The start and end of each, and the start of its CIE."""
    start = 0
    while start + _RECORD.size <= len(table):
        length, back = _RECORD.unpack_from(table, start)
        if not length:
            return
        yield start, start + 4 + length, start + 4 - back if back else start
        start += 4 + length


def is_trivial(table: bytes) -> bool:
    """Whether it says nothing that could not be assumed."""
    fdes = (table[start + _FDE_HEADER : end] for start, end, cie in records(table) if cie != start)
    return not any(map(any, fdes))


def by_section(graph: LinkGraph, whole: Section) -> dict[int, Section]:
    """A table of its own for each section of code. The CIEs must refer to no personality."""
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


class Table:
    """One that has been loaded at `address`."""

    def __init__(self, data: bytes, address: int) -> None:
        self._data = data
        self._fdes = []
        for start, end, cie in records(data):
            if cie != start:
                distance, size = struct.unpack_from("<iI", data, start + 8)
                self._fdes.append((address + start + 8 + distance, size, start, end, cie))
        self._fdes.sort()
        self.size = max((each[3] for each in self._fdes), default=0)

    def rule(self, address: int) -> Rule | None:
        """None if no FDE covers it. The register is -1 if only an expression would say."""
        if not (after := bisect.bisect_right(self._fdes, address, key=lambda each: each[0])):
            return None
        function, size, start, end, cie = self._fdes[after - 1]
        if address >= function + size:
            return None
        interpreter = _Interpreter(self._data, cie)
        interpreter.run(start + _FDE_HEADER - 1, end, address - function)
        return interpreter.rule


class _Interpreter:
    """Runs the call frame instructions of a CIE, and then those of an FDE."""

    def __init__(self, data: bytes, cie: int) -> None:
        self._reader = reader = Reader(data, cie)
        end = cie + 4 + reader.number(4)
        reader.position += 5
        reader.string()
        self._code_factor, self._data_factor = reader.leb128(), reader.leb128(signed=True)
        self.rule = Rule(-1, 0, {})
        self._remembered: list[Rule] = []
        self.run(reader.position + 1, end, 0)

    def run(self, start: int, end: int, wanted: int) -> None:
        reader, self._initial, location = self._reader, dict(self.rule.saved), 0
        reader.position = start
        reader.skip_block()  # the augmentation
        while reader.position < end and location <= wanted:
            location += self._code_factor * self._step(reader.number(1))

    def _step(self, opcode: int) -> int:
        """Return how far it advances."""
        reader = self._reader
        if opcode >> 6 == 1:  # advance_loc
            return opcode & 63
        if opcode in (2, 3, 4):  # the same, with 1, 2 or 4 bytes
            return reader.number(1 << opcode - 2)
        if opcode >> 6 == 2 or opcode in (5, 0x11):  # offset, and its extended forms
            register = opcode & 63 if opcode >> 6 else reader.leb128()
            self.rule.saved[register] = reader.leb128(opcode == 0x11) * self._data_factor
        elif opcode >> 6 == 3 or opcode in (6, 7, 8):  # restore; undefined; same_value
            register = opcode & 63 if opcode >> 6 else reader.leb128()
            self.rule.saved.pop(register, None)
            if register in self._initial:
                self.rule.saved[register] = self._initial[register]
        else:
            self._define_frame(opcode)
        return 0

    def _define_frame(self, opcode: int) -> None:
        reader, rule = self._reader, self.rule
        match opcode:
            case 0x0A:  # remember_state
                self._remembered.append(rule._replace(saved=dict(rule.saved)))
            case 0x0B:  # restore_state
                self.rule = self._remembered.pop()
            case 0x0C:  # def_cfa
                self.rule = Rule(reader.leb128(), reader.leb128(), rule.saved)
            case 0x0D:  # def_cfa_register
                self.rule = rule._replace(register=reader.leb128())
            case 0x0E:  # def_cfa_offset
                self.rule = rule._replace(offset=reader.leb128())
            case 0x0F:  # def_cfa_expression
                reader.skip_block()
                self.rule = rule._replace(register=-1)
            case 0x10:  # expression, which LLVM uses only for vector registers
                reader.leb128()
                reader.skip_block()
            case 0x2E:  # GNU_args_size
                reader.leb128()
