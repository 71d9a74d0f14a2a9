"""A large tiered module goes up by function."""

import ctypes
import logging
import threading

import pytest
import trio

import jitactors
from jitactors._actors.compiler.building import Building
from jitactors._actors.compiler.pipeline import Pipeline

from ... import large
from ...support import COUNTER, address_of, code_bytes, eventually

HOT = 300_000  # turns of a loop
SOURCE = large.profiled(
    large.loop("threes", "add i64 %x, 3")
    + large.loop("fives", "add i64 %x, 5")
    + large.loop("inner", "add i64 %x, 7", "internal")
    + large.loop("pointed_to", "add i64 %x, 9", "internal")
    + COUNTER
    + """
    @pointer = global ptr @pointed_to
    define i64 @outer(i64 %n) { %r = call i64 @inner(i64 %n)  ret i64 %r }
    define i64 @indirect(i64 %n) {
      %f = load ptr, ptr @pointer
      %r = call i64 %f(i64 %n)
      ret i64 %r
    }
    """
)
FOREVER = 1 << 50  # only optimised code, which has no loop, ever finishes so many


@pytest.fixture
def promoted(caplog):
    caplog.set_level(logging.INFO, "jitactors")

    def names():
        lines = [each.getMessage() for each in caplog.records]
        return sorted(
            name for line in lines for name in line.partition("O3: ")[2].split(", ") if name
        )

    return names


async def test_only_what_is_hot_goes_up_and_more_follows(jit, promoted):
    module = await jit.compile(SOURCE, opt="tiered")
    assert (module["threes"](5), module["bump"]()) == (15, 1)
    await jit.wait_idle()
    assert (module.opt, promoted()) == (0, [])
    assert module["threes"](HOT) == 3 * HOT
    await jit.wait_idle()
    assert (module.opt, promoted()) == (3, ["threes"])
    assert module["fives"](HOT) == 5 * HOT
    await jit.wait_idle()
    assert (promoted(), (await jit.statistics()).promoted_functions) == (["fives", "threes"], 2)
    assert (module["threes"](FOREVER), module["fives"](FOREVER)) == (3 * FOREVER, 5 * FOREVER)
    assert module["bump"]() == 2


async def test_every_kind_of_call_counts_and_reaches_the_new_code(jit, promoted):
    module = await jit.compile(SOURCE, opt="tiered")
    importer = await jit.compile(
        "declare i64 @g(i64)  define i64 @f(i64 %n) { %r = call i64 @g(i64 %n)  ret i64 %r }",
        imports={"g": module["threes"]},
    )
    pointer = module["fives"].to_ctypes()
    callers = {3: importer["f"], 5: pointer, 7: module["outer"], 9: module["indirect"]}
    for n in (HOT, FOREVER):
        assert {step: call(n) for step, call in callers.items()} == {e: e * n for e in callers}
        await jit.wait_idle()
        assert promoted() == ["fives", "inner", "pointed_to", "threes"]
    assert address_of(module["fives"].to_ctypes()) == address_of(pointer)


async def test_it_needs_no_request_to_notice(jit):
    module = await jit.compile(SOURCE, opt="tiered")
    module["threes"](HOT)
    await eventually(lambda: module.opt == 3)
    assert module["threes"](FOREVER) == 3 * FOREVER


async def test_superseded_code_is_bounded(jit):
    module = await jit.compile(SOURCE, opt="tiered")
    sizes = set()
    for _ in range(3):
        module["outer"](HOT)
        await jit.wait_idle()
        sizes.add(await code_bytes(jit))
    assert len(sizes) == 1


async def test_a_private_copy_never_takes_a_slot(jit, promoted):
    """LLVM drops the unused parameter of the copy that the hot caller has."""
    module = await jit.compile(
        large.profiled(
            large.loop("hot", "call i64 @helper(i64 0, i64 %x, i64 3)")
            + """
            define internal i64 @helper(i64 %unused, i64 %x, i64 %depth) {
              %end = icmp eq i64 %depth, 0
              br i1 %end, label %done, label %more
            more:
              %less = sub i64 %depth, 1
              %a = call i64 @helper(i64 0, i64 %x, i64 %less)
              %b = call i64 @helper(i64 0, i64 %a, i64 %less)
              %c = xor i64 %a, %b
              ret i64 %c
            done:
              %y = add i64 %x, 1
              ret i64 %y
            }
            define i64 @cold(i64 %x) { %r = call i64 @helper(i64 9, i64 %x, i64 0)  ret i64 %r }
            """
        ),
        opt="tiered",
    )
    expected = module["hot"](HOT)
    await jit.wait_idle()
    assert "hot" in promoted()
    assert (module["cold"](41), module["hot"](HOT)) == (42, expected)


