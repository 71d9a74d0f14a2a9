"""Small sources that wait together are compiled as one, and nobody can tell."""

import contextlib
import ctypes
import math
import random

import pytest
import trio

import jitactors
from jitactors._protocol.orders import CompileUnit
from jitactors._worker.llvm.binding import Context
from jitactors._worker.passes.source import Source
from jitactors._worker.routes import merged

from ...support import COUNTER, CRASH, EMULATED, code_bytes, constant, forwarder


def function(body, head="define i64 @f(i64 %x)"):
    return f"{head} {{\n{body}\n}}\n"


def helper(name, linkage="internal", attributes="noinline"):
    return function(
        "%r = mul i64 %x, NUMBER\n ret i64 %r", f"define {linkage} i64 {name}(i64 %x) {attributes}"
    ) + function(f"%r = call i64 {name}(i64 %x)\n ret i64 %r")


def through_double(operation):
    return function(
        f"%d = sitofp i64 %x to double\n %e = {operation}\n"
        "%r = fptosi double %e to i64\n ret i64 %r"
    )


def switch(arm):
    cases = " ".join(f"i64 {n}, label %c{n}" for n in range(6))
    arms = "".join(f"c{n}:\n {arm(n)}\n" for n in range(6))
    return function(f"switch i64 %x, label %c0 [{cases}]\n{arms}")


VECTOR = """%one = insertelement <4 x i32> <i32 1, i32 2, i32 3, i32 NUMBER>, i32 9, i64 %x
%product = mul <4 x i32> %one, <i32 NUMBER, i32 5, i32 7, i32 11>
%sum = call i32 @llvm.vector.reduce.add.v4i32(<4 x i32> %product)
%r = sext i32 %sum to i64
ret i64 %r"""


def operation(case):
    name = ("add", "sub", "mul", "xor", "udiv", "urem")[case]
    return (
        f"%v{case} = load i64, ptr @three  %r{case} = {name} i64 NUMBER, %v{case}  ret i64 %r{case}"
    )


# Each source, and what f(3) returns for each NUMBER.
MERGED = [
    (function("ret i64 NUMBER"), lambda n: n),
    (helper("@g"), lambda n: 3 * n),
    (helper("@g", "private", "alwaysinline"), lambda n: 3 * n),
    (helper("@g", "weak"), lambda n: 3 * n),
    (helper("@g", "hidden", "cold align 64"), lambda n: 3 * n),
    (helper("@g", "linkonce_odr"), lambda n: 3 * n),
    (helper("@0"), lambda n: 3 * n),
    (helper('@"é #0 \\22@f"', ""), lambda n: 3 * n),
    (helper("@g", "", "#7") + 'attributes #7 = { noinline "note"="#0 @f" }', lambda n: 3 * n),
    (through_double("fmul double %d, NUMBER.5"), lambda n: int(3 * (n + 0.5))),
    (through_double("call double @llvm.pow.f64(double NUMBER.0, double %d)"), lambda n: n**3),
    (through_double("frem double NUMBER.0, %d"), lambda n: int(math.fmod(n, 3))),
    (function(VECTOR), lambda n: n + 130),
    ("@three = global i64 3\n" + switch(operation), lambda n: n ^ 3),
    (helper('@"\\01raw"', ""), lambda n: 3 * n),
    (helper("@labs", ""), lambda n: 3 * n),
    (
        function("ret double NUMBER.0", "define double @fmod(double %a, double %b)")
        + through_double("frem double 7.0, %d"),
        lambda n: n,
    ),
]
OTHERS = [
    (
        switch(lambda c: f"%r{c} = udiv i64 NUMBER{c}, %x\n ret i64 %r{c}"),
        lambda n: n * 10 // 3 + 1,
    ),
    (switch(lambda c: f"ret i64 {c * c}NUMBER"), lambda n: int(f"9{n}")),
    (helper("@g", "", 'noinline section "own"'), lambda n: 3 * n),
    (helper("@g", "", "noinline prefix i64 1"), lambda n: 3 * n),
]


def instances(kinds):
    return [(text.replace("NUMBER", str(n)), answer(n)) for n in (5, 14) for text, answer in kinds]


async def together(jit, sources, **options):
    """A module or an error for each source."""
    results = [None] * len(sources)

    async def compile_one(index):
        try:
            results[index] = await jit.compilers[0].ask(
                jitactors.messages.Compile(sources[index], **options)
            )
        except jitactors.JitError as error:
            results[index] = error.with_traceback(None)

    async with trio.open_nursery() as nursery:
        for index in range(len(sources)):
            nursery.start_soon(compile_one, index)
    return results


@pytest.mark.parametrize("opt", [0, 2])
def test_these_sources_really_merge(opt):
    context = Context()
    sources = [Source(context, CompileUnit((e,), opt), ["merged"]) for e, _ in instances(MERGED)]
    [group] = merged.groups(merged.admit(dict(enumerate(sources))))
    assert len(group) == len(sources)
    assert all(merged.build_together(context, list(group.values())))


@pytest.mark.parametrize("opt", [0, 2])
async def test_each_gives_its_own_answer(jit, opt):
    for kinds in (MERGED, OTHERS + MERGED[:2]):
        sources, answers = zip(*instances(kinds), strict=True)
        modules = await together(jit, sources, opt=opt)
        assert [each["f"](3) for each in modules] == list(answers)
        for module, source in zip(modules, sources, strict=True):
            assert list(module) == list(await jit.compile(source, opt=0))
    await jit.reoptimize(modules[-1], 3)
    assert modules[-1]["f"](3) == answers[-1]


