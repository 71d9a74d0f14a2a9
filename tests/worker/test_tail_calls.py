"""A guard can walk the stack after a tail call that has moved it."""

import pytest
import trio

import jitactors

from ..support import linux_only

pytestmark = linux_only


def after_a_tail_call(convention, count):
    """`f` waits for its argument to point to zero, in a callee with `count` arguments."""
    parameters = ", ".join(f"ptr %p{n}" for n in range(count))
    return f"""
    define {convention} i64 @many({parameters}) noinline {{
      br label %look
    look:
      %value = load volatile i64, ptr %p{count - 1}
      %is.zero = icmp eq i64 %value, 0
      br i1 %is.zero, label %done, label %look
    done:
      ret i64 0
    }}
    define {convention} i64 @few(ptr %p) noinline {{
      %r = musttail call {convention} i64 @many({", ".join(["ptr %p"] * count)})
      ret i64 %r
    }}
    define internal i64 @inlined(ptr %p) {{ %r = call {convention} i64 @few(ptr %p)  ret i64 %r }}
    define i64 @f(ptr %p) {{ %r = call i64 @inlined(ptr %p)  %s = add i64 %r, 1  ret i64 %s }}"""


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("count", [6, 12])
@pytest.mark.parametrize("convention", ["tailcc", "swifttailcc"])
async def test_a_fault_traps_and_a_loop_stops(jit, convention, count, opt):
    function = (await jit.compile(after_a_tail_call(convention, count), opt=opt, guard=True))["f"]
    assert function(bytes(8)) == 1
    with pytest.raises(jitactors.Trap):
        function(None)
    with trio.move_on_after(0.01) as scope:
        await function.in_thread(b"not zero")
    assert scope.cancelled_caught
