"""`vectorize`: what NumPy does with the result, and how long its code lives."""

import asyncio
import gc
import os
import pickle
import warnings

import pytest

import jitactors
from jitactors import formula, messages
from jitactors._platform.host import HOST

from ...support import code_bytes, linux_only, posix_only, run_script

np = pytest.importorskip("numpy")

SCALARS = """
@calls = global i64 0
define i64 @count(i64 %x) {
  %old = load i64, ptr @calls
  %new = add i64 %old, 1
  store i64 %new, ptr @calls
  ret i64 %new
}
define zeroext i8 @halve(i8 zeroext %x) { %r = lshr i8 %x, 1  ret i8 %r }
define signext i16 @negate(i16 signext %x) noinline { %r = sub i16 0, %x  ret i16 %r }
define { i32, i1 } @divide(i32 %a, i32 %b) {
  %q = sdiv i32 %a, %b
  %odd = trunc i32 %q to i1
  %half = insertvalue { i32, i1 } poison, i32 %q, 0
  %r = insertvalue { i32, i1 } %half, i1 %odd, 1
  ret { i32, i1 } %r
}
define i64 @follow(ptr %p) { ret i64 0 }
define i128 @wide(i128 %x) { ret i128 %x }
define void @nothing(i64 %x) { ret void }
"""


def scaled(factor, kind="double"):
    return f"define {kind} @f({kind} %x) {{ %r = fmul {kind} %x, {factor}.0  ret {kind} %r }}"


@pytest.fixture(scope="module", params=["a / 2 + b", "a / 2 * exp(a - a) + b"])
def mix(blocking_jit, request):
    """The second is heavy enough for its operands to go through buffers."""
    return blocking_jit.vectorize(formula(request.param), name="mix")


def test_it_is_a_real_ufunc(mix):
    assert (type(mix), mix.__name__, mix.types) == (np.ufunc, "mix", ["dd->d"])
    assert mix(4, 1) == 3
    assert mix(np.empty(0), 1).shape == (0,)
    assert mix.outer([2, 4], [0, 1]).tolist() == [[1, 2], [2, 3]]


@pytest.mark.parametrize("n", [1, 7, 8, 255, 256, 257, 1000, 20_000])
def test_every_layout(mix, n):
    x, y = np.random.default_rng(n).random((2, 3 * n))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1)
    layouts = [(x, y), (x[::3], y[:n]), (x[::-1], 2.0), (3, y), (x.reshape(3, n).T, y[:3])]
    for a, b in [*layouts, (x.astype("f4"), y), (x.astype(">f8"), y), (unaligned, y)]:
        assert (mix(a, b) == np.asarray(a, "f8") / 2 + b).all()
    out = np.zeros(6 * n)
    mix(x, y, out=out[::2], where=x > 0.5)
    assert (out[::2] == np.where(x > 0.5, x / 2 + y, 0)).all()
    assert not out[1::2].any()


@pytest.mark.parametrize("shift", [0, 1, 3, 300])
@pytest.mark.parametrize("step", [1, 2])
def test_an_output_may_overlap_an_input(mix, shift, step):
    low, high = slice(0, 1000, step), slice(shift, 1000 + shift, step)
    for source, target in [(low, high), (high, low)]:
        for order in (1, -1):
            x = np.arange(1400.0)
            operands = [x[source], 1.0][::order]
            expected = operands[0] / 2 + operands[1]
            assert (mix(*operands, out=x[target]) == expected).all()


def test_reductions_go_in_order(mix):
    x = np.random.default_rng(0).random((600, 20))
    steps = [x[0]]
    for row in x[1:]:
        steps.append(steps[-1] / 2 + row)
    assert (mix.accumulate(x) == steps).all()
    assert (mix.reduce(x) == steps[-1]).all()
    assert (mix.accumulate(x[:, 0].copy()) == np.array(steps)[:, 0]).all()
    assert mix.reduce(x[:, 0].copy()) == steps[-1][0]


