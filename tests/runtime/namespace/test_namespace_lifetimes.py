"""What a namespace keeps, and the order of its constructors and destructors."""

import ctypes
import gc
import threading

import pytest
import trio

import jitactors
from jitactors._runtime.namespace.name_table import NamespaceMember

from ...support import COUNTER, EMULATED, PATIENCE, code_bytes, constant, eventually, forwarder
from .test_namespaces import EVEN, ODD, REAL_CALLER, REAL_G, space_of


async def modules(jit):
    await jit.wait_idle()
    return (await jit.statistics()).modules


def routines(body, begin="", end=""):
    """With a constructor and a destructor, each of which passes a call's result to `note`."""
    lists = [
        f"""define internal void @{kind}() {{ %v = {call}  call void @note(i64 %v)  ret void }}
        @llvm.global_{kind}s = appending global [1 x {{i32, ptr, ptr}}]
            [{{i32, ptr, ptr}} {{i32 65535, ptr @{kind}, ptr null}}]"""
        for kind, call in (("ctor", begin), ("dtor", end))
        if call
    ]
    return "\n".join([body, "declare void @note(i64)", *lists])


def noting(function):
    return {"note": jitactors.callback("void(i64)", function)}


HOLDERS = {
    "namespace": lambda space, member: space.clone(),
    "name": lambda space, member: space["even"],
    "member": lambda space, member: member.clone(),
    "function": lambda space, member: member["odd"],
    "pointer": lambda space, member: member["odd"].to_ctypes(),
    "variable": lambda space, member: space.variable("count", ctypes.c_int64),
}


@pytest.mark.parametrize("kind", [*HOLDERS, "importer", "imported function"])
async def test_any_holder_keeps_the_whole_cycle(jit, no_collector, kind):
    space = await space_of(jit, EVEN, COUNTER)
    member = await jit.compile(ODD, namespace=space)
    if kind in HOLDERS:
        holder = HOLDERS[kind](space, member)
    else:
        imports = space if kind == "importer" else {"odd": member["odd"]}
        holder = await jit.compile(EVEN, imports=imports)
        del imports
    del space, member
    assert await modules(jit) == 3 + (kind not in HOLDERS)
    assert not callable(holder) or holder(4) in (0, 1)
    del holder
    assert (await modules(jit), await code_bytes(jit)) == (0, 0)


async def test_a_redefined_member_goes_with_its_last_handle(jit, no_collector):
    space = await space_of(jit, constant(1) + constant(1, "g"), constant(2))
    held = await jit.compile(constant(1, "h"), namespace=space)
    importer = await jit.compile(forwarder("i"), imports=space)
    assert await modules(jit) == 4
    await jit.compile(constant(2, "g") + constant(2, "h"), namespace=space)
    assert (await modules(jit), held["h"](), importer["i"]()) == (4, 1, 2)
    held.close()
    assert await modules(jit) == 3


async def test_a_member_with_a_variable_or_a_closure_stays(jit):
    closure = "define internal i64 @inner() { ret i64 7 }  define ptr @make() { ret ptr @inner }"
    space = await space_of(jit, closure, COUNTER)
    stored = ctypes.CFUNCTYPE(ctypes.c_int64)(space["make"]())
    await jit.compile("define ptr @make() { ret ptr null }" + constant(0, "bump"), namespace=space)
    assert (await modules(jit), stored()) == (3, 7)


async def test_members_may_import_each_other(jit, no_collector):
    space = await jit.namespace()
    first = await jit.compile(constant(1, "g"), namespace=space)
    await jit.compile(forwarder("fixed"), namespace=space, imports={"g": first["g"]})
    await jit.compile(forwarder("inlined"), namespace=space, inline_from=[first])
    await jit.compile(forwarder("newest"), namespace=space, imports={"g": space["g"]})
    del first
    await jit.compile(constant(2, "g"), namespace=space)
    await jit.wait_idle()
    assert [space[each]() for each in ("fixed", "inlined", "newest")] == [1, 1, 2]
    del space
    assert await code_bytes(jit) == 0


WAITS = """
declare void @wait()
declare i64 @g()
define i64 @f() { call void @wait()  %r = call i64 @g()  ret i64 %r }
"""


