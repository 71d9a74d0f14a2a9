"""`jitactors.native`: which code runs, when it goes stale, and where it can be called from."""

import array
import asyncio
import concurrent.futures
import functools
import gc
import importlib
import pickle
import sys

import pytest
import trio

import jitactors
from jitactors._platform.host import SYSTEM

from ..support import linux_only, posix_only, python
from .oracle import np
from .test_table import defined

SCALE, TABLE = 2, np.arange(3.0)


@jitactors.native
def doubled(x, times=2):
    """Its documentation."""
    return x * times


def helper(x):
    return x + 1


def scaled(x):
    return helper(x) * SCALE + TABLE[0]


def spin(n):
    while n:
        n = n % 7 + 1


@pytest.fixture
def native(blocking_jit):
    return functools.partial(jitactors.native, jit=blocking_jit)


def test_it_is_called_like_its_function(native):
    f = native(doubled.__wrapped__)
    assert (f.__name__, f.__doc__) == ("doubled", "Its documentation.")
    for _ in range(2):
        found = f(3), f(3.0), f(times=5, x=1), f(1, times=1j), f(True, True), f.nogil(4, 3)
        assert list(map(repr, found)) == ["6", "6.0", "5", "1j", "1", "12"]
        assert f(np.int8(100)) == 200
        assert f(np.float32(0.1), 0.1) == np.float32(0.1) * np.float32(0.1)
        with pytest.raises(TypeError, match=r"doubled.*'x'"):
            f()
        with pytest.raises(OverflowError):
            f(2**64)
    f.close()
    with pytest.raises(jitactors.ClosedError):
        f(3)


def test_each_type_and_layout_is_compiled_once(native, blocking_jit):
    f, matrix = native(lambda x: x[-1] + x[0]), np.arange(6.0).reshape(2, 3)
    given = [matrix, matrix.T, matrix[0], matrix[0, ::2], b"ab", array.array("h", [1, 2]), (1, 2.5)]
    before = blocking_jit.statistics().compiles
    for each in given * 3:
        assert np.array_equal(f(each), each[-1] + each[0])
    assert blocking_jit.statistics().compiles - before == len(given)


UNFIT = [
    ([1.0], r"not list; pass np.asarray"),
    ("text", "not str"),
    (np.ma.array([1.0]), "filled"),
    (np.ones(2, "f2"), "no dtype float16"),
    (np.ones(2, ">f8"), "byte"),
    (np.array(1.0), "item"),
    (np.zeros(17, "u1")[1:].view("f8"), "align"),
]


@pytest.mark.parametrize(("value", "message"), UNFIT)
def test_an_unfit_argument_is_named(native, value, message):
    f = native(lambda x: x[0])
    assert f(np.ones(2)) == f(np.ones(2)) == 1
    with pytest.raises((TypeError, ValueError), match=message):
        f(value)


def test_nothing_is_stale(native, blocking_jit, monkeypatch):
    f, module = native(scaled), sys.modules[__name__]
    changes = [
        lambda: monkeypatch.setattr(module, "SCALE", 2.5),
        lambda: monkeypatch.setattr(module, "helper", doubled),
        lambda: monkeypatch.setattr(doubled.__wrapped__, "__defaults__", (7,)),
        lambda: monkeypatch.setattr(module, "TABLE", np.ones(3)),
        lambda: TABLE.fill(9),
        lambda: setattr(TABLE, "dtype", np.int64),
    ]
    assert f(1) == f(1) == 4
    blocking_jit.wait_idle()
    modules = blocking_jit.statistics().modules
    for change in changes:
        change()
        assert f(1) == f(1) == scaled(1)
    blocking_jit.wait_idle()
    assert blocking_jit.statistics().modules <= modules


def test_cells_and_shadowed_builtins_are_noticed(native):
    step = 1
    f = native(lambda x: x + step)
    assert f(1) == f(1) == 2
    step = 0.5
    assert f(1) == 1.5
    g = native(function := defined("def f(x): return abs(x)\n"))
    assert g(-1) == g(-1) == 1
    function.__globals__["abs"] = helper
    assert g(-1) == 0


