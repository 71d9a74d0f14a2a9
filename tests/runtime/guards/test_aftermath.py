"""What a guard reports, and the state in which it leaves the thread and the process."""

import ctypes
import mmap

import pytest
import trio

import jitactors

from ...faults import FAULTS
from ...support import IS_X86, code_bytes, eventually, linux_only, native_only, run_script
from .test_traps import trap_of

pytestmark = linux_only
x86_only = pytest.mark.skipif(not IS_X86, reason="only x86 has this fault")


def test_a_fault_at_the_recursion_limit_is_a_trap(blocking_jit):
    read = blocking_jit.compile(FAULTS, guard=True)["read"]
    trap_of(read, 8)

    def descend():
        try:
            return descend()
        except RecursionError:
            pass
        try:
            read(8)
        except Exception as error:
            return error

    assert descend().frames == ("read",)


def test_a_long_backtrace_has_both_ends_in_order(blocking_jit):
    link = "define void @f{}() noinline {{ notail call void @f{}()  ret void }}\n"
    source = "".join(link.format(n, n + 1) for n in range(329))
    source += "define void @f329() { call void @llvm.trap()  ret void }"
    trap = trap_of(blocking_jit.compile(source, opt=0, guard=True)["f0"])
    assert trap.frames == tuple(f"f{n}" for n in [*range(329, 229, -1), *range(99, -1, -1)])


@pytest.mark.skipif(not IS_X86, reason="the assembly is x86's")
def test_a_frame_may_be_described_by_an_expression(blocking_jit):
    """As those with SVE's vectors are: here, rsp + 8 + 4 * 8."""
    escape = ".cfi_escape 0x0f, 7, 0x77, 8, 0x34, 0x11, 8, 0x1e, 0x22"
    source = f"""define void @f() naked uwtable {{
      call void asm sideeffect "sub $$32, %rsp; {escape}; ud2", ""()
      unreachable
    }}"""
    assert trap_of(blocking_jit.compile(source, guard=True)["f"]).frames == ("f",)


@native_only
def test_the_message_says_what_the_kernel_does(blocking_jit, tmp_path):
    module = blocking_jit.compile(FAULTS, guard=True)
    assert str(trap_of(module["write_to_code"])).endswith("(access not permitted) in write_to_code")
    with open(tmp_path / "file", "w+b") as file:
        file.truncate(8)
        with mmap.mmap(file.fileno(), 8) as memory:
            file.truncate(0)
            assert "no memory behind it" in str(trap_of(module["read"], memory))


@x86_only
def test_no_address_is_invented(blocking_jit):
    trap = trap_of(blocking_jit.compile(FAULTS, guard=True)["read"], 0xDEAD << 48)
    assert (trap.kind, str(trap)[:16]) == ("bad address", "protection fault")
    assert "0x" not in str(trap)


@x86_only
def test_a_floating_point_exception_is_named_and_masked_again(blocking_jit):
    source = """declare i32 @feenableexcept(i32)
    define double @f(double %a, double %b) strictfp {
      call i32 @feenableexcept(i32 13) strictfp
      %c = call double @llvm.experimental.constrained.fdiv(double %a, double %b,
          metadata !"round.dynamic", metadata !"fpexcept.strict") strictfp
      ret double %c
    }"""
    f, huge = blocking_jit.compile(source, guard=True)["f"], 1e300
    ctypes.CDLL("libm.so.6").feclearexcept(-1)
    traps = trap_of(f, 1.0, 0.0), trap_of(f, huge, 1e-300), trap_of(f, 0.0, 0.0)
    assert huge * huge == float("inf")
    assert [(each.kind, str(each)) for each in traps] == [
        ("division", "floating-point division by zero in f"),
        ("floating point", "floating-point overflow in f"),
        ("floating point", "invalid floating-point operation in f"),
    ]


