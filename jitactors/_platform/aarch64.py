"""AArch64, in the letters of its ELF ABI: S symbol, A addend, P place, Page(x) = x & ~0xFFF.

Page() is 4 KiB by definition, whatever the kernel's page size.
"""

import functools
import re
from collections.abc import Callable, Mapping
from struct import pack, pack_into, unpack_from

from .architecture import (
    Architecture,
    Exits,
    OutOfRange,
    Registers,
    Relocation,
    Stub,
    pc32,
    pc64,
    signed,
    word64,
)

_Apply = Callable[[bytearray, int, int, int], None]


def _set_bits(buffer: bytearray, offset: int, low: int, width: int, value: int) -> None:
    (word,) = unpack_from("<I", buffer, offset)
    mask = (1 << width) - 1
    pack_into("<I", buffer, offset, word & ~(mask << low) | (value & mask) << low)


def _scaled(value: int, shift: int) -> int:
    if value % (1 << shift):
        raise OutOfRange(f"{value:#x} is not a multiple of {1 << shift}")
    return value >> shift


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
    257: Relocation("R_AARCH64_ABS64", word64),
    260: Relocation("R_AARCH64_PREL64", pc64, relative=True),
    261: Relocation("R_AARCH64_PREL32", pc32, relative=True),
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
    314: Relocation("R_AARCH64_PLT32", pc32, relative=True, call=True),
    315: Relocation("R_AARCH64_GOTPCREL32", pc32, relative=True, through_got=True),
}

# x16 and x17 are the registers that the procedure call standard leaves to veneers.
_ADRP_X16 = 0x90000010
_LDR_X16_X16 = 0xF9400210
_BR_X16 = 0xD61F0200
_BRK = 0xD4200000
_LOAD = _ADRP_X16, _LDR_X16_X16
_MRS_TPIDR, _MRS_TPIDRRO = 0xD53BD040, 0xD53BD060  # into x0. macOS has its thread in the second
_CMP_X16_X17, _RET = 0xEB11021F, 0xD65F03C0
_SKIP_IF_EQUAL = 0x54000080  # three instructions
_UDF = 0x4A41

_REGISTERS = Registers(
    stack_pointer=31,
    return_address=30,
    argument=0,
    offsets={n: 184 + 8 * n for n in range(32)},
    program_counter_offset=440,
    is_return_address_pushed=False,
    signal_mask_offset=40,
)
_EXITS = Exits(
    mark=r"mov x17, sp\0A stp x17, x29, [$0]\0A adr x17, 1f\0A str x17, [$0, 16]\0A "
    r"mrs x17, fpcr\0A str x17, [$0, 24]",
    reset=r"ldr x17, [$0, 24]\0A msr fpcr, x17",
    sign=("hint 8", "={x17},0,{x16}"),  # pacia1716, which does nothing on an older processor
    take=r"ldr x17, [$0, 16]\0A ldp x16, x29, [$0]\0A mov sp, x16\0A br x17",
    scratch="x17",
    others=(*[f"x{n}" for n in range(19, 29)], *[f"d{n}" for n in range(8, 16)]),
)


def _checkpoint(read: int) -> Stub:
    code = pack("<9I", *_LOAD, read | 17, _CMP_X16_X17, _SKIP_IF_EQUAL, *_LOAD, _BR_X16, _UDF)
    return Stub(code, ((20, 275, 0), (24, 286, 0)), ((0, 275, 0), (4, 286, 0)))


# LLVM passes `nest` in x15, and up to LLVM 20 in x18, which macOS reserves.
_MOV_X18_X15, _NOP = 0xAA0F03F2, 0xD503201F


def _trampoline(copy: int, context: int, target: int) -> bytes:
    # ldr x15, context; ldr x16, target; copy; br x16
    return pack("<4I2Q", 0x5800008F, 0x580000B0, copy, _BR_X16, context, target)


_ORDERS = {
    "relax": "monotonic",
    "acq": "acquire",
    "rel": "release",
    "acq_rel": "acq_rel",
    "sync": "seq_cst",
}
_UPDATES = {"swp": "xchg", "ldadd": "add", "ldclr": "and", "ldeor": "xor", "ldset": "or"}


def _outline_atomic(name: str) -> str | None:
    """Define a helper that +outline-atomics calls. Only a static libgcc has them."""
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


