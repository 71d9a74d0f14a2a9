"""Reoptimize, tiering, replace and free_generated_code, one rule at a time."""

import ctypes
import logging
import os
import threading

import pytest
import trio

import jitactors
from jitactors import messages

from ...support import COUNTER, HANG, code_bytes, constant, eventually, forwarder, posix_only

# Quick at O0. At O3 the whole loop is unrolled, which takes many minutes.
SLOW_AT_O3 = """
define i64 @f() {
  ret i64 1
}
define void @unrolled(ptr %p) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  store volatile i64 %i, ptr %p
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 900000
  br i1 %more, label %loop, label %done, !llvm.loop !0
done:
  ret void
}
!0 = distinct !{!0, !1}
!1 = !{!"llvm.loop.unroll.count", i32 900000}
"""

# __builtin_constant_p of a value that only the optimiser can work out.
IS_OPTIMISED = """
define i1 @optimised() {
  %p = alloca i64
  store i64 1, ptr %p
  %x = load i64, ptr %p
  %known = call i1 @llvm.is.constant.i64(i64 %x)
  ret i1 %known
}
"""


CALLER = "declare i1 @optimised()\ndefine i1 @f() {\n%x = call i1 @optimised()\nret i1 %x\n}"


async def retired_bytes(jit):
    return (await jit.statistics()).retired_bytes


class Blocker:
    """A callback that holds its caller inside generated code until it is told to go on."""

    def __init__(self):
        self.inside, self.go = threading.Event(), threading.Event()
        self.callback = jitactors.callback("i64()", self._wait)
        self.results = []

    def _wait(self):
        self.inside.set()
        self.go.wait()
        return 0

    async def enter(self, function):
        self._thread = threading.Thread(target=lambda: self.results.append(function()), daemon=True)
        self._thread.start()
        await eventually(self.inside.is_set)

    def leave(self):
        self.go.set()
        self._thread.join()
        return self.results.pop()


async def test_reoptimize_reaches_handles_importers_and_pointers(jit):
    module = await jit.compile(IS_OPTIMISED, opt=0)
    importer = await jit.compile(
        CALLER,
        imports={"optimised": module["optimised"]},
    )
    routes = module["optimised"], importer["f"], module["optimised"].to_ctypes()
    for level in (0, 2, 0, 3):
        await jit.reoptimize(module, opt=level)
        assert (module.opt, [route() for route in routes]) == (level, [level > 0] * 3)


async def test_a_program_keeps_at_most_one_build_for_each_level(jit):
    module = await jit.compile(COUNTER, opt=0)
    figures = []
    for _ in range(2):
        for level in range(4):
            await jit.reoptimize(module, opt=level)
            module["bump"]()
        statistics = await jit.statistics()
        figures.append((statistics.compiles, statistics.code_bytes))
    assert figures[0] == figures[1]
    assert module["bump"]() == 9


@pytest.mark.parametrize("use", ["call", "import", "export"])
async def test_tiering_waits_for_use(jit, use):
    module = await jit.compile(IS_OPTIMISED, opt="tiered")
    function = module["optimised"]
    await jit.wait_idle()
    assert module.opt == 0
    if use == "call":
        assert function() is False
    elif use == "import":
        await jit.compile(CALLER, imports={"optimised": function})
    else:
        function.to_ctypes()
    await jit.wait_idle()
    assert (module.opt, function()) == (3, True)


async def test_the_busiest_module_tiers_up_first(caplog):
    caplog.set_level(logging.INFO, "jitactors")
    async with jitactors.open_jit(compilers=1) as jit:
        calls = {"rare": 1, "busy": 100, "middling": 10}
        modules = [await jit.compile(constant(1), opt="tiered", name=name) for name in calls]
        for module in modules:
            for _ in range(calls[module.name]):
                module["f"]()
        await jit.wait_idle()
    assert [record.args[0] for record in caplog.records] == ["busy", "middling", "rare"]


@pytest.mark.parametrize("ending", ["replace", "reoptimize", "free", "drop"])
async def test_background_work_holds_nobody_up_and_can_be_discarded(ending):
    async with jitactors.open_jit(compilers=1, compile_timeout=3600) as jit:
        module = await jit.compile(SLOW_AT_O3, opt="tiered")
        module["f"]()
        for number in range(20):
            assert (await jit.compile(constant(number)))["f"]() == number
        assert module.opt == 0
        if ending == "replace":
            await jit.replace(module, SLOW_AT_O3, opt=0)
        elif ending == "reoptimize":
            await jit.reoptimize(module, opt=0)
        elif ending == "free":
            await jit.free_generated_code([module])
        else:
            module.close()
        await jit.wait_idle()  # which would take minutes, were the build still wanted
        assert ending == "drop" or module.opt != 3


