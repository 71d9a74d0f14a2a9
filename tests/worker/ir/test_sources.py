"""IR as people save it, and the errors for what cannot be taken."""

import codecs
import re

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

import jitactors
from jitactors import CompileError, LinkError
from jitactors._platform.host import HOST, SYSTEM

from ...support import ADD, constant, forwarder, x86_only

MACHINE, OS = HOST.names[0], SYSTEM.triple_words[0]
# The answer is 42 only if the i64 and the i128 are placed as this machine's layout says.
OFFSETS = """; café
@text = constant [3 x i8] c";\\0D\\0A"
define i64 @f() {
  %a = ptrtoint ptr getelementptr ({i8, i64}, ptr null, i32 0, i32 1) to i64
  %b = ptrtoint ptr getelementptr ({i8, i128}, ptr null, i32 0, i32 1) to i64
  %sum = add i64 %a, %b
  %answer = add i64 %sum, 18
  ret i64 %answer
}
"""
OLD_LAYOUT = {
    "x86_64": "e-m:e-i64:64-f80:128-n8:16:32:64-S128",
    "aarch64": "e-m:e-i64:64-i128:128-n32:64-S128",
}[MACHINE]


def bitcode(text):
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return module.as_bitcode()


async def refusal(jit, source, kind=CompileError):
    with pytest.raises(kind) as caught:
        await jit.compile(source)
    assert type(caught.value) is kind
    return caught.value


async def test_every_form_of_a_source_gives_the_same_answer(jit, tmp_path):
    built = ir.Module()
    block = ir.Function(built, ir.FunctionType(ir.IntType(64), []), "f").append_basic_block()
    ir.IRBuilder(block).ret(ir.IntType(64)(42))
    (path := tmp_path / "é f.ll").write_bytes(OFFSETS.encode("utf-16"))
    (bitcode_path := tmp_path / "misnamed.ll").write_bytes(bitcode(constant(42)))
    forms = [
        OFFSETS,
        "\ufeff" + OFFSETS,
        OFFSETS.replace("\n", "\r\n"),
        OFFSETS.replace("\n", "\r").encode(),
        OFFSETS.rstrip() + " ; no final newline",
        *(OFFSETS.encode(each) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "latin-1")),
        codecs.BOM_UTF16_BE + OFFSETS.encode("utf-16-be"),
        codecs.BOM_UTF32_BE + OFFSETS.encode("utf-32-be"),
        ('; a " in a comment\n' + OFFSETS).encode("latin-1"),
        bytearray(OFFSETS.encode()),
        memoryview(OFFSETS.encode()),
        OFFSETS.replace("ptr getelementptr ({i8, i64}, ptr", "i64* getelementptr ({i8, i64}, i8*"),
        f'target datalayout = "{OLD_LAYOUT}"\n' + OFFSETS.replace("i8, i128", "i128, i128"),
        f'target datalayout = ""\ntarget triple = "{MACHINE}-pc-{OS}-gnu"\n{OFFSETS}',
        f'; target triple = "wasm32"\nsource_filename = "a;b"\n{OFFSETS}',
        *(bitcode(constant(42)), built, path, bitcode_path, [path], (OFFSETS, ADD)),
    ]
    for source in forms:
        for opt in (0, 2):
            assert (await jit.compile(source, opt=opt))["f"]() == 42, source


async def test_odd_names(jit):
    spellings = {
        "größe": '"größe"',
        "日本": '"\\E6\\97\\A5\\E6\\9C\\AC"',
        "a b, (c)": '"a b, (c)"',
        'say "x"': '"say \\22x\\22"',
        "back\\slash": '"back\\\\slash"',
        "two\nlines": '"two\\0Alines"',
        "semi;colon #0": '"semi;colon #0"',
        "at@sign": '"at@sign"',
        "a-b.c$": "a-b.c$",
        "7": '"7"',
        "raw": '"\\01raw"',
        "\udcff": '"\\FF"',
        "rax": "rax",
        "define": "define",
    }
    for opt in (0, 2):
        source = "".join(constant(n, each) for n, each in enumerate(spellings.values()))
        module = await jit.compile(source, opt=opt)
        assert {name: module[name]() for name in module} == {n: i for i, n in enumerate(spellings)}
    for number, (name, spelling) in enumerate(spellings.items()):
        importer = await jit.compile(forwarder(to=spelling), imports={name: module[name]}, opt=0)
        assert importer["f"]() == number


