"""Ordinary numerical Python, as people write it for numba. `CASES` makes arguments of any size."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def heat(u: Any, out: Any) -> None:
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def edit_distance(a: Any, b: Any) -> Any:
    row = np.arange(len(b) + 1)
    for i in range(len(a)):
        diagonal, row[0] = row[0], i + 1
        for j in range(len(b)):
            best = min(row[j] + 1, row[j + 1] + 1, diagonal + (a[i] != b[j]))
            diagonal, row[j + 1] = row[j + 1], best
    return row[-1]


def knapsack(weights: Any, values: Any, room: int) -> Any:
    best = np.zeros(room + 1)
    for item in range(len(weights)):
        for left in range(room, weights[item] - 1, -1):
            best[left] = max(best[left], best[left - weights[item]] + values[item])
    return best[room]


def binary_searches(ordered: Any, wanted: Any) -> int:
    total = 0
    for each in wanted:
        low, high = 0, len(ordered)
        while low < high:
            middle = (low + high) // 2
            if ordered[middle] < each:
                low = middle + 1
            else:
                high = middle
        total += low
    return total


def mix_hashes(keys: Any, out: Any) -> None:
    for i in range(len(keys)):
        h = keys[i]
        h = (h ^ (h >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        out[i] = h ^ (h >> np.uint64(27))


def histogram(x: Any, bins: int) -> Any:
    counts = np.zeros(bins, np.int64)
    for value in x:
        counts[int(value * bins)] += 1
    return counts


def filter_f32(x: Any, taps: Any) -> Any:
    out = np.zeros(len(x) - len(taps), np.float32)
    for k in range(len(taps)):
        for i in range(len(out)):
            out[i] += taps[k] * x[i + k]
    return out


def strided_drawdown(prices: Any) -> Any:
    peak, worst = prices[0], 0.0
    for price in prices:
        peak = max(peak, price)
        worst = max(worst, peak - price)
    return worst


def nearest_centres(points: Any, centres: Any) -> Any:
    labels = np.empty(len(points), np.int64)
    distances = np.empty(len(centres))
    for i in range(len(points)):
        for k in range(len(centres)):
            distances[k] = ((points[i] - centres[k]) ** 2).sum()
        labels[i] = distances.argmin()
    return labels


def option_prices(spot: Any, years: Any) -> Any:
    out = np.empty_like(spot)
    for i in range(len(spot)):
        spread = 0.3 * math.sqrt(years[i])
        d = (math.log(spot[i]) + 0.065 * years[i]) / spread
        paid = math.exp(-0.02 * years[i]) * (1 + math.erf((d - spread) / math.sqrt(2)))
        out[i] = (spot[i] * (1 + math.erf(d / math.sqrt(2))) - paid) / 2
    return out


def softmax(x: Any) -> Any:
    weights = np.exp(x - x.max())
    return weights / weights.sum()


def log_likelihood(x: Any, y: Any) -> float:
    total = 0.0
    for i in range(len(x)):
        total += y[i] * x[i] - math.log1p(math.exp(x[i]))
    return total


def smoothed(x: Any, alpha: float) -> Any:
    out = np.empty_like(x)
    level = x[0]
    for i, value in enumerate(x):
        level += alpha * (value - level)
        out[i] = level
    return out


def mandelbrot(side: int) -> int:
    inside = 0
    for i in range(side):
        for j in range(side):
            c, z, turns = complex(3 * i / side - 2, 2 * j / side - 1), 0j, 0
            while turns < 30 and z.real * z.real + z.imag * z.imag < 4:
                z, turns = z * z + c, turns + 1
            inside += turns == 30
    return inside


def sieve(limit: int) -> Any:
    is_prime = np.ones(limit, np.bool_)
    for n in range(2, int(math.sqrt(limit)) + 1):
        if is_prime[n]:
            for multiple in range(n * n, limit, n):
                is_prime[multiple] = False
    return is_prime[2:].sum()


def collatz(limit: int) -> int:
    steps = 0
    for start in range(1, limit):
        n = start
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
    return steps


def matrix_product(a: Any, b: Any) -> Any:
    out = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                out[i, j] += a[i, k] * b[k, j]
    return out


def sparse_product(starts: Any, columns: Any, values: Any, x: Any) -> Any:
    out = np.empty(len(starts) - 1)
    for row in range(len(out)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        out[row] = total
    return out


_random = np.random.default_rng(0)
_floats, _ints = _random.random, _random.integers


def _square(n: int, power: float = 1 / 2) -> Any:
    return _floats((round(n**power),) * 2)


# Each takes about the number of turns of the innermost loop.
CASES: dict[Callable[..., Any], Callable[[int], tuple[Any, ...]]] = {
    heat: lambda n: (_square(n), _square(n)),
    edit_distance: lambda n: tuple(_ints(0, 4, (2, math.isqrt(n)), np.uint8)),
    knapsack: lambda n: (_ints(1, 9, 10), _floats(10), n // 10),
    binary_searches: lambda n: (np.sort(_floats(n)), _floats(n // 10)),
    mix_hashes: lambda n: tuple(_ints(0, 2**63, (2, n), np.uint64)),
    histogram: lambda n: (_floats(n), 64),
    filter_f32: lambda n: (_floats(n // 8, np.float32), _floats(8, np.float32)),
    strided_drawdown: lambda n: (_floats((n, 3))[:, 1],),
    nearest_centres: lambda n: (_floats((n // 64, 8)), _floats((8, 8))),
    option_prices: lambda n: (_floats(n) + 0.5, _floats(n) + 0.1),
    softmax: lambda n: (_floats(n),),
    log_likelihood: lambda n: (_floats(n), _floats(n)),
    smoothed: lambda n: (_floats(n), 0.1),
    mandelbrot: lambda n: (math.isqrt(n // 10),),
    sieve: lambda n: (n,),
    collatz: lambda n: (n // 50,),
    matrix_product: lambda n: (_square(n, 1 / 3), _square(n, 1 / 3)),
    sparse_product: lambda n: (np.arange(0, n, 10), _ints(0, 999, n), _floats(n), _floats(999)),
}
