"""Cheap requests pass expensive ones, none starves, and the wait can be seen."""

import itertools

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

import jitactors
from jitactors import messages
from jitactors._actors import messages as m
from jitactors._actors.dispatcher.backlog import Backlog
from jitactors._protocol.tenants import THE_JIT, Account, Tenant

from .. import large
from ..support import HANG, constant, eventually


def work(cost, tenant=THE_JIT):
    return m.Work(object(), 0, (), m.FOREGROUND, cost, tenant, None, False, False)


@given(st.lists(st.sampled_from([10, 3000, 10**5, 10**7, 10**10]), min_size=1, max_size=30))
def test_jobs_of_one_cost_keep_their_order_and_all_are_taken(costs):
    backlog, jobs = Backlog(1), list(map(work, costs))
    for job in jobs:
        backlog.add(job)
    taken = [backlog.take(0).jobs[0] for _ in jobs]
    assert sorted(taken, key=lambda job: job.cost) == sorted(jobs, key=lambda job: job.cost)
    assert not backlog


@pytest.mark.parametrize("cost", [10**5, 10**7, 10**10])
def test_a_flood_of_cheap_jobs_starves_no_expensive_one(cost):
    backlog = Backlog(1)
    backlog.add(expensive := work(cost))
    for passed in itertools.count():
        backlog.add(work(100))
        backlog.add(work(100))
        if backlog.take(0).jobs == [expensive]:
            break
        assert passed < 5000
    assert passed > 10


def test_tenants_share_by_weight_and_by_the_time_that_they_really_take():
    light, heavy, late = Tenant(Account("a")), Tenant(Account("b"), 3), Tenant(Account("c"))
    backlog, had = Backlog(1), dict.fromkeys([light, heavy], 0)
    for tenant in [light, heavy] * 1000:
        backlog.add(work(100, tenant))
    for _ in range(1000):
        [job] = backlog.take(0).jobs
        backlog.shares.charge(job.tenant, seconds := 5 if job.tenant is light else 1)
        had[job.tenant] += seconds
    assert had[heavy] / had[light] == pytest.approx(3, 0.02)
    for _ in range(100):
        backlog.add(work(100, late))
    turns = []
    for _ in range(30):  # it has saved no credit while it was idle
        turns.append(backlog.take(0).jobs[0].tenant)
        backlog.shares.charge(turns[-1], 1)
    assert late in turns[:3] and turns.count(late) < 10


async def test_a_cheap_request_waits_for_one_running_order():
    send, receive = trio.open_memory_channel(10)
    async with jitactors.open_jit(compilers=1) as jit:
        await jit.compile(constant(0))
        for number in range(4):
            await jit.send(messages.Compile(large.split(constant(number)), name="large"), send)
        await jit.send(messages.Compile(constant(5), name="cheap"), send)
        assert (await receive.receive()).request.name == "cheap"
        assert [(await receive.receive()).unwrap()["f"]() for _ in range(4)] == [0, 1, 2, 3]


async def test_a_cheap_swap_does_not_pass_an_expensive_one_of_its_module(jit):
    send, receive = trio.open_memory_channel(2)
    module = await jit.compile(constant(0) + large.padding(8, 8))
    await jit.send(messages.Replace(module, large.split(constant(1))), send)
    await jit.send(messages.Replace(module, constant(2) + large.padding(8, 8)), send)
    for _ in range(2):
        (await receive.receive()).unwrap()
    assert module["f"]() == 2


def logged(caplog):
    return [each for each in caplog.records if hasattr(each, "wait_seconds")]


async def test_the_wait_is_counted_and_logged(caplog):
    async def one_waits():
        return (await jit.statistics()).queue_depth == 1

    caplog.set_level("DEBUG", "jitactors")
    send, receive = trio.open_memory_channel(2)
    async with jitactors.open_jit(compilers=1, compile_timeout=0.3) as jit:
        assert (await jit.statistics()).queue_seconds == 0
        await jit.send(messages.Compile(HANG + " " * 30_000, name="slow"), send)
        await trio.testing.wait_all_tasks_blocked()
        await jit.send(messages.Compile(constant(1, "quick") + " " * 20_000), send)
        await eventually(one_waits)
        for _ in range(2):
            await receive.receive()
        seconds = (await jit.statistics()).queue_seconds
    slow, quick = logged(caplog)
    assert (slow.module_name, slow.error, quick.module_name) == ("slow", "CompileTimeout", "quick")
    assert slow.build_seconds >= 0.3 and quick.wait_seconds > slow.wait_seconds
    assert seconds == pytest.approx(slow.wait_seconds + quick.wait_seconds)


async def test_each_request_logs_its_route(caplog, tmp_path):
    caplog.set_level("DEBUG", "jitactors")
    async with jitactors.open_jit(compilers=1, cache_dir=tmp_path) as jit:
        module = await jit.compile(constant(1), name="one")
        await jit.load(await jit.build(constant(1), name="two"))
        await jit.replace(module, large.split(constant(2)))
        await jit.reoptimize(module, 0)
    assert [(each.request, each.module_name, each.route) for each in logged(caplog)] == [
        ("Compile", "one", "whole"),
        ("Build", "two", "cache"),
        ("Load", "two", "artifact"),
        ("Replace", "one", "partitioned"),
        ("Reoptimize", "one", "partitioned"),
    ]
