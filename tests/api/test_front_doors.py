"""jitactors.aio and jitactors.blocking. Tests that take `door` run through each."""

import asyncio
import contextlib
import ctypes
import inspect
import logging
import pathlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import trio

import jitactors
from jitactors import aio, blocking

from ..support import (
    ADD,
    COUNTER,
    CRASH,
    HANG,
    PATIENCE,
    constant,
    forwarder,
    let_asyncio_settle,
    posix_only,
    run_script,
    starts_working,
    until,
)

METHODS = [name for name in dir(aio.Jit) if not name.startswith("_")]

SPIN = """
define i64 @spin(ptr %started, ptr %cancel) {
  store volatile i8 1, ptr %started
  br label %again
again:
  %flag = load volatile i8, ptr %cancel
  %go = icmp eq i8 %flag, 0
  br i1 %go, label %again, label %done
done:
  store volatile i8 2, ptr %started
  ret i64 0
}
"""


class Awaited:
    """Lets plain code call an aio.Jit."""

    def __init__(self, runner, jit):
        self.runner, self.jit = runner, jit

    def __getattr__(self, name):
        async def call(results, args, options):
            try:
                results.append(await getattr(self.jit, name)(*args, **options))
            except Exception as error:
                results.append(error)

        def wait(*args, **options):
            results = []  # a task would keep its result
            self.runner.run(call(results, args, options))
            if isinstance(results[0], Exception):
                raise results.pop()
            return results.pop()

        return wait

    def __repr__(self):
        return repr(self.jit)


@contextlib.contextmanager
def open_aio(**options):
    with asyncio.Runner() as runner:
        opener = aio.open_jit(**options)
        jit = runner.run(opener.__aenter__())
        try:
            yield Awaited(runner, jit)
        finally:
            runner.run(opener.__aexit__(None, None, None))


@pytest.fixture(params=[open_aio, blocking.open_jit], ids=["aio", "blocking"])
def door(request):
    return request.param


def children():
    return {each.pid for each in psutil.Process().children()}


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = children()
    yield
    assert [each for each in threading.enumerate() if each.name == "jitactors"] == []
    assert children() <= before


def test_both_doors_have_every_method_of_the_trio_jit():
    trio_methods = {name for name in dir(jitactors.Jit) if not name.startswith("_")}
    assert set(METHODS) == trio_methods - {"ask", "send", "allocator", "compilers"}
    for name in METHODS:
        model, method = getattr(jitactors.Jit, name), getattr(blocking.Jit, name)
        assert inspect.signature(method) == inspect.signature(model)
        assert method.__doc__ == model.__doc__
        assert not inspect.iscoroutinefunction(method)


@pytest.mark.parametrize("package", [aio, blocking])
def test_open_jit_shows_its_options(package):
    expected = inspect.signature(jitactors.open_jit).parameters
    assert inspect.signature(package.open_jit).parameters == expected
    assert package.__all__ == ["Jit", "open_jit"]


def test_every_method(door):
    with door(compilers=1) as jit:
        module = jit.compile(constant(1), opt=0, name="one")
        f = module["f"]
        assert (f(), module.opt, module.name) == (1, 0, "one")
        jit.reoptimize(module, opt=3)
        assert module.opt == 3
        jit.replace(module, constant(2))
        assert f() == 2
        assert "ret i64 2" in jit.inspect(module).ir
        assert jit.free_generated_code(iter([module])) == [module]
        with pytest.raises(jitactors.NotLoadedError):
            f()
        tiered = jit.load(jit.build(ADD, opt="tiered"))
        assert tiered["add"](2, 3) == 5
        jit.wait_idle()
        assert tiered.opt == 3
        assert jit.statistics().modules == 2


def test_errors_arrive_intact(door):
    with door(compilers=1) as jit:
        with pytest.raises(jitactors.CompileError) as caught:
            jit.compile("\n\ndefine nonsense")
        assert (caught.value.line, caught.value.column) == (3, 8)
        with pytest.raises(jitactors.LinkError, match="nowhere"):
            jit.compile(forwarder(to="nowhere"))
        with pytest.raises(jitactors.CompilerCrashed):
            jit.compile(CRASH)
        with pytest.raises(ValueError, match="opt must be"):
            jit.compile(ADD, opt=9)
        with pytest.raises(TypeError, match="speed"):
            jit.compile(ADD, speed=9)
        with pytest.raises(FileNotFoundError):
            jit.compile(pathlib.Path("no-such-file.ll"))
        assert jit.compile(ADD)["add"](1, 2) == 3


@pytest.mark.parametrize(
    ("options", "error"),
    [({"compilers": 0}, ValueError), ({"cpu": "z80"}, ValueError), ({"cores": 1}, TypeError)],
)
def test_bad_options(door, options, error):
    with pytest.raises(error, match=next(iter(options))), door(**options):
        pass


