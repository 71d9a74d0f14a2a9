"""Large builds go to an executor, and whatever becomes of that, no request is lost."""

import asyncio
import contextlib
import functools
import multiprocessing
import shutil
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import psutil
import pytest
import trio
import trio.testing

import jitactors
from jitactors._actors.compiler import launch
from jitactors._actors.remote import transport

from .. import large
from ..support import (
    CRASH,
    HANG,
    PATIENCE,
    ROOT,
    constant,
    eventually,
    is_running,
    linux_only,
    native_only,
    x86_only,
)

pytestmark = [native_only, linux_only]

SPAWN = multiprocessing.get_context("spawn")
# A comment makes a source large enough to send, and costs nothing to compile.
LONG = "\n;" + "." * (1 << 15)
GONE = "building locally until the executor answers again"


@contextlib.contextmanager
def dask_client(workers):
    distributed = pytest.importorskip("distributed")
    on_loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=on_loopback,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with dask_client(2) as opened:
        yield opened


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, SPAWN) as opened:
        yield opened


@pytest.fixture(params=["dask", "pool"])
def executor(request):
    if request.param == "pool":
        return request.getfixturevalue("pool")
    return request.getfixturevalue("client").get_executor()


class Watched(Executor):
    """Passes calls on while it `is_well`, and otherwise never answers them."""

    def __init__(self, inner):
        self.inner, self.futures, self.is_well = inner, [], True

    def submit(self, *call):
        self.futures.append(self.inner.submit(*call) if self.is_well else Future())
        return self.futures[-1]


def far_workers():
    """The processes of LLVM that were started by another than this one."""
    found = []
    for each in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "_worker.start" in "".join(each.cmdline()) and each.parent() != psutil.Process():
                found.append(each)
    return found


def busy_far_worker():
    for each in far_workers():
        with contextlib.suppress(psutil.Error):
            if each.status() == psutil.STATUS_RUNNING and each.cpu_times().user > 0.4:
                return each
    return None


async def builds_remotely(jit, value=7):
    before = (await jit.statistics()).remote_builds
    assert (await jit.compile(constant(value) + LONG))["f"]() == value
    return (await jit.statistics()).remote_builds > before


async def test_partitions_go_and_give_the_bytes_of_a_local_build(executor, caplog):
    source = large.split(constant(3))
    async with jitactors.open_jit(compilers=1) as jit:
        local = await jit.build(source)
    async with jitactors.open_jit(compilers=1, executor=executor) as jit:
        assert (await jit.compile(constant(1)))["f"]() == 1
        assert (await jit.statistics()).remote_builds == 0
        assert (await jit.build(source)).to_bytes() == local.to_bytes()
        assert (await jit.statistics()).remote_builds == 3
    assert not caplog.records


async def test_a_promotion_goes(pool):
    async with jitactors.open_jit(compilers=1, executor=pool) as jit:
        module = await jit.compile(large.profiled(large.loop("f", "add i64 %x, 3")), opt="tiered")
        before = (await jit.statistics()).remote_builds
        assert module["f"](300_000) == 900_000
        await jit.wait_idle()
        assert (module.opt, module["f"](5)) == (3, 15)
        assert (await jit.statistics()).remote_builds > before


@x86_only
async def test_the_far_side_builds_for_the_requesters_cpu(pool):
    source = "define double @f(double %a) { %b = fadd double %a, %a  ret double %b }" + LONG
    async with jitactors.open_jit(compilers=1, cpu="x86-64", executor=pool) as jit:
        stored = (await jit.build(source)).to_bytes()
        assert (await jit.statistics()).remote_builds == 1
    async with jitactors.open_jit(compilers=1, cpu="x86-64") as jit:
        assert (await jit.build(source)).to_bytes() == stored


