"""Cancellation and Ctrl-C stop guarded code."""

import array
import asyncio
import ctypes
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest
import trio

import jitactors

from ...faults import LOOPS
from ...programs import ir_from, needs
from ...support import (
    PATIENCE,
    ROOT,
    address_of,
    code_bytes,
    eventually,
    forwarder,
    linux_only,
    native_only,
)

pytestmark = linux_only

EVERY_LOOP = pytest.mark.parametrize("name", ["spin", "nap", "allocate"])


@EVERY_LOOP
async def test_a_cancel_scope_stops_a_loop(jit, name):
    module = await jit.compile(LOOPS, guard=True)
    started = module.variable("started", ctypes.c_int64)
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(module[name].in_thread)
        await eventually(lambda: started.value)
        nursery.cancel_scope.cancel()
    assert nursery.cancel_scope.cancelled_caught


@EVERY_LOOP
def test_an_asyncio_timeout_stops_a_loop(name):
    async def main():
        async with jitactors.aio.open_jit(compilers=1) as jit:
            module = await jit.compile(LOOPS, guard=True)
            await asyncio.wait_for(module[name].in_thread(), 0.05)

    with pytest.raises(TimeoutError):
        asyncio.run(main())


async def test_only_the_cancelled_call_stops(jit):
    module, ended = await jit.compile(LOOPS, guard=True), []

    async def run(seconds):
        with trio.move_on_after(seconds) as scope:
            await module["allocate"].in_thread()
        ended.append((seconds, scope.cancelled_caught))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, 0.4)
        nursery.start_soon(run, 0.01)
    assert ended == [(0.01, True), (0.4, True)]


async def test_it_waits_while_a_library_has_a_frame_below(jit):
    source = """@compared = global i64 0
    declare void @qsort(ptr, i64, i64, ptr)
    define internal i32 @compare(ptr %a, ptr %b) {
      %x = load i32, ptr %a
      %y = load i32, ptr %b
      %order = sub i32 %x, %y
      store volatile i64 1, ptr @compared
      ret i32 %order
    }
    define void @sort(ptr %items, i64 %n) {
    entry:
      call void @qsort(ptr %items, i64 %n, i64 4, ptr @compare)
      br label %loop
    loop:
      store volatile i64 2, ptr @compared
      br label %loop
    }"""
    module = await jit.compile(source, signatures={"sort": "void(mut i32[n], n: i64)"}, guard=True)
    items = array.array("i", random.Random(1).sample(range(300_000), 300_000))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(module["sort"].in_thread, items)
        await eventually(lambda: module.variable("compared", ctypes.c_int64).value)
        nursery.cancel_scope.cancel()
    assert items == array.array("i", range(300_000))


CALLS_OUT = """
@started = global i64 0
declare i32 @usleep(i32) nonlazybind
define void @with_no_plt(ptr %unused) {
entry:
  br label %loop
loop:
  store volatile i64 1, ptr @started
  call i32 @usleep(i32 5000)
  br label %loop
}
define void @by_pointer(ptr %function) {
entry:
  br label %loop
loop:
  store volatile i64 1, ptr @started
  call i32 %function(i32 5000)
  br label %loop
}
declare i32 @host(i32)
@hosts = global ptr @host
define void @to_a_callback(ptr %unused) {
  %function = load ptr, ptr @hosts
  call void @by_pointer(ptr %function)
  ret void
}"""


def nap(microseconds):
    time.sleep(microseconds / 1e6)
    return 0


async def cancel_once_started(module, function, *arguments):
    started = module.variable("started", ctypes.c_int64)
    started.value = 0
    async with trio.open_nursery() as nursery:
        nursery.start_soon(function.in_thread, *arguments)
        await eventually(lambda: started.value)
        nursery.cancel_scope.cancel()
    assert nursery.cancel_scope.cancelled_caught


@pytest.mark.parametrize("opt", [0, 2, "tiered"])
async def test_a_loop_stops_however_it_calls_out(jit, opt):
    imports = {"host": jitactors.callback("i32(i32)", nap)}
    module = await jit.compile(CALLS_OUT, opt=opt, imports=imports, guard=True)
    through_ctypes = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(nap)
    await cancel_once_started(module, module["with_no_plt"], None)
    await cancel_once_started(module, module["to_a_callback"], None)
    for function in (ctypes.CDLL(None).usleep, through_ctypes):
        await cancel_once_started(module, module["by_pointer"], address_of(function))


