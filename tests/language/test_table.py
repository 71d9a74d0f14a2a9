"""Each row of the manual's table, through `native`, against the interpreter."""

import copy
import linecache
import math
import textwrap

import pytest

import jitactors

from .oracle import interpreted, is_same, np, outcome

MOST, LEAST = 2**63 - 1, -(2**63)
X = np.array([3.0, -1.5, 0.0, 7.25, -1.5, 2.0])
N = np.array([5, -3, 0, 9, 2, 2])
M = np.arange(12.0).reshape(3, 4)
NAN = np.array([1.0, math.nan, 4.0, math.nan])
INTS = [(a, b) for a in (0, 7, -7, MOST, LEAST, 2**53 + 1) for b in (0, 1, -1, 3, -3, MOST, LEAST)]
SHIFTS = [(a, b) for a in (0, 1, -1, 5, MOST) for b in (-1, 0, 1, 62, 63, 64, 200)]
FLOATS = [(a, b) for a in (0.0, -0.0, 2.5, -7.0, math.inf, math.nan) for b in (0.0, 2.0, -0.75)]
SLICES = [(X, a, b, c) for a in (-9, -2, 0, 3, 9) for b in (-9, -1, 0, 4, MOST) for c in (1, -2, 0)]
VECTORS = [(X,), (X[:0],), (N,), (NAN,), (X.astype("f4"),), (N.astype("i1"),), (N > 0,)]

