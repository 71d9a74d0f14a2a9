"""Valid IR gives the result that a native build gives, and the rest is refused."""

import ctypes
import math

import numpy
import pytest

import jitactors
from jitactors import CompileError, LinkError, SignatureError
from jitactors._worker.glue.helpers import helper

from ..programs import ir_from, needs
from ..support import constant, posix_only, run_script, x86_only
from .routes.test_merging import together


async def results(jit, source, *arguments, **options):
    """What `f` returns at O0 and at O2."""
    return {(await jit.compile(source, opt=opt, **options))["f"](*arguments) for opt in (0, 2)}


# Layouts and debug information


@pytest.mark.parametrize(
    ("preamble", "complaint"),
    [
        ('/* a "licence */ target datalayout = "E-p:32:32"', "big-endian"),
        ('; a\n/* b */ target /* c */ datalayout ; d\n = "e-p:32:32"', "64-bit pointers"),
        ('source_filename = "/*" target datalayout = "\\45"', "big-endian"),
        ('/**/ target triple = "riscv64-unknown-linux-gnu"', "another architecture"),
        ('target datalayout = "no layout"', "malformed"),
        ('target datalayout = "e-i64:63"', "malformed"),
    ],
)
def test_a_foreign_or_malformed_target_is_refused(blocking_jit, preamble, complaint):
    with pytest.raises(CompileError, match=complaint):
        blocking_jit.compile(f"{preamble}\n{constant(1)}")
    assert blocking_jit.compile(f"/* {preamble.replace('*/', '')} */{constant(1)}")["f"]() == 1


OLD_LAYOUT = 'target datalayout = "e-m:e-i64:64-f80:128-n8:16:32:64-S128"\n'


@x86_only
@pytest.mark.parametrize(
    ("types", "struct"),
    [
        ("%s = type { i64, i128, i64 }", "%s"),
        ("%w = type { [1 x i128] }\n%s = type { i64, %w, i64 }", "%s"),
        ("", "{ i64, i128, i64 }"),
        ("%w = type { i128 }", "{ i64, %w, i64 }"),
    ],
)
def test_an_old_layout_never_moves_a_field(blocking_jit, types, struct):
    source = f"""{OLD_LAYOUT}{types}
    define i64 @f(ptr %p) {{
      %at = getelementptr {struct}, ptr %p, i64 0, i32 2
      %value = load i64, ptr %at
      ret i64 %value
    }}"""
    with pytest.raises(CompileError, match="aligns i128 to 8"):
        blocking_jit.compile(source)
    padded = source.replace("{ i64, ", "{ [2 x i64], ").replace(", i64 }", ", [2 x i64] }")
    assert blocking_jit.compile(padded)["f"](numpy.arange(6)) == 4


@x86_only
def test_an_old_layout_does_not_matter_to_a_pair_in_registers(blocking_jit):
    source = f"""{OLD_LAYOUT}define i1 @f(i64 %x) {{
      %wide = sext i64 %x to i128
      %pair = call {{ i128, i1 }} @llvm.uadd.with.overflow.i128(i128 %wide, i128 1)
      %carry = extractvalue {{ i128, i1 }} %pair, 1
      ret i1 %carry
    }}"""
    assert list(map(blocking_jit.compile(source)["f"], (-1, 1))) == [True, False]


DEBUGGED = """
@calls = internal global i64 0
define internal i64 @twice(i64 %n) !dbg !4 {
  %old = atomicrmw add ptr @calls, i64 1 monotonic
  %r = add i64 %n, %old, !dbg !6
  ret i64 %r
}
define i64 @f(i64 %n) !dbg !3 {
  %r = call i64 @twice(i64 %n), !dbg !5
  ret i64 %r
}
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: FullDebug)
!1 = !DIFile(filename: "a.c", directory: "/")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "f", file: !1, type: !7, spFlags: DISPFlagDefinition, unit: !0)
!4 = distinct !DISubprogram(name: "g", file: !1, type: !7, spFlags: DISPFlagDefinition, unit: !0)
!5 = !DILocation(line: 1, scope: !3)
!6 = !DILocation(line: 2, scope: !4)
!7 = !DISubroutineType(types: !{})
"""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (", !dbg !5", ""),
        ("scope: !4", "scope: !3"),
        ("!dbg !4", "!dbg !3"),
        ("!llvm.dbg.cu = !{!0}", ""),
        ("!llvm.dbg.cu = !{!0}", "!llvm.dbg.cu = !{!1}"),
        (", unit: !0", ""),
        ("type: !7", "type: !1"),
        ("i64 0\n", "i64 0, !dbg !1\n"),
        ('Version", i32 3', 'Version", i32 1'),
    ],
)
def test_invalid_debug_information_is_dropped(blocking_jit, right, wrong):
    source = DEBUGGED.replace(right, wrong)
    for each in (source, [source, constant(1, "other")]):
        module = blocking_jit.compile(each, opt=0)
        assert module["f"](5) == 5
        blocking_jit.reoptimize(module, 2)
        assert module["f"](5) == 6