# LLVM's name for a feature; its bit in HWCAP, or from 64 in HWCAP2; its bits in
# __aarch64_cpu_features, of which older compilers test more than one.
_FEATURES = {
    "fp-armv8": (0, 8),
    "neon": (1, 9),
    "aes": (4, 14, 15),
    "sha2": (6, 11, 12),
    "crc": (7, 10),
    "lse": (8, 7),
    "fullfp16": (9, 16),
    "rdm": (12, 6),
    "jsconv": (13, 20),
    "complxnum": (14, 21),
    "rcpc": (15, 22),
    "ccpp": (16, 18),
    "sha3": (17, 13),
    "sm4": (19, 5),
    "dotprod": (20, 4),
    "sve": (22, 30),
    "fp16fml": (23, 3),
    "dit": (24, 17),
    "lse2": (25,),
    "rcpc-immo": (26, 23),
    "flagm": (27, 1),
    "ssbs": (28, 48, 49),
    "sb": (29, 46),
    "ccdp": (64, 19),
    "sve2": (65, 36),
    "sve2-aes": (67, 37, 38),
    "sve2-bitperm": (68, 39),
    "sve2-sha3": (69, 40),
    "sve2-sm4": (70, 41),
    "altnzcv": (71, 2),
    "fptoint": (72, 24),
    "f32mm": (74, 34),
    "f64mm": (75, 35),
    "i8mm": (77, 26),
    "bf16": (78, 27),
    "rand": (80, 0),
    "bti": (81, 50),
    "mte": (82, 43, 44),
    "sme": (87, 42),
    "sme-i16i64": (88, 56),
    "sme-f64f64": (89, 55),
    "wfxt": (95, 54),
    "cssc": (98,),
    "sme2": (101, 57),
    "mops": (107, 59),
    "rcpc3": (110, 58),
}
# Each version of the architecture makes one of those compulsory, and so asks for it.
_VERSIONS = {
    "v8.1a": "lse",
    "v8.2a": "ccpp",
    "v8.3a": "rcpc",
    "v8.4a": "rcpc-immo",
    "v8.5a": "fptoint",
}
_VERSIONS |= {"v8.6a": "i8mm", "v8.7a": "wfxt", "v8.8a": "mops", "v9a": "fptoint"}
_INITIALISED = 1 << 63


def _features(capabilities: tuple[int, int]) -> dict[str, bool]:
    bits = capabilities[0] | capabilities[1] << 64
    found = {name: bool(bits >> numbers[0] & 1) for name, numbers in _FEATURES.items()}
    del found["bti"]  # its instructions do nothing where it is absent
    return found | {version: found[needed] for version, needed in _VERSIONS.items()}


def _helper(name: str, features: Mapping[str, bool]) -> str | None:
    if name.startswith("__init_cpu_features"):  # target_clones calls it, and then reads the next
        return f"define void @{name}() nounwind {{ ret void }}"
    if name == "__aarch64_cpu_features":
        bits = sum(1 << n for each, ns in _FEATURES.items() if features.get(each) for n in ns[1:])
        return f"@{name} = constant i64 u{bits | _INITIALISED:#x}"
    return _outline_atomic(name)


AARCH64 = Architecture(
    names=("aarch64", "arm64"),
    elf_machine=183,
    relocations=_RELOCATIONS,
    address_relocation=257,
    trap=pack("<I", _BRK),
    stub=Stub(pack("<3I", *_LOAD, _BR_X16), ((0, 275, 0), (4, 286, 0))),
    checkpoint=_checkpoint(_MRS_TPIDR),
    checkpoint_jump_size=12,
    registers=_REGISTERS,
    exits=_EXITS,
    thread_pointer=pack("<2I", _MRS_TPIDR, _RET),
    trampoline=functools.partial(_trampoline, _MOV_X18_X15),
    trampoline_size=32,
    baselines={"generic": ()},
    helper=_helper,
    features=_features,
    vector_features=(),
    vector_abis=(("n", 128, ""),),
    has_global_stack_guard=True,
    membarrier_call=283,
    infinite_result=0x2 | 0x4,
)
AARCH64_MACOS = AARCH64._replace(
    checkpoint=_checkpoint(_MRS_TPIDRRO),
    thread_pointer=pack("<2I", _MRS_TPIDRRO, _RET),
    trampoline=functools.partial(_trampoline, _NOP),
    features=lambda capabilities: {},
    membarrier_call=None,
)
