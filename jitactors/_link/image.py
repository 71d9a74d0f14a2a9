"""The image: one build, laid out and waiting only for addresses."""

from typing import NamedTuple

# What a place can be relative to. Externals are numbered from FIRST_EXTERNAL.
CODE, DATA, ZEROS, NOWHERE, FIRST_EXTERNAL = range(5)

Place = tuple[int, int]  # base, offset
Fixup = tuple[int, int, int, int, int]  # segment, offset, relocation kind, base, addend


class Image(NamedTuple):
    """Its fields are plain values, so it crosses the worker's socket as a tuple."""

    code: bytes  # instructions and everything read-only
    code_alignment: int
    data: bytes  # initialised variables
    zeros_offset: int  # where the zero-filled variables start in the data block
    data_size: int  # of the whole data block
    data_alignment: int
    externals: tuple[tuple[str, bool], ...]  # name, and whether it may be missing
    fixups: list[Fixup]
    entries: list[Place]  # one for each export, in order
    shared: dict[str, tuple[int, int, int]]  # base, offset and size of what later builds reuse
    resolvers: list[tuple[Place, Place]]  # an IFUNC's resolver, and the slot for its answer
    constructors: list[Place]  # in the order that they run
    destructors: list[Place]
    frames: int | None  # the offset of .eh_frame in the code
    functions: list[tuple[str, int, int]]  # name, offset and size, for profilers


def round_up(value: int, alignment: int) -> int:
    return value + -value % alignment
