"""The IR that numba emits for a few typical functions."""

import functools
import math
import re

import numba

_MARK = 123454321  # a constant that each source changes


def _polynomial(a, b):
    return a * (a * (a * _MARK + b) - 7) + b


def _sigmoid(a, b):
    return int(a * _MARK / (1.0 + math.exp(-b)))


def _greatest_divisor(a, b):
    a *= _MARK
    while b:
        a, b = b, a % b
    return a


def _sum_of_roots(a, b):
    total = 0.0
    for n in range(a):
        total += math.sqrt(n * _MARK + b)
    return int(total)


@functools.cache
def templates() -> list[str]:
    """Each exports f, whose f(0, 0) is 0."""
    functions = _polynomial, _sigmoid, _greatest_divisor, _sum_of_roots
    made = map(numba.cfunc("int64(int64, int64)", error_model="numpy"), functions)
    texts = [re.sub(rf'@"?{re.escape(e.native_name)}"?', "@f", e.inspect_llvm()) for e in made]
    texts = [
        re.sub(r"^(target|source_filename) .*", "", each, flags=re.MULTILINE) for each in texts
    ]
    assert all(str(_MARK) in each for each in texts)
    return texts


def source(number: int) -> str:
    """The names differ too, since MCJIT's modules share one namespace."""
    text = templates()[number % len(templates())].replace(str(_MARK), str(_MARK + number))
    return text.replace("@_ZN", f"@_ZN{number}_".replace("-", "m"))
