"""What the linker must do, in IR alone: these need no C compiler."""

import ctypes
import math
import random
import struct
from fractions import Fraction

import pytest

from jitactors import LinkError, MemoryLimitError

from ..support import code_bytes, constant, forwarder, glibc_only, linux_only, run_script, x86_only


async def test_one_error_names_every_undefined_symbol(jit):
    source = """
    @no_data = external global i64
    @pointer = global ptr @"no pointee"
    declare void @"no pointee"()
    declare void @no_function(ptr, ptr)
    declare void @never_used()
    declare extern_weak void @optional()
    define void @f() {
      call void @no_function(ptr @no_data, ptr @optional)
      ret void
    }"""
    for opt in (0, 2):
        with pytest.raises(LinkError, match=r"symbols: no pointee, no_data, no_function \("):
            await jit.compile(source, opt=opt)
    assert await code_bytes(jit) == 0


@glibc_only
async def test_libraries_by_name(jit):
    source = forwarder(to="_ZSt13get_terminatev")
    for name in ("stdc++", "libstdc++.so.6"):
        assert (await jit.compile(source, libraries=[name]))["f"]() != 0
    with pytest.raises(LinkError, match="cannot open the library 'no-such-library'"):
        await jit.compile(source, libraries=["no-such-library"])


NAMESAKES = """
define LINKAGE double @exp(double %x) noinline {
  ret double 7.0
}
define LINKAGE i64 @labs(i64 %x) {
  ret i64 %x
}
@kept = global ptr @labs
define double @f() {
  %a = call double @exp(double 0.0)
  %b = call i64 @labs(i64 -2)
  %c = sitofp i64 %b to double
  %sum = fadd double %a, %c
  ret double %sum
}
"""


async def test_a_modules_own_function_is_not_taken_for_the_c_librarys(jit):
    for linkage in ("", "internal"):
        for opt in (0, 2):
            assert (await jit.compile(NAMESAKES.replace("LINKAGE", linkage), opt=opt))["f"]() == 5


async def test_host_data_is_reached_whatever_the_ir_claims(jit):
    far = ctypes.c_int64(41)
    for claim in ("dso_local", "hidden", "protected"):
        source = f"""
        @far = external {claim} global i64
        define i64 @f() {{
          %old = atomicrmw add ptr @far, i64 1 seq_cst
          ret i64 %old
        }}"""
        assert (await jit.compile(source, imports={"far": far}))["f"]() == far.value - 1
    assert far.value == 44


async def test_alignments(jit):
    for alignment in (64, 1 << 16, 1 << 21):
        for definition in ("global i8 0", "global i8 1", "constant i8 1", "common global i8 0"):
            source = f"""
            @before = {definition}
            @g = {definition}, align {alignment}
            define ptr @f() {{
              ret ptr @g
            }}"""
            assert (await jit.compile(source, opt=0))["f"]() % alignment == 0


async def test_zeros_that_are_never_written_are_not_spelled_out(jit):
    source = """
    @g = internal global [68719476736 x i8] zeroinitializer
    define i8 @f(i64 %i) {
      %at = getelementptr i8, ptr @g, i64 %i
      %value = load i8, ptr %at
      ret i8 %value
    }"""
    with pytest.raises(MemoryLimitError):
        await jit.compile(source, opt=0)


@x86_only
async def test_module_assembly(jit):
    assembly = 'module asm ".text; .globl g; g: movl $41, %eax; ret"'
    assert (await jit.compile(assembly + forwarder(plus=1)))["f"]() == 42
    with pytest.raises(LinkError, match="both writable and executable"):
        await jit.compile('module asm ".section both, \\22awx\\22; ret"\n' + constant(1))


def nearest(value, fraction_bits, exponent_bits):
    """The bits of the float in a 16-bit format that is nearest to `value`, with ties to even."""
    sign = 0x8000 if math.copysign(1, value) < 0 else 0
    infinity = (1 << exponent_bits) - 1 << fraction_bits
    if math.isinf(value):
        return sign | infinity
    lowest = 2 - (1 << exponent_bits - 1)
    exponent = max(math.frexp(value)[1] - 1, lowest) if value else lowest
    steps = round(abs(Fraction(value)) / Fraction(2) ** (exponent - fraction_bits))
    return sign | min((exponent - lowest << fraction_bits) + steps, infinity)


def hard_to_round(fraction_bits, exponent_bits):
    """Ties, and the doubles and floats on either side of them, over the whole range."""
    generator = random.Random(1)
    top = 1 << exponent_bits - 1
    values = [0.0, math.inf, 1e300, 1e-300, (2 - 2.0 ** -(fraction_bits + 1)) * 2.0 ** (top - 1)]
    for _ in range(300):
        odd = generator.getrandbits(generator.choice([2, fraction_bits + 2])) | 1
        values.append(math.ldexp(odd, generator.randint(-top - fraction_bits - 2, top)))
    nudges = (1, 1 + 2**-52, 1 - 2**-52, 1 + 2**-23, 1 - 2**-23)
    return [sign * each * nudge for each in values for nudge in nudges for sign in (1, -1)]


@pytest.mark.parametrize(("kind", "shape"), [("half", (10, 5)), ("bfloat", (7, 8))])
async def test_narrow_floats_round_exactly(jit, kind, shape):
    source = "".join(
        f"""define zeroext i16 @from_{wide}({wide} %x) {{
          %narrow = fptrunc {wide} %x to {kind}
          %bits = bitcast {kind} %narrow to i16
          ret i16 %bits
        }}
        """
        for wide in ("float", "double")
    )
    for opt in (0, 2):
        module = await jit.compile(source, opt=opt)
        from_float, from_double = module["from_float"], module["from_double"]
        for value in hard_to_round(*shape):
            assert from_double(value) == nearest(value, *shape), value.hex()
            single = ctypes.c_float(value).value
            if not 0 < abs(single) < 2**-126:  # AVX512-BF16's instruction flushes these to zero
                assert from_float(single) == nearest(single, *shape), single.hex()
        (low_nan,) = struct.unpack("d", struct.pack("Q", 0x7FF0000000000001))
        for result in (from_double(low_nan), from_float(math.nan)):
            assert result & 0x7FFF > nearest(math.inf, *shape)


@linux_only
def test_handlers_do_not_outlive_their_code():
    """The C library would call them at the next fork, or at exit."""
    source = """
    @text = constant [8 x i8] c"handler\\00"
    declare i32 @puts(ptr)
    declare i32 @atexit(ptr)
    declare i32 @pthread_atfork(ptr, ptr, ptr)
    define internal void @handler() {
      call i32 @puts(ptr @text)
      ret void
    }
    define void @f() {
      call i32 @atexit(ptr @handler)
      call i32 @pthread_atfork(ptr @handler, ptr null, ptr null)
      ret void
    }"""
    printed = run_script(f"""
        import ctypes, os, warnings, jitactors.blocking
        warnings.simplefilter("ignore")
        with jitactors.blocking.open_jit(compilers=1) as jit:
            jit.compile({source!r})["f"]()
            jit.wait_idle()
        ctypes.CDLL(None).fflush(None)
        if os.fork() == 0:
            os._exit(0)
        print("status", os.wait()[1])
    """)
    assert printed == "handler\nstatus 0\n"
