"""Formulas against NumPy, for both the type and the value."""

import functools
import itertools
import math
import random

import pytest

import jitactors
from jitactors._language.operations import OPERATIONS

np = pytest.importorskip("numpy", minversion="2.1")

DTYPES = {"bool": "?", "i32": "i4", "i64": "i8", "f32": "f4", "f64": "f8"}
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 7.25, 1e-40, 1e30, math.inf, -math.inf, math.nan]
SAMPLES = {
    "bool": [False, True],
    **{f"i{n}": [0, 1, -1, 2, -7, 5, 63, 2 ** (n - 1) - 1, -(2 ** (n - 1))] for n in (32, 64)},
    **dict.fromkeys(("f32", "f64"), FLOATS),
}
COUNTING = {"add", "subtract", "negative"}
IN_MATH = {"erf", "erfc", "gamma", "lgamma"}


def columns(*kinds):
    """Every combination of the samples."""
    rows = itertools.product(*[SAMPLES[each] for each in kinds])
    return [
        np.array(e, DTYPES[kind]) for e, kind in zip(zip(*rows, strict=True), kinds, strict=True)
    ]


def expected_of(function, *arrays):
    """None where NumPy refuses, or answers in a type that formulas lack."""
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(function(*arrays))
    except (TypeError, OverflowError):
        return None
    return result if result.dtype in map(np.dtype, DTYPES.values()) else None


def counting(function):
    """It takes bools as numbers, where NumPy's would join them or raise."""

    def counted(*values):
        are_bools = all(np.asarray(each).dtype == bool for each in values)
        return function(*[each * 1 if are_bools else each for each in values])

    return counted


def check(jit, cases, opt):
    """Each case is a formula, its arguments, the values expected, and the ULP allowed."""
    sources = [e[0].ir.replace('@"formula"(', f"@f{n}(") for n, e in enumerate(cases)]
    # One signature for all: each is called through a function that loads and stores.
    for number, (formula, *_) in enumerate(cases):
        sources[number] += _through_memory(number, formula)
    module = jit.compile([e.replace("define ", "define internal ", 1) for e in sources], opt=opt)
    for number, (formula, arrays, expected, ulp) in enumerate(cases):
        assert np.dtype(DTYPES[formula.result]) == expected.dtype, formula
        found, call = np.empty(len(arrays[0]), expected.dtype), module[f"call{number}"]
        starts = np.array([each.ctypes.data for each in (*arrays, found)], "u8")
        for row in range(len(found)):
            call(starts, row)
        assert_same(found, np.broadcast_to(expected, found.shape), ulp, formula)


def _through_memory(number, formula):
    names = {"bool": "i1", "f32": "float", "f64": "double"}
    kinds = [names.get(each, each) for each in (*formula.parameters.values(), formula.result)]
    lines = [f"define void @call{number}(ptr %starts, i64 %row) {{"]
    for k, kind in enumerate(kinds):
        lines.append(
            f"%p{k} = getelementptr ptr, ptr %starts, i64 {k}  %s{k} = load ptr, ptr %p{k}"
        )
        lines.append(f"%at{k} = getelementptr {kind}, ptr %s{k}, i64 %row")
        lines.append(f"%v{k} = load {kind}, ptr %at{k}")
    listed = ", ".join(f"{e} {'zeroext' * (e == 'i1')} %v{k}" for k, e in enumerate(kinds[:-1]))
    lines.append(f"%r = call {kinds[-1]} @f{number}({listed})")
    return "\n".join([*lines, f"store {kinds[-1]} %r, ptr %at{len(kinds) - 1}  ret void }}"])


def assert_same(found, expected, ulp, note):
    if expected.dtype.kind != "f":
        assert found.tolist() == expected.tolist(), note
    elif ulp:
        with np.errstate(all="ignore"):
            is_close = np.abs(found - expected) <= ulp * np.spacing(np.abs(expected))
        assert (is_close | (found == expected) | np.isnan(found) & np.isnan(expected)).all(), note
    else:
        assert list(map(repr, found.tolist())) == list(map(repr, expected.tolist())), note


