"""Cancellation at any await, and more requests than there is room for."""

import itertools
import os

import psutil
import pytest
import trio

import jitactors
from jitactors import messages
from jitactors._actors.compiler.new_programs import NewPrograms

from ..support import (
    ADD,
    COUNTER,
    EMULATED,
    HANG,
    PATIENCE,
    code_bytes,
    constant,
    eventually,
    glibc_only,
    linux_only,
    mappings,
    native_only,
    with_startup,
)


class CancelAtStep(trio.abc.Instrument):
    """Cancels just before the nth step that any task takes, so every await gets its turn."""

    def __init__(self, steps):
        self.scope, self._left = trio.CancelScope(), steps

    def before_task_step(self, task):
        self._left -= 1
        if self._left < 0:
            self.scope.cancel()

    async def run(self, request):
        """Return whether it was cancelled."""
        trio.lowlevel.add_instrument(self)
        try:
            with self.scope:
                await request()
        finally:
            trio.lowlevel.remove_instrument(self)
        return self.scope.cancelled_caught


async def settle(jit):
    """Wait for whatever a cancelled request had begun."""
    await jit.compilers[0].ask(messages.Build(ADD, opt=0))
    await jit.wait_idle()


@pytest.mark.parametrize("startup", [False, True])
async def test_a_compile_cancelled_at_any_step_leaves_nothing(startup, no_collector):
    notes, withdrawn = [], 0
    imports = {"note": jitactors.callback("i64(i64)", lambda n: notes.append(n) or 0)}
    source = with_startup(COUNTER) if startup else COUNTER
    async with jitactors.open_jit(compilers=1) as jit:

        async def is_empty():
            return await code_bytes(jit) == 0

        await jit.compile(source, imports=imports)
        for steps in itertools.count():
            attempt = CancelAtStep(steps)
            withdrawn += await attempt.run(lambda: jit.compile(source, imports=imports))
            await settle(jit)
            await eventually(is_empty)
            statistics = await jit.statistics()
            assert (statistics.modules, statistics.queue_depth, sum(notes)) == (0, 0, 0)
            if not attempt.scope.cancel_called:  # a quick worker can outrun any cancellation
                break
    assert steps > 5
    assert withdrawn


@pytest.mark.parametrize("kind", ["replace", "reoptimize", "free"])
async def test_a_swap_cancelled_at_any_step_happens_only_if_it_returns(kind):
    async with jitactors.open_jit(compilers=1) as jit:
        module = await jit.compile(constant(1), opt=0)
        size = await code_bytes(jit)
        request = {
            "replace": lambda: jit.replace(module, constant(2), opt=1),
            "reoptimize": lambda: jit.reoptimize(module, opt=1),
            "free": lambda: jit.free_generated_code([module]),
        }[kind]
        for steps in itertools.count():
            if not await CancelAtStep(steps).run(request):
                break
            await settle(jit)
            assert (module.opt, module["f"](), await code_bytes(jit)) == (0, 1, size)
        assert module.opt == (None if kind == "free" else 1)


@glibc_only
async def test_opening_cancelled_at_any_step_leaks_nothing():
    async def open_and_close():
        async with jitactors.open_jit(compilers=1):
            pass

    await open_and_close()
    before = set(os.listdir("/proc/self/fd"))
    for steps in itertools.count():
        if not await CancelAtStep(steps).run(open_and_close):
            break
        assert set(os.listdir("/proc/self/fd")) == before
    assert steps > 2


async def test_cancelled_requests_leave_the_queue_and_a_hang_gives_its_compiler_back():
    async with jitactors.open_jit(compilers=1, compile_timeout=3600) as jit:
        async with trio.open_nursery() as hanging:
            hanging.start_soon(jit.compile, HANG)
            await trio.testing.wait_all_tasks_blocked()
            async with trio.open_nursery() as queued:
                for number in range(10):
                    queued.start_soon(jit.compile, constant(number % 5))
                await trio.testing.wait_all_tasks_blocked()
                assert (await jit.statistics()).queue_depth == 10
                queued.cancel_scope.cancel()
            assert (await jit.statistics()).queue_depth == 0
            hanging.cancel_scope.cancel()
        assert (await jit.compile(ADD))["add"](1, 2) == 3
        assert (await jit.statistics()).compiles == 1


