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


SERVE = """
define i64 @NAME(ptr %ready, i64 %left) {
entry:
  br label %wait
wait:
  %flag = load volatile i1, ptr %ready
  br i1 %flag, label %go, label %wait
go:
  %is.last = icmp eq i64 %left, 0
  br i1 %is.last, label %done, label %again
again:
  %fewer = sub i64 %left, 1
  %result = tail call i64 @NEXT(ptr %ready, i64 %fewer)
  ret i64 %result
done:
  ret i64 7
}
"""


@linux_only
@pytest.mark.parametrize("sized", [str, large.profiled])
@pytest.mark.parametrize("pairs", [["aa"], ["ab", "ba"]])
async def test_tail_calls_stay_in_constant_stack(jit, moves, sized, pairs):
    source = "".join(SERVE.replace("NAME", one).replace("NEXT", other) for one, other in pairs)
    module, ready = await jit.compile(sized(source), opt="tiered", guard=True), ctypes.c_bool()

    async def serve():
        assert await module["a"].in_thread(ctypes.addressof(ready), 5_000_000) == 7

    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve)
        try:
            await eventually(moves)
        finally:
            ready.value = True


@linux_only
async def test_a_moved_frame_keeps_its_name_in_each_module_of_one_source(jit):
    source = large.profiled(UNTIL_STOPPED)
    [place] = moves_.loops_of(source)
    with moves_.held_back():
        for _ in range(2):
            module = await jit.compile(source, opt="tiered", guard=True)
            module.variable("stop", ctypes.c_bool).value = True
            await moves_.move_at(jit, module, *place, turns=0)
            with pytest.raises(jitactors.Trap) as raised:
                module["run"](0)
            assert moves_.has_moved(module, place[1])
            assert raised.value.frames == ("run",)


@needs("clang")
@linux_only
async def test_a_first_tier_frame_is_at_most_twice_as_large(jit):
    loops = "".join(
        f"for (int i = 0; i < n; i++) {{ char t = i + {k}; s += t; }}" for k in range(30)
    )
    text = f"""long f(long depth, long n) {{
      long s = 0, here = (long)&s;
      {loops}
      return depth ? here - f(0, n) : here;
    }}"""
    source = ir_from(text, "-Xclang", "-disable-llvm-passes")
    plain, counted = [(await jit.compile(source, opt=e))["f"](1, 1) for e in (0, "tiered")]
    assert plain < counted <= 2 * plain


def _many_cases(count):
    cases = " ".join(f"i64 {k}, label %latch" for k in range(count))
    return f"""define i64 @f(i64 %n) {{
    entry:
      br label %head
    head:
      %i = phi i64 [0, %entry], [%next, %latch]
      switch i64 %i, label %latch [ {cases} ]
    latch:
      %new = phi i64 {", ".join(["[%i, %head]"] * (count + 1))}
      %next = add i64 %new, 1
      br label %head
    }}"""


def _many_loops(count):
    loops = "".join(
        f"h{k}: %go{k} = load volatile i8, ptr %p\n"
        f"switch i8 %go{k}, label %h{k} [i8 1, label %h{k + 1}  i8 2, label %out]\n"
        for k in range(count)
    )
    incoming = ", ".join(f"[{k}, %h{k}]" for k in range(count + 1))
    return f"""define i64 @f(ptr %p) {{ br label %h0
    {loops} h{count}: br label %out
    out: %r = phi i64 {incoming}
    ret i64 %r }}"""


@pytest.mark.parametrize("shape", [_many_cases, _many_loops])
def test_the_work_of_a_continuation_is_linear(shape):
    small, large = (moves_.calls_to_continue(shape(count)) for count in (100, 400))
    assert large < 4.5 * small
