"""When and where constructors and destructors run."""

import gc
import threading

import pytest
import trio

import jitactors
from jitactors import messages

from .support import ADD, code_bytes, constant, eventually, forwarder, with_startup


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
