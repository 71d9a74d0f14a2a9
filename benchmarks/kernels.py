"""Python functions through `jitactors.native`, beside `numba.njit` as it comes."""

import functools
import gc
import linecache
import time
import timeit
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import psutil

import jitactors

from .loops import CASES
from .stock import Figures

SIZES = 1000, 1_000_000
DECORATORS: dict[str, Callable[[Any], Any]] = {
    "ours": jitactors.native,
    "tiered": jitactors.native(opt="tiered"),
    "numba": numba.njit,
}


def _least(calls: dict[str, Callable[[], Any]]) -> Figures:
    """Seconds for each call, at its best of several alternating turns."""
    count = max(1, int(0.004 / min(timeit.timeit(each, number=1) for each in calls.values())))
    turns = [[timeit.timeit(each, number=count) for each in calls.values()] for _ in range(9)]
    return dict(zip(calls, np.min(turns, axis=0) / count, strict=True))


def _side_by_side(label: str, function: Any, *argument_lists: Any) -> Figures:
    compiled = {name: DECORATORS[name](function) for name in ("ours", "numba")}
    found = {}
    for number, arguments in enumerate(argument_lists):
        calls = {
            f"{label} {number} {n}": functools.partial(e, *arguments) for n, e in compiled.items()
        }
        ours, theirs = (each() for each in calls.values())
        assert ours is theirs or np.allclose(ours, theirs), label
        found |= _least(calls)
    return found


def _add(a: int, b: int) -> int:
    return a + b


def _first(x: Any) -> Any:
    return x[0]


def running() -> Figures:
    found = _side_by_side("ints", _add, (1, 2)) | _side_by_side("array", _first, (np.ones(9),))
    for function, make in CASES.items():
        found |= _side_by_side(function.__name__, function, *map(make, SIZES))
    return found


def _to_first_result(contender: str, function: Any, *arguments: Any) -> float:
    start = time.perf_counter()
    DECORATORS[contender](function)(*arguments)
    seconds = time.perf_counter() - start
    if contender == "tiered":
        jitactors._native.default_jit().wait_idle()
    return seconds


def _defined(lines: int, number: int = 0) -> Any:
    body = "".join([f"    if x[{n % 7}] > {n}: t = t * x[1] + {number}\n" for n in range(lines)])
    text, path = f"def f(x):\n    t = np.zeros(1)[0]\n{body}    return t\n", f"<{lines} {number}>"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    exec(compile(text, path, "exec"), names := {"np": np})
    del names["__builtins__"]
    return names.pop("f")


def first_results(contender: str) -> Figures:
    """Each contender has compiled another function before."""
    _to_first_result(contender, _defined(3), np.ones(9))
    found = {f.__name__: _to_first_result(contender, f, *e(SIZES[0])) for f, e in CASES.items()}
    if contender == "ours":
        found |= {str(n): _to_first_result(contender, _defined(n), np.ones(9)) for n in (50, 500)}
    return found


def memory(contender: str) -> Figures:
    def after(numbers: range) -> int:
        for number in numbers:
            DECORATORS[contender](_defined(3, number))(np.ones(9))
            linecache.clearcache()
        gc.collect()
        return int(psutil.Process().memory_info().rss)

    before = after(range(50))
    return {"kept": (after(range(50, 250)) - before) / 200}
