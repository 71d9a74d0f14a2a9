"""Tenants: their limits and figures, and what one cannot do to another."""

import asyncio
import gc
import weakref

import psutil
import pytest
import trio
import trio.testing

import jitactors
from jitactors import messages

from .. import large
from ..support import HANG, PATIENCE, constant, eventually

BIG = "@table = global [100000 x i8] zeroinitializer\n"


async def test_a_tenant_has_figures_of_its_own(jit):
    one, other = jit.tenant("one"), jit.tenant("other")
    module, own = await one.compile(BIG + constant(1), opt="tiered"), await jit.compile(constant(2))
    with pytest.raises(jitactors.CompileError):
        await other.ask(messages.Compile("nonsense"))
    first, second, whole = [await each.statistics() for each in (one, other, jit)]
    assert (first.modules, first.compiles, first.failed_requests) == (1, 1, 0)
    assert (second.modules, second.code_bytes, second.failed_requests) == (0, 0, 1)
    assert first.code_bytes == module.code_bytes == whole.code_bytes - own.code_bytes > 100_000
    assert module["f"]() == 1
    await jit.wait_idle()
    later = await jit.tenant("one").statistics()  # its background build is its own too
    assert (later.compiles, later.code_bytes) == (2, module.code_bytes)
    assert first.compile_seconds < later.compile_seconds < (await jit.statistics()).compile_seconds
    await other.replace(module, constant(3))
    assert 0 < (await one.statistics()).code_bytes == module.code_bytes < 10_000
    await other.free_generated_code([module])
    assert (await one.statistics()).code_bytes == module.code_bytes == 0


async def test_the_memory_limit_covers_every_way_to_load(jit):
    small = jit.tenant("small", memory_limit=150_000)
    kept, space = await small.compile(BIG + constant(1)), await jit.namespace()
    tiny, artifact = await small.compile(constant(1)), await jit.build(BIG + constant(2))
    for request in (
        messages.Compile(BIG + constant(2)),
        messages.Compile(BIG + constant(2), namespace=space),
        messages.Load(artifact),
        messages.Replace(tiny, BIG + constant(2)),
    ):
        with pytest.raises(jitactors.MemoryLimitError, match="tenant 'small' has 1"):
            await small.ask(request)
    assert (await jit.load(artifact))["f"]() == 2
    kept.close()
    assert (await small.load(artifact))["f"]() == 2


async def test_the_time_limit_is_the_tenants_own():
    async with jitactors.open_jit(compilers=1, compile_timeout=3600) as jit:
        hasty = jit.tenant("hasty", compile_timeout=0.2)
        module = await jit.compile(constant(1))
        for request in messages.Compile(HANG), messages.Replace(module, HANG + constant(2, "g")):
            with pytest.raises(jitactors.CompileTimeout, match=r"0\.2 s"):
                await hasty.ask(request)
        assert ((await hasty.statistics()).restarts, module["f"]()) == (2, 1)


async def test_a_quiet_tenant_passes_a_flood():
    async def compile_one(number):
        await jit.tenant("loud").compile(constant(number))
        done.append(number)

    done = []
    async with jitactors.open_jit(compilers=1) as jit, trio.open_nursery() as nursery:
        await jit.compile(constant(-1))
        for number in range(3000):
            nursery.start_soon(compile_one, number)
        await eventually(lambda: done)
        assert (await jit.statistics()).queue_depth > 400
        before = len(done)
        await jit.tenant("quiet").compile(constant(-2))
        assert len(done) - before < 300
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("name", ["loud", "quiet"])
async def test_cheap_requests_do_not_wait_for_a_long_order(name):
    async def one_runs():
        return (await loud.statistics()).running == 1

    async with (
        jitactors.open_jit(compilers=1, compile_timeout=3600) as jit,
        trio.open_nursery() as nursery,
    ):
        loud, quiet = jit.tenant("loud"), jit.tenant(name)
        for number in range(2):  # the second is too slow for the spare worker, and goes back
            nursery.start_soon(loud.compile, HANG + constant(number, "g"))
        await eventually(one_runs)
        with trio.fail_after(PATIENCE):
            module = await quiet.compile(
                f"define i{len(name)} @f(i17 %new) {{ ret i{len(name)} 1 }}"
            )
            await quiet.replace(
                module, f"define i{len(name)} @f(i17 %new) {{ ret i{len(name)} 2 }}"
            )
            assert module["f"](0) == 2
            assert "ret" in (await quiet.inspect(module)).ir
            assert (await quiet.load(await quiet.build(constant(3))))["f"]() == 3
        assert (await jit.tenant("idle").statistics()).running == 0
        nursery.cancel_scope.cancel()


