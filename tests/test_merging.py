"""Small sources that wait together are compiled as one, and nobody can tell."""

import math

import pytest
import trio

import jitactors
from jitactors._protocol.orders import CompileUnit
from jitactors._worker import merge
from jitactors._worker.llvm import Context

from .support import COUNTER, CRASH, code_bytes, constant, forwarder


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
]
OTHERS = [
    (switch(lambda c: f"ret i64 {c * c}NUMBER"), lambda n: int(f"9{n}")),
    (
        switch(lambda c: f"%r{c} = udiv i64 NUMBER{c}, %x\n ret i64 %r{c}"),
        lambda n: n * 10 // 3 + 1,
    ),
    (helper('@"\\01raw"', ""), lambda n: 3 * n),
    (helper("@labs", ""), lambda n: 3 * n),
    (helper("@g", "", 'noinline section "own"'), lambda n: 3 * n),
    (helper("@g", "", "noinline prefix i64 1"), lambda n: 3 * n),
    (
        function("ret double NUMBER.0", "define double @fmod(double %a, double %b)")
        + through_double("frem double 7.0, %d"),
        lambda n: n,
    ),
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
    context = Context("host")
    members = [merge.admit(context, CompileUnit((text,), opt)) for text, _ in instances(MERGED)]
    assert all(members)
    assert all(merge.build_together(context, members))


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
