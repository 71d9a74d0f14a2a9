"""Try `native` on the numba functions of installed packages: `python -m benchmarks.packages NAME`.

Arguments are drawn at random until Python runs the function with them. It is then the oracle.
"""

import ast
import collections
import contextlib
import copy
import importlib
import inspect
import itertools
import pkgutil
import random
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np

import jitactors
from jitactors._language import arguments

_found: dict[Any, None] = {}
_numbers = np.random.default_rng(0)
_SCALARS = 2, 3, 1, 0.5, 2.5, True


def _noting(*given: Any, **_: Any) -> Any:
    """In place of each of numba's decorators."""
    if given and inspect.isfunction(given[0]):
        _found[given[0]] = None
        return given[0]
    return _noting


def _functions(package: str) -> list[Any]:
    numba.jit = numba.njit = numba.vectorize = numba.guvectorize = _noting
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        if "test" not in module.name:
            with contextlib.suppress(Exception):  # it may need a GPU, or more of numba
                for each in list(vars(importlib.import_module(module.name)).values()):
                    if inspect.isfunction(inner := getattr(each, "func", None)):  # numbagg's way
                        _found[inner] = None
    return [each for each in _found if each.__module__.startswith(package)]


def _draws(function: Any) -> Iterator[list[Any]]:
    source, parameters = inspect.getsource(function), inspect.signature(function).parameters
    nodes = list(ast.walk(ast.parse("if 1:\n" * source[0].isspace() + source)))
    axes = {
        e.value.id: 1
        for e in nodes
        if isinstance(getattr(e, "value", 0), ast.Name) and isinstance(e, ast.Subscript)
    }

    def draw(name: str, default: Any) -> Any:
        if default is not inspect.Parameter.empty:
            return default
        if not (
            ndim := random.choice([1, 1, 1, 2, 2, 3] if name in axes else [0, 0, 0, 0, 1, 1, 2])
        ):
            return random.choice(_SCALARS)
        shape = (4,) * ndim
        return _numbers.random(shape) if random.random() < 0.7 else _numbers.integers(0, 4, shape)

    for _ in range(3000):
        yield [draw(name, each.default) for name, each in parameters.items()]


def _outcome(function: Any, given: list[Any]) -> Any:
    signal.setitimer(signal.ITIMER_REAL, 0.05 if inspect.isfunction(function) else 0)
    try:
        return function(*(copied := copy.deepcopy(given))), *copied
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, tuple):
        return len(one) == len(other) and all(map(_agree, one, other))
    return one is other or bool(np.allclose(one, other, 1e-12, 1e-14, equal_nan=True))


def _verdict(function: Any) -> str:
    """The best over a few sets of arguments, since some have types that its author never meant."""
    verdicts, draws = [], _draws(function)
    while (
        len(verdicts) < 12 and "right" not in verdicts and (given := next(draws, None)) is not None
    ):
        try:
            expected = _outcome(function, given)
        except Exception:
            continue
        try:
            verdicts.append(
                "right"
                if _agree(expected, _outcome(jitactors.native(function), given))
                else "DIFFERS"
            )
        except (jitactors.CompileError, TypeError) as error:
            verdicts.append(_reason(error))
        except (ArithmeticError, ValueError, IndexError) as error:
            verdicts.append(f"DIFFERS: {error!r}")
    best = [each for each in verdicts if each.startswith(("right", "DIFFERS"))]
    return min(best) if best else max(verdicts, key=verdicts.count, default="") or _unrun(function)


def _unrun(function: Any) -> str:
    """No arguments were found that Python accepts. If none compile, give the latest error."""
    errors = [(0, "its arguments are not numbers and arrays")]
    for given in itertools.islice(_draws(function), 200):
        try:
            arguments.translate(function, arguments.types_of([""] * len(given), given))
            return "compiles, but was not run"
        except (jitactors.CompileError, TypeError) as error:
            errors.append((getattr(error, "line", None) or 0, _reason(error)))
    return max(errors)[1]


def _reason(error: Exception) -> str:
    return re.sub(r"^\S+:\d+:\d+: ", "", str(error)).splitlines()[0]


def _too_long(*_: object) -> None:
    raise TimeoutError


def main() -> None:
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, _too_long)
    random.seed(0)
    for package in sys.argv[1:]:
        by_verdict = collections.defaultdict(list)
        for function in _functions(package):
            by_verdict[_verdict(function)].append(function.__name__)
        for verdict, names in sorted(by_verdict.items(), key=lambda each: -len(each[1])):
            print(f"{package}: {len(names)}, {verdict}: {' '.join(names)}")


main()
