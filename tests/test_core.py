"""IR in, right answer out, memory returned."""

import contextlib
import ctypes
import gc
import threading

import pytest
import trio

import jitactors
from jitactors._platform import pages
from jitactors._platform.host import HOST, SYSTEM

from .support import (
    ADD,
    COUNTER,
    CRASH,
    address_of,
    code_bytes,
    constant,
    is_running,
    linux_only,
    mappings,
    run_script,
)


async def test_many_tasks_compile_call_and_drop(jit):
    functions = {}

    async def compile_one(number):
        functions[number] = (await jit.compile(constant(number), opt=number % 4))["f"]

    async with trio.open_nursery() as nursery:
        for number in range(300):
            nursery.start_soon(compile_one, number)
    assert {number: f() for number, f in functions.items()} == {n: n for n in range(300)}
    statistics = await jit.statistics()
    assert (statistics.modules, statistics.compiles) == (300, 300)
    assert all(each.compiles for each in statistics.compilers)
    if SYSTEM.back_end == "linux":  # where they share pages
        assert statistics.mapped_bytes <= max(300 * 200, 2 * pages.PAGE_SIZE)
    functions.clear()
    statistics = await jit.statistics()
    assert (statistics.modules, statistics.code_bytes, statistics.mapped_bytes) == (0, 0, 0)


async def test_each_module_has_its_own_globals(jit):
    one, other = await jit.compile(COUNTER), await jit.compile(COUNTER)
    assert [one["bump"](), one["bump"](), other["bump"]()] == [1, 2, 1]


async def test_code_lives_exactly_as_long_as_a_holder(jit, no_collector):
    module = await jit.compile(COUNTER)
    function = module["bump"]
    clone, pointer = function.clone(), function.to_ctypes()
    variable = module.variable("count", ctypes.c_int64)
    size = await code_bytes(jit)
    module.close()
    assert function() == 1
    function.close()
    assert clone() == 2
    del clone
    assert pointer() == 3
    del pointer
    assert (variable.value, await code_bytes(jit)) == (3, size)
    del variable
    assert await code_bytes(jit) == 0


async def test_failed_requests_make_no_cycles(jit, no_collector):
    module = await jit.compile(constant(1, "g"))
    for source in ("not IR", CRASH, "declare void @x()\n@p = global ptr @x"):
        with contextlib.suppress(jitactors.JitError):
            await jit.compile(source, imports={"g": module["g"]})
        with contextlib.suppress(jitactors.JitError):
            await jit.replace(module, source + "\n" + constant(2, "g"))
    assert module["g"]() == 1
    del module
    assert await code_bytes(jit) == 0