@pytest.mark.parametrize("opt", [0, 2])
def test_every_function_on_every_type(blocking_jit, opt):
    cases = []
    for name in OPERATIONS.keys() - IN_MATH:
        arity = OPERATIONS[name].arity
        mixed = [("i32", "f32"), ("bool", "i64"), ("f64", "i64")] if arity == 2 else []
        for kinds in [(each,) * arity for each in DTYPES] + mixed:
            arrays, types = columns(*kinds), dict(zip("ab", kinds, strict=False))
            if name == "power" and "f" not in kinds[0] + kinds[1]:  # NumPy raises for the rest
                arrays = [each[arrays[1] >= 0] for each in arrays]
            make = functools.partial(jitactors.formula, f"{name}({', '.join(types)})", types)
            function = counting(getattr(np, name)) if name in COUNTING else getattr(np, name)
            if (expected := expected_of(function, *arrays)) is None:
                with pytest.raises(jitactors.CompileError, match="is not defined for"):
                    make()
            else:  # NumPy leaves it open which of two zeros is the least
                is_inexact = "afn" in OPERATIONS[name].floats or name in ("minimum", "maximum")
                cases.append((make(), arrays, expected, 4 * is_inexact))
    assert len(cases) > 250
    check(blocking_jit, cases, opt)


def expression(draw, depth):
    """Our text, and NumPy's."""
    if depth == 0 or draw.random() < 0.15:
        return (draw.choice([*"aabbcc", "2", "(-3)", "0", "0.1", "1e300", "3000000000"]),) * 2
    (a, x), (b, y), (c, z) = [expression(draw, depth - 1) for _ in range(3)]
    if not set("abc") & set(a):
        a = x = draw.choice("abc")
    operator = draw.choice(["*", "/", "//", "%", "&", "|", "^", "<", "==", ">="])
    return draw.choice(
        [
            *[(f"({a} {operator} {b})", f"({x} {operator} {y})")] * 4,
            *[(f"({b} {operator} {a})", f"({y} {operator} {x})")] * 3,
            *[(f"({a} + {b})", f"add({x}, {y})"), (f"({b} - {a})", f"subtract({y}, {x})")],
            (f"(-{a})", f"negative({x})"),
            (f"(~{a})", f"(~{x})"),
            (f"(not {a})", f"np.logical_not({x})"),
            (f"({a} and {b} or {a})", f"either(where({x}, {y}, {x}), {x})"),
            (f"({b} < {a} <= {c})", f"(({y} < {x}) & ({x} <= {z}))"),
            (f"({a} if {b} else {c})", f"where({y}, {x}, {z})"),
        ]
    )


def where(condition, one, other):
    """np.where wraps a number that does not fit, where arithmetic raises."""
    kind = np.result_type(one, other)
    return np.where(np.asarray(condition) != 0, np.asarray(one, kind), np.asarray(other, kind))


def narrow_types_refused(value):
    if np.asarray(value).dtype == "i1":
        raise TypeError
    return value


class Checked(np.ndarray):
    """An array whose operations raise TypeError where they would give an int8."""

    def __array_wrap__(self, result, *_):
        return narrow_types_refused(result).view(Checked)


@pytest.mark.parametrize("seed", range(2))
def test_random_expressions(blocking_jit, seed):
    draw, cases = random.Random(seed), []
    while len(cases) < 100:
        types = dict(zip("abc", draw.choices(list(DTYPES), k=3), strict=True))
        ours, theirs = expression(draw, 3)
        arrays = columns(*types.values())
        rows = draw.choices(range(len(arrays[0])), k=100)
        arrays = [each[rows] for each in arrays]
        names = {"np": np, "where": lambda *values: where(*values).view(Checked)}
        names |= {name: counting(getattr(np, name)) for name in COUNTING}
        names["either"] = lambda a, b: where(a, a, b).view(Checked)
        function = eval(f"lambda a, b, c: {theirs}", names)
        if (expected := expected_of(function, *[e.view(Checked) for e in arrays])) is None:
            with pytest.raises(jitactors.CompileError):
                jitactors.formula(ours, types)
        else:
            cases.append((jitactors.formula(ours, types), arrays, expected, 0))
    check(blocking_jit, cases, opt=2 * seed)


