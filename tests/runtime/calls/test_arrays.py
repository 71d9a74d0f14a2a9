"""Declared arrays: what a thunk accepts, what it passes on, and what it says when it refuses."""

import array
import ctypes
import mmap
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitactors
import jitactors.blocking
from jitactors._runtime.calls import arguments

from ...support import run_script
from .test_calls import verdict

ELEMENTS = {
    **{f"{sign}{bits}": f"{sign}{bits // 8}" for sign in "iu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"f{bits // 8}" for bits in (16, 32, 64)},
    "bool": "?",
}
SIGNATURES = {
    **{name: f"ptr({name}[n])" for name in ELEMENTS},
    "writable": "ptr(mut u8[n])",
    "matrix": "ptr(mut f64[m, n])",
    "square": "ptr(f64[n, n])",
    "fixed": "ptr(f64[3])",
    "rows": "ptr(f64[n, 2])",
    "dot": "f64(f64[n], f64[n], n: i64)",
    "lengths": "i64(n: i32, f64[m, n], u8[k], f64[m], m: i64, k: u8)",
    "short": "i8(u8[n], n: i8)",
    "fill": "void(mut u8[n], n: i64, u8)",
    "visit": "void(mut u8[n])",
}
IR = """
define double @dot(ptr %x, ptr %y, i64 %n) {
entry:
  br label %test
test:
  %i = phi i64 [0, %entry], [%next, %body]
  %sum = phi double [0.0, %entry], [%more, %body]
  %done = icmp eq i64 %i, %n
  br i1 %done, label %end, label %body
body:
  %xp = getelementptr double, ptr %x, i64 %i
  %yp = getelementptr double, ptr %y, i64 %i
  %a = load double, ptr %xp
  %b = load double, ptr %yp
  %product = fmul double %a, %b
  %more = fadd double %sum, %product
  %next = add i64 %i, 1
  br label %test
end:
  ret double %sum
}
define i64 @lengths(i32 %n, ptr %a, ptr %b, ptr %c, i64 %m, i8 %k) {
  %n.wide = zext i32 %n to i64
  %k.wide = zext i8 %k to i64
  %m.part = mul i64 %m, 1000000
  %n.part = mul i64 %n.wide, 1000
  %two = add i64 %m.part, %n.part
  %three = add i64 %two, %k.wide
  ret i64 %three
}
define i8 @short(ptr %data, i8 %n) {
  ret i8 %n
}
define void @fill(ptr %data, i64 %n, i8 %byte) {
  call void @llvm.memset.p0.i64(ptr %data, i8 %byte, i64 %n, i1 false)
  ret void
}
declare void @meanwhile()
define void @visit(ptr %data) {
  call void @meanwhile()
  ret void
}
""" + "".join(
    f"define ptr @{name}(ptr %data) {{\n  ret ptr %data\n}}\n"
    for name, signature in SIGNATURES.items()
    if signature.startswith("ptr")
)


@pytest.fixture(scope="module")
def errands():
    """`visit` runs the last of these."""
    return []


@pytest.fixture(scope="module")
def module(errands):
    imports = {"meanwhile": jitactors.callback("void()", lambda: errands.pop()())}
    with jitactors.blocking.open_jit(compilers=1) as jit:
        module = jit.compile(IR, signatures=SIGNATURES, imports=imports)
    module["f64"](np.zeros(1))  # from now on, thunks read NumPy's fields directly
    return module


class Subclass(np.ndarray):
    """Thunks know only the exact type, so this goes through the buffer protocol."""


@pytest.fixture(params=[np.ndarray, Subclass])
def route(request):
    return lambda data: data.view(request.param) if isinstance(data, np.ndarray) else data


def misaligned(count, dtype="f8"):
    return np.zeros(count * np.dtype(dtype).itemsize + 1, "u1")[1:].view(dtype)


def frozen(data):
    data.flags.writeable = False
    return data


@pytest.mark.parametrize("name", ELEMENTS)
def test_each_element_type_takes_its_own_dtypes_only(module, route, name):
    odd = ["c", "S1", "U1", "V8", "O", "M8[s]", "m8[s]", "f4,f4", [("x", "f8")]]
    for dtype in map(
        np.dtype, [*"?bBhHiIlLqQefdFD", *"g" * (np.longdouble().itemsize > 8), "<f8", *odd]
    ):
        data = route(np.zeros(3, dtype))
        if dtype == ELEMENTS[name]:
            assert module[name](data) == data.ctypes.data
        else:
            with pytest.raises(TypeError, match=rf"{name}\(\): argument 1 .* {name}"):
                module[name](data)


def test_matching_lengths(module, route):
    x, y = route(np.arange(100.0)), route(np.arange(100.0, 200))
    assert module["dot"](x, y) == module["dot"].nogil(x, y) == x @ y
    assert module["dot"](x[3:5], array.array("d", [1, 10])) == 43
    assert module["dot"](x[:0], array.array("d")) == 0


def test_several_lengths_in_any_place(module, route):
    assert module["lengths"](route(np.zeros((2, 3))), bytes(255), np.zeros(2)) == 2_003_255
    assert module["lengths"](route(np.zeros((0, 7))), b"", np.zeros(0)) == 7_000
    assert module["short"](bytes(127)) == 127


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("fixed", np.zeros(3)),
        ("rows", np.zeros((5, 2))),
        ("square", np.zeros((4, 4))),
        ("matrix", np.zeros((4, 4))[1:3]),
        ("matrix", np.zeros((4, 1), order="F")),
        ("f64", np.zeros(8)[2::8]),
        ("f64", frozen(np.zeros(2))),
        ("f64", misaligned(0)),
        ("u8", misaligned(3, "u1")),
    ],
)
def test_suitable_arrays_are_not_copied(module, route, name, data):
    assert module[name](route(data)) == data.ctypes.data


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        ("f64", [np.zeros(2, "f4")], TypeError, r"1 has items of type f32, but f64\[n\] needs f64"),
        ("i8", [b"ab"], TypeError, "1 has items of type u8"),
        ("f64", [np.zeros(2, ">f8")], TypeError, "1 has big-endian items"),
        ("f64", [(ctypes.c_double.__ctype_be__ * 2)()], TypeError, "1 has big-endian items"),
        ("f64", [np.zeros(2, "M8[s]")], TypeError, "1 must be a buffer of f64, not of datetime64"),
        ("f64", [[1.0]], TypeError, "1 must be a buffer of f64, not list"),
        ("f64", [None], TypeError, "1 must be a buffer of f64, not NoneType"),
        ("f64", [4096], TypeError, "1 must be a buffer of f64, not int"),
        ("f64", [ctypes.pointer(ctypes.c_double())], TypeError, "1 has items of type '&<d'"),
        ("f64", [np.array(1.0)], TypeError, "1 has 0 dimensions"),
        ("f64", [np.zeros((2, 2))], TypeError, r"1 has 2 dimensions, but f64\[n\] needs 1"),
        ("matrix", [np.zeros(2)], TypeError, "1 has 1 dimension, but"),
        ("f64", [np.zeros(4)[::2]], ValueError, r"1 is not C-contiguous: .* \(16,\)"),
        ("f64", [np.zeros(4)[::-1]], ValueError, "1 is not C-contiguous"),
        ("f64", [np.broadcast_to(1.0, 4)], ValueError, "1 is not C-contiguous"),
        ("u8", [memoryview(b"abcd")[::2]], ValueError, "1 is not C-contiguous"),
        ("matrix", [np.zeros((2, 3), order="F")], ValueError, "1 is not C-contiguous"),
        ("f64", [misaligned(2)], ValueError, "1 is not aligned to 8 bytes"),
        ("i16", [memoryview(bytes(5))[1:].cast("h")], ValueError, "1 is not aligned to 2 bytes"),
        ("writable", [b"ab"], TypeError, r"1 is read-only, but mut u8\[n\] needs a writable"),
        ("matrix", [frozen(np.zeros((2, 2)))], TypeError, "1 is read-only"),
        ("fixed", [np.zeros(1)], ValueError, r"1 has 1 item, but f64\[3\] needs 3"),
        ("rows", [np.zeros((2, 3))], ValueError, "1 has 3 items on axis 1, but"),
        ("square", [np.zeros((2, 3))], ValueError, "1 has 3 items on axis 1, but .* 2 for n"),
        ("dot", [np.zeros(10), np.zeros(9)], ValueError, "2 has 9 items, but argument 1 has 10"),
        ("lengths", [np.zeros((2, 3)), b"", np.zeros(3)], ValueError, "3 has 3 items, .* 2 for m"),
        ("short", [bytes(128)], OverflowError, "1 is 128, which does not fit in i8"),
        ("lengths", [np.zeros((0, 2**31)), b"", np.zeros(0)], OverflowError, "1 is 2147483648"),
        ("fill", [bytearray(1), 256], OverflowError, "2 is 256"),
    ],
)
def test_a_refusal_says_which_argument_and_how(module, route, name, args, error, message):
    with pytest.raises(error, match=rf"^{name}\(\): .*argument {message}"):
        module[name](*map(route, args))


