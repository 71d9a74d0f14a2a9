"""The cost of calls and the speed of generated code. Contenders take turns in one process."""

import operator
import statistics
import time
import timeit
from collections.abc import Iterable
from typing import Any

import cffi
import numba
import numpy as np
import pyarrow as pa
import trio

import jitactors

from . import sources
from .peers import Lljit
from .stock import Figures


def race(contenders: dict[str, Any], arguments: tuple[Any, ...], seconds: float = 0.002) -> Figures:
    """Each one's median time for a call. A minimum would favour whichever met a quiet moment."""
    names = dict(zip("abc", arguments, strict=False))
    timers = {
        name: timeit.Timer(f"f({', '.join(names)})", globals={"f": function, **names})
        for name, function in contenders.items()
    }
    for timer in timers.values():
        timer.timeit(1)
    counts = {name: int(seconds / (timer.timeit(200) / 200)) + 1 for name, timer in timers.items()}
    turns: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(200):
        for name, timer in timers.items():
            turns[name].append(timer.timeit(counts[name]) / counts[name])
    return {name: statistics.median(times) for name, times in turns.items()}


async def warm_up(functions: Iterable[Any], *arguments: Any) -> None:
    """Call each a lot while its Jit is open, so that its thunk is optimised."""
    for function in [*functions] * 3:
        for _ in range(20_000):
            function(*arguments)
        await trio.sleep(0.02)


async def integers() -> Figures:
    by_ctypes = Lljit().compile(sources.ADD, 2, "add")
    async with jitactors.open_jit(compilers=2) as jit:
        swapped = await jit.compile(sources.ADD, opt="tiered")
        await jit.replace(swapped, sources.ADD)
        swapped["add"](2, 3)
        await jit.wait_idle()
        contenders = {
            "jitactors": (await jit.compile(sources.ADD))["add"],
            "swapped": swapped["add"],
            "nogil": swapped["add"].nogil,
            "guarded": (await jit.compile(sources.ADD, guard=True))["add"],
            "operator": operator.add,
            "numba": numba.njit("int64(int64, int64)")(lambda a, b: a + b),
            "cffi": cffi.FFI().cast("int64_t(*)(int64_t, int64_t)", by_ctypes.library["add"]),
            "ctypes": by_ctypes,
        }
        await warm_up(contenders.values(), 2, 3)
        contenders["first thunk"] = (
            await jit.compile(sources.ADD, signatures={"add": "i64(i64, u64)"})
        )["add"]
        step = jitactors.callback("i64(i64, i64)", operator.add)
        with_callback = await jit.compile(sources.IMPORTER, imports={"g": step})
    # The call that is timed has none, but another module's callback is alive meanwhile.
    assert {function(2, 3) for function in (*contenders.values(), with_callback["f"])} == {5}
    return race(contenders, (2, 3))


@numba.njit("void(float64[::1], float64[::1])")
def _axpy(x: Any, y: Any) -> None:
    for i in range(len(x)):
        y[i] = x[i] * 2.5 + y[i]


async def arrays(length: int) -> Figures:
    async with jitactors.open_jit(compilers=2) as jit:
        module = await jit.compile(sources.AXPY, opt=3, signatures={"axpy": sources.AXPY_SIGNATURE})
        await warm_up([module["axpy"]], np.ones(1), np.ones(1))
    contenders = {"jitactors": module["axpy"], "numba": _axpy}
    for function in contenders.values():
        function(np.ones(length), y := np.ones(length))
        assert (y == 3.5).all()
    return race(contenders, (np.ones(length), np.ones(length)))


async def tiered() -> Figures:
    options: Any = {"signatures": {"f": "i64(i64[n], n: i64)"}}
    async with jitactors.open_jit(compilers=2) as jit:
        contenders = {
            str(opt): (await jit.compile(sources.kernel(5), opt=opt, **options))["f"]
            for opt in ("tiered", 3)
        }
        data = np.arange(4000)
        assert len({function(data) for function in contenders.values()}) == 1
        await jit.wait_idle()
    return race(contenders, (data,))


async def guarded_loop() -> Figures:
    async with jitactors.open_jit(compilers=2) as jit:
        contenders = {
            name: (await jit.compile(sources.SPIN, guard=name == "guarded"))["spin"]
            for name in ("guarded", "plain")
        }
    return race(contenders, (20_000,))


async def pairs() -> Figures:
    async with jitactors.open_jit(compilers=2) as jit:
        contenders = {
            "jitactors": (await jit.compile(sources.PAIR))["pair"],
            "numba": numba.njit("UniTuple(int64, 2)(int64, int64)")(lambda a, b: (a + b, a - b)),
        }
        await warm_up(contenders.values(), 5, 3)
    assert {function(5, 3) for function in contenders.values()} == {(8, 2)}
    return race(contenders, (5, 3))


async def arrow() -> Figures:
    signatures = {"f": "i64(arrow f64[n], n: i64)"}
    async with jitactors.open_jit(compilers=2) as jit:
        source = "define i64 @f(ptr %column, i64 %n) { ret i64 %n }"
        length = (await jit.compile(source, signatures=signatures))["f"]
        await warm_up([length], column := pa.array([1.0, None]))
    assert length(column) == 2
    return race({"jitactors": length, "export": pa.Array.__arrow_c_array__}, (column,))


async def threads() -> Figures:
    async with jitactors.open_jit(compilers=2) as jit:
        spin = (await jit.compile(sources.SPIN))["spin"]
    best = {"one": 1e9, "two": 1e9}
    for _ in range(4):
        for name, count in (("one", 1), ("two", 2)):
            start = time.perf_counter()
            async with trio.open_nursery() as nursery:
                for _ in range(count):
                    nursery.start_soon(spin.in_thread, 100_000_000)
            best[name] = min(best[name], (time.perf_counter() - start) / count)
    return best