@pytest.mark.parametrize("mine", [KeyError("mine"), ExceptionGroup("mine", [KeyError()])])
def test_the_users_exception_leaves_as_it_is(mine):
    async def main():
        async with aio.open_jit(compilers=1):
            raise mine

    with pytest.raises(type(mine)) as from_aio:
        asyncio.run(main())
    with pytest.raises(type(mine)) as from_blocking, blocking.open_jit(compilers=1):
        raise mine
    assert from_aio.value is from_blocking.value is mine
    assert mine.__context__ is None


def test_handles_outlive_the_jit_and_requests_do_not():
    async def main():
        async with aio.open_jit(compilers=1) as jit:
            assert repr(jit) == "<jitactors.aio.Jit, compilers=1>"
            add = (await jit.compile(ADD))["add"]
        with pytest.raises(jitactors.ClosedError):
            await jit.statistics()
        return add

    with blocking.open_jit(compilers=1) as jit:
        bump = jit.compile(COUNTER)["bump"]
    with pytest.raises(jitactors.ClosedError):
        jit.compile(ADD)
    assert repr(jit) == "<closed jitactors.blocking.Jit, compilers=1>"
    assert (asyncio.run(main())(2, 3), bump(), bump()) == (5, 1, 2)


def test_a_door_keeps_no_handle(door, no_collector):
    def use(jit):
        module = jit.compile(constant(1, "g"))
        importer = jit.compile(forwarder(), imports={"g": module["g"]})
        jit.reoptimize(module)
        jit.inspect(module)
        with contextlib.suppress(jitactors.CompileError):
            jit.replace(module, "nonsense")
        with contextlib.suppress(ValueError):
            jit.reoptimize(module, opt=9)
        jit.free_generated_code([importer])

    with door(compilers=1) as jit:
        for _ in range(10):
            use(jit)
            statistics = jit.statistics()
            assert (statistics.modules, statistics.code_bytes) == (0, 0)


def test_many_threads_share_a_blocking_jit():
    def work(number):
        with jit.compile(constant(number), opt=0) as module:
            jit.replace(module, constant(-number))
            return module["f"]()

    with blocking.open_jit(compilers=2) as jit, ThreadPoolExecutor(16) as threads:
        assert list(threads.map(work, range(200))) == [-number for number in range(200)]
        assert jit.statistics().code_bytes == 0


def wait_for_queue(jit, depth):
    for _ in range(1000 * PATIENCE):
        if jit.statistics().queue_depth == depth:
            return
    pytest.fail("the requests never queued")


def test_closing_wakes_the_threads_that_wait():
    with ThreadPoolExecutor(2) as threads, blocking.open_jit(compilers=1) as jit:
        waiting = [threads.submit(jit.compile, HANG) for _ in range(2)]
        wait_for_queue(jit, 1)
    assert [type(each.exception()) for each in waiting] == [jitactors.ClosedError] * 2


@posix_only
def test_ctrl_c_cancels_a_blocking_request():
    main = threading.get_ident()
    ctrl_c = threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    try:
        with blocking.open_jit(compilers=1) as jit:
            with pytest.raises(KeyboardInterrupt):
                ctrl_c.start()
                jit.compile(HANG)
            assert jit.compile(ADD)["add"](1, 2) == 3
    finally:
        signal.signal(signal.SIGINT, previous)


def test_asking_from_the_jits_own_thread_is_an_error_and_not_a_deadlock(monkeypatch):
    class Asker(logging.Handler):
        def emit(self, record):
            try:
                jit.statistics()
            except RuntimeError as error:
                errors.append(str(error))

    errors = []
    monkeypatch.setattr(logging.getLogger("jitactors"), "handlers", [Asker()])
    with blocking.open_jit(compilers=1) as jit, pytest.raises(jitactors.CompilerCrashed):
        jit.compile(CRASH)
    assert "own thread" in errors[0]


def test_a_jit_that_is_never_closed_lets_python_exit():
    script = """
    import contextlib, jitactors
    stack = contextlib.ExitStack()
    jit = stack.enter_context(jitactors.blocking.open_jit(compilers=1))
    print(jit.statistics().modules)
    """
    assert run_script(script) == "0\n"


@posix_only
def test_a_forked_child_has_the_code_but_not_the_jit():
    script = """
    import asyncio, contextlib, os, warnings
    import jitactors
    from tests.support import ADD

    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads

    async def child(stack, jits, add):
        for ask in jits[0].statistics, jits[1].statistics:
            try:
                await ask()
            except jitactors.ClosedError as error:
                print("fork" in str(error), flush=True)
        await stack.aclose()
        os._exit(add(40, 2))

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            aio = await stack.enter_async_context(jitactors.aio.open_jit(compilers=1))
            blocking = stack.enter_context(jitactors.blocking.open_jit(compilers=1))
            add = (await aio.compile(ADD))["add"]
            if (pid := os.fork()) == 0:
                asyncio.run(child(stack, [aio, blocking], add))
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            print((await aio.compile(ADD))["add"](1, 2), blocking.compile(ADD)["add"](3, 4))
            print((await aio.statistics()).restarts, blocking.statistics().restarts)

    asyncio.run(main())
    """
    assert run_script(script).splitlines() == ["True", "True", "42", "3 7", "0 0"]


