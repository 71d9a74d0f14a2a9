"""Scalars and pointers on their way into generated code and back, and the handles that call."""

import array
import copy
import ctypes
import decimal
import fractions
import math
import pickle
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitactors
import jitactors.blocking
from jitactors._runtime.calls import arguments

from ...support import ADD, code_bytes

WIDTHS = range(2, 65)
DECLARED_WIDTHS = (2, 7, 8, 16, 31, 32, 33, 63, 64)
EXTENDED_WIDTHS = (5, 8, 16, 32, 40)
F32_MAX = float(np.finfo(np.float32).max)


def identity(name, kind, extension=""):
    return f"define {extension} {kind} @{name}({kind} {extension} %x) {{\n  ret {kind} %x\n}}\n"


def widener(extension, bits):
    """Optimised code trusts the caller to have extended the argument, and so shows if it has."""
    return f"""
    define i64 @widen_{extension}{bits}(i{bits} {extension} %x) {{
      %wide = {extension[0]}ext i{bits} %x to i64
      ret i64 %wide
    }}
    """


def spill(kinds):
    """Store each parameter in a word of its own."""
    parameters = ", ".join(f"{kind} %a{n}" for n, kind in enumerate(kinds))
    body = "".join(
        f"%p{n} = getelementptr i64, ptr %out, i64 {n}\nstore {kind} %a{n}, ptr %p{n}\n"
        for n, kind in enumerate(kinds)
    )
    return f"define void @spill({parameters}, ptr %out) {{\n{body}ret void\n}}\n"


SPILLED = [("i8", "b"), ("double", "d"), ("i64", "q"), ("float", "f"), ("i16", "h")] * 6
OTHERS = """
define void @nothing() {
  ret void
}
define i1 @low_bit(i64 %x) {
  %bit = trunc i64 %x to i1
  ret i1 %bit
}
define i8 @low_byte(i64 %x) {
  %byte = trunc i64 %x to i8
  ret i8 %byte
}
define i64 @both(ptr %p, i8 %x) {
  ret i64 0
}
"""


@pytest.fixture(scope="module")
def module():
    signatures = {f"{s}{n}_": f"{s}{n}({s}{n})" for n in DECLARED_WIDTHS for s in "iu"}
    pieces = [ADD, OTHERS, spill([kind for kind, _ in SPILLED])]
    pieces += [identity(f"i{bits}", f"i{bits}") for bits in (1, *WIDTHS)]
    pieces += [identity(name, "i" + name[1:-1]) for name in signatures]
    pieces += [identity(kind, kind) for kind in ("float", "double", "ptr")]
    for extension in ("signext", "zeroext"):
        for bits in (1, *EXTENDED_WIDTHS):
            pieces += [identity(f"{extension}{bits}", f"i{bits}", extension)]
            pieces += [widener(extension, bits)]
    with jitactors.blocking.open_jit(compilers=1) as jit:
        return jit.compile("".join(pieces), signatures=signatures)


class Index:
    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value


def edges(low, high):
    """The ends of a range, and the places in it where Python's ints change their layout."""
    steps = [sign * 2**n + d for n in (0, 30, 60, 63) for sign in (1, -1) for d in (-1, 0, 1)]
    return [each for each in (low, high, *steps) if low <= each <= high]


def check_refuses_outside(function, low, high):
    for value in (low - 1, high + 1, high + 2**64, low - 2**64, 10**5000):
        with pytest.raises(OverflowError, match=rf"argument 1 is .*\({low} to {high}\)"):
            function(value)


@pytest.mark.parametrize("bits", WIDTHS)
def test_an_inferred_integer_takes_either_sign_and_returns_signed(module, bits):
    function, half = module[f"i{bits}"], 2 ** (bits - 1)
    for value in edges(-half, 2 * half - 1):
        assert function(value) == function(Index(value)) == (value + half) % (2 * half) - half
    check_refuses_outside(function, -half, 2 * half - 1)


@pytest.mark.parametrize("bits", DECLARED_WIDTHS)
@pytest.mark.parametrize("sign", "iu")
def test_a_declared_integer_is_strict_about_sign(module, sign, bits):
    function = module[f"{sign}{bits}_"]
    low = -(2 ** (bits - 1)) if sign == "i" else 0
    high = low + 2**bits - 1
    for value in edges(low, high):
        assert function(value) == function(Index(value)) == value
    check_refuses_outside(function, low, high)


