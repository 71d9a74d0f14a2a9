"""Seeing what happens: inspect, logging, statistics, reprs and perf."""

import ctypes
import logging
import os
import pathlib
import re
import shutil
import subprocess
import sys

import attrs
import pytest
import trio
import trio.testing

import jitactors

from ..support import (
    ADD,
    COUNTER,
    CRASH,
    HANG,
    PATIENCE,
    ROOT,
    constant,
    eventually,
    kill,
    native_only,
    posix_only,
)

FOLDABLE = """
define i64 @f() {
  %slot = alloca i64
  store i64 6, ptr %slot
  %six = load i64, ptr %slot
  %product = mul i64 %six, 7
  ret i64 %product
}
"""
BUSY = """
define void @busy_generated_loop(i64 %n) {
entry:
  br label %again
again:
  %i = phi i64 [0, %entry], [%next, %again]
  %next = add i64 %i, 1
  %go = icmp ult i64 %next, %n
  br i1 %go, label %again, label %done
done:
  ret void
}
"""


def logged(caplog, level):
    return [text for *source, text in caplog.record_tuples if source == ["jitactors", level]]


async def test_inspect_follows_the_level_and_the_program(jit):
    module = await jit.compile(FOLDABLE, opt="tiered")
    plain = await jit.inspect(module)
    assert "alloca" in plain.ir
    assert not re.search(r"[$#]42\b", plain.assembly)
    module["f"]()
    await jit.wait_idle()
    optimised = await jit.inspect(module)
    assert "ret i64 42" in optimised.ir
    assert re.search(r"[$#]42\b", optimised.assembly)
    await jit.reoptimize(module, opt=0)
    assert await jit.inspect(module) == plain
    await jit.replace(module, constant(9))
    await jit.free_generated_code([module])
    assert "ret i64 9" in (await jit.inspect(module)).ir


@posix_only
async def test_restarts_are_logged_and_counted(jit, caplog):
    with pytest.raises(jitactors.CompilerCrashed):
        await jit.compile(CRASH)
    [crash] = logged(caplog, logging.WARNING)
    assert "no-such-collector" in crash
    worker = (await jit.statistics()).compilers[0].pid
    kill(worker)
    await eventually(lambda: len(logged(caplog, logging.WARNING)) == 2)
    assert re.search(f"worker {worker}.*SIGKILL", logged(caplog, logging.WARNING)[1])
    assert (await jit.statistics()).restarts == 2


async def test_a_tier_up_is_logged_and_ordinary_work_is_not(jit, caplog):
    caplog.set_level(logging.INFO, "jitactors")
    module = await jit.compile(ADD, opt="tiered", name="hot")
    with pytest.raises(jitactors.CompileError):
        await jit.compile("nonsense")
    module["add"](1, 2)
    await jit.wait_idle()
    assert caplog.record_tuples == [("jitactors", logging.INFO, "module 'hot' now runs at O3")]


async def test_queue_depth_counts_what_waits_for_a_compiler():
    async def depth_is(expected):
        return (await jit.statistics()).queue_depth == expected

    async with jitactors.open_jit(compilers=1) as jit:
        async with trio.open_nursery() as nursery:
            for source in (HANG, constant(1), constant(2), constant(3)):
                nursery.start_soon(jit.compile, source)
                await trio.testing.wait_all_tasks_blocked()
            await eventually(lambda: depth_is(3))
            nursery.cancel_scope.cancel()
        assert await depth_is(0)


async def test_compile_seconds_grow_with_compiles_only(jit):
    assert (await jit.statistics()).compile_seconds == 0
    module = await jit.compile(ADD)
    statistics = await jit.statistics()
    assert statistics.compile_seconds == sum(each.compile_seconds for each in statistics.compilers)
    assert statistics.compile_seconds > 0
    module["add"](1, 2)
    assert await jit.statistics() == statistics
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        statistics.compiles = 0


async def test_fragmentation_rises_with_holes_and_ends_at_zero(jit):
    artifact = await jit.build(ADD)
    modules = [await jit.load(artifact) for _ in range(300)]
    packed = await jit.statistics()
    del modules[::2]
    holed = await jit.statistics()
    assert 0 <= packed.fragmentation < holed.fragmentation < 1
    assert holed.fragmentation == pytest.approx(1 - holed.code_bytes / holed.mapped_bytes)
    modules.clear()
    empty = await jit.statistics()
    assert (empty.fragmentation, empty.mapped_bytes) == (0, 0)


