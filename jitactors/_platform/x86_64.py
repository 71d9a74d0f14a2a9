"""x86-64, in the letters of the System V psABI: S symbol, A addend, P place, G + GOT its slot."""

from collections.abc import Mapping
from struct import pack, pack_into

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


def _word32(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    if not 0 <= SA < 2**32:
        raise OutOfRange(f"{SA:#x} does not fit in 32 unsigned bits")
    pack_into("<I", buffer, offset, SA)


def _word32_signed(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<i", buffer, offset, signed(SA, 32))


_RELOCATIONS = {
    1: Relocation("R_X86_64_64", word64),
    2: Relocation("R_X86_64_PC32", pc32, relative=True),
    4: Relocation("R_X86_64_PLT32", pc32, relative=True, call=True),
    9: Relocation("R_X86_64_GOTPCREL", pc32, relative=True, through_got=True),
    10: Relocation("R_X86_64_32", _word32),
    11: Relocation("R_X86_64_32S", _word32_signed),
    24: Relocation("R_X86_64_PC64", pc64, relative=True),
    41: Relocation("R_X86_64_GOTPCRELX", pc32, relative=True, through_got=True),
    42: Relocation("R_X86_64_REX_GOTPCRELX", pc32, relative=True, through_got=True),
    43: Relocation("R_X86_64_CODE_4_GOTPCRELX", pc32, relative=True, through_got=True),
}


_READ_THREAD_POINTER = b"\x64\x48\x8b\x04\x25\0\0\0\0"  # mov rax, fs:[0]
_READ_THREAD_BLOCK = b"\x65\x48\x8b\x04\x25\x30\0\0\0"  # mov rax, gs:[0x30], on Windows


def _checkpoint(save_and_read: bytes, restore: bytes) -> Stub:
    # save rax, and read into it; cmp rax, [word]; restore rax; je +6; jmp [slot]; ud0
    test = save_and_read + bytes.fromhex("483b05 00000000")
    jump = test + restore + bytes.fromhex("7406 ff25 00000000")
    return Stub(jump + b"\x0f\xff\xc0\xcc", ((len(jump) - 4, 2, -4),), ((len(test) - 4, 2, -4),))


def _trampoline(context: int, target: int) -> bytes:
    # mov r10, context; mov r11, target; jmp r11
    return pack("<2sQ2sQ4s", b"\x49\xba", context, b"\x49\xbb", target, b"\x41\xff\xe3\xcc")


# It keeps rax at [rsp-8], since a backtrace takes the stack pointer to be as at a function's entry.
_CHECKPOINT = _checkpoint(b"\x48\x89\x44\x24\xf8" + _READ_THREAD_POINTER, b"\x48\x8b\x44\x24\xf8")
_REGISTERS = Registers(
    stack_pointer=7,
    return_address=16,
    argument=5,
    offsets={n: 40 + 8 * at for n, at in enumerate([13, 12, 14, 11, 9, 8, 10, 15, *range(8)])},
    program_counter_offset=168,
    is_return_address_pushed=True,
    signal_mask_offset=296,
)
_EXITS = Exits(
    mark="stmxcsr 24($0); fnstcw 28($0); "
    "movq %rsp, ($0); movq %rbp, 8($0); leaq 1f(%rip), %r11; movq %r11, 16($0)",
    # Abandoned code may leave values or an exception in the x87 unit, or the direction flag set.
    reset="fninit; fldcw 28($0); ldmxcsr 24($0); cld",
    take="movq $0, %r11; movq (%r11), %rsp; movq 8(%r11), %rbp; jmpq *16(%r11)",
    sign=("", "=r,0,r"),
    scratch="r11",
    others=("rbx", "rsi", "rdi", "r12", "r13", "r14", "r15", *[f"xmm{n}" for n in range(6, 16)]),
)

_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

_BASELINES = {"x86-64": (), "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}
# The bits of __cpu_features2 in order, as GCC and LLVM number them. "-" has no name in LLVM.
_FEATURE_BITS = """
    gfni vpclmulqdq avx512vnni avx512bitalg avx512bf16 avx512vp2intersect - - adx - cldemote
    clflushopt clwb clzero cx16 cx8 enqcmd f16c fsgsbase fxsr - - sahf 64bit lwp lzcnt movbe
    movdir64b movdiri mwaitx - pconfig pku - prfchw ptwrite rdpid rdrnd rdseed rtm serialize sgx sha
    shstk tbm tsxldtrk vaes waitpkg wbnoinvd xsave xsavec xsaveopt xsaves amx-tile amx-int8 amx-bf16
    uintr hreset kl - widekl avxvnni avx512fp16 x86-64 x86-64-v2 x86-64-v3 x86-64-v4 avxifma
    avxvnniint8 avxneconvert cmpccxadd amx-fp16 prefetchi raoint amx-complex avxvnniint16 sm3 sha512
    sm4 egpr usermsr
"""


def _cpu_features(name: str, features: Mapping[str, bool]) -> str | None:
    """Define what __builtin_cpu_supports reads for newer features. Only a static libgcc has it."""
    if name != "__cpu_features2":
        return None
    bits = sum(
        all(features.get(each, False) for each in _BASELINES.get(feature, [feature])) << number
        for number, feature in enumerate(_FEATURE_BITS.split())
    )
    return f"@{name} = constant i128 {bits}"


X86_64 = Architecture(
    names=("x86_64", "amd64"),
    elf_machine=62,
    relocations=_RELOCATIONS,
    address_relocation=1,
    trap=b"\xcc",  # int3
    stub=Stub(b"\xff\x25\0\0\0\0\xcc\xcc", ((2, 2, -4),)),  # jmp [rip + slot]
    checkpoint=_CHECKPOINT,
    checkpoint_jump_size=6,
    registers=_REGISTERS,
    exits=_EXITS,
    thread_pointer=_READ_THREAD_POINTER + b"\xc3",
    trampoline=_trampoline,
    trampoline_size=24,
    baselines=_BASELINES,
    helper=_cpu_features,
    features=lambda capabilities: {},
    vector_features=("avx", "avx512f", "avx512bw"),
    vector_abis=(("b", 128, ""), ("d", 256, "avx2"), ("e", 512, "avx512f")),
    has_global_stack_guard=False,
    membarrier_call=None,
    infinite_result=0x4 | 0x8,
)


# Windows has no library of these. It passes an i128 by address, and returns one in a vector
# register. LLVM itself expands each operation on a wider integer.
_WIDE_DIVISIONS = {"__divti3": "sdiv", "__udivti3": "udiv", "__modti3": "srem", "__umodti3": "urem"}
_WIDE_CONVERSIONS = {
    name: (operation, kind)
    for letters, kind in (("sf", "float"), ("df", "double"))
    for name, operation in {
        f"__floatti{letters}": "sitofp",
        f"__floatunti{letters}": "uitofp",
        f"__fix{letters}ti": "fptosi",
        f"__fixuns{letters}ti": "fptoui",
    }.items()
}
_RETURN_I128 = """%narrow = trunc i256 %wide to i128
  %result = bitcast i128 %narrow to <2 x i64>
  ret <2 x i64> %result"""


def _windows_helper(name: str, features: Mapping[str, bool]) -> str | None:
    operation, kind = _WIDE_CONVERSIONS.get(name, (_WIDE_DIVISIONS.get(name, ""), ""))

    def widened(x: str) -> str:
        extension = "sext" if operation[0] == "s" else "zext"
        return f"%{x}.own = load i128, ptr %{x}.at  %{x} = {extension} i128 %{x}.own to i256"

    if not operation:
        return _cpu_features(name, features)
    if not kind:
        return f"""define <2 x i64> @{name}(ptr %a.at, ptr %b.at) nounwind {{
          {widened("a")} {widened("b")} %wide = {operation} i256 %a, %b {_RETURN_I128} }}"""
    if operation.startswith("fp"):
        return f"""define <2 x i64> @{name}({kind} %x) nounwind {{
          %wide = {operation} {kind} %x to i256 {_RETURN_I128} }}"""
    return f"""define {kind} @{name}(ptr %a.at) nounwind {{
      {widened("a")} %result = {operation} i256 %a to {kind}  ret {kind} %result }}"""


X86_64_WINDOWS = X86_64._replace(
    checkpoint=_checkpoint(
        b"\x50" + _READ_THREAD_BLOCK, b"\x58"
    ),  # it pushes: there is no red zone
    thread_pointer=_READ_THREAD_BLOCK + b"\xc3",
    helper=_windows_helper,
)
