"""Real programs, from unoptimised bitcode: our side and stock llvmlite's."""

import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import trio

import jitactors
import programs

from .stock import Figures

# The scale of one unit of work, which takes optimised code some tens of milliseconds.
SCALES = {"lua": 20, "sqlite": 6, "jsoncpp": 16}
WARM_UP = 4.0  # seconds of work for each workload, before the wait for what is hot by then


def _stock(name: str, opt: int) -> tuple[Any, float]:
    from .peers import Lljit

    program, engine = getattr(programs, name)(), Lljit()
    engine.open(program.libraries)
    start = time.perf_counter()
    run = engine.compile(program.bitcode.read_bytes(), opt, "run")
    return run, time.perf_counter() - start


async def _ours(jit: jitactors.Jit, name: str, opt: Any) -> tuple[jitactors.Module, float]:
    program = getattr(programs, name)()
    start = time.perf_counter()
    module = await jit.compile(program.bitcode, opt=opt, libraries=program.libraries)
    return module, time.perf_counter() - start


def stock_compile(name: str, opt: int) -> Figures:
    return {"seconds": _stock(name, opt)[1]}


async def our_compile(name: str, opt: Any) -> Figures:
    """With the longest that the event loop stood still meanwhile."""
    stalls = []

    async def tick() -> None:
        while True:
            start = time.thread_time()
            await trio.sleep(0.001)
            stalls.append(time.thread_time() - start)

    async with jitactors.open_jit(compilers=2) as jit, trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        _, seconds = await _ours(jit, name, opt)
        nursery.cancel_scope.cancel()
    return {"seconds": seconds, "stall": max(stalls)}


def _children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


async def _tiered(name: str) -> tuple[Any, Figures]:
    """Work from the request on. The figures include when each unit of the first workload ended."""
    before, figures = _children_cpu(), {}
    async with jitactors.open_jit(compilers=2) as jit:
        start = time.perf_counter()
        run = (await _ours(jit, name, "tiered"))[0]["run"]
        for workload in (0, 1):
            end = time.perf_counter() + WARM_UP * (2 - workload)
            while time.perf_counter() < end:
                await run.in_thread(workload, SCALES[name])
                if workload == 0:
                    figures[f"unit {len(figures)}"] = time.perf_counter() - start
            await jit.wait_idle()
        figures["promoted"] = (await jit.statistics()).promoted_functions
    return run, {**figures, "tiered cpu": _children_cpu() - before}


def _race(contenders: dict[str, Callable[[int, int], int]], scale: int) -> Figures:
    """Each one's median time for a unit of each workload. They take turns."""
    figures = {}
    for workload in (0, 1):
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
    contenders, figures = {"stock0": _stock(name, 0)[0]}, {}
    contenders["stock2"], figures["stock2 seconds"] = _stock(name, 2)
    async with jitactors.open_jit(compilers=2) as jit:
        module, figures["ours2 seconds"] = await _ours(jit, name, 2)
        contenders["ours2"] = module["run"]
    contenders["tiered"], tiering = await _tiered(name)
    return figures | tiering | _race(contenders, SCALES[name])


def partitions(name: str) -> Figures:
    """The time of each step of an O2 build, by itself, for the projection to more workers."""
    from jitactors._protocol.orders import CompileUnit, Piece
    from jitactors._worker import large
    from jitactors._worker.llvm import Context
    from jitactors._worker.prepare import Prepared

    figures: Figures = {}

    def timed(step: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        figures[step] = time.perf_counter() - start
        return result

    context, unit = (
        Context("host"),
        CompileUnit((getattr(programs, name)().bitcode.read_bytes(),), 2),
    )
    split = timed("split", lambda: large.split(Prepared(context, unit), may_be_direct=False))
    objects = [
        timed(f"piece {n}", large.emit, context, Piece(*e)) for n, e in enumerate(split.pieces)
    ]
    timed("link", large.link, context, split.link, objects)
    return figures
