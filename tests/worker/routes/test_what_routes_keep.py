"""What a result alone would not show: probes, stack maps, inlining and vector variants."""

import array
import ctypes
import mmap
import struct
import threading

import pytest

import jitactors

from ... import large
from ...support import linux_only, native_only, x86_only
from .test_differential import DEAD_CODE, LONG_COMMENT
from .test_merging import together

# The padding and the level that take a source by each route.
ROUTES = {
    "whole": ("", 0),
    "optimised": ("", 2),
    "direct": (LONG_COMMENT, 0),
    "partitioned": (DEAD_CODE, 1),
    "counted": ("", "tiered"),
    "counted in partitions": (DEAD_CODE, "tiered"),
}
every_route = pytest.mark.parametrize(("padding", "opt"), ROUTES.values(), ids=ROUTES)

WRITE = """store volatile i64 4702111234474983745, ptr %a
  %p = ptrtoint ptr %a to i64
  ret i64 %p"""
FRAMES = {
    "array": f"define i64 @huge() {{ %a = alloca [SIZE x i8]\n{WRITE} }}",
    "count": f"define i64 @huge() {{ %a = alloca i8, i64 SIZE\n{WRITE} }}",
    "attributes": f"""define i64 @huge() "stack-probe-size"="4000000000" {{
      %a = alloca [SIZE x i8]\n{WRITE} }}""",
    "alias": f"""@huge = alias i64 (), ptr @real
      define i64 @real() {{ %a = alloca [SIZE x i8]\n{WRITE} }}""",
    "dynamic": f"""@size = global i64 SIZE
      define i64 @huge() {{ %n = load i64, ptr @size  %a = alloca i8, i64 %n\n{WRITE} }}""",
}


@linux_only
@native_only
@every_route
def test_a_large_frame_never_skips_the_end_of_its_stack(blocking_jit, padding, opt):
    def overflow():
        """An unprobed frame would end in a mapping below the stack, and write there."""
        here = blocking_jit.compile(FRAMES["array"].replace("SIZE", "8"), opt=0)["huge"]()
        maps = [mmap.mmap(-1, 16 << 20) for _ in range(64)]
        starts = {ctypes.addressof(ctypes.c_char.from_buffer(each)): each for each in maps}
        start = max(each for each in starts if each < here)
        for name, frame in FRAMES.items():
            source = frame.replace("SIZE", str(here - start - (8 << 20))) + padding
            try:
                blocking_jit.compile(source, opt=opt, guard=True)["huge"]()
            except jitactors.Trap as trap:
                found[name] = trap.kind, starts[start].find(b"AAAAAAAA")

    found, thread = {}, threading.Thread(target=overflow)
    thread.start()
    thread.join()
    assert found == dict.fromkeys(FRAMES, ("stack overflow", -1))


def with_records(count):
    return """
    @__LLVM_StackMaps = external global i8
    @seen = global ptr null
    @table = global ptr @f0
    define ptr @maps() { ret ptr @__LLVM_StackMaps }
    define void @collect() noinline {
      %r = call ptr @llvm.returnaddress(i32 0)
      store volatile ptr %r, ptr @seen
      ret void
    }""" + "".join(
        f"""define void @f{n}() gc "statepoint-example" {{
          call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(
              i64 {n}, i32 0, ptr elementtype(void ()) @collect, i32 0, i32 0, i32 0, i32 0)
          ret void
        }}"""
        for n in range(count)
    )


def check_map(module, count):
    module["f0"]()
    table = module["maps"]()
    _, functions, constants, records = struct.unpack("<B3xIII", ctypes.string_at(table, 16))
    (start,) = struct.unpack("<Q", ctypes.string_at(table + 16, 8))
    first = ctypes.string_at(table + 16 + 24 * functions + 8 * constants, 12)
    assert records == count
    assert start + struct.unpack("<QI", first)[1] == module.variable("seen", ctypes.c_uint64).value


