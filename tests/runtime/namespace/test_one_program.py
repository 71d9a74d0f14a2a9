"""A namespace's members act as one program, whatever their levels."""

import concurrent.futures
import ctypes

import pytest
import trio

import jitactors
from jitactors import JitError, SignatureError

from ... import large
from ...support import COUNTER, EMULATED, address_of, constant, portable
from .test_namespace_lifetimes import noting, routines

TAKES_ARRAY = "define i64 @f(ptr %p, i64 %n) { ret i64 RESULT }  define ptr @own() { ret ptr @f }"


def test_a_handle_serves_only_the_signature_that_it_checks(blocking_jit):
    space = blocking_jit.namespace()

    def define(result, **signatures):
        source = TAKES_ARRAY.replace("RESULT", str(result))
        blocking_jit.compile(source, namespace=space, signatures=signatures)
        return space["f"]

    old, address = define(1, f="i64(u8[n], n: i64)"), space["own"]()
    define(2, f="i64(u8[count], count: i64)")
    assert old(b"x") == 2
    new = define(3, f="i64(mut u8[n], n: i64)")
    for call in (old, old.nogil, old.clone()):
        with pytest.raises(SignatureError, match=r"f was i64\(u8.* made it i64\(mut u8"):
            call(b"x")
    assert new(bytearray(1)) == 3
    assert address == space["own"]() == address_of(new.to_ctypes())
    assert define(4)(0, 0) == 4
    with pytest.raises(SignatureError):
        new(bytearray(1))
    define(5, f="i64(u8[n], n: i64)")
    assert old(b"x") == 5


APPLY = "define internal i64 @apply(ptr %function) { %r = call i64 %function()  ret i64 %r }\n"
# user() gives g() through a pointer, plus ten times g() called directly.
USERS = {
    "argument": "%a = call i64 @apply(ptr @g)",
    "table": "%p = load ptr, ptr @table  %a = call i64 %p()",
    "alias": "%a = call i64 @apply(ptr @alias)",
}


@pytest.mark.parametrize("kind", USERS)
def test_a_pointer_follows_redefinition_at_every_level(blocking_jit, kind):
    source = f"""{constant(1, "g")} {APPLY} {large.loop("spin", "call i64 @user()")}
    @table = private constant ptr @g
    @alias = internal alias i64 (), ptr @g
    define i64 @user() {{
      {USERS[kind]}  %b = call i64 @g()  %c = mul i64 %b, 10  %r = add i64 %a, %c  ret i64 %r
    }}"""
    space = blocking_jit.namespace()
    source = large.profiled(source) if kind == "table" else source
    member = blocking_jit.compile(source, namespace=space, opt="tiered")
    assert space["spin"](300_000) == 11
    blocking_jit.wait_idle()
    blocking_jit.compile(constant(2, "g"), namespace=space)
    assert (member.opt, space["spin"](2)) == (3, 12)
    for level in (0, 2):
        blocking_jit.reoptimize(member, level)
        assert space["user"]() == 12


def test_a_body_from_outside_follows_redefinition(blocking_jit):
    space = blocking_jit.namespace()
    blocking_jit.compile(constant(2, "g"), namespace=space)
    source = constant(1, "g").replace("define", "define available_externally")
    source += "define i64 @f() { %r = call i64 @g()  ret i64 %r }"
    assert blocking_jit.compile(source, namespace=space, opt=2)["f"]() == 2


def with_inline(name, linkage="linkonce_odr"):
    return f"define {linkage} i64 @inl() {{ ret i64 1 }}  define ptr @{name}() {{ ret ptr @inl }}\n"


def test_an_inline_function_has_one_address(blocking_jit):
    jit, space = blocking_jit, blocking_jit.namespace()
    alone = jit.compile(with_inline("f"), imports=space)
    jit.compile("declare i64 @inl()  define ptr @early() { ret ptr @inl }", namespace=space)
    notes = []
    first = routines(with_inline("f") + APPLY, "call i64 @apply(ptr @inl)")
    modules = [
        jit.compile(first, namespace=space, imports=noting(notes.append), opt=0),
        jit.compile(with_inline("f", "linkonce_odr hidden"), namespace=space, opt="tiered"),
        jit.compile(with_inline("f"), imports=space),
    ]
    address = space["early"]()
    for module in modules:
        assert module["f"]() == address
        jit.reoptimize(module, 3)
        assert module["f"]() == address
    query = "declare ptr @f()  define ptr @g() { %r = call ptr @f()  ret ptr %r }"
    assert jit.compile(query, inline_from=[modules[1]])["g"]() == address
    calls = [ctypes.CFUNCTYPE(ctypes.c_int64)(each)() for each in (address, alone["f"]())]
    assert (notes, calls, "inl" in space, space.undefined) == ([1], [1, 1], False, ())
    jit.compile(with_inline("f", "weak_odr"), namespace=space)
    assert (space["f"](), space["inl"]()) == (address, 1)


