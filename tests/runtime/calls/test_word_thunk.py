"""A module of many signatures does not wait for their thunks, and its calls behave the same."""

import ctypes
import itertools
import time

import pytest

import jitactors
from jitactors._runtime.loading import signature_keys

from ...support import PATIENCE, gil_only, linux_only

pytestmark = gil_only
KINDS = "i32", "i64", "ptr"
# No other test has these signatures, so they have no thunks of their own.
LEADS = "ptr", "i32", "ptr", "i32"
SOURCE = "\n".join(
    f"define {b} @{a}_{b}_{n}({', '.join([*LEADS[:n], a, b + ' %x'])}) {{ ret {b} %x }}"
    for a, b, n in itertools.product(KINDS, KINDS, (2, 3, 4))
)
SOURCE += """
define void @store(ptr %p, i32 %a, i32 %b, i32 %c, i32 %d, i32 %e) { store i32 %e, ptr %p ret void }
define i32 @seven(i32, i32, i32, i32, i32, ptr, i32 %x) { ret i32 %x }
define double @real(ptr, i32, i32, double %x) { ret double %x }
"""


def identity(module, kind):
    function = module[f"i64_{kind}_4"]
    assert function._thunk == signature_keys.WORDS.address
    return lambda value: function(None, 1, bytes(1), 2, 3, value)


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        *[("i32", e, e) for e in (0, -1, -(2**31), 2**31 - 1)],
        ("i32", 2**32 - 1, -1),
        *[("i64", e, e) for e in (0, -1, -(2**63), 2**63 - 1)],
        ("i64", 2**64 - 1, -1),
        *[("ptr", e, e) for e in (0, 2**64 - 1)],
        ("ptr", ctypes.c_void_p(7), 7),
    ],
)
def test_values(blocking_jit, kind, given, expected):
    assert identity(blocking_jit.compile(SOURCE), kind)(given) == expected


def test_refusals_and_buffers(blocking_jit):
    module = blocking_jit.compile(SOURCE)
    for kind, given in [("i32", 2**32), ("i32", -(2**31) - 1), ("i64", 2**64), ("ptr", -1)]:
        with pytest.raises(OverflowError, match="argument 6"):
            identity(module, kind)(given)
    for kind in KINDS:
        with pytest.raises(TypeError, match="argument 6"):
            identity(module, kind)(1.5)
    with pytest.raises(TypeError, match="takes 6 arguments but got 2"):
        module["store"](None, 1)
    memory = bytearray(4)
    assert module["store"].nogil(memory, 1, 2, 3, 4, 5) is None
    memory.append(0)  # which a buffer that is still exported would forbid
    assert memory == bytes([5, 0, 0, 0, 0])
    assert module["seven"](1, 2, 3, 4, 5, None, 6) == 6
    assert module["real"](None, 1, 2, 0.5) == 0.5


@linux_only
def test_a_guard(blocking_jit):
    with pytest.raises(jitactors.Trap, match="bad address 0x0 in store"):
        blocking_jit.compile(SOURCE, guard=True)["store"](None, 1, 2, 3, 4, 5)


def test_a_busy_function_gets_its_own(blocking_jit):
    function, end = blocking_jit.compile(SOURCE)["i32_i32_3"], time.monotonic() + PATIENCE
    while function._thunk == signature_keys.WORDS.address:
        assert time.monotonic() < end
        assert {function(None, 1, None, 2, -3) for _ in range(20_000)} == {-3}
    assert function(None, 1, None, 2, -3) == -3
