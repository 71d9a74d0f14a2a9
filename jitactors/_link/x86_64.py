"""x86-64, in the letters of the System V psABI: S symbol, A addend, P place, G + GOT its slot."""

from struct import pack, pack_into

from .architecture import Architecture, Relocation, signed, unsigned


def _word64(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<Q", buffer, offset, SA % 2**64)


def _word32(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<I", buffer, offset, unsigned(SA, 32))


def _word32_signed(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<i", buffer, offset, signed(SA, 32))


def _pc32(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<i", buffer, offset, signed(SA - P, 32))


def _pc64(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<Q", buffer, offset, (SA - P) % 2**64)


_RELOCATIONS = {
    1: Relocation("R_X86_64_64", _word64),
    2: Relocation("R_X86_64_PC32", _pc32, relative=True),
    4: Relocation("R_X86_64_PLT32", _pc32, relative=True, call=True),
    9: Relocation("R_X86_64_GOTPCREL", _pc32, relative=True, through_got=True),
    10: Relocation("R_X86_64_32", _word32),
    11: Relocation("R_X86_64_32S", _word32_signed),
    24: Relocation("R_X86_64_PC64", _pc64, relative=True),
    41: Relocation("R_X86_64_GOTPCRELX", _pc32, relative=True, through_got=True),
    42: Relocation("R_X86_64_REX_GOTPCRELX", _pc32, relative=True, through_got=True),
    43: Relocation("R_X86_64_CODE_4_GOTPCRELX", _pc32, relative=True, through_got=True),
}


def _gate(address: int, cell: int, index: int) -> bytes:
    # mov r11, [rip + cell]; jmp [r11 + 8 * index]
    distance = cell - (address + 7)
    return pack("<3si3si2s", b"\x4c\x8b\x1d", distance, b"\x41\xff\xa3", 8 * index, b"\xcc\xcc")


def _trampoline(context: int, target: int) -> bytes:
    # mov r10, context; mov r11, target; jmp r11
    return pack("<2sQ2sQ4s", b"\x49\xba", context, b"\x49\xbb", target, b"\x41\xff\xe3\xcc")


_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

X86_64 = Architecture(
    names=("x86_64", "amd64"),
    elf_machine=62,
    relocations=_RELOCATIONS,
    address_relocation=1,
    trap=b"\xcc",  # int3
    stub=b"\xff\x25\0\0\0\0\xcc\xcc",  # jmp [rip + slot]
    stub_relocations=((2, 2, -4),),
    gate=_gate,
    gate_size=16,
    trampoline=_trampoline,
    trampoline_size=24,
    baselines={"x86-64": (), "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4},
    helper=lambda name: None,
    membarrier_call=None,
)
