"""Both architectures' relocations, on any host, from objects that LLVM emits for each."""

import contextlib
import re
import struct

import llvmlite.binding as llvm
import pytest

from jitactors import LinkError
from jitactors._link import elf, graph, layout, patch
from jitactors._platform.aarch64 import AARCH64
from jitactors._platform.architecture import OutOfRange
from jitactors._platform.x86_64 import X86_64
from jitactors._protocol.image import FIXUP

CODE, DATA, FAR = 0x7F00_0001_2340, 0x7F00_3456_7890, 0x5500_1234_5678


def emit(architecture, source, features=""):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(f"{architecture.names[0]}-unknown-linux-gnu")
    machine = target.create_target_machine(features=features, reloc="pic", codemodel="small")
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        return elf.read(machine.emit_object(module), architecture.elf_machine)


class Linked:
    """An object linked for made-up addresses, with every external far away."""

    def __init__(self, architecture, source, exports, shared=(), data_at=DATA):
        obj = emit(architecture, source)
        self.kinds = {
            architecture.relocations[kind].name
            for section in obj.sections
            for _, kind, _, _ in section.edges
        }
        plan = layout.LinkPlan(exports, shared, unwinds=True, has_checkpoints=False)
        self.image = image = layout.lay_out([obj], architecture, plan)
        bases = patch.bases(image, CODE, data_at, [FAR] * len(image.externals))
        self.segments = bytearray(image.code), bytearray(image.data)
        patch.apply(architecture, image, FIXUP.iter_unpack(image.fixups), self.segments, bases)
        self.at = {name: bases[base] + offset for name, (base, offset, _) in image.shared.items()}
        self.at |= {
            name: bases[b] + at for name, (b, at) in zip(exports, image.entries, strict=True)
        }

    def read(self, kind, address):
        segment, start = (1, DATA) if address >= DATA else (0, CODE)
        return struct.unpack_from("<" + kind, self.segments[segment], address - start)[0]


def sign_extend(value, bits):
    return (value & (1 << bits) - 1) - ((value >> bits - 1 & 1) << bits)


