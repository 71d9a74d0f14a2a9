"""What a language or a query engine needs: namespaces, inlined helpers and many signatures."""

import itertools
import statistics
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

import trio

import jitactors

from . import probes, sources
from .calls import race
from .stock import Figures


async def _take_turns(steps: dict[str, Callable[[int], Awaitable[Any]]], count: int) -> Figures:
    """Each one's median time. A step is given a number that makes its source new."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for number, (name, step) in zip(range(count), itertools.cycle(steps.items())):
        start = time.perf_counter()
        await step(number)
        times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


async def _in_parallel(step: Callable[[int], Awaitable[Any]], numbers: range) -> None:
    remaining = iter(numbers)

    async def work() -> None:
        for number in remaining:
            await step(number)

    async with trio.open_nursery() as nursery:
        for _ in range(64):
            nursery.start_soon(work)


def _definer(jit: jitactors.Jit, space: jitactors.Namespace, name: str) -> Any:
    async def define(number: int) -> None:
        await jit.compile(sources.tiny(number, name.format(number)), namespace=space, opt=0)
        assert space[name.format(number)](1, 1) == 2 * number

    return define


async def definitions(members: int) -> Figures:
    """Define and call one function. It is the same name each time, so the size stays the same."""
    async with jitactors.open_jit(compilers=2) as jit:
        empty, full = await jit.namespace(), await jit.namespace()
        await _in_parallel(_definer(jit, full, "f{}"), range(members))
        steps = {"empty": _definer(jit, empty, "f"), "full": _definer(jit, full, "f")}
        return await _take_turns(steps, 1000)


async def member_calls() -> Figures:
    caller, callee = sources.calling_loop(["add"]), sources.ADD
    async with jitactors.open_jit(compilers=2) as jit:
        space = await jit.namespace()
        for source in (caller, callee):
            await jit.compile(source, namespace=space)
        together = await jit.compile([caller, callee.replace(") {", ") noinline {")])
    return race({"member": space["f"], "ordinary": together["f"]}, (10_000, 0))


async def redefinitions(count: int) -> Figures:
    """While two threads call through another member. Growth is that after the first fifth."""
    wrong, done = [], threading.Event()

    def call() -> None:
        while not done.is_set():
            number = caller.nogil(1, 1)  # the definition's own
            if not 0 <= number < count:
                wrong.append(number)
            caller.nogil(100_000, 1)

    async def redefine(number: int) -> None:
        await jit.compile(sources.tiny(number, "g"), namespace=space, opt=0)

    async with jitactors.open_jit(compilers=2) as jit, trio.open_nursery() as nursery:
        await jit.compile(sources.calling_loop(["g"]), namespace=(space := await jit.namespace()))
        await redefine(0)
        caller = space["f"]
        for _ in range(2):
            nursery.start_soon(trio.to_thread.run_sync, call)
        await _in_parallel(redefine, range(count // 5))
        before = probes.settled_resident_bytes()
        await _in_parallel(redefine, range(count // 5, count))
        growth = (probes.settled_resident_bytes() - before) / (count * 0.8)
        done.set()
    return {"bytes": growth, "wrong": len(wrong)}


async def inlining() -> Figures:
    names = ["helper1", "helper7", "helper20"]
    query = sources.calling_loop(names)

    def compiler(**options: Any) -> Any:
        return lambda number: jit.compile(f"{query}; {number}", **options)

    async with jitactors.open_jit(compilers=2) as jit:
        small, large = [await jit.compile(sources.helpers(count)) for count in (30, 3000)]
        steps = {
            "small": compiler(inline_from=[small]),
            "large": compiler(inline_from=[large]),
            "imports": compiler(imports={name: large[name] for name in names}),
        }
        figures = await _take_turns(steps, 300)
        contenders = {
            "inlined": (await steps["large"](0))["f"],
            "together": (await jit.compile([query, sources.helpers(30)]))["f"],
        }
    assert len({function(100, 1) for function in contenders.values()}) == 1
    return figures | race(contenders, (10_000, 1))


async def signatures(count: int) -> Figures:
    """What each distinct one costs the first time, and what stays once its module has gone."""
    kinds = itertools.product(["i8", "i16", "i32", "i64", "float", "double", "i1"], repeat=5)
    texts = [
        f"define void @f({', '.join(e)}) {{ ret void }}" for e in itertools.islice(kinds, count)
    ]
    async with jitactors.open_jit(compilers=2) as jit:
        for text in texts[:2000]:  # until the bounded caches are full
            (await jit.compile(text, opt=0))["f"](1, 1, 1, 1, 1)
        before, start = probes.settled_resident_bytes(), time.perf_counter()
        for text in texts[2000:]:
            (await jit.compile(text, opt=0))["f"](1, 1, 1, 1, 1)
        seconds, growth = time.perf_counter() - start, probes.settled_resident_bytes() - before
    return {"seconds": seconds / (count - 2000), "bytes": growth / (count - 2000)}
