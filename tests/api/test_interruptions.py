"""Ctrl-C, a fork or another thread may come at any moment."""

import contextlib
import sys
import threading

import pytest

import jitactors
from jitactors import blocking

from ..support import constant, native_only, posix_only, run_script


@pytest.mark.parametrize("has_started", [False, True])
def test_ctrl_c_as_the_jits_thread_starts_leaves_no_thread(has_started, monkeypatch):
    def interrupted(thread):
        monkeypatch.undo()
        threads.append(thread)
        if has_started:
            thread.start()
        raise KeyboardInterrupt

    threads = []
    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), blocking.open_jit(compilers=1):
        pass
    assert not threads[0].is_alive()


@posix_only
def test_ctrl_c_at_any_moment_of_a_load_leaks_nothing():
    output = run_script("""
        import gc, random, signal, sys, warnings, jitactors
        from tests.support import constant
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")

        def interrupt(*_):
            raise KeyboardInterrupt

        def note(unraisable):  # a finalizer has swallowed it, so send another
            signal.setitimer(signal.ITIMER_REAL, 1e-3)

        signal.signal(signal.SIGALRM, interrupt)
        sys.unraisablehook = note
        random.seed(1)
        with jitactors.blocking.open_jit(compilers=1) as jit:
            artifact = jit.build(constant(1))
            jit.load(artifact)
            for _ in range(500):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                    while True:
                        jit.load(artifact)["f"]()
                except KeyboardInterrupt:
                    pass
            gc.collect()
            left = jit.statistics()
            print(left.modules, left.code_bytes, jit.load(artifact)["f"]())
    """)
    assert output == "0 0 1\n"


@pytest.mark.skipif(sys.version_info[:2] != (3, 14), reason="no other Python has this moment")
def test_ctrl_c_just_after_the_event_loops_lock_is_taken_leaves_it_free():
    output = run_script("""
        import contextlib, sys, jitactors
        from tests.support import constant

        def interrupt(frame, event, function):
            if (frame.f_code.co_name, event) == ("run_sync_soon", "c_return"):
                print(function.__name__)
                raise KeyboardInterrupt

        with jitactors.blocking.open_jit(compilers=1) as jit:
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                jit.statistics()
            print(jit.compile(constant(2))["f"]())
    """)
    assert output.split() == ["__enter__", "2"]


@native_only
@posix_only
def test_a_fork_while_a_worker_starts_inherits_none_of_its_ends():
    """A child that kept the pipe on which Popen waits would stop the Jit for as long as it ran."""
    output = run_script("""
        import os, subprocess, threading, warnings, jitactors
        from tests.support import PATIENCE, constant
        warnings.simplefilter("ignore")

        def start_slowly(*arguments):
            starting.set()
            assert forking.wait(PATIENCE)
            return start(*arguments)

        starting, forking, (wait, release) = threading.Event(), threading.Event(), os.pipe()
        with jitactors.blocking.open_jit(compilers=1) as jit:
            os.register_at_fork(before=forking.set)  # which runs before the library's own hook
            start, subprocess._fork_exec = subprocess._fork_exec, start_slowly
            subprocess._USE_POSIX_SPAWN = False
            module = jit.compile(constant(1), opt="tiered")
            module["f"]()
            assert starting.wait(PATIENCE)
            if not os.fork():
                os.close(release)
                os._exit(len(os.read(wait, 1)))
            waiting = threading.Thread(target=jit.wait_idle)
            waiting.start()
            waiting.join(PATIENCE)
            print(module.opt)
            os.close(release)
    """)
    assert output == "3\n"


def test_a_holder_taken_at_any_step_of_an_unload_has_live_code():
    """The hook stands for another thread, which may run whenever the unloading one makes a call."""

    def take_at_step(frame, event, argument):
        if frame.f_code.co_name == "unload" or steps:
            steps.append(event)
            if len(steps) == step:
                with contextlib.suppress(jitactors.NotLoadedError):
                    kept.append(f.to_ctypes())

    steps, kept, outcomes = [], [], set()
    threading.setprofile(take_at_step)
    try:
        with blocking.open_jit(compilers=1) as jit:
            module = jit.compile(constant(7), opt=0)
            f = module["f"]
            for step in range(1, 25):  # noqa: B007 - the hook reads it
                steps.clear()
                freed = jit.free_generated_code([module])
                assert bool(freed) != bool(kept)
                assert [pointer() for pointer in kept] in ([], [7])
                outcomes.add(bool(freed))
                kept.clear()
                jit.reoptimize(module, 0)
    finally:
        threading.setprofile(None)
    assert outcomes == {False, True}