@pytest.mark.parametrize(
    ("text", "types", "arguments", "expected"),
    [
        ("x * (1/3)", {"x": "f32"}, (3,), 1.0),
        ("2**10 + 7 // 2 - -7 % 4", {}, (), 1026),
        ("1 // 0", {}, (), 0),
        ("-1 / 0", {}, (), -math.inf),
        ("pi * r**2", None, (2,), 4 * math.pi),
        ("pi", {"pi": "i64"}, (3,), 3),
        ("n < 2**70 and -2**70 < n", {"n": "i64"}, (5,), True),
        ("2**n + 1**n + (-1)**n", {"n": "i64"}, (-3,), 0),
        ("n == -9223372036854775808", {"n": "i64"}, (-(2**63),), True),
        ("Max(x, y, 3) + Abs(x) + ceiling(y)", None, (-1, 0.5), 5.0),
        ("erf(x) + erfc(x) + gamma(5)", None, (0,), 25.0),
        ("True + x", None, (1,), 2.0),
        ("total / (count or 1)", {"total": "f64", "count": "i64"}, (6, 3), 2.0),
        ("(a > 0) + (b > 0) + (c > 0) >= 2", None, (1, 0, 1), True),
        ("x & 1 == 1", {"x": "i64"}, (3,), True),
        ("x if x < inf else -inf", None, (math.inf,), -math.inf),
        ("isnan(nan + x)", None, (1,), True),
        ("nan", {"nan": "i64"}, (3,), 3),
        ("n in (1, 5) and n not in [2]", {"n": "i32"}, (5,), True),
        ("clip(x, 0, 1), ln(x), square(x)", None, (2,), (1.0, math.log(2), 4.0)),
        ("Heaviside(x), Heaviside(x, 1), Heaviside(x - 1)", None, (0,), (0.5, 1.0, 0.0)),
        ("Piecewise((1, x < 0), (x, x < 5), (9, True))", None, (3,), 3.0),
        ("isnan(Piecewise((1, x < 0)))", None, (3,), True),
        ("sech(x), coth(x), acot(x - x)", None, (2000,), (0.0, 1.0, math.pi / 2)),
        ("conj(z) * z.imag + abs(z)", {"z": "c128"}, (3 + 4j,), 17 - 16j),
        ("sqrt(x + 0j)", None, (-4,), 2j),
    ],
)
def test_values_that_numpy_cannot_judge(blocking_jit, text, types, arguments, expected):
    found = blocking_jit.compile(jitactors.formula(text, types))["formula"](*arguments)
    assert (found, type(found)) == (expected, type(expected))


def test_an_expression_from_sympy(blocking_jit):
    sympy = pytest.importorskip("sympy")
    x, y = sympy.symbols("x y")
    given = sympy.diff(sympy.atan2(y, x) * sympy.exp(-(x**2) / 3) + sympy.sqrt(sympy.pi * x), x)
    for each in (given, str(given)):
        found = blocking_jit.compile(jitactors.formula(each, {x: "f64", y: "f64"}))["formula"]
        assert found(0.7, 1.9) == pytest.approx(float(given.subs({x: 0.7, y: 1.9})), rel=1e-14)


def test_sympys_constants_are_never_taken_for_its_symbols(blocking_jit):
    sympy = pytest.importorskip("sympy")
    symbols = e, pi, rate = sympy.symbols("E pi lambda")
    given = sympy.E * e + sympy.pi / pi + sympy.Min(rate, sympy.oo) * sympy.I + sympy.Rational(1, 3)
    made = jitactors.formula(given, dict.fromkeys(symbols, "f64"))
    found = blocking_jit.compile(made)["formula"](2, 3, 4)
    assert found == pytest.approx(complex(given.subs({e: 2, pi: 3, rate: 4})), rel=1e-15)