async def test_a_failed_tier_up_leaves_o0_and_warns(caplog):
    async with jitactors.open_jit(compilers=1, compile_timeout=1) as jit:
        module = await jit.compile(SLOW_AT_O3, opt="tiered", name="slow")
        module["f"]()
        await jit.wait_idle()
        assert (module.opt, module["f"]()) == (0, 1)
    assert "module 'slow' stays at O0: compiling took longer" in caplog.text


async def test_replace_gives_fresh_globals_and_inherits_options(jit):
    options = {"imports": {"g": jitactors.callback("i64()", lambda: 2**63 - 1)}, "name": "mine"}
    module = await jit.compile(forwarder() + COUNTER, opt=1, signatures={"f": "u64()"}, **options)
    f, bump, pointer = module["f"], module["bump"], module["bump"].to_ctypes()
    assert [bump(), bump()] == [1, 2]
    await jit.replace(module, constant(5, "added") + COUNTER + forwarder(plus=1))
    assert (f(), bump(), pointer(), module.opt, module.name) == (2**63, 1, 2, 1, "mine")
    assert (module["added"](), module["added"].to_ctypes()()) == (5, 5)
    await jit.replace(module, COUNTER + constant(6) + constant(7, "added"), opt=0, imports={})
    assert (f(), module["added"].to_ctypes()(), module.opt) == (6, 7, 0)


async def test_a_failed_replace_changes_nothing(jit):
    module = await jit.compile(COUNTER)
    importer = await jit.compile(forwarder(to="bump"), imports={"bump": module["bump"]})
    size = await code_bytes(jit)
    failures = [
        ("broken", {}, jitactors.CompileError, "line 1"),
        (constant(1), {}, jitactors.SignatureError, "does not export bump"),
        ("define i32 @bump() {\nret i32 0\n}", {}, jitactors.SignatureError, r"bump was i64\(\)"),
        (COUNTER, {"signatures": {"bump": "u64()"}}, jitactors.SignatureError, "bump was"),
        (forwarder("bump", "nowhere"), {}, jitactors.LinkError, "nowhere"),
        (forwarder("bump"), {"imports": {"g": importer["f"]}}, jitactors.LinkError, "cycle"),
        (forwarder("bump"), {"imports": {"g": module["bump"]}}, jitactors.LinkError, "cycle"),
        (COUNTER + "@x = global [300000000 x i8] zeroinitializer", {}, jitactors.JitError, "limit"),
    ]
    for count, (source, options, kind, words) in enumerate(failures, 1):
        with pytest.raises(kind, match=words):
            await jit.replace(module, source, **options)
        assert (importer["f"](), await code_bytes(jit)) == (count, size)
    await jit.reoptimize(module, opt=0)  # from the source that it kept
    assert module["bump"]() == len(failures) + 1


async def test_two_replacements_at_once_cannot_make_a_cycle(jit):
    one, other = [await each.ask(messages.Compile(constant(1))) for each in (jit.compilers * 2)[:2]]
    send, receive = trio.open_memory_channel(2)
    for module, imported in ((one, other), (other, one)):
        request = messages.Replace(module, forwarder(plus=1), imports={"g": imported["f"]})
        await jit.send(request, reply_to=send)
    replies = [await receive.receive(), await receive.receive()]
    with pytest.raises(jitactors.LinkError, match="cycle"):
        replies[0].unwrap() or replies[1].unwrap()
    assert sorted([one["f"](), other["f"]()]) == [1, 2]


async def test_a_cancelled_replace_lets_the_next_one_go(jit):
    module = await jit.compile(constant(1, "g"))
    with trio.move_on_after(0.1) as scope:
        await jit.replace(module, HANG + constant(2, "g"))
    assert (scope.cancelled_caught, module["g"]()) == (True, 1)
    await jit.replace(module, constant(3, "g"))
    assert module["g"]() == 3


@pytest.mark.parametrize("depth", [0, 1, 3])
async def test_a_retired_program_goes_with_the_last_call_that_could_be_in_it(jit, depth):
    blocker = Blocker()
    top = module = await jit.compile(forwarder(plus=1), imports={"g": blocker.callback})
    for _ in range(depth):
        top = await jit.compile(forwarder(), imports={"g": top["f"]})
    await blocker.enter(top["f"])
    await jit.replace(module, constant(2))
    assert (top["f"](), await retired_bytes(jit) > 0) == (2, True)
    assert (blocker.leave(), await retired_bytes(jit)) == (1, 0)


