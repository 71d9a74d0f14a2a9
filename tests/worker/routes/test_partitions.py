"""One large module on all compilers."""

import ctypes

import pytest
import trio

import jitactors

from ... import large, programs
from ...support import (
    ADD,
    COUNTER,
    CRASH,
    HANG,
    PATIENCE,
    code_bytes,
    eventually,
    kill,
    with_startup,
)

# Its callers lie at both ends of the source, and so in different partitions.
SHARED = """
@count = internal global i64 0
@per_thread = internal thread_local global i64 100
@table = internal constant [2 x ptr] [ptr @small, ptr @other_name]
$once = comdat any
define linkonce_odr i64 @once() noinline comdat { ret i64 7 }
@other_name = internal alias i64 (), ptr @once
define internal i64 @small() {
  %old = atomicrmw add ptr @count, i64 1 monotonic
  %own = atomicrmw add ptr @per_thread, i64 1 monotonic
  %sum = add i64 %old, %own
  ret i64 %sum
}
"""


def user(name):
    return f"""
    define i64 @{name}(i64 %i) {{
      %at = getelementptr ptr, ptr @table, i64 %i
      %function = load ptr, ptr %at
      %a = call i64 %function()
      %b = call i64 @other_name()
      %sum = add i64 %a, %b
      ret i64 %sum
    }}
    define i64 @{name}_direct() {{ %r = call i64 @small()  ret i64 %r }}
    define ptr @{name}_address() {{ ret ptr @small }}
    """


SOURCE = SHARED + large.split(user("first")) + user("last")


@pytest.mark.parametrize(("opt", "later"), [(0, 2), (2, 0), ("tiered", 1)])
async def test_partitions_share_one_program(jit, opt, later):
    module = await jit.compile(SOURCE, opt=opt)
    assert [module[f"pad{n}"](10) for n in range(8)] == list(range(10, 18))
    assert [module["first"](0), module["last"](0), module["last"](1)] == [107, 109, 14]
    assert (address := module["first_address"]()) == module["last_address"]()
    await jit.reoptimize(module, later)
    assert [module["first_direct"](), module["last_direct"](), module["first"](0)] == [
        104,
        106,
        115,
    ]
    assert await module["last_direct"].in_thread() == 105
    assert module["first_address"]() == module["last_address"]() == address
    await jit.replace(module, SOURCE)
    assert module["last"](0) == 107


async def test_both_compilers_build_it():
    async with jitactors.open_jit(compilers=2) as jit:
        await jit.compile(SOURCE)
        statistics = await jit.statistics()
    assert statistics.compiles == 1
    assert all(each.compile_seconds > 0 for each in statistics.compilers)


async def test_a_build_is_the_same_on_any_number_of_compilers():
    stored = set()
    for compilers in (1, 3):
        async with jitactors.open_jit(compilers=compilers) as jit:
            stored.add((await jit.build(SOURCE)).to_bytes())
    assert len(stored) == 1


@pytest.mark.parametrize("opt", [0, 2, "tiered"])
async def test_it_is_stored_and_cached_whole(tmp_path, opt):
    source = SOURCE + large.padding().replace("@pad", "@more")  # so that two workers read it
    async with jitactors.open_jit(cache_dir=tmp_path) as jit:
        artifact = await jit.build(source, opt=opt)
        for module in (await jit.load(artifact), await jit.compile(source, opt=opt)):
            assert module["last"](0) == 107
        statistics = await jit.statistics()
    assert (statistics.compiles, statistics.cache_hits) == (1, 1)


async def test_inspect_lists_every_partition_with_its_inlining(jit):
    inspection = await jit.inspect(await jit.compile(SOURCE))
    assert all(f"pad{n}:" in inspection.assembly for n in range(8))
    for name in ("first_direct", "last_direct"):
        assert "atomicrmw" in inspection.ir.partition(f"@{name}(")[2].partition("\n}")[0]


@pytest.mark.parametrize(
    ("attributes", "words", "is_inlined"),
    [("", 16, True), ("null_pointer_is_valid", 16, False), ("", 4096, False)],
)
async def test_a_wrapper_is_inlined_only_where_llvm_would(jit, attributes, words, is_inlined):
    source = f"""
    define internal i64 @wrapper(i64 %x) {attributes} {{
      %local = alloca [{words} x i64]
      %at = getelementptr i64, ptr %local, i64 %x
      store volatile i64 %x, ptr %at
      %r = load volatile i64, ptr %at
      ret i64 %r
    }}
    define i64 @alternate(i64 %n) {{
      %is_last = icmp eq i64 %n, 0
      br i1 %is_last, label %last, label %more
    last:
      ret i64 0
    more:
      %fewer = sub i64 %n, 1
      %rest = call i64 @alternate(i64 %fewer)
      %own = call i64 @wrapper(i64 %n)
      %r = sub i64 %own, %rest
      ret i64 %r
    }}"""
    module = await jit.compile(large.split(source))
    assert module["alternate"](10) == 5
    assert ("wrapper" not in (await jit.inspect(module)).assembly) == is_inlined


