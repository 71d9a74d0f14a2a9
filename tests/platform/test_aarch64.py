"""What only an AArch64 process can show."""

import ctypes
import platform

import pytest

from jitactors import CompileError

from ..support import run_script

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="it runs AArch64 code")


@pytest.mark.parametrize("kind", ["i8", "i64"])
async def test_outline_atomics(jit, kind):
    operations = {"xchg": 10, "add": 22, "and": 8, "or": 14, "xor": 6}
    source = "".join(
        f"""define {kind} @{name}(ptr %p) "target-features"="+outline-atomics,-lse" {{
          %old = atomicrmw {name} ptr %p, {kind} 10 seq_cst
          ret {kind} %old
        }}"""
        for name in operations
    )
    source += f"""define {kind} @cas(ptr %p) "target-features"="+outline-atomics,-lse" {{
      %pair = cmpxchg ptr %p, {kind} 12, {kind} 7 acq_rel acquire
      %old = extractvalue {{ {kind}, i1 }} %pair, 0
      ret {kind} %old
    }}"""
    module = await jit.compile(source)
    assert "__aarch64_cas" in (await jit.inspect(module)).assembly
    for name, expected in {**operations, "cas": 7}.items():
        cell = bytearray((12).to_bytes(8, "little"))
        assert (module[name](cell), int.from_bytes(cell, "little")) == (12, expected)


async def test_inline_assembly(jit):
    source = """define i64 @f(i64 %x) {
      %r = call i64 asm "add $0, $1, #41", "=r,r"(i64 %x)
      ret i64 %r
    }"""
    assert (await jit.compile(source))["f"](1) == 42


def capabilities():
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.restype = ctypes.c_uint64
    return getauxval(16), getauxval(26)  # AT_HWCAP and AT_HWCAP2


@pytest.mark.parametrize("feature", ["lse", "v8.1a"])
def test_a_feature_runs_only_on_a_cpu_that_has_it(blocking_jit, feature):
    source = f"""define i64 @f(ptr %p) "target-features"="+{feature}" {{
      %old = atomicrmw add ptr %p, i64 1 seq_cst
      ret i64 %old
    }}"""
    if capabilities()[0] & 1 << 8:  # HWCAP_ATOMICS
        assert blocking_jit.compile(source)["f"]((ctypes.c_int64 * 1)(5)) == 5
    else:
        with pytest.raises(CompileError, match=f"{feature}, which this machine's CPU lacks"):
            blocking_jit.compile(source)


def test_a_resolver_gets_the_hardware_capabilities(blocking_jit):
    source = """@first = global i64 0
    @record = global [3 x i64] zeroinitializer
    @f = ifunc i64 (), ptr @resolve
    define internal i64 @chosen() { ret i64 7 }
    define internal ptr @resolve(i64 %hwcap, ptr %more) {
      %words = load [3 x i64], ptr %more
      store i64 %hwcap, ptr @first
      store [3 x i64] %words, ptr @record
      ret ptr @chosen
    }"""
    module = blocking_jit.compile(source)
    first, second = capabilities()
    assert module["f"]() == 7
    assert module.variable("first", ctypes.c_uint64).value == first | 1 << 62
    assert list(module.variable("record", ctypes.c_uint64 * 3)) == [24, first, second]


def test_target_clones_find_the_cpu_features(blocking_jit):
    source = """@__aarch64_cpu_features = external dso_local global { i64 }
    declare void @__init_cpu_features_resolver()
    @f = weak_odr ifunc i64 (), ptr @resolve
    define internal i64 @with_lse() "target-features"="+lse" { ret i64 1 }
    define internal i64 @without() { ret i64 0 }
    define i64 @features() {
      call void @__init_cpu_features_resolver()
      %bits = load i64, ptr @__aarch64_cpu_features
      ret i64 %bits
    }
    define internal ptr @resolve() {
      %bits = call i64 @features()
      %lse = and i64 %bits, 128
      %lacks = icmp eq i64 %lse, 0
      %chosen = select i1 %lacks, ptr @without, ptr @with_lse
      ret ptr %chosen
    }"""
    hwcap = capabilities()[0]
    for opt in (0, 2):
        module = blocking_jit.compile(source, opt=opt)
        assert module["f"]() == hwcap >> 8 & 1
        for ours, kernels in [(8, 0), (9, 1), (10, 7)]:  # FP, SIMD and CRC
            assert module["features"]() >> ours & 1 == hwcap >> kernels & 1


def test_the_stack_guard_is_reached_from_far_away():
    source = """define i64 @f(i64 %x) sspreq { ret i64 %x }
    define ptr @here() { ret ptr @here }"""
    flags = '!llvm.module.flags = !{!0}  !0 = !{i32 7, !"direct-access-external-data", i32 1}'
    script = f"""
    import ctypes, mmap
    from jitactors.blocking import open_jit
    guard = ctypes.addressof(ctypes.c_size_t.in_dll(ctypes.CDLL(None), "__stack_chk_guard"))
    sizes = [1 << 30] * 6 + [1 << 24] * 64 + [1 << 20] * 64  # the small ones fill the gaps
    padding = [mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0) for size in sizes]
    with open_jit(compilers=1) as jit:
        for opt, flags in [(0, ""), (2, ""), (2, {flags!r})]:
            module = jit.compile({source!r} + flags, opt=opt)
            print(module["f"](7), abs(module["here"]() - guard) > 1 << 32)"""
    assert run_script(script).split() == ["7", "True"] * 3
