"""A call that is still looping moves up to optimised code. The differential test has each shape."""

import ctypes
import logging
import os

import psutil
import pytest
import trio

import jitactors

from ... import large
from ...programs import ir_from, needs
from ...support import code_bytes, eventually, linux_only, posix_only, run_script
from . import moves as moves_

FOREVER = 1 << 50  # only optimised code, which has no loop, ever finishes so many turns
THREES = large.loop("threes", "add i64 %x, 3")

# It counts until it is told to stop, and then reads through a pointer.
UNTIL_STOPPED = """
@stop = global i8 0
@turns = global i64 0
define i64 @run(ptr %last) noinline {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %next = add i64 %i, 1
  store volatile i64 %next, ptr @turns
  %stops = load volatile i1, ptr @stop
  br i1 %stops, label %done, label %loop
done:
  %extra = load volatile i64, ptr %last
  %r = add i64 %next, %extra
  ret i64 %r
}
define i64 @outer(ptr %last) {
  %r = notail call i64 @run(ptr %last)
  ret i64 %r
}
"""


@pytest.fixture
def moves(caplog):
    """The functions whose running calls have been given a continuation."""
    caplog.set_level(logging.INFO, "jitactors")
    return lambda: [e.rpartition(": ")[2] for e in caplog.messages if "moves running calls" in e]


async def until_it_has_moved(module, moves):
    await eventually(moves)
    turns = module.variable("turns", ctypes.c_int64)
    before = turns.value
    await eventually(lambda: turns.value > before + 1000)


@pytest.mark.parametrize("sized", [str, large.profiled])
async def test_one_long_call_ends_in_optimised_code(jit, sized):
    with await jit.compile(sized(THREES), opt="tiered") as module:
        assert await module["threes"].in_thread(FOREVER) == 3 * FOREVER
        await jit.wait_idle()
        assert module["threes"](FOREVER) == 3 * FOREVER
    assert await code_bytes(jit) == 0


async def test_a_call_that_has_ended_gets_no_continuation(jit, moves):
    module = await jit.compile(large.profiled(THREES), opt="tiered")
    assert module["threes"](20_000_000) == 60_000_000
    await jit.wait_idle()
    assert (module.opt, moves()) == (3, [])


async def test_many_threads_move_at_one_loop(jit, moves):
    module, results = await jit.compile(large.profiled(THREES), opt="tiered"), []

    async def call(turns):
        results.append(await module["threes"].in_thread(turns) - 3 * turns)

    async with trio.open_nursery() as nursery:
        for number in range(4):
            nursery.start_soon(call, FOREVER + number)
    assert (results, moves()) == ([0] * 4, ["threes"])


@needs("clang")
@pytest.mark.parametrize("level", ["-O0", "-O1"])
async def test_a_nest_and_an_iterator_end_up_in_registers(jit, level):
    """LLVM could not fold these loops if their variables had stayed in the old frame."""
    text = """
    struct Range { long at, end; bool next(long &out) { return (out = at++) < end; } };
    extern "C" long run(long n) {
      long sum = 0;
      for (long round = 0; round < 3; round++)
        for (Range range{0, n};; sum += 2) { long i; if (!range.next(i)) break; }
      return sum;
    }"""
    source = ir_from(text, level, "-Xclang", "-disable-llvm-passes", language="c++")
    module = await jit.compile(source, opt="tiered")
    assert await module["run"].in_thread(FOREVER) == 6 * FOREVER


@needs("clang")
@linux_only
@pytest.mark.parametrize("level", ["-O0", "-O1"])
@pytest.mark.parametrize(
    "loop",
    [
        "try { while (!preallocated) sum += 3; fail(); } HANDLERS",
        "try { fail(); } HANDLERS while (!preallocated) sum += 3;",
        "for (long i = 0; !preallocated; i++) try { sum += 3; if (i == 9) fail(); } HANDLERS",
    ],
)
async def test_a_frame_that_catches_by_type_moves(jit, moves, level, loop):
    handlers = "catch (char) { sum = 0; } catch (long extra) { sum += extra; }"
    text = f"""
    [[gnu::noinline]] void fail() {{ throw 7L; }}
    volatile long preallocated;  // which is also a word of the IR
    extern "C" long run() {{
      long sum = 0;
      {loop.replace("HANDLERS", handlers)}
      return sum % 3;
    }}"""
    source = ir_from(text, level, language="c++")
    module = await jit.compile(source, opt="tiered", libraries=["stdc++"])

    async def call():
        assert await module["run"].in_thread() == 1

    async with trio.open_nursery() as nursery:
        nursery.start_soon(call)
        try:
            assert await eventually(moves) == ["run"]
        finally:
            module.variable("preallocated", ctypes.c_int64).value = 1


