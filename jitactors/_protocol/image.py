"""The image: one build, laid out and waiting only for addresses."""

import struct
from typing import NamedTuple

# What a place can be relative to. Externals are numbered from FIRST_EXTERNAL.
CODE, DATA, ZEROS, NOWHERE, FIRST_EXTERNAL = range(5)

# What an external stands for.
REQUIRED = 0  # a symbol from the program's first build, or from outside
OPTIONAL = 1  # the same, or null
PREEMPTIBLE = 2  # a weak variable: that of an import or a library, or else the image's own
EXPORT = 3  # the module's stub for one of its exports
SLOT = 4  # the slot of a function, in the program's first build

Place = tuple[int, int]  # base, offset
Fixup = tuple[int, int, int, int, int]  # segment, offset, relocation kind, base, addend
FIXUP = struct.Struct("<BQHIq")


class Image(NamedTuple):
    """Its fields are plain values, so it crosses the worker's socket as a tuple."""

    code: bytes  # instructions and everything read-only
    code_alignment: int
    data: bytes  # initialised variables and slots
    zeros_offset: int  # where the zero-filled variables start in the data block
    data_size: int  # of the whole data block
    data_alignment: int
    externals: tuple[tuple[str, int], ...]  # name, and what it stands for
    fixups: bytes  # packed as FIXUP
    entries: list[Place]  # one for each export, in order
    shared: dict[str, tuple[int, int, int]]  # base, offset and size of what later builds reuse
    slots: dict[str, int]  # the offset in the data of each function's slot
    bodies: dict[str, int]  # the offset in the code of each function that has a stub
    resolvers: list[tuple[Place, Place]]  # an IFUNC's resolver, and the slot for its answer
    constructors: list[Place]  # in the order that they run
    destructors: list[Place]
    frames: tuple[int, ...]  # the offset in the code of each unwind table
    functions: list[tuple[str, int, int]]  # name, offset and size, for profilers


def round_up(value: int, alignment: int) -> int:
    return value + -value % alignment