@needs("clang")
@native_only
async def test_an_exception_from_a_diverted_call_stops_the_loop(jit):
    source = """#include <unistd.h>
    extern "C" { volatile long started, caught; }
    extern "C" void f(int (*sort)(void*, long, long, int (*)())) {
      for (long items[2];;)
        try {
          sort(items, 2, 8, []() -> int {
            for (started = 1; !usleep(5000);) {}  // until the first tick
            usleep(5000);
            throw 1;
          });
        } catch (int) { caught = caught + 1; }
    }"""
    module = await jit.compile(ir_from(source, language="c++"), libraries=["stdc++"], guard=True)
    await cancel_once_started(module, module["f"], address_of(ctypes.CDLL(None).qsort))
    assert module.variable("caught", ctypes.c_long).value == 0


@pytest.mark.parametrize("is_outer_guarded", [False, True])
async def test_cancellation_stops_a_call_within_a_callback(jit, is_outer_guarded):
    inner, errors = await jit.compile(LOOPS, guard=True), []

    def host():
        for call in (inner["spin"].nogil, inner["nap"]):  # the second starts after the cancellation
            try:
                call()
            except jitactors.JitError as error:
                errors.append(str(error))
        return 0

    imports = {"g": jitactors.callback("i64()", host)}
    outer = await jit.compile(forwarder(), imports=imports, guard=is_outer_guarded)
    await cancel_once_started(inner, outer["f"])
    assert errors == ["the call was stopped"] * 2
    later = await jit.compile(
        "declare i32 @usleep(i32)  define i32 @f() { call i32 @usleep(i32 9000)  ret i32 7 }",
        guard=True,
    )
    assert await later["f"].in_thread() == 7


CALLS_BACK = """
declare i64 @step(i64)
define void @spin_over(ptr %data, i64 %n) {
entry:
  br label %loop
loop:
  call i64 @step(i64 %n)
  br label %loop
}"""


async def test_stops_race_with_swaps_drops_and_callbacks(jit, no_collector, quick_switching):
    signatures, chance = {"spin_over": "void(u8[n], n: i64)"}, random.Random(2)
    imports = {"step": jitactors.callback("i64(i64)", abs)}
    sources = [LOOPS, LOOPS.replace("@spin_over", "@other") + CALLS_BACK]
    sources[0] += "define void @other(ptr %data, i64 %n) { ret void }"
    module = await jit.compile(sources[0], signatures=signatures, imports=imports, guard=True)
    data = bytearray(8)

    async def interrupt():
        for _ in range(100):
            with trio.move_on_after(chance.random() / 300) as scope, module["spin_over"] as call:
                await call.in_thread(data)
            assert scope.cancelled_caught

    async def swap():
        for number in range(20):
            await jit.replace(module, sources[number % 2], opt=number % 3)

    async with trio.open_nursery() as nursery:
        for task in (interrupt, interrupt, swap):
            nursery.start_soon(task)
    data.append(0)
    module.close()
    assert await code_bytes(jit) == 0


FRONTS = {
    "blocking": """
        with jitactors.blocking.open_jit(compilers=1) as jit:
            attempt(jit.compile(SOURCE, imports=IMPORTS, guard=True))""",
    "trio": """
        async def main():
            async with jitactors.open_jit(compilers=1) as jit:
                attempt(await jit.compile(SOURCE, imports=IMPORTS, guard=True))
        trio.run(main)""",
    "asyncio": """
        async def main():
            async with jitactors.aio.open_jit(compilers=1) as jit:
                attempt(await jit.compile(SOURCE, imports=IMPORTS, guard=True))
                await asyncio.sleep(0)  # its task has not been cancelled
        asyncio.run(main())""",
}
PRELUDE = """
import asyncio, signal, trio, jitactors
from tests.faults import LOOPS
from tests.runtime.guards.test_stopping import CALLS_BACK

signal.signal(signal.SIGINT, signal.default_int_handler)
SOURCE = LOOPS.replace("@spin_over", "@other") + CALLS_BACK + '''
declare i64 @write(i32, ptr, i64)
@ready = constant [6 x i8] c"ready\\\\0A"
define void @announce(ptr %loop) {
  call i64 @write(i32 1, ptr @ready, i64 6)
  call void %loop(ptr null, i64 0)
  ret void
}'''
IMPORTS = {"step": jitactors.callback("i64(i64)", abs)}
def attempt(module):
    for name in ("spin", "nap", "allocate", "spin_over"):
        for call in (module["announce"], module["announce"].nogil):
            try:
                call(module[name].to_ctypes())
            except KeyboardInterrupt:
                print("stopped", flush=True)
"""


