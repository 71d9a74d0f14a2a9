"""Python functions called from generated code, and where their exceptions go."""

import ctypes
import gc
import math
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest

import jitactors
import jitactors.blocking
from jitactors import SignatureError, callback

from ...support import code_bytes, forwarder, mappings, native_only, portable

# A declared type, its IR, and values at its edges.
SCALARS = {
    "bool": ("i1", [True, False]),
    "i8": ("i8", [-128, 127]),
    "u8": ("i8", [0, 255]),
    "i13": ("i13", [-4096, 4095]),
    "u16": ("i16", [65535]),
    "i32": ("i32", [-(2**31), 2**31 - 1]),
    "u32": ("i32", [2**32 - 1]),
    "i64": ("i64", [-(2**63), 2**63 - 1]),
    "u64": ("i64", [2**64 - 1]),
    "f32": ("float", [-1.5, math.inf]),
    "f64": ("double", [0.1, -0.0]),
    "ptr": ("ptr", [0, 2**64 - 1]),
}
MANY = ["i64", "f64", "i8", "f32"] * 6


def relay(name, result, *kinds):
    """`name` passes its arguments to the import `py_name`."""
    parameters = ", ".join(f"{kind} %a{n}" for n, kind in enumerate(kinds))
    return f"""
    declare {result} @py_{name}({", ".join(kinds)})
    define {result} @{name}({parameters}) {{
      %value = call {result} @py_{name}({parameters})
      ret {result} %value
    }}
    """


OTHERS = """
declare void @py_void()
define void @void() {
  call void @py_void()
  ret void
}
declare signext i8 @py_extended(i8 zeroext)
define i32 @extended() {
  %byte = call signext i8 @py_extended(i8 zeroext 200)
  %wide = sext i8 %byte to i32
  ret i32 %wide
}
define void @twice(ptr %out) {
  %first = call i64 @py_i64(i64 1)
  store i64 %first, ptr %out
  %second = call double @py_f64(double 2.0)
  %next = getelementptr i64, ptr %out, i64 1
  store double %second, ptr %next
  ret void
}
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
define ptr @on_native_thread(ptr %argument) {
  %cell = alloca i64
  call i32 @pthread_create(ptr %cell, ptr null, ptr @py_ptr, ptr %argument)
  %thread = load i64, ptr %cell
  call i32 @pthread_join(i64 %thread, ptr %cell)
  %result = load ptr, ptr %cell
  ret ptr %result
}
"""


class Rig:
    """A module whose callbacks all run `action`."""

    def __init__(self, jit):
        relays = {name: f"{name}({name})" for name in SCALARS}
        relays["many"] = f"i64({', '.join(MANY)})"
        pieces = [relay(name, kind, kind) for name, (kind, _) in SCALARS.items()]
        pieces += [relay("many", "i64", *(SCALARS[each][0] for each in MANY)), OTHERS]
        imports = {
            f"py_{name}": callback(text, lambda *args: self.action(*args))
            for name, text in {**relays, "void": "void()", "extended": "i8(u8)"}.items()
        }
        self.module = jit.compile(portable("".join(pieces)), signatures=relays, imports=imports)
        self.importer = jit.compile(relay("f", "i64", "i64"), imports={"py_f": self.module["i64"]})

    def __call__(self, name, action):
        self.action = action
        return self.module[name]


@pytest.fixture(scope="module")
def rig():
    with jitactors.blocking.open_jit(compilers=1) as jit:
        return Rig(jit)


@pytest.fixture
def unraisable(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(report.exc_value))
    return seen


def fail(*args):
    raise LookupError(*args)


@pytest.mark.parametrize("name", SCALARS)
def test_every_scalar_goes_both_ways(rig, name):
    seen, values = [], SCALARS[name][1]
    function = rig(name, lambda value: seen.append(value) or value)
    assert repr([function(each) for each in values]) == repr(seen) == repr(values)


def test_void_ignores_the_result(rig):
    seen = []
    assert rig("void", lambda: seen.append(1) or "anything")() is None
    assert seen == [1]


