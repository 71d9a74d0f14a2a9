"""jitactors' side of each compile measurement, with two compilers. Each runs in a fresh process."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterable
from typing import Any

import trio

import jitactors

from . import probes, sources
from .stock import Figures

TASKS = 256


async def compile_all(
    jit: jitactors.Jit, texts: Iterable[str], opt: Any, tasks: int = TASKS
) -> list[jitactors.Function]:
    remaining, functions = iter(texts), []

    async def work() -> None:
        for text in remaining:
            function = (await jit.compile(text, opt=opt))["f"]
            assert function(0, 0) == 0
            functions.append(function)

    async with trio.open_nursery() as nursery:
        for _ in range(tasks):
            nursery.start_soon(work)
    return functions


async def throughput(kind: str, opt: int, count: int) -> Figures:
    make = sources.MAKERS[kind]
    async with jitactors.open_jit(compilers=2) as jit:
        await compile_all(jit, map(make, range(-20, 0)), opt)
        texts = [make(number) for number in range(count)]
        start, cpu = time.perf_counter(), time.process_time()
        functions = await compile_all(jit, texts, opt)
        elapsed, cpu = time.perf_counter() - start, time.process_time() - cpu
    return {"rate": len(functions) / elapsed, "cpu": cpu / count}


async def _median_latency(
    jit: jitactors.Jit, kind: str, opt: Any, count: int, rest: bool = False
) -> float:
    times, kept = [], []
    for text in map(sources.MAKERS[kind], range(count)):
        start = time.perf_counter()
        kept.append((await jit.compile(text, opt=opt))["f"])
        kept[-1](0, 0)
        times.append(time.perf_counter() - start)
        if rest:
            await jit.wait_idle()
    return sorted(times)[count // 2]


async def latency(kind: str, opt: Any, count: int, rest: bool = False) -> Figures:
    """With `rest`, each source waits for the tier-up of the last, and so meets cold caches."""
    async with jitactors.open_jit(compilers=2) as jit:
        return {"seconds": await _median_latency(jit, kind, opt, count, rest)}


async def new_signatures() -> Figures:
    """Each signature is compiled twice, with different bodies."""
    times: dict[str, list[float]] = {"new": [], "known": []}
    async with jitactors.open_jit(compilers=2) as jit:
        for kinds in itertools.product(["i8", "i16", "i32", "i64", "float", "double"], repeat=3):
            for number, each in enumerate(times.values()):
                start = time.perf_counter()
                text = f"define i64 @f({', '.join(kinds)}) {{ ret i64 {number} }}"
                assert (await jit.compile(text, opt=0))["f"](1, 1, 1) == number
                each.append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


async def cache(count: int) -> Figures:
    async with jitactors.open_jit(compilers=2) as jit:
        figures = {"compile": await _median_latency(jit, "kernel", 2, count)}
    with tempfile.TemporaryDirectory() as folder:
        for _ in ("to fill it", "to read it"):
            async with jitactors.open_jit(compilers=2, cache_dir=folder) as jit:
                figures["load"] = await _median_latency(jit, "kernel", 2, count)
                hits = (await jit.statistics()).cache_hits
    assert hits == count
    return figures


async def memory(count: int) -> Figures:
    async with jitactors.open_jit(compilers=2) as jit:
        kept = await compile_all(jit, map(sources.tiny, range(-1000, 0)), 0)
        before, mappings = probes.settled_resident_bytes(), probes.mapping_count()
        start = time.perf_counter()
        kept += await compile_all(jit, map(sources.tiny, range(count)), 0)
        figures = {
            "seconds": (time.perf_counter() - start) / count,
            "bytes": (probes.settled_resident_bytes() - before) / count,
            "mappings": probes.mapping_count() - mappings,
        }
        start = time.perf_counter()
        kept.clear()
        assert (await jit.statistics()).code_bytes == 0
        return {**figures, "free": (time.perf_counter() - start) / count}


async def large_module(count: int) -> Figures:
    text = "".join(sources.tiny(number, f"f{number}") for number in range(count))
    async with jitactors.open_jit(compilers=2) as jit:
        await jit.compile(sources.tiny(0))
        start = time.perf_counter()
        module = await jit.compile(text)
        seconds = time.perf_counter() - start
        assert module[f"f{count - 1}"](1, 1) == 2 * (count - 1)
        return {"seconds": seconds / count, "bytes": (await jit.statistics()).code_bytes / count}


async def lateness(kind: str, opt: int, count: int) -> Figures:
    """How late a task that sleeps for a millisecond at a time wakes, at the 99th percentile."""
    delays = []

    async def tick() -> None:
        while True:
            await trio.sleep_until(due := trio.current_time() + 0.001)
            delays.append(trio.current_time() - due)

    async with jitactors.open_jit(compilers=2) as jit, trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        await compile_all(jit, map(sources.MAKERS[kind], range(count)), opt)
        nursery.cancel_scope.cancel()
    return {"seconds": sorted(delays)[len(delays) * 99 // 100]}


async def cancellation() -> Figures:
    """From cancelling a compile that hangs to the next result from the same compiler."""
    async with jitactors.open_jit(compilers=1) as jit:
        await jit.compile(sources.tiny(0))
        with trio.move_on_after(0.3):
            await jit.compile(sources.HANG)
        start = time.perf_counter()
        await jit.compile(sources.tiny(1))
        return {"seconds": time.perf_counter() - start}


async def import_chain(depth: int) -> Figures:
    """The application's time to load each module of a chain, to swap its root, and to drop it."""
    async with jitactors.open_jit(compilers=2) as jit:
        artifact = await jit.build(sources.IMPORTER)
        module = root = await jit.compile(sources.tiny(0))
        start = time.process_time()
        for _ in range(depth):
            module = await jit.load(artifact, imports={"g": module["f"]})
        await jit.replace(root, sources.tiny(1))
        del module, root
        assert (await jit.statistics()).code_bytes == 0
        return {"seconds": (time.process_time() - start) / depth}


async def large_source(kind: str, count: int) -> Figures:
    """The workers' time for each row of a constant table, or for each of a list of sources."""
    listed = [sources.tiny(number, f"f{number}") for number in range(count)]
    async with jitactors.open_jit(compilers=2) as jit:
        await jit.compile(sources.tiny(0), opt=0)
        before = (await jit.statistics()).compile_seconds
        await jit.compile(listed if kind == "list" else sources.table(count), opt=0)
        return {"seconds": ((await jit.statistics()).compile_seconds - before) / count}
