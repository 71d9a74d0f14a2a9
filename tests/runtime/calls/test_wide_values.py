"""Tuples, wide integers, structs in memory, complex arrays and optional arrays."""

import collections
import ctypes
import functools
import inspect
import pydoc
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitactors
from jitactors import SignatureError

from ...faults import IS_X86
from ...support import ADD, EMULATED, python


def echo(kind, name="f"):
    """The other parameters use up registers, and show that none was displaced."""
    return f"""
    define {kind} @{name}(i64 %a, {kind} %x, double %b) noinline {{
      %a.ok = icmp eq i64 %a, 1
      %b.ok = fcmp oeq double %b, 2.0
      %ok = and i1 %a.ok, %b.ok
      %r = select i1 %ok, {kind} %x, {kind} zeroinitializer
      ret {kind} %r
    }}"""


def signed(bits):
    return st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


LEAVES = {
    "i1": st.booleans(),
    **{f"i{bits}": signed(bits) for bits in (8, 32, 64)},
    "float": st.floats(width=32, allow_nan=False),
    "double": st.floats(allow_nan=False),
    "ptr": st.integers(0, 2**64 - 1),
}
WIDE = {f"i{bits}": signed(bits) for bits in (65, 128, 300)}


def vectors(leaf, count):
    return f"<{count} x {leaf[0]}>", st.tuples(*[leaf[1]] * count)


def structs(fields, is_packed):
    text = f"{{ {', '.join(kind for kind, _ in fields)} }}"
    return f"<{text}>" if is_packed else text, st.tuples(*[values for _, values in fields])


def arrays(item, count):
    return f"[{count} x {item[0]}]", st.tuples(*[item[1]] * count)


TYPES = st.recursive(
    st.sampled_from([*LEAVES.items(), *WIDE.items()])
    | st.builds(
        vectors, st.sampled_from([*LEAVES.items()]), st.sampled_from([1, 3, 4, 8, 16])
    ).filter(lambda typed: typed[0] != "<1 x i1>"),
    lambda inner: (
        st.builds(structs, st.lists(inner, max_size=5), st.booleans())
        | st.builds(arrays, inner, st.integers(0, 3))
    ),
    max_leaves=6,
)


@settings(max_examples=8 if EMULATED else 60)
@given(TYPES, st.sampled_from([0, 2]), st.data())
def test_any_value_goes_through_a_function_and_a_callback(blocking_jit, typed, opt, data):
    kind, value, seen = typed[0], data.draw(typed[1]), []
    f = blocking_jit.compile(echo(kind), opt=opt)["f"]
    assert f(1, value, 2.0) == f.nogil(1, value, 2.0) == value
    source = f"""declare {kind} @g(i64, {kind}, double)
    define {kind} @f({kind} %x) {{
      %r = call {kind} @g(i64 1, {kind} %x, double 2.0)
      ret {kind} %r
    }}"""
    g = jitactors.callback(f.signature, lambda *args: seen.append(args) or args[1])
    assert blocking_jit.compile(source, opt=opt, imports={"g": g})["f"](value) == value
    assert seen == [(1, value, 2.0)]


def test_a_vector_of_one_bool_compiles_and_is_refused_at_the_call(blocking_jit):
    f = blocking_jit.compile(echo("{ <1 x i1> }"))["f"]
    with pytest.raises(jitactors.SignatureError, match="<1 x i1>"):
        f(1, ((True,),), 2.0)


async def test_a_wide_vector_follows_the_cpu_of_its_function():
    value = tuple(map(float, range(8)))
    for cpu in ("host", "generic" if not IS_X86 else "x86-64"):
        async with jitactors.open_jit(compilers=1, cpu=cpu) as jit:
            f = (await jit.compile(echo("<8 x double>"), guard=True))["f"]
            assert await f.in_thread(1, value, 2.0) == value


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([1, (2.0, 3)], TypeError, "argument 2 must be a tuple (i8, (f64, i128)), not list"),
        ((1,), TypeError, "argument 2 has 1 field, but (i8, (f64, i128)) has 2"),
        ((256, (2.0, 3)), OverflowError, "argument 2, field 1 is 256, which does not fit in i8"),
        ((1, ("2", 3)), TypeError, "argument 2, field 2, field 1 must be a number, not str"),
        ((1, (2.0, 2**128)), OverflowError, "field 2, field 2 is 3402823669"),
        ((1, (2.0, 3.0)), TypeError, "field 2, field 2 must be an integer, not float"),
    ],
)
def test_an_error_names_the_argument_and_the_field(blocking_jit, value, error, message):
    f = blocking_jit.compile(echo("{ i8, { double, i128 } }"))["f"]
    with pytest.raises(error, match=re.escape(message)):
        f(1, value, 2.0)