def test_an_extended_result(rig):
    assert rig("extended", lambda byte: -byte // 2)() == -100


def test_parameters_on_the_stack(rig):
    seen, values = [], [-n - 0.5 * kind.startswith("f") for n, kind in enumerate(MANY)]
    values = [each if each % 1 else int(each) for each in values]
    assert rig("many", lambda *args: seen.extend(args) or 7)(*values) == 7
    assert seen == values


def test_results_are_converted_as_arguments_are(rig):
    cell = ctypes.c_int()
    for name, result, expected in (
        ("i8", np.int64(-3), -3),
        ("f32", 2, 2.0),
        ("bool", np.True_, True),
        ("ptr", None, 0),
        ("ptr", ctypes.byref(cell), ctypes.addressof(cell)),
    ):
        assert rig(name, lambda _, result=result: result)(0) == expected


@pytest.mark.parametrize(
    ("name", "result", "error", "message"),
    [
        ("i64", None, TypeError, "must be an integer, not NoneType"),
        ("i64", (1,), TypeError, "must be an integer, not tuple"),
        ("i8", 128, OverflowError, "is 128, which does not fit in i8"),
        ("u64", -1, OverflowError, "is -1, which does not fit in u64"),
        ("bool", 2, OverflowError, "is 2, which is not a bool"),
        ("f64", "1", TypeError, "must be a number, not str"),
        ("f32", 1e39, OverflowError, "is 1e.39, which does not fit in f32"),
        ("ptr", b"gone", TypeError, "must be None, an address or a ctypes pointer"),
        ("ptr", -1, OverflowError, "is -1, which does not fit in ptr"),
    ],
)
def test_a_bad_result_raises(rig, name, result, error, message):
    with pytest.raises(error, match=f"the result of the callback py_{name} {message}"):
        rig(name, lambda _: result)(0)


async def test_it_runs_on_the_calling_thread(rig):
    function = rig("u64", lambda _: threading.get_ident())
    assert function(0) == function.nogil(0) == threading.get_ident()
    assert await function.in_thread(0) != threading.get_ident()


def test_a_native_thread_may_call_it(rig):
    function = rig("on_native_thread", lambda offset: threading.get_ident() - offset)
    assert function.nogil(1) + 1 not in (1, threading.get_ident())


def test_nesting(rig):
    factorial = rig("i64", lambda n: n * factorial.nogil(n - 1) if n else 1)
    assert factorial(20) == math.factorial(20)


def test_endless_nesting_is_a_recursion_error(rig):
    function = rig("i64", lambda n: function(n))
    with pytest.raises(RecursionError):
        function(0)


async def test_an_exception_reaches_the_enclosing_call(rig):
    for function in (rig("i64", fail), rig.importer["f"]):
        for call in (function, function.nogil):
            with pytest.raises(LookupError, match="5") as caught:
                call(5)
            assert traceback.extract_tb(caught.tb)[-1].name == "fail"
        with pytest.raises(LookupError, match="6"):
            await function.in_thread(6)
    assert rig("i64", abs)(-1) == 1


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit, StopIteration])
def test_any_exception_comes_through(rig, kind):
    def action():
        raise kind

    with pytest.raises(kind):
        rig("void", action)()


def test_native_code_gets_zero_and_the_first_exception_wins(rig):
    out = np.ones(2, "i8")
    with pytest.raises(LookupError) as caught:
        rig("twice", fail)(out)
    assert (caught.value.args, out.tolist()) == ((1,), [0, 0])


def test_a_nested_call_has_its_own_exception(rig):
    seen = []

    def action(n):
        if n == 2:  # the outer call's second callback, after its first has failed
            seen.append(rig.module["i8"](-1))
            with pytest.raises(LookupError, match="9"):
                rig.module["i8"](9)
            seen.append("caught")
        return fail(n) if n in (1, 9) else n

    with pytest.raises(LookupError, match="1"):
        rig("twice", action)(bytearray(16))
    assert seen == [-1, "caught"]


