"""`on_request` and `progress`."""

import asyncio
import contextvars
import threading
import time

import pytest
import trio

import jitactors
from jitactors import messages

from .. import large
from ..support import HANG, constant, eventually, posix_only

SPAN = contextvars.ContextVar("span", default=None)


class Heard(list):
    """Each call's arguments, with where it ran."""

    def __call__(self, *arguments):
        self.append((*arguments, SPAN.get(), threading.get_ident()))


async def under_trio(heard):
    async with jitactors.open_jit(compilers=1, on_request=heard) as jit:
        SPAN.set("mine")
        await jit.tenant("a").compile(constant(1), progress=heard)
        await jit.statistics()


async def as_a_message(heard):
    send, receive = trio.open_memory_channel(1)
    async with jitactors.open_jit(compilers=1, on_request=heard) as jit:
        SPAN.set("mine")
        await jit.tenant("a").send(messages.Compile(constant(1), progress=heard), send)
        SPAN.set("later")
        await receive.receive()


async def under_asyncio(heard):
    async with jitactors.aio.open_jit(compilers=1, on_request=heard) as jit:
        SPAN.set("mine")
        await jit.tenant("a").compile(constant(1), progress=heard)
        assert len(heard) == 2


def blocking(heard):
    with jitactors.blocking.open_jit(compilers=1, on_request=heard) as jit:
        SPAN.set("mine")
        jit.tenant("a").compile(constant(1), progress=heard)


@pytest.mark.parametrize(
    "run",
    [
        lambda heard: trio.run(under_trio, heard),
        lambda heard: trio.run(as_a_message, heard),
        lambda heard: asyncio.run(under_asyncio(heard)),
        blocking,
    ],
    ids=["trio", "send", "asyncio", "blocking"],
)
def test_hooks_run_in_the_callers_context(run):
    contextvars.copy_context().run(run, heard := Heard())
    (done, total, *place), (record, *other) = heard
    assert place == other == ["mine", threading.get_ident()]
    assert (done, total, record.request, record.module_name) == (1, 1, "Compile", "f")
    assert (record.route, record.error, record.tenant) == ("whole", None, "a")
    assert record.build_seconds > 0


@posix_only  # Windows counts CPU time in steps of 16 ms
async def test_the_times_add_up_and_a_batchs_cpu_is_divided():
    async def timed(number):
        start = time.perf_counter()
        await jit.compile(constant(number), name=str(number))
        waited[str(number)] = time.perf_counter() - start

    records, waited = [], {}
    async with jitactors.open_jit(compilers=1, on_request=records.append) as jit:
        async with trio.open_nursery() as nursery:
            for number in range(1000):
                nursery.start_soon(timed, number)
        statistics = await jit.statistics()
    assert len(records) == 1000 and all(
        each.cpu_seconds > 0 < each.build_seconds for each in records
    )
    times = [each.wait_seconds + each.build_seconds for each in records]
    assert 0.9 * sum(waited.values()) < sum(times) <= sum(waited.values())
    assert sum(each.wait_seconds for each in records) == pytest.approx(statistics.queue_seconds)
    assert sum(each.cpu_seconds for each in records) < 1.1 * statistics.compile_seconds


async def test_failures_and_cancellations_are_recorded():
    async def runs():
        return (await jit.statistics()).running

    records = []
    async with jitactors.open_jit(compilers=1, on_request=records.append) as jit:
        for source, error in (("nonsense", jitactors.CompileError), (1, TypeError)):
            with pytest.raises(error):
                await jit.compile(source)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(jit.compile, HANG)
            await eventually(runs)
            nursery.cancel_scope.cancel()
    assert [each.error for each in records] == ["CompileError", "TypeError", "Withdrawn"]


async def test_progress_counts_a_large_sources_steps(jit):
    source, module = large.split(constant(1)), await jit.compile(constant(0))
    for request in (
        lambda progress: jit.compile(source, progress=progress),
        lambda progress: jit.build(source, opt=1, progress=progress),
        lambda progress: jit.replace(module, source, progress=progress),
        lambda progress: jit.reoptimize(module, 3, progress=progress),
    ):
        await request(heard := Heard())
        assert len(heard) > 3
        assert [each[:2] for each in heard] == [(n + 1, len(heard)) for n in range(len(heard))]


async def test_a_hook_that_raises_is_logged(caplog):
    def fail(*_):
        raise KeyError("mine")

    async with jitactors.open_jit(compilers=1, on_request=fail) as jit:
        assert (await jit.compile(constant(1), progress=fail))["f"]() == 1
    assert [each.args[0] for each in caplog.records] == ["progress", "on_request"]
    assert caplog.text.count("KeyError: 'mine'") == 2
    caplog.clear()


async def test_bad_hooks(jit):
    for hook in (1, trio.sleep):
        with pytest.raises(TypeError, match="progress"):
            await jit.compile(constant(1), progress=hook)
        with pytest.raises(TypeError, match="on_missing"):
            await jit.namespace(on_missing=hook)
        with pytest.raises(TypeError, match="on_request"):
            async with jitactors.open_jit(on_request=hook):
                pass
