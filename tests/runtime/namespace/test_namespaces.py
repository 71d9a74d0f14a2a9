"""Forward references, redefinition and variables in a namespace."""

import ctypes
import math

import pytest
import trio

import jitactors
from jitactors import LinkError, SignatureError, messages

from ... import large
from ...support import COUNTER, HANG, address_of, code_bytes, constant, forwarder


def parity(name, other, at_zero):
    return f"""
    declare i64 @{other}(i64)
    define i64 @{name}(i64 %n) {{
      %zero = icmp eq i64 %n, 0
      br i1 %zero, label %done, label %more
    done:
      ret i64 {at_zero}
    more:
      %m = sub i64 %n, 1
      %r = call i64 @{other}(i64 %m)
      ret i64 %r
    }}"""


EVEN, ODD = parity("even", "odd", 1), parity("odd", "even", 0)
REAL_G = "define double @g() { ret double 2.5 }"
REAL_CALLER = """
declare double @g()
define i64 @f() { %x = call double @g()  %r = fptosi double %x to i64  ret i64 %r }
"""


async def space_of(jit, *sources, **options):
    space = await jit.namespace()
    for source in sources:
        await jit.compile(source, namespace=space, **options)
    return space


@pytest.mark.parametrize("opt", [0, 2, "tiered"])
async def test_a_function_may_be_called_before_it_is_defined(jit, opt):
    space = await space_of(jit, EVEN, opt=opt)
    even = space["even"]
    assert (space.undefined, list(space), "odd" in space, even(0)) == (("odd",), ["even"], False, 1)
    for call in (even, even.nogil):
        with pytest.raises(LinkError, match=r"odd .*'even'") as caught:
            call(1)
        assert caught.value.symbols == ("odd",)
    del caught, call
    await jit.compile(ODD, namespace=space, opt=opt)
    await jit.wait_idle()
    assert (space.undefined, even(10), await even.in_thread(7)) == ((), 1, 0)


async def test_the_newest_definition_wins_for_all_but_the_old_member(jit):
    space = await space_of(jit, forwarder())
    old = await jit.compile(constant(1, "g"), namespace=space)
    g, pointer = space["g"], space["g"].to_ctypes()
    once = await jit.compile(forwarder("h"), imports=space)
    imported = await jit.compile(forwarder("h"), imports={"g": g})
    await jit.compile(constant(2, "g"), namespace=space)
    assert [space["f"](), g(), pointer(), once["h"](), imported["h"]()] == [2] * 5
    assert (old["g"](), "h" in space) == (1, False)


@pytest.mark.parametrize("how", ["compile", "load", "imports"])
async def test_a_member_wins_over_the_c_library(jit, how):
    source = """
    declare double @sqrt(double)
    define double @f() { %r = call double @sqrt(double 4.0)  ret double %r }"""
    space = await jit.namespace()
    if how == "load":
        module = await jit.load(await jit.build(source), namespace=space)
    else:
        module = await jit.compile(source, **{"namespace" if how == "compile" else how: space})
    assert (module["f"](), space.undefined) == (2.0, ())
    await jit.compile("define double @sqrt(double %x) { ret double 7.0 }", namespace=space)
    assert module["f"]() == 7.0
    await jit.reoptimize(module, 3)
    assert module["f"]() == 7.0


async def test_imports_come_before_the_namespace(jit):
    space = await space_of(jit, constant(1, "g"))
    imports = {"g": jitactors.callback("i64()", lambda: 5)}
    await jit.compile(forwarder(), namespace=space, imports=imports)
    other = await space_of(jit, constant(9, "g"))
    await jit.compile(forwarder("h"), namespace=space, imports=other)
    assert (space["f"](), space["h"]()) == (5, 9)


async def test_a_one_off_joins_nothing(jit):
    space = await jit.namespace()
    with pytest.raises(LinkError, match="undefined symbol: g"):
        await jit.compile(forwarder(), imports=space)
    assert (space.undefined, list(space)) == ((), [])


async def test_a_type_must_fit_the_current_callers(jit):
    space = await space_of(jit, constant(1, "g"))
    caller = await jit.compile(forwarder() + constant(0, "other"), namespace=space, name="caller")
    old_g, f = space["g"], space["f"]
    with pytest.raises(SignatureError, match=r"'new' defines g as double\(\), but f in .*'caller'"):
        await jit.compile(REAL_G, namespace=space, name="new")
    with pytest.raises(SignatureError, match=r"'f' declares g as double\(\), but in module 'g'"):
        await jit.compile(REAL_CALLER, namespace=space)
    assert f() == 1
    await jit.compile([REAL_G, REAL_CALLER], namespace=space)
    assert (f(), space["g"]()) == (2, 2.5)
    await jit.wait_idle()
    for stale in (old_g, caller["f"]):
        with pytest.raises(SignatureError, match=r"g was i64\(\), and module .* made it double"):
            stale()
    del stale


