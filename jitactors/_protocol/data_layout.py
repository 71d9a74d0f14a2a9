"""The sizes of IR types."""

from collections.abc import Mapping

from .brackets import split
from .image import round_up

_BITS = {
    "half": 16,
    "bfloat": 16,
    "float": 32,
    "double": 64,
    "x86_fp80": 80,
    "fp128": 128,
    "ppc_fp128": 128,
    "ptr addrspace(270)": 32,
    "ptr addrspace(271)": 32,
}


class DataLayout:
    """Sizes and offsets on a 64-bit machine, given the alignment of i128."""

    def __init__(self, types: Mapping[str, str], i128_alignment: int = 16) -> None:
        self.types = types
        self._widest = i128_alignment
        self._known: dict[str, tuple[int, int, tuple[int, ...]]] = {}

    def of(self, kind: str) -> tuple[int, int, tuple[int, ...]]:
        """The size, the alignment and the offset of each field."""
        if kind not in self._known:
            self._known[kind] = self._measure(self.types.get(kind, kind))
        return self._known[kind]

    def _measure(self, kind: str) -> tuple[int, int, tuple[int, ...]]:
        if kind.startswith(("{", "<{")):
            return self._struct(kind.lstrip("<")[1:], is_packed=kind[0] == "<")
        if kind[0] not in "[<":
            size = (_bits(kind) + 7) // 8
            align = min(_power_of_two(size), self._widest if kind[0] == "i" else 16)
            return round_up(size, align), align, ()
        count, _, element = kind[1:-1].removeprefix("vscale x ").partition(" x ")
        if kind[0] == "<":  # its elements are packed, bit after bit
            return (size := _power_of_two((int(count) * _bits(element) + 7) // 8)), size, ()
        size, align, _ = self.of(element)
        return size * int(count), align, ()

    def _struct(self, fields: str, is_packed: bool) -> tuple[int, int, tuple[int, ...]]:
        end, largest, offsets = 0, 1, []
        for field in split(fields, ","):
            size, align, _ = self.of(field)
            align = 1 if is_packed else align
            offsets.append(round_up(end, align))
            end, largest = offsets[-1] + size, max(largest, align)
        return round_up(end, largest), largest, tuple(offsets)


def _bits(scalar: str) -> int:
    return int(scalar[1:]) if scalar[1:].isdecimal() and scalar[0] == "i" else _BITS.get(scalar, 64)


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
