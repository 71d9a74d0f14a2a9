"""A passing shortage or an unexpected exception fails one request, and leaves nothing behind."""

import errno
import gc
import os
import subprocess

import psutil
import pytest
import trio

import jitactors
from jitactors import messages
from jitactors._actors.compiler.module_set import ModuleSet
from jitactors._actors.compiler.process import Process
from jitactors._actors.dispatcher import actor as dispatcher
from jitactors._api import artifact
from jitactors._memory.arena import CodeWriter
from jitactors._memory.glue_space import GlueSpace
from jitactors._memory.ledger import Ledger
from jitactors._platform import memory, pages, supervision
from jitactors._protocol import orders
from jitactors._runtime.calls import glue
from jitactors._runtime.lifetime.lifetimes import ModuleState
from jitactors._runtime.linking.program_loader import ProgramLoader
from jitactors._runtime.loading import exports

from ..support import (
    PATIENCE,
    code_bytes,
    constant,
    eventually,
    linux_only,
    native_only,
    run_script,
)

STARTING_A_WORKER = "timerfd_create timerfd_settime socketpair Popen"


@pytest.mark.parametrize(
    ("scenario", "calls"),
    [
        ("opening", f"pipe mmap memfd_create ftruncate pwrite {STARTING_A_WORKER}"),
        ("compiling", "mmap memfd_create pwrite pthread_key_create CDLL start"),
        ("constructors", "pwrite pipe start"),
        ("swapping", "pwrite fallocate madvise"),
        ("tiering", f"pwrite {STARTING_A_WORKER}"),
        ("restarting", STARTING_A_WORKER),
    ],
)
@linux_only
def test_each_call_to_the_system_may_fail(scenario, calls):
    refused = run_script(f"from tests import shortages; shortages.main({scenario!r})")
    assert set(refused.split()) >= set(calls.split())


def raise_once(monkeypatch, owner, name, error):
    real = getattr(owner, name)

    def fail(*arguments, **options):
        monkeypatch.setattr(owner, name, real)
        raise error

    monkeypatch.setattr(owner, name, fail)


@linux_only
async def test_a_successor_that_cannot_be_greeted_is_ended(monkeypatch, caplog):
    def start(*arguments, **options):
        children.append(real_start(*arguments, **options))
        raise_once(monkeypatch, supervision.Timer, "set", OSError(errno.ENOMEM, "no memory"))
        return children[-1]

    children, real_start = [], subprocess.Popen
    async with jitactors.open_jit(compilers=1) as jit:
        monkeypatch.setattr(subprocess, "Popen", start)
        with monkeypatch.context() as patch:
            patch.setattr(orders.Answer, "needs_recycling", True)
            await jit.build(constant(1))
        await eventually(lambda: "cannot recycle" in caplog.text)
        await eventually(lambda: children[0].returncode is not None)
        assert (await jit.compile(constant(2)))["f"]() == 2


@linux_only
async def test_a_jit_closes_without_timers(monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOMEM, "no memory")

    async with jitactors.open_jit(compilers=2) as jit:
        pids = [each.pid for each in (await jit.statistics()).compilers]
        monkeypatch.setattr(supervision.Timer, "set", fail)
    assert not any(psutil.pid_exists(pid) for pid in pids)


async def test_unexpected_exceptions_fail_their_request_and_are_logged(
    monkeypatch, caplog, no_collector
):
    async def build_by_message():
        send, receive = trio.open_memory_channel(1)
        await jit.send(messages.Build(constant(2)), reply_to=send)
        (await receive.receive()).unwrap()

    async with jitactors.open_jit(compilers=1) as jit:
        module = await jit.compile(constant(1), opt=0)
        size = await code_bytes(jit)
        loads = [lambda: jit.compile(constant(2)), lambda: jit.replace(module, constant(2))]
        steps = (
            (exports, "bind"),
            (Ledger, "reserve"),
            (ProgramLoader, "_register"),
            (ModuleSet, "start"),
        )
        cases = [(*step, request) for step in steps for request in loads] + [
            (Process, "exchange", loads[0]),
            (ModuleState, "switch", lambda: jit.reoptimize(module, 0)),
            (ModuleState, "unload", lambda: jit.free_generated_code([module])),
            (dispatcher, "statistics", jit.statistics),
            (dispatcher, "wait_for_destructors", jit.wait_idle),
            (artifact, "make", lambda: jit.build(constant(2))),
            (artifact, "make", build_by_message),
        ]
        for owner, name, request in cases:
            raise_once(monkeypatch, owner, name, bug := ZeroDivisionError(name))
            caplog.clear()
            with trio.fail_after(PATIENCE), pytest.raises(jitactors.JitError) as caught:
                await request()
            assert caught.value.__cause__ is bug
            assert caplog.text.count(f"ZeroDivisionError: {name}") == 1
            after = await jit.statistics()
            assert (module["f"](), after.modules, after.code_bytes) == (1, 1, size), name
        await jit.replace(module, constant(3))
        assert module["f"]() == 3


