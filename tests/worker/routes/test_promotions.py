"""A large tiered module goes up by function."""

import ctypes
import logging
import threading

import pytest
import trio

import jitactors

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


async def test_a_module_can_go_while_it_is_promoted(jit):
    for pause in (0, 0.02, 0.3):
        (await jit.compile(SOURCE, opt="tiered"))["threes"](HOT)
        await trio.sleep(pause)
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


async def test_a_function_that_was_inlined_goes_up_while_an_old_frame_calls_it(jit, promoted):
    source = """
    @stop = global i8 0
    define internal i64 @step(i64 %x) { %y = add i64 %x, 3  ret i64 %y }
    define i64 @run() {
    entry:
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

    async def are_both_up():
        return promoted() == ["run", "step"]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(module["run"].in_thread)
        try:
            await eventually(are_both_up)
        finally:
            module.variable("stop", ctypes.c_bool).value = True
