"""Routines that are written in the language itself. This file is translated, and never imported.

Complex arithmetic is done as CPython does it, but never raises.
"""

import math
from typing import Any

import numpy as np


def int_power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError("an int to a negative power would be a float; write float(base) ** n")
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def magnitude(n: int) -> Any:
    return np.uint64(0) - np.uint64(n) if n < 0 else np.uint64(n)


def divide_large_ints(a: int, b: int) -> float:
    """Long division to 55 bits and one more for any remainder, so that it is rounded once."""
    divisor, scale = magnitude(b), 1.0 if (a < 0) == (b < 0) else -1.0
    quotient, rest = divmod(magnitude(a), divisor)
    while a and quotient < 1 << 55:
        bit, rest = divmod(rest << 1, divisor)
        quotient, scale = quotient << 1 | bit, scale / 2
    return float(quotient | (rest != 0)) * scale


def int_less_float(a: int, b: float) -> float:
    """A number with the sign of their exact difference."""
    if float(a) != b:
        return float(a) - b
    return -1.0 if b == 2.0**63 else float(a - int(b))


def gcd(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return abs(a)


def sum_of(items: Any) -> Any:
    total = 0
    for each in items:
        total += each
    return total


def extreme_of(items: Any, pick: Any, message: str) -> Any:
    if len(items) == 0:
        raise ValueError(message)
    best = items[0]
    for each in items:
        best = pick(best, each)
    return best


def are_equal_bytes(a: bytes, b: bytes) -> bool:
    i = 0
    while i < len(a) == len(b) and a[i] == b[i]:
        i += 1
    return i == len(a) == len(b)


def complex_multiply(a: complex, b: complex) -> complex:
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def complex_divide(a: complex, b: complex) -> complex:
    """Smith's method, which squares nothing and so does not overflow."""
    if b.real == b.imag == 0:
        return complex(a.real / 0.0, a.imag / 0.0)
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        scale = b.real + b.imag * ratio
        return complex((a.real + a.imag * ratio) / scale, (a.imag - a.real * ratio) / scale)
    ratio = b.real / b.imag
    scale = b.real * ratio + b.imag
    return complex((a.real * ratio + a.imag) / scale, (a.imag * ratio - a.real) / scale)


def complex_power(a: complex, b: complex) -> complex:
    if b.imag == 0 and abs(b.real) <= 100 and b.real == np.floor(b.real):
        result, left = 1 + 0j, abs(b.real)
        while left:
            result = result * a if left % 2 else result
            a, left = a * a, left // 2
        return result if b.real >= 0 else 1 / result
    if a == 0:
        return 0j if b.real > 0 and b.imag == 0 else complex(math.nan, math.nan)
    size, angle = abs(a), math.atan2(a.imag, a.real)
    length, turn = math.pow(size, b.real), angle * b.real
    if b.imag:
        length, turn = length / math.exp(angle * b.imag), turn + b.imag * math.log(size)
    return complex(length * math.cos(turn), length * math.sin(turn))


def complex_exp(a: complex) -> complex:
    length = math.exp(a.real)
    if a.imag == 0:
        return complex(length, a.imag)
    return complex(length * math.cos(a.imag), length * math.sin(a.imag))


def complex_sqrt(a: complex) -> complex:
    if a == 0 or math.isinf(a.imag):
        return complex(abs(a.imag), a.imag)
    size = max(abs(a.real), abs(a.imag))
    scale = 4.0 if size > 1e300 else 2.0**-54 if size < 1e-300 else 1.0
    x, y = abs(a.real) / scale**2, a.imag / scale**2
    large = math.sqrt((x + math.hypot(x, y)) / 2) * scale
    small = abs(a.imag) / (2 * large)
    real, imag = (large, small) if a.real >= 0 else (small, large)
    return complex(real, math.copysign(imag, a.imag))
