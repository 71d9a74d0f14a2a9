"""Functions that are compiled when a call first reaches them."""

import asyncio
import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import jitactors
from jitactors import messages

from ..support import PATIENCE, constant, forwarder, linux_only, with_startup


def test_each_name_is_compiled_once_on_the_calling_thread(blocking_jit):
    def supply(name):
        asked.append((name, threading.get_ident()))
        return {"g": messages.Compile(forwarder("g", "h"), opt="tiered"), "h": constant(7, "h")}[
            name
        ]

    asked, space = [], blocking_jit.namespace(on_missing=supply)
    blocking_jit.compile(forwarder(), namespace=space)
    assert (asked, space.undefined) == ([], ("g",))
    assert [space["f"](), space["f"].nogil(), space["h"]()] == [7, 7, 7]
    assert asked == [(name, threading.get_ident()) for name in "gh"]


def test_every_argument_arrives(blocking_jit):
    kinds = ["i64", "double", "float", "i32"] * 6
    listed = ", ".join(f"{kind} %a{n}" for n, kind in enumerate(kinds))
    caller = f"""declare double @g({", ".join(kinds)})
        define double @f({listed}) {{ %r = call double @g({listed})  ret double %r }}"""
    types = {f"a{n}": {"double": "f64", "float": "f32"}.get(e, e) for n, e in enumerate(kinds)}
    made = jitactors.formula(" + ".join(f"{n + 1} * a{n}" for n in range(24)), types)
    space = blocking_jit.namespace(on_missing=lambda _: made.ir.replace('@"formula"', "@g"))
    function = blocking_jit.compile(caller, imports=space)["f"]
    assert function(*range(24)) == sum(n * (n + 1) for n in range(24))


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (lambda: None, jitactors.LinkError),
        (lambda: constant(1, "other"), jitactors.LinkError),
        (lambda: "nonsense", jitactors.CompileError),
        (lambda: "define double @g() { ret double 1.0 }", jitactors.SignatureError),
        (lambda: 1, TypeError),
        (lambda: {}["g"], KeyError),
    ],
)
def test_a_failure_is_raised_from_the_call_and_the_next_tries_again(blocking_jit, answer, error):
    answers = [lambda: constant(5, "g"), answer]
    space = blocking_jit.namespace(on_missing=lambda _: answers.pop()())
    function = blocking_jit.compile(forwarder(), namespace=space)["f"]
    with pytest.raises(error):
        function()
    assert function() == 5


def test_other_threads_wait_for_the_one_compile(blocking_jit):
    def call():
        together.wait()
        return space["f"].nogil()

    asked, together = [], threading.Barrier(6, timeout=PATIENCE)
    space = blocking_jit.namespace(on_missing=lambda name: asked.append(name) or constant(3, name))
    blocking_jit.compile(forwarder(), namespace=space)
    with ThreadPoolExecutor(6) as threads:
        calls = [threads.submit(call) for _ in range(6)]
    assert ([each.result() for each in calls], asked) == ([3] * 6, ["g"])


async def test_the_jits_own_thread_is_told_to_use_in_thread(jit):
    tenant = jit.tenant("a")
    space = await tenant.namespace(on_missing=lambda name: constant(4, name))
    await jit.compile(forwarder(), namespace=space)
    with pytest.raises(jitactors.JitError, match="in_thread"):
        space["f"]()
    assert (await space["f"].in_thread(), space["f"]()) == (4, 4)
    assert (await tenant.statistics()).modules == 1


def test_asyncio_and_a_closed_jit():
    async def main():
        async with jitactors.aio.open_jit(compilers=1) as jit:
            space = await jit.namespace(on_missing=lambda name: constant(4, name))
            await jit.compile(forwarder() + forwarder("late", "h"), namespace=space)
            assert await space["f"].in_thread() == 4
        return space

    with pytest.raises(jitactors.ClosedError):
        asyncio.run(main())["late"]()


def test_a_constructor_cannot_wait_for_its_own_namespace(blocking_jit):
    space = blocking_jit.namespace(on_missing=lambda _: "define i64 @note(i64 %x) { ret i64 %x }")
    with pytest.raises(jitactors.JitError, match="waits for that constructor"):
        blocking_jit.compile(with_startup(constant(1)), namespace=space)


@linux_only
def test_a_guarded_function_needs_a_guarded_call(blocking_jit):
    fault = "define i64 @g() { %r = load volatile i64, ptr inttoptr (i64 8 to ptr)  ret i64 %r }"
    space = blocking_jit.namespace(on_missing=lambda _: messages.Compile(fault, guard=True))
    for guard, error in ((False, ValueError), (True, jitactors.Trap)):
        with pytest.raises(error):
            blocking_jit.compile(forwarder(), imports=space, guard=guard)["f"]()


def test_closing_ends_the_wait():
    def call():
        while True:
            with contextlib.suppress(jitactors.CompileError):
                function.nogil()

    asked = threading.Event()
    with ThreadPoolExecutor(1) as threads, jitactors.blocking.open_jit(compilers=1) as jit:
        space = jit.namespace(on_missing=lambda _: asked.set() or "nonsense")
        function = jit.compile(forwarder(), namespace=space)["f"]
        calling = threads.submit(call)
        assert asked.wait(PATIENCE)
    assert isinstance(calling.exception(), jitactors.ClosedError)


def test_wide_vectors_are_refused(blocking_jit):
    source = """declare i64 @g(<4 x double>)
        define i64 @f() { %r = call i64 @g(<4 x double> zeroinitializer)  ret i64 %r }"""
    space = blocking_jit.namespace(on_missing=print)
    with pytest.raises(jitactors.LinkError, match="vectors of over 128 bits"):
        blocking_jit.compile(source, namespace=space)["f"]()


def test_a_cycle_through_the_hook_is_collected(blocking_jit):
    class Runtime:
        def __init__(self):
            self.space = blocking_jit.namespace(on_missing=self.supply)

        def supply(self, name):
            return constant(1, name)

    assert blocking_jit.compile(forwarder(), namespace=Runtime().space)["f"]() == 1
    gc.collect()
    assert blocking_jit.statistics().code_bytes == 0
