"""Sources that wait together share some steps, and none of them fails for another's sake."""

import logging
import os
import signal

import pytest
import trio
import trio.testing

import jitactors
from jitactors._actors.compiler.module_set import ModuleSet
from jitactors._actors.compiler.process import Process
from jitactors._protocol import orders
from jitactors._runtime.linking.link_context import LinkContext

from ..support import constant, forwarder, linux_only


@pytest.fixture
def run_out_of_time(monkeypatch):
    """Ring the worker's own timer as it is sent certain orders, and list those orders."""

    def when(is_slow):
        def exchange(process, order, patience):
            if is_slow(order.order):
                slow.append(order.order)
                stopped.append(process)
                os.kill(process.pid, signal.SIGSTOP)
            return real(process, order, patience)

        async def receive(process, patience):  # not sooner, or it could seem to have died idle
            if process in stopped:
                stopped.remove(process)
                for number in signal.SIGALRM, signal.SIGCONT:
                    os.kill(process.pid, number)
            return await real_receive(process, patience)

        slow, stopped, real, real_receive = [], [], Process.exchange, Process._receive
        monkeypatch.setattr(Process, "exchange", exchange)
        monkeypatch.setattr(Process, "_receive", receive)
        return slow

    return when


async def together(jit, sources, options=None):
    """Each source's Module, or its error. `options` are by position."""

    async def compile_one(number):
        try:
            results[number] = await jit.compile(sources[number], **(options or {}).get(number, {}))
        except jitactors.JitError as error:
            results[number] = error

    results = [None] * len(sources)
    await trio.testing.wait_all_tasks_blocked()  # or a busy dispatcher would take some early
    async with trio.open_nursery() as nursery:
        for number in range(len(sources)):
            nursery.start_soon(compile_one, number)
    return results


@linux_only
async def test_a_slow_batch_is_no_death(run_out_of_time, caplog):
    slow = run_out_of_time(lambda order: len(getattr(order, "units", ())) > 1)
    async with jitactors.open_jit(compilers=1) as jit:
        modules = await together(jit, [constant(n) for n in range(6)])
        assert [each["f"]() for each in modules] == list(range(6))
        assert (len(slow), (await jit.statistics()).restarts) == (1, 0)
    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []


@linux_only
async def test_slow_glue_fails_only_the_source_that_needs_it(run_out_of_time):
    def taking(bits):  # no other test has made these thunks
        return f"define i64 @f(i{bits}, i27, i{bits}) {{ ret i64 {bits} }}"

    slow = run_out_of_time(lambda order: "59" in str(getattr(order, "keys", ())))
    async with jitactors.open_jit(compilers=1) as jit:
        await jit.compile(constant(0))
        failed, one, other, plain = await together(jit, [*map(taking, (59, 41, 43)), constant(7)])
        assert isinstance(failed, jitactors.CompileTimeout)
        assert (one["f"](0, 0, 0), other["f"](0, 0, 0), plain["f"]()) == (41, 43, 7)
        assert [len(order.keys) for order in slow] == [3, 1]
        assert (await jit.statistics()).restarts == 1


async def test_many_thunks_are_shared_among_the_workers(monkeypatch):
    def exchange(process, order, patience):
        if "i23" in str(keys := getattr(order.order, "keys", ())):
            sizes.append(len(keys))
        return real(process, order, patience)

    sizes, real, widths = [], Process.exchange, range(2, 42)
    monkeypatch.setattr(Process, "exchange", exchange)
    source = "".join(f"define i64 @f{n}(i23, i{n}, i29) {{ ret i64 {n} }}" for n in widths)
    async with jitactors.open_jit(compilers=2) as jit:
        module = await jit.compile(source, opt=0)
    assert [module[f"f{n}"](0, 0, 0) for n in widths] == list(widths)
    assert sizes == [20, 20]


@linux_only
async def test_a_slow_helper_fails_only_the_source_that_needs_it(run_out_of_time):
    def calling(name):
        return f"declare void @{name}()  define void @f() {{ call void @{name}()  ret void }}"

    run_out_of_time(lambda order: "__trunc_slow" in getattr(order, "helpers", ()))
    async with jitactors.open_jit(compilers=1) as jit:
        fresh = "define i64 @f(i47, i27, i47) { ret i64 7 }"
        failed, spared = await together(jit, [calling("__trunc_slow"), fresh])
        assert (type(failed), spared["f"](0, 0, 0)) == (jitactors.CompileTimeout, 7)


@linux_only
async def test_a_slow_library_fails_only_the_source_that_inlines_from_it(run_out_of_time):
    run_out_of_time(lambda order: isinstance(order, orders.ReadLibrary))
    async with jitactors.open_jit(compilers=1) as jit:
        options = {0: {"inline_from": [await jit.compile(constant(1, "g"))]}}
        failed, *spared = await together(jit, [forwarder(), constant(2), constant(3)], options)
        assert isinstance(failed, jitactors.CompileTimeout)
        assert [each["f"]() for each in spared] == [2, 3]
        assert (await jit.statistics()).restarts == 1


async def test_a_load_that_fails_spares_the_others():
    def with_buffer(size):
        return f"@buffer = global [{size} x i8] zeroinitializer\n" + constant(size)

    async with jitactors.open_jit(compilers=1, memory_limit=1 << 20) as jit:
        kept = await jit.compile(with_buffer(600_000))
        sources = [with_buffer(600_001), forwarder(), constant(2), constant(3)]
        too_large, undefined, *spared = await together(jit, sources)
        assert isinstance(too_large, jitactors.MemoryLimitError)
        assert isinstance(undefined, jitactors.LinkError)
        assert [each["f"]() for each in (kept, *spared)] == [600_000, 2, 3]


@pytest.mark.parametrize(("owner", "step"), [(LinkContext, "lacking_glue"), (ModuleSet, "start")])
async def test_an_unexpected_exception_fails_one_source(monkeypatch, owner, step):
    def fail_once(*arguments):
        monkeypatch.undo()
        raise ZeroDivisionError

    async with jitactors.open_jit(compilers=1) as jit:
        monkeypatch.setattr(owner, step, fail_once)
        results = await together(jit, [constant(n) for n in range(4)])
        assert sorted(type(each).__name__ for each in results) == ["JitError", *["Module"] * 3]
