"""Fork, interpreter exit, several Jits, and platforms that are not supported."""

import gc
import os
import textwrap

import pytest
import trio

import jitactors

from ..support import ADD, constant, linux_only, mappings, native_only, posix_only, run_script

pytestmark = posix_only

PRELUDE = """
import os, sys, threading, warnings, trio, jitactors
from tests.support import *
warnings.simplefilter("ignore", DeprecationWarning)  # about forking beside threads
SPIN = '''
define void @spin(ptr %inside) {
entry:
  br label %loop
loop:
  store volatile i8 1, ptr %inside
  br label %loop
}'''
def start_spinning(jit_module):
    inside = bytearray(1)
    threading.Thread(target=jit_module["spin"].nogil, args=[inside], daemon=True).start()
    while not inside[0]:
        pass
"""


def run(body):
    return run_script(PRELUDE + textwrap.dedent(body))


@pytest.mark.parametrize("perf_map", [False, pytest.param(True, marks=native_only)])
def test_a_forked_child_has_its_own_copy(perf_map):
    output = run(f"""
        async def main():
            async with jitactors.open_jit(compilers=1, perf_map={perf_map}) as jit:
                module, kept = await jit.compile(COUNTER), await jit.compile(constant(5))
                bump = module["bump"]
                bump()
                start_spinning(await jit.compile(SPIN))
                read, write = os.pipe()
                if (child := os.fork()) == 0:
                    os.read(read, 1)
                    kept.close()
                    try:
                        await jit.compile(ADD)
                    except jitactors.ClosedError as error:
                        print("child:", bump(), bump.to_ctypes()(), error, flush=True)
                    os._exit(0)
                await jit.replace(module, constant(-1, "bump"))
                before = await code_bytes(jit)
                module.close(), bump.close()
                print("freed:", await code_bytes(jit) < before, flush=True)
                reuse = [await jit.compile(constant(n)) for n in range(5)]
                os.write(write, b"x")
                print(os.waitpid(child, 0)[1], kept["f"](), (await jit.statistics()).restarts)
        trio.run(main)
        if {perf_map}:
            os.remove(f"/tmp/perf-{{os.getpid()}}.map")
    """)
    assert output.splitlines() == [
        "freed: True",
        "child: 2 3 the Jit belongs to the parent of this forked process",
        "0 5 0",
    ]


def test_multiprocessing_children_call_and_compile():
    output = run("""
        import multiprocessing
        def work(number):
            with jitactors.blocking.open_jit(compilers=1) as own:
                narrow = own.compile(f"define i{number} @f() {{ ret i{number} 3 }}")["f"]
                return add(narrow(), number)
        with jitactors.blocking.open_jit(compilers=1) as jit:
            add = jit.compile(ADD)["add"]
            with multiprocessing.get_context("fork").Pool(2) as pool:
                print(pool.map(work, [10, 11]))
            print(jit.compile("define i12 @f() { ret i12 4 }")["f"](), jit.statistics().restarts)
    """)
    assert output == "[13, 14]\n4 0\n"


def test_destructors_run_neither_in_a_child_nor_at_exit():
    output = run("""
        imports = {"note": jitactors.callback("i64(i64)", lambda n: os.write(1, b"%d " % n))}
        with jitactors.blocking.open_jit(compilers=1) as jit:
            dropped, kept = [jit.compile(with_startup(ADD), imports=imports) for _ in range(2)]
            if (child := os.fork()) == 0:
                dropped.close()
                with jitactors.blocking.open_jit(compilers=1) as own:  # whose drop comes later
                    quiet = {"note": jitactors.callback("i64(i64)", abs)}
                    own.compile(with_startup(ADD), imports=quiet).close()
                    own.wait_idle()
                sys.exit(0)
            os.write(1, b"child=%d " % os.waitpid(child, 0)[1])
            dropped.close()
    """)
    assert output == "1 1 child=0 -1 "