# Code generation


@x86_only
@posix_only
async def test_a_naked_function_is_never_inlined(jit):
    source = """define internal i64 @minus(i64 %a, i64 %b) naked noinline optnone {
      call void asm sideeffect "movq %rdi, %rax; subq %rsi, %rax; ret", ""()
      unreachable
    }
    define i64 @f(i64 %x) noinline optnone {
      %less = call i64 @minus(i64 %x, i64 3)
      %r = mul i64 %less, 7
      ret i64 %r
    }"""
    assert await results(jit, source, 9) == {42}


async def test_constants_and_variables_share_a_section(jit):
    sources = [
        '@a = constant i64 3, section "set"\n@b = constant ptr null, section "set"',
        '@c = global i64 0, section "set"',
        """@__start_set = external global i64
        @__stop_set = external global i64
        @c = external global i64
        define i64 @f() {
          store volatile i64 5, ptr @c
          %start = ptrtoint ptr @__start_set to i64
          %stop = ptrtoint ptr @__stop_set to i64
          %size = sub i64 %stop, %start
          ret i64 %size
        }""",
    ]
    assert await results(jit, sources) == {24}


@x86_only
@pytest.mark.parametrize("convention", ["preserve_nonecc", "x86_regcallcc", "ghccc", "tailcc"])
def test_a_stub_keeps_every_argument_register(blocking_jit, convention):
    count = 10 if convention == "ghccc" else 12
    parameters = ", ".join(f"i64 %a{n}" for n in range(count))
    stores = "".join(
        f"store i64 %a{n}, ptr getelementptr (i64, ptr @seen, i64 {n})\n" for n in range(count)
    )
    seen = (ctypes.c_int64 * count)()
    owner = blocking_jit.compile(
        f"""@seen = external global [{count} x i64]
        define {convention} void @keep({parameters}) {{ {stores} ret void }}""",
        imports={"seen": seen},
    )
    arguments = ", ".join(f"i64 {100 + n}" for n in range(count))
    user = f"""declare {convention} void @keep({parameters})
    define void @f() {{ call {convention} void @keep({arguments})  ret void }}"""
    blocking_jit.compile(user, imports={"keep": owner["keep"]})["f"]()
    assert list(seen) == list(range(100, 100 + count))


@posix_only
async def test_an_import_wins_over_the_chain_that_llvm_defines(jit):
    source = """@llvm_gc_root_chain = external global ptr
    declare ptr @first_root()
    define ptr @f(ptr %object) gc "shadow-stack" {
      %root = alloca ptr
      call void @llvm.gcroot(ptr %root, ptr null)
      store ptr %object, ptr %root
      %found = call ptr @first_root()
      ret ptr %found
    }"""
    chain = ctypes.c_size_t()
    first_root = jitactors.callback(
        "ptr()", lambda: ctypes.c_size_t.from_address(chain.value + 16).value
    )
    imports = {"first_root": first_root, "llvm_gc_root_chain": chain}
    assert await results(jit, source, 1234, imports=imports) == {1234}
    assert chain.value == 0


@x86_only
async def test_the_cpu_levels_that_newer_clangs_read(jit):
    source = """@__cpu_features2 = external dso_local global [3 x i32]
    define i32 @f() {
      %word = load i32, ptr getelementptr (i32, ptr @__cpu_features2, i64 2)
      %level2 = and i32 %word, 1
      ret i32 %level2
    }"""
    assert await results(jit, source) == {1}


async def test_a_function_that_an_attribute_names_is_found_in_a_burst(jit):
    source = """define void @"on trap"() { ret void }
    define i64 @f() { call void @llvm.debugtrap() "trap-func-name"="on trap"  ret i64 NUMBER }"""
    modules = await together(jit, [source.replace("NUMBER", str(n)) for n in range(6)])
    assert [each["f"]() for each in modules] == list(range(6))


@pytest.mark.parametrize("kind", ["%T", "{ i8, %T }", "<{ [3 x %T] }>"])
def test_zeros_in_a_struct_take_no_room(blocking_jit, kind):
    source = f"""%T = type {{ [5000000 x i8] }}
    @g = internal global {kind} zeroinitializer
    define i8 @f(i64 %i) {{
      %at = getelementptr i8, ptr @g, i64 %i
      %value = load i8, ptr %at
      ret i8 %value
    }}"""
    for opt in (0, 2):
        artifact = blocking_jit.build(source, opt=opt)
        assert len(artifact.to_bytes()) < 20_000
        assert blocking_jit.load(artifact)["f"](4_999_999) == 0