@pytest.mark.parametrize("leader_is_running", [True, False])
async def test_a_twin_survives_the_cancellation_of_the_request_that_it_waits_for(leader_is_running):
    async with jitactors.open_jit(compilers=1) as jit, trio.open_nursery() as nursery:
        pid = (await jit.statistics()).compilers[0].pid
        psutil.Process(pid).suspend()
        send, receive = trio.open_memory_channel(2)
        if not leader_is_running:
            await jit.send(messages.Compile(constant(1)), reply_to=trio.open_memory_channel(1)[0])
        nursery.start_soon(jit.compile, ADD)
        await trio.testing.wait_all_tasks_blocked()
        await jit.send(messages.Compile(ADD), reply_to=send)
        nursery.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            await trio.testing.wait_all_tasks_blocked()
            psutil.Process(pid).resume()
            assert (await receive.receive()).unwrap()["add"](1, 2) == 3


@linux_only
async def test_a_twin_survives_a_leader_that_is_withdrawn_before_its_task_starts(jit, monkeypatch):
    def start(programs, group, runner):
        monkeypatch.undo()
        real(programs, group, runner)
        group.withdraw(*group)

    real, (send, receive) = NewPrograms.start, trio.open_memory_channel(2)
    monkeypatch.setattr(NewPrograms, "start", start)
    await trio.testing.wait_all_tasks_blocked()  # so that the dispatcher gets both at once
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(jit.send, messages.Compile(constant(7)), send)
    with trio.fail_after(PATIENCE):
        _, twin = [await receive.receive() for _ in range(2)]
    assert twin.unwrap()["f"]() == 7


@pytest.mark.long
async def test_ten_thousand_tasks_get_back_pressure():
    count = 700 if EMULATED else 10_000
    async with jitactors.open_jit() as jit:
        modules, deepest = {}, 0
        await jit.compile(constant(-1))

        async def compile_one(number):
            modules[number] = await jit.compile(constant(number), opt=0)

        before = len(mappings())
        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(compile_one, number)
            while len(modules) < count:
                deepest = max(deepest, (await jit.statistics()).queue_depth)
                await trio.sleep(0.01)
        assert 0 < deepest <= 512
        assert all(module["f"]() == number for number, module in modules.items())
        assert len(mappings()) - before < 100


async def test_send_waits_for_room():
    async with jitactors.open_jit(compilers=1, compile_timeout=3600) as jit:
        send, _receive = trio.open_memory_channel(0)
        sent = 0

        async def flood():
            nonlocal sent
            while True:
                await jit.send(messages.Compile(f"{HANG}; {sent:04}"), reply_to=send)
                sent += 1

        async with trio.open_nursery() as nursery:
            nursery.start_soon(flood)
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        assert sent == 512


class StepCounter(trio.abc.Instrument):
    def __init__(self, name):
        self.name, self.steps = name, 0

    def before_task_step(self, task):
        self.steps += self.name in task.name


async def test_large_loads_and_mass_frees_yield_to_the_event_loop(jit):
    table = ", ".join(["ptr @f"] * 20_000)
    large = await jit.build(f"{constant(1)}@table = global [20000 x ptr] [{table}]", opt=0)
    small = await jit.build(constant(1))
    modules = [await jit.load(small) for _ in range(1000)]
    trio.lowlevel.add_instrument(loading := StepCounter("NewPrograms"))
    await jit.load(large)
    trio.lowlevel.add_instrument(freeing := StepCounter("Allocator"))
    modules.clear()
    await jit.wait_idle()
    assert loading.steps >= 20
    assert freeing.steps >= 10


async def test_freeing_many_modules_yields_and_is_all_or_nothing(jit):
    artifact = await jit.build(constant(1))
    modules = [await jit.load(artifact) for _ in range(600)]
    trio.lowlevel.add_instrument(unloading := StepCounter("_free_code"))
    for steps in itertools.count():
        if not await CancelAtStep(steps).run(lambda: jit.free_generated_code(modules)):
            break
        assert {each.opt for each in modules} == {2}
    assert {each.opt for each in modules} == {None}
    assert unloading.steps >= 5


async def test_a_cancelled_request_holds_nothing(jit):
    library, module = await jit.compile(constant(1, "g")), await jit.compile(constant(1, "g"))
    with trio.move_on_after(0.05):
        await jit.compile(HANG, imports={"g": library["g"]})
    assert await jit.free_generated_code([library]) == [library]
    with trio.move_on_after(0.05):
        await jit.replace(module, HANG + constant(2, "g"))
    module.close()
    assert await code_bytes(jit) == 0


@native_only
async def test_making_glue_for_many_signatures_can_be_cancelled():
    kinds = itertools.product(["i9", "i17", "i33", "i63", "float", "double"], repeat=4)
    source = "".join(
        f"define void @f{n}({', '.join(k)}) {{ ret void }}\n" for n, k in enumerate(kinds)
    )
    async with jitactors.open_jit(compilers=1) as jit:
        artifact = await jit.build(source, opt=0)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(jit.load, artifact)
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        assert (await jit.statistics()).restarts == 1
        assert (await jit.compile(ADD))["add"](1, 2) == 3