ROUNDS_UP = """
@started = global i64 0
declare void @leave() noreturn
define i32 @mode() strictfp { %mode = call i32 @llvm.get.rounding() strictfp  ret i32 %mode }
define void @set(i32 %mode) strictfp { call void @llvm.set.rounding(i32 %mode) strictfp  ret void }
define void @f(i64 %how) strictfp {
entry:
  call void @set(i32 2) strictfp
  switch i64 %how, label %spin [i64 0, label %fault  i64 1, label %exit]
fault:
  call void @llvm.trap() strictfp
  unreachable
exit:
  call void @leave() strictfp
  unreachable
spin:
  store volatile i64 1, ptr @started
  br label %spin
}"""


async def test_every_early_exit_restores_the_callers_rounding(jit):
    imports = {"leave": jitactors.callback("void()", lambda: [][0])}
    module, modes = await jit.compile(ROUNDS_UP, imports=imports, guard=True), []

    def attempt_each():
        for how, error in enumerate([jitactors.Trap, IndexError, jitactors.JitError]):
            module["set"](3)
            with pytest.raises(error):
                module["f"].nogil(how)
            modes.append(module["mode"]())
            module["set"](1)

    source = "declare void @g()  define void @f() { call void @g()  ret void }"
    outer = await jit.compile(source, imports={"g": jitactors.callback("void()", attempt_each)})
    async with trio.open_nursery() as nursery:
        nursery.start_soon(outer["f"].in_thread)
        await eventually(lambda: module.variable("started", ctypes.c_int64).value)
        nursery.cancel_scope.cancel()
    assert modes == [3, 3, 3]


STARTS_BADLY = {
    "constructor": """@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }]
        [{ i32, ptr, ptr } { i32 1, ptr @trap, ptr null }]""",
    "resolver": """@chosen = ifunc void (), ptr @choose
        define ptr @choose() { call void @trap()  ret ptr @pause }""",
}


@pytest.mark.parametrize("routine", STARTS_BADLY)
async def test_a_fault_while_starting_fails_the_compile(jit, routine):
    with pytest.raises(jitactors.Trap) as caught:
        await jit.compile(FAULTS + STARTS_BADLY[routine], opt=0, guard=True)
    assert caught.value.frames[0] == "trap"
    assert await code_bytes(jit) == 0


async def test_a_fault_in_a_destructor_is_logged(jit, caplog):
    source = FAULTS + STARTS_BADLY["constructor"].replace("ctors", "dtors")
    (await jit.compile(source, guard=True)).close()
    await eventually(lambda: "a destructor was cut short by Trap" in caplog.text)


def test_displaced_handlers_keep_their_masks_and_flags():
    output = run_script('''
        import ctypes, signal, jitactors
        from jitactors._platform import signals
        from tests.faults import FAULTS
        from tests.runtime.guards.test_traps import trap_of
        HANDLER = """@blocked = global [16 x i64] zeroinitializer
        declare i32 @pthread_sigmask(i32, ptr, ptr)
        define void @handler(i32 %signal) {
          call i32 @pthread_sigmask(i32 0, ptr null, ptr @blocked)
          ret void
        }"""
        RESTART, NODEFER, ONCE = 1 << 28, 1 << 30, 1 << 31
        FLAGS = {"SIGINT": RESTART, "SIGURG": 0, "SIGBUS": NODEFER, "SIGSEGV": ONCE}
        with jitactors.blocking.open_jit(compilers=1) as jit:
            module = jit.compile(HANDLER)
            pointer = module["handler"].to_ctypes()
            for name, flags in FLAGS.items():
                action = signals.Action(ctypes.cast(pointer, ctypes.c_void_p).value, flags=flags)
                action.mask[0] = 1 << signal.SIGTERM - 1
                ctypes.CDLL(None).sigaction(getattr(signal, name), ctypes.byref(action), None)
            read = jit.compile(FAULTS, guard=True)["read"]
            for name in FLAGS:
                signal.raise_signal(getattr(signal, name))
                bits = module.variable("blocked", ctypes.c_uint64).value
                blocked = [each.name for each in signal.Signals if bits >> each - 1 & 1]
                print(*sorted(blocked), bool(signals.action(name).flags & RESTART))
            print(trap_of(read, 8).kind)
    ''')
    assert output.splitlines() == [
        "SIGINT SIGTERM True",
        "SIGTERM SIGURG False",
        "SIGTERM False",
        "SIGSEGV SIGTERM False",
        "bad address",
    ]
