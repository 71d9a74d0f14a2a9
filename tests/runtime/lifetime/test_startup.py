"""When and where constructors and destructors run."""

import gc
import threading
import time

import pytest
import trio

import jitactors
from jitactors import messages
from jitactors._runtime.lifetime import destructors

from ...support import ADD, code_bytes, constant, eventually, forwarder, with_startup


async def test_slow_constructors_and_destructors_hold_up_no_actor():
    go = {1: threading.Event(), -1: threading.Event()}
    threads = []

    def note(step):
        threads.append(threading.current_thread())
        return go[step].wait()

    imports = {"note": jitactors.callback("i64(i64)", note)}
    async with jitactors.open_jit(compilers=1) as jit:
        send, receive = trio.open_memory_channel(1)
        await jit.send(messages.Compile(with_startup(""), imports=imports), reply_to=send)
        await eventually(lambda: len(threads) == 1)
        assert (await jit.compile(ADD))["add"](1, 2) == 3
        go[1].set()
        (await receive.receive()).unwrap().close()
        await eventually(lambda: len(threads) == 2)
        assert (await jit.compile(ADD))["add"](1, 2) == 3
        assert await code_bytes(jit) > 0
        go[-1].set()
        await jit.wait_idle()
        assert await code_bytes(jit) == 0
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("in_a_cycle", [False, True])
async def test_destructors_run_once_importers_first(jit, in_a_cycle):
    order, modules = [], []

    def noting(name, keep):
        return jitactors.callback("i64(i64)", lambda n: order.append((name, n)) or len(keep))

    keep = modules if in_a_cycle else []
    modules.append(await jit.compile(with_startup(constant(1)), imports={"note": noting(0, keep)}))
    for number in (1, 2):
        plain = await jit.compile(forwarder(), imports={"g": modules[-1]["f"]})
        imports = {"g": plain["f"], "note": noting(number, keep)}
        modules.append(await jit.compile(with_startup(forwarder()), imports=imports))
    await jit.reoptimize(modules[0], opt=0)
    del modules, plain, imports, keep
    gc.collect()
    await jit.wait_idle()
    assert order == [(0, 1), (1, 1), (2, 1), (2, -1), (1, -1), (0, -1)]
    assert await code_bytes(jit) == 0


async def test_a_cycle_is_collected_before_the_destructor_thread_has_heard_of_it(jit):
    steps, go = [], threading.Event()
    imports = {"note": jitactors.callback("i64(i64)", lambda n: steps.append(n) or 0)}
    destructors._thread._inbox.put(go.wait)
    try:
        cycle = [await jit.compile(with_startup(ADD), imports=imports)]
        cycle.append(cycle)
        del cycle
        gc.collect()
    finally:
        go.set()
    await jit.wait_idle()
    assert steps == [1, -1]
    assert await code_bytes(jit) == 0


QUIET = "define i64 @note(i64 %x) { ret i64 %x }"


async def test_an_import_is_not_freed_under_a_destructor_that_has_not_finished(jit, no_collector):
    go = threading.Event()
    blocking = jitactors.callback("i64(i64)", lambda step: step > 0 or go.wait())
    library = await jit.compile(constant(1, "g"))
    imports = {"note": blocking, "g": library["g"]}
    cycle = [await jit.compile(with_startup(forwarder()), imports=imports)]
    cycle.append(cycle)
    del imports
    del cycle
    gc.collect()
    try:
        assert await jit.free_generated_code([library]) == []
        async with jitactors.open_jit(compilers=1) as other:
            await other.wait_idle()  # which is not held up by this Jit's destructors
    finally:
        go.set()
    await jit.wait_idle()
    assert await jit.free_generated_code([library]) == [library]


async def test_a_load_counts_earlier_drops_that_have_destructors():
    source = with_startup("@buffer = global [600000 x i8] zeroinitializer\n" + ADD)
    imports = {"note": jitactors.callback("i64(i64)", lambda step: time.sleep(0.005) or 0)}
    async with jitactors.open_jit(compilers=1, memory_limit=1 << 20) as jit:
        artifact = await jit.build(source)
        for number in range(10):
            with await jit.load(artifact, imports=imports) as module:
                assert module["add"](number, 1) == number + 1


async def test_a_replace_cancelled_in_its_constructor_lets_the_next_one_go(jit):
    inside, go = threading.Event(), threading.Event()
    imports = {"note": jitactors.callback("i64(i64)", lambda step: inside.set() or go.wait())}
    module = await jit.compile(constant(1))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: jit.replace(module, with_startup(constant(2)), imports=imports))
        await eventually(inside.is_set)
        nursery.cancel_scope.cancel()
    await jit.replace(module, constant(3))
    size = await code_bytes(jit)
    go.set()

    async def has_gone():
        return await code_bytes(jit) < size

    await eventually(has_gone)
    assert module["f"]() == 3
