"""What one tenant's load does to another's requests, and what fairness costs."""

import itertools
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

import trio

import jitactors

from . import sources
from .stock import Figures

_numbers = itertools.count()


def _rule() -> jitactors.Formula:
    n = next(_numbers)
    return jitactors.formula(" + ".join(f"(x*{n + k} if y > {k} else z/{k + 2})" for k in range(8)))


async def _tiny_compiles(jit: jitactors.Jit, count: int = 300) -> list[float]:
    times = []
    for _ in range(count):
        await trio.sleep(0.005)
        start = time.perf_counter()
        await jit.compile(sources.tiny(next(_numbers)))
        times.append(time.perf_counter() - start)
    return sorted(times)


async def _again_and_again(request: Callable[[], Awaitable[Any]]) -> None:
    while True:
        await request()


async def quiet(compilers: int) -> Figures:
    """A tiny compile's median alone, and its 99th percentile beside another tenant's load."""

    def long_build() -> Awaitable[Any]:
        """One function, which cannot be shared out, and takes LLVM some ten seconds."""
        lines = [f"%v{n + 1} = sdiv i512 %v{n}, %x" for n in range(230)]
        head = f"define i512 @f{next(_numbers)}(i512 %v0, i512 %x)"
        return loud.build(f"{head} {{ {' '.join(lines)} ret i512 %v230 }}")

    async with jitactors.open_jit(compilers=compilers, compile_timeout=600) as jit:
        loud, calm, rules = jit.tenant("loud"), jit.tenant("quiet"), [_rule() for _ in range(9000)]
        await loud.compile(_rule())
        figures = {"alone": statistics.median(await _tiny_compiles(calm))}
        flood = itertools.cycle(rules)
        loads = {
            "flood": (3000, lambda: loud.compile(next(flood))),
            "builds": (compilers, long_build),
        }
        for name, (count, request) in loads.items():
            async with trio.open_nursery() as nursery:
                for _ in range(count):
                    nursery.start_soon(_again_and_again, request)
                    await trio.sleep(0.05 * (name == "builds"))
                await trio.sleep(0.2)
                figures[name] = (await _tiny_compiles(calm))[-3]
                nursery.cancel_scope.cancel()
            await jit.wait_idle()
    return figures


async def shares() -> Figures:
    """The heavier tenant's sources are of another kind, whose cost is guessed differently."""
    async with jitactors.open_jit(compilers=2) as jit, trio.open_nursery() as nursery:
        light, heavy = jit.tenant("light"), jit.tenant("heavy", weight=3)
        for _ in range(200):
            nursery.start_soon(
                _again_and_again, lambda: light.compile(sources.kernel(next(_numbers)))
            )
            nursery.start_soon(
                _again_and_again, lambda: heavy.compile(sources.query(next(_numbers)))
            )
        await trio.sleep(1)
        before = [(await each.statistics()).compile_seconds for each in (light, heavy)]
        await trio.sleep(5)
        after = [(await each.statistics()).compile_seconds for each in (light, heavy)]
        nursery.cancel_scope.cancel()
    return {"ratio": (after[1] - before[1]) / (after[0] - before[0])}


async def throughput(count: int) -> Figures:
    """With this many tenants, or with none."""

    async def work() -> None:
        for number, text in texts:
            kept.append(await tenants[number % len(tenants)].compile(text, opt=0))

    async with jitactors.open_jit(compilers=2) as jit:
        tenants, kept = [jit.tenant(str(n)) for n in range(count)] or [jit], []
        await jit.compile(sources.tiny(-1))
        texts = enumerate([sources.tiny(n) for n in range(10_000)])
        start = time.perf_counter()
        async with trio.open_nursery() as nursery:
            for _ in range(256):
                nursery.start_soon(work)
        return {"rate": len(kept) / (time.perf_counter() - start)}


def first_calls() -> Figures:
    """On a blocking Jit: to compile a member and call it, or to let the call have it compiled."""

    def source(name: str) -> str:
        return sources.tiny(next(_numbers), name)

    times: dict[str, list[float]] = {"compile": [], "on_missing": []}
    with jitactors.blocking.open_jit(compilers=2) as jit:
        space = jit.namespace(on_missing=source)
        for number, how in zip(range(1000), itertools.cycle(times)):
            caller = jit.compile(sources.calling_loop([f"g{number}"]), imports=space)["f"]
            start = time.perf_counter()
            if how == "compile":
                jit.compile(source(f"g{number}"), namespace=space)
            caller(1, 0)
            times[how].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}