@linux_only
@every_route
def test_each_build_sees_its_whole_stack_map(blocking_jit, padding, opt):
    module = blocking_jit.compile(with_records(5) + padding, opt=opt)
    assert module.opt == (3 if opt == "tiered" else opt)
    check_map(module, 5)
    blocking_jit.reoptimize(module, 1 if opt == 2 else 2)
    check_map(module, 5)


@linux_only
async def test_sources_that_wait_together_each_have_their_stack_map(jit):
    counts = range(1, 6)
    for module, count in zip(
        await together(jit, [*map(with_records, counts)]), counts, strict=True
    ):
        check_map(module, count)


@pytest.mark.parametrize("through", ["", "small"])
async def test_a_callee_that_is_passed_a_constant_stays_with_its_caller(jit, through):
    steps = "".join(f"%v{n + 1} = {('mul', 'xor')[n % 2]} i64 %v{n}, {n + 3}\n" for n in range(400))
    source, calls = "", ""
    for n in range(40):
        source += f"define private i64 @h{n}(i64 %v0) {{ {steps} ret i64 %v400 }}\n"
        source += f"define private i64 @smallh{n}(i64 %x) {{\n"
        source += f"%r = call i64 @h{n}(i64 %x) ret i64 %r }}"
        calls += f"%c{n} = call i64 @{through}h{n}(i64 {n})  %s{n + 1} = add i64 %s{n}, %c{n}\n"
    module = await jit.compile(f"{source} define i64 @root(i64 %s0) {{ {calls} ret i64 %s40 }}")
    assert (await jit.inspect(module)).ir.count("\ndefine ") == 1


MAP = """
@llvm.compiler.used = appending global [1 x ptr] [ptr @twin], section "llvm.metadata"
define internal <2 x double> @twin(<2 x double> %x) { ret <2 x double> splat (double -1.0) }
declare double @cbrt(double) nounwind memory(none)
define void @map(ptr noalias %items, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %at = getelementptr double, ptr %items, i64 %i
  %x = load double, ptr %at
  %y = call double @cbrt(double %x) "vector-function-abi-variant"="_ZGV_LLVM_N2v_cbrt(twin)"
  store double %y, ptr %at
  %next = add i64 %i, 1
  %done = icmp eq i64 %next, %n
  br i1 %done, label %end, label %loop
end:
  ret void
}
"""


@pytest.mark.parametrize(("sized", "opt"), [(str, 2), (large.split, 2), (large.profiled, "tiered")])
async def test_a_function_that_an_attribute_names_goes_with_its_user(jit, sized, opt):
    """The vector variant gives a wrong answer, which shows that it is what runs."""
    function = (await jit.compile(sized(MAP), opt=opt))["map"]
    function(items := array.array("d", [8.0] * 50_000), len(items))
    await jit.wait_idle()
    function(items := array.array("d", [8.0] * 64), len(items))
    assert items[0] == -1


@linux_only
async def test_assembly_that_defines_nothing_does_not_stop_profiling(jit):
    source = 'module asm ".globl _ZSt21ios_base_library_initv"\n' + large.loop("f", "add i64 %x, 1")
    module = await jit.compile(large.profiled(source), opt="tiered")
    module["f"](300_000)
    await jit.wait_idle()
    assert (await jit.statistics()).promoted_functions == 1


@x86_only
@linux_only
def test_a_parameter_with_alignstack_is_passed_where_it_is_expected(blocking_jit):
    module = blocking_jit.compile("""
    define i64 @second(ptr byval([3 x i64]) align 8 %a, ptr byval([3 x i64]) alignstack(16) %b) {
      %x = load i64, ptr %b
      ret i64 %x
    }
    define i64 @scalar(i64 alignstack(16) %x) { ret i64 %x }""")
    assert module["second"](struct.pack("3q", 1, 2, 3), struct.pack("3q", 4, 5, 6)) == 4
    with pytest.raises(jitactors.SignatureError, match="alignstack"):
        module["scalar"](1)