async def test_overlapping_calls_do_not_hold_programs_from_before_them(jit):
    """There is never a moment with no call in flight."""
    blocker = Blocker()
    module = await jit.compile(forwarder(), imports={"g": blocker.callback})
    importer = await jit.compile(forwarder(), imports={"g": module["f"]})
    await blocker.enter(importer["f"])
    figures = set()
    for number in range(1, 6):
        following = Blocker()
        await jit.replace(module, forwarder(plus=number), imports={"g": following.callback})
        await following.enter(importer["f"])
        assert blocker.leave() == number - 1
        figures.add(await retired_bytes(jit))
        blocker = following
    blocker.leave()
    assert figures == {0}


async def test_a_call_in_flight_is_a_holder(jit):
    blocker = Blocker()
    module = await jit.compile(forwarder(plus=4), imports={"g": blocker.callback})
    function = module["f"]
    await blocker.enter(function)
    function.close()
    module.close()
    assert (await jit.statistics()).modules == 1
    assert (blocker.leave(), await code_bytes(jit)) == (4, 0)


async def test_pointers_and_variables_keep_retired_programs(jit):
    module = await jit.compile(COUNTER)
    variable = module.variable("count", ctypes.c_int64)
    module["bump"]()
    await jit.replace(module, COUNTER)
    one_program = await retired_bytes(jit)
    pointer = module["bump"].to_ctypes()
    await jit.replace(module, COUNTER)
    assert (variable.value, await retired_bytes(jit)) == (1, 2 * one_program)
    del variable
    assert await retired_bytes(jit) == one_program > 0
    del pointer
    assert await retired_bytes(jit) == 0


async def test_free_generated_code_keeps_the_ir(jit):
    module = await jit.compile(COUNTER)
    bump = module["bump"]
    bump()
    assert await jit.free_generated_code(iter([module, module])) == [module]
    statistics = await jit.statistics()
    assert (statistics.code_bytes, statistics.modules, module.opt) == (0, 1, None)
    for use in (bump, bump.nogil, bump.to_ctypes, lambda: module.variable("count", ctypes.c_int)):
        with pytest.raises(jitactors.NotLoadedError):
            use()
    with pytest.raises(jitactors.NotLoadedError):
        await jit.compile(forwarder(), imports={"g": bump})
    assert await jit.free_generated_code([module]) == []
    await jit.reoptimize(module, opt=1)
    assert (bump(), bump.to_ctypes()(), module.opt) == (1, 2, 1)


async def test_free_generated_code_skips_what_has_an_address_out(jit):
    modules = [await jit.compile(COUNTER) for _ in range(4)]
    holders = [
        await jit.compile(forwarder(), imports={"g": modules[0]["bump"]}),
        modules[1]["bump"].to_ctypes(),
        modules[2].variable("count", ctypes.c_int64),
    ]
    assert await jit.free_generated_code(modules) == modules[3:]
    holders.clear()
    assert await jit.free_generated_code(modules) == modules[:3]


async def test_a_call_in_flight_finishes_after_free_generated_code(jit):
    blocker = Blocker()
    module = await jit.compile(forwarder(plus=3), imports={"g": blocker.callback})
    await blocker.enter(module["f"])
    assert await jit.free_generated_code([module]) == [module]
    assert await retired_bytes(jit) > 0
    assert (blocker.leave(), await code_bytes(jit)) == (3, 0)


async def test_a_long_chain_of_importers_follows_a_replace_and_goes(jit):
    artifact = await jit.build(forwarder(plus=1), opt=0)
    top = base = await jit.compile(constant(0))
    for _ in range(1500):
        top = await jit.load(artifact, imports={"g": top["f"]})
    await jit.replace(base, constant(1000))
    assert (top["f"](), await retired_bytes(jit)) == (2500, 0)
    del top, base
    assert await code_bytes(jit) == 0


async def test_going_back_to_a_build_does_not_wait_for_a_busy_worker():
    async with jitactors.open_jit(compilers=1, compile_timeout=3600) as jit:
        module = await jit.compile(IS_OPTIMISED, opt=0)
        await jit.reoptimize(module, opt=2)
        await jit.send(messages.Compile(HANG), reply_to=trio.open_memory_channel(1)[0])
        await jit.reoptimize(module, opt=0)
        assert module["optimised"]() is False


@posix_only
async def test_a_replace_from_a_file_is_not_overtaken(jit, tmp_path):
    module = await jit.compile(constant(0))
    os.mkfifo(slow_file := tmp_path / "source.ll")
    async with trio.open_nursery() as nursery:
        for source in (slow_file, constant(2)):
            nursery.start_soon(jit.replace, module, source)
            await trio.testing.wait_all_tasks_blocked(0.02)
        await trio.Path(slow_file).write_text(constant(1))
    assert module["f"]() == 2