@pytest.mark.parametrize("bits", EXTENDED_WIDTHS)
def test_extensions(module, bits):
    for ones in (-1, 2**bits - 1):
        assert module[f"signext{bits}"](ones) == module[f"widen_signext{bits}"](ones) == -1
        assert module[f"zeroext{bits}"](ones) == 2**bits - 1
        assert module[f"widen_zeroext{bits}"](ones) == 2**bits - 1


@pytest.mark.parametrize("name", ["i1", "signext1", "zeroext1"])
def test_i1_is_bool(module, name):
    for value in (True, False, 0, 1, np.True_, np.False_, np.uint8(1), Index(0)):
        assert module[name](value) is bool(getattr(value, "value", value))


def test_the_bits_around_a_narrow_value_do_not_matter(module):
    assert (module["low_bit"](2), module["low_bit"](3)) == (False, True)
    assert module["low_byte"](0x1280) == -128
    assert (module["widen_signext1"](True), module["widen_zeroext1"](True)) == (-1, 1)


def test_whatever_is_an_integer_will_do(module):
    subclass = type("Subclass", (int,), {})
    assert module["add"](True, subclass(4)) == 5
    assert module["add"](np.int8(-3), np.array(4)) == 1
    assert module["u64_"](np.uint64(2**64 - 1)) == 2**64 - 1


def test_floats(module):
    for value in (0.1, -0.0, 5e-324, sys.float_info.max, -math.inf, math.nan):
        assert repr(module["double"](value)) == repr(value)
    for value in (
        2,
        Index(2),
        np.float32(2),
        np.int8(2),
        decimal.Decimal(2),
        fractions.Fraction(2),
    ):
        assert repr(module["double"](value)) == repr(module["float"](value)) == "2.0"


def test_f32_rounds_but_does_not_overflow(module):
    function = module["float"]
    assert function(0.1) == float(np.float32(0.1))
    assert function(math.nextafter(F32_MAX, math.inf)) == F32_MAX
    assert (function(1e-60), function(-math.inf)) == (0, -math.inf)
    assert math.isnan(function(math.nan))


def test_void(module):
    assert module["nothing"]() is None


def test_parameters_on_the_stack(module):
    values = [-n - 0.5 if code in "fd" else -n for n, (_, code) in enumerate(SPILLED)]
    for call in (module["spill"], module["spill"].nogil):
        out = bytearray(8 * len(SPILLED))
        call(*values, out)
        assert [memoryview(out)[8 * n :].cast(c)[0] for n, (_, c) in enumerate(SPILLED)] == values


def test_a_pointer_from_an_address(module):
    assert module["ptr"](None) == 0
    for address in (0, 4096, 2**64 - 1):
        for value in (address, np.uint64(address), Index(address), ctypes.c_void_p(address)):
            assert module["ptr"](value) == address


def test_a_ctypes_pointer_means_its_target(module):
    cell = ctypes.c_int64()
    at = ctypes.addressof(cell)
    for value in (cell, ctypes.pointer(cell), ctypes.byref(cell), ctypes.c_char_p(at)):
        assert module["ptr"](value) == at
    assert module["ptr"](ctypes.byref(cell, 3)) == at + 3
    assert module["ptr"](ctypes.CFUNCTYPE(None)(at)) == at
    assert module["ptr"](ctypes.POINTER(ctypes.c_int)()) == 0