async def test_an_interpreter_with_computed_goto_is_promoted(jit, promoted):
    source = """
    @targets = internal constant [2 x ptr]
        [ptr blockaddress(@run, %step), ptr blockaddress(@run, %end)]
    define i64 @run(i64 %n) {
    entry:
      br label %step
    step:
      %i = phi i64 [0, %entry], [%next, %step]
      %next = add i64 %i, 1
      %done = icmp sge i64 %next, %n
      %index = zext i1 %done to i64
      %at = getelementptr ptr, ptr @targets, i64 %index
      %target = load ptr, ptr %at
      indirectbr ptr %target, [label %step, label %end]
    end:
      ret i64 %next
    }
    """
    module = await jit.compile(large.profiled(source), opt="tiered")
    assert module["run"](HOT) == HOT
    await jit.wait_idle()
    assert (promoted(), module["run"](HOT)) == (["run"], HOT)


async def test_swaps_leave_and_return_to_the_promoted_code(jit):
    module = await jit.compile(SOURCE, opt="tiered")
    module["outer"](HOT), module["bump"]()
    await jit.wait_idle()
    await jit.reoptimize(module, 0)
    assert (module.opt, module["outer"](HOT), module["bump"]()) == (0, 7 * HOT, 2)
    await jit.reoptimize(module, "tiered")
    assert (module.opt, module["outer"](FOREVER), module["bump"]()) == (3, 7 * FOREVER, 3)
    await jit.replace(module, SOURCE)
    assert (module.opt, module["bump"]()) == (0, 1)


@pytest.mark.parametrize(
    ("owner", "step"),
    [(None, None), (Building, "begin"), (Building, "finish"), (Pipeline, "load_later_build")],
)
async def test_a_module_can_go_while_it_is_promoted(jit, monkeypatch, owner, step):
    def drop_first(*arguments, **options):
        held.clear()
        return real(*arguments, **options)

    held = [await jit.compile(SOURCE, opt="tiered")]
    held[0]["threes"](HOT)
    if owner:
        real = getattr(owner, step)
        monkeypatch.setattr(owner, step, drop_first)
        await eventually(lambda: not held)
    held.clear()
    await jit.wait_idle()
    assert await code_bytes(jit) == 0


async def test_a_loaded_artifact_is_promoted_by_itself(jit):
    artifact = jitactors.Artifact.from_bytes((await jit.build(SOURCE, opt="tiered")).to_bytes())
    one, other = await jit.load(artifact), await jit.load(artifact)
    one["threes"](HOT)
    await jit.wait_idle()
    assert (one.opt, other.opt) == (3, 0)


async def test_threads_call_while_promotions_land(jit):
    module, wrong, done = await jit.compile(SOURCE, opt="tiered"), [], threading.Event()

    def work(name, step):
        while not done.is_set():
            if module[name].nogil(HOT) != step * HOT:
                wrong.append(name)
            done.wait(0.002)

    async def all_are_up():
        return (await jit.statistics()).promoted_functions >= 3

    async with trio.open_nursery() as nursery:
        for name, step in {"threes": 3, "outer": 7, "indirect": 9}.items():
            nursery.start_soon(trio.to_thread.run_sync, work, name, step)
        try:
            await eventually(all_are_up)
        finally:
            done.set()
    assert wrong == []
    module.close()


async def test_the_callees_of_a_frame_that_cannot_move_go_up(jit, promoted):
    """`step` is at first only inlined into the new `run`, which the old frame never enters."""
    source = """
    @stop = global i8 0
    define internal i64 @step(i64 %x) { %y = add i64 %x, 3  ret i64 %y }
    define i64 @run(i64 %size) {
    entry:
      %dynamic = alloca i8, i64 %size
      br label %loop
    loop:
      %x = phi i64 [0, %entry], [%y, %loop]
      %y = call i64 @step(i64 %x)
      %stops = load volatile i1, ptr @stop
      br i1 %stops, label %done, label %loop
    done:
      ret i64 %y
    }"""
    module = await jit.compile(large.profiled(source), opt="tiered")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(module["run"].in_thread, 8)
        try:
            await eventually(lambda: promoted() == ["run", "step"])
        finally:
            module.variable("stop", ctypes.c_bool).value = True


