"""Calls without the GIL: `nogil`, and `in_thread` under trio and asyncio."""

import asyncio
import concurrent.futures
import contextvars
import ctypes
import gc
import threading
import weakref

import pytest
import trio

import jitactors
import jitactors.blocking

from ...support import (
    ADD,
    PATIENCE,
    code_bytes,
    eventually,
    gil_only,
    let_asyncio_settle,
    portable,
    until,
)

SIGNATURES = {"spin": "i64(mut u8[3], cancel)", "peek": "u8(cancel)"}
ENTERED, SAW_CANCEL, MAY_RETURN = range(3)
SPIN = portable("""
declare i32 @usleep(i32)
define i64 @spin(ptr %entered, ptr %cancel) {
entry:
  %saw = getelementptr i8, ptr %entered, i64 1
  %may = getelementptr i8, ptr %entered, i64 2
  store volatile i8 1, ptr %entered
  br label %loop
loop:
  call i32 @usleep(i32 200)
  %flag = load volatile i8, ptr %cancel
  store volatile i8 %flag, ptr %saw
  %leave = load volatile i8, ptr %may
  %done = icmp ne i8 %leave, 0
  br i1 %done, label %end, label %loop
end:
  ret i64 7
}
define i8 @peek(ptr %cancel) {
  %flag = load i8, ptr %cancel
  ret i8 %flag
}
""")
OTHERS = """
declare i32 @PyGILState_Check()
define i32 @has_gil() {
  %held = call i32 @PyGILState_Check()
  ret i32 %held
}
declare i64 @errand()
define i64 @run_errand() {
  %result = call i64 @errand()
  ret i64 %result
}
"""
ERRAND = contextvars.ContextVar("errand")


@pytest.fixture(scope="module")
def module():
    imports = {"errand": jitactors.callback("i64()", lambda: ERRAND.get()())}
    with jitactors.blocking.open_jit(compilers=1) as jit:
        return jit.compile(ADD + SPIN + OTHERS, signatures=SIGNATURES, imports=imports)


@pytest.fixture
def signals():
    shared = bytearray(3)
    yield shared
    shared[MAY_RETURN] = 1  # so that a failed test leaves no thread spinning


@pytest.fixture(params=["trio", "asyncio"])
def run(request):
    return trio.run if request.param == "trio" else lambda main: asyncio.run(main())


def test_which_calls_hold_the_gil(module, run):
    has_gil = module["has_gil"]
    assert (has_gil(), has_gil.nogil(), run(has_gil.in_thread), has_gil()) == (1, 0, 0, 1)


async def test_python_runs_while_nogil_calls_do(module, signals):
    other = bytearray(3)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        calls = [pool.submit(module["spin"].nogil, each) for each in (signals, other)]
        await eventually(lambda: signals[ENTERED] and other[ENTERED])
        signals[MAY_RETURN] = other[MAY_RETURN] = 1
    assert [each.result() for each in calls] == [7, 7]


def test_many_threads_share_one_function(module):
    add = module["add"]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda k: sum(add.nogil(add(n, k), 1) for n in range(2000)), range(4))
    assert list(sums) == [sum(range(k + 1, k + 2001)) for k in range(4)]


def test_the_cancel_byte_is_zero_until_cancelled(module, run):
    peek = module["peek"]
    assert (peek(), peek.nogil(), run(peek.in_thread)) == (0, 0, 0)


def test_results_and_refusals(module, run):
    async def main():
        with pytest.raises(TypeError, match="argument 2 must be an integer"):
            await module["add"].in_thread(1, None)
        return await module["add"].in_thread(2, 3)

    assert run(main) == 5


def test_a_callback_sees_the_callers_context(module, run):
    async def main():
        ERRAND.set(threading.get_native_id)
        return await module["run_errand"].in_thread()

    assert run(main) not in (0, threading.get_native_id())