async def test_a_tree_of_wrappers_is_not_inlined_whole(jit):
    levels = [
        f"define internal void @level{n}() {{ {f'call void @level{n - 1}() ' * 2} ret void }}"
        for n in range(1, 26)
    ]
    source = """
    @count = global i64 0
    define internal void @level0() { atomicrmw add ptr @count, i64 1 monotonic  ret void }
    define void @deep() { call void @level25()  ret void }
    define i64 @shallow() { call void @level10()  %r = load i64, ptr @count  ret i64 %r }
    """
    module = await jit.compile(large.split("\n".join([source, *levels])))
    assert module["shallow"]() == 1024


async def test_constructors_and_destructors_run_once(jit):
    notes = []
    note = jitactors.callback("i64(i64)", lambda value: notes.append(value) or 0)
    module = await jit.compile(with_startup(SOURCE), imports={"note": note})
    await jit.reoptimize(module, 1)
    module.close()
    await jit.wait_idle()
    assert notes == [1, -1]


@programs.needs("clang++")
async def test_an_exception_crosses_partitions(jit):
    def cxx(text):
        command = "clang++", "-x", "c++", "-O1", "-S", "-emit-llvm", "-o", "-", "-"
        return programs.output_of(*command, input=text.encode())

    thrower = cxx('extern "C" [[gnu::noinline]] void fail(long x) { throw x; }')
    catcher = cxx(
        'extern "C" void fail(long);'
        'extern "C" long f(long x) { try { fail(x); } catch (long e) { return e + 1; } return 0; }'
    )
    module = await jit.compile([thrower, large.padding(), catcher], libraries=["stdc++"])
    assert module["f"](41) == 42


@pytest.mark.parametrize("opt", [0, "tiered", 2])
async def test_an_invalid_large_source_is_refused(jit, opt):
    invalid = "define i64 @f() { %a = add i64 %b, 1  %b = add i64 %a, 1  ret i64 %b }"
    with pytest.raises(jitactors.CompileError, match="does not dominate"):
        await jit.compile(large.split(invalid), opt=opt)


@pytest.mark.parametrize(
    ("fault", "error"), [(CRASH, jitactors.CompilerCrashed), (HANG, jitactors.CompileTimeout)]
)
async def test_a_fault_in_one_partition_leaves_nothing_behind(fault, error):
    async with jitactors.open_jit(compilers=2, compile_timeout=PATIENCE / 15) as jit:
        module = await jit.compile(COUNTER)
        before = await code_bytes(jit)
        with pytest.raises(error):
            await jit.replace(module, large.split(COUNTER + fault))
        statistics = await jit.statistics()
        assert (statistics.code_bytes, statistics.queue_depth) == (before, 0)
        assert (module["bump"](), (await jit.compile(SOURCE))["last"](0)) == (1, 107)


async def test_a_small_request_passes_a_large_one_which_can_be_cancelled():
    async with jitactors.open_jit(compilers=2) as jit:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(jit.compile, HANG + large.padding(80_000, 40))
            await eventually(lambda: has_worked(jit))
            with trio.fail_after(PATIENCE):
                assert (await jit.compile(ADD))["add"](1, 2) == 3
            nursery.cancel_scope.cancel()
        statistics = await jit.statistics()
        assert (statistics.code_bytes, statistics.modules, statistics.queue_depth) == (0, 0, 0)


async def test_a_cancelled_build_leaves_no_worker_reading_its_source():
    needs_an_edit = "@t = thread_local global i64 0\n"
    async with jitactors.open_jit(compilers=2, compile_timeout=1000) as jit:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: jit.compile(HANG + needs_an_edit + large.padding(), opt=0))
            await eventually(lambda: has_worked(jit))
            nursery.cancel_scope.cancel()
        with trio.fail_after(PATIENCE):
            for compiler in jit.compilers:
                assert (await compiler.ask(jitactors.messages.Compile(ADD)))["add"](1, 2) == 3


async def test_a_lone_worker_never_starts_to_emit_a_source_that_needs_an_edit():
    unused = HANG.replace("define", "define internal")  # only an unedited source still has it
    source = unused + "@t = thread_local global i64 0\n" + large.padding()
    async with jitactors.open_jit(compilers=1) as jit:
        for _ in range(6):  # trio wakes the dispatcher and the owner in either order
            assert (await jit.compile(source, opt=0))["pad3"](4) == 7
        assert (await jit.statistics()).restarts == 0


async def test_identical_large_requests_share_a_timeout():
    async def time_out():
        with pytest.raises(jitactors.CompileTimeout):
            await jit.compile(HANG + large.padding(2000))

    async with jitactors.open_jit(compilers=2, compile_timeout=0.5) as jit:
        async with trio.open_nursery() as nursery:
            for _ in range(6):
                nursery.start_soon(time_out)
        assert (await jit.statistics()).restarts < 6


async def has_worked(jit):
    return (await jit.statistics()).compile_seconds


async def test_it_survives_a_killed_worker():
    async def kill_one():
        await eventually(lambda: has_worked(jit))
        kill(pid)

    async with jitactors.open_jit(compilers=2) as jit, trio.open_nursery() as nursery:
        pid = (await jit.statistics()).compilers[1].pid
        nursery.start_soon(kill_one)
        module = await jit.compile(large.split(COUNTER))
        assert (module["bump"](), module.variable("count", ctypes.c_int64).value) == (1, 1)