# Indirect calls

BY_POINTER = """
@usual = global ptr @three
@rare = global ptr @five
define LINKAGE i64 @three(i64 %x) { %y = add i64 %x, 3  ret i64 %y }
define internal i64 @five(i64 %x) { %y = add i64 %x, 5  ret i64 %y }
""" + large.loop("run", "call i64 %f(i64 %x)").replace("(i64 %n)", "(i64 %n, ptr %f)")


def pointers(module):
    return [module.variable(each, ctypes.c_size_t).value for each in ("usual", "rare")]


@pytest.mark.parametrize("sized", [str, large.profiled])
@pytest.mark.parametrize("first_use", [0, HOT])
async def test_a_usual_target_is_inlined_and_any_other_still_works(jit, sized, first_use):
    module = await jit.compile(sized(BY_POINTER.replace("LINKAGE", "internal")), opt="tiered")
    usual, rare = pointers(module)
    for turns in (first_use, HOT):
        assert module["run"](turns, usual) == 3 * turns
        await jit.wait_idle()
    assert (module["run"](FOREVER, usual), module["run"](7, rare)) == (3 * FOREVER, 35)


async def test_a_guess_at_an_export_ends_when_its_address_leads_elsewhere(jit):
    source = BY_POINTER.replace("LINKAGE", "")
    module = await jit.compile(source, opt="tiered")
    usual, _ = pointers(module)
    module["run"](HOT, usual)
    await jit.wait_idle()
    old_run = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(module._module.current().program.entries()[1])
    pin = module["run"].to_ctypes()  # it keeps the old program, as a call in flight would
    assert old_run(2, usual) == 6
    await jit.replace(module, source.replace("%x, 3", "%x, 4"))
    assert (old_run(2, usual), pin(2, usual)) == (8, 8)


# A restart


async def restarted(folder, source=SOURCE):
    """A module of a new Jit that has since closed, and that Jit's figures."""
    async with jitactors.open_jit(compilers=1, cache_dir=folder) as jit:
        return await jit.compile(source, opt="tiered"), await jit.statistics()


async def test_a_restart_begins_hot_and_goes_on_promoting(tmp_path, promoted):
    for name in ("threes", "fives"):
        async with jitactors.open_jit(compilers=1, cache_dir=tmp_path) as jit:
            module = await jit.compile(SOURCE, opt="tiered")
            assert module.opt == (0 if name == "threes" else 3)
            module["threes"](HOT), module[name](HOT)
            await jit.wait_idle()
            artifact = await jit.build(SOURCE, opt="tiered")
    assert promoted() == ["fives", "threes"]
    module, statistics = await restarted(tmp_path)
    assert (statistics.compiles, module["bump"]()) == (0, 1)
    async with jitactors.open_jit(compilers=1, cache_dir=tmp_path) as jit:
        replaced = await jit.compile(COUNTER, opt="tiered")
        await jit.replace(replaced, SOURCE)
        member = await jit.load(artifact)
        for each in (module, replaced, member):
            assert (each["threes"](FOREVER), each["fives"](FOREVER)) == (3 * FOREVER, 5 * FOREVER)


async def test_a_damaged_or_stale_history_is_a_miss(tmp_path, caplog):
    async with jitactors.open_jit(compilers=1, cache_dir=tmp_path) as jit:
        module = await jit.compile(SOURCE, opt="tiered")
        first_build = set(tmp_path.iterdir())
        module["threes"](HOT)
        await jit.wait_idle()
    changed, _ = await restarted(tmp_path, SOURCE.replace("add i64 %x, 3", "add i64 %x, 4"))
    assert (changed.opt, changed["threes"](5)) == (0, 20)
    for path in set(tmp_path.iterdir()) - first_build:
        path.write_bytes(path.read_bytes()[:-1])
    module, _ = await restarted(tmp_path)
    assert (module.opt, module["threes"](5)) == (0, 15)
    assert "damaged entry" in caplog.text
