"""Workers die, hang and wear out; the Jit goes on."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest
import trio

import jitactors
from jitactors import messages

from ..support import (
    ADD,
    COUNTER,
    CRASH,
    EMULATED,
    HANG,
    ROOT,
    code_bytes,
    constant,
    eventually,
    is_running,
    kill,
    linux_only,
    native_only,
    posix_only,
    run_script,
)


async def worker_pid(jit):
    return (await jit.statistics()).compilers[0].pid


async def test_a_source_that_aborts_llvm_gets_its_words(jit, caplog):
    with pytest.raises(jitactors.CompilerCrashed, match="unsupported GC: no-such-collector"):
        await jit.compile(CRASH)
    assert (await jit.compile(ADD))["add"](1, 2) == 3
    assert (await jit.statistics()).restarts == 1
    assert "replacing worker" in caplog.text


async def test_an_idle_worker_is_replaced_and_its_module_set_survives():
    async with jitactors.open_jit(compilers=1) as jit:
        module = await jit.compile(COUNTER, opt=0)
        module["bump"]()
        pid = await worker_pid(jit)
        kill(pid)

        async def replaced():
            return await worker_pid(jit) not in (pid, None)

        await eventually(replaced)
        assert not psutil.pid_exists(pid)  # reaped, too
        await jit.reoptimize(module, opt=2)
        assert (module["bump"](), (await jit.statistics()).restarts) == (2, 1)


@pytest.mark.parametrize("how", ["kill", "terminate"])
async def test_a_request_whose_worker_was_killed_is_tried_again(how):
    async with jitactors.open_jit(compilers=1) as jit:
        pid = await worker_pid(jit)
        (worker := psutil.Process(pid)).suspend()  # so that it cannot finish first
        send, receive = trio.open_memory_channel(1)
        await jit.send(messages.Compile(ADD), reply_to=send)
        await trio.testing.wait_all_tasks_blocked()
        getattr(worker, how)()
        with contextlib.suppress(psutil.Error):
            worker.resume()
        await eventually(lambda: not is_running(pid))
        with contextlib.suppress(psutil.NoSuchProcess):  # and the next, perhaps as it starts
            getattr(psutil.Process(await worker_pid(jit) or pid), how)()
        assert (await receive.receive()).unwrap()["add"](1, 2) == 3


def fake_python(tmp_path, body):
    script = tmp_path / "python"
    script.write_text(f"#!/bin/sh\necho x >> {tmp_path}/starts\n{body}\n")
    script.chmod(0o700)
    return str(script)


@posix_only
async def test_a_worker_that_cannot_start_is_an_error_from_open_jit(tmp_path):
    for executable, words in (
        (fake_python(tmp_path, "echo no LLVM here >&2; exit 3"), "status 3: no LLVM here"),
        (str(tmp_path / "missing"), "No such file"),
    ):
        with pytest.raises(jitactors.CompilerCrashed, match=f"cannot start.*{words}"):
            async with jitactors.open_jit(compilers=1, python=executable):
                pass


@posix_only
async def test_a_worker_that_cannot_restart_makes_no_loop(tmp_path, monkeypatch):
    async with jitactors.open_jit(compilers=1) as jit:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", fake_python(tmp_path, "exit 3"))
            kill(await worker_pid(jit))

            async def given_up():
                return await worker_pid(jit) is None

            await eventually(given_up)
            with pytest.raises(jitactors.CompilerCrashed, match="cannot start"):
                await jit.compile(ADD)
            await trio.testing.wait_all_tasks_blocked()
            assert await given_up()
            assert len((tmp_path / "starts").read_text().split()) <= 9
        assert (await jit.compile(ADD))["add"](1, 2) == 3


@native_only
@pytest.mark.parametrize("successors_to_kill", [0, 1])
async def test_a_worn_worker_is_recycled_unnoticed(successors_to_kill, monkeypatch):
    def wasteful(number):  # LLVM keeps a subtarget for each distinct set of features
        return f'define i64 @f() "target-features"="-x{",-x" * number}" {{\nret i64 {number}\n}}'

    def start_and_kill(*arguments, **options):
        child = start(*arguments, **options)
        if doomed:
            doomed.pop()(child.pid)
        return child

    start, doomed = subprocess.Popen, [kill] * successors_to_kill
    async with jitactors.open_jit(compilers=1) as jit:
        first = await worker_pid(jit)
        monkeypatch.setattr(subprocess, "Popen", start_and_kill)
        for number in range(5000):
            assert (await jit.compile(wasteful(number), opt=0))["f"]() == number
            if await worker_pid(jit) != first:
                break
        assert await worker_pid(jit) != first
        assert (await jit.statistics()).restarts == 0
        await eventually(lambda: not psutil.pid_exists(first))


async def test_compile_timeout_is_real_time(autojump_clock):
    async with jitactors.open_jit(compilers=1, compile_timeout=8 if EMULATED else 0.5) as jit:
        assert (await jit.compile(ADD, opt=0))["add"](1, 2) == 3
        with pytest.raises(jitactors.CompileTimeout, match=r"compile_timeout, which is (8|0.5) s"):
            await jit.compile(HANG)
        assert (await jit.compile(ADD, opt=0))["add"](1, 2) == 3


async def test_other_requests_go_on_beside_a_hang():
    async with jitactors.open_jit(compilers=2, compile_timeout=3600) as jit:
        results = []

        async def compile_one(number):
            results.append((await jit.compile(constant(number)))["f"]())

        async with trio.open_nursery() as nursery:
            nursery.start_soon(jit.compile, HANG)
            for number in range(100):
                nursery.start_soon(compile_one, number)
            await eventually(lambda: len(results) == 100)
            nursery.cancel_scope.cancel()
        assert sorted(results) == list(range(100))


@native_only
async def test_compiler_memory_limit():
    greedy = "@table = constant { i8, [400000000 x i8] } { i8 1, [400000000 x i8] undef }"
    async with jitactors.open_jit(
        compilers=1, memory_limit=1 << 30, compiler_memory_limit=200 << 20
    ) as jit:
        with pytest.raises(jitactors.CompilerCrashed, match=r"compiler_memory_limit.*209715200"):
            await jit.compile(greedy)
        assert (await jit.compile(ADD))["add"](1, 2) == 3


async def test_memory_limit_counts_earlier_drops():
    big = "@buffer = global [600000 x i8] zeroinitializer\n" + ADD
    async with jitactors.open_jit(memory_limit=1 << 20) as jit:
        module = await jit.compile(big)
        size = await code_bytes(jit)
        words = f"needs {size} bytes, but {size} are in use and memory_limit is 1048576"
        with pytest.raises(jitactors.MemoryLimitError, match=words):
            await jit.compile(big)
        assert await code_bytes(jit) == size
        module.close()
        assert (await jit.compile(big))["add"](1, 2) == 3


@linux_only
async def test_the_largest_arena_is_within_reach_from_end_to_end():
    async with jitactors.open_jit(compilers=1, memory_limit=1 << 30) as jit:
        filler = await jit.compile(f"@buffer = global [{(1 << 30) - 4096} x i8] zeroinitializer")
        assert (await jit.compile(COUNTER))["bump"]() == 1
        filler.close()


async def test_the_source_size_limit(jit, tmp_path):
    with open(path := tmp_path / "huge.ll", "wb") as file:
        file.truncate((256 << 20) + 1)
    for source in (path, [bytes(129 << 20)] * 2):
        with pytest.raises(jitactors.CompileError, match=r"has \d+ bytes.*limit is 268435456"):
            await jit.compile(source)
    assert (await jit.compile(ADD))["add"](1, 2) == 3


STUCK_APPLICATION = """
import signal, trio, jitactors
from tests.support import HANG, eventually, starts_working
signal.signal(signal.SIGINT, signal.default_int_handler)