def test_exit_with_live_handles_and_threads_inside_generated_code():
    output = run("""
        LOOP = '''
        declare i64 @g()
        define void @f() {
        entry:
          br label %loop
        loop:
          call i64 @g()
          br label %loop
        }'''
        opener = jitactors.blocking.open_jit(compilers=1)
        jit = opener.__enter__()  # and never closed
        add = jit.compile(ADD)["add"]
        start_spinning(jit.compile(SPIN))
        called = threading.Event()
        imports = {"g": jitactors.callback("i64()", lambda: called.set() or 0)}
        threading.Thread(target=jit.compile(LOOP, imports=imports)["f"].nogil, daemon=True).start()
        def busy():
            while True:
                add.nogil(1, 2)
        threading.Thread(target=busy, daemon=True).start()
        called.wait()
        class Last:
            def __del__(self, add=add, write=os.write):
                write(1, b"%d" % add(1, 2))
        sys.last = Last()
    """)
    assert output == "3"


async def test_several_jits_leak_no_descriptor_or_mapping():
    async def use_one(number):
        async with jitactors.open_jit(compilers=1) as jit:
            function = (await jit.compile(constant(number), opt="tiered"))["f"]
            assert function() == number
            await jit.wait_idle()
        assert function() == number

    def resources():
        gc.collect()  # of what earlier tests have left
        arenas = [each for each in mappings() if "jitactors" in each[3] and "memfd" in each[3]]
        return sorted(os.listdir("/proc/self/fd")), arenas

    await use_one(0)
    before = resources()
    await use_one(1)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(use_one, 2)
        nursery.start_soon(trio.to_thread.run_sync, trio.run, use_one, 3)
    assert resources() == before


async def test_a_jit_refuses_another_threads_run(jit):
    with pytest.raises(RuntimeError, match="only from the trio run that opened it"):
        await trio.to_thread.run_sync(trio.run, jit.compile, ADD)


@pytest.mark.parametrize(
    ("pretence", "words"),
    [
        ("sys.platform = 'freebsd14'; del os.register_at_fork", "freebsd14 on"),
        (
            "os.uname = lambda: os.uname_result(('Linux', '', '', '', 'riscv64'))",
            "linux on riscv64",
        ),
        ("os.confstr = lambda name: None", "Linux without glibc"),
    ],
)
def test_another_platform_imports_and_then_says_what_is_supported(pretence, words):
    output = run_script(f"""
        import os, sys, trio
        {pretence}
        import jitactors
        try:
            with jitactors.blocking.open_jit():
                pass
        except jitactors.JitError as error:
            print(error)
    """)
    assert f"does not run on {words}" in output
    assert "supports Linux on x86-64 and AArch64" in output


@native_only
@linux_only
def test_a_system_that_forbids_executable_memory():
    output = run_script("""
        import ctypes, platform, struct, jitactors
        # A seccomp filter on this process that fails memfd_create with EPERM.
        number = {"x86_64": 319, "aarch64": 279}[platform.machine()]
        steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
        assert prctl(38, word(1), word(0), word(0), word(0)) == prctl(22, word(2), program) == 0
        try:
            with jitactors.blocking.open_jit():
                pass
        except jitactors.JitError as error:
            print(error)
    """)
    assert "does not allow executable memory" in output


def test_a_handle_that_only_the_child_drops_stays_alive_in_the_parent():
    """CPython clears the other threads' locals in the child before it runs any fork hook."""
    output = run("""
        local, ready, forked = threading.local(), threading.Event(), threading.Event()
        def user():
            with jitactors.blocking.open_jit(compilers=1) as jit:
                local.add = jit.compile(ADD)["add"]
            ready.set()
            forked.wait()
            print(local.add(2, 3))
        threading.Thread(target=user).start()
        ready.wait()
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        forked.set()
    """)
    assert output == "5\n"
