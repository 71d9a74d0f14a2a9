"""Generated code and data as ctypes objects, and in the hands of SciPy and numba."""

import ctypes
import gc

import numpy as np
import pytest

import jitactors

from ...support import ADD, COUNTER, code_bytes, constant
from .test_arrays import IR as ARRAYS
from .test_calls import identity, widener

DOT = ARRAYS.partition("define i64 @lengths")[0]
GLOBALS = """
@table = global [3 x double] [double 1.0, double 2.0, double 3.0]
@pair = global { i8, i64 } { i8 1, i64 2 }
@limit = constant i32 99
@text = global ptr null
@unused = global i16 -4
@other_name = alias i16, ptr @unused
@hidden = internal global i64 0
@environ = external global ptr
define i32 @get_limit() {
  %limit = load i32, ptr @limit
  ret i32 %limit
}
define double @second() {
  %value = load double, ptr getelementptr (double, ptr @table, i64 1)
  ret double %value
}
"""
SQUARE = """
define double @square(double %x) {
  %y = fmul double %x, %x
  ret double %y
}
define double @scaled(double %x, ptr %data) {
  %factor = load double, ptr %data
  %y = fmul double %x, %factor
  ret double %y
}
define double @first(i32 %n, ptr %xs) {
  %x = load double, ptr %xs
  ret double %x
}
"""


class Pair(ctypes.Structure):
    _fields_ = (("small", ctypes.c_int8), ("large", ctypes.c_int64))


@pytest.mark.parametrize("opt", [0, 3])
async def test_a_variable_shares_memory_with_the_code(jit, opt):
    module = await jit.compile(COUNTER + GLOBALS, opt=opt)
    count = module.variable("count", ctypes.c_int64)
    count.value = 10
    assert (module["bump"](), count.value) == (11, 11)
    np.ctypeslib.as_array(module.variable("table", ctypes.c_double * 3))[1] = 0.5
    assert module["second"]() == 0.5
    pair = module.variable("pair", Pair)
    assert (pair.small, pair.large) == (1, 2)
    module.variable("unused", ctypes.c_int16).value -= 1
    assert module.variable("other_name", ctypes.c_int16).value == -5


async def test_a_constant_is_a_copy(jit):
    module = await jit.compile(GLOBALS, opt=0)
    limit = module.variable("limit", ctypes.c_int32)
    limit.value += 1
    assert (limit.value, module["get_limit"]()) == (100, 99)


@pytest.mark.parametrize(
    ("name", "ctype", "derive"),
    [
        ("unused", ctypes.c_int16, lambda variable: variable),
        ("limit", ctypes.c_int32, lambda variable: variable),
        ("table", ctypes.c_double * 3, np.ctypeslib.as_array),
        ("table", ctypes.c_double * 1 * 3, lambda rows: rows[1]),
        ("pair", Pair, ctypes.pointer),
        ("text", ctypes.c_char_p, lambda text: setattr(text, "value", b"hello") or text),
    ],
)
async def test_a_variable_and_what_comes_of_it_keep_the_program(jit, name, ctype, derive):
    with await jit.compile(GLOBALS) as module:
        holder = derive(module.variable(name, ctype))
        assert await jit.free_generated_code([module]) == []
    assert await code_bytes(jit) > 0
    del holder
    assert await code_bytes(jit) == 0


async def test_bad_variables(jit):
    module = await jit.compile(GLOBALS)
    for name in ("missing", "hidden", "environ", "second"):
        with pytest.raises(KeyError, match=f"no visible variable '{name}'"):
            module.variable(name, ctypes.c_int8)
    with pytest.raises(ValueError, match="limit has 4 bytes, but c_double needs 8"):
        module.variable("limit", ctypes.c_double)
    for ctype in (int, "i32", np.int32, ctypes.c_int32(), None):
        with pytest.raises(TypeError, match="expected a ctypes type"):
            module.variable("limit", ctype)
    await jit.free_generated_code([module])
    with pytest.raises(jitactors.NotLoadedError):
        module.variable("limit", ctypes.c_int32)


async def test_a_pointer_has_every_native_parameter(jit):
    module = await jit.compile(DOT + ADD, signatures={"dot": "f64(f64[n], f64[n], n: i64)"})
    dot, numbers = module["dot"].to_ctypes(), (ctypes.c_double * 2)(3, 4)
    assert dot.argtypes == (*[ctypes.POINTER(ctypes.c_double)] * 2, ctypes.c_int64)
    assert dot(numbers, numbers, 2) == 25
    assert module["add"].to_ctypes()(2**40, -1) == 2**40 - 1


async def test_narrow_values_through_ctypes(jit):
    source = identity("byte", "i8", "signext") + identity("flag", "i1", "zeroext")
    signatures = {"byte": "u8(u8)", "widen_signext8": "i64(u8)"}
    module = await jit.compile(source + widener("signext", 8), signatures=signatures)
    for name, argument in (("byte", 200), ("widen_signext8", 200), ("flag", True)):
        assert module[name].to_ctypes()(argument) == module[name](argument)


async def test_what_ctypes_would_get_wrong_is_refused(jit):
    module = await jit.compile(
        identity("odd", "i7") + identity("bit", "i1") + widener("signext", 1)
    )
    for name, message in (("odd", "i7"), ("widen_signext1", "i1 signext")):
        with pytest.raises(jitactors.SignatureError, match=f"{name}: .*{message}"):
            module[name].to_ctypes()


async def test_a_pointer_holds_the_code_and_follows_swaps(jit):
    with await jit.compile(constant(1), opt=0) as module:
        pointer = module["f"].to_ctypes()
        await jit.replace(module, constant(2))
    assert await code_bytes(jit) > 0
    assert pointer() == 2
    del pointer
    assert await code_bytes(jit) == 0


async def test_scipy_integrates_generated_code(jit):
    scipy = pytest.importorskip("scipy")
    factor = ctypes.c_double(4)
    with await jit.compile(SQUARE, signatures={"first": "f64(n: i32, f64[n])"}) as module:
        integrands = [
            scipy.LowLevelCallable(module["square"].to_ctypes()),
            scipy.LowLevelCallable(
                module["scaled"].to_ctypes(), ctypes.c_void_p(ctypes.addressof(factor))
            ),
            scipy.LowLevelCallable(module["first"].to_ctypes()),
        ]
    gc.collect()
    assert await code_bytes(jit) > 0
    areas = [scipy.integrate.quad(each, 0, 3)[0] for each in integrands]
    assert areas == pytest.approx([9, 18, 4.5])


async def test_numba_calls_generated_code():
    numba = pytest.importorskip("numba")
    # Not the fixture: numba's caches keep the pointer, and so the code, for good.
    async with jitactors.open_jit(compilers=1) as jit:
        module = await jit.compile(SQUARE + DOT, signatures={"dot": "f64(f64[n], f64[n], n: i64)"})
        square, dot = module["square"].to_ctypes(), module["dot"].to_ctypes()

        @numba.njit
        def both(x):
            return square(x[1]) + dot(x.ctypes, x.ctypes, x.size)

        assert both(np.array([3.0, 4.0])) == 16 + 25
        await jit.replace(module, SQUARE.replace("fmul", "fadd") + DOT)
    assert both(np.array([3.0, 4.0])) == 8 + 25


async def test_a_bare_i1_result_is_a_c_bool(jit):
    source = "define i1 @odd(i8 %x) {\n%bit = trunc i8 %x to i1\nret i1 %bit\n}"
    odd = (await jit.compile(source))["odd"].to_ctypes()
    assert [odd(2), odd(3)] == [False, True]
