"""The image: one build, laid out and waiting only for addresses."""

import marshal
import struct
from typing import NamedTuple

# What a place can be relative to. Externals are numbered from FIRST_EXTERNAL.
CODE, DATA, ZEROS, NOWHERE, FIRST_EXTERNAL = range(5)

# What an external stands for.
REQUIRED = 0  # a symbol from the program's first build, or from outside
OPTIONAL = 1  # the same, or null
PREEMPTIBLE = 2  # a weak variable: that of an import or a library, or else the image's own
EXPORT = 3  # the address of an export or an inline function: the namespace's, or its own stub
SLOT = 4  # the slot of a function, in the program's first build
CHECKPOINT = 5  # the arena's word that stops one thread at its next call to the outside

# How an image was built.
WHOLE, MERGED, DIRECT, PARTITIONED = "whole", "merged", "direct", "partitioned"
PROMOTED = "promoted"  # it has only a program's hot functions
CONTINUED = "continued"  # it has continuations, for frames that move up

STACK_MAPS = "__LLVM_StackMaps"  # the symbol of the section that LLVM writes for collectors

Place = tuple[int, int]  # base, offset
Fixup = tuple[int, int, int, int, int]  # segment, offset, relocation kind, base, addend
FIXUP = struct.Struct("<BQHIq")


class Description(NamedTuple):
    """What backtraces, profilers and debuggers need to know about an image's code."""

    frames: tuple[int, ...]  # the offset of each unwind table
    functions: list[tuple[str, int, int]]  # name, offset and size
    lines: tuple[tuple[int, str, int], ...] = ()  # from this offset on: file, and line or 0
    continuations: tuple[int, ...] = ()  # the offsets of those functions that carry on a frame

    def pack(self) -> bytes:
        """Encode it, with the tables' count and offsets first, for a signal handler to read."""
        tables = struct.pack(f"<{len(self.frames) + 1}I", len(self.frames), *self.frames)
        # The bytes of later versions depend on reference counts.
        return tables + marshal.dumps(self[1:], 2)

    @classmethod
    def unpack(cls, packed: bytes) -> "Description":
        count = int.from_bytes(packed[:4], "little")
        frames = struct.unpack_from(f"<{count}I", packed, 4)
        return cls(frames, *marshal.loads(packed[4 + 4 * count :]))


class Image(NamedTuple):
    """A build that is laid out. Its fields are plain values, which artifacts store in order."""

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
    frames: tuple[int, ...]  # those of its unwind tables that an exception may need
    description: bytes
    calls: dict[str, int]  # the offset of the stub through which it calls each outside function
    # If it has DWARF: each object file, and the place of each of its sections by index.
    objects: tuple[tuple[bytes, dict[int, Place]], ...] = ()
    route: str = WHOLE


def round_up(value: int, alignment: int) -> int:
    return value + -value % alignment
