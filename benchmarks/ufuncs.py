"""Formulas over arrays, beside NumPy, numexpr on all cores and numba.vectorize with fastmath."""

import functools
import math
import statistics
import threading
import time
import timeit
import tracemalloc
from collections.abc import Callable
from typing import Any

import numba
import numexpr
import numpy as np
import sympy

import jitactors
from jitactors._link.vector_routines import FUNCTIONS

from .stock import Figures

FORMULAS = {
    "transcendental": "exp(-x*x / 2) * sin(y) + sqrt(abs(y))",
    "conditional": "where(x > 0, log1p(abs(x)), y * x)",
    "polynomial": "((3*x + 2)*x - y)*x + 5*y*y",
}
# Each case's formula, and its operands from two arrays that are twice as long as the result.
CASES: dict[str, tuple[str, Callable[..., tuple[Any, ...]]]] = {
    **{name: (name, lambda x, y, n: (x[:n], y[:n])) for name in FORMULAS},
    "strided": ("polynomial", lambda x, y, n: (x[::2], y[::2])),
    "broadcast": ("polynomial", lambda x, y, n: (x[:n], y[0])),
}
SIZES = 1000, 100_000, 4_000_000
TYPES = {"f64": np.float64, "f32": np.float32}


def _by_numba(text: str, kind: str) -> Any:
    """Its numbers have the operands' type, or f32 would be worked out in f64."""
    typed = text
    for digit in "235":
        typed = typed.replace(digit, f"number({digit})")
    where = numba.njit(lambda test, one, other: one if test else other, inline="always")
    names = {**vars(math), "where": where, "number": TYPES[kind]}
    signature = "{0}({0}, {0})".format(TYPES[kind].__name__)
    return numba.vectorize([signature], fastmath=True)(eval(f"lambda x, y: {typed}", names))


def _by_us(jit: jitactors.blocking.Jit, text: str, kind: str) -> Any:
    return jit.vectorize(jitactors.formula(text, {"x": kind, "y": kind}))


def _contenders(jit: jitactors.blocking.Jit, text: str, kind: str) -> dict[str, Any]:
    number = float if kind == "f32" else np.float64  # as numexpr names them
    return {
        "ours": _by_us(jit, text, kind),
        "NumPy": eval(f"lambda x, y: {text}", {**vars(np)}),
        "numexpr": numexpr.NumExpr(text, [("x", number), ("y", number)]),
        "numba": _by_numba(text, kind),
    }


def _race(calls: dict[str, Callable[[], object]], number: int, turns: int) -> Figures:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(turns):
        for name, call in calls.items():
            times[name].append(timeit.timeit(call, number=number) / number)
    return {name: statistics.median(each) for name, each in times.items()}


