"""The text of signatures, how they are checked against IR, and what Python cannot call."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitactors
import jitactors.blocking
from jitactors import SignatureError
from jitactors._protocol import signature

from ..support import ADD, code_bytes


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("void( )", "void()"),
        (" f64 (\n mut  f64 [ m,n ],n:i64 , cancel)\n", "f64(mut f64[m, n], n: i64, cancel)"),
        ("i1(bool, u7, ptr, f16[03])", "bool(bool, u7, ptr, f16[3])"),
        ("void(u8[n], n: i32, n: u64)", "void(u8[n], n: i32, n: u64)"),
    ],
)
def test_spelling(text, normal):
    assert str(signature.parse(text)) == normal


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "write it as result"),
        ("i64", "write it as result"),
        ("i64(i64", "write it as result"),
        ("(i64) -> i64", "write it as result"),
        ("f64[n](i64)", "'f64[n]' is not a type"),
        ("double(double)", "'double' is not a type; use bool, i8"),
        ("i64(i64,)", "'' is not a type"),
        ("i64(i4097)", "'i4097' is not a type"),
        ("i64(i0)", "'i0' is not a type"),
        ("i64(f16)", "'f16' is not a type"),
        ("i64(mut ptr)", "'mut ptr' is not a type"),
        ("cancel()", "'cancel' is not a type"),
        ("i64(void)", "a parameter cannot be void"),
        ("i64(ptr[n])", "no arrays of ptr"),
        ("i64(i24[n])", "no arrays of i24"),
        ("i64(f64[])", "must be a name or a number, not ''"),
        ("i64(f64[-1])", "must be a name or a number, not '-1'"),
        ("i64(f64[n + 1])", "must be a name or a number"),
        (f"i64(f64[{2**64}])", "must be a name or a number"),
        ("i64(f64[n], m: i64)", "m is not the length of any array"),
        ("i64(f64[n], n: f64)", "the length n must be an integer"),
        ("i64(cancel, cancel)", "more than one cancel"),
    ],
)
def test_a_syntax_error_says_why(text, reason):
    with pytest.raises(SignatureError) as caught:
        signature.parse(text)
    assert repr(text) in str(caught.value)
    assert reason in str(caught.value)


TYPES = st.sampled_from(["void", "bool", "i1", "u1", "i8", "u33", "i65", "f16", "f64", "ptr"])
NOISE = st.lists(TYPES | st.sampled_from([*"()[],: nm07|\n\0²\ud800", "mut ", "cancel"])).map(
    "".join
)
SHAPES = st.lists(st.sampled_from(["n", "m", "n0", "n1", "3"]), min_size=1, max_size=3).map(
    ",".join
)
PARAMETERS = st.one_of(
    TYPES,
    st.builds("{}{}[{}]".format, st.sampled_from(["", "mut "]), TYPES, SHAPES),
    st.sampled_from(["n: i64", "m: u8", "cancel"]),
)
TEXTS = st.builds("{}({})".format, TYPES, st.lists(PARAMETERS, max_size=4).map(",".join) | NOISE)


@settings(max_examples=300)
@given(TEXTS | NOISE | st.text())
def test_any_text_is_refused_or_survives_a_round_trip(text):
    try:
        parsed = signature.parse(text)
    except SignatureError:
        return
    assert signature.parse(str(parsed)) == parsed
    bound = signature.bind(text, signature.native_prototype(parsed))
    assert signature.from_key(bound.key).key == bound.key


async def test_a_signature_that_does_not_fit_fails_the_compile(jit):
    for signatures, error, message in (
        ({"add": "i64(i64)"}, SignatureError, "add: .* it has 1 parameters?, not 2"),
        ({"add": "f64(i64, i64)"}, SignatureError, "the result is f64, not i64"),
        ({"add": "i64(i64, u32)"}, SignatureError, "parameter 2 is u32, not i64"),
        ({"add": "i64(u8[n], n: i64)"}, SignatureError, r"parameter 1 is u8\[n\], not i64"),
        ({"add": "i64(i64, cancel)"}, SignatureError, "parameter 2 is cancel, not i64"),
        ({"add": "i64(i64"}, SignatureError, "bad signature"),
        ({"sub": "i64(i64, i64)"}, SignatureError, "a signature for sub, but no such export"),
        ({"add": None}, TypeError, "must map str to str"),
        ("i64(i64, i64)", TypeError, "must be a mapping"),
    ):
        with pytest.raises(error, match=message):
            await jit.compile(ADD, signatures=signatures)
    assert await code_bytes(jit) == 0


async def test_attributes_that_do_not_change_a_call_are_ignored(jit):
    source = """
    define dso_local noundef range(i8 0, 9) zeroext i8 @"é f"(
        ptr noalias align 8 captures(none) dereferenceable(8) %p, i16 noundef signext %x,
        i1 zeroext %b, float nofpclass(nan inf) %f) nounwind {
      ret i8 3
    }
    @other = alias i8 (ptr, i16, i1, float), ptr @"é f"
    """
    module = await jit.compile(source, signatures={"other": "i8(f64[1], u16, bool, f32)"})
    assert module["é f"].signature == "u8(ptr, i16, bool, f32)"
    assert module["other"].signature == "i8(f64[1], u16, bool, f32)"
    assert module["é f"](bytes(8), -1, True, 0) == 3


def function(name, result, parameters):
    kind = result.removeprefix("fastcc ")
    value = "" if kind == "void" else "zeroinitializer"
    return f"define {result} @{name}({parameters}) {{\n  ret {kind} {value}\n}}\n"


UNCALLABLE = {
    "varargs": ("i32", "i32, ...", "variable arguments"),
    "takes_huge": ("void", "[2 x [600 x i8]]", "passes an aggregate of over 1024 fields"),
    "copies_huge": ("void", "ptr byval([70000 x i8])", "70000 bytes by value"),
    "gives_wide": ("i5000", "", "returns i5000, which is wider than 4096 bits"),
    "takes_half": ("void", "half", "half"),
    "gives_quad": ("fp128", "", "fp128"),
    "nested": ("void", "ptr nest", "nest"),
    "fast": ("fastcc i64", "i64", "the C calling convention"),
    "crowded": ("void", ", ".join(["i8"] * 256), "256 parameters, and the limit is 255"),
}
PAIR = "%pair = type { i64, i64 }\n"


@pytest.fixture(scope="module")
def uncallable():
    functions = [function(name, *parts[:2]) for name, parts in UNCALLABLE.items()]
    with jitactors.blocking.open_jit(compilers=1) as jit:
        return jit.compile("".join([PAIR, ADD, *functions]))


@pytest.mark.parametrize("name", UNCALLABLE)
async def test_what_python_cannot_call_compiles_and_says_why(uncallable, name):
    fn, message = uncallable[name], f"cannot call {name}, which is .*: .*{UNCALLABLE[name][2]}"
    for use in (fn, lambda: fn(1), fn.nogil, fn.to_ctypes):
        with pytest.raises(SignatureError, match=message):
            use()
    with pytest.raises(SignatureError, match=message):
        await fn.in_thread()
    assert uncallable["add"](2, 3) == 5


async def test_a_declaration_cannot_make_it_callable(jit):
    source = PAIR + function("f", "void", "ptr nest")
    with pytest.raises(SignatureError, match="nest"):
        await jit.compile(source, signatures={"f": "void(ptr)"})
