"""Real programs, from unoptimised bitcode: our side and stock llvmlite's."""

import contextlib
import statistics
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import trio

import jitactors

from . import probes, real_programs, sources
from .stock import Figures, build_program

# The scale of one unit of work, which takes optimised code some tens of milliseconds.
SCALES = {"lua": 20, "sqlite": 6, "jsoncpp": 16}


async def compiled(jit: jitactors.Jit, name: str, opt: Any) -> tuple[jitactors.Module, float]:
    program = getattr(real_programs, name)()
    start = time.perf_counter()
    module = await jit.compile(program.bitcode, opt=opt, libraries=program.libraries)
    return module, time.perf_counter() - start


@contextlib.asynccontextmanager
async def _timing_stalls() -> AsyncIterator[list[float]]:
    """The CPU time that the event loop spends between the turns of a task that is always due."""
    stalls: list[float] = []

    async def tick() -> None:
        while True:
            start = time.thread_time()
            await trio.sleep(0.001)
            stalls.append(time.thread_time() - start)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        yield stalls
        nursery.cancel_scope.cancel()


async def our_compile(name: str, opt: Any) -> Figures:
    async with jitactors.open_jit(compilers=2) as jit:
        return {"seconds": (await compiled(jit, name, opt))[1]}


async def copies(name: str, count: int) -> Figures:
    """An O0 build of so many copies of a program in one source, and the largest worker's memory."""
    from .peers import multiplied

    source = multiplied(getattr(real_programs, name)().bitcode.read_bytes(), count)
    async with jitactors.open_jit(compilers=2) as jit:
        idle = (await jit.statistics()).compilers[0].pid
        before = probes.peak_bytes(idle)
        async with _timing_stalls() as stalls:
            start = time.perf_counter()
            await jit.compile(source, opt=0)
            seconds = time.perf_counter() - start
            peak = max(probes.peak_bytes(e.pid) for e in (await jit.statistics()).compilers)
    return {"seconds": seconds, "stall": max(stalls), "bytes": peak - before}


def race(
    contenders: dict[str, Callable[[int, int], int]],
    scale: int,
    workloads: tuple[int, ...] = (0, 1),
) -> Figures:
    """Each one's median time for a unit of each workload. They take turns."""
    figures = {}
    for workload in workloads:
        turns: dict[str, list[float]] = {name: [] for name in contenders}
        results = set()
        for _ in range(31):
            for name, run in contenders.items():
                start = time.perf_counter()
                results.add(run(workload, scale))
                turns[name].append(time.perf_counter() - start)
        assert len(results) == 1, results
        figures |= {f"run {name} {workload}": statistics.median(e) for name, e in turns.items()}
    return figures


async def optimised(name: str) -> Figures:
    contenders, figures = {}, {}
    contenders["stock2"], figures["stock2 seconds"] = build_program(name, 2)
    async with jitactors.open_jit(compilers=2) as jit:
        module, figures["ours2 seconds"] = await compiled(jit, name, 2)
    return figures | race({**contenders, "ours2": module["run"]}, SCALES[name])


def partitions(name: str) -> Figures:
    """The time of each step of an O2 build, by itself, for the projection to more workers."""
    from jitactors._protocol.image import PARTITIONED
    from jitactors._protocol.orders import CompileUnit
    from jitactors._worker import passes
    from jitactors._worker.llvm.binding import Context
    from jitactors._worker.passes.source import Source
    from jitactors._worker.routes import partitioned

    figures: Figures = {}

    def timed(step: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        figures[step] = time.perf_counter() - start
        return result

    context = Context()
    unit = CompileUnit((getattr(real_programs, name)().bitcode.read_bytes(),), 2)
    split = timed(
        "split", lambda: partitioned.split(passes.run(Source(context, unit, [PARTITIONED])))
    )
    objects = []
    for n, piece in enumerate(split.pieces or ()):
        made = timed(f"piece {n}", partitioned.emit, context, piece)
        slices = enumerate(made) if isinstance(made, list) else ()
        cut = [timed(f"slice {n} {k}", partitioned.emit, context, e) for k, e in slices]
        objects += cut or [made]
    timed("link", partitioned.link, context, split.link_inputs, objects)
    return figures


async def on_a_cluster(name: str) -> Figures:
    """An O2 build on a Dask cluster of two on this machine, which has built something before."""
    from distributed import Client, LocalCluster

    on_loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": on_loopback}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        async with jitactors.open_jit(compilers=2, executor=client.get_executor()) as jit:
            await jit.compile(sources.LARGE)
            before = await jit.statistics()
            seconds = (await compiled(jit, name, 2))[1]
            after = await jit.statistics()
    assert after.remote_builds > before.remote_builds
    return {"seconds": seconds, "local": after.compile_seconds - before.compile_seconds}