async def test_a_swap_that_is_too_slow_for_the_spare_worker_waits_for_another():
    async def waits():
        return (await quiet.statistics()).compile_seconds >= 0.5

    async with jitactors.open_jit(compilers=1, compile_timeout=3600) as jit:
        quiet, (send, receive) = jit.tenant("quiet", compile_timeout=1), trio.open_memory_channel(1)
        module = await quiet.compile(constant(1))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(jit.compile, HANG)
            await trio.testing.wait_all_tasks_blocked()
            await quiet.send(messages.Replace(module, HANG + constant(2, "g")), send)
            await eventually(waits)
            assert not send.statistics().current_buffer_used
            nursery.cancel_scope.cancel()
        with pytest.raises(jitactors.CompileTimeout, match="which is 1 s"):
            (await receive.receive()).unwrap()


async def test_a_large_source_at_o0_is_not_for_the_spare_worker():
    async def waits():
        return (await quiet.statistics()).queue_depth == 1

    async with jitactors.open_jit(compilers=1, compile_timeout=3600) as jit:
        quiet, (send, receive) = jit.tenant("quiet"), trio.open_memory_channel(1)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(jit.compile, HANG)
            await trio.testing.wait_all_tasks_blocked()
            await quiet.compile(constant(1))  # so the spare has started
            await quiet.send(messages.Compile(constant(2) + " " * 40_000, opt=0), send)
            await eventually(waits)
            assert (await quiet.compile(constant(3)))["f"]() == 3
            nursery.cancel_scope.cancel()
        assert (await receive.receive()).unwrap()["f"]() == 2
        assert (await jit.statistics()).running == 0


async def test_a_flood_or_a_large_build_alone_starts_no_spare_worker():
    before = len(psutil.Process().children())
    async with jitactors.open_jit(compilers=1) as jit:
        await jit.compile(large.split(constant(1)), opt=0)
        async with trio.open_nursery() as nursery:
            for number in range(200):
                nursery.start_soon(jit.compile, constant(number))
        assert len(psutil.Process().children()) == before + 1


async def test_background_builds_take_turns_by_tenant(caplog):
    caplog.set_level("INFO", "jitactors")
    async with jitactors.open_jit(compilers=1) as jit:
        names = ["loud"] * 8 + ["quiet"]
        modules = [await jit.tenant(e).compile(constant(1), opt="tiered", name=e) for e in names]
        for module, calls in zip(modules, [5] * 8 + [1], strict=True):
            assert sum(module["f"]() for _ in range(calls)) == calls
        await jit.wait_idle()
    assert [each.args[0] for each in caplog.records if "now runs" in each.msg].index("quiet") < 2


async def test_a_dropped_tenant_leaves_nothing(jit):
    tenant = jit.tenant("passing", memory_limit=1 << 20)
    account = weakref.ref(tenant._tenant.account)
    gc.disable()
    try:
        module = await tenant.compile(constant(1), opt="tiered")
        await tenant.replace(module, constant(2))
        assert module["f"]() == 2
        await tenant.wait_idle()
        artifact, _ = await tenant.build(constant(3)), await tenant.statistics()
        del tenant, module
        await jit.wait_idle()
        assert (account(), (await jit.load(artifact))["f"]()) == (None, 3)
    finally:
        gc.enable()


def test_the_other_fronts(blocking_jit):
    async def under_asyncio():
        async with jitactors.aio.open_jit(compilers=1) as jit:
            tenant = jit.tenant("a", memory_limit=1000)
            with pytest.raises(jitactors.MemoryLimitError):
                await tenant.compile(BIG)
            return (await tenant.statistics()).failed_requests

    assert asyncio.run(under_asyncio()) == 1
    with blocking_jit.tenant("b") as tenant:
        double = jitactors.native(twice, jit=tenant)
        assert (double(2), tenant.statistics().modules) == (4, 1)
        assert repr(tenant).endswith("tenant 'b'>")
    assert blocking_jit.compile(constant(1))["f"]() == 1


def twice(x):
    return 2 * x


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"name": 1}, TypeError),
        ({"weight": "1"}, TypeError),
        *[({"weight": each}, ValueError) for each in (0, -1, float("nan"), float("inf"))],
        ({"memory_limit": 0}, ValueError),
        ({"compile_timeout": 0}, ValueError),
    ],
)
def test_bad_options(blocking_jit, options, error):
    with pytest.raises(error, match=next(iter(options))):
        blocking_jit.tenant(**{"name": "a", **options})
