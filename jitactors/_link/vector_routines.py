"""The C library's vector forms of its mathematical functions, named as the vector ABI has it."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from .._platform.host import HOST
from . import symbols

# Each function's number of parameters. glibc has had some for longer than others.
FUNCTIONS = {
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"), 1),
    **dict.fromkeys(("asinh", "acosh", "atanh", "exp", "exp2", "exp10", "expm1", "cbrt"), 1),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "erf", "erfc"), 1),
    **dict.fromkeys(("atan2", "hypot", "pow"), 2),
}
_TYPES = {"double": ("", 64), "float": ("f", 32)}  # the suffix of a name, and the bits


class Routine(NamedTuple):
    """One vector form of a function."""

    name: str
    lanes: int
    feature: str  # which its caller needs in order to pass the vectors


def scalar_name(function: str, kind: str) -> str:
    return function + _TYPES[kind][0]


def _possible(function: str, kind: str) -> Iterator[Routine]:
    for letter, bits, feature in HOST.vector_abis:
        lanes = bits // _TYPES[kind][1]
        name = f"_ZGV{letter}N{lanes}{'v' * FUNCTIONS[function]}_{scalar_name(function, kind)}"
        yield Routine(name, lanes, feature)


def of(function: str, kind: str) -> list[Routine]:
    """Return the forms of a function that this machine has, for "double" or "float"."""
    return [each for each in _possible(function, kind) if symbols.find(each.name)]


def widest(features: frozenset[str], function: str, kind: str, most: int) -> tuple[str, int] | None:
    """Return the name and the lanes of the widest form that code with these features can call."""
    routines = of(function, kind) if function in FUNCTIONS else []
    usable = [e for e in routines if e.lanes <= most and e.feature in ("", *features)]
    return usable[-1][:2] if usable else None


def register_bits(features: frozenset[str]) -> int:
    return max(bits for _, bits, feature in HOST.vector_abis if feature in ("", *features))


@functools.cache
def lacking() -> frozenset[str]:
    """Return the names that code built on another machine may use, and this machine lacks."""
    names = [e.name for function in FUNCTIONS for kind in _TYPES for e in _possible(function, kind)]
    return frozenset(each for each in names if not symbols.find(each))