def test_an_edited_file_is_never_taken_for_the_function(native, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (path := tmp_path / "edited.py").write_text("def f(x):\n    return x + 1\n")
    module = importlib.import_module("edited")
    path.write_text("def f(x):\n    return x - 1\n")
    with pytest.raises(jitactors.CompileError, match="has been edited"):
        native(module.f)(5)
    path.write_text("def f(x):\n    return x * 10\n")
    assert native(importlib.reload(module).f)(5) == 50
    del sys.modules["edited"]


def test_a_function_with_no_source_is_told_to_pass_text(native):
    with pytest.raises(jitactors.CompileError, match=r"no source.*pass its text"):
        native(eval("lambda x: x"))(1)


def test_results_keep_their_memory_and_nothing_else(native, blocking_jit):
    f, x = native(lambda x: (x, x[1:], (x * 2)[::-1])), np.arange(3.0)
    same, view, new = f(x)
    assert same is x
    view[0] = 7
    assert x[1] == 7
    blocking_jit.wait_idle()
    modules = blocking_jit.statistics().modules
    del f, x, same
    gc.collect()
    blocking_jit.wait_idle()
    assert blocking_jit.statistics().modules < modules
    assert (view.tolist(), new.tolist()) == ([7, 2], [4, 2, 0])


def test_threads_race_to_compile_and_to_call(native, quick_switching):
    f, values = native(doubled.__wrapped__), [1, 2.5, 1j, True] * 500
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(f, values)) == list(pool.map(f.nogil, values)) == [e * 2 for e in values]
        )


async def test_in_thread_compiles_and_stops_under_trio(native):
    assert await native(helper).in_thread(x=1) == 2
    if SYSTEM.features:
        await (f := native(spin)).in_thread(0)
        with trio.move_on_after(0.05) as scope:
            await f.in_thread(1)
        assert scope.cancelled_caught


def test_in_thread_under_asyncio(native):
    assert asyncio.run(native(helper).in_thread(1.5)) == 2.5


def test_it_pickles_as_a_function_does():
    assert pickle.loads(pickle.dumps(doubled)) is doubled


SCRIPT = """
import multiprocessing, os, signal, sys, threading
import jitactors

@jitactors.native
def twice(x):
    return x * 2

@jitactors.native(opt="tiered")
def spin(n):
    while n:
        n = n % 7 + 1

if __name__ == "__main__":
    assert twice(1) == 2 and "numpy" not in sys.modules
    if sys.argv[1] == "interrupt":
        spin(0)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            spin(1)
        except KeyboardInterrupt:
            print("stopped")
    else:
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            print(pool.map(twice, [2, 1.5]))
"""


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("spawn", "[4, 3.0]"),
        pytest.param("fork", "[4, 3.0]", marks=posix_only),
        pytest.param("interrupt", "stopped", marks=linux_only),
    ],
)
def test_the_default_jit_in_a_program(tmp_path, case, expected):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    assert python(script, case).stdout.strip() == expected


def test_a_method_is_bound_as_a_function_is(blocking_jit):
    class Holder:
        @jitactors.native(jit=blocking_jit)
        def method(self, x):
            return x + 1

        @staticmethod
        @jitactors.native(jit=blocking_jit)
        def static(x):
            return x + 1

    assert Holder().static(1) == Holder.method(None, 1) == 2
    with pytest.raises(TypeError, match=r"argument self: .* not Holder"):
        Holder().method(1)


def test_vectorize_says_how_to_pass_one(blocking_jit):
    function = jitactors.native(lambda x: x + 1)
    with pytest.raises(TypeError, match=r"not Native; pass it through jitactors.kernel\(\)"):
        blocking_jit.vectorize(function)
    assert blocking_jit.vectorize(jitactors.kernel(function, {"x": "f64"}))(1.0) == 2
