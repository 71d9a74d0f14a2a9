"""Plain calls from several threads, on a Python that has no GIL."""

import itertools
import sys
import threading
import time

import jitactors

from . import sources
from .stock import Figures

CALLS = 3_000_000


def _call(module: jitactors.Module) -> None:
    add = module["add"]
    for _ in itertools.repeat(None, CALLS):
        add(2, 3)


def calls() -> Figures:
    """The time for each call. Every thread has its own handle to one module."""
    assert not sys._is_gil_enabled()
    with jitactors.blocking.open_jit(compilers=1) as jit:
        module = jit.compile(sources.ADD)
    best = {"one": 1e9, "two": 1e9}
    for name, count in [("one", 1), ("two", 2)] * 5:
        threads = [threading.Thread(target=_call, args=(module,)) for _ in range(count)]
        start = time.perf_counter()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        best[name] = min(best[name], (time.perf_counter() - start) / count / CALLS)
    return best