async def test_any_thread_may_drop(jit):
    modules = [await jit.compile(constant(n), opt=0) for n in range(40)]

    def drop():
        while modules:
            try:
                modules.pop()
            except IndexError:
                return

    threads = [threading.Thread(target=drop) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert await code_bytes(jit) == 0


async def test_a_finalizer_in_a_dead_cycle_can_still_call_and_revive(jit):
    revived = []

    class Owner:
        def __del__(self):
            revived.append(self.function)

    function = (await jit.compile(constant(7)))["f"]
    owner = Owner()
    owner.function, owner.cycle = function, owner
    del function, owner
    gc.collect()
    assert await code_bytes(jit) > 0
    assert revived.pop()() == 7
    assert await code_bytes(jit) == 0


@linux_only
async def test_freed_code_is_traps_and_freed_data_is_zero(jit):
    neighbour = await jit.compile(COUNTER)
    module = await jit.compile(COUNTER)
    module["bump"]()
    code = address_of(module["bump"].to_ctypes())
    data = ctypes.addressof(module.variable("count", ctypes.c_int64))
    assert not ctypes.string_at(code, 4).startswith(HOST.trap)
    module.close()
    await jit.wait_idle()
    assert ctypes.string_at(code, 16) == HOST.trap * (16 // len(HOST.trap))
    assert ctypes.string_at(data, 8) == bytes(8)
    assert neighbour["bump"]() == 1


def test_no_page_is_writable_and_executable_and_llvm_stays_out():
    output = run_script("""
        import sys, jitactors
        from tests.support import COUNTER, mappings
        before = {each for each in mappings() if "wx" in each[2]}
        with jitactors.blocking.open_jit() as jit:
            bump = jit.compile(COUNTER)["bump"]
            print(bump(), {each for each in mappings() if "wx" in each[2]} - before)
            print([each for each in mappings() if "llvm" in each[3].lower()])
            print([each[2] for each in mappings() if "jitactors" in each[3] and "w" in each[2]])
        print("llvmlite.binding" in sys.modules, "numpy" in sys.modules)
    """)
    assert output == "1 set()\n[]\n[]\nFalse False\n"


@linux_only
async def test_code_outlives_the_jit_and_the_arena_goes_with_the_last_handle():
    async with jitactors.open_jit() as jit:
        add, bump = (await jit.compile(ADD))["add"], (await jit.compile(COUNTER))["bump"]
        pids = [each.pid for each in (await jit.statistics()).compilers]
    assert not any(map(is_running, pids))
    with pytest.raises(jitactors.ClosedError):
        await jit.compile(ADD)
    code = address_of(add.to_ctypes())

    def is_mapped():
        return any(start <= code < end and "x" in mode for start, end, mode, _ in mappings())

    assert add(2, 3) == 5
    add.close()
    assert (bump(), is_mapped()) == (1, True)
    bump.close()
    assert not is_mapped()


@pytest.mark.parametrize(
    "error", [ValueError("mine"), KeyboardInterrupt(), ExceptionGroup("mine", [KeyError()])]
)
async def test_the_users_exception_leaves_unwrapped(error):
    with pytest.raises(type(error)) as caught:
        async with jitactors.open_jit(compilers=1):
            raise error
    assert caught.value is error
    assert error.__context__ is None


async def test_clean_up_can_use_the_jit_under_cancellation():
    with trio.CancelScope() as scope:
        async with jitactors.open_jit(compilers=1) as jit:
            try:
                scope.cancel()
                await trio.sleep_forever()
            finally:
                with trio.CancelScope(shield=True):
                    answer = (await jit.compile(ADD))["add"](1, 2)
    assert scope.cancelled_caught
    assert answer == 3


async def test_a_handle_given_to_the_wrong_jit_is_refused(jit):
    module = await jit.compile(constant(1))
    async with jitactors.open_jit(compilers=1) as other:
        for request in (
            lambda: other.reoptimize(module),
            lambda: other.replace(module, constant(2)),
            lambda: other.inspect(module),
            lambda: other.free_generated_code([module]),
            lambda: other.compile(ADD, imports={"f": module["f"]}),
        ):
            with pytest.raises(jitactors.JitError, match="belongs to another Jit"):
                await request()
    assert module["f"]() == 1


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"compilers": 0}, ValueError, "compilers is 0, and must be at least 1"),
        ({"compilers": "2"}, TypeError, "compilers must be an int"),
        ({"memory_limit": 2**30 + 1}, ValueError, "the limit is 1073741824"),
        ({"compile_timeout": float("nan")}, ValueError, "compile_timeout must be more than 0"),
        ({"compiler_memory_limit": 1}, ValueError, "compiler_memory_limit is 1"),
        ({"cache_dir": ""}, ValueError, "cache_dir is empty"),
        ({"cpu": "pentium"}, ValueError, "cpu must be host, a baseline"),
    ],
)
async def test_bad_settings_are_named(options, kind, words):
    with pytest.raises(kind, match=words):
        async with jitactors.open_jit(**options):
            pass


async def test_bad_options_are_named(jit):
    for options, kind, words in (
        ({"opt": 4}, ValueError, "opt must be"),
        ({"opt": True}, ValueError, "opt must be"),
        ({"libraries": "m"}, TypeError, "libraries must be a list"),
        ({"signatures": ["i64()"]}, TypeError, "signatures must be a mapping"),
        ({"imports": [1]}, TypeError, "imports must be a mapping"),
        ({"name": 3}, TypeError, "name must be a str"),
    ):
        with pytest.raises(kind, match=words):
            await jit.compile(ADD, **options)
    with pytest.raises(TypeError, match="a source must be IR text"):
        await jit.compile(None)


async def test_code_in_reused_memory_is_the_new_code(jit):
    neighbour = await jit.compile(constant(-1))  # keeps the page in use
    addresses = set()
    for number in range(10):
        with await jit.compile(constant(number), opt=0) as module:
            assert module["f"]() == module["f"].to_ctypes()() == number
            addresses.add(address_of(module["f"].to_ctypes()))
    assert len(addresses) < 5
    assert neighbour["f"]() == -1


def test_the_trio_door_names_the_others():
    with pytest.raises(RuntimeError, match=r"jitactors\.aio"):
        jitactors.open_jit().__aenter__().send(None)
