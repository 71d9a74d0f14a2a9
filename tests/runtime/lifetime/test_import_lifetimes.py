"""What an import keeps alive: nothing if it is unused, and any length of chain if it is used."""

import contextlib
import ctypes
import sys
import weakref

import pytest

import jitactors
from jitactors import messages

from ...support import (
    code_bytes,
    constant,
    forwarder,
    gil_only,
    posix_only,
    run_script,
    with_startup,
)

UNUSED = {
    "undeclared": constant(2),
    "declared": "declare i64 @g()\n" + constant(2),
}
DEPTH = 1200  # beyond Python's limit on recursion


@pytest.mark.parametrize("source", UNUSED.values(), ids=UNUSED)
async def test_an_unused_import_holds_nothing_and_makes_no_cycle(jit, source, no_collector):
    low = await jit.compile(constant(1))
    high = await jit.compile(forwarder(plus=10), imports={"g": low["f"]})
    await jit.replace(low, source, imports={"g": high["f"]})
    assert high["f"]() == 12
    with pytest.raises(jitactors.LinkError, match="cycle"):
        await jit.replace(low, forwarder())
    assert await jit.free_generated_code([high]) == [high]
    high.close()
    assert ((await jit.statistics()).modules, low["f"]()) == (1, 2)
    with pytest.raises(jitactors.LinkError, match="the import g has gone"):
        await jit.replace(low, forwarder())


async def test_a_replacement_takes_up_an_unused_import_and_lets_it_go(jit, no_collector):
    low = await jit.compile(constant(1))
    high = await jit.compile(constant(2), imports={"g": low["f"]})
    await jit.replace(high, forwarder(plus=10))
    low.close()
    assert (high["f"](), (await jit.statistics()).modules) == (11, 2)
    await jit.replace(high, constant(3))
    assert (high["f"](), (await jit.statistics()).modules) == (3, 1)


async def test_unused_python_objects_are_not_kept(jit, no_collector):
    class Target:
        def __call__(self):
            return 1

    targets = [Target(), Target(), ctypes.c_int64(), ctypes.c_int64()]
    references = [weakref.ref(each) for each in targets]
    imports = {
        "g": jitactors.callback("i64()", targets[0]),
        "method": jitactors.callback("i64()", targets[1].__call__),
        "data": targets[2],
        "reference": ctypes.byref(targets[3]),
    }
    module = await jit.compile(UNUSED["declared"], imports=imports)
    del targets, imports
    assert ([each() for each in references], module["f"]()) == ([None] * 4, 2)


async def test_a_callable_without_weak_references_goes_with_its_importer(no_collector):
    class Target:
        __slots__ = ("function",)

        def __call__(self):
            return self.function()

    async with jitactors.open_jit(compilers=1) as jit:
        target = Target()
        target.function = (await jit.compile(constant(7)))["f"]
        module = await jit.compile(forwarder(), imports={"g": jitactors.callback("i64()", target)})
        assert module["f"]() == 7
        del target, module
        assert await code_bytes(jit) == 0


