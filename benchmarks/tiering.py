"""Tiering against stock llvmlite's fixed levels: one long call, warm code, and a restart."""

import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jitactors

from . import probes
from .real import SCALES, compiled, race
from .stock import Figures, build_program

WARM_UP = 6.0  # seconds of each workload, before the wait for what is hot by then
# The work of one long call takes this share of stock's O2 compile time, when it runs at O2.
USUAL_WORK = 0.8
MULTIPLES = 0.01, 0.1, 1, 10


def _seconds(run: Callable[[int, int], int], scale: int) -> float:
    start = time.perf_counter()
    run(0, scale)
    return time.perf_counter() - start


async def _long_call(name: str, scale: int, **options: Any) -> float:
    """From the request to the result."""
    async with jitactors.open_jit(compilers=2, **options) as jit:
        start = time.perf_counter()
        await (await compiled(jit, name, "tiered"))[0]["run"].in_thread(0, scale)
        return time.perf_counter() - start


async def _warm(name: str, workloads: tuple[int, ...], cache_dir: str) -> tuple[Any, Figures]:
    """Run each workload in short calls."""
    figures: Figures = {}
    async with jitactors.open_jit(compilers=2, cache_dir=cache_dir) as jit:
        idle = probes.cpu_of_children()
        run = (await compiled(jit, name, "tiered"))[0]["run"]
        figures["first call"] = _seconds(run, SCALES[name])
        for workload in workloads:
            end = time.perf_counter() + WARM_UP
            while time.perf_counter() < end:
                await run.in_thread(workload, SCALES[name])
            await jit.wait_idle()
            figures[f"cpu {workload}"] = probes.cpu_of_children() - idle
            figures[f"promoted {workload}"] = (await jit.statistics()).promoted_functions
    return run, figures


async def real_program(name: str, most_work: float) -> Figures:
    """Stock's time for a long call is its compile, and its run time at the rate measured here."""
    stock, figures = {}, {}
    for level in (0, 2):
        stock[f"stock{level}"], figures[f"stock{level} seconds"] = build_program(name, level)
    with tempfile.TemporaryDirectory() as cache_dir:
        tiered, first = await _warm(name, (0, 1), cache_dir)
        figures |= first | race({**stock, "tiered": tiered}, SCALES[name])
        _, again = await _warm(name, (0, 1), cache_dir)
        figures |= {f"again {key}": value for key, value in again.items()}
        probe = 10 * SCALES[name]
        usual = USUAL_WORK * figures["stock2 seconds"] * probe / _seconds(stock["stock2"], probe)
        for multiple in [each for each in MULTIPLES if each <= most_work]:
            scale, rates = max(round(usual * multiple), 1), [_rates(stock, probe)]
            figures[f"long {multiple} tiered"] = await _long_call(name, scale)
            if multiple <= 1:
                figures[f"long {multiple} again"] = await _long_call(
                    name, scale, cache_dir=cache_dir
                )
            rates.append(_rates(stock, probe))
            for key in stock:
                work = scale * statistics.mean(each[key] for each in rates)
                figures[f"long {multiple} {key}"] = figures[f"{key} seconds"] + work
                figures[f"long {multiple} {key} work"] = work
    return figures


def _rates(stock: dict[str, Any], scale: int) -> Figures:
    return {key: _seconds(run, scale) / scale for key, run in stock.items()}


async def loop_nest() -> Figures:
    """One call that takes two seconds at O3. Neither time includes stock's compile."""
    run, _ = build_program("nest", 3)
    scale = round(2 * 50 / _seconds(run, 50))
    return {"tiered": await _long_call("nest", scale), "stock3": _seconds(run, scale)}


async def indirect_calls(name: str) -> Figures:
    async with jitactors.open_jit(compilers=2) as jit:
        run = (await compiled(jit, name, "tiered"))[0]["run"]
        run(0, 0)  # so that the first promotion has seen no indirect call
        await jit.wait_idle()
        for _ in range(20):
            run(0, 10)
        await jit.wait_idle()
    return race({"stock2": build_program(name, 2)[0], "tiered": run}, 50, workloads=(0,))