async def test_reprs():
    async with jitactors.open_jit(compilers=1) as jit:
        module = await jit.compile([ADD, COUNTER], name="both")
        add = module["add"]
        assert repr(jit) == "<jitactors.Jit, compilers=1>"
        assert repr([*jit.compilers, jit.allocator]) == (
            "[<jitactors compiler 0>, <jitactors allocator>]"
        )
        assert repr(module) == "<jitactors.Module 'both', O2: add, bump>"
        assert repr(add) == "<jitactors.Function add: i64(i64, i64)>"
        assert re.fullmatch(r"<jitactors.Artifact, opt=2, for \S+>", repr(await jit.build(ADD)))
        assert "define" not in repr(await jit.inspect(module))
        assert "modules=1" in repr(await jit.statistics())
        await jit.free_generated_code([module])
        assert "not loaded" in repr(module)
    module.close()
    add.close()
    assert all(repr(each).startswith("<closed jitactors.") for each in (jit, module, add))


@pytest.fixture
def perf_map():
    path = pathlib.Path(f"/tmp/perf-{os.getpid()}.map")
    path.unlink(missing_ok=True)  # an earlier process may have had this number
    yield path
    path.unlink(missing_ok=True)


async def test_the_perf_map_names_every_build_and_only_on_request(jit, perf_map):
    source = 'define ptr @"my\\0Aname"() { ret ptr @"my\\0Aname" }'
    await jit.compile(source)
    assert not perf_map.exists()
    async with jitactors.open_jit(compilers=1, perf_map=True) as profiled:
        module = await profiled.compile(constant(1), opt=0)
        await profiled.reoptimize(module)
        await profiled.compile(source)
    entries = [line.split(" ", 2) for line in perf_map.read_text().splitlines()]
    assert [name for _, _, name in entries] == ["f [f]", "f [f]", "my name [my name]"]
    assert all(int(size, 16) > 0 for _, size, _ in entries)
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(int(at, 16))() for at, *_ in entries[:2]] == [1, 1]


async def test_a_reused_address_has_only_its_newest_name(perf_map):
    async def load_and_drop(source):
        await jit.compile(source)
        await jit.wait_idle()

    def names():
        entries = [line.split(" ", 2) for line in perf_map.read_text().splitlines()]
        return [name for start, _, name in entries if int(start, 16)]

    async with jitactors.open_jit(compilers=1, perf_map=True) as jit:
        with await jit.compile(constant(0, "kept")):
            await load_and_drop(constant(1, "old"))
            with perf_map.open("a") as file:
                file.write("1000 10 from another writer\n")
            await load_and_drop(constant(2, "new"))
            assert names() == ["kept [kept]", "from another writer", "new [new]"]
            perf_map.unlink()
            await load_and_drop(constant(3, "afresh"))
            assert len(perf_map.read_text().splitlines()) == len(names()) == 1


async def test_a_perf_map_that_cannot_be_written_is_a_warning(perf_map, tmp_path, caplog):
    perf_map.symlink_to(tmp_path / "target")
    async with jitactors.open_jit(compilers=1, perf_map=True) as jit:
        assert (await jit.compile(ADD))["add"](1, 2) == 3
    assert "cannot write the perf map" in logged(caplog, logging.WARNING)[0]
    assert not (tmp_path / "target").exists()


def perf(*arguments):
    command = ["perf", *map(str, arguments)]
    options = {"cwd": ROOT, "env": os.environ | {"DEBUGINFOD_URLS": ""}, "timeout": 4 * PATIENCE}
    return subprocess.run(command, capture_output=True, text=True, **options)


@native_only
@pytest.mark.skipif(not shutil.which("perf"), reason="perf is not installed")
def test_perf_names_a_generated_function(tmp_path):
    data = tmp_path / "perf.data"
    record = ["record", "-e", "cpu-clock:u", "--no-buildid", "--no-bpf-event", "-o", data, "--"]
    if (probe := perf(*record, "true")).returncode:
        pytest.skip(f"perf cannot record here: {probe.stderr[:200]}")
    script = f"""if True:
    import os, jitactors
    print(os.getpid(), flush=True)
    with jitactors.blocking.open_jit(compilers=1, perf_map=True) as jit:
        kept = jit.compile("define void @kept() {{ ret void }}")
        for name in ("dropped_first", "dropped_second"):  # these leave their address to the next
            jit.compile({BUSY!r}.replace("busy_generated_loop", name), opt=0)
        jit.compile({BUSY!r}, opt=0)["busy_generated_loop"](100_000_000)
    """
    recorded = perf(*record, sys.executable, "-c", script)
    try:
        assert recorded.returncode == 0, recorded.stderr
        assert "busy_generated_loop" in perf("report", "--stdio", "--sort=sym", "-i", data).stdout
    finally:
        pathlib.Path(f"/tmp/perf-{recorded.stdout.strip()}.map").unlink(missing_ok=True)
