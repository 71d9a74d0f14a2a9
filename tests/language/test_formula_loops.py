"""A formula's ufunc, whose loops are written apart from its function."""

import ast
import concurrent.futures
import multiprocessing
import pickle
import random
import re
import warnings

import pytest

import jitactors
from jitactors import formula
from jitactors._language.operations import OPERATIONS
from jitactors._platform.host import HOST

from .test_formula_values import DTYPES, assert_same, columns, expression, np

BASELINE = "x86-64" if HOST.elf_machine == 62 else "generic"
ONLY_OF_REALS = r"(sin|cos|tan|log|expm1|round|sign)\w*\([ab]|^(?!7\.0).*[<>]"


def check_against_its_function(jit, made, arrays, ulp):
    function, ufunc = jit.compile(made, opt=0)["formula"], jit.vectorize(made)
    expected = [function(*row) for row in zip(*[each.tolist() for each in arrays], strict=True)]
    expected = np.array(expected).astype(DTYPES[made.result])
    with np.errstate(all="ignore"):
        assert_same(ufunc(*arrays), expected, ulp, made)
        out = np.empty_like(expected, shape=2 * len(expected))[::2]
        assert_same(ufunc(*[each[::-1] for each in arrays], out=out), expected[::-1], ulp, made)
        same = np.broadcast_to(arrays[0][-1], len(expected))
        assert_same(ufunc(same, *arrays[1:]), ufunc(same.copy(), *arrays[1:]), ulp, made)


@pytest.mark.parametrize("cpu", ["host", BASELINE])
def test_vectors_give_what_the_function_does(cpu):
    draw, count = random.Random(cpu), 0
    with jitactors.blocking.open_jit(compilers=1, cpu=cpu) as jit:
        while count < 25:
            types = dict(zip("abc", draw.choices(list(DTYPES), k=3), strict=True))
            try:
                made = formula(expression(draw, 3)[0], types)
            except jitactors.CompileError:
                continue
            count, arrays = count + 1, columns(*types.values())
            rows = draw.choices(range(len(arrays[0])), k=101)
            check_against_its_function(jit, made, [each[rows] for each in arrays], 0)


@pytest.mark.long
@pytest.mark.parametrize("kind", DTYPES)
def test_every_function_in_vectors(blocking_jit, kind):
    count = 0
    for name, operation in OPERATIONS.items():
        types = dict.fromkeys("ab"[: operation.arity], kind)
        try:
            made = formula(f"{name}({', '.join(types)})", types)
        except jitactors.CompileError:
            continue
        count, arrays = count + 1, [np.tile(each, 17) for each in columns(*types.values())]
        check_against_its_function(blocking_jit, made, arrays, 5)
    assert count > 20


def test_several_results_and_complex_numbers(blocking_jit):
    z = np.random.default_rng(0).normal(size=(77, 2)) @ [1, 1j]
    ufunc = blocking_jit.vectorize(formula("exp(z) / sqrt(z), abs(z) > 1", {"z": "c128"}))
    quotient, is_far = ufunc(z[::2])
    np.testing.assert_allclose(quotient, (np.exp(z) / np.sqrt(z))[::2], 1e-14)
    assert is_far.tolist() == (abs(z) > 1)[::2].tolist()


def test_a_formula_of_arrays_is_no_ufunc(blocking_jit):
    for made in formula("sum(x)", {"x": "f64[n]"}), formula("[x, 1]"):
        with pytest.raises(jitactors.SignatureError, match="cannot be a ufunc"):
            blocking_jit.vectorize(made)


@pytest.mark.parametrize("place", [0, 17, 40])
def test_errstate_hears_of_an_integers_division_by_zero(blocking_jit, place):
    a, b, types = np.arange(41), np.full(41, 3), {"a": "i64", "b": "i64"}
    plain, tested = (blocking_jit.vectorize(formula(e, types)) for e in ("a // b", "b and a % b"))
    with np.errstate(all="raise"):
        assert plain(a, b).tolist() == (a // 3).tolist()
        b[place] = 0
        assert tested(a, b)[place] == 0
        with pytest.raises(FloatingPointError, match="divide by zero"):
            plain(a, b)


def collatz(n: int):
    return 3 * n + 1 if n % 2 else n // 2


def test_a_ufunc_pickles_and_is_rebuilt_once(blocking_jit):
    loops = [formula("a - b", {"a": kind, "b": kind}) for kind in ("f32", "f64")]
    data = pickle.dumps(blocking_jit.vectorize(loops, name="less_by"))
    again = pickle.loads(data)
    assert (again.__name__, again.types, again(5.0, 2.0)) == ("less_by", ["ff->f", "dd->d"], 3)
    assert pickle.loads(data) is again
    assert pickle.loads(pickle.dumps(np.add)) is np.add


def test_a_ufunc_of_a_function_says_why_it_does_not_pickle(blocking_jit):
    ufunc = blocking_jit.vectorize(blocking_jit.compile(formula("2 * x"))["formula"])
    with pytest.raises(pickle.PicklingError, match="only a ufunc of formulas or kernels"):
        pickle.dumps(ufunc)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_ufuncs_in_other_processes(blocking_jit, method):
    ufunc, context = (
        blocking_jit.vectorize(jitactors.kernel(collatz)),
        multiprocessing.get_context(method),
    )
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        assert [each.tolist() for each in pool.map(ufunc, [[1, 2], [7]])] == [[4, 1], [22]]


def test_joblib_and_dasks_data_frames(blocking_jit):
    joblib, frames = pytest.importorskip("joblib"), pytest.importorskip("dask.dataframe")
    once, twice = (blocking_jit.vectorize(formula(text)) for text in ("x + 1", "x + 2"))
    assert joblib.Parallel(2, "multiprocessing")(map(joblib.delayed(once), [1.0, 2.0])) == [2, 3]
    column = frames.from_dict({"x": [1.0, 2.0, 3.0]}, npartitions=2).x
    assert (once(column) * twice(column)).compute().tolist() == [6, 12, 20]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["i32", "i64", "f32", "f64", "c128"])
def test_the_expressions_of_numexprs_tests(blocking_jit, kind):
    """Those that NumPy can work out for this type. Complex numbers have only some functions."""
    groups = pytest.importorskip("numexpr.tests.test_numexpr").tests
    dtype, count = np.dtype(DTYPES.get(kind, "c16")), 0
    rows = np.arange(1, 8)[:, None] * np.arange(1, 38) / 7 + 1 + (0.5j if kind == "c128" else 0)
    given = dict(zip([*"abcdex", "a2"], rows.astype(dtype), strict=True))
    for text in [each for _, texts in groups for each in texts]:
        nodes = ast.walk(ast.parse(text.strip()))
        used = {e.id: given[e.id] for e in nodes if isinstance(e, ast.Name) and e.id in given}
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = eval(text, {**vars(np)}, used)
            except (TypeError, ValueError):
                continue
            if kind == "c128" and re.search(ONLY_OF_REALS, text):
                with pytest.raises(jitactors.CompileError, match="not defined for complex"):
                    formula(text, dict.fromkeys(used, kind))
                continue
            made = formula(text, dict.fromkeys(used, kind))
            found = blocking_jit.vectorize(made) if used else blocking_jit.compile(made)["formula"]
            np.testing.assert_allclose(found(*used.values()), expected, 1e-5, err_msg=text)
        count += 1
    assert count > 70