async def test_an_abort_and_a_hang_fail_only_their_request(executor, caplog):
    async with jitactors.open_jit(compilers=1, executor=executor, compile_timeout=0.5) as jit:
        assert await builds_remotely(jit)
        hosts = {each.ppid() for each in far_workers()}
        with pytest.raises(jitactors.CompilerCrashed, match="no-such-collector"):
            await jit.compile(CRASH + LONG)
        with pytest.raises(jitactors.CompileTimeout):
            await jit.compile(HANG + LONG)
        assert await builds_remotely(jit)
        assert (await jit.statistics()).restarts == 0
    assert all(map(is_running, hosts))
    assert GONE not in caplog.text


async def test_a_cancelled_request_cancels_its_futures(pool):
    watched = Watched(pool)
    watched.is_well = False
    async with jitactors.open_jit(compilers=1, executor=watched) as jit:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(jit.compile, large.split(constant(1)))
            await eventually(lambda: len(watched.futures) == 3)
            nursery.cancel_scope.cancel()
        await eventually(lambda: all(each.cancelled() for each in watched.futures))
        watched.is_well = True
        assert await builds_remotely(jit)


async def test_a_cheap_source_does_not_queue_behind_the_executors_backlog(pool):
    watched = Watched(pool)
    watched.is_well = False
    async with jitactors.open_jit(compilers=1, executor=watched) as jit:
        await jit.send(jitactors.messages.Compile(large.split("")), trio.open_memory_channel(1)[0])
        await eventually(lambda: len(watched.futures) == 3)
        assert not await builds_remotely(jit)
        assert len(watched.futures) == 3


async def test_requests_that_share_a_piece_are_cancelled_apart():
    async def compile_within(scope, source):
        with scope:
            results.append((await jit.compile(source))["f"]())

    results, gate = [], threading.Event()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(gate.wait, PATIENCE)
        watched = Watched(executor)
        async with jitactors.open_jit(compilers=1, executor=watched) as jit:
            async with trio.open_nursery() as nursery:
                first = trio.CancelScope()
                nursery.start_soon(compile_within, first, constant(6) + LONG)
                await eventually(lambda: watched.futures)
                nursery.start_soon(compile_within, trio.CancelScope(), constant(6) + LONG + ".")
                await trio.testing.wait_all_tasks_blocked()
                await jit.compile(constant(0), opt=0)  # which follows the second one's split
                first.cancel()
                await jit.statistics()
                gate.set()
            assert (await jit.statistics()).remote_builds == 1
    assert (results, len(watched.futures)) == ([6], 1)


async def test_a_cancellation_reaches_dasks_scheduler(client):
    def tasks():
        return len(client.cluster.scheduler.tasks)

    executor = client.get_executor(resources={"what no worker has": 1})
    await eventually(lambda: tasks() == 0)
    async with jitactors.open_jit(compilers=1, executor=executor) as jit:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(jit.compile, large.split(constant(1)))
            await eventually(lambda: tasks() == 3)
            nursery.cancel_scope.cancel()
        await eventually(lambda: tasks() == 0)


async def test_two_applications_that_send_one_source_get_one_build(client):
    async def compile_with(own, limit):
        async with jitactors.open_jit(memory_limit=limit, executor=own.get_executor()) as jit:
            results.append((await jit.compile(constant(41) + LONG))["f"]())

    def clients_of_builds():
        tasks = list(client.cluster.scheduler.tasks.values())
        return [len(each.who_wants) for each in tasks if each.key.startswith("carry_out")]

    results, gate = [], pytest.importorskip("distributed").Event(client=client)
    await eventually(lambda: clients_of_builds() == [])
    workers = client.scheduler_info()["workers"]
    held = [client.submit(gate.wait, workers=[each], pure=False) for each in workers]
    with type(client)(client.cluster, set_as_default=False) as other:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(compile_with, client, 1 << 20)
            nursery.start_soon(compile_with, other, 2 << 20)
            await eventually(lambda: clients_of_builds() == [2])
            gate.set()
    assert (results, client.gather(held)) == ([41, 41], [True, True])