# The parameters and the body, and then the arguments of each call.
EXACT = [
    *[(f"a, b: return a {op} b", INTS) for op in ("+", "-", "*", "/", "//", "%", "&", "|", "^")],
    *[(f"a, b: return a {op} b", SHIFTS) for op in ("<<", ">>")],
    *[(f"a, b: return a {op} b", FLOATS) for op in ("/", "//", "%", "<")],
    ("a, b: return -a, abs(b), ~a, divmod(a, b)", INTS),
    ("a, b: return a ** b", [(3, 39), (3, 40), (-2, 63), (0, 0), (-1, 101)]),
    ("a, b: return a < b, a == b, b >= a", [(2**53 + 1, 2.0**53), (MOST, 2.0**63), (1, math.nan)]),
    ("a, b: return min(a, b), max(a, b), a or b, a and b, not a", FLOATS),
    ("a, b: return int(a), round(a), math.floor(a), math.ceil(a), bool(b)", FLOATS),
    ("a, b: return a + b, a & b, -a, a * 2.5", [(True, True), (True, False)]),
    ("a, b: return a * b, a / b, a - b, a == b, a.conjugate(), a.imag", [(1 + 2j, 3 - 1j)]),
    ("a, b, c: return a < b <= c, b if a else c, a in (1, c)", [(1, 2, 2), (0, 3, 2)]),
    ("a, b: return math.gcd(a, b), float(a), complex(a, b)", [(12, -18), (0, 0)]),
    ("t: a, (b, c) = t; return c, (a, b), t[-1], len(t), None", [((1, (2.5, True)),)]),
    (
        "t, i: a, *b = t; return t[i], b[0], sum(t), max(t)",
        [((4, 5, 6), i) for i in (-4, -1, 2, 3)],
    ),
    ("t: return t[0][t[1]]", [((X, 3),), ((N, 6),)]),
    (
        "a, b: a, b = b, a + b; c = d = a; d += 1; e: int = 2; return a, b, c, d, (g := e) + g",
        [(1, 2)],
    ),
    ("a, b=None: return a if b is None else a + b", [(1,), (1, 2.5), (1, None)]),
    ("n: \nif n > 0: x = 1\nreturn x", [(1,), (0,)]),
    ("n: \nfor i in range(n): pass\nreturn i", [(3,), (0,)]),
    ("n: \nif n == 1: return 5\nelif n == 2: return 2.5\nelse: return True", [(1,), (2,), (3,)]),
    ("n: \nassert n > 0, 'positive'\nif n > 5: raise KeyError('large')", [(0,), (1,), (9,)]),
    (
        "a, b, c: \nt = 0\nfor i in range(a, b, c): t ^= i\nreturn t, len(range(a, b, c))",
        [(0, 9, 2), (9, 0, -4), (3, 3, 1), (1, 5, 0), (LEAST, MOST, 2**62), (MOST, LEAST, LEAST)],
    ),
    (
        """n:
        k = 0
        while n != 1:
            k += 1
            if k > 50: break
            if n % 2 == 0:
                n //= 2
                continue
            n = 3 * n + 1
        else:
            k = -k
        return k""",
        [(6,), (27,), (MOST,)],
    ),
    (
        "x, y: \nt = 0\nfor i, (a, b) in enumerate(zip(x, reversed(y)), 1): t += i * a * b"
        "\nreturn t",
        [(X, X[:4]), (X[:0], X)],
    ),
    ("m: \nt = 0.0\nfor row in m:\n  for v in row: t = t / 2 + v\nreturn t", [(M,), (M.T,)]),
    (
        "x, n: \nt = 0\nfor i in range(n): t += x[i]\nreturn t",
        [(N, 6), (N, 7), (N * 2**59 + 2**61, 6)],
    ),
    ("x, k: \nfor i in range(len(x)): x[i] += x[i + k]", [(X, k) for k in (-7, -1, 0, 1)]),
    ("x, i: return x[i]", [(x, i) for x in (X, N.astype("u1")) for i in (0, -6, -7, 5, 6, LEAST)]),
    ("x, v: x[1] = v", [(N.astype(t), v) for t in ("i1", "i8") for v in (200, -2.5, math.nan)]),
    ("x, a, b, c: return x[a:b:c]", SLICES),
    ("m: return m[1], m[:, -1], m[::2, 1:], m.T, m[..., None, 0], m[1][2]", [(M,), (M.T,)]),
    ("m: return len(m), m.shape, m.size, m.ndim, m.dtype == np.float64, m.copy()", [(M,), (N,)]),
    ("x: v = x[1:]; v[0] = 9; v += 1; x[::2] = 4; return v", [(X,), (N,), (X[:1],)]),
    ("x: x[1:] = x[:-1]; x[::-1] += x; x[:2] = (1, 2)", [(X,), (N,)]),
    ("x: return x.astype(np.int32), x.astype(np.float32), x.astype(bool)", [(X,), (N,)]),
    ("n: return np.zeros(n), np.ones((2, n), np.int16), np.full(n, 7), np.arange(n)", [(3,), (0,)]),
    ("n: return np.empty((n, n)).shape", [(2,), (-1,), (2**40,)]),
    ("x: return np.zeros_like(x), np.ones_like(x, bool), np.full_like(x, 2)", [(M,), (N,)]),
    ("a: return np.arange(1, a, 0.25), np.array([[a, 2], [3, 4.5]]), np.array([a])", [(2,)]),
    ("x, y: return x * y - 2 / (1 + x), x > y, -x", [(M, M[0]), (M, M[:, :1]), (M, X), (N, 2)]),
    ("x: return x + 100, x * x, x // 2, x % 3, x * 0.5", [(N.astype(t),) for t in "bBifQ"]),
    ("x, n: return x + n", [(N.astype("i1"), 300), (N, MOST), (X.astype("f4"), 0.1)]),
    ("x: return np.where(x > 0, x, 0), np.clip(x, 0, 2), np.maximum(x, 1), abs(x)", [(NAN,), (N,)]),
    ("x: return x.sum(), x.any(), np.all(x)", VECTORS),
    ("x: return x.min(), np.max(x), x.argmin(), np.argmax(x)", [*VECTORS, (M.T,)]),
    ("x, y: return np.dot(x, y), x @ y, ((x - y) ** 2).sum()", [(X, X), (N, N), (X, X[:2])]),
    ("x: return sum(x), min(x), max(x), any(x), 2 in x", [(X,), (N,), (N[:0],)]),
    ("x: return x[0] * 0.1 + x[1], x[0] / 3, x[0] * np.float64(0.1)", [(X.astype("f4"),)]),
    ("z: z[0] *= 1j; return z * z, z.real, z.sum(), np.conj(z)", [(X + 2j,)]),
    (
        """data:
        h = np.uint64(14695981039346656037)
        for c in data: h = (h ^ np.uint64(c)) * np.uint64(1099511628211)
        return h >> np.uint64(3), len(data)""",
        [(b"",), (b"some bytes",), (bytearray(b"\xff\x00"),)],
    ),
    ("data: return data[1:3], data[::-1], data[-1], data == b'ab'", [(b"ab",), (b"hello",)]),
    ("n: \ntotal = np.zeros(2)\nfor i in range(n): total = total + i\nreturn total", [(4,), (0,)]),
    ("x, y, c: \nz = x if c else y\nz[0] = 1\nreturn z", [(X, X * 2, 0), (X, X * 2, 1)]),
    ("n: return n if n < 2 else f(n - 1) + f(n - 2)", [(10,)]),
    ("x, n: return x.copy() if n == 0 else f(x[1:] * 2, n - 1)", [(X, 3)]),
]
CLOSE = [
    ("x: return np.exp(x) * np.sin(x), np.tanh(x), np.log1p(abs(x)), x.mean()", [(X,), (M,)]),
    (
        "a: return math.exp(a), math.erf(a), math.log(a, 3), math.hypot(a, 2), a**1.7",
        [(2.5,), (2,)],
    ),
    ("z: return abs(z), np.exp(z), np.sqrt(z), z**3, z**0.5, 2**z", [(1 - 2j,), (-4 + 0j,)]),
]