def test_a_length_is_not_an_argument(module):
    with pytest.raises(TypeError, match="takes 2 arguments but got 3"):
        module["dot"](np.zeros(1), np.zeros(1), 1)


@pytest.mark.parametrize(
    "make",
    [
        bytearray,
        lambda size: array.array("B", bytes(size)),
        lambda size: memoryview(bytearray(size + 2))[1:-1],
        lambda size: mmap.mmap(-1, size),
        lambda size: (ctypes.c_uint8 * size)(),
        ctypes.create_string_buffer,
    ],
)
def test_any_buffer_can_be_written(module, make):
    data = make(5)
    module["fill"](data, 7)
    assert bytes(data) == b"\7" * 5


def test_typed_buffers_from_the_standard_library(module):
    numbers = array.array("d", [1, 2, 3])
    assert module["dot"]((ctypes.c_double * 3)(1, 2, 3), memoryview(numbers).toreadonly()) == 14
    grid = (ctypes.c_double * 2 * 3)()
    assert module["rows"](grid) == ctypes.addressof(grid)
    assert module["rows"](memoryview(grid).cast("B").cast("d", (3, 2))) == ctypes.addressof(grid)
    for numbers in [array.array(e, [1]) for e in "lq" if array.array(e).itemsize == 8]:
        assert module["i64"](numbers) == numbers.buffer_info()[0]