async def test_a_one_off_is_a_caller_while_it_lives(jit):
    space = await space_of(jit, constant(1, "g"))
    with await jit.compile(forwarder(), imports=space, name="expression"):  # noqa: SIM117
        with pytest.raises(SignatureError, match="'expression'"):
            await jit.compile(REAL_G, namespace=space)
    await jit.compile(REAL_G, namespace=space)
    assert space["g"]() == 2.5


async def test_undefined_lists_only_what_current_code_calls(jit):
    space = await space_of(jit, forwarder(), forwarder("h", "e"))
    assert space.undefined == ("e", "g")
    await jit.compile(constant(1), namespace=space)
    weak = "declare extern_weak void @w()  define ptr @p() { ret ptr @w }"
    assert (await jit.compile(weak, namespace=space))["p"]() == 0
    assert space.undefined == ("e",)


READER = (
    "@count = external global i64  define i64 @read() { %v = load i64, ptr @count  ret i64 %v }"
)


async def test_a_variable_is_defined_once_and_before_use(jit):
    space = await jit.namespace()
    with pytest.raises(LinkError, match="count"):
        await jit.compile(READER, namespace=space)
    await jit.compile(COUNTER, namespace=space, name="first")
    await jit.compile(READER, namespace=space)
    with pytest.raises(LinkError, match=r"'second' defines the variable count, .* 'first'"):
        await jit.compile(COUNTER, namespace=space, name="second")
    for source, error in [(constant(1, "count"), LinkError), ("@bump = global i8 0", LinkError)]:
        with pytest.raises(error, match="'first'"):
            await jit.compile(source, namespace=space)
    with pytest.raises(SignatureError, match="'first'"):
        await jit.compile(forwarder(to="count"), namespace=space)
    space.variable("count", ctypes.c_int64).value = 41
    assert (space["bump"](), space["read"]()) == (42, 42)
    with pytest.raises(KeyError, match="nothing"):
        space.variable("nothing", ctypes.c_int64)


@pytest.mark.parametrize("kind", ["weak", "linkonce_odr", "common", "weak thread_local"])
async def test_a_weak_variable_binds_to_the_first(jit, kind):
    source = COUNTER.replace("= global", f"= {kind} global")
    space = await space_of(jit, source)
    second = await jit.load(await jit.build(source.replace("@bump", "@again")), namespace=space)
    assert [space["bump"](), space["again"]()] == [1, 2]
    await jit.reoptimize(second, 3)
    assert [space["again"](), space["bump"]()] == [3, 4]


async def test_a_weak_function_yields(jit):
    space = await space_of(jit, constant(1), constant(2).replace("define", "define weak_odr"))
    assert space["f"]() == 1


async def test_a_function_has_one_address(jit):
    own = constant(1, "g") + "define ptr @own() { ret ptr @g }"
    space = await space_of(jit, own, "declare i64 @g()  define ptr @other() { ret ptr @g }")
    address = space["own"]()
    assert address == space["other"]() == address_of(space["g"].to_ctypes())
    await jit.compile(constant(2, "g") + constant(0, "own"), namespace=space)
    await jit.wait_idle()
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(address)() == 2


async def test_many_tasks_define_at_once(jit):
    space = await jit.namespace()
    shared = COUNTER.replace("= global", "= weak global")

    async def define(n):
        source = forwarder(f"f{n}", f"f{n - 1}", plus=1) if n else constant(0, "f0")
        await jit.compile(source + shared.replace("@bump", f"@bump{n}"), namespace=space, opt=0)

    async with trio.open_nursery() as nursery:
        for n in reversed(range(100)):
            nursery.start_soon(define, n)
    assert space["f99"]() == 99
    assert [space[f"bump{n}"]() for n in range(100)] == list(range(1, 101))


async def test_failed_and_cancelled_definitions_change_nothing(jit):
    space = await space_of(jit, constant(1, "g"))
    before = await code_bytes(jit)
    with pytest.raises(LinkError, match="count"):
        await jit.compile(READER + constant(2, "g") + forwarder("h", "e"), namespace=space)
    with trio.move_on_after(0.05):
        await jit.compile(HANG + constant(2, "g"), namespace=space)
    assert (list(space), space.undefined, space["g"]()) == (["g"], (), 1)
    assert await code_bytes(jit) == before
    value = 1
    for step in range(2, 60):
        with trio.move_on_after(step * 5e-5):
            await jit.compile(constant(step, "g"), namespace=space, opt=0)
            value = step
        assert space["g"]() == value