@pytest.mark.long
async def test_a_cluster_that_loses_a_worker_and_then_closes(caplog):
    """The hang takes its whole limit wherever it is tried, so each step has time to happen."""

    async def hang():
        with pytest.raises(jitactors.CompileTimeout):
            await jit.compile(HANG + LONG)

    earlier = set(far_workers())
    with dask_client(1) as client:
        executor = client.get_executor()
        async with jitactors.open_jit(compilers=1, executor=executor, compile_timeout=2) as jit:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(hang)
                first = await eventually(busy_far_worker)
                first.parent().kill()
                await eventually(lambda: not is_running(first.pid))
                await eventually(busy_far_worker)  # Dask has tried it again
                ours = set(far_workers()) - earlier
                await trio.to_thread.run_sync(client.cluster.close)
                await trio.to_thread.run_sync(client.close)
            assert not await builds_remotely(jit)
    assert caplog.text.count(GONE) == 1
    await eventually(lambda: not any(each.is_running() and is_running(each.pid) for each in ours))


async def test_a_pool_that_breaks_or_was_shut_down(caplog):
    with ProcessPoolExecutor(1) as broken:  # which forks, where that is the default
        async with jitactors.open_jit(compilers=1, executor=broken) as jit:
            assert await builds_remotely(jit)
            [host] = map(psutil.Process, broken._processes)
            [worker] = host.children()
            host.kill()
            assert not await builds_remotely(jit, 8)
    async with jitactors.open_jit(compilers=1, executor=broken) as jit:
        assert not await builds_remotely(jit)
        assert not await builds_remotely(jit, 8)
    assert caplog.text.count(GONE) == 2
    await eventually(lambda: not is_running(worker.pid))


async def test_a_silent_executor_is_left_until_it_answers_a_probe(pool, caplog, monkeypatch):
    monkeypatch.setattr(transport, "_GRACE", 0)
    watched = Watched(pool)
    watched.is_well = False
    async with jitactors.open_jit(compilers=1, executor=watched, compile_timeout=1) as jit:
        assert not await builds_remotely(jit)
        assert "silent past compile_timeout" in caplog.text
        await eventually(watched.futures[0].cancelled)
        watched.is_well = True
        await eventually(functools.partial(builds_remotely, jit))


async def test_a_submit_that_blocks_holds_nothing_else_up():
    class Slow(ThreadPoolExecutor):
        def submit(self, *call):
            entered.set()
            release.wait()
            return super().submit(*call)

    entered, release = threading.Event(), threading.Event()
    earlier = set(psutil.Process().children())
    with Slow(1) as executor:
        async with jitactors.open_jit(compilers=1, executor=executor) as jit:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(builds_remotely, jit)
                await eventually(entered.is_set)
                assert (await jit.compile(constant(2)))["f"]() == 2
                release.set()
            assert (await jit.statistics()).remote_builds == 1
    await eventually(lambda: set(psutil.Process().children()) <= earlier)


def use_package(path):
    launch._PACKAGE = path


async def test_another_toolchain_builds_nothing(tmp_path, caplog):
    copy = shutil.copytree(ROOT / "jitactors", tmp_path / "jitactors")
    with open(copy / "_version.py", "a") as file:
        file.write("IMAGE_REVISION = 9999\n")
    with ProcessPoolExecutor(1, SPAWN, use_package, (str(copy),)) as other:
        async with jitactors.open_jit(compilers=1, executor=other) as jit:
            assert not await builds_remotely(jit)
    assert "another toolchain: jitactors" in caplog.text and "image 9999" in caplog.text


def test_the_other_fronts(pool):
    async def under_asyncio():
        async with jitactors.aio.open_jit(compilers=1, executor=pool) as jit:
            return (await jit.compile(constant(4) + LONG))["f"](), await jit.statistics()

    value, statistics = asyncio.run(under_asyncio())
    assert (value, statistics.remote_builds) == (4, 1)
    with jitactors.blocking.open_jit(compilers=1, executor=pool) as jit:
        assert jit.compile(constant(5) + LONG)["f"]() == 5
        assert jit.statistics().remote_builds == 1


def test_a_client_is_no_executor(client):
    with pytest.raises(TypeError, match=r"not Client; pass its .get_executor\(\)"):
        jitactors.blocking.open_jit(executor=client).statistics()