def test_a_buffer_that_has_gone(module):
    with mmap.mmap(-1, 8) as mapped, memoryview(b"ab") as view:
        pass
    for data in (mapped, view):
        with pytest.raises(ValueError, match=r"argument 1: .*(closed|released)"):
            module["u8"](data)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="classes cannot export buffers")
def test_a_buffer_written_in_python_is_released(module):
    events = []

    class Exporter:
        def __buffer__(self, flags):
            events.append("get")
            return memoryview(bytearray(3))

        def __release_buffer__(self, view):
            events.append("release")

    assert module["short"](Exporter()) == 3
    assert events == ["get", "release"]
    with pytest.raises(OverflowError):
        module["fill"](Exporter(), -1)
    assert events.count("get") == events.count("release")


def test_a_buffer_is_pinned_during_the_call(module, errands):
    data, mapped, numbers = bytearray(4), mmap.mmap(-1, 4), np.zeros(4, "u1")
    for pinned, change, error in (
        (data, data.clear, BufferError),
        (mapped, mapped.close, BufferError),
        (numbers, lambda: numbers.resize(1000), ValueError),
    ):
        errands.append(change)
        with pytest.raises(error):
            module["visit"](pinned)
    data.clear()
    mapped.close()


def test_no_path_leaks_a_reference_or_an_export(module, route):
    good, other, data = route(np.zeros(3)), route(np.zeros(4)), array.array("d", [1, 2, 3])
    values = [good, other, data, route(np.zeros(3, "f4")), route(misaligned(3)), bytearray(3)]
    closed = module["dot"]
    closed.close()

    def exercise():
        for x in values:
            for y in values:
                verdict(module["dot"], x, y)
                verdict(module["dot"].nogil, x, y)
        with pytest.raises(jitactors.ClosedError):
            closed(good, data)

    before = list(map(sys.getrefcount, values))
    exercise()
    assert list(map(sys.getrefcount, values)) == before
    data.append(0)  # BufferError, if an export leaked
    values[-1].append(0)


@st.composite
def arrays(draw):
    dtype = draw(st.sampled_from(["f8", "f8", "f8", "u1", "u1", ">f8", "i8", "?", "c", "M8[s]"]))
    shape = draw(st.lists(st.integers(0, 3), min_size=1, max_size=2))
    make = draw(st.sampled_from([np.zeros, np.zeros, misaligned]))
    data = make(int(np.prod(shape)), dtype).reshape(shape)
    changes = [np.asarray, np.transpose, np.flip, frozen, lambda each: each[::2]]
    return draw(st.sampled_from(changes))(data)


@settings(max_examples=300)
@given(x=arrays(), y=arrays())
def test_both_routes_and_the_explanation_agree(module, x, y):
    calls = [(name, (x,)) for name in ("u8", "writable", "matrix", "square", "fixed", "rows")]
    for name, args in [*calls, ("dot", (x, y))]:
        function = module[name]
        explained = verdict(arguments.check_call, name, function._export.signature, args)
        assert verdict(function, *args) == explained
        assert verdict(function, *(each.view(Subclass) for each in args)) == explained


def test_numpy_is_never_imported_and_its_first_array_works():
    script = f"""
    import array, sys, jitactors.blocking
    with jitactors.blocking.open_jit(compilers=1) as jit:
        source = {IR.partition("define i64 @lengths")[0]!r}
        dot = jit.compile(source, signatures={{"dot": {SIGNATURES["dot"]!r}}})["dot"]
    numbers = array.array("d", [1, 2])
    try:
        dot(numbers, b"")
    except TypeError:
        print(dot(numbers, numbers), "numpy" in sys.modules)
    import numpy
    print([dot(numbers, numpy.arange(2.0) + n) for n in range(2)])
    """
    assert run_script(script) == "5.0 False\n[2.0, 5.0]\n"