def test_a_pointer_from_a_buffer(module):
    for data in (np.array(7), np.zeros(3), np.zeros((2, 3), order="F"), np.zeros(2, "M8[s]")):
        assert module["ptr"](data) == data.ctypes.data
    structure = type("Pair", (ctypes.Structure,), {"_fields_": [("p", ctypes.c_void_p)]})(1)
    for data in (b"abc", bytearray(3), array.array("d", [1]), (ctypes.c_int * 2)(), structure):
        assert module["ptr"](data) == np.frombuffer(memoryview(data).cast("B"), "u1").ctypes.data


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        ("add", (1,), TypeError, r"add\(\) takes 2 arguments but got 1: i64\(i64, i64\)"),
        ("i8", (1, 2), TypeError, "takes 1 argument but got 2"),
        ("nothing", (1,), TypeError, "takes 0 arguments but got 1"),
        ("add", (1, 2.0), TypeError, r"add\(\): argument 2 must be an integer, not float"),
        ("add", ("1", None), TypeError, "argument 1 must be an integer, not str"),
        ("add", (1, np.zeros(2)), TypeError, "argument 2: only integer scalar arrays"),
        (
            "add",
            (1, Index("x")),
            TypeError,
            "argument 2: .*__index__.* (returned non-int|must return an int)",
        ),
        ("i1", (2,), OverflowError, "argument 1 is 2, which is not a bool"),
        ("i1", (None,), TypeError, "argument 1 must be a bool, not NoneType"),
        ("i1", (1.0,), TypeError, "argument 1 must be a bool, not float"),
        ("double", ("1",), TypeError, "argument 1 must be a number, not str"),
        ("double", (1j,), TypeError, "argument 1 must be a number, not complex"),
        ("double", (10**400,), OverflowError, "argument 1: int too large"),
        ("float", (-1e39,), OverflowError, "argument 1 is -1e.39, which does not fit in f32"),
        ("ptr", (-1,), OverflowError, "argument 1 is -1, which does not fit in ptr"),
        ("ptr", (2**64,), OverflowError, "argument 1 is .* does not fit in ptr"),
        ("ptr", ("text",), TypeError, "argument 1 must be None, an address, .* not str"),
        ("ptr", (True,), TypeError, "argument 1 is a bool, which is not an address"),
        ("ptr", (1.0,), TypeError, "argument 1 is a float, which is not an address"),
        ("ptr", (np.float32(1),), TypeError, "argument 1 is a float32, which is not an address"),
        ("ptr", (np.zeros(4)[::2],), ValueError, "argument 1 is not contiguous"),
        ("ptr", (np.zeros(4, "M8[s]")[::2],), ValueError, "argument 1 is not contiguous"),
        ("ptr", (memoryview(b"abcd")[::-1],), ValueError, "argument 1 is not contiguous"),
        ("both", (np.zeros(2, "M8[s]"), 256), OverflowError, "argument 2 is 256"),
    ],
)
def test_a_refusal_says_which_argument_and_how(module, name, args, error, message):
    for call in (module[name], module[name].nogil):
        with pytest.raises(error, match=message):
            call(*args)


def test_a_function_is_not_a_pointer(module):
    with pytest.raises(TypeError, match=r"use its to_ctypes\(\)"):
        module["ptr"](module["add"])


def test_keywords(module):
    with pytest.raises(TypeError, match=r"add\(\) takes no keyword arguments"):
        module["add"](1, 2, self=3)
    assert module["add"].__call__(1, 2) == 3


def test_an_error_in_a_conversion_comes_through(module):
    class Broken:
        def __index__(self):
            raise ZeroDivisionError

    for name in ("i1", "i64", "double", "ptr"):
        with pytest.raises(ZeroDivisionError):
            module[name](Broken())


class TwoFaced(float):
    def __float__(self):
        return 1e300


INTEGERS = st.builds(
    lambda n, sign, d: sign * 2**n + d, st.integers(0, 65), *[st.integers(-1, 1)] * 2
)
ODD_VALUES = [
    *(None, True, "1", b"1", 1j, [], int, object(), bytearray(), TwoFaced(1), decimal.Decimal(1)),
    *(np.True_, np.float16(1), np.uint64(2**63), np.array(1), np.array(1.5), np.array(True)),
    *(np.zeros(4)[::2], np.zeros((2, 2)).T, np.zeros(2, "m8[s]"), memoryview(b"abc")[::2]),
    *(ctypes.c_int(1), ctypes.c_void_p(1), ctypes.byref(ctypes.c_int()), ctypes.c_char_p()),
]
VALUES = INTEGERS | INTEGERS.map(Index) | st.floats() | st.sampled_from(ODD_VALUES)


def verdict(call, *args):
    try:
        call(*args)
    except (TypeError, ValueError, OverflowError) as error:
        return type(error), str(error)
    return None


@settings(max_examples=300)
@given(value=VALUES)
def test_the_thunk_and_its_explanation_agree(module, value):
    for name in ("i1", "i8", "i33", "i63", "i64", "i64_", "u32_", "u64_", "float", "double", "ptr"):
        function = module[name]
        explained = verdict(arguments.check_call, name, function._export.signature, (value,))
        assert verdict(function, value) == explained


