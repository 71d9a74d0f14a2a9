"""Queries that inline their helpers from a library."""

import ctypes
import math

import pytest

import jitactors

from .. import large
from ..programs import ir_from, needs
from ..support import address_of, code_bytes, constant, forwarder, linux_only

LIBRARY = """
@calls = internal global i64 0
@total = global i64 0
@mine = internal thread_local global i64 0
@steps = private constant [2 x i64] [i64 10, i64 20]
declare double @cos(double)
declare i64 @outside()

define internal i64 @count(ptr %at) {
  %old = load i64, ptr %at
  %new = add i64 %old, 1
  store i64 %new, ptr %at
  ret i64 %new
}
define i64 @tick() { %r = call i64 @count(ptr @calls)  ret i64 %r }
define i64 @add_total() { %r = call i64 @count(ptr @total)  ret i64 %r }
define i64 @local() { %r = call i64 @count(ptr @mine)  ret i64 %r }
define i64 @step() {
  %at = getelementptr i64, ptr @steps, i64 1
  %r = load i64, ptr %at
  ret i64 %r
}
define i64 @nested() { %r = call i64 @step()  ret i64 %r }
define i64 @opaque() noinline { %r = call i64 @tick()  ret i64 %r }
define i64 @calls_out() { %r = call i64 @outside()  ret i64 %r }
define double @cosine(double %x) { %r = call double @cos(double %x)  ret double %r }
define internal i64 @hidden() { ret i64 3 }
define ptr @private_pointer() { ret ptr @hidden }
define ptr @public_pointer() { ret ptr @tick }
"""


async def library(jit, source=LIBRARY, **options):
    imports = {"outside": jitactors.callback("i64()", lambda: 99)}
    return await jit.compile(source, imports=imports, name="helpers", **options)


@pytest.mark.parametrize("library_opt", [0, 2])
@pytest.mark.parametrize("opt", [0, 2, "tiered"])
async def test_the_library_keeps_its_globals(jit, library_opt, opt):
    helpers = await library(jit, opt=library_opt)
    for name in ("tick", "local", "opaque"):
        query = await jit.compile(forwarder(to=name), inline_from=[helpers], opt=opt)
        first = helpers[name]()
        assert (list(query), query["f"]()) == (["f"], first + 1)
        await jit.wait_idle()
        await jit.reoptimize(query, 1)
        assert (query["f"](), helpers[name]()) == (first + 2, first + 3)


@linux_only
async def test_helpers_are_inlined_and_folded(jit):
    helpers = await library(jit)
    query = await jit.compile(forwarder(to="nested", plus=1), inline_from=[helpers])
    assert "ret i64 21" in (await jit.inspect(query)).ir
    source = """declare double @cosine(double)
    define double @f() { %r = call double @cosine(double 1.0)  ret double %r }"""
    query = await jit.compile(source, inline_from=[helpers])
    assert query["f"]() == math.cos(1) and "call" not in (await jit.inspect(query)).ir
    query = await jit.compile(forwarder(to="opaque"), inline_from=[helpers])
    assert "call i64 @opaque" in (await jit.inspect(query)).ir


async def test_a_variable_is_one_object_under_both_names(jit):
    source = """
    @total = external global i64
    declare i64 @add_total()
    define i64 @f() {
      store i64 5, ptr @total
      call i64 @add_total()
      %r = load i64, ptr @total
      ret i64 %r
    }"""
    helpers = await library(jit)
    assert (await jit.compile(source, inline_from=[helpers]))["f"]() == 6
    assert helpers.variable("total", ctypes.c_int64).value == 6


async def test_inlined_code_sees_the_names_and_addresses_of_the_library(jit):
    helpers = await library(jit)
    own = constant(1, "outside") + constant(1, "count") + constant(1, "step")
    for name, value in (("calls_out", 99), ("nested", 20)):
        assert (await jit.compile(own + forwarder(to=name), inline_from=[helpers]))["f"]() == value
    for name in ("private_pointer", "public_pointer"):
        source = f"declare ptr @{name}()  define ptr @f() {{ %r = call ptr @{name}()  ret ptr %r }}"
        assert (await jit.compile(source, inline_from=[helpers]))["f"]() == helpers[name]()
    assert helpers["public_pointer"]() == address_of(helpers["tick"].to_ctypes())