async def test_members_reoptimize_and_tier_but_are_not_replaced_or_freed(jit):
    space = await space_of(jit, forwarder("f", "spin0"))
    source = large.profiled(large.loop("spin", "add i64 %x, 2"))
    member = await jit.compile(source, namespace=space, opt="tiered")
    small = await jit.compile(constant(3, "spin0"), namespace=space, opt="tiered")
    assert space["spin"](300_000) == 600_000
    await jit.wait_idle()
    assert (member.opt, small.opt, space["spin"](5), space["f"]()) == (3, 3, 10, 3)
    await jit.reoptimize(small, 1)
    with pytest.raises(ValueError, match="member of a namespace"):
        await jit.replace(small, constant(4, "spin0"))
    assert (await jit.free_generated_code([small]), small.opt, space["f"]()) == ([], 1, 3)


async def test_a_guard_covers_calls_by_name(jit):
    space = await space_of(jit, forwarder())
    f = space["f"]
    crash = "define i64 @g() { %v = load volatile i64, ptr inttoptr (i64 8 to ptr)  ret i64 %v }"
    member = await jit.compile(crash, namespace=space, guard=True, opt=0)
    for function, frames in ((f, ("g", "f")), (member["g"], ("g",))):
        with pytest.raises(jitactors.Trap) as caught:
            function()
        assert caught.value.frames[0] == frames[0]
    del caught, function


async def test_a_member_that_fails_or_retires_no_longer_counts_towards_a_cycle(jit):
    space, outside = await jit.namespace(), await jit.compile(constant(1, "g"))
    await jit.compile(constant(7, "seven"), namespace=space)
    imports = {"g": outside["g"]}
    undefined = "@x = external global i64  @p = global ptr @x"
    with pytest.raises(jitactors.LinkError, match="undefined symbol: x"):
        await jit.compile(forwarder() + undefined, imports=imports, namespace=space)
    await jit.compile(forwarder(), imports=imports, namespace=space)
    with pytest.raises(jitactors.LinkError, match="cycle"):
        await jit.replace(outside, forwarder("g", "seven"), imports=space)
    running = space["f"].to_ctypes()  # which keeps the member, as a call in flight would
    await jit.compile(constant(2), namespace=space)
    await jit.replace(outside, forwarder("g", "seven"), imports=space)
    assert (outside["g"](), running()) == (7, 2)


async def test_a_cycle_of_imports_through_a_namespace_is_refused(jit):
    space = await space_of(jit, constant(1, "g"))
    outside = await jit.compile(forwarder(), imports=space)
    with pytest.raises(LinkError, match="cycle of imports"):
        await jit.compile(forwarder("h", "f"), namespace=space, imports={"f": outside["f"]})
    plain = await jit.compile(constant(1))
    await jit.compile(forwarder("h", "f"), namespace=space, imports={"f": plain["f"]})
    with pytest.raises(LinkError, match="cycle of imports"):
        await jit.replace(plain, forwarder(), imports=space)


async def test_bad_namespaces_are_refused(jit):
    with pytest.raises(TypeError, match="must be a Namespace"):
        await jit.compile(constant(1), namespace={})
    with await jit.ask(messages.CreateNamespace()) as space:
        async with jitactors.open_jit(compilers=1) as other:
            with pytest.raises(ValueError, match="another Jit"):
                await other.compile(constant(1), namespace=space)
        with pytest.raises(KeyError, match="no function 'f'"):
            space["f"]
    with pytest.raises(jitactors.ClosedError):
        await jit.compile(constant(1), imports=space)


def test_the_other_fronts_and_life_after_the_jit():
    import asyncio

    source = "declare double @cos(double)  define double @f() { %r = call double @cos(double 1.0)"

    async def under_asyncio():
        async with jitactors.aio.open_jit(compilers=1) as jit:
            return await space_of(jit, EVEN, ODD)

    assert asyncio.run(under_asyncio())["odd"](9) == 1
    with jitactors.blocking.open_jit(compilers=1) as jit:
        space = jit.namespace()
        jit.compile(source + " ret double %r }", namespace=space)
    assert space.clone()["f"]() == math.cos(1)


async def test_a_variable_cannot_be_defined_later(jit):
    space = await jit.namespace()
    with pytest.raises(LinkError, match=r"symbol: w .*the namespace.*only a function"):
        await jit.compile("@w = external global i64\n@p = global ptr @w", namespace=space)