async def test_constant_expressions_that_llvm_has_retired(jit):
    source = """
@table = constant { [2 x i64] } { [2 x i64] [i64 1, i64 40] }
@note = constant [12 x i8] c" zext (i1 1)"
declare extern_weak void @absent()
define i64 @f(i1 %0) {
  br i1 icmp ne (void ()* @absent, void ()* null), label %2, label %3
2:
  br label %3
3:
  %4 = phi i64 [ 9, %2 ], [ mul nsw (i64 zext (i1 icmp eq (void ()* @absent, void ()* null) to i64), i64 2), %1 ]
  %5 = load i64, i64* getelementptr inbounds ({ [2 x i64] }, { [2 x i64] }* @table, i32 0, inrange i32 0, i32 1)
  %6 = add i64 %4, %5
  ret i64 %6
}
define i64 @g() {
entry: ; and (a comment)
  ret i64 select (i1 icmp eq (i8* bitcast (void ()* @absent to i8*), i8* null), i64 5, i64 6)
}
"""  # noqa: E501
    module = await jit.compile(source)
    assert (module["f"](True), module["g"]()) == (42, 5)
    assert (await refusal(jit, source + "oops")).line == source.count("\n") + 1
    error = await refusal(jit, "@a = global i8 0\n@b = global i64 zext (i8 1 to i64)")
    assert error.line == 2 and "as bitcode" in str(error)


async def test_refusals_name_the_cause(jit):
    foreign = 'target triple = "riscv64-unknown-linux-gnu"\n' + ADD
    for source, cause in [
        ("", "empty"),
        (b" \n; only a comment", "empty"),
        (codecs.BOM_UTF16_LE, "empty"),
        ([], "empty"),
        (ADD + "\0" + constant(1), "line 6, column 1: .*NUL"),
        (ADD.encode("utf-16-le"), "UTF-16"),
        (ADD.encode("utf-16")[:-1], "not valid UTF-16"),
        ('@s = constant [1 x i8] c"é"'.encode("latin-1"), "column 26: .*not UTF-8"),
        (ADD.replace("ret ", "ret\xa0"), "NO-BREAK SPACE"),
        (foreign, "another architecture"),
        (bitcode(foreign), "^the triple is for another architecture"),
        (f'target triple = "{MACHINE}-unknown-freebsd"\n{ADD}', "another system"),
        (f'target datalayout = "E"\n{ADD}', "big-endian"),
        (f'target datalayout = "e-p:32:32"\n{ADD}', "64-bit pointers"),
        (f'target datalayout = "e-m:l"\n{ADD}', "another target's"),
        (bitcode(ADD)[:-40], "truncated"),
        (b"\x7fELF\2\1\1\0", "ELF file"),
        ("kernels/add.ll", r"pathlib.Path\('kernels/add.ll'\)"),
        (b"add.bc", "file name"),
        ("#include <stdio.h>\nint main() {}", "looks like C"),
        ("def f(x):\n    return x", r"looks like Python.*jitactors.kernel\(\)"),
        ("\n    @cache\n    def f(x): return x", "looks like Python"),
        ("lambda x: x + 1", "looks like Python"),
    ]:
        assert re.search(cause, str(await refusal(jit, source))), source


async def test_an_error_points_at_its_line_and_column(jit):
    bad = 'define i64 @f() {\n\t%"é" = add i64 1, %missing\n  ret i64 0\n}\n'
    preamble = f'; one\ntarget triple = "{MACHINE}-{OS}-gnu"\n'
    for source, line in [
        (bad, 2),
        (bad.replace("\n", "\r\n").encode("utf-16"), 2),
        (preamble + bad, 4),
    ]:
        error = await refusal(jit, source)
        assert (error.line, error.column) == (line, 20)
        *_, quote, caret = str(error).split("\n")
        assert quote[caret.index("^") :] == "%missing"
    error = await refusal(jit, f"@a = global [999 x i8] [{'i8 0, ' * 998} oops]")
    assert error.line == 1 and "oops" in str(error) and len(str(error)) < 600
    assert (await refusal(jit, "define void @f() {\n  ret void")).line == 2
    unordered = "define i64 @f() {\n  %a = add i64 %b, 1\n  %b = add i64 1, 1\n  ret i64 %a\n}"
    error = await refusal(jit, unordered)
    assert error.line == 2 and "does not dominate" in str(error)
    error = await refusal(jit, forwarder(to='"é"').replace("declare", ";"))
    assert error.line == 4 and "undefined value" in str(error)