def text_of(case):
    parameters, _, body = case.partition(":")
    body = textwrap.dedent(body.lstrip(" ").removeprefix("\n"))
    return f"def f({parameters}):\n{textwrap.indent(body, '    ')}\n"


def defined(text, **names):
    """As Jupyter defines one: its source is only in `linecache`."""
    path = f"<cell {hash(text)}>"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    names |= {"np": np, "math": math}
    exec(compile(text, path, "exec"), names)
    return names["f"]


@pytest.mark.parametrize(("case", "calls"), EXACT + CLOSE, ids=[e[0][:40] for e in EXACT + CLOSE])
def test_a_kernel_does_what_python_does(blocking_jit, case, calls):
    compiled = jitactors.native(defined(text := text_of(case)), jit=blocking_jit)
    tolerance = 1e-15 * any(case == each for each, _ in CLOSE)
    for arguments in calls:
        expected = outcome(interpreted(text), copy.deepcopy(arguments))
        for _ in range(2):  # the second call is dispatched by glue
            found = outcome(compiled, copy.deepcopy(arguments))
            assert is_same(found, expected, tolerance), (arguments, found, expected)


REFUSED = [
    ("x: y = [1, 2]", "a list is numba's job; write a tuple"),
    ("x: y = {1: 2}", "a dict is numba's job"),
    ("x: yield x", "a generator is numba's job"),
    ("x: return 'text'", "cannot take or return str"),
    ("x: return x[x > 0]", r"indexing by bool\[:\] is numba's job"),
    ("x: return x.sum(axis=0)", "an axis for .* is numba's job"),
    ("x: return np.linalg.inv(x)", "no np.linalg.inv"),
    ("x: return np.nanmean(x)", "no np.nanmean; write a loop"),
    ("x: print(x)", "no print; do that in its caller"),
    ("x: return min(x + 1j)", "not defined for complex numbers"),
    ("x: return np.zeroes(3)", r"did you mean np.zeros\?"),
    ("x: return lenn(x)", r"name lenn is not defined; did you mean len\?"),
    ("x: return x[len(x) / 2]", "expected an int, not float; write int"),
    ("x: return x[0, 0]", r"too many indices for f64\[:\]"),
    ("x: return 1 if x else 0", "ambiguous; write .any"),
    ("x: return math.exp(x)", "NumPy's function of that name takes arrays"),
    ("x: return x if x[0] else 1", r"may be f64\[:\] or int"),
    ("x: return x[0] ^ 2", r"write x\*\*2"),
    ("x: raise ValueError(f'{x}')", "must be a constant"),
    ("x: n = x.astype(np.int64); n += x", "NumPy will not store"),
    ("x: \ntry: pass\nfinally: pass", "`try` is numba's job"),
]


@pytest.mark.parametrize(("case", "message"), REFUSED)
def test_an_error_quotes_the_line_and_says_what_to_write(blocking_jit, case, message):
    function = defined("\n\n" + (text := text_of(case)))
    with pytest.raises(jitactors.CompileError, match=message) as raised:
        jitactors.native(function, jit=blocking_jit)(X)
    assert raised.value.line in (3, 4)
    assert text.splitlines()[raised.value.line - 3] in str(raised.value)
