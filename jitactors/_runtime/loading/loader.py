"""The one loader. Programs, stubs, a namespace's entries and glue all reach memory through `write`.

Whoever has code says what blocks it `needs`. Given their addresses, it generates their contents.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

from ..._link import code_map, patch
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._platform.host import HOST
from ..._protocol.image import FIXUP, Image

_FIXUP_BYTES_AT_ONCE = 1000 * FIXUP.size
_BYTES_AT_ONCE = 1 << 19

_Result = TypeVar("_Result", covariant=True)

# Bytes, with their address. None marks a point at which a long load lets other tasks run.
Contents = Iterable[tuple[int, bytes] | None]


class Loadable(Protocol[_Result]):
    """Something for a memory manager to put into memory."""

    def needs(self) -> list[list[Need]]:
        """Return the blocks of each of its Allocations."""

    def steps(self, memory: InFlightAllocation) -> Generator[None, None, _Result]: ...


def write(memory: InFlightAllocation, *parts: Contents) -> Generator[None, None, list[Allocation]]:
    """Fill the blocks, and give up the right to write them."""
    for contents in parts:
        for piece in contents:
            if piece:
                memory.write(*piece)
            else:
                yield
    return memory.finalize()


def image_needs(image: Image, header_size: int = 0) -> list[Need]:
    """Return a block for the header, the code and its trailer, and another for any data."""
    code = True, header_size + len(image.code) + code_map.trailer_size(image), image.code_alignment
    return [code, (False, image.data_size, image.data_alignment)] if image.data_size else [code]


def image_contents(
    image: Image, bases: Sequence[int], header: bytes, slots: Mapping[str, int]
) -> Contents:
    """Yield the relocated image. It calls each function of `slots` straight through that slot."""
    if not (image.fixups or image.data) and len(image.code) < _BYTES_AT_ONCE:
        yield bases[0] - len(header), header + image.code + code_map.trailer(image)
        return
    segments = bytearray(), bytearray()
    for segment, contents in zip(segments, (image.code, image.data), strict=True):
        for start in range(0, len(contents), _BYTES_AT_ONCE):
            yield from _pause_after_first(start)
            segment += contents[start : start + _BYTES_AT_ONCE]
    yield from _relocate(image, segments, bases, slots)
    segments[0][:0] = header
    segments[0].extend(code_map.trailer(image))
    for segment, address in zip(segments, (bases[0] - len(header), bases[1]), strict=True):
        for start in range(0, len(segment), _BYTES_AT_ONCE):
            yield from _pause_after_first(start)
            yield address + start, bytes(segment[start : start + _BYTES_AT_ONCE])


def _relocate(
    image: Image, segments: Sequence[bytearray], bases: Sequence[int], slots: Mapping[str, int]
) -> Iterator[None]:
    for start in range(0, len(image.fixups), _FIXUP_BYTES_AT_ONCE):
        yield from _pause_after_first(start)
        fixups = FIXUP.iter_unpack(image.fixups[start : start + _FIXUP_BYTES_AT_ONCE])
        patch.apply(HOST, image, fixups, segments, bases)
    for name in slots.keys() & image.calls.keys():  # one jump to another member, and not two
        stub = HOST.jump_through(slots[name], bases[0] + (offset := image.calls[name]))
        segments[0][offset : offset + len(stub)] = stub


def _pause_after_first(start: int) -> tuple[None, ...]:
    return (None,) if start else ()