async def main():
    async with jitactors.open_jit(compile_timeout=3600) as jit, trio.open_nursery() as nursery:
        is_compiling = starts_working(await jit.statistics())
        await jit.send(jitactors.messages.Compile(HANG), trio.open_memory_channel(1)[0])
        await eventually(is_compiling)
        print(*[each.pid for each in (await jit.statistics()).compilers], flush=True)
        await trio.sleep_forever()

try:
    trio.run(main)
except* KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("how", [pytest.param(signal.SIGINT, marks=posix_only), "kill"])
async def test_no_worker_outlives_the_application(how):
    with subprocess.Popen(
        [sys.executable, "-c", STUCK_APPLICATION],
        cwd=ROOT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as application:
        pids = [int(each) for each in application.stdout.readline().split()]
        assert pids and all(map(is_running, pids))
        if how == "kill":
            application.kill()
        else:
            os.killpg(application.pid, how)  # as a terminal does
        output = application.communicate()
    assert output == ("interrupted\n" if how == signal.SIGINT else "", "")
    await eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize(
    "habit",
    [
        "socket.setdefaulttimeout(30)",
        "os.close(0); os.close(1)",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    ],
)
@native_only
@posix_only
def test_workers_cope_with_the_applications_habits(habit):
    output = run_script(f"""
        import logging, os, signal, socket, jitactors
        from tests.support import ADD, CRASH, HANG
        logging.disable()
        report = open(os.dup(1), "w")
        with jitactors.blocking.open_jit(compilers=1, compile_timeout=0.5) as jit:
            {habit}
            for source in (CRASH, HANG, ADD):
                try:
                    jit.compile(source)
                except jitactors.CompileError as error:
                    print(type(error).__name__, file=report)
            print(jit.statistics().restarts, file=report, flush=True)
    """)
    assert output.split() == ["CompilerCrashed", "CompileTimeout", "2"]