def interrupted(script):
    """Press Ctrl-C whenever it says that it is ready, and return what else it says."""
    said = []
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        deadline = threading.Timer(PATIENCE, process.kill)
        deadline.start()
        try:
            for line in process.stdout:
                if line == "ready\n":
                    process.send_signal(signal.SIGINT)
                else:
                    said.append(line.strip())
            assert process.wait() == 0
        finally:
            deadline.cancel()
            process.kill()
    return said


@pytest.mark.parametrize("front", FRONTS)
def test_ctrl_c_stops_a_loop(front):
    assert interrupted(FRONTS[front]) == ["stopped"] * 8


@pytest.mark.parametrize(("presses", "expected"), [(1, ["stopped"]), (2, ["stopped", "cancelled"])])
def test_under_asyncio_the_first_ctrl_c_in_a_callback_stops_the_call_alone(presses, expected):
    script = f"""
    import time
    def step(_):
        for _ in range({presses}):
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.01)
        return 0
    async def main():
        async with jitactors.aio.open_jit(compilers=1) as jit:
            imports = {{"step": jitactors.callback("i64(i64)", step)}}
            module = await jit.compile(CALLS_BACK, imports=imports, guard=True)
            try:
                module["spin_over"](0, 0)
            except KeyboardInterrupt:
                print("stopped")
            try:
                await asyncio.sleep(0)
            except asyncio.CancelledError:
                print("cancelled")
    asyncio.run(main())
    """
    assert interrupted(script) == expected


def test_a_later_handler_of_ctrl_c_decides():
    script = """
    presses = []
    def handler(*_):
        presses.append(1)
        if len(presses) == 3:
            raise TimeoutError
        print("ready", flush=True)
    with jitactors.blocking.open_jit(compilers=1) as jit:
        module = jit.compile(SOURCE, imports=IMPORTS, guard=True)
        signal.signal(signal.SIGINT, handler)
        try:
            module["announce"](module["spin"].to_ctypes())
        except TimeoutError:
            print(len(presses), signal.getsignal(signal.SIGINT) is handler)
    """
    assert interrupted(script) == ["3 True"]


def test_a_handler_that_does_not_raise_leaves_the_call_as_it_was():
    """It runs in a loop, and then at a diverted return. Its own call uses the alternate stack."""
    script = """
    import ctypes
    from tests.runtime.guards.test_traps import FAULTS, trap_of
    WAITS = FAULTS + '''@go = global i64 0
    declare i64 @write(i32, ptr, i64)
    @ready = constant [6 x i8] c"ready\\\\0A"
    define double @wait(double %x, ptr %function) {
    entry:
      store volatile i64 0, ptr @go
      call i64 @write(i32 1, ptr @ready, i64 6)
      %is.alone = icmp eq ptr %function, null
      %square = fmul double %x, %x
      br i1 %is.alone, label %spin, label %nap
    spin:
      %kept = call double asm sideeffect "", "=r,0"(double %square)
      %go = load volatile i1, ptr @go
      br i1 %go, label %done, label %spin
    nap:
      call i32 %function(i32 5000)
      %woken = load volatile i1, ptr @go
      br i1 %woken, label %done, label %nap
    done:
      %result = phi double [%kept, %spin], [%square, %nap]
      ret double %result
    }'''
    def handler(*_):
        module.variable("go", ctypes.c_int64).value = 1
        print(trap_of(module["recurse"], 0).kind)
    with jitactors.blocking.open_jit(compilers=1) as jit:
        module = jit.compile(WAITS, guard=True)
        signal.signal(signal.SIGINT, handler)
        for function in (None, ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value):
            print(module["wait"](1.5, function))
    """
    assert interrupted(script) == ["stack overflow", "2.25"] * 2


def test_ctrl_c_stops_a_call_that_has_left_python_no_room():
    """One is at the recursion limit, and the other near the end of the stack."""
    script = """
    import ctypes
    from tests.runtime.guards.test_traps import trap_of
    from tests.runtime.guards.test_unasked_code import DESCENT
    step = "call void @announce(ptr @spin)"
    source = SOURCE.replace("@step", "@back") + DESCENT.replace("STEP", step)
    def descend(call, *arguments):
        try:
            return descend(call, *arguments)
        except RecursionError:
            pass
        try:
            call(*arguments)
        except KeyboardInterrupt:
            return "stopped"
    with jitactors.blocking.open_jit(compilers=1) as jit:
        module = jit.compile(source, imports={"back": IMPORTS["step"]}, guard=True)
        start = module["start"]
        trap_of(start, 16, -1)
        deepest = module.variable("deepest", ctypes.c_int64).value
        print(descend(start, 16, 0))
        try:
            start(16, deepest - 200)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert interrupted(script) == ["stopped"] * 2