def test_many_strings_and_many_sources(blocking_jit):
    strings = ", ".join(f'[2 x i8] c"{n % 100:02}"' for n in range(10_000))
    sources = [constant(n, f"f{n}") for n in range(300)]
    sources.append(f"@t = constant [10000 x [2 x i8]] [{strings}]")
    module = blocking_jit.compile(sources, opt=0)
    assert [module[f"f{n}"]() for n in range(300)] == list(range(300))
    assert module.variable("t", ctypes.c_char * 20_000)[-4:] == b"9899"


def test_the_half_helpers_agree_with_numpy(blocking_jit):
    """They stand in for an old libgcc's, so this gives them other names and calls them."""

    def convert(name, kinds, values, dtype):
        source = helper(name, {}).replace(name, "convert")
        source += f"""define void @f(ptr %from, ptr %to, i64 %n) {{
        entry:
          br label %loop
        loop:
          %i = phi i64 [0, %entry], [%next, %loop]
          %in = getelementptr {kinds[0]}, ptr %from, i64 %i
          %out = getelementptr {kinds[1]}, ptr %to, i64 %i
          %x = load {kinds[0]}, ptr %in
          %y = call {kinds[1]} @convert({kinds[0]} %x) noinline
          store {kinds[1]} %y, ptr %out
          %next = add i64 %i, 1
          %more = icmp ult i64 %next, %n
          br i1 %more, label %loop, label %done
        done:
          ret void
        }}"""
        actual = numpy.empty(len(values), dtype)
        blocking_jit.compile(source, opt=1)["f"](values, actual, len(values))
        expected = values.astype(dtype)
        numpy.testing.assert_array_equal(actual, expected)
        numpy.testing.assert_array_equal(numpy.signbit(actual), numpy.signbit(expected))

    halves = numpy.arange(1 << 16, dtype="u2").view("f2")
    with numpy.errstate(all="ignore"):
        for letter, kind, dtype in [("s", "float", "f4"), ("d", "double", "f8")]:
            convert(f"__extendhf{letter}f2", ("half", kind), halves, dtype)
            exact = halves.astype(dtype)
            ties = numpy.append((exact[1:] + exact[:-1]) / 2, numpy.array([65520, 1e30], dtype))
            near = [numpy.nextafter(ties, numpy.array(e, dtype)) for e in (-math.inf, math.inf)]
            values = numpy.concatenate([exact, ties, *near])
            convert(f"__trunc{letter}fhf2", (kind, "half"), values, "f2")


# Imports and lists


def test_an_imported_constant_is_the_whole_object(blocking_jit):
    owner = blocking_jit.compile("""@t = constant [3 x i32] [i32 5, i32 6, i32 7]
    define ptr @address() { ret ptr @t }""")
    source = """@t = external constant [3 x i32]
    define ptr @address() { ret ptr @t }
    define i32 @last() { %r = load i32, ptr getelementptr (i32, ptr @t, i64 2)  ret i32 %r }"""
    user = blocking_jit.compile(source, imports={"t": owner.variable("t", ctypes.c_int32)})
    assert user["address"]() == owner["address"]()
    del owner
    blocking_jit.wait_idle()
    assert user["last"]() == 7


@pytest.mark.parametrize("linkage", ["weak", "weak_odr", "linkonce", "linkonce_odr"])
def test_an_import_supplies_a_weak_variable(blocking_jit, linkage):
    source = f"""@n = {linkage} global i64 1
    @pointer = global ptr @n
    define i64 @f() {{
      %at = load ptr, ptr @pointer
      %old = atomicrmw add ptr %at, i64 1 monotonic
      %new = load i64, ptr @n
      ret i64 %new
    }}"""
    cell = ctypes.c_int64(40)
    module = blocking_jit.compile(source, opt=0, imports={"n": cell})
    assert module["f"]() == 41
    blocking_jit.reoptimize(module, 2)
    assert module["f"]() == cell.value == module.variable("n", ctypes.c_int64).value == 42
    assert blocking_jit.compile(source)["f"]() == 2


def calling(result, arguments, declared=None):
    parameters = declared or ", ".join(each.split()[0] for each in arguments)
    return f"""declare {result} @h({parameters})
    define {result} @f() {{
      %r = call {result} ({parameters}) @h({", ".join(arguments)})
      ret {result} %r
    }}"""