@pytest.mark.parametrize("n", [1, 100])
def test_errstate_hears_of_real_trouble_only(blocking_jit, n):
    root = blocking_jit.vectorize(formula("sqrt(x) if x < 5 else 1 / (x - 6)"))
    with np.errstate(all="raise"):
        for x, message in [(-1.0, "invalid"), (6.0, "divide")]:
            with pytest.raises(FloatingPointError, match=message):
                root(np.full(n, x))
        assert np.isnan(root(np.full(n, np.nan))).all()


@pytest.mark.parametrize("kind", ["f32", "f64"])
@pytest.mark.parametrize(
    ("text", "last", "heard"),
    [
        ("log(x) if x > 0 else 0", 0, []),
        ("x != 0 and 1 / x > 2", 0, []),
        ("hypot(x, x) + arcsinh(x) + sin(x)", 1e20, []),
        ("2 * x if x > 0 else 1 / (x - x)", float("inf"), []),
        ("1 / x + (sqrt(x - 1) if x > 0 else 0)", 0, ["divide by zero"]),
        ("exp(x)", 1000, ["overflow"]),
        ("x - x", float("inf"), ["invalid value"]),
    ],
)
def test_only_a_result_that_went_wrong_is_reported(blocking_jit, kind, text, last, heard):
    ufunc, calls = blocking_jit.vectorize(formula(text, {"x": kind})), []
    x = np.array([*[np.nan, 2] * 50, last], ufunc.types[0][0])
    with np.errstate(all="call", under="ignore", call=lambda what, _: calls.append(what)):
        ufunc(x)
        ufunc(x[::2])
    assert calls == heard * 2