async def test_asking_for_tiering_again_does_not_forget_a_running_call(jit, moves):
    module, extra = await jit.compile(UNTIL_STOPPED, opt="tiered"), ctypes.c_int64()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(module["run"].in_thread, ctypes.addressof(extra))
        try:
            await eventually(lambda: module.variable("turns", ctypes.c_int64).value)
            await jit.reoptimize(module, "tiered")
            await until_it_has_moved(module, moves)
        finally:
            module.variable("stop", ctypes.c_bool).value = True
    assert moves() == ["run"]


@needs("clang")
async def test_a_variable_that_stays_in_the_old_frame_is_still_no_global(jit):
    text = """long total; long *volatile kept;
    long run(long n) { long step = 3; kept = &step; while (n--) total += step; return total; }"""
    module = await jit.compile(ir_from(text, "-O0"), opt="tiered")
    assert await module["run"].in_thread(FOREVER) == 3 * FOREVER


@needs("clang")
async def test_a_frame_that_has_gone_on_to_a_later_loop_still_moves(jit):
    text = """long run(long n) {
      long sum = 0;
      for (int i = 0; i < 9; i++) sum += 2;
      for (int round = 0; round < 2; round++) for (long i = 0; i < n; i++) sum += 3;
      return sum;
    }"""
    module = await jit.compile(source := ir_from(text, "-O0"), opt="tiered")
    (_, first, _), *_, (_, outer, built_for) = moves_.loops_of(source)
    assert built_for == first != outer
    with moves_.held_back():
        await moves_.move_at(jit, module, "run", outer, first, turns=0)
        assert module["run"](FOREVER) == 18 + 6 * FOREVER


@pytest.mark.parametrize("has_moved", [False, True])
@pytest.mark.parametrize("change", ["replace", "close"])
async def test_it_survives_a_swap_and_leaves_no_code(jit, moves, change, has_moved):
    module, extra = await jit.compile(UNTIL_STOPPED, opt="tiered"), ctypes.c_int64(5)
    stop, turns = module.variable("stop", ctypes.c_bool), module.variable("turns", ctypes.c_int64)

    async def call(function):
        with function:
            assert await function.in_thread(ctypes.addressof(extra)) == turns.value + 5

    async with trio.open_nursery() as nursery:
        nursery.start_soon(call, module["run"])
        try:
            await (
                until_it_has_moved(module, moves) if has_moved else eventually(lambda: turns.value)
            )
            if change == "replace":
                await jit.replace(module, UNTIL_STOPPED)
            module.close()
            await jit.wait_idle()
        finally:
            stop.value = True
    stop = turns = None
    assert await code_bytes(jit) == 0


async def test_it_survives_the_death_of_its_worker(jit):
    async def kill_the_newcomer():
        [worker] = await eventually(lambda: set(psutil.Process().children()) - known)
        worker.kill()

    module, known = await jit.compile(THREES, opt="tiered"), set(psutil.Process().children())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(kill_the_newcomer)
        assert await module["threes"].in_thread(FOREVER) == 3 * FOREVER


@posix_only
def test_a_forked_child_moves_at_a_loop_that_has_a_continuation():
    printed = run_script(
        """
        import os, trio, jitactors
        from tests.worker.routes import moves
        from tests.worker.routes.test_moving_up import FOREVER, THREES

        async def main():
            async with jitactors.open_jit(compilers=1) as jit:
                module = await jit.compile(THREES, opt="tiered")
                with moves.held_back():
                    await moves.move_at(jit, module, *next(moves.loops_of(THREES)), turns=9)
                    if not os.fork():
                        os._exit(module["threes"](FOREVER) != 3 * FOREVER)
                    print(os.wait()[1], module.opt)

        trio.run(main)
    """,
        env={**os.environ, "PYTHONWARNINGS": "ignore"},
    )
    assert printed == "0 0\n"


@linux_only
async def test_a_guard_shows_a_moved_frame_once_and_can_stop_it(jit, moves):
    module = await jit.compile(UNTIL_STOPPED, opt="tiered", guard=True)

    async def trap():
        with pytest.raises(jitactors.Trap) as raised:
            await module["outer"].in_thread(0)
        assert (raised.value.kind, raised.value.frames) == ("bad address", ("run", "outer"))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(trap)
        async with trio.open_nursery() as cancelled:
            cancelled.start_soon(module["run"].in_thread, 0)
            await until_it_has_moved(module, moves)
            cancelled.cancel_scope.cancel()
        module.variable("stop", ctypes.c_bool).value = True


@needs("clang")
@linux_only
@pytest.mark.parametrize("level", ["-O0", "-O1"])
async def test_lines_are_known_after_a_move(level):
    text = """long run(long n, volatile long *p) {
      long sum = 0;
      for (long i = 0; i < n; i++) sum += 3;
      return sum + *p;
    }"""
    source = ir_from(text, "-g", level, "-Xclang", "-disable-llvm-passes")
    async with jitactors.open_jit(compilers=1, debug=True) as jit:
        module = await jit.compile(source, opt="tiered", guard=True)
        with pytest.raises(jitactors.Trap) as raised:
            await module["run"].in_thread(FOREVER, 0)
    assert [(each.name, each.line) for each in raised.value.frames] == [("run", 4)]