@pytest.mark.parametrize("name", ["i1", "i8", "u64_", "float", "ptr", "both"])
def test_no_path_leaks_a_reference(module, name):
    function, large, data = module[name], 2**63 + len(name), bytearray(8)
    values = [large, large * 4, large * 1.5, Index(large), data, ctypes.c_void_p(8), np.array(1)]
    state = function._module

    def counts():
        return [sys.getrefcount(each) for each in (*values, function, state, state.lease)]

    def exercise():
        for value in values:
            for args in ((value,), (value, 1), (value, value)):
                verdict(function, *args)
                verdict(function.nogil, *args)

    exercise()  # without the GIL, the first call makes a holder
    before = counts()
    exercise()
    assert counts() == before
    data.append(0)  # BufferError, if an export leaked


def test_results_have_the_right_reference_count(module):
    for result in (lambda: module["i64"](2**40), lambda: module["double"](0.5)):
        made, reference = result(), float(len(WIDTHS))
        assert sys.getrefcount(made) == sys.getrefcount(reference)
    nothing, truth = module["nothing"], module["i1"]
    before = sys.getrefcount(None), sys.getrefcount(True)
    for _ in range(1000):
        nothing(), truth(1)
    after = sys.getrefcount(None), sys.getrefcount(True)
    assert after == pytest.approx(before, abs=100)


@pytest.fixture(params=["module", "function"])
def handle(request, module):
    return module.clone() if request.param == "module" else module["add"]


def test_handles_compare_by_identity_and_are_true(handle):
    clone = handle.clone()
    assert type(clone) is type(handle)
    assert len({handle, handle, clone}) == 2
    assert weakref.ref(handle)() is handle
    handle.close()
    assert handle


def test_closing_is_idempotent_and_leaves_clones_open(handle):
    clone = handle.clone()
    with handle as entered:
        assert entered is handle
    handle.close()
    assert repr(handle).startswith("<closed jitactors.")
    for use in (handle.clone, handle.__enter__):
        with pytest.raises(jitactors.ClosedError):
            use()
    assert (clone if callable(clone) else clone["add"])(2, 3) == 5


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_handles_cannot_be_pickled(handle, duplicate):
    with pytest.raises(TypeError, match="cannot be pickled or copied; use clone"):
        duplicate(handle)


async def test_every_use_of_a_closed_handle_raises(jit):
    module = await jit.compile(ADD)
    add = module["add"]
    module.close()
    assert add(2, 3) == 5
    add.close()
    assert await code_bytes(jit) == 0
    for use in (
        *(lambda: add(2, 3), add, lambda: add.nogil(2, 3), add.to_ctypes),
        *(lambda: module["add"], lambda: "add" in module, lambda: list(module)),
        *(lambda: module.opt, lambda: module.variable("x", ctypes.c_int)),
    ):
        with pytest.raises(jitactors.ClosedError):
            use()
    with pytest.raises(jitactors.ClosedError):
        await add.in_thread(2, 3)


async def test_a_call_at_any_step_of_a_close_runs_or_says_that_it_is_closed(jit):
    def call_at_each_step(frame, event, arg):
        frame.f_trace_opcodes = True
        try:
            outcomes.append(add(1, 2))
        except jitactors.ClosedError:
            outcomes.append("closed")
        return call_at_each_step

    outcomes, add = [], (await jit.compile(ADD))["add"]
    sys.settrace(call_at_each_step)
    try:
        add.close()
    finally:
        sys.settrace(None)
    assert (outcomes[0], outcomes[-1]) == (3, "closed")


async def test_a_conversion_may_close_the_function(jit):
    add = (await jit.compile(ADD))["add"]

    class Closer:
        def __index__(self):
            add.close()
            return 1

    with pytest.raises(jitactors.ClosedError):
        add(1, Closer())


async def test_a_module_shows_its_exports(jit):
    module = await jit.compile(ADD + identity("same", "float"), name="pair", opt=1)
    assert list(module) == ["add", "same"]
    assert ("add" in module, "sub" in module, 0 in module) == (True, False, False)
    assert module["add"] is not module["add"]
    assert repr(module) == "<jitactors.Module 'pair', O1: add, same>"
    assert repr(module["same"]) == "<jitactors.Function same: f32(f32)>"
    with pytest.raises(KeyError, match="module 'pair' has no function 'sub'; it has add, same"):
        module["sub"]
    assert await jit.compile("@x = global i8 0")


def test_a_long_list_of_names_is_cut_short(module):
    assert repr(module).endswith(f" and {len(list(module)) - 8} more>")
