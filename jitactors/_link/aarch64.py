"""AArch64, in the letters of its ELF ABI: S symbol, A addend, P place, Page(x) = x & ~0xFFF.

Page() is 4 KiB by definition, whatever the kernel's page size.
"""

import re
from collections.abc import Callable
from struct import pack, pack_into, unpack_from

from .architecture import Architecture, OutOfRange, Relocation, signed

_Apply = Callable[[bytearray, int, int, int], None]


def _set_bits(buffer: bytearray, offset: int, low: int, width: int, value: int) -> None:
    (word,) = unpack_from("<I", buffer, offset)
    mask = (1 << width) - 1
    pack_into("<I", buffer, offset, word & ~(mask << low) | (value & mask) << low)


def _scaled(value: int, shift: int) -> int:
    if value % (1 << shift):
        raise OutOfRange(f"{value:#x} is not a multiple of {1 << shift}")
    return value >> shift


def _abs64(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<Q", buffer, offset, SA % 2**64)


def _prel64(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<Q", buffer, offset, (SA - P) % 2**64)


def _prel32(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<i", buffer, offset, signed(SA - P, 32))


def _adr(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    X = signed(SA - P, 21)
    _set_bits(buffer, offset, 29, 2, X)
    _set_bits(buffer, offset, 5, 19, X >> 2)


def _adrp(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    X = signed((SA & ~0xFFF) - (P & ~0xFFF), 33)
    _adr(buffer, offset, X >> 12, 0)


def _low12(shift: int) -> _Apply:
    def apply(buffer: bytearray, offset: int, SA: int, P: int) -> None:
        _set_bits(buffer, offset, 10, 12, _scaled(SA & 0xFFF, shift))

    return apply


def _branch(low: int, width: int) -> _Apply:
    def apply(buffer: bytearray, offset: int, SA: int, P: int) -> None:
        _set_bits(buffer, offset, low, width, _scaled(signed(SA - P, width + 2), 2))

    return apply


_RELOCATIONS = {
    257: Relocation("R_AARCH64_ABS64", _abs64),
    260: Relocation("R_AARCH64_PREL64", _prel64, relative=True),
    261: Relocation("R_AARCH64_PREL32", _prel32, relative=True),
    273: Relocation("R_AARCH64_LD_PREL_LO19", _branch(5, 19), relative=True),
    274: Relocation("R_AARCH64_ADR_PREL_LO21", _adr, relative=True),
    275: Relocation("R_AARCH64_ADR_PREL_PG_HI21", _adrp),
    277: Relocation("R_AARCH64_ADD_ABS_LO12_NC", _low12(0)),
    278: Relocation("R_AARCH64_LDST8_ABS_LO12_NC", _low12(0)),
    279: Relocation("R_AARCH64_TSTBR14", _branch(5, 14), relative=True),
    280: Relocation("R_AARCH64_CONDBR19", _branch(5, 19), relative=True),
    282: Relocation("R_AARCH64_JUMP26", _branch(0, 26), relative=True, call=True),
    283: Relocation("R_AARCH64_CALL26", _branch(0, 26), relative=True, call=True),
    284: Relocation("R_AARCH64_LDST16_ABS_LO12_NC", _low12(1)),
    285: Relocation("R_AARCH64_LDST32_ABS_LO12_NC", _low12(2)),
    286: Relocation("R_AARCH64_LDST64_ABS_LO12_NC", _low12(3)),
    299: Relocation("R_AARCH64_LDST128_ABS_LO12_NC", _low12(4)),
    311: Relocation("R_AARCH64_ADR_GOT_PAGE", _adrp, through_got=True),
    312: Relocation("R_AARCH64_LD64_GOT_LO12_NC", _low12(3), through_got=True),
    314: Relocation("R_AARCH64_PLT32", _prel32, relative=True, call=True),
    315: Relocation("R_AARCH64_GOTPCREL32", _prel32, relative=True, through_got=True),
}

# x16 is the register that the procedure call standard leaves to veneers.
_ADRP_X16 = 0x90000010
_LDR_X16_X16 = 0xF9400210
_ADD_X16_X16_LSL12 = 0x91400210
_BR_X16 = 0xD61F0200
_BRK = 0xD4200000


def _gate(address: int, cell: int, index: int) -> bytes:
    # A swap changes the cell, never these instructions. The second load depends on the first, so
    # a thread that sees the new table's address also sees its contents.
    high, low = divmod(8 * index, 0x1000)
    words = (
        _ADRP_X16,
        _LDR_X16_X16,
        _ADD_X16_X16_LSL12 | high << 10,
        _LDR_X16_X16 | low // 8 << 10,
        _BR_X16,
    )
    code = bytearray(pack("<5I", *words))
    _adrp(code, 0, cell, address)
    _low12(3)(code, 4, cell, 0)
    return bytes(code)


def _trampoline(context: int, target: int) -> bytes:
    # ldr x15, context; ldr x16, target; br x16. LLVM passes `nest` in x15.
    return pack("<4I2Q", 0x5800008F, 0x580000B0, _BR_X16, _BRK, context, target)


_ORDERS = {
    "relax": "monotonic",
    "acq": "acquire",
    "rel": "release",
    "acq_rel": "acq_rel",
    "sync": "seq_cst",
}
_UPDATES = {"swp": "xchg", "ldadd": "add", "ldclr": "and", "ldeor": "xor", "ldset": "or"}


def _outline_atomic(name: str) -> str | None:
    """The helpers that +outline-atomics calls. libgcc has them only as a static library."""
    match = re.fullmatch(r"__aarch64_([a-z]+)(1|2|4|8|16)_(\w+)", name)
    if match is None or match[3] not in _ORDERS or match[1] not in (*_UPDATES, "cas"):
        return None
    kind, order = f"i{8 * int(match[2])}", _ORDERS[match[3]]
    if match[1] == "cas":
        failure = {"release": "monotonic", "acq_rel": "acquire"}.get(order, order)
        return f"""define {kind} @{name}({kind} %expected, {kind} %new, ptr %p) nounwind {{
          %pair = cmpxchg ptr %p, {kind} %expected, {kind} %new {order} {failure}
          %old = extractvalue {{ {kind}, i1 }} %pair, 0
          ret {kind} %old
        }}"""
    return f"""define {kind} @{name}({kind} %value, ptr %p) nounwind {{
      %operand = xor {kind} %value, {-1 if match[1] == "ldclr" else 0}
      %old = atomicrmw {_UPDATES[match[1]]} ptr %p, {kind} %operand {order}
      ret {kind} %old
    }}"""


AARCH64 = Architecture(
    names=("aarch64", "arm64"),
    elf_machine=183,
    relocations=_RELOCATIONS,
    address_relocation=257,
    trap=pack("<I", _BRK),
    stub=pack("<3I", _ADRP_X16, _LDR_X16_X16, _BR_X16),
    stub_relocations=((0, 275, 0), (4, 286, 0)),
    gate=_gate,
    gate_size=20,
    trampoline=_trampoline,
    trampoline_size=32,
    baselines={"generic": ()},
    helper=_outline_atomic,
    membarrier_call=283,
)