@pytest.mark.parametrize("through", ["name", "importer"])
async def test_a_call_in_flight_finishes_across_a_change_of_type(jit, through):
    entered, may_go, results = threading.Event(), threading.Event(), []
    wait = jitactors.callback("void()", lambda: entered.set() or may_go.wait(PATIENCE))
    space = await space_of(jit, constant(1, "g"), WAITS, imports={"wait": wait})
    outer = space if through == "name" else await jit.compile(forwarder("h", "f"), imports=space)
    function = outer["f" if through == "name" else "h"]
    thread = threading.Thread(target=lambda: results.append(function.nogil()))
    thread.start()
    await eventually(entered.is_set)
    await jit.compile([REAL_G, REAL_CALLER], namespace=space)
    during = await modules(jit)
    assert function() == 2
    may_go.set()
    await trio.to_thread.run_sync(thread.join)
    assert (results, during - await modules(jit)) == ([1], 2)


async def test_a_call_in_flight_keeps_what_a_member_imports(jit):
    entered, may_go = threading.Event(), threading.Event()
    wait = jitactors.callback("void()", lambda: entered.set() or may_go.wait(PATIENCE))
    low = await jit.compile(
        WAITS.replace("declare i64 @g()", constant(1, "g")), imports={"wait": wait}
    )
    space = await space_of(jit, forwarder("h", "f"), imports={"f": low["f"]})
    async with trio.open_nursery() as nursery:
        nursery.start_soon(space["h"].in_thread)
        await eventually(entered.is_set)
        await jit.replace(low, constant(2) + constant(2, "g"))
        assert (await jit.statistics()).retired_bytes > 0
        may_go.set()
    assert (space["h"](), (await jit.statistics()).retired_bytes) == (2, 0)


@pytest.mark.long
async def test_redefinitions_while_threads_call(jit, quick_switching):
    space = await space_of(jit, constant(0, "g"), forwarder())
    stop, mistakes = threading.Event(), []

    def call(function):
        last = 0
        while not stop.is_set():
            if (value := function.nogil()) < last:
                mistakes.append(value)
            last = value

    before = await code_bytes(jit)
    threads = [threading.Thread(target=call, args=[space[name]]) for name in "fg"]
    for thread in threads:
        thread.start()
    try:
        for n in range(20 if EMULATED else 300):
            await jit.compile(constant(n, "g"), namespace=space, opt=2)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert (mistakes, await modules(jit)) == ([], 2)
    assert await code_bytes(jit) <= before + 16


async def test_constructors_and_destructors_in_a_cycle(jit, no_collector):
    notes = []
    first = routines(forwarder("a", "b", plus=10), "add i64 0, 1", "call i64 @a()")
    second = routines(constant(2, "b") + "declare i64 @a()", "call i64 @a()", "add i64 0, -2")
    space = await space_of(jit, first, second, imports=noting(notes.append))
    assert notes == [1, 12]
    del space
    await jit.wait_idle()
    assert notes == [1, 12, -2, 12]


async def test_only_its_own_constructors_see_a_member_before_it_joins(jit):
    space, seen = await space_of(jit, constant(1, "g"), forwarder()), []
    f = space["f"]

    def note(value):
        other = threading.Thread(target=lambda: seen.extend([value, f()]))
        other.start()
        other.join()

    source = routines(constant(2, "g") + "declare i64 @f()", "call i64 @f()")
    await jit.compile(source, namespace=space, imports=noting(note))
    assert (seen, f()) == ([2, 1], 2)
    f.close()


async def test_a_redefined_member_is_destroyed_in_a_live_namespace(jit):
    notes = []
    source = routines(forwarder(), end="call i64 @f()")
    space = await space_of(jit, constant(5, "g"), source, imports=noting(notes.append))
    await jit.compile(constant(0), namespace=space)
    assert (await modules(jit), notes) == (2, [5])


async def test_a_constructor_that_reaches_an_undefined_function_fails_its_compile(jit, caplog):
    space = await space_of(jit, constant(1))
    before = await code_bytes(jit)
    source = routines(forwarder(), "call i64 @f()", "call i64 @f()")
    with pytest.raises(jitactors.LinkError, match="undefined symbol: g"):
        await jit.compile(source, namespace=space, imports=noting(print))
    await jit.wait_idle()
    assert (space["f"](), space.undefined, await code_bytes(jit)) == (1, (), before)
    assert "a destructor was cut short by LinkError" in caplog.text