def arrays(kind: str) -> Figures:
    """Each call makes its result, as an expression does."""
    figures, random = {}, np.random.default_rng(0)
    with jitactors.blocking.open_jit(compilers=2) as jit:
        made = {name: _contenders(jit, text, kind) for name, text in FORMULAS.items()}
    for size in SIZES:
        x, y = random.uniform(-3, 3, (2, 2 * size)).astype(TYPES[kind])
        for case, (name, take) in CASES.items():
            calls = {
                peer: functools.partial(e, *take(x, y, size)) for peer, e in made[name].items()
            }
            for call in calls.values():
                assert np.allclose(call(), calls["NumPy"](), atol=1e-4)
            found = _race(calls, max(300_000 // size, 1), 5 if size > 1e6 else 21)
            figures |= {f"{case} {size} {peer}": seconds for peer, seconds in found.items()}
    return figures


def first_result() -> Figures:
    """From the text of a new formula. Each side has made one before."""
    x, times = np.ones(1000), dict[str, list[float]](ours=[], numba=[])
    with jitactors.blocking.open_jit(compilers=2) as jit:
        makers = {"ours": functools.partial(_by_us, jit), "numba": _by_numba}
        for text in [f"{each} + {n}" for n in (1, 4, 6, 7) for each in FORMULAS.values()]:
            for name, make in makers.items():
                start = time.perf_counter()
                make(text, "f64")(x, x)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.mean(each[len(FORMULAS) :]) for name, each in times.items()}


def threads_and_memory() -> Figures:
    def in_halves() -> None:
        other = threading.Thread(target=ufunc, args=tuple(operands[:, 0]))
        other.start()
        ufunc(*operands[:, 1])
        other.join()

    with jitactors.blocking.open_jit(compilers=2) as jit:
        ufunc = _by_us(jit, FORMULAS["transcendental"], "f64")
    operands = np.random.default_rng(0).uniform(-3, 3, (3, 2, SIZES[-1] // 2))
    figures = _race({"one": lambda: ufunc(*operands), "two": in_halves}, 1, 21)
    tracemalloc.start()
    size = ufunc(operands[0, :, ::2], operands[1, :, ::2]).nbytes
    return {**figures, "memory": tracemalloc.get_traced_memory()[1] / size}


def _inputs(function: str, random: np.random.Generator, count: int) -> Any:
    """Over eight decades, wherever the function is defined."""
    sizes = 10 ** random.uniform(-6, 0 if function in ("asin", "acos", "atanh") else 1.4, count)
    if function == "acosh":
        return 1 + sizes
    is_positive = function.startswith("log") or function == "pow"
    return sizes if is_positive else sizes * random.choice([-1, 1], count)


def errors() -> Figures:
    """The worst in ULP, against the C library's function of long doubles."""
    figures, random = {}, np.random.default_rng(0)
    with jitactors.blocking.open_jit(compilers=2) as jit:
        for function, count in FUNCTIONS.items():
            if function == "exp10":  # which a formula does not have
                continue
            names = "xy"[:count]
            for kind, dtype in TYPES.items():
                text, types = f"{function}({', '.join(names)})", dict.fromkeys(names, kind)
                operands = [_inputs(function, random, 200_000).astype(dtype) for _ in names]
                exact = jit.vectorize(jit.compile(_exact(function, count))["f"])
                with np.errstate(all="ignore"):
                    found = jit.vectorize(jitactors.formula(text, types))(*operands)
                    high, low = exact(*operands)
                    error = abs(found - high - low) / np.spacing(abs(high).astype(dtype))
                figures[f"{function} {kind}"] = float(error[np.isfinite(error)].max())
    return figures


def _exact(function: str, count: int) -> str:
    """f() gives a long double's worth of the function, as the sum of two doubles."""
    wide, names = "x86_fp80" if np.finfo(np.longdouble).nmant == 63 else "fp128", "xy"[:count]
    return f"""
    declare {wide} @{function}l({", ".join([wide] * count)})
    define {{double, double}} @f({", ".join(f"double %{each}" for each in names)}) {{
      {" ".join(f"%wide.{each} = fpext double %{each} to {wide}" for each in names)}
      %exact = call {wide} @{function}l({", ".join(f"{wide} %wide.{each}" for each in names)})
      %high = fptrunc {wide} %exact to double
      %rounded = fpext double %high to {wide}
      %rest = fsub {wide} %exact, %rounded
      %low = fptrunc {wide} %rest to double
      %half = insertvalue {{double, double}} poison, double %high, 0
      %both = insertvalue {{double, double}} %half, double %low, 1
      ret {{double, double}} %both
    }}"""


def powers() -> Figures:
    text, r = "4*(r**-12 - r**-6)", np.random.default_rng(0).uniform(0.9, 3, SIZES[1])
    with jitactors.blocking.open_jit(compilers=2) as jit:
        ours = jit.vectorize(jitactors.formula(text))
    function = eval(f"lambda r: {text}")
    made = {
        "ours": ours,
        "NumPy": function,
        "numexpr": numexpr.NumExpr(text, [("r", np.float64)]),
        "numba": numba.vectorize(["float64(float64)"], fastmath=True)(function),
    }
    assert all(np.allclose(each(r), function(r)) for each in made.values())
    return _race({name: functools.partial(each, r) for name, each in made.items()}, 3, 21)


def mean_square() -> Figures:
    model = "(a * exp(-b*x) * sin(x) - y)**2"
    x, y = np.random.default_rng(0).uniform(0, 3, (2, SIZES[1]))
    types = {"x": "f64[n]", "y": "f64[n]", "a": "f64", "b": "f64"}
    with jitactors.blocking.open_jit(compilers=2) as jit:
        ours = jit.compile(jitactors.formula(f"mean({model})", types))["formula"]
    squares = numexpr.NumExpr(model, [(name, np.float64) for name in types])
    function = eval(f"lambda x, y, a, b: mean({model})", {**vars(np)})
    made = {
        "ours": ours,
        "NumPy": function,
        "numexpr": lambda *given: squares(*given).mean(),  # its own `sum` has one thread
        "numba": numba.njit(fastmath=True)(function),
    }
    calls = {name: functools.partial(each, x, y, 2.0, 0.5) for name, each in made.items()}
    assert all(math.isclose(each(), calls["NumPy"]()) for each in calls.values())
    tracemalloc.start()
    calls["ours"]()
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {**_race(calls, 3, 21), "bytes": allocated}


def _reactions(seed: int, count: int = 30) -> tuple[Any, Any]:
    """The species of a random network of mass-action reactions, and the Jacobian of their rates."""
    random, species = np.random.default_rng(seed), sympy.symbols(f"y0:{count}")
    rates = [sympy.S.Zero] * count
    for _ in range(5 * count):
        a, b, c, d = random.choice(count, 4, replace=False)
        flow = round(random.uniform(0.1, 9), 3) * species[a] * species[b]
        for each, sign in zip((a, b, c, d), (-1, -1, 1, 1), strict=True):
            rates[each] += sign * flow
    return species, sympy.Matrix(rates).jacobian(species)


def jacobian() -> Figures:
    """From a SymPy matrix to an array. numba is given a def that fills one, ready written."""

    def by_numba(species: Any, matrix: Any) -> Callable[[], Any]:
        lines = [f"def f({', '.join(map(str, species))}):", f"out = np.zeros({matrix.shape})"]
        lines += [f"out[{i}, {j}] = {each}" for (i, j), each in matrix.todok().items()]
        exec("\n ".join([*lines, "return out"]), names := {"np": np})
        return lambda: numba.njit(names["f"])

    def by_us(species: Any, matrix: Any) -> Callable[[], Any]:
        types = dict.fromkeys(species, "f64")
        return lambda: jit.compile(jitactors.formula(matrix, types))["formula"]

    state, figures, calls = np.linspace(0.1, 2, 30).tolist(), {}, {}
    with jitactors.blocking.open_jit(compilers=2) as jit:
        for seed in range(2):  # the first warms both up
            for name, prepare in (("ours", by_us), ("numba", by_numba)):
                make = prepare(*_reactions(seed))
                start = time.perf_counter()
                calls[name] = functools.partial(make(), *state)
                calls[name]()
                figures[f"build {name}"] = time.perf_counter() - start
    assert np.allclose(calls["ours"](), calls["numba"]())
    return figures | _race(calls, 2000, 21)