def test_each_thread_gets_its_own_exception(rig):
    barrier, seen = threading.Barrier(3), {}
    function = rig("i64", lambda n: (barrier.wait(), fail(n) if n else n)[1])

    def work(n):
        try:
            seen[n] = function.nogil(n)
        except LookupError as error:
            seen[n] = error.args

    threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert seen == {0: 0, 1: (1,), 2: (2,)}


def test_with_no_enclosing_call_it_is_unraisable(rig, unraisable):
    assert rig("i64", fail).to_ctypes()(3) == 0
    assert rig("on_native_thread", fail).nogil(4) == 0
    assert [each.args for each in unraisable] == [(3,), (4,)]


def test_no_path_leaks_a_reference(rig):
    large = 2**62 + len(SCALARS)
    before = sys.getrefcount(large)
    for _ in range(10):
        rig("i64", lambda _: large)(0)
        rig("void", lambda: large)()
        with pytest.raises(OverflowError):
            rig("i8", lambda _: large)(0)
    gc.collect()
    assert sys.getrefcount(large) == before
    kept, reference = [], [large + 1]
    rig("i64", lambda value: kept.append(value) or 0)(large)
    assert list(map(sys.getrefcount, kept)) == list(map(sys.getrefcount, reference))


async def test_a_callback_may_drop_the_last_handle(jit):
    imports = {"g": callback("i64()", lambda: function.close() or 1)}
    function = (await jit.compile(forwarder(plus=1), imports=imports))["f"]
    assert function() == 2
    assert await code_bytes(jit) == 0


async def test_a_cycle_through_a_callback_is_collected(jit):
    class Owner:
        def answer(self):
            return 42

    owner = Owner()
    owner.module = await jit.compile(forwarder(), imports={"g": callback("i64()", owner.answer)})
    assert owner.module["f"]() == 42
    watch = weakref.ref(owner)
    del owner
    await jit.wait_idle()
    gc.collect()
    assert (watch(), await code_bytes(jit)) == (None, 0)


@native_only
async def test_no_writable_and_executable_mapping_appears(jit):
    def dangerous():
        return sum(end - start for start, end, mode, _ in mappings() if mode.startswith("rwx"))

    before = dangerous()
    imports = {f"g{n}": callback("i64()", lambda n=n: n) for n in range(500)}
    source = "".join(forwarder(f"f{n}", f"g{n}") for n in range(500))
    module = await jit.compile(source, imports=imports, opt=0)
    assert [module[f"f{n}"]() for n in range(500)] == list(range(500))
    assert dangerous() <= before


async def test_a_callback_is_checked_against_the_declaration(jit):
    for declaration, message in (
        ("declare i32 @g(i64)", "the callback g: .* the result is i64, not i32"),
        ("declare i64 @g(double)", "parameter 1 is i64, not double"),
        ("declare i64 @g(i64, ...)", "variable arguments"),
        ("@g = external global i64", "the IR declares data"),
    ):
        with pytest.raises(SignatureError, match=message):
            await jit.compile(declaration, imports={"g": callback("i64(i64)", abs)})


@pytest.mark.parametrize(
    ("signature", "function", "error", "message"),
    [
        ("i64(", abs, SignatureError, "bad signature"),
        ("void(f64[n], n: i64)", abs, SignatureError, "only scalars, tuples and ptr, not f64"),
        ("void(cancel)", abs, SignatureError, "only scalars, tuples and ptr, not cancel"),
        (abs, "i64()", TypeError, "a signature must be a str"),
        ("i64()", 3, TypeError, "needs a callable, not int"),
    ],
)
def test_a_bad_callback_is_refused_at_once(signature, function, error, message):
    with pytest.raises(error, match=message):
        callback(signature, function)


def test_an_async_function_is_refused():
    async def step(): ...

    with pytest.raises(TypeError, match="cannot be async"):
        jitactors.callback("void()", step)
