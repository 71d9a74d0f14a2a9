"""A guard finds its way back through any frame that an unwind table can describe."""

import textwrap

import pytest

from ...support import IS_X86, linux_only, python, run_script
from .test_traps import trap_of

pytestmark = [linux_only, pytest.mark.skipif(not IS_X86, reason="the assembly is x86's")]

# `f` keeps its frame's address in rbx, and realigns the stack. `g` hides rbx, and faults.
PROGRAM = """
define void @f(ptr %p) naked noinline uwtable {{
  call void asm sideeffect "pushq %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16
    movq %rsp, %rbx; pushq %rbx; {frame}
    andq $$-64, %rsp; callq ${{0:P}}; movq %rbx, %rsp; popq %rbx; retq", "X"(ptr @g)
  unreachable
}}
define internal void @g() naked noinline uwtable {{
  call void asm sideeffect "{hide}
    xorl %ebx, %ebx; movq (%rdi), %rax; {back}; retq", ""()
  unreachable
}}"""
PUSHED = "pushq %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16", "popq %rbx"
RBX, LIT = 0x73, 0x30


def escape(*codes):
    return ".cfi_escape " + ", ".join(map(str, codes))


def expression(*operations):
    return escape(15, len(operations), *operations)


FRAMES = {
    "a saved register": ".cfi_def_cfa rbx, 16",
    "a factored offset": escape(18, 3, 0x7E),
    "deref": expression(RBX, 0x78, 6, 35, 16),
    "bregx and plus": expression(146, 3, 0, LIT + 16, 34),
    "constants": expression(RBX, 0, 9, 0xFC, 28, 10, 12, 0, 34),
    "mul and shl": expression(RBX, 0, LIT + 2, LIT + 2, 36, 17, 2, 30, 34),
    "shr and shra": expression(RBX, 0, 17, 0x7F, 8, 60, 37, 34, 17, 0x7E, LIT + 1, 38, 28),
    "bits": expression(RBX, 0, LIT + 24, LIT + 17, 26, LIT + 1, 33, LIT + 1, 39, 34),
    "signs": expression(RBX, 0, LIT + 7, 32, 25, 31, 28, 35, 8),
    "the stack": expression(LIT + 8, RBX, 0, 20, 34, 22, 18, 19, 21, 1, 34),
    "comparisons": expression(
        *(RBX, 12, LIT + 1, LIT + 2, 45, 34, LIT + 2, LIT + 2, 42, 34, LIT + 1, LIT + 2, 41, 34),
        *(LIT + 3, LIT + 2, 43, 34, LIT + 3, LIT + 2, 44, 34, LIT + 3, LIT + 2, 46, 34),
    ),
    "branches": expression(RBX, 16, LIT + 1, 40, 1, 0, 31, LIT, 40, 3, 0, 47, 1, 0, 31),
    "remembered": ".cfi_def_cfa rbx, 16; .cfi_remember_state; .cfi_def_cfa rsp, 8; "
    ".cfi_undefined rip; .cfi_restore_state",
    "restored": ".cfi_def_cfa rbx, 16; .cfi_undefined rip; .cfi_restore rip",
}
HIDING = {
    "in a register": ("movq %rbx, %rcx; .cfi_register rbx, rcx", "movq %rcx, %rbx"),
    "at an expression": (PUSHED[0] + "; " + escape(16, 3, 2, 0x77, 0), PUSHED[1]),
    "as an expression": (
        "leaq 5(%rbx), %rcx; " + escape(22, 3, 2, 0x72, 0x7B),
        "leaq -5(%rcx), %rbx",
    ),
}


@pytest.mark.parametrize("case", [*FRAMES, *HIDING])
def test_a_fault_is_a_trap(blocking_jit, case):
    hide, back = HIDING.get(case, PUSHED)
    source = PROGRAM.format(frame=FRAMES.get(case, ".cfi_def_cfa rbx, 16"), hide=hide, back=back)
    function = blocking_jit.compile(source, guard=True)["f"]
    assert function(bytes(8)) is None
    assert list(trap_of(function, None).frames) == ["g", "f"]


LOST = {
    "it never ends": expression(RBX, 16, 47, 0xFD, 0xFF),
    "its stack is empty": expression(34, 34),
    "its stack overflows": expression(*[LIT] * 40),
    "it reads outside the stack": expression(LIT + 8, 6),
    "it is unknown": expression(RBX, 16, 0xE0),
}


@pytest.mark.parametrize("case", LOST)
def test_an_expression_that_cannot_be_followed_passes_the_fault_on(case):
    source = PROGRAM.format(frame=LOST[case], hide=PUSHED[0], back=PUSHED[1])
    script = f"""
        import faulthandler, jitactors.blocking
        faulthandler.enable()
        with jitactors.blocking.open_jit(compilers=1) as jit:
            jit.compile({source!r}, guard=True)["f"](None)
    """
    finished = python("-c", textwrap.dedent(script))
    assert finished.returncode == -11
    assert "Segmentation fault" in finished.stderr


REUSES_A_CONTEXT = """
declare i32 @getcontext(ptr) returns_twice
declare i32 @setcontext(ptr)
@resume = global ptr @setcontext
@left = global i64 1000000
define i64 @f() "frame-pointer"="all" {
  %context = alloca [300 x i64], align 16
  call i32 @getcontext(ptr %context) returns_twice
  %left = atomicrmw sub ptr @left, i64 1 monotonic
  %is.over = icmp eq i64 %left, 0
  br i1 %is.over, label %done, label %again
again:
  %resume = load volatile ptr, ptr @resume
  call i32 %resume(ptr %context)
  unreachable
done:
  ret i64 1
}"""


def test_a_saved_context_is_never_diverted():
    script = f"""
        import os, signal, threading, time, jitactors
        heard = []
        signal.signal(signal.SIGINT, lambda *_: heard.append(1))
        with jitactors.blocking.open_jit(compilers=1) as jit:
            function = jit.compile({REUSES_A_CONTEXT!r}, guard=True, opt=0)["f"]
        def press():
            while True:
                time.sleep(0.002)
                os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=press, daemon=True).start()
        print(function.nogil(), bool(heard), flush=True)
        os._exit(0)
    """
    assert run_script(script) == "1 True\n"