def run_aarch64(read, pc):
    """Decode addressing instructions up to a return, or a jump out of the image.

    Return the addresses that were computed or loaded from, and where it jumped.
    """
    registers, touched = {}, []
    while abs(pc - CODE) < 1 << 20:
        word = read("I", pc)
        rd, rn, imm12 = word & 31, word >> 5 & 31, word >> 10 & 0xFFF
        following = pc + 4
        if word == 0xD65F03C0:  # ret
            return touched, None
        if word & 0x9F000000 == 0x90000000:  # adrp
            pages = sign_extend((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3, 21)
            registers[rd] = (pc & ~0xFFF) + (pages << 12)
        elif word & 0xFF800000 == 0x91000000 and rn in registers:  # add
            registers[rd] = registers[rn] + (imm12 << 12 * (word >> 22 & 1))
            touched.append(registers[rd])
        elif word & 0x3B000000 == 0x39000000 and rn in registers:  # load, unsigned offset
            scale = 4 if word & 0x04800000 == 0x04800000 else word >> 30
            touched.append(registers[rn] + (imm12 << scale))
            if word & 0xFFC00000 == 0xF9400000:
                with contextlib.suppress(struct.error):
                    registers[rd] = read("Q", touched[-1])
        elif word & 0xFF000000 == 0x58000000:  # load, literal
            registers[rd] = read("Q", pc + 4 * sign_extend(word >> 5, 19))
            touched.append(registers[rd])
        elif word & 0x7C000000 == 0x14000000:  # b, bl
            following = pc + 4 * sign_extend(word, 26)
        elif word & 0xFFFFFC1F == 0xD61F0000:  # br
            following = registers[rn]
        pc = following
    return touched, pc


@pytest.mark.parametrize(
    ("kind", "name"),
    [("i8", "8"), ("i16", "16"), ("i32", "32"), ("i64", "64"), ("<2 x i64>", "128")],
)
def test_aarch64_loads_of_every_width(kind, name):
    source = f"""
    @padding = hidden global [4112 x i8] zeroinitializer
    @g = hidden global {kind} zeroinitializer, align 16
    define {kind} @f() {{
      %v = load {kind}, ptr @g, align 16
      ret {kind} %v
    }}"""
    linked = Linked(AARCH64, source, ["f"], ["g"])
    assert {f"R_AARCH64_LDST{name}_ABS_LO12_NC", "R_AARCH64_ADR_PREL_PG_HI21"} <= linked.kinds
    assert run_aarch64(linked.read, linked.at["f"]) == ([linked.at["g"]], None)


ADDRESSES = """
@g = hidden global i64 1
@far = external global i64
@pointer = hidden global ptr getelementptr (i8, ptr @far, i64 8)
@near = hidden constant i32 trunc (i64 sub (i64 ptrtoint (ptr @g to i64),
                                            i64 ptrtoint (ptr @near to i64)) to i32)
@wide = hidden constant i64 sub (i64 ptrtoint (ptr @g to i64), i64 ptrtoint (ptr @wide to i64))
declare void @outside()
define ptr @own() nounwind { ret ptr @g }
define ptr @foreign() nounwind { ret ptr @far }
define void @jumps() nounwind { tail call void @outside()  ret void }
define void @calls() { call void @outside()  ret void }
"""
FUNCTIONS, VARIABLES = ["own", "foreign", "jumps", "calls"], ["g", "pointer", "near", "wide"]


@pytest.mark.parametrize("architecture", [X86_64, AARCH64], ids=lambda each: each.names[0])
def test_addresses_in_data(architecture):
    linked = Linked(architecture, ADDRESSES, FUNCTIONS, VARIABLES)
    at = linked.at
    assert linked.read("Q", at["pointer"]) == FAR + 8
    assert at["near"] + linked.read("i", at["near"]) == at["g"]
    assert at["wide"] + linked.read("q", at["wide"]) == at["g"]
    with pytest.raises(LinkError, match=r"cannot reach the module's memory.*does not fit"):
        Linked(architecture, ADDRESSES, FUNCTIONS, data_at=CODE + (1 << 33))


def test_aarch64_reaches_far_symbols_through_slots_and_veneers():
    linked = Linked(AARCH64, ADDRESSES, FUNCTIONS, VARIABLES)
    for name in ("CALL26", "JUMP26", "ADR_GOT_PAGE", "LD64_GOT_LO12_NC", "ADD_ABS_LO12_NC"):
        assert "R_AARCH64_" + name in linked.kinds
    assert run_aarch64(linked.read, linked.at["own"]) == ([linked.at["g"]], None)
    [slot], _ = run_aarch64(linked.read, linked.at["foreign"])
    assert linked.read("Q", slot) == FAR
    for name in ("jumps", "calls"):
        assert run_aarch64(linked.read, linked.at[name])[1] == FAR


def test_x86_64_reaches_far_symbols_through_slots_and_stubs():
    linked = Linked(X86_64, ADDRESSES, FUNCTIONS, VARIABLES)

    def operand(address, opcode):
        assert linked.read(f"{len(opcode)}s", address) == opcode
        return address + len(opcode) + 4 + linked.read("i", address + len(opcode))

    assert operand(linked.at["own"], b"\x48\x8d\x05") == linked.at["g"]  # lea
    assert linked.read("Q", operand(linked.at["foreign"], b"\x48\x8b\x05")) == FAR  # mov
    assert linked.read("Q", operand(operand(linked.at["jumps"], b"\xe9"), b"\xff\x25")) == FAR


@pytest.mark.parametrize(
    ("name", "lowest", "highest", "step"),
    [
        ("R_X86_64_PC32", -(2**31), 2**31 - 1, 1),
        ("R_AARCH64_PREL32", -(2**31), 2**31 - 1, 1),
        ("R_AARCH64_CALL26", -(2**27), 2**27 - 4, 4),
        ("R_AARCH64_CONDBR19", -(2**20), 2**20 - 4, 4),
        ("R_AARCH64_TSTBR14", -(2**15), 2**15 - 4, 4),
        ("R_AARCH64_ADR_PREL_LO21", -(2**20), 2**20 - 1, 1),
        ("R_AARCH64_ADR_PREL_PG_HI21", -(2**32), 2**32 - 4096, 4096),
    ],
)
def test_ranges_are_checked_to_the_byte(name, lowest, highest, step):
    known = [*X86_64.relocations.values(), *AARCH64.relocations.values()]
    [apply] = [each.apply for each in known if each.name == name]
    place, low, high = 1 << 40, bytearray(4), bytearray(4)
    apply(low, 0, place + lowest, place)
    apply(high, 0, place + highest, place)
    assert int.from_bytes(low).bit_count() == 1 < int.from_bytes(high).bit_count()
    for distance in (lowest - step, highest + step):
        with pytest.raises(OutOfRange):
            apply(bytearray(4), 0, place + distance, place)


def test_aarch64_refuses_a_misaligned_load():
    with pytest.raises(OutOfRange, match="not a multiple of 8"):
        AARCH64.relocations[286].apply(bytearray(4), 0, 0x1004, 0)


@pytest.mark.parametrize("slot", [DATA, DATA + 0xFF8, DATA + 0x100000])
def test_aarch64_stubs_and_trampolines(slot):
    def run(code):
        def read(kind, address):
            if address == slot:
                return FAR
            return struct.unpack_from("<" + kind, code, address - CODE)[0]

        return run_aarch64(read, CODE)

    trampoline = AARCH64.trampoline(0x1234, FAR)
    assert len(trampoline) == AARCH64.trampoline_size
    assert run(AARCH64.jump_through(slot, CODE)) == ([slot], FAR)
    assert run(trampoline) == ([0x1234, FAR], FAR)


def test_every_outline_atomic_that_llvm_calls_has_a_helper():
    lines = [
        f"{operation} {order}{' monotonic' if 'cmpxchg' in operation else ''}"
        for kind in ("i8", "i16", "i32", "i64")
        for order in ("monotonic", "acquire", "release", "acq_rel", "seq_cst")
        for operation in [
            f"cmpxchg ptr %p, {kind} 1, {kind} 2",
            *(f"atomicrmw {each} ptr %p, {kind} 1" for each in ("xchg", "add", "and", "or", "xor")),
        ]
    ]
    lines.append("cmpxchg ptr %p, i128 1, i128 2 seq_cst seq_cst")
    obj = emit(
        AARCH64, "define void @f(ptr %p) {" + "\n".join(lines) + " ret void }", "+outline-atomics"
    )
    called = [each.name for each in obj.symbols if re.match("__aarch64_", each.name)]
    assert len(called) == 4 * 4 * 6 + 1
    helpers = emit(AARCH64, "\n".join(AARCH64.helper(each, {}) for each in called))
    assert set(called) <= helpers.defined.keys()
    assert [each for each in helpers.symbols if each.section == graph.UNDEFINED and each.name] == []