def test_declared_fields_have_a_sign(blocking_jit):
    signature = "(u8, u128)(i64, (u8, u128), f64)"
    f = blocking_jit.compile(echo("{ i8, i128 }"), signatures={"f": signature})["f"]
    pair = collections.namedtuple("Pair", "a b")(255, 2**128 - 1)
    assert (f.signature, f(1, pair, 2.0)) == (signature, pair)
    with pytest.raises(OverflowError, match="field 2 is -1, which does not fit in u128"):
        f(1, (0, -1), 2.0)
    with pytest.raises(SignatureError, match="ctypes has no type"):
        f.to_ctypes()
    with pytest.raises(SignatureError, match=re.escape("the result is (u8,), not { i8, i128 }")):
        blocking_jit.compile(echo("{ i8, i128 }"), signatures={"f": "(u8,)(i64, (u8, u128), f64)"})


def test_a_buffer_in_a_tuple_is_held_for_the_call_and_no_longer(blocking_jit):
    source = """define i8 @f({ ptr, i64 } %slice) {
      %p = extractvalue { ptr, i64 } %slice, 0
      %n = extractvalue { ptr, i64 } %slice, 1
      %at = getelementptr i8, ptr %p, i64 %n
      %r = load i8, ptr %at
      ret i8 %r
    }"""
    f, data = blocking_jit.compile(source)["f"], bytearray(b"abc")
    assert f((data, 2)) == ord("c")
    with pytest.raises(TypeError):
        f((data, None))
    data.append(0)


def test_a_callback_that_returns_a_bad_field(blocking_jit):
    source = "declare {i8, ptr} @g()  define void @f() { call {i8, ptr} @g()  ret void }"
    imports = {"g": jitactors.callback("(i8, ptr)()", lambda: (1, b"gone"))}
    with pytest.raises(TypeError, match="callback g, field 2 must be None, an address or"):
        blocking_jit.compile(source, imports=imports)["f"]()


class Triple(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int64), ("b", ctypes.c_double), ("c", ctypes.c_int8))


IN_MEMORY = """
%triple = type { i64, double, i8 }
define void @f(ptr sret(%triple) align 8 %out, i64 %n, ptr byval(%triple) align ALIGN %in) {
  %a = load i64, ptr %in
  %sum = add i64 %a, %n
  store i64 %sum, ptr %in
  call void @llvm.memcpy(ptr %out, ptr %in, i64 24, i1 false)
  ret void
}"""


