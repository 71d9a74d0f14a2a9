"""`jitactors.kernel` as a source: with every other feature, and with text from strangers."""

import contextlib
import math
import pickle
import threading

import psutil
import pytest
import trio

import jitactors
from jitactors import kernel
from jitactors.blocking import open_jit

from ..support import ROOT, linux_only, native_only
from .oracle import np

QUOTIENT = "def g(a: int): return 100 // a"
CALLER = "declare i64 @g(i64)\ndefine i64 @f(i64 %a) {\n  %r = call i64 @g(i64 %a)\n  ret i64 %r\n}"
PRIMES = np.array([2, 3, 5])


def accumulate(x: "f64[n]", out: "f64[n]", start: float = 0.0):  # noqa: F821
    for i, value in enumerate(x):
        start += value
        out[i] = start
    return start, PRIMES[len(x)]


def test_it_is_a_frozen_value_with_inferred_types(blocking_jit):
    source = kernel(accumulate)
    assert source.parameters == {"x": "f64[n]", "out": "mut f64[n]", "start": "f64"}
    assert source.result == "(f64, i64)"
    assert pickle.loads(pickle.dumps(source)) == source == kernel(accumulate)
    f, out = blocking_jit.compile(source)["accumulate"], np.zeros(2)
    assert (f(np.ones(2), out, 0.5), out.tolist()) == ((2.5, 5), [1.5, 2.5])
    with pytest.raises(ValueError, match="n"):
        f(np.ones(3), out, 0.5)


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({}, "the type of x: give it in `types`"),
        ({"y": "f64"}, r"types has y, but f takes \(x\)"),
        ({"x": "float64"}, "float64.* is not a type"),
        ({"x": "ptr"}, "a kernel has no ptr"),
    ],
)
def test_bad_types(types, message):
    with pytest.raises(jitactors.CompileError, match=message):
        kernel("def f(x): return x", types)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffdef g(a: int):\r\n\treturn 100 // a\r\n",
        "\n    # indented\n    def g(a: int):\n        'Its purpose.'\n        return 100 // a",
        "import numpy\nfrom numba import njit\n@njit(cache=True)\n" + QUOTIENT,
    ],
)
def test_text_as_people_save_it(text):
    assert kernel(text) == kernel(QUOTIENT)


def test_names_and_messages_stay_data(blocking_jit):
    message = 'a "quote", {braces}, \\00; \n é \ud800'
    text = f"def größe(μ: int):\n    raise ValueError({message!a})"
    with pytest.raises(ValueError, match="quote") as raised:
        blocking_jit.compile(kernel(text))["größe"](1)
    assert raised.value.args == (message,)


@pytest.mark.parametrize("name", ["exp", "floor", "free", "malloc"])
def test_it_may_have_the_name_of_a_c_function(blocking_jit, name):
    text = f"def {name}(x: float): return math.floor(math.exp(x)) + np.ones(3).sum()"
    assert blocking_jit.compile(kernel(text))[name](2.0) == 10


def _imported(jit, source):
    return jit.compile(CALLER, imports={"g": jit.compile(source)["g"]})["f"]


def _inlined(jit, source):
    return jit.compile(CALLER, inline_from=[jit.compile(source)])["f"]


def _in_a_namespace(jit, source):
    caller = jit.compile(CALLER, namespace=(namespace := jit.namespace()))["f"]
    jit.compile(source, namespace=namespace)
    return caller


def _replaced(jit, source):
    function = (module := jit.compile(kernel("def g(a: int): return a")))["g"]
    jit.replace(module, source)
    return function


def _reloaded(jit, source):
    jit.free_generated_code([module := jit.compile(source, opt=0)])
    jit.reoptimize(module, 3)
    return module["g"]