@pytest.mark.parametrize("has_destructors", [False, True])
async def test_a_long_chain_loads_swaps_and_drops(has_destructors, no_collector, caplog):
    notes = []
    source = with_startup(forwarder(plus=1)) if has_destructors else forwarder(plus=1)

    def note_for(level):
        return jitactors.callback("i64(i64)", lambda step: notes.append(step * level) or 0)

    async with jitactors.open_jit(compilers=2) as jit:
        artifact = await jit.build(source)
        top = bottom = await jit.compile(constant(0))
        for level in range(1, DEPTH + 1):
            load = messages.Load(artifact, imports={"g": top["f"], "note": note_for(level)})
            top = await jit.compilers[level // 7 % 2].ask(load)
        del load
        assert top["f"]() == DEPTH
        await jit.replace(bottom, constant(5))
        assert (top["f"](), (await jit.statistics()).retired_bytes) == (DEPTH + 5, 0)
        with pytest.raises(jitactors.LinkError, match="cycle"):
            await jit.replace(bottom, forwarder(), imports={"g": top["f"]})
        del top, bottom
        await jit.wait_idle()
        assert (await code_bytes(jit), (await jit.statistics()).modules) == (0, 0)
    assert notes == [*range(1, DEPTH + 1), *range(-DEPTH, 0)] * has_destructors
    assert caplog.messages == []


async def test_wait_idle_outlasts_every_chain_of_destructors(jit, no_collector):
    artifact = await jit.build(with_startup(forwarder(plus=1)))
    note = jitactors.callback("i64(i64)", abs)
    for _ in range(10):  # without the GIL, each link of a chain races with the wait
        top = await jit.compile(constant(0))
        for _ in range(60):
            top = await jit.load(artifact, imports={"g": top["f"], "note": note})
        del top
        await jit.wait_idle()
        assert await code_bytes(jit) == 0


@contextlib.contextmanager
def counting_steps(counts):
    """Append the number of calls and returns that this thread makes in the block."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        yield
    finally:
        sys.setprofile(None)
    counts.append(len(events))


async def test_the_work_is_linear_in_the_length_of_a_chain(no_collector):
    async def steps(depth):
        counts = []
        top = bottom = await jit.load(base)
        for _ in range(depth):
            top = await jit.load(link, imports={"g": top["f"]})
        with counting_steps(counts):
            top = await jit.load(link, imports={"g": top["f"]})
        with counting_steps(counts):
            await jit.replace(bottom, constant(1))
        assert top["f"]() == depth + 2
        with counting_steps(counts):
            del top, bottom
            assert await code_bytes(jit) == 0
        return counts

    async with jitactors.open_jit(compilers=1) as jit:
        base, link = await jit.build(constant(0)), await jit.build(forwarder(plus=1))
        short, long = await steps(50), await steps(400)
    load, swap, drop = (more / fewer for more, fewer in zip(long, short, strict=True))
    assert load < 1.2 and swap < 8 and drop < 12


@pytest.mark.skipif(sys.version_info[:2] == (3, 13), reason="it frees as if every stack were large")
def test_a_long_chain_drops_on_a_small_stack():
    output = run_script(f"""
        import threading, jitactors
        from tests.support import constant, forwarder
        with jitactors.blocking.open_jit(compilers=1) as jit:
            artifact, held = jit.build(forwarder(plus=1)), [jit.compile(constant(0))]
            for _ in range({DEPTH}):
                held[0] = jit.load(artifact, imports={{"g": held[0]["f"]}})
            print(held[0]["f"]())
            threading.stack_size(1 << 17)
            dropping = threading.Thread(target=held.clear)
            dropping.start()
            dropping.join()
            print(jit.statistics().code_bytes)
    """)
    assert output.split() == [str(DEPTH), "0"]


@gil_only
@posix_only
def test_calls_need_a_frame_only_while_a_callback_is_loaded():
    """The probe asks for its thread's frame. It has a process to itself, with no other callback."""
    output = run_script('''
        import contextlib, gc, jitactors
        from jitactors._runtime.calls import glue
        from tests.support import constant, forwarder, with_startup
        PROBE = """
        @key = external global i32
        declare ptr @pthread_getspecific(i32)
        define i1 @has_frame() {
          %key = load i32, ptr @key
          %thread = call ptr @pthread_getspecific(i32 %key)
          %frame = load ptr, ptr %thread
          %found = icmp ne ptr %frame, null
          ret i1 %found
        }"""
        gc.disable()
        with jitactors.blocking.open_jit(compilers=1) as jit:
            key = glue._python_symbols()["jitactors.shared"]  # which starts with the key
            has_frame = jit.compile(PROBE, imports={"key": key})["has_frame"]
            has_frame.nogil()  # which gives the thread its record
            imports = {"note": jitactors.callback("i64(i64)", abs)}
            source = with_startup(constant(1))

            def report(event):
                jit.wait_idle()
                print(event, has_frame())

            report("start")
            module = jit.compile(source, imports=imports)
            report("loaded")
            jit.free_generated_code([module])
            report("freed")
            jit.reoptimize(module, 0)
            report("reloaded")
            jit.replace(module, constant(2))
            report("unused")
            jit.replace(module, source)
            report("used")
            module.close()
            report("closed")
            with contextlib.suppress(jitactors.LinkError):
                jit.compile(with_startup(forwarder(to="undefined")), imports=imports)
            report("failed")
    ''')
    framed = [line.split()[0] for line in output.splitlines() if line.endswith("True")]
    assert (framed, output.count("False")) == (["loaded", "reloaded", "used"], 5)
