"""Messages keep their order, and nothing waits for what it does not depend on."""

import itertools
import os
import sys
import threading

import psutil
import pytest
import trio

import jitactors
from jitactors import messages
from jitactors._actors.dispatcher.states import TRANSITIONS, RequestStates, State, Turns
from jitactors._actors.mailbox import Inbox, Ingress

from ..support import EMULATED, HANG, PATIENCE, constant, eventually, posix_only, with_startup


async def test_what_was_posted_arrives_before_what_is_sent():
    """Another thread, or a finalizer, may post between any two steps of a send."""

    def post_at_step(frame, event, argument):
        if event == "c_return" and next(steps) == step:
            inbox.mailbox.post("meanwhile")

    inbox = Inbox(Ingress())
    for step in itertools.count():  # noqa: B007 - the hook reads it
        steps = itertools.count()
        inbox.mailbox.post("first")
        inbox.mailbox.post("second")
        sys.setprofile(post_at_step)
        inbox.mailbox.send("sent")
        sys.setprofile(None)
        inbox.mailbox.ingress.flush()
        received = inbox.drain()
        assert [each for each in received if each != "meanwhile"] == ["first", "second", "sent"]
        if "meanwhile" not in received:
            break
        assert received.index("meanwhile") > 1


def test_a_request_moves_only_as_the_table_says():
    paths, unvisited = {State.NEW: []}, [State.NEW]
    for state in unvisited:
        for following in TRANSITIONS[state] - paths.keys():
            paths[following] = [*paths[state], following]
            unvisited.append(following)
    assert set(paths) == set(TRANSITIONS) == set(State)
    for (state, path), following in itertools.product(paths.items(), State):
        states = RequestStates()
        for each in path:
            states.move("request", each)
        if following in TRANSITIONS[state]:
            states.move("request", state := following)
        else:
            with pytest.raises(AssertionError, match="cannot go"):
                states.move("request", following)
        assert (states.forget("request"), states["request"]) == (state, State.NEW)


def test_a_request_about_several_modules_waits_for_each():
    turns = Turns()
    for request, modules in {"a": [1], "b": [2], "both": [1, 2], "c": [2], "other": [3]}.items():
        turns.join(request, modules)
    assert list(filter(turns.has_turn, ["a", "b", "both", "c", "other"])) == ["a", "b", "other"]
    assert [turns.leave(each) for each in ("b", "a", "both", "c")] == [[], ["both"], ["c"], []]


async def test_a_rebuild_uses_an_idle_compiler():
    async with jitactors.open_jit(compilers=2, compile_timeout=3600) as jit:
        module = await jit.compilers[0].ask(messages.Compile(constant(1), opt=0))
        await jit.compilers[0].send(messages.Compile(HANG), trio.open_memory_channel(1)[0])
        with trio.fail_after(PATIENCE):
            await jit.reoptimize(module, 3)
        compilers = (await jit.statistics()).compilers
        assert [(each.modules, each.compiles) for each in compilers] == [(1, 1), (0, 1)]
        assert (module.opt, module["f"]()) == (3, 1)


@posix_only
async def test_a_slow_file_holds_up_only_its_own_module(tmp_path):
    os.mkfifo(path := tmp_path / "slow.ll")
    async with jitactors.open_jit(compilers=1) as jit:
        one, other = await jit.compile(constant(1)), await jit.compile(constant(2))
        with trio.fail_after(PATIENCE):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(jit.replace, one, path)
                await trio.testing.wait_all_tasks_blocked()
                assert await jit.free_generated_code([other]) == [other]
                await trio.Path(path).write_text(constant(3))
        assert one["f"]() == 3


@posix_only
async def test_closing_answers_a_request_that_waits_for_a_file(tmp_path):
    async def ask():
        with pytest.raises(jitactors.ClosedError):
            await jit.compile(path)

    os.mkfifo(path := tmp_path / "slow.ll")
    with trio.fail_after(PATIENCE):
        async with trio.open_nursery() as nursery, jitactors.open_jit(compilers=1) as jit:
            nursery.start_soon(ask)
            writer = await trio.open_file(path, "w")  # once the reader has it open
    await writer.aclose()


@pytest.mark.parametrize("steps", [1, 2, 4])
async def test_closing_answers_thousands_of_callers(steps):
    async def ask():
        try:
            outcomes.append(await jit.statistics())
        except jitactors.ClosedError:
            outcomes.append(None)

    outcomes = []
    with trio.fail_after(PATIENCE):
        async with trio.open_nursery() as nursery, jitactors.open_jit(compilers=1) as jit:
            for _ in range(2000):
                nursery.start_soon(ask)
            for _ in range(steps):
                await trio.lowlevel.checkpoint()
    assert len(outcomes) == 2000 and None in outcomes


async def test_a_stopped_worker_does_not_hang_its_request(monkeypatch):
    monkeypatch.setattr("jitactors._actors.compiler.process._TICK", 0.05)
    async with jitactors.open_jit(compilers=1, compile_timeout=8 if EMULATED else 0.5) as jit:
        psutil.Process((await jit.statistics()).compilers[0].pid).suspend()
        with trio.fail_after(PATIENCE), pytest.raises(jitactors.CompileTimeout):
            await jit.compile(constant(1), opt=0)
        assert (await jit.compile(constant(2), opt=0))["f"]() == 2


async def test_a_blocked_destructor_holds_up_no_other(jit):
    async def drop_one_that(destroy):
        note = jitactors.callback("i64(i64)", lambda step: step < 0 and bool(destroy()))
        await jit.compile(with_startup(""), imports={"note": note})

    entered, go, done = threading.Event(), threading.Event(), threading.Event()
    try:
        await drop_one_that(lambda: entered.set() or go.wait())
        await eventually(entered.is_set)
        await drop_one_that(done.set)
        await eventually(done.is_set)
    finally:
        go.set()