ROUTES = {
    "artifact": lambda jit, e: jit.load(jitactors.Artifact.from_bytes(jit.build(e).to_bytes()))[
        "g"
    ],
    "text": lambda jit, source: jit.compile(source.ir)["g"],
    "list": lambda jit, source: jit.compile([CALLER, source, kernel("def h(a: int): assert a")])[
        "f"
    ],
    "ufunc": lambda jit, source: jit.vectorize(source),
    "nogil": lambda jit, source: jit.compile(source, opt="tiered")["g"].nogil,
    "guard": lambda jit, source: jit.compile(source, guard=True)["g"],
    **{e.__name__: e for e in (_imported, _inlined, _in_a_namespace, _replaced, _reloaded)},
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_it_raises_the_same_by_every_route(blocking_jit, route):
    function = route(blocking_jit, kernel("def g(a: int): return np.full(3, 100)[0] // a"))
    for _ in range(2):
        assert function(-7) == -15
        with pytest.raises(ZeroDivisionError):
            function(0)


def test_from_the_cache(tmp_path):
    for hits in range(2):
        with open_jit(compilers=1, cache_dir=tmp_path) as jit:
            f = jit.compile(kernel("def f(n: int): return np.arange(n)"))["f"]
            assert (f(2).tolist(), jit.statistics().cache_hits) == ([0, 1], hits)


def test_through_ctypes_an_error_is_unraisable(blocking_jit, monkeypatch):
    seen = []
    monkeypatch.setattr("sys.unraisablehook", lambda each: seen.append(each.exc_type))
    pointer = blocking_jit.compile(kernel(QUOTIENT))["g"].to_ctypes()
    assert (pointer(7), pointer(0), seen) == (14, 0, [ZeroDivisionError])


def test_a_ufunc_with_loops_for_two_types(blocking_jit):
    text = "def steps(x):\n    n = 0\n    while x > 1:\n        x, n = x // 2, n + 1\n    return n"
    ufunc = blocking_jit.vectorize([kernel(text, {"x": each}) for each in ("i64", "f64")])
    assert ufunc(np.array([1, 2**62 + 1])).tolist() == [0, 62]
    assert ufunc(np.array([9.5]))[0] == 3
    with pytest.raises(jitactors.JitError):
        blocking_jit.vectorize(kernel(accumulate))


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("opt", [0, 2])
def test_deep_recursion_raises_on_any_thread(blocking_jit, guard, opt):
    text = "def f(n: int): return 0 if n == 0 else f(n - 1) + np.ones(2).size"
    f, found = blocking_jit.compile(kernel(text), guard=guard, opt=opt)["f"], []

    def call():
        with contextlib.suppress(RecursionError):
            found.append(f(-1))
        found.append(f(200))

    call()
    (thread := threading.Thread(target=call)).start()
    thread.join()
    assert found == [400, 400]


def test_the_arrays_of_text_are_zeroed_and_limited(blocking_jit):
    text = """
    def f(n: int, turns: int):
        total = 0.0
        for _ in range(turns):
            x = np.empty(n)
            total += x.sum()
            x[:] = 1
        return total"""
    f = blocking_jit.compile(kernel(text, memory_limit=16_000))["f"]
    assert f(2000, 1000) == 0
    with pytest.raises(MemoryError, match="memory_limit"):
        f(2001, 1)
    with pytest.raises(MemoryError):
        blocking_jit.compile(kernel(text))["f"](2**25 + 1, 1)


HOLDING = """
def fail(x, how):
    y = x * 2
    while how == 2:
        y[0] += 1
    return y[:: 1 // how]

def f(how: int):
    kept = np.ones(1 << 19), 1
    return fail(kept[0] + 1, how)[1:]
"""


@linux_only
@native_only
async def test_arrays_are_freed_after_a_result_an_exception_or_a_stop(jit):
    f = (await jit.compile(kernel(HOLDING), guard=True))["f"]

    async def growth():
        before = psutil.Process().memory_info().rss
        for _ in range(15):
            assert f(1)[0] == 4
            with pytest.raises(ZeroDivisionError):
                f(0)
            with trio.move_on_after(0.02):
                await f.in_thread(2)
        return psutil.Process().memory_info().rss - before

    await growth()
    assert await growth() < 30 << 20  # one array from each call would be 60 MiB


def test_a_formula_that_a_release_pickled(blocking_jit):
    stored = pickle.loads((ROOT / "tests/stored/formula-0.3.0.pickle").read_bytes())
    assert (stored.parameters, stored.result) == ({"a": "f64", "b": "f32", "n": "i64"}, "f64")
    assert "a * exp(b)" in repr(stored)
    assert blocking_jit.compile(stored)["formula"](7.0, 1.0, 3) == pytest.approx(7 * math.e)
    assert blocking_jit.vectorize(stored)(7.0, np.float32(1), 0) == 3
