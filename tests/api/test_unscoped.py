"""A blocking Jit without `with`, and the count of failed requests."""

import concurrent.futures
import time

import pytest
import trio

import jitactors
from jitactors import blocking, messages

from ..support import ADD, HANG, PATIENCE, is_running, posix_only, python, run_script


def test_it_opens_once_at_its_first_request_and_closes_on_demand():
    jit = blocking.open_jit(compilers=1)
    assert "unopened" in repr(jit)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        modules = list(pool.map(jit.compile, [ADD] * 4))
    statistics = jit.statistics()
    jit.close()
    jit.close()
    assert (statistics.modules, modules[0]["add"](1, 2)) == (4, 3)
    assert not is_running(statistics.compilers[0].pid)
    (unused := blocking.open_jit()).close()
    for closed in (jit, unused):
        with pytest.raises(jitactors.ClosedError):
            closed.compile(ADD)


def test_bad_options():
    with pytest.raises(TypeError, match="compiler"):
        blocking.open_jit(compiler=1)
    jit = blocking.open_jit(compilers=0)
    for _ in range(2):
        with pytest.raises(ValueError, match="compilers"):
            jit.compile(ADD)


def wait_until_gone(pid):
    deadline = time.monotonic() + PATIENCE
    while is_running(pid):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_dropped_one_ends_its_workers(no_collector):
    jit = blocking.open_jit(compilers=1)
    add, pid = jit.compile(ADD)["add"], jit.statistics().compilers[0].pid
    del jit
    wait_until_gone(pid)
    assert add(1, 2) == 3


def test_one_that_is_open_at_exit_is_quiet():
    script = "import jitactors; jit = jitactors.blocking.open_jit(compilers=1); "
    finished = python("-Xdev", "-c", script + "print(jit.statistics().compilers[0].pid)")
    assert (finished.returncode, finished.stderr) == (0, "")
    wait_until_gone(int(finished.stdout))


@posix_only
def test_a_forked_child_opens_its_own():
    output = run_script("""
        import os, warnings, jitactors
        from tests.support import constant
        warnings.simplefilter("ignore", DeprecationWarning)
        jit = jitactors.blocking.open_jit(compilers=1)
        preloaded = jit.compile(constant(1))["f"]
        if not os.fork():
            print(preloaded(), jit.compile(constant(2))["f"](), flush=True)
            jit.close()
            os._exit(0)
        os.wait()
        print(jit.compile(constant(3))["f"]())
    """)
    assert output == "1 2\n3\n"


async def test_statistics_count_failed_requests(jit):
    for source, options in [("nonsense", {}), (ADD, {"opt": 9})]:
        with pytest.raises((jitactors.CompileError, ValueError)):
            await jit.compile(source, **options)
        send, receive = trio.open_memory_channel(1)
        await jit.send(messages.Compile(source, **options), send)
        await receive.receive()
    with trio.move_on_after(0.01):
        await jit.compile(HANG)
    await jit.compile(ADD)
    assert (await jit.statistics()).failed_requests == 4


def test_a_misspelt_option_is_reported_at_once():
    with pytest.raises(TypeError, match=r"open_jit\(\) got an unexpected keyword argument 'guard'"):
        jitactors.blocking.open_jit(guard=True)


def test_a_close_on_the_opening_thread_is_not_lost(monkeypatch):
    jit, really_open = blocking.open_jit(compilers=1), blocking._open

    def interrupted(options):
        jit.close()  # as a signal handler would
        return really_open(options)

    monkeypatch.setattr(blocking, "_open", interrupted)
    with pytest.raises(jitactors.ClosedError):
        jit.compile(ADD)
