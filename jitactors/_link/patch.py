"""The last step of linking: fill in the addresses."""

from collections.abc import Iterable, Sequence

from .._errors import LinkError
from .._platform.architecture import Architecture, OutOfRange
from .._protocol.image import FIRST_EXTERNAL, Fixup, Image


def bases(image: Image, code: int, data: int, externals: Sequence[int]) -> list[int]:
    """Return the address of everything that a place in `image` can be relative to."""
    return [code, data, data + image.zeros_offset, 0, *externals]


def apply(
    architecture: Architecture,
    image: Image,
    fixups: Iterable[Fixup],
    segments: Sequence[bytearray],
    addresses: Sequence[int],
) -> None:
    """Patch copies of the code and data, given `bases()`, checking every range."""
    for segment, offset, kind, base, addend in fixups:
        relocation = architecture.relocations[kind]
        try:
            relocation.apply(
                segments[segment], offset, addresses[base] + addend, addresses[segment] + offset
            )
        except OutOfRange as error:
            external = base >= FIRST_EXTERNAL
            name = image.externals[base - FIRST_EXTERNAL][0] if external else "the module's memory"
            message = f"{relocation.name} cannot reach {name}: {error}"
            raise LinkError(message, [name] if external else []) from None
