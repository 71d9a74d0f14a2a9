"""Faults and foreign exceptions under guard=True."""

import concurrent.futures
import os
import pickle
import signal
import textwrap

import pytest
import trio

import jitactors
from jitactors import Trap, messages

from ... import large
from ...faults import FAULTS, IS_X86
from ...programs import ir_from, needs, output_of, skip_without_headers
from ...support import code_bytes, linux_only, native_only, python, run_script

pytestmark = linux_only

CASES = [
    ("outer", [8], "bad address", ["read", "outer"]),
    ("write_to_code", [], "bad address", ["write_to_code"]),
    ("jump", [None], "bad address", ["jump"]),
    ("trap", [], "trap", ["trap"]),
    ("pause", [], "trap", ["pause"]),
    ("recurse", [0], "stack overflow", ["recurse"] * 200),
    ("huge_frame", [], "stack overflow", ["huge_frame"]),
    *[("divide", pair, "division", ["divide"]) for pair in [(1, 0), (-(2**63), -1)] * IS_X86],
]


def trap_of(call, *arguments):
    try:
        call(*arguments)
    except Trap as trap:
        return trap.with_traceback(None)
    raise AssertionError("there was no trap")


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize(("name", "arguments", "kind", "frames"), CASES)
def test_a_fault_raises_on_any_thread(blocking_jit, opt, name, arguments, kind, frames):
    function = blocking_jit.compile(FAULTS, opt=opt, guard=True)[name]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for call in (function, function.nogil):
            for trap in (
                trap_of(call, *arguments),
                pool.submit(trap_of, call, *arguments).result(),
            ):
                assert (trap.kind, list(trap.frames)) == (kind, frames)
                assert frames[0] in str(trap)


async def test_the_guard_covers_imports_and_follows_every_swap(jit):
    library = await jit.compile(FAULTS)
    source = """declare i64 @outer(ptr)
    define i64 @f(ptr %p) {
      %value = call i64 @outer(ptr %p)
      %more = mul i64 %value, 3
      ret i64 %more
    }"""
    module = await jit.compile(source, opt=0, imports={"outer": library["outer"]}, guard=True)
    for swap in (
        messages.Reoptimize(module),
        messages.Replace(module, source),
        messages.Replace(library, FAULTS, opt=0),
    ):
        await jit.ask(swap)
        with pytest.raises(Trap, match="bad address 0x10 in read") as caught:
            await module["f"].in_thread(16)
        assert caught.value.frames == ("read", "outer", "f")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.kind, copy.frames[0].name) == ("bad address", "read")
    del caught


async def test_artifacts_and_replacements_take_the_option(jit):
    loaded = await jit.load(await jit.build(FAULTS), guard=True)
    plain = await jit.compile(FAULTS)
    await jit.replace(plain, FAULTS, guard=True)
    assert [trap_of(each["trap"]).kind for each in (loaded, plain)] == ["trap"] * 2
    with pytest.raises(TypeError, match="guard must be True or False"):
        await jit.compile(FAULTS, guard="yes")


async def test_merged_modules_have_their_own_frames(jit):
    async def check(number):
        source = FAULTS.partition("define void @write_to_code")[0].replace("read", f"read{number}")
        module = await jit.compile(source, opt=0, guard=True)
        assert trap_of(module["outer"], 8).frames == (f"read{number}", "outer")

    async with trio.open_nursery() as nursery:
        for number in range(20):
            nursery.start_soon(check, number)


@pytest.mark.parametrize("opt", [2, "tiered"])
async def test_partitions_and_promotions_have_frames_too(jit, opt):
    module = await jit.compile(large.split(FAULTS), opt=opt, guard=True)
    word = bytes(8)
    for _ in range(2):
        assert trap_of(module["outer"], 8).frames == ("read", "outer")
        assert sum(module["outer"](word) for _ in range(30_000)) == 30_000
        await jit.wait_idle()


async def test_a_trap_ends_only_the_innermost_call(jit):
    module = await jit.compile(FAULTS, guard=True)
    source = "declare i64 @g()  define i64 @f() { %r = call i64 @g()  ret i64 %r }"
    inner = jitactors.callback("i64()", lambda: len(trap_of(module["outer"], 8).frames))
    assert (await jit.compile(source, imports={"g": inner}, guard=True))["f"]() == 2
    del inner


async def test_many_traps_hold_nothing(jit, no_collector):
    function, data = (await jit.compile(FAULTS, guard=True))["jump"], bytearray(8)
    assert {trap_of(function, data).kind for _ in range(2000)} == {"bad address"}
    data.append(0)
    function.close()
    assert await code_bytes(jit) == 0


THROWS = """
#include <stdexcept>
extern "C" { long unwound; }
struct Local { ~Local() { unwound++; } };
extern "C" __attribute__((noinline)) void thrower(long n) {
  if (n == 0) throw std::out_of_range("no such row");
  if (n == 1) throw 7;
}
extern "C" long f(long n) { Local local; thrower(n); return std::uncaught_exceptions(); }
extern "C" long catches() { try { thrower(0); } catch (...) { return 1; } return 0; }
"""


