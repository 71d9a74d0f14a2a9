"""The differential test's second half: each pair of features gives what a plain O0 build gives."""

import contextlib
import ctypes
import functools
import itertools

import pytest

import jitactors

from ... import programs
from ...support import linux_only, native_only
from . import moves
from .corpus import CORPUS

np = pytest.importorskip("numpy")
pytestmark = [linux_only, native_only, programs.needs("clang"), pytest.mark.long]

FEATURES = [
    "artifact",
    "namespace",
    "inline_from",
    "ufunc",
    "guard",
    "thread_local",
    "promotion",
    "move",
]
CHOSEN = (
    *("counters/kept", "counters/indirect", "sharing/", "namespace_addresses/", "thread_locals/"),
    *("outside_bodies/", "tail_calls/", "loops.cpp -O2"),
)
# Every fixture is called from here, after a loop. `hook` may raise, and `redefined` be redefined.
DRIVER = """
@turns = {storage}
@hook = global ptr null
@redefined.at = constant ptr @redefined
declare {result} @{function}()
define i64 @redefined() {{ ret i64 0 }}
define i1 @is_optimised() noinline {{
  %home = alloca i64
  store i64 1, ptr %home
  %one = load i64, ptr %home
  %folded = call i1 @llvm.is.constant.i64(i64 %one)
  ret i1 %folded
}}
define i64 @crossed(i64 %mode) noinline {{
entry:
  store i64 0, ptr @turns
  br label %loop
loop:
  %old = load volatile i64, ptr @turns
  %new = add i64 %old, 1
  store i64 %new, ptr @turns
  %more = icmp ult i64 %new, 9
  br i1 %more, label %loop, label %done
done:
  switch i64 %mode, label %fixture [i64 1, label %hook  i64 2, label %pointer  i64 3, label %tier]
hook:
  %hooked = load ptr, ptr @hook
  %h = call i64 %hooked()
  ret i64 %h
pointer:
  %target = load ptr, ptr @redefined.at
  %p = call i64 %target()
  ret i64 %p
tier:
  %is = call i1 @is_optimised()
  %t = zext i1 %is to i64
  ret i64 %t
fixture:
  %value = call {result} @{function}()
  %wide = zext {result} %value to i128
  %r = trunc i128 %wide to i64
  ret i64 %r
}}
"""
QUERY = """declare i64 @crossed(i64)
define i64 @query(i64 %x) { %r = call i64 @crossed(i64 %x)  ret i64 %r }"""
HOOK = "declare i64 @fail()  define ptr @at() { ret ptr @fail }"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "libturns.so"
    return programs.shared_library(path, "_Thread_local long turns;")


async def load(jit, sources, libraries, features):
    options = {"guard": "guard" in features}
    if "namespace" in features:
        options["namespace"] = await jit.namespace()
    opt = "tiered" if {"promotion", "move"} & features else 2 * bool(features)
    if "artifact" in features:
        built = await jit.build(sources, opt=opt, libraries=libraries)
        module = await jit.load(jitactors.Artifact.from_bytes(built.to_bytes()), **options)
    else:
        module = await jit.compile(sources, opt=opt, libraries=libraries, **options)
    if "namespace" in features:
        await jit.compile("define i64 @redefined() { ret i64 1 }", **options)
    return module


async def entry_to(jit, module, features):
    function = module["crossed"]
    if "inline_from" in features:
        guard = "guard" in features
        function = (await jit.compile(QUERY, inline_from=[module], guard=guard))["query"]
    if "ufunc" in features:
        ufunc = await jit.vectorize(function)
        return lambda mode: int(ufunc(np.array([mode]))[0])
    return function


async def results(jit, fixture, driver, library, hook, features):
    storage = "external thread_local global i64" if "thread_local" in features else "global i64 0"
    sources = [fixture.read(), driver(storage=storage)]
    libraries = [*fixture.libraries, *[library] * ("thread_local" in features)]
    with moves.held_back() if "move" in features else contextlib.nullcontext():
        module = await load(jit, sources, libraries, features)
        module.variable("hook", ctypes.c_size_t).value = hook
        call = await entry_to(jit, module, features)
        loops = moves.loops_of(*sources) if "move" in features else ()
        places = [each for each in loops if each[0] == "crossed"]
        for place in places:
            await moves.move_at(jit, module, *place, turns=2)
        found = [call(0)]
        assert all(moves.has_moved(module, loop) for _, loop, _ in places)
    if "promotion" in features:
        for _ in range(50_000):  # enough for a large module to get hot
            call(3)
        module._module.state.first_use()
        await jit.wait_idle()
        assert call(3) == 1
    with pytest.raises(ZeroDivisionError):
        call(1)
    assert call(2) == ("namespace" in features)
    return [*found, call(0)]


@pytest.mark.parametrize("fixture", [each for each in CORPUS if each.id.startswith(CHOSEN)])
async def test_every_pair_of_features_gives_the_same_program(jit, fixture, library):
    with await jit.compile(fixture.read(), opt=0, libraries=fixture.libraries) as alone:
        result = alone[fixture.function]._export.signature.result.ir
    driver = functools.partial(DRIVER.format, function=fixture.function, result=result)
    owner = await jit.compile(HOOK, imports={"fail": jitactors.callback("i64()", lambda: 1 // 0)})
    observe = functools.partial(results, jit, fixture, driver, library, owner["at"]())
    expected = await observe(set())
    for pair in itertools.combinations(FEATURES, 2):
        assert await observe(set(pair)) == expected, pair