@pytest.mark.parametrize(
    ("caller", "callee"),
    [
        (calling("i64", ["i64 1"]), "i64 @h(double %x)"),
        (calling("double", ["i64 1"]), "i64 @h(i64 %x)"),
        (calling("i64", ["float 1.0"]), "i64 @h(double %x)"),
        (calling("i64", ["i32 1", "ptr null"]), "i64 @h(i32 %x, double %y)"),
        (calling("double", [], "..."), "i64 @h()"),
        (calling("i64", ["i64 1"]), "weak i64 @h(double %x)"),
    ],
)
def test_listed_sources_that_cannot_work_together(blocking_jit, caller, callee):
    sources = [caller, f"define {callee} {{ ret i64 0 }}"]
    for each in (sources, sources[::-1]):
        with pytest.raises(SignatureError, match="calls h as"):
            blocking_jit.compile(each)


@needs("clang")
@pytest.mark.parametrize(
    ("caller", "callee"),
    [
        ("int h(); int f(void) { return h(40, 2.0); }", "int h(int a, double b) { return a + b; }"),
        ("int f(void) { return h(42L); }", "long h(long a) { return a; }"),
        ("int h(int, int); int f(void) { return h(42, 0); }", "int h(int a) { return a; }"),
        ("int n; int f() { h(); return n; }", "extern int n; double h() { return n = 42; }"),
    ],
)
async def test_loose_prototypes_link(jit, caller, callee):
    assert await results(jit, [ir_from(caller), ir_from(callee)]) == {42}


def test_a_link_error_lists_its_symbols(blocking_jit):
    missing = """@z = external global i8
    declare void @"a, b"(ptr)
    define void @f() { call void @"a, b"(ptr @z)  ret void }"""
    for source, options, symbols in [
        (missing, {}, ("a, b", "z")),
        (missing, {"imports": {"z": ctypes.c_char()}}, ("a, b",)),
        ([constant(1), constant(2)], {}, ("f",)),
        (["@t = thread_local global i8 0", "@t = external global i8"], {}, ("t",)),
        (constant(1), {"libraries": ["no-such-library"]}, ()),
    ]:
        with pytest.raises(LinkError) as caught:
            blocking_jit.compile(source, **options)
        assert caught.value.symbols == symbols


# Arguments

FIRST = "define double @f(ptr %x) { %first = load double, ptr %x  ret double %first }"


def test_contiguity_is_checked_whatever_the_exporter_does(blocking_jit):
    tensor = pytest.importorskip("pyarrow").Tensor.from_numpy
    square = numpy.arange(1.0, 17).reshape(4, 4)
    for signature, good, bad in [
        ("f64(ptr)", square.T, square[:, ::2]),
        ("f64(f64[4])", square[0], square[:, 0]),
        ("f64(f64[4, 4])", square, square.T),
        ("f64(f64[1, 4])", square[::4], square.T[:1]),
    ]:
        f = blocking_jit.compile(FIRST, signatures={"f": signature})["f"]
        assert f(tensor(good)) == 1
        with pytest.raises(ValueError, match="contiguous"):
            f(tensor(bad))


@pytest.mark.parametrize("kind", ["float", "double"])
def test_a_complex_number_is_no_float(blocking_jit, kind):
    identity = blocking_jit.compile(f"define {kind} @f({kind} %x) {{ ret {kind} %x }}")["f"]
    source = f"declare {kind} @g()\ndefine {kind} @f() {{ %r = call {kind} @g()  ret {kind} %r }}"
    values = [1j, numpy.complex64(1), numpy.complex128(1j), numpy.clongdouble(1), numpy.array(1j)]
    given = jitactors.callback("f32()" if kind == "float" else "f64()", values.copy().pop)
    from_callback = blocking_jit.compile(source, imports={"g": given})["f"]
    for value in values:
        with pytest.raises(TypeError, match="must be a number"):
            identity(value)
        with pytest.raises(TypeError, match="must be a number"):
            from_callback()
    assert identity(numpy.float16(1.5)) == identity(numpy.array(1.5)) == 1.5


def test_a_callback_is_refused_in_a_subinterpreter():
    pytest.importorskip("_xxsubinterpreters")
    inner = """if True:
        import jitactors
        try:
            jitactors.callback("i64()", int)
        except jitactors.JitError as error:
            print(error, flush=True)"""
    script = f"""
    import _xxsubinterpreters as interpreters
    interpreter = interpreters.create(isolated=False)
    interpreters.run_string(interpreter, {"import sys; sys.path.insert(0, '')"!r})
    interpreters.run_string(interpreter, {inner!r})
    interpreters.destroy(interpreter)"""
    assert "only in the main interpreter" in run_script(script)