async def test_the_order_of_lookup(jit):
    one, two, three = [await jit.compile(constant(n, "g")) for n in (1, 2, 3)]
    space = await jit.namespace()
    await jit.compile(constant(4, "g"), namespace=space)
    for options, value in [
        ({}, 1),
        ({"imports": {"g": three["g"]}}, 3),
        ({"imports": space}, 4),
        ({"namespace": space}, 1),
    ]:
        assert (await jit.compile(forwarder(), inline_from=[one, two], **options))["f"]() == value


async def test_a_helper_may_have_the_name_of_a_builtin(jit):
    helpers = await jit.compile("define i32 @abs(i32 %x) noinline { ret i32 7 }")
    source = "declare i32 @abs(i32)  define i32 @f() { %r = call i32 @abs(i32 -1)  ret i32 %r }"
    assert (await jit.compile(source, inline_from=[helpers]))["f"]() == 7


async def test_mistakes_name_both_modules(jit):
    helpers = await library(jit)
    for name in ("cosine", "total"):
        with pytest.raises(jitactors.SignatureError, match=f"'f' declares {name} .* 'helpers'"):
            await jit.compile(forwarder(to=name), inline_from=[helpers])
    with pytest.raises(jitactors.LinkError, match="hidden"):
        await jit.compile(forwarder(to="hidden"), inline_from=[helpers])
    for wrong in (helpers, [helpers["tick"]]):
        with pytest.raises(TypeError, match="inline_from takes"):
            await jit.compile(constant(1), inline_from=wrong)
    await jit.free_generated_code([helpers])
    with pytest.raises(jitactors.NotLoadedError):
        await jit.compile(constant(1), inline_from=[helpers])


@pytest.mark.parametrize("opt", [0, 2])
async def test_a_query_is_bound_to_the_program_that_the_library_had(jit, no_collector, opt):
    helpers = await jit.compile(constant(1, "g"))
    query = await jit.compile(forwarder(), inline_from=[helpers], opt=opt)
    await jit.replace(helpers, constant(2, "g"))
    assert (query["f"](), await jit.free_generated_code([helpers])) == (1, [])
    await jit.replace(query, forwarder(plus=10))
    assert query["f"]() == 11
    await jit.replace(query, forwarder(plus=10), inline_from=[helpers])
    del helpers
    assert query["f"]() == 12
    del query
    assert await code_bytes(jit) == 0


async def test_the_cache_covers_the_library(tmp_path):
    for value, hits in ((1, 0), (2, 0), (1, 2)):
        async with jitactors.open_jit(compilers=1, cache_dir=tmp_path / "cache") as jit:
            helpers = await jit.compile(constant(value, "g"))
            assert (await jit.compile(forwarder(), inline_from=[helpers]))["f"]() == value
            assert (await jit.statistics()).cache_hits == hits


async def test_libraries_may_be_many_large_or_queries_themselves(jit):
    many = [await library(jit, large.profiled(LIBRARY), opt="tiered")]
    for n in range(10):
        source = forwarder(f"g{n}", f"g{n - 1}" if n else "tick", plus=1)
        many.append(await jit.compile(source, inline_from=many[-1:]))
    query = await jit.compile(large.split(forwarder(to="g9")), inline_from=many)
    assert (query["f"](), many[0]["tick"]()) == (11, 2)


THROWING = """
#include <stdexcept>
#include <string>
static int parsed;
extern "C" long parse(const char *text) {
  try { long value = std::stol(text); parsed++; return value; }
  catch (const std::invalid_argument &) { return -parsed; }
}
"""


@needs("clang")
@pytest.mark.parametrize("flags", [("-O0", "-g"), ("-O2",)])
async def test_a_library_in_cxx(jit, flags):
    helpers = await jit.compile(ir_from(THROWING, *flags, language="c++"), libraries=["stdc++"])
    source = ir_from("long parse(char *); long f(char *s) { return parse(s) * 2; }")
    f = (await jit.compile(source, inline_from=[helpers]))["f"]
    assert [f(b"21"), helpers["parse"](b"1"), f(b"x")] == [42, 1, -4]
