"""Callbacks that the IR declares noreturn."""

import array
import signal
import sys

import pytest

import jitactors

from ...faults import CHECKED, GET, out_of_range
from ...support import code_bytes, posix_only, python

RAISES = {"out_of_range": jitactors.callback("void(i64)", out_of_range)}


@pytest.mark.parametrize("opt", [0, 3])
@pytest.mark.parametrize("guard", [False, True])
async def test_the_exception_reaches_the_call_and_buffers_are_released(jit, opt, guard):
    module = await jit.compile(CHECKED, opt=opt, signatures=GET, imports=RAISES, guard=guard)
    get, items = module["get"], array.array("q", [5, 6])
    for call in (get, get.nogil):
        with pytest.raises(IndexError, match="2"):
            call(items, 2)
        assert call(items, 1) == 6
    with pytest.raises(IndexError, match="-1"):
        await get.in_thread(items, -1)
    items.append(7)  # which an exported buffer would forbid
    assert get(items, 2) == 7


async def test_it_passes_through_importers_and_keeps_the_callers_registers(jit):
    library = await jit.compile(CHECKED, imports=RAISES)
    source = """declare i64 @get(ptr, i64, i64) nounwind
    define double @twice(ptr %items, i64 %i, double %x) nounwind {
      %a = call i64 @get(ptr %items, i64 2, i64 0)
      %b = call i64 @get(ptr %items, i64 2, i64 %i)
      %sum = add i64 %a, %b
      %real = sitofp i64 %sum to double
      %result = fmul double %real, %x
      ret double %result
    }"""
    twice = (await jit.compile(source, imports={"get": library["get"]}))["twice"]
    items, results = array.array("q", [5, 6]), []
    for index in [1, 9] * 500:
        try:
            results.append(twice(items, index, 0.5))
        except IndexError as error:
            results.append(error.args)
    assert results == [5.5, (9,)] * 500


async def test_it_ends_only_the_innermost_call(jit):
    get = (await jit.compile(CHECKED, signatures=GET, imports=RAISES))["get"]

    def attempt(index):
        try:
            return get(array.array("q", [5]), index)
        except IndexError:
            return -1

    source = """declare i64 @attempt(i64)
    define i64 @f() {
      %a = call i64 @attempt(i64 3)
      %b = call i64 @attempt(i64 0)
      %sum = add i64 %a, %b
      ret i64 %sum
    }"""
    imports = {"attempt": jitactors.callback("i64(i64)", attempt)}
    f = (await jit.compile(source, imports=imports))["f"]
    assert f() == f.nogil() == 4


async def test_one_that_returns_is_an_error(jit):
    imports = {"out_of_range": jitactors.callback("void(i64)", abs)}
    module = await jit.compile(CHECKED, imports=imports)
    with pytest.raises(jitactors.JitError, match="out_of_range returned, but the IR declares it"):
        module["get"](None, 0, 0)


async def test_nothing_is_held_afterwards(jit, no_collector):
    get = (await jit.compile(CHECKED, signatures=GET, imports=RAISES))["get"]
    items = array.array("q")
    before = sys.getrefcount(items)
    for _ in range(1000):
        try:
            get(items, 0)
        except IndexError:
            continue
        raise AssertionError
    assert sys.getrefcount(items) == before
    get.close()
    assert await code_bytes(jit) == 0


@pytest.mark.parametrize("is_nested", [False, True])
@posix_only
def test_with_no_enclosing_call_the_process_ends_and_says_why(is_nested):
    """A call further out does not count: Python's frames lie between."""
    script = f"""if True:
    import jitactors, resource
    from tests.faults import CHECKED, out_of_range
    from tests.support import forwarder
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with jitactors.blocking.open_jit(compilers=1) as jit:
        imports = {{"out_of_range": jitactors.callback("void(i64)", out_of_range)}}
        get = jit.compile(CHECKED, imports=imports)["get"].to_ctypes()
        call = lambda: get(None, 0, 4)
        if {is_nested}:
            call = jit.compile(forwarder(), imports={{"g": jitactors.callback("i64()", call)}})["f"]
        call()
    """
    finished = python("-c", script)
    assert finished.returncode == -signal.SIGABRT
    assert "IndexError: 4" in finished.stderr
    assert "noreturn callback has no enclosing call" in finished.stderr