@pytest.mark.parametrize(
    ("raised", "seen"),
    [(LookupError, LookupError), (SystemExit, SystemExit), (StopIteration, RuntimeError)],
)
@gil_only
def test_a_callbacks_exception_comes_through_and_leaves_no_cycle(module, run, raised, seen):
    def errand():
        raise raised

    async def main():
        ERRAND.set(errand)
        function = module["run_errand"]
        try:
            await function.in_thread()
        except seen:
            return weakref.ref(function)

    gc.disable()
    try:
        assert run(main)() is None
    finally:
        gc.enable()


async def test_trio_cancellation_sets_the_byte_and_waits(module, signals):
    async def call():
        with scope:
            await module["spin"].in_thread(signals)

    scope = trio.CancelScope()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(call)
        try:
            await eventually(lambda: signals[ENTERED])
            assert not signals[SAW_CANCEL]
            scope.cancel()
            await eventually(lambda: signals[SAW_CANCEL])
            assert not scope.cancelled_caught
        finally:
            signals[MAY_RETURN] = 1
    assert scope.cancelled_caught


def test_asyncio_cancellation_sets_the_byte_and_waits(module, signals):
    async def main():
        task = asyncio.create_task(module["spin"].in_thread(signals))
        try:
            await until(lambda: signals[ENTERED])
            for _ in range(2):
                task.cancel()
                await until(lambda: signals[SAW_CANCEL])
                await let_asyncio_settle()
                assert not task.done()
        finally:
            signals[MAY_RETURN] = 1
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())


async def test_a_call_cancelled_before_it_starts_never_runs_under_trio(module):
    signals = bytearray([0, 0, 1])
    with trio.CancelScope() as scope:
        scope.cancel()
        await module["spin"].in_thread(signals)
    assert (scope.cancelled_caught, signals[ENTERED]) == (True, 0)


def test_a_call_cancelled_before_it_starts_never_runs_under_asyncio(module, signals):
    queued = bytearray([0, 0, 1])

    async def main():
        asyncio.get_running_loop().set_default_executor(concurrent.futures.ThreadPoolExecutor(1))
        tasks = [asyncio.create_task(module["spin"].in_thread(each)) for each in (signals, queued)]
        try:
            await until(lambda: signals[ENTERED])
            tasks[1].cancel()
            await until(tasks[1].cancelled)
        finally:
            signals[MAY_RETURN] = 1
        return await tasks[0]

    assert (asyncio.run(main()), queued[ENTERED]) == (7, 0)


def test_an_exception_during_asyncio_cancellation_is_not_logged(module, caplog):
    entered, cancelled = threading.Event(), threading.Event()

    async def main():
        ERRAND.set(lambda: (entered.set(), cancelled.wait(PATIENCE), 1 / 0))
        task = asyncio.create_task(module["run_errand"].in_thread())
        await until(entered.is_set)
        task.cancel()
        await asyncio.sleep(0)
        cancelled.set()
        await until(task.cancelled)

    asyncio.run(main())
    gc.collect()
    assert caplog.messages == []


@pytest.mark.parametrize("how", ["nogil", "in_thread"])
async def test_a_call_in_flight_keeps_the_code_and_its_buffer(jit, signals, how):
    spin = (await jit.compile(SPIN, signatures=SIGNATURES))["spin"]
    start = (trio.to_thread.run_sync, spin.nogil) if how == "nogil" else (spin.in_thread,)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(*start, signals)
        try:
            await eventually(lambda: signals[ENTERED])
            spin.close()
            assert await code_bytes(jit) > 0
            with pytest.raises(BufferError):
                signals.clear()
        finally:
            signals[MAY_RETURN] = 1
    assert await code_bytes(jit) == 0


def test_through_ctypes_the_caller_passes_the_cancel_byte(module):
    assert module["peek"].to_ctypes()(ctypes.byref(ctypes.c_uint8(3))) == 3
