"""Routines that the source did not ask for count as generated code."""

import concurrent.futures
import ctypes
import mmap
import os
import threading

import pytest
import trio

import jitactors

from ...support import IS_X86, eventually, linux_only, native_only, run_script
from .test_traps import trap_of

pytestmark = linux_only

LOOP = """
define i64 @f(ptr noalias %p, ptr noalias %q, i64 %n) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %to = getelementptr inbounds i8, ptr %p, i64 %i
  %from = getelementptr inbounds i8, ptr %q, i64 %i
  %next = add nuw i64 %i, 1
  %more = icmp ult i64 %next, %n
  {}
  br i1 {}, label %loop, label %end
end:
  ret i64 %i
}}"""
BECOMES = {
    "memset": LOOP.format("store i8 0, ptr %to", "%more"),
    "memcpy": LOOP.format("%x = load i8, ptr %from  store i8 %x, ptr %to", "%more"),
    "memmove": LOOP.format(
        "%up = getelementptr inbounds i8, ptr %p, i64 %next "
        "%x = load i8, ptr %up  store i8 %x, ptr %to",
        "%more",
    ),
}


@pytest.mark.parametrize("routine", BECOMES)
def test_a_loop_traps_as_the_call_that_it_becomes(blocking_jit, routine):
    module = blocking_jit.compile(BECOMES[routine], guard=True)
    assert routine in blocking_jit.inspect(module).assembly
    for size in (3, 100, 100_000):
        trap = trap_of(module["f"], 8, bytes(size), size)
        assert (trap.kind, trap.frames) == ("bad address", ("f",))


@pytest.mark.skipif(not IS_X86, reason="these are x86's variants")
def test_so_do_the_variants_that_jump_into_others():
    script = """
    import jitactors
    from tests.runtime.guards.test_unasked_code import BECOMES, trap_of
    with jitactors.blocking.open_jit(compilers=1) as jit:
        for source in BECOMES.values():
            f = jit.compile(source, guard=True)["f"]
            print(*{trap_of(f, 8, bytes(size), size).kind for size in (3, 100, 100_000)})
    """
    environment = {**os.environ, "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-ERMS,-FSRM"}
    assert run_script(script, env=environment) == "bad address\n" * 3


@pytest.mark.skipif(not IS_X86, reason="AArch64 traps no division")
@pytest.mark.parametrize("operation", ["sdiv", "udiv", "srem", "urem"])
def test_wide_division_traps(blocking_jit, operation):
    source = f"define i128 @f(i128 %a, i128 %b) {{ %r = {operation} i128 %a, %b  ret i128 %r }}"
    trap = trap_of(blocking_jit.compile(source, opt=0, guard=True)["f"], 1, 0)
    assert (trap.kind, trap.frames) == ("division", ("f",))


@pytest.mark.skipif(not IS_X86, reason="AArch64 has instructions for it")
async def test_a_wide_atomic_traps_on_the_oldest_processor():
    source = "define void @f(ptr %p) { atomicrmw add ptr %p, i128 1 seq_cst  ret void }"
    async with jitactors.open_jit(compilers=1, cpu="x86-64") as jit:
        assert trap_of((await jit.compile(source, guard=True))["f"], 16).kind == "bad address"


# It goes down until the stack is full. From the depth `first`, each level also does the STEP.
DESCENT = """
@own = thread_local global i64 0
@real = global double 1.0e300
@quad = global fp128 0xL00000000000000003FFF800000000000
@deepest = global i64 0
define void @down(i64 %n, i64 %first) noinline {
entry:
  store volatile i64 %n, ptr @deepest
  %is.due = icmp uge i64 %n, %first
  br i1 %is.due, label %step, label %deeper
step:
  call void @step(i64 %n)
  br label %deeper
deeper:
  %next = add i64 %n, 1
  call void @down(i64 %next, i64 %first)
  store volatile i64 %n, ptr @deepest
  ret void
}
define void @step(i64 %n) noinline { STEP  ret void }
define void @start(i64 %padding, i64 %first) {
  %pad = alloca i8, i64 %padding
  store volatile i8 0, ptr %pad
  call void @down(i64 0, i64 %first)
  store volatile i8 0, ptr %pad
  ret void
}"""
THREAD_LOCAL = "store volatile i64 %n, ptr @own"
STEPS = {
    "a thread-local": (THREAD_LOCAL, 2),
    "libm": (
        "%x = load double, ptr @real  %y = call double @llvm.sin(double %x) "
        "store volatile double %y, ptr @own",
        2,
    ),
    "libgcc": (
        "%x = load fp128, ptr @quad  %y = fdiv fp128 %x, %x  store volatile fp128 %y, ptr @quad",
        2,
    ),
    "counters": ("", "tiered"),
}


def on_a_small_stack(call, *arguments):
    before = threading.stack_size(1 << 18)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(call, *arguments).result()
    finally:
        threading.stack_size(before)


@pytest.mark.parametrize("what", STEPS)
def test_a_stack_that_fills_up_within_one_is_a_trap(blocking_jit, what):
    step, opt = STEPS[what]
    start = blocking_jit.compile(DESCENT.replace("STEP", step), opt=opt, guard=True)["start"]
    kinds = on_a_small_stack(lambda: {trap_of(start, n, 0).kind for n in range(16, 160, 16)})
    assert kinds == {"stack overflow"}


def test_so_is_one_that_fills_up_at_a_thread_locals_first_use(blocking_jit):
    module = blocking_jit.compile(DESCENT.replace("STEP", THREAD_LOCAL), guard=True)

    def first_use_near_the_end(margin):
        trap_of(module["start"], 16, -1)
        deepest = module.variable("deepest", ctypes.c_int64).value
        return trap_of(module["start"], 16, deepest - margin).kind

    kinds = {on_a_small_stack(first_use_near_the_end, margin) for margin in range(1, 200, 9)}
    assert kinds == {"stack overflow"}


@native_only
async def test_a_stop_does_not_wait_for_memset(jit):
    """The pages that it has not reached show that it stopped."""
    clear = (await jit.compile(BECOMES["memset"].replace("i8 0", "i8 1"), guard=True))["f"]
    with mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE) as memory:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(clear.in_thread, memory, None, len(memory))
            await eventually(lambda: memory[1 << 20])
            nursery.cancel_scope.cancel()
        assert memory[-(1 << 20)] == 0


async def test_thread_locals_count_against_the_memory_limit(jit):
    source = "@g = thread_local global [{} x i8] zeroinitializer"
    artifact = await jit.build(source.format(2 << 20))
    async with jitactors.open_jit(compilers=1, memory_limit=1 << 20) as small:
        with pytest.raises(jitactors.MemoryLimitError, match=r"thread-locals need \d+ bytes in"):
            await small.compile(source.format(1 << 50))
        with pytest.raises(jitactors.MemoryLimitError, match="memory_limit is 1048576"):
            await small.load(artifact)
        first = await small.compile(source.format(600_000))
        with pytest.raises(jitactors.MemoryLimitError, match="are in use"):
            await small.compile(source.format(600_000))
        first.close()