async def test_a_cancelled_constructor_does_not_hold_the_namespace_up(jit):
    space, may_go = await space_of(jit, constant(1)), threading.Event()
    token = trio.lowlevel.current_trio_token()
    with trio.CancelScope() as scope:
        imports = noting(lambda _: token.run_sync_soon(scope.cancel) or may_go.wait(PATIENCE))
        source = routines(constant(2), "add i64 0, 0")
        await jit.compile(source, namespace=space, imports=imports)
    assert space["f"]() == 1
    await jit.compile(constant(3), namespace=space)
    may_go.set()

    async def one_is_left():
        return await modules(jit) == 1

    await eventually(one_is_left)
    assert space["f"]() == 3


async def test_the_collector_frees_a_cycle_through_a_callback(jit):
    notes = []

    class Runtime:
        def note(self, value):
            notes.append(value)

    runtime = Runtime()
    sources = [routines(constant(n, f"f{n}"), end=f"add i64 0, {n}") for n in range(4)]
    runtime.space = await space_of(jit, *sources, imports=noting(runtime.note))
    del runtime
    gc.collect()
    await jit.wait_idle()
    gc.collect()
    assert (notes, await code_bytes(jit)) == ([3, 2, 1, 0], 0)


async def test_two_members_that_load_at_once_cannot_make_a_cycle_of_imports(jit):
    spaces = [await space_of(jit, constant(1, name)) for name in "ab"]
    refusals = []

    async def add(number):
        try:
            source = forwarder("g", "ba"[number])
            await jit.compilers[0].ask(
                jitactors.messages.Compile(
                    source, namespace=spaces[number], imports=spaces[1 - number]
                )
            )
        except jitactors.LinkError as error:
            refusals.append(str(error))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(add, 0)
        nursery.start_soon(add, 1)
    assert ["cycle of imports" in each for each in refusals] == [True]
    spaces.clear()
    assert await modules(jit) == 0


async def test_a_member_that_fails_to_load_leaves_no_import_behind(jit):
    first, second = [await space_of(jit, constant(1, name)) for name in "ab"]
    broken = forwarder("g", "b") + "\n@x = external global i8\n@p = global ptr @x"
    with pytest.raises(jitactors.LinkError, match="undefined symbol"):
        await jit.compile(broken, namespace=first, imports=second)
    await jit.compile(forwarder("g", "a"), namespace=second, imports=first)
    assert second["g"]() == first["a"]()


@pytest.mark.parametrize("turns", range(14))
async def test_the_jit_closes_at_any_step_of_a_join(jit, turns):
    artifact = await jit.build(constant(1))
    with trio.fail_after(PATIENCE):
        async with jitactors.open_jit(compilers=1) as closing:
            space = await closing.namespace()
            await closing.load(artifact, namespace=space)
            send, receive = trio.open_memory_channel(1)
            await closing.send(jitactors.messages.Load(artifact, namespace=space), send)
            for _ in range(turns):
                await trio.lowlevel.checkpoint()
    assert space["f"]() == 1
    assert isinstance(receive.receive_nowait(), jitactors.Reply)


async def test_two_reports_at_once_both_reflect_an_earlier_drop(jit):
    space, seen = await jit.namespace(), []
    old = await jit.compile(constant(0, "g"), opt=0, namespace=space)
    top = await jit.compile(forwarder(), opt=0, imports=space)
    for _ in range(12):
        top = await jit.compile(forwarder(), opt=0, imports={"g": top["f"]})
    await jit.compile(constant(1, "g"), opt=0, namespace=space)
    await jit.wait_idle()

    async def look():
        seen.append(await code_bytes(jit))

    old.close()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(look)
        nursery.start_soon(look)
    await jit.wait_idle()
    assert seen == [await code_bytes(jit)] * 2


async def test_the_destructor_thread_may_list_members_while_one_joins(jit, monkeypatch):
    def has_joined(member):
        table.members.setdefault(-1, member)  # as the registrar may, on its own thread
        return True

    space = await jit.namespace()
    module = await jit.compile(constant(1), namespace=space)
    table = space._module.table
    with monkeypatch.context() as patch:
        patch.setattr(NamespaceMember, "has_joined", property(has_joined))
        assert table.programs() == [module._module.state.current().program]
    del table.members[-1]
