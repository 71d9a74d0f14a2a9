"""Real programs against their native builds. Run them with `pytest benchmarks/real_programs`."""

import concurrent.futures
import itertools
import logging
import threading

import pytest
import trio

import jitactors
from tests.worker.ir import judge

from .. import real_programs

NAMES = ["lua", "sqlite", "jsoncpp", "queues", "strsim"]
CALLS = [(0, 1), (1, 1), (0, 3), (1, 2)]


def results(run):
    """On a thread that ends, since a pending thread-local destructor keeps its program loaded."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return [thread.submit(run, *arguments).result() for arguments in CALLS]


@pytest.mark.parametrize("name", NAMES)
async def test_every_build_gives_the_native_results(name):
    program = getattr(real_programs, name)()
    expected = results(program.native())
    assert -1 not in expected
    async with jitactors.open_jit() as jit:
        module = await jit.compile(program.bitcode, opt=0, libraries=program.libraries)
        assert results(module["run"].nogil) == expected
        await jit.reoptimize(module, 2)
        assert results(module["run"].nogil) == expected
        await jit.replace(module, program.bitcode)
        assert (module.opt, results(module["run"].nogil)) == (2, expected)
        module.close()
        with trio.fail_after(30):  # a thread's destructors run after it has been joined
            while (await jit.statistics()).code_bytes:
                await trio.sleep(0.01)


@pytest.mark.parametrize("name", ["lua", "sqlite", "jsoncpp"])
async def test_threads_get_the_native_results_while_promotions_land(name, caplog):
    program, wrong, done = getattr(real_programs, name)(), [], threading.Event()
    expected = dict(zip(CALLS, results(program.native()), strict=True))

    def work(first):
        for arguments in itertools.cycle(CALLS[first:] + CALLS[:first]):
            if done.is_set():
                return
            if run(*arguments) != expected[arguments]:
                wrong.append(arguments)

    async with jitactors.open_jit() as jit, trio.open_nursery() as nursery:
        module = await jit.compile(program.bitcode, opt="tiered", libraries=program.libraries)
        run = module["run"].nogil
        assert run(*CALLS[0]) == expected[CALLS[0]]  # SQLite's set-up wants one thread
        for first in range(3):
            nursery.start_soon(trio.to_thread.run_sync, work, first)
        with trio.move_on_after(300):
            while (await jit.statistics()).promoted_functions < 20:
                await trio.sleep(0.2)
            await trio.sleep(3)
        done.set()
    assert (wrong, module.opt) == ([], 3)
    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []


async def test_a_prepared_statement_lives_through_promotions():
    program = real_programs.sqlite()
    theirs = program.native("prepare")(0, 0)
    expected = [program.native("query")(theirs, customer) for customer in range(200)]
    async with jitactors.open_jit() as jit:
        module = await jit.compile(program.bitcode, opt="tiered")
        statement, promoted = module["prepare"](0, 0), [0]
        for workload in (0, 1):
            assert [module["query"](statement, n) for n in range(200)] == expected
            module["run"](workload, 40)
            await jit.wait_idle()
            promoted.append((await jit.statistics()).promoted_functions)
        assert [module["query"](statement, n) for n in range(200)] == expected
    assert promoted[0] < promoted[1] < promoted[2] < 1000


@pytest.mark.parametrize("name", ["lua", "sqlite", "jsoncpp", "strsim"])
def test_the_model_agrees_with_llvm(name):
    assert judge.check(getattr(real_programs, name)().bitcode.read_bytes(), name, 200) > 10