async def test_each_is_freed_alone(jit):
    modules = await together(jit, [helper("@g").replace("NUMBER", str(n)) for n in range(20)])
    while modules:
        assert [each["f"](1) for each in modules] == list(range(len(modules)))
        before = await code_bytes(jit)
        modules.pop().close()
        assert await code_bytes(jit) < before
    assert await code_bytes(jit) == 0


async def test_each_has_its_own_globals(jit):
    modules = await together(jit, [COUNTER, COUNTER, *(f"{COUNTER}; {n}" for n in range(6))])
    assert [each["bump"]() for each in modules * 2] == [1] * 8 + [2] * 8


async def test_each_fails_alone(jit):
    unselectable = function("%r = call i64 @llvm.amdgcn.s.memtime()\n ret i64 %r")
    for bad, kind in [
        ("\nnonsense", jitactors.CompileError),
        (forwarder(to="neighbour"), jitactors.LinkError),
        (CRASH, jitactors.CompilerCrashed),
        (unselectable, jitactors.CompilerCrashed),
    ]:
        sources = [constant(n, "neighbour") for n in range(12)]
        results = await together(jit, [*sources[:6], bad, *sources[6:]], opt=0)
        assert type(results.pop(6)) is kind
        assert [each["neighbour"]() for each in results] == list(range(12))


# Definitions at the top level, and instructions that take %x to %r. N is a number, and # is unique.
STEPS = [
    (
        "@t# = private unnamed_addr constant [2 x i64] [i64 N, i64 7]\n!1# = !{}",
        "%i# = and i64 %x, 1\n%p# = getelementptr i64, ptr @t#, i64 %i#\n"
        "%r = load i64, ptr %p#, !invariant.load !1#",
    ),
    ("@seen# = global i64 N", "%r = atomicrmw add ptr @seen#, i64 %x monotonic"),
    ("@zero# = common global i64 0", "%r = atomicrmw xchg ptr @zero#, i64 %x monotonic"),
    ("@limit = external global i64", "%l# = load i64, ptr @limit\n%r = add i64 %l#, %x"),
    (
        '@s# = internal constant [4 x i8] c"#!1\\00"\ndeclare i64 @strlen(ptr)',
        "%n# = call i64 @strlen(ptr @s#)\n%r = mul i64 %n#, %x",
    ),
    ("declare i64 @labs(i64)", "%r = call i64 @labs(i64 %x)"),
    ("declare i64 @labs(i64) nounwind memory(none)", "%r = call i64 @labs(i64 %x)"),
    ("define i64 @labs(i64 %x) { ret i64 N }", "%r = call i64 @labs(i64 %x)"),
    ("declare i64 @given(i64)", "%r = call i64 @given(i64 %x)"),
    ("declare i64 @missing(i64)", "%r = call i64 @missing(i64 %x)"),
    ("declare extern_weak void @maybe()", "%r = ptrtoint ptr @maybe to i64"),
    (
        "define internal i64 @own#(i64 %x) { ret i64 N }\n@pointer# = global ptr @own#",
        "%f# = load volatile ptr, ptr @pointer#\n%r = call i64 %f#(i64 %x)",
    ),
    (
        "define i64 @first#() { ret i64 N }\n@second# = alias i64 (), ptr @first#",
        "%r = call i64 @second#()",
    ),
    (
        "%row = type { [N x i8], i8 }",
        "%q# = getelementptr %row, ptr null, i64 %x, i32 1\n%r = ptrtoint ptr %q# to i64",
    ),
    ('!llvm.module.flags = !{!9}\n!9 = !{i32 1, !"note", i32 N}', "%r = add i64 %x, N"),
    ("@local# = thread_local global i64 N", "%r = load i64, ptr @local#"),
]


def random_source(chance):
    lines, body = [], []
    for number, (top, step) in enumerate(chance.sample(STEPS, 3)):
        step = step.replace("%x", f"%v{number}").replace("%r =", f"%v{number + 1} =")
        for target, text in ((lines, top), (body, step)):
            target.append(text.replace("#", str(number)).replace("N", chance.choice("23")))
    return "\n".join(lines) + "\n" + function("\n".join(body) + "\nret i64 %v3", F_OF_V0)


F_OF_V0 = "define i64 @f(i64 %v0)"


def behaviour(result):
    if isinstance(result, Exception):
        return type(result), str(result)
    try:
        return list(result), [result["f"](x) for x in (-3, 4, 4)]
    except jitactors.LinkError as error:  # a namespace's forward reference
        return error.symbols


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("is_member", [False, True])
async def test_random_sources_behave_as_they_do_alone(jit, opt, is_member):
    chance = random.Random(opt)
    sources = [random_source(chance) for _ in range(8 if EMULATED else 60)]
    imports = {"limit": ctypes.c_int64(11), "given": jitactors.callback("i64(i64)", lambda x: ~x)}

    async def outcomes(batch):
        found = [None] * len(batch)

        async def compile_one(number, namespace):
            [result] = await together(
                jit, [batch[number]], opt=opt, imports=imports, namespace=namespace
            )
            found[number] = behaviour(result)

        spaces = [await jit.namespace() if is_member else None for _ in batch]
        async with trio.open_nursery() as nursery:
            for number, space in enumerate(spaces):
                nursery.start_soon(compile_one, number, space)
        return found

    assert await outcomes(sources) == [(await outcomes([each]))[0] for each in sources]
    await jit.wait_idle()
    assert await code_bytes(jit) == 0


def test_most_random_sources_really_merge():
    context, chance, sources = Context(), random.Random(0), {}
    for number in range(40):
        with contextlib.suppress(jitactors.CompileError):
            sources[number] = Source(context, CompileUnit((random_source(chance),), 2), ["merged"])
    groups = merged.groups(merged.admit(sources))
    built = [part for each in groups for part in merged.build_together(context, [*each.values()])]
    assert len(built) > 25 > 3 * len(groups)
    assert all(built)