@needs("clang")
@pytest.mark.parametrize("library", ["stdc++", "c++"])
def test_a_cxx_exception_becomes_a_trap_after_destructors_have_run(library):
    skip_without_headers(library)
    source = ir_from(THROWS, "-std=c++17", f"-stdlib=lib{library}", language="c++")
    output = run_script(
        f"""
        import ctypes, sys, jitactors
        from tests.runtime.guards.test_traps import trap_of
        with jitactors.blocking.open_jit(compilers=1) as jit:
            module = jit.compile(sys.stdin.read(), libraries=[{library!r}], guard=True)
            f = module["f"]
            for trap in trap_of(f, 0), trap_of(f.nogil, 1):
                print(trap.kind, trap.frames, trap)
            print(module.variable("unwound", ctypes.c_long).value, f(2), module["catches"]())
        """,
        input=source,
    )
    assert output.splitlines() == [
        "exception ('thrower', 'f') C++ exception std::out_of_range (no such row) in thrower",
        "exception ('thrower', 'f') C++ exception int in thrower",
        "2 0 1",
    ]


@needs("rustc")
def test_a_rust_panic_becomes_a_trap():
    source = '#[no_mangle] pub extern "C-unwind" fn f(i: usize) -> u8 { [1, 2][i] }'
    command = "rustc", "--crate-type=lib", "--emit=llvm-ir", "-o", "-", "-"
    ir = output_of(*command, input=source.encode()).decode()
    folder = output_of("rustc", "--print=target-libdir").decode().strip()
    [library] = [os.path.join(folder, e) for e in os.listdir(folder) if e.endswith(".so")]
    script = f"""if True:
    import sys, jitactors
    from tests.runtime.guards.test_traps import trap_of
    with jitactors.blocking.open_jit(compilers=1) as jit:
        f = jit.compile(sys.stdin.read(), libraries=[{library!r}], guard=True)["f"]
        print(trap_of(f, 2), trap_of(f, 3).kind, f(1))
    """
    finished = python("-c", script, input=ir)
    assert finished.stdout == "Rust panic in f exception 2\n", finished.stderr


IN_LIBC = "declare i32 @puts(ptr)  define void @f(ptr %p) { call i32 @puts(ptr %p)  ret void }"


def crash(before="", after="", action="ctypes.string_at(8)"):
    script = f"""
    import ctypes, faulthandler, os, resource, signal, jitactors
    from tests.faults import FAULTS
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    {before}
    with jitactors.blocking.open_jit(compilers=1) as jit:
        module, plain = jit.compile(FAULTS, guard=True), jit.compile(FAULTS)
        {after}
        try:
            module["outer"](8)
        except jitactors.Trap:
            print("caught", flush=True)
        {action}
    """
    finished = python("-c", textwrap.dedent(script))
    assert finished.stdout == "caught\n"
    return finished.returncode, "Fatal Python error: Segmentation fault" in finished.stderr


@pytest.mark.parametrize(
    "action",
    [
        "ctypes.string_at(8)",
        'plain["outer"](8)',
        'module["outer"].to_ctypes()(8)',
        f'jit.compile({IN_LIBC!r}, guard=True)["f"](8)',
        "os.kill(os.getpid(), signal.SIGSEGV)",
    ],
)
def test_a_crash_anywhere_else_still_crashes(action):
    assert crash(action=action) == (-signal.SIGSEGV, False)


@pytest.mark.parametrize(
    ("before", "after", "is_reported"),
    [
        ("faulthandler.enable()", "", True),
        ("", "faulthandler.enable()", True),
        ("faulthandler.enable()", "faulthandler.disable()", False),
        ("", "faulthandler.enable(); faulthandler.disable()", False),
        ("", "signal.signal(signal.SIGSEGV, signal.SIG_DFL)", False),
    ],
)
def test_it_lives_beside_other_handlers(before, after, is_reported):
    assert crash(before, after) == (-signal.SIGSEGV, is_reported)


@native_only
def test_no_handler_is_installed_until_a_guard_is_asked_for():
    output = run_script("""
        import os, re, signal, jitactors
        from tests.faults import FAULTS
        from tests.runtime.guards.test_traps import trap_of
        def is_handled():
            mask = re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1]
            return int(mask, 16) >> signal.SIGSEGV - 1 & 1
        with jitactors.blocking.open_jit(compilers=1) as jit:
            jit.compile(FAULTS)["read"].nogil(bytes(8))
            print(is_handled())
            recurse = jit.compile(FAULTS, guard=True)["recurse"]
            print(is_handled(), trap_of(recurse, 0).kind, flush=True)
        if not os.fork():
            print("child:", trap_of(recurse, 0).kind, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output == "0\n1 stack overflow\nchild: stack overflow\n"