@pytest.mark.parametrize("how", ["namespace", "imports"])
def test_a_hidden_weak_variable_is_shared_at_every_level(blocking_jit, how):
    source, space = COUNTER.replace("= global", "= weak hidden global"), blocking_jit.namespace()
    first = blocking_jit.compile(source, namespace=space)
    second = blocking_jit.compile(source, opt=0, **{how: space})
    assert [first["bump"](), second["bump"]()] == [1, 2]
    blocking_jit.reoptimize(second, 2)
    assert second["bump"]() == 3


def rooted(name, callee):
    return f"""declare i64 @{callee}()
    define i64 @{name}() gc "shadow-stack" {{
      %root = alloca ptr
      call void @llvm.gcroot(ptr %root, ptr null)
      %n = call i64 @{callee}()
      ret i64 %n
    }}"""


COLLECTOR = """
@llvm_gc_root_chain = CHAIN
define i64 @frames() {
entry:
  br label %walk
walk:
  %link = phi ptr [@llvm_gc_root_chain, %entry], [%next, %walk]
  %n = phi i64 [0, %entry], [%more, %walk]
  %next = load volatile ptr, ptr %link
  %more = add i64 %n, 1
  %is.last = icmp eq ptr %next, null
  br i1 %is.last, label %done, label %walk
done:
  ret i64 %n
}"""


@pytest.mark.parametrize("chain", ["external global ptr", "global ptr null"])
def test_there_is_one_shadow_stack(blocking_jit, chain):
    jit, space = blocking_jit, blocking_jit.namespace()
    inner = jit.compile(rooted("inner", "frames"), namespace=space, opt=0)
    jit.compile(COLLECTOR.replace("CHAIN", chain), namespace=space)
    jit.compile(large.profiled(rooted("middle", "inner")), namespace=space, opt="tiered")
    outer = jit.compile(rooted("outer", "middle"), imports=space)["outer"]
    assert outer() == 3
    jit.reoptimize(inner, 2)
    assert outer() == 3


CALLS_BACK = routines(constant(1), "add i64 0, 0")


def attempting(outcomes, *actions):
    def attempt(_):
        for action in actions:
            try:
                outcomes.append(action()["f"]())
            except JitError as error:
                outcomes.append(str(error))

    return noting(attempt)


def test_a_constructor_cannot_wait_for_its_own_namespace(blocking_jit):
    jit, outcomes = blocking_jit, []
    space, other = jit.namespace(), jit.namespace()
    imports = attempting(
        outcomes,
        lambda: jit.compile(constant(2), namespace=space),
        lambda: jit.compile(constant(3), imports=space),
        lambda: jit.compile(constant(4), namespace=other),
    )
    jit.compile(CALLS_BACK, namespace=space, imports=imports)
    assert ["waits for that constructor" in each for each in outcomes[:2]] == [True, True]
    assert (outcomes[2], space["f"]()) == (4, 1)


async def test_a_constructor_cannot_wait_for_its_own_module(jit):
    module, outcomes, token = await jit.compile(constant(0)), [], trio.lowlevel.current_trio_token()
    imports = attempting(
        outcomes, lambda: trio.from_thread.run(jit.reoptimize, module, trio_token=token)
    )
    await jit.replace(module, CALLS_BACK, imports=imports)
    assert ("waits for that constructor" in outcomes[0], module["f"]()) == (True, 1)
    module.close()


def test_a_constructor_that_waits_through_another_thread_meets_the_time_limit():
    outcomes = []
    with (
        jitactors.blocking.open_jit(compilers=1, compile_timeout=30 if EMULATED else 1) as jit,
        concurrent.futures.ThreadPoolExecutor(1) as pool,
    ):
        space = jit.namespace()
        pool.submit(int).result()  # so that its thread inherits nothing from the constructor's

        def elsewhere():
            return pool.submit(jit.compile, constant(2), namespace=space).result()

        jit.compile(CALLS_BACK, namespace=space, imports=attempting(outcomes, elsewhere, elsewhere))
        assert ["for over compile_timeout" in each for each in outcomes] == [True, True]
        assert elsewhere()["f"]() == space["f"]() == 2


SLOW_TO_GO = portable("""
@pad = internal global [600000 x i8] zeroinitializer
declare i32 @usleep(i32)
define internal void @end() { store volatile i8 1, ptr @pad  call i32 @usleep(i32 50000)  ret void }
@llvm.global_dtors = appending global [1 x {i32, ptr, ptr}]
    [{i32, ptr, ptr} {i32 65535, ptr @end, ptr null}]
""")


def test_a_load_waits_for_earlier_drops():
    source = SLOW_TO_GO + constant(1)
    with jitactors.blocking.open_jit(compilers=1, memory_limit=1 << 20) as jit:
        space, artifact = jit.namespace(), jit.build(source)
        jit.load(artifact).close()
        jit.load(artifact, imports=space).close()
        jit.load(artifact, namespace=jit.namespace()).close()
        with jit.load(artifact, namespace=space):
            jit.compile(constant(2), namespace=space)
        assert jit.load(artifact, namespace=space)["f"]() == 1