@pytest.mark.parametrize("alignment", ["8", "32"])
def test_structs_in_memory(blocking_jit, alignment):
    f, given = blocking_jit.compile(IN_MEMORY.replace("ALIGN", alignment))["f"], Triple(1, 2.5, 3)
    for call, argument in ((f, given), (f.nogil, memoryview(b"." + bytes(given))[1:])):
        call(result := Triple(), 10, argument)
        assert (result.a, result.b, result.c, given.a) == (11, 2.5, 3, 1)
    for out, argument, message in [
        (bytes(24), given, "argument 1 is read-only"),
        (memoryview(bytearray(25))[1:], given, "argument 1 is not aligned to 8 bytes"),
        (result, bytes(23), "argument 3 has 23 bytes, but the IR's type has 24"),
        (result, None, "argument 3 must be a buffer of 24 bytes"),
        (result, ctypes.pointer(given), "argument 3 must be .* not a pointer"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            f(out, 0, argument)


SECOND = """define double @f(ptr %p, i64 %n) {
  %at = getelementptr double, ptr %p, i64 1
  %r = load double, ptr %at
  ret double %r
}"""


def test_complex_arrays(blocking_jit):
    f = blocking_jit.compile(SECOND, signatures={"f": "f64(c128[n], n: i64)"})["f"]
    values = np.array([1 + 2j, 3j])
    shifted = np.frombuffer(bytes(8) + values.tobytes(), complex, offset=8)
    assert [f(each) for each in (values, values, memoryview(values), shifted)] == [2.0] * 4
    for dtype, name in ((np.complex64, "c64"), (np.float64, "f64")):
        with pytest.raises(TypeError, match=f"has items of type {name}, but c128.n. needs c128"):
            f(np.zeros(2, dtype))
    narrow = blocking_jit.compile(SECOND, signatures={"f": "f64(mut c64[n], n: i64)"})["f"]
    assert narrow(np.zeros(2, np.complex64)) == 0


def test_optional_arrays(blocking_jit):
    source = """define {i1, i1, i64} @f(ptr %a, ptr %b, i64 %n) {
      %x = icmp ne ptr %a, null
      %y = icmp ne ptr %b, null
      %1 = insertvalue {i1, i1, i64} poison, i1 %x, 0
      %2 = insertvalue {i1, i1, i64} %1, i1 %y, 1
      %3 = insertvalue {i1, i1, i64} %2, i64 %n, 2
      ret {i1, i1, i64} %3
    }"""
    signature = "(bool, bool, i64)(f64[n]?, mut f64[n, 2]?, n: i64)"
    f = blocking_jit.compile(source, signatures={"f": signature})["f"]
    a, b = np.zeros(3), np.zeros((3, 2))
    results = [f(a, b), f(a, None), f(None, b), f(None, None)]
    assert results == [(1, 1, 3), (1, 0, 3), (0, 1, 3), (0, 0, 0)]
    assert f.signature == signature
    with pytest.raises(ValueError, match="argument 2 has 3 items on axis 0, but argument 1 has 2"):
        f(a[:2], b)
    with pytest.raises(ValueError, match="needs 2"):
        f(None, np.zeros((3, 3)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("void({i64,f64}[n])", "no arrays of structs such as {i64,f64}; pass the buffer as a ptr"),
        ("void({i64,f64})", "as a tuple: (i64, f64)"),
        ("void((i64, void))", "is not a type"),
        ("void((i64)", "write it as"),
        ("void(i64], i8)", "brackets do not match"),
        ("void(arrow f80[n])", "not an Arrow type"),
        ("void(c64)", "is not a type"),
        ("void(mut arrow f64[n])", "cannot be mut"),
    ],
)
def test_bad_declarations(blocking_jit, text, message):
    with pytest.raises(SignatureError, match=re.escape(message)):
        blocking_jit.compile(ADD, signatures={"add": text})


def test_a_result_is_not_reported_as_an_argument(blocking_jit):
    with pytest.raises(SignatureError, match="it returns half"):
        blocking_jit.compile("define {half, i8} @f() { ret {half, i8} poison }")["f"]()


def test_tools_see_a_name_and_parameters(blocking_jit):
    source = ADD + 'define void @f(ptr %"in", i64 %n, i8, i8 %"not a name", i8 %arg2) { ret void }'
    module = blocking_jit.compile(source, signatures={"f": "void(f64[n], n: i64, i8, i8, i8)"})
    add = module["add"]
    assert str(inspect.signature(module["f"])) == "(in_, arg2, arg3, arg2_, /)"
    wrapper = functools.wraps(add)(lambda *args: add(*args))
    assert (wrapper.__name__, str(inspect.signature(wrapper))) == ("add", "(a, b, /)")
    assert "add(a, b, /)" in pydoc.render_doc(add)
    assert jitactors.Function.__name__ == "Function" and "export" in jitactors.Function.__doc__


def test_the_command_line_takes_and_prints_tuples(tmp_path):
    (path := tmp_path / "echo.ll").write_text(echo("{ i8, double }"))
    assert python("-m", "jitactors", "run", path, "f", "1", "(3, 0.5)", "2").stdout == "(3, 0.5)\n"