async def test_a_list_is_linked_into_one_module(jit):
    def linked(linkage, value, name="g"):
        return constant(value, name).replace("define", f"define {linkage}")

    def own(name, value):
        return linked("internal", value) + forwarder(name).replace("declare", ";")

    for opt in (0, 2):
        for sources, exports in [
            ([forwarder(plus=1), bitcode(constant(2, "g"))], {"f": 3, "g": 2}),
            ([own("a", 1), own("b", 2), constant(3, "g")], {"a": 1, "b": 2, "g": 3}),
            ([linked("weak", 1), forwarder(), constant(2, "g")], {"f": 2, "g": 2}),
            ([linked("linkonce_odr", 4), linked("linkonce_odr", 4), forwarder()], {"f": 4}),
            ([constant(1, "a"), linked("linkonce_odr", 5), forwarder()], {"a": 1, "f": 5}),
        ]:
            module = await jit.compile(sources, opt=opt)
            assert {name: module[name]() for name in module} == exports


async def test_an_error_in_a_list_names_its_source(jit, tmp_path):
    (path := tmp_path / "bad.ll").write_text("\nnonsense")
    assert str(await refusal(jit, [ADD, path])).startswith(f"{path}: line 2,")
    assert str(await refusal(jit, path)).startswith(f"{path}: line 2,")
    assert str(await refusal(jit, [ADD, "", ADD])).startswith("source 2: the source is empty")
    error = await refusal(jit, [ADD, constant(1), ADD], LinkError)
    assert re.match("source 3: .*'add'.*multiply defined", str(error))
    with pytest.raises(FileNotFoundError):
        await jit.compile([ADD, tmp_path / "absent.ll"])


UNOPTIMISED = """
define internal i64 @inner(i64 %x) #0 {
  %slot = alloca i64
  store i64 %x, ptr %slot
  %y = load i64, ptr %slot
  ret i64 %y
}
define i64 @f(i64 %x) #0 {
  %y = call i64 @inner(i64 %x)
  ret i64 %y
}
attributes #0 = { noinline optnone }
"""


async def test_optnone_does_not_defeat_opt(jit):
    for opt in (0, 2):
        module = await jit.compile(UNOPTIMISED, opt=opt)
        listing = (await jit.inspect(module)).ir
        assert ("alloca" in listing, "@inner" in listing) == (opt == 0, opt == 0)
        assert module["f"](3) == 3


POPCOUNT = """
define i64 @f(i64 %x) ATTRIBUTES {
  %bits = call i64 @llvm.ctpop.i64(i64 %x)
  ret i64 %bits
}
"""


@x86_only
@pytest.mark.parametrize("cpu", ["host", "x86-64", "x86-64-v2"])
async def test_cpu_decides_the_instructions(cpu):
    async with jitactors.open_jit(compilers=1, cpu=cpu) as jit:
        for attributes, expected in [
            ('"target-cpu"="x86-64" "target-features"="+cx8,+sse2"', cpu != "x86-64"),
            ('"target-cpu"="skylake"', cpu != "x86-64"),
            ('"target-features"="+popcnt"', True),
            ('"target-features"="-popcnt"', False),
        ]:
            module = await jit.compile(POPCOUNT.replace("ATTRIBUTES", attributes))
            assert ("popcnt" in (await jit.inspect(module)).assembly) == expected, attributes
            assert module["f"](0b1011) == 3


async def test_a_feature_that_this_cpu_lacks(jit):
    lacking = [name for name, present in llvm.get_host_cpu_features().items() if not present]
    if not lacking:
        pytest.skip("LLVM knows of no feature that this CPU lacks")
    source = POPCOUNT.replace("ATTRIBUTES", f'"target-features"="+{lacking[0]}"')
    assert f"{lacking[0]}, which this machine's CPU lacks" in str(await refusal(jit, source))


async def test_an_error_may_quote_a_name_that_is_not_utf8(jit):
    with pytest.raises(jitactors.CompileError, match=r"line 2.*undefined value"):
        await jit.compile('define void @f() {\ncall void @"\\FF"()\nret void\n}')


async def test_a_carriage_return_ends_lines_only_where_there_are_no_newlines(jit):
    load = "define i8 @f() {\n%c = load i8, ptr @s\nret i8 %c\n}"
    assert (await jit.compile('@s = constant [1 x i8] c"\r"\n' + load))["f"]() == 13
    old_mac = ("; a comment\n@s = constant i8 7\n" + load).replace("\n", "\r")
    assert (await jit.compile(old_mac))["f"]() == 7


async def test_a_reserved_name_and_a_misnamed_library_are_explained(jit):
    with pytest.raises(jitactors.CompileError, match=r"\.Lf cannot be exported"):
        await jit.compile("define void @.Lf() { ret void }")
    with pytest.raises(
        jitactors.LinkError, match=f"'libm': .*{SYSTEM.library_file.format('libm')}"
    ):
        await jit.compile("define void @f() { ret void }", libraries=["libm"])


async def test_an_artifact_is_no_source(jit):
    with pytest.raises(TypeError, match="pass it to load"):
        await jit.compile(await jit.build(ADD))