def glue_in_use():
    """The bytes that have been granted and not dropped."""
    spaces = [each for each in gc.get_objects() if type(each) is GlueSpace]
    ledgers = [pair for space in spaces for pair in space._ledgers]
    return sum(ledger.code_bytes - sum(e.size for e in dropped) for ledger, dropped in ledgers)


async def test_a_failed_link_of_a_helpers_name_takes_no_glue(jit):
    async def link(name):
        source = f"declare void @{name}()\ndefine void @f() {{ call void @{name}()  ret void }}"
        with pytest.raises(jitactors.LinkError, match=name):
            await jit.compile(source)

    await link("__trunc_first")
    before = glue_in_use()
    for name in ("__trunc_first", "__trunc_second", "__extend_third"):
        await link(name)
    assert glue_in_use() == before


async def test_glue_that_cannot_be_written_gives_back_its_code_and_data(jit, monkeypatch):
    def load(keys, names, image):
        raise_once(monkeypatch, CodeWriter, "write", OSError(errno.ENOMEM, "no memory"))
        return real_load(keys, names, image._replace(data_size=64))

    real_load = glue.GlueLoad
    await jit.compile(constant(1))
    before = glue_in_use()
    monkeypatch.setattr(glue, "GlueLoad", load)
    with pytest.raises(jitactors.JitError):
        await jit.compile("define void @f(i8, float, i16, double, i8, i1, i16) { ret void }")
    assert glue_in_use() == before


@native_only
def test_a_build_over_the_limit_is_refused_in_the_worker():
    peak = run_script("""
        import jitactors, re
        with jitactors.blocking.open_jit(compilers=1, memory_limit=1 << 20) as jit:
            try:
                jit.compile("@g = constant [100000000 x i8] zeroinitializer")
            except jitactors.MemoryLimitError:
                print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """)
    assert int(peak) << 10 < 100_000_000


@pytest.mark.parametrize("failures", [1, 2])
@linux_only
def test_a_failed_copy_before_a_fork_is_logged(failures):
    output = run_script(f"""
        import logging, os, sys, warnings, jitactors
        from jitactors._platform.linux.memory import SharedCode
        from tests.support import constant
        warnings.simplefilter("ignore")
        logging.basicConfig(stream=sys.stdout, format="%(message)s")

        def snapshot(code):
            tries[code] = tries.get(code, 0) + 1
            if tries[code] <= {failures}:
                raise MemoryError
            return real(code)

        with jitactors.blocking.open_jit(compilers=1) as jit:
            f = jit.compile(constant(7))["f"]
        tries, real, SharedCode.snapshot = {{}}, SharedCode.snapshot, snapshot
        if not os.fork():
            os._exit(f() if {failures} == 1 else 7)
        print(os.waitstatus_to_exitcode(os.wait()[1]), f())
    """)
    assert "cannot copy generated code before a fork: MemoryError" in output
    assert ("has no copy of generated code" in output) == (failures == 2)
    assert output.endswith("7 7\n")


@linux_only
def test_code_that_could_not_move_to_a_new_file_closes_no_other(monkeypatch):
    code = memory.SharedCode(start := memory.map_data(pages.PAGE_SIZE), pages.PAGE_SIZE)
    raise_once(monkeypatch, os, "ftruncate", OSError(errno.ENOMEM, "no memory"))
    with pytest.raises(OSError, match="no memory"):
        code.detach([])
    memory.unmap(start, pages.PAGE_SIZE)
    with open(os.devnull) as other:  # which reuses the descriptor
        code.close()
        assert other.read() == ""