def test_a_jacobian(blocking_jit):
    sympy = pytest.importorskip("sympy")
    symbols = x, y, z = sympy.symbols("x y z")
    matrix = sympy.Matrix([x * y * sympy.exp(x * z), sympy.cot(y) + 2 * z]).jacobian(symbols)
    made = jitactors.formula(matrix, dict.fromkeys(symbols, "f64"))
    assert made.ir.count("@llvm.exp.") == 1
    found = blocking_jit.compile(made)["formula"](0.5, 2, 3)
    assert found == pytest.approx(np.array(matrix.subs({x: 0.5, y: 2, z: 3}), float), rel=1e-14)


@pytest.mark.parametrize(
    "text",
    [
        "mean((a * exp(-x) - y)**2)",
        "sum(x > 1), any(x > 9), all(y > 0), argmax(x), prod(x[:3])",
        "x[0] * x[-1] + len(x)",
        "x @ y / dot(y, y)",
        "(x - mean(x)) / (max(x) - min(x))",
        "sum(m * x, axis=1)",
        "max(m, axis=0)[1:]",
        "[[a, 1], [x[1], m[1, 2]]]",
    ],
)
def test_arrays_and_reductions(blocking_jit, text):
    x, y, *m = np.random.default_rng(0).uniform(0.1, 3, (5, 301))
    given = {"a": 2.0, "x": x, "y": y, "m": np.array(m)}
    types = {"a": "f64", "x": "f64[n]", "y": "f64[n]", "m": "f64[k, n]"}
    function = blocking_jit.compile(jitactors.formula(text, types))["formula"]
    np.testing.assert_allclose(function(*given.values()), eval(text, {**vars(np)}, given), 1e-9)


def test_an_index_out_of_range_raises(blocking_jit):
    function = blocking_jit.compile(jitactors.formula("x[3]", {"x": "f64[n]"}))["formula"]
    with pytest.raises(IndexError):
        function(np.ones(3))


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_whole_powers_need_no_pow(blocking_jit, kind):
    exponents = [-1000, -65, -12, -6, -2, 6, 7, 12, 31, 1023]
    made = jitactors.formula(", ".join(f"x**{n}" for n in exponents), {"x": kind})
    assert "pow" not in made.ir
    draw = np.random.default_rng(0)
    x = np.concatenate([FLOATS, draw.uniform(-2, 2, 2000), 10 ** draw.uniform(-38, 38, 2000)])
    with np.errstate(all="ignore"):
        x = x.astype(DTYPES[kind])
        for n, found in zip(exponents, blocking_jit.vectorize(made)(x), strict=True):
            expected = np.power(x.astype(np.longdouble), n).astype(x.dtype)
            assert_same(found, expected, 4, n)
            assert (np.signbit(found) == np.signbit(expected))[~np.isnan(x)].all()


@pytest.mark.parametrize("text", ["x**30", "x**2.5", "8**x", "x**5", "x**-3", "x**n", "sin(-x)"])
def test_llvm_takes_no_shortcut_that_loses_accuracy(blocking_jit, text):
    x, n = np.random.default_rng(0).uniform(0.5, 100, 2000), np.full(2000, 40, "i4")
    found = blocking_jit.vectorize(jitactors.formula(text, {"x": "f64", "n": "i32"}))(x, n)
    exact = [eval(text, {"x": each, "n": 40, "sin": math.sin}) for each in x.tolist()]
    assert_same(found, np.array(exact), 4, text)


def test_precise_gives_the_c_librarys_results_and_nothing_is_fused(blocking_jit):
    x = np.random.default_rng(0).uniform(0, 10, 2000)
    ufunc = blocking_jit.vectorize(jitactors.formula("exp(x) * sin(x) + x**3", precise=True))
    assert ufunc(x).tolist() == [math.exp(e) * math.sin(e) + e**3 for e in x.tolist()]
