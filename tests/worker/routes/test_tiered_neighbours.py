"""What a tiered program must leave as it was: errno, its callers' bindings, and the workers."""

import os

import psutil
import pytest

import jitactors
from jitactors._actors.compiler import launch

from ... import large, programs
from ...support import constant, eventually, linux_only, posix_only, run_script

LIBRARY = """
define i1 @is_optimised() noinline {
  %home = alloca i64
  store i64 1, ptr %home
  %one = load i64, ptr %home
  %folded = call i1 @llvm.is.constant.i64(i64 %one)
  ret i1 %folded
}
"""
QUERY = "declare i1 @is_optimised()  define i1 @query() { %r = call i1 @is_optimised()  ret i1 %r }"


async def test_a_query_follows_every_build_of_a_tiered_library_but_no_replacement(jit):
    library = await jit.compile(LIBRARY, opt="tiered")
    query = (await jit.compile(QUERY, inline_from=[library]))["query"]
    await jit.wait_idle()
    assert query()
    for opt, expected in ((0, False), (2, True)):
        await jit.reoptimize(library, opt)
        assert query() == expected
    await jit.replace(library, LIBRARY, opt=0)
    assert query()


@programs.needs("clang")
@linux_only
async def test_call_once_works_once_it_is_promoted(jit):
    text = """#include <mutex>
    extern "C" long f(long x) { std::once_flag flag; std::call_once(flag, [&] { x++; }); return x; }
    """
    source = programs.ir_from(text, language="c++")
    module = await jit.compile(source, opt="tiered", libraries=["stdc++"])
    assert module["f"](1) == 2
    await jit.wait_idle()
    assert (module.opt, module["f"](1)) == (3, 2)


@programs.needs("clang")
@posix_only
def test_a_doorbell_that_fails_leaves_errno_alone():
    script = """
        import os, jitactors
        from tests import large, programs
        text = '''#include <errno.h>
        long f(long n) { errno = 0; for (volatile long i = 0; i < n;) i++; return errno; }'''
        jit = jitactors.blocking.open_jit(compilers=1)
        f = jit.compile([programs.ir_from(text, "-O0"), large.profiled("")], opt="tiered")["f"]
        if not os.fork():
            os._exit(f(1_000_000))
        print(os.wait()[1])
    """
    assert run_script(script, env={**os.environ, "PYTHONWARNINGS": "ignore"}) == "0\n"


def _in_workers(monkeypatch, statement):
    monkeypatch.setattr(launch, "_PROGRAM", launch._PROGRAM.replace("from ", f"{statement}\nfrom "))


async def test_a_background_worker_that_keeps_a_source_is_still_recycled(monkeypatch):
    _in_workers(
        monkeypatch,
        "from jitactors._worker import server; leak = []; read = server.Server._split_hot_code\n"
        "server.Server._split_hot_code = lambda *a: (leak.append(b'x' * (30 << 20)), read(*a))[1]",
    )
    async with jitactors.open_jit(compilers=1, compiler_memory_limit=2 << 30) as jit:
        seen = set()

        async def has_a_successor():
            module = await jit.compile(
                large.profiled(large.loop("f", "add i64 %x, 1")), opt="tiered"
            )
            module["f"](1_000_000)
            await jit.wait_idle()
            seen.update(set(psutil.Process().children()) - known)
            return len(seen) > 1

        known = set(psutil.Process().children())
        await eventually(has_a_successor)
        assert (await jit.statistics()).restarts == 0


async def test_a_bug_is_logged_with_its_traceback(monkeypatch, bugs_in_workers):
    _in_workers(
        monkeypatch, "from jitactors._worker.passes import sharing; sharing.LinkPlan = None"
    )
    async with jitactors.open_jit(compilers=1) as jit:
        with pytest.raises(jitactors.CompileError, match="could not process"):
            await jit.compile(constant(1))
    assert "in share_globals" in bugs_in_workers.pop()