def under_asyncio(test):
    """Run it with an open aio.Jit."""

    async def main():
        async with asyncio.timeout(PATIENCE), aio.open_jit(compilers=1) as jit:
            await test(jit)

    def run(no_collector):
        asyncio.run(main())

    return run


@under_asyncio
async def test_a_timeout_stops_a_hanging_compile(jit):
    module = await jit.compile(ADD)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05):
            await jit.compile(HANG, imports={"add": module["add"]})
    assert (await jit.compile(constant(3)))["f"]() == 3
    del module
    assert (await jit.statistics()).code_bytes == 0


@under_asyncio
async def test_cancel_stops_a_hanging_compile_and_keeps_its_message(jit):
    is_compiling = starts_working(await jit.statistics())
    task = asyncio.create_task(jit.compile(HANG))
    await until(is_compiling)
    while task.cancel("enough"):
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError, match="enough"):
        await task
    assert (await jit.compile(constant(3)))["f"]() == 3


@under_asyncio
async def test_a_cancelled_replace_tells_the_truth(jit):
    module, expected, outcomes = await jit.compile(constant(0), opt=0), 0, set()
    number, delay = 0, 0.0
    while number < 100 or len(outcomes) < 2:
        number += 1
        try:
            async with asyncio.timeout(delay):
                await jit.replace(module, constant(number))
            expected, delay = number, delay * 0.7  # home in on the moment of the swap
        except TimeoutError:
            delay = delay * 1.2 + 0.0002
        outcomes.add(expected == number)
        await jit.inspect(module)  # it queues behind anything still under way
        assert module["f"]() == expected


async def replace_and_cancel_too_late(jit, module, value, cancel):
    f = module["f"]

    def hold_the_loop():
        while f() != value:
            time.sleep(0)
        cancel()

    loop = asyncio.get_running_loop()
    loop.call_soon(loop.call_soon, hold_the_loop)  # just after the request has been sent
    await jit.replace(module, constant(value))


@under_asyncio
async def test_a_cancellation_that_comes_too_late_hits_the_next_await(jit):
    async def swap():
        await replace_and_cancel_too_late(jit, module, 1, task.cancel)
        returned.append(True)
        await asyncio.Event().wait()

    module, returned = await jit.compile(constant(0)), []
    task = asyncio.create_task(swap())
    await asyncio.wait([task])
    assert returned
    assert task.cancelled()


@under_asyncio
async def test_a_timeout_that_comes_too_late_does_not_cancel_later_clean_up(jit):
    async def clean_up_after_cancel():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            async with asyncio.timeout(None) as timeout:
                await replace_and_cancel_too_late(jit, module, 1, lambda: timeout.reschedule(0))
            await let_asyncio_settle()
            return timeout.expired()

    module = await jit.compile(constant(0))
    task = asyncio.create_task(clean_up_after_cancel())
    await asyncio.sleep(0)
    task.cancel()
    assert await task is True


@pytest.mark.parametrize("delay", [0, 0.02])
def test_cancel_while_opening(delay):
    async def main():
        async with asyncio.timeout(delay), aio.open_jit(compilers=1):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(main())


def test_cancel_while_closing():
    async def main():
        async with aio.open_jit(compilers=1):
            asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


@under_asyncio
async def test_in_thread_under_asyncio(jit):
    module = await jit.compile([ADD, SPIN], signatures={"spin": "i64(mut u8[1], cancel)"})
    assert await module["add"].in_thread(2, 3) == 5
    with pytest.raises(TypeError):
        await module["add"].in_thread(2)
    state = bytearray(1)
    task = asyncio.create_task(module["spin"].in_thread(state))
    await until(lambda: state[0])
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), state[0]) == (True, 2)
    del module, task
    assert (await jit.statistics()).modules == 0


def test_the_asyncio_front_says_that_it_is_not_for_trio():
    with pytest.raises(RuntimeError, match="this needs asyncio"):
        trio.run(jitactors.aio.open_jit().__aenter__)


def test_a_cancelled_close_lets_the_loop_run():
    source = """
    @gate = external global i8
    @entered = external global i8
    @llvm.global_dtors = appending global [1 x {i32, ptr, ptr}]
      [{i32, ptr, ptr} {i32 1, ptr @end, ptr null}]
    define internal void @end() {
      store volatile i8 1, ptr @entered
      br label %wait
    wait:
      %state = load volatile i1, ptr @gate
      br i1 %state, label %done, label %wait
    done:
      ret void
    }"""
    gate, entered = ctypes.c_bool(), ctypes.c_bool()

    async def use(leaving):
        async with aio.open_jit(compilers=1) as jit:
            (await jit.compile(source, imports={"gate": gate, "entered": entered})).close()
            leaving.set()

    async def main():
        task = asyncio.create_task(use(leaving := asyncio.Event()))
        await leaving.wait()
        task.cancel()
        await until(lambda: entered.value)
        await let_asyncio_settle()
        was_waiting, gate.value = not task.done(), True
        await asyncio.wait([task])
        assert (was_waiting, task.cancelled()) == (True, True)

    asyncio.run(main())
