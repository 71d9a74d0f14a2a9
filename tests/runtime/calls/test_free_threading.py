"""Many threads at once. Without the GIL, they really run at once."""

import concurrent.futures
import itertools
import threading
import time

import pytest

import jitactors

from ... import large
from ...support import EMULATED, IS_FREE_THREADED, constant, forwarder, run_script


@pytest.mark.skipif(not IS_FREE_THREADED, reason="this Python has the GIL")
def test_the_gil_stays_off():
    assert run_script("""
        import sys, jitactors
        from tests.support import ADD
        with jitactors.blocking.open_jit(compilers=1) as jit:
            print(jit.compile(ADD)["add"](1, 2), sys._is_gil_enabled())
    """).split() == ["3", "False"]


def test_calls_race_drops_swaps_callbacks_promotions_and_redefinitions(quick_switching):
    def call(step):
        step()
        while not done.is_set():
            step()

    def plain():
        assert module["f"]() in (1, 2)
        assert importer["f"].nogil() in (11, 12)

    def through_a_closing_handle():
        shared[0] = module["f"]
        try:
            assert shared[0]() in (1, 2)
        except jitactors.ClosedError:
            return
        shared[0].close()

    def others():
        assert by_name() in (1, 2)
        assert with_callback["f"]() in (1, 2)
        assert profiled["spin"].nogil(20_000) == 40_000

    done, shared = threading.Event(), [None]
    with jitactors.blocking.open_jit(compilers=2) as jit:
        module, space = jit.compile(constant(1)), jit.namespace()
        importer = jit.compile(forwarder(plus=10), imports={"g": module["f"]})
        back = jitactors.callback("i64()", module["f"])
        with_callback = jit.compile(forwarder(), imports={"g": back})
        profiled = jit.compile(large.profiled(large.loop("spin", "add i64 %x, 2")), opt="tiered")
        for source in (forwarder(), constant(1, "g")):
            jit.compile(source, namespace=space)
        by_name = space["f"]
        with concurrent.futures.ThreadPoolExecutor(6) as threads:
            calls = [threads.submit(call, e) for e in [plain, through_a_closing_handle, others] * 2]
            try:
                end = time.monotonic() + (10 if EMULATED else 1 + 3 * IS_FREE_THREADED)
                for number in itertools.takewhile(
                    lambda _: time.monotonic() < end, itertools.count()
                ):
                    jit.replace(module, constant(1 + number % 2), opt=0)
                    jit.reoptimize(module, 1)
                    jit.compile(constant(1 + number % 2, "g"), namespace=space, opt=0)
            finally:
                done.set()
            for each in calls:
                each.result()
        jit.wait_idle()
        assert (jit.statistics().retired_bytes, profiled.opt) == (0, 3)


def test_a_thread_that_has_called_and_then_sleeps_keeps_no_retired_code():
    with jitactors.blocking.open_jit(compilers=1) as jit:
        f = (module := jit.compile(constant(1)))["f"]
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            assert thread.submit(f).result() == 1
            jit.replace(module, constant(2))
            assert jit.statistics().retired_bytes == 0
            assert thread.submit(f).result() == 2