def test_narrow_types_side_effects_and_several_outputs(blocking_jit):
    module = blocking_jit.compile(SCALARS, opt="tiered")
    halve, negate, divide, count = (
        blocking_jit.vectorize(module[each]) for each in ("halve", "negate", "divide", "count")
    )
    assert (halve.types, negate.types, divide.nout) == (["B->B"], ["h->h"], 2)
    assert halve(np.arange(256, dtype="u1")[::-1]).tolist() == [n // 2 for n in range(255, -1, -1)]
    assert negate(np.arange(900, dtype="i2")[::3]).tolist() == list(range(0, -900, -3))
    quotients, odd = divide(np.arange(600, dtype="i4"), np.int32(3))
    assert (quotients.tolist(), odd.dtype) == ([n // 3 for n in range(600)], bool)
    assert (odd == quotients % 2).all()
    assert count(np.zeros(500, "i8")).tolist() == list(range(1, 501))
    assert module["count"](0) == 501


def test_a_list_gives_a_loop_for_each_though_their_names_are_the_same(blocking_jit):
    narrow, wide = (blocking_jit.compile(e)["f"] for e in (scaled(2, "float"), scaled(3)))
    flag = formula("not x", {"x": "bool"})
    ufunc = blocking_jit.vectorize([flag, narrow, formula("x * 5", {"x": "i64"}), wide])
    found = [ufunc(np.ones(20, each))[0] for each in ("?", "f4", "i8", "f8")]
    assert found == [False, 2, 5, 3]


def test_what_cannot_be_a_ufunc(blocking_jit):
    module = blocking_jit.compile(SCALARS)
    unfit = [
        *[(module["follow"], "has ptr"), (module["wide"], "has i128")],
        *[(module["nothing"], "has void"), (formula("1"), "no parameters")],
        ([formula("x"), formula("x + y")], "differ"),
        (formula("+".join(f"x{n}" for n in range(70))), "NumPy's limit"),
    ]
    for what, message in unfit:
        with pytest.raises(jitactors.SignatureError, match=message):
            blocking_jit.vectorize(what)
    with pytest.raises(TypeError, match=r"jitactors\.formula"):
        blocking_jit.vectorize("x + 1")
    with pytest.raises(ValueError, match="empty"):
        blocking_jit.vectorize([])


def test_members_of_a_namespace(blocking_jit):
    space = blocking_jit.namespace()
    ufunc = blocking_jit.vectorize(blocking_jit.compile(scaled(2), namespace=space)["f"])
    blocking_jit.compile(scaled(3), namespace=space)
    assert ufunc(np.ones(20))[0] == 2
    with pytest.raises(jitactors.JitError, match="from the module that defines it"):
        blocking_jit.vectorize(space["f"])


def test_a_callbacks_exception_is_raised(blocking_jit):
    source = "declare i64 @g(i64) define i64 @f(i64 %x) { %r = call i64 @g(i64 %x)  ret i64 %r }"
    imports = {"g": jitactors.callback("i64(i64)", lambda x: 60 // x)}
    ufunc = blocking_jit.vectorize(blocking_jit.compile(source, imports=imports)["f"])
    for x in (np.arange(3), np.arange(2000)[::2], np.arange(20_000, dtype="i4")):
        with pytest.raises(ZeroDivisionError):
            ufunc(x)
        assert (ufunc(x + 1) == 60 // (x + 1)).all()


@linux_only
def test_a_trap_is_raised(blocking_jit):
    source = (
        "define i64 @f(i64 %x) { %p = inttoptr i64 %x to ptr %r = load i64, ptr %p ret i64 %r }"
    )
    ufunc = blocking_jit.vectorize(blocking_jit.compile(source, guard=True)["f"])
    cell = np.array([42])
    assert ufunc(np.full(1000, cell.ctypes.data)).sum() == 42_000
    with pytest.raises(jitactors.Trap, match="loop 0 of f"):
        ufunc(np.full(1000, 8))


async def test_it_keeps_its_program_and_frees_it(jit, no_collector):
    module = await jit.compile(scaled(2))
    ufunc = await jit.ask(messages.Vectorize(module["f"]))
    await jit.replace(module, scaled(3))
    del module
    assert await code_bytes(jit) > 0
    assert ufunc(np.ones(20)).sum() == 40
    del ufunc
    assert await code_bytes(jit) == 0


@posix_only
def test_it_outlives_an_asyncio_jit_and_works_after_a_fork(tmp_path):
    async def make():
        async with jitactors.aio.open_jit(compilers=1, cache_dir=tmp_path) as jit:
            ufunc = await jit.vectorize(pickle.loads(pickle.dumps(formula("exp(x)"))))
            statistics = await jit.statistics()
            return ufunc, (statistics.compiles, statistics.cache_hits)

    assert asyncio.run(make())[1] == (1, 0)
    ufunc, counts = asyncio.run(make())
    assert counts == (0, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        if (child := os.fork()) == 0:
            os._exit(int(ufunc(np.zeros(20)).sum()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 20


def test_dask_arrays_take_it(mix):
    array = pytest.importorskip("dask.array")
    assert mix(array.ones(1000, chunks=100), 1).sum().compute() == 1500


def test_dask_tells_apart_two_that_one_global_has_named(blocking_jit, monkeypatch):
    pytest.importorskip("numpy", minversion="2.2")
    array, results = pytest.importorskip("dask.array"), []
    for text in ("x + 1", "x * 100"):
        ufunc = blocking_jit.vectorize(formula(text), name="latest")
        monkeypatch.setitem(globals(), "latest", ufunc)
        results.append(ufunc(array.ones(4)))
    assert (results[1] - results[0]).compute().tolist() == [98] * 4


def test_only_vectorize_needs_numpy():
    script = """
        import sys
        sys.modules["numpy"] = None
        import jitactors
        with jitactors.blocking.open_jit(compilers=1) as jit:
            print(jit.compile(double := jitactors.formula("2 * x"))["formula"](4))
            try:
                jit.vectorize(double)
            except jitactors.JitError as error:
                print(error)
    """
    assert run_script(script).startswith("8.0\nvectorize needs NumPy")


CALLS_G = "declare i64 @g(i64) define i64 @f(i64 %x) { %r = call i64 @g(i64 %x)  ret i64 %r }"


@pytest.mark.parametrize("failing", [1, 6, 5000, 19_000])
@pytest.mark.parametrize("kind", ["i8", "i4", ">i8"])
def test_a_failure_leaves_each_item_as_it_was_or_with_its_result(blocking_jit, kind, failing):
    imports = {"g": jitactors.callback("i64(i64)", lambda x: -x // (x != failing))}
    ufunc = blocking_jit.vectorize(blocking_jit.compile(CALLS_G, imports=imports)["f"])
    for view in (np.s_[:], np.s_[:, ::-1], np.s_[:, :7]):
        before = np.roll(np.arange(1, 20_001, dtype=kind), 1).reshape(20, 1000)
        with pytest.raises(ZeroDivisionError):
            ufunc((x := before.copy())[view], out=x[view])
        assert (abs(x) == before).all()


def test_reduceat_raises_the_first_exception(blocking_jit):
    source = CALLS_G.replace("@f(i64 %x)", "@f(i64 %x, i64 %y)")
    seen = []
    imports = {"g": jitactors.callback("i64(i64)", lambda x: seen.append(x) or 1 // (x != 4))}
    ufunc = blocking_jit.vectorize(blocking_jit.compile(source, imports=imports)["f"])
    with pytest.raises(ZeroDivisionError):
        ufunc.reduceat(np.arange(100, dtype="i4"), np.arange(0, 100, 2), dtype="i8")
    assert seen == [0, 2, 4]


def test_an_undefined_name_in_a_namespace_is_raised(blocking_jit):
    member = blocking_jit.compile(CALLS_G, namespace=blocking_jit.namespace())
    with pytest.raises(jitactors.LinkError, match="g"):
        blocking_jit.vectorize(member["f"])(np.arange(10))


@pytest.mark.parametrize("n", [1, 100, 1001])
def test_errstate_in_place_and_in_reductions(blocking_jit, n):
    larger = blocking_jit.vectorize(formula("a if a > b or isnan(a) else b"))
    ratio = blocking_jit.vectorize(formula("a / b"))
    with np.errstate(all="raise"):
        for step in (1, 2):
            x = np.resize([np.nan, -2.0, 4.0], 2 * n)[::step]
            assert np.isnan(larger.reduce(x)) and np.isnan(larger.reduce(x[::-1]))
            assert np.array_equal(np.maximum(x, 0), larger(x, 0, out=x), equal_nan=True)
            x = np.resize([-2.0, np.nan, 4.0], 6 * n)[::step]
            assert np.array_equal(
                np.maximum(x[1:], 0), larger(x[1:], 0, out=x[:-1]), equal_nan=True
            )
        with pytest.raises(FloatingPointError, match="invalid"):
            ratio(x := np.zeros(n), 0, out=x)
        with pytest.raises(FloatingPointError, match="divide"):
            ratio.reduce(np.array([1.0] * n + [0.0]))


@pytest.mark.parametrize("name", ["add", "sub", "and", "truediv", "divmod", "maximum", "lt"])
def test_pandas_runs_our_code_whatever_it_is_called(blocking_jit, name):
    pytest.importorskip("numpy", minversion="2.1")  # as pandas needs
    pandas = pytest.importorskip("pandas")
    ufunc = blocking_jit.vectorize(formula("10 * a + b"), name=name)
    assert ufunc(pandas.Series([1.0, 2.0]), pandas.Series([3.0, 4.0])).tolist() == [13, 24]
    assert ufunc.reduce(pandas.Series([1.0, 2.0])) == 12


@pytest.mark.parametrize("guard", [False, pytest.param(True, marks=linux_only)])
async def test_it_keeps_no_later_program(jit, no_collector, guard):
    table = "@table = global [131072 x i64] zeroinitializer\n"
    module = await jit.compile(table + scaled(2), guard=guard)
    ufunc = await jit.vectorize(module["f"])
    for factor in range(3, 6):
        await jit.replace(module, table + scaled(factor))
    del module
    assert ufunc(1.0) == 2
    assert await code_bytes(jit) < 2 << 20


async def test_a_cycle_through_it_is_collected(jit):
    cycle = []
    imports = {"g": jitactors.callback("i64(i64)", cycle.count)}
    cycle.append(await jit.vectorize((await jit.compile(CALLS_G, imports=imports))["f"]))
    del cycle, imports
    gc.collect()
    assert await code_bytes(jit) == 0


def test_frexp_on_a_baseline_processor():
    source = """define { double, i32 } @f(double %x) {
      %both = call { double, i32 } @llvm.frexp.f64.i32(double %x)
      ret { double, i32 } %both
    }"""
    with jitactors.blocking.open_jit(compilers=1, cpu=next(iter(HOST.baselines))) as jit:
        parts = jit.vectorize(jit.compile(source)["f"])
    x = np.linspace(-900, 900, 101)
    assert np.array_equal(parts(x), np.frexp(x))
