"""Awkward names, strings and comments never change a result. LLVM's parser is the reference."""

import ctypes
import math
import re
from typing import NamedTuple

import llvmlite.binding as llvm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitactors
from jitactors._protocol.orders import CompileUnit
from jitactors._worker.ir import intake, lexer
from jitactors._worker.llvm.binding import Context
from jitactors._worker.passes.source import Source
from jitactors._worker.routes import merged

from ... import large
from ...support import EMULATED
from ..routes.test_merging import together

FRAGMENTS = [
    *'"\\;@%#!$,=:()[]{}<>*/ \t\n.-0c',
    *("/*", "*/", "\\22", "\\5C", "\n}\n", "\n\n", "é", "\u2028", "\x85", "\x0c", "#0", "!0", "@f"),
    *("define ", "declare ", " = type ", "target triple = ", 'target datalayout = "E"'),
    *("musttail", " musttail call ", "blockaddress", "blockaddress(", "thread_local", "comdat"),
    *(" asm ", " align 3", " section ", " personality ", " prefix ", " optnone ", "alias"),
    *("i128", "i9999", "zext (", "inrange", "ptrtoint", "zeroinitializer", "!DICompileUnit("),
    *("target-features", "+sse9", "Debug Info Version", "m0.", ".text", "log", "memcpy"),
]
texts = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=4).map("".join)
# A byte that is not UTF-8 stands as a surrogate, as in a file name.
names = texts | texts.map(lambda text: text + "\udcff")

# A word in capitals is a name or a string, and a tilde is a place for a comment.
FUNCTIONS = """~source_filename ~= ~FILE~
define ~internal ~i64 @HELPER~(i64 %LOCAL) ~noinline KEY=VALUE ~{~
  br label %LABEL~
LABEL:~
  %r = mul i64 %LOCAL, ~NUMBER
  ret i64 %r~
}~
define private i64 @PRIVATE(i64 %x) #0 { %r = call i64 @HELPER(i64 %x) KEY ~ ret i64 %r }
define i64 @EXPORT(i64 ~VALUE %x) {~
  %r = call i64 @PRIVATE(~i64 %x)
  ret i64 %r
}
attributes #0 = {~ noinline ~KEY ~= ~VALUE ~}~
"""
DATA = """%TYPE = ~type { i8, i64 }
$GROUP = comdat any~
@STRING = private constant ~[LENGTH x i8] cTEXT~
@COUNT = internal global %TYPE { i8 1, i64 0 }, ~align 8, !note !0
@SHARED = linkonce_odr global ptr @HELPER, comdat($GROUP)
@ALIAS = internal alias i64 (i64), ptr @PRIVATE~
define ptr @string() { ret ptr @STRING }
define i1 @odd(i64 %x) { %LOCAL = trunc i64 %x to i1 ~ ret i1 %LOCAL }
define i64 @bump() {
  %at = getelementptr %TYPE, ptr @COUNT, i32 0, i32 1~
  %old = load i64, ptr %at, !note !0
  %pointer = load ptr, ptr @SHARED
  %one = call i64 %pointer(i64 1)
  %two = call i64 @ALIAS(i64 2)
  %step = sub i64 %two, %one
  %new = add i64 %old, %step
  store i64 %new, ptr %at
  ret i64 %new
}
!0 = ~!{!VALUE, ptr @COUNT}~
"""
GLOBALS = ("HELPER", "PRIVATE", "EXPORT", "STRING", "COUNT", "SHARED", "ALIAS")


def as_bytes(text):
    return text.encode(errors="surrogateescape")


def spelled(text, escapes_everything):
    def letter(each):
        is_escaped = escapes_everything or each in '"\\\udcff'
        return "".join(f"\\{byte:02x}" for byte in as_bytes(each)) if is_escaped else each

    return '"' + "".join(map(letter, text)) + '"'


def line_comment(text):
    return ";" + text.replace("\n", " ") + "\n"


def block_comment(text):
    return "/* " + text.replace("*/", "* /") + " */"


class Program(NamedTuple):
    source: str
    values: dict[str, str]
    number: int

    @property
    def export(self):
        return self.values["EXPORT"]


@st.composite
def programs(draw, template):
    unique = st.lists(names, min_size=len(GLOBALS), max_size=len(GLOBALS), unique=True)
    values = dict(zip(GLOBALS, draw(unique), strict=True))
    # These two are real symbols, so they must not have the name of a section or of a library's.
    values["EXPORT"], values["SHARED"] = "e" + values["EXPORT"], "s" + values["SHARED"]
    values |= {each: draw(names) for each in ("FILE", "VALUE", "TYPE", "GROUP", "TEXT")}
    values |= {"KEY": draw(names) + "k", "LOCAL": draw(names) + "v", "LABEL": draw(names) + "b"}
    escapes_everything, number = draw(st.booleans()), draw(st.integers(2, 99))
    words = {key: spelled(value, escapes_everything) for key, value in values.items()}
    words |= {"NUMBER": str(number), "LENGTH": str(len(as_bytes(values["TEXT"])))}
    comment = st.just("") | texts.map(line_comment) | texts.map(block_comment)
    comments = draw(st.lists(comment, min_size=1, max_size=5)) * template.count("~")
    source = re.sub(r"[A-Z]{3,}|~", lambda found: words.get(found[0]) or comments.pop(), template)
    return Program(source, values, number)


def examples(count):
    """To shrink a failure would take minutes."""
    return settings(max_examples=3 if EMULATED else count, phases=["generate"])


@pytest.fixture(scope="module")
def context():
    return Context()


@examples(150)
@given(program=programs(FUNCTIONS + DATA))
def test_the_index_lists_what_llvm_parsed(context, program):
    llvm.parse_assembly(program.source, llvm.create_context()).verify()
    module, index = intake.read(context, program.source)
    with module:
        parsed = {e.name: e.linkage for kind in (False, True) for e in module.values(kind)}
    parsed[program.values["ALIAS"]] = "internal"
    assert {e.name: e.linkage or "external" for e in index.entities.values()} == parsed
    assert parsed.keys() == {"string", "odd", "bump", *map(program.values.get, GLOBALS)}
    bump = index.entities["bump"]
    assert {lexer.name_of(token): is_called for token, is_called in bump.references.items()} == {
        program.values[each]: each == "ALIAS" for each in ("COUNT", "SHARED", "ALIAS")
    }
    llvm.parse_assembly(index.text(), llvm.create_context()).verify()


@examples(40)
@given(program=programs(FUNCTIONS + DATA), opt=st.sampled_from([0, 2]), is_listed=st.booleans())
def test_alone_and_rebuilt(blocking_jit, program, opt, is_listed):
    source = [program.source, "@other = global i8 0"] if is_listed else program.source
    text = as_bytes(program.values["TEXT"])
    with blocking_jit.compile(source, opt=opt) as module:
        assert list(module) == [program.export, "string", "odd", "bump"]
        for calls in (1, 2):
            assert module[program.export](3) == 3 * program.number
            assert module["bump"]() == calls * program.number
            assert ctypes.string_at(module["string"](), len(text)) == text
            assert module["odd"].to_ctypes()(2) is False
            if calls == 1:
                blocking_jit.reoptimize(module, 1)


@examples(6)
@given(burst=st.lists(programs(FUNCTIONS), min_size=10, max_size=10))
async def test_in_a_burst(burst):
    async with jitactors.open_jit(compilers=1) as jit:  # a trio fixture lasts for one example only
        for opt in (0, 2):
            modules = await together(jit, [each.source for each in burst], opt=opt)
            for module, program in zip(modules, burst, strict=True):
                assert list(module) == [program.export]
                assert module[program.export](3) == 3 * program.number


@examples(30)
@given(program=programs(FUNCTIONS))
def test_awkward_sources_really_merge(context, program):
    unit = CompileUnit((program.source,), 0)
    if members := merged.admit({n: Source(context, unit, ["merged"]) for n in range(2)}):
        assert all(merged.build_together(context, [members[0], members[1]]))
    else:  # to build it alone is always safe, and these look like reasons to
        assert re.search("i9999|blockaddress|log|memcpy", "".join(program.values.values())) or any(
            program.values[each] in program.values["VALUE"] for each in GLOBALS
        )


# Code generation calls each of these names, or the assembler has a use for it.
REAL_SYMBOLS = [
    *("log", "memset", "fmod", "__divti3", "\\01log", "\\01__divti3", "_GLOBAL_OFFSET_TABLE_"),
    *(".text", ".data", ".rodata", ".bss", ".eh_frame", ".LCPI0_0", ".Lfunc_end0", "own_section"),
]
USES_REAL_SYMBOLS = """
@buffer = global [4096 x i8] zeroinitializer
@placed = global i64 1, section "own_section"
define double @f(double %x, i64 %n) {
  call void @llvm.memset.p0.i64(ptr @buffer, i8 7, i64 %n, i1 false)
  %byte = load volatile i8, ptr @buffer
  %wide = zext i8 %byte to i128
  %high = shl i128 %wide, 70
  %divisor = sext i64 %n to i128
  %quotient = sdiv i128 %high, %divisor
  %top = lshr i128 %quotient, 60
  %short = trunc i128 %top to i32
  %real = sitofp i32 %short to double
  %log = call double @llvm.log.f64(double %x)
  %rest = frem double %real, 4.5
  %sum = fadd double %log, %rest
  ret double %sum
}
"""


@pytest.mark.parametrize("linkage", ["private", "internal"])
@pytest.mark.parametrize("kind", ["constant", "global", "function"])
def test_private_names_never_meet_real_symbols(blocking_jit, linkage, kind):
    source = USES_REAL_SYMBOLS
    for number, name in enumerate(REAL_SYMBOLS):
        if kind == "function":
            source += f'define {linkage} i64 @"{name}"() noinline {{ ret i64 {number} }}\n'
            use = f'call i64 @"{name}"()'
        else:
            source += f'@"{name}" = {linkage} {kind} i64 {number}\n'
            use = f'load volatile i64, ptr @"{name}"'
        source += f"define i64 @get{number}() {{ %r = {use}  ret i64 %r }}\n"
    with blocking_jit.compile(source, opt=0) as module:
        for opt in (2, None):
            assert module["f"](2.0, 1024) == math.log(2) + 2.5
            numbers = list(range(len(REAL_SYMBOLS)))
            assert [module[f"get{each}"]() for each in numbers] == numbers
            if opt:
                blocking_jit.reoptimize(module, opt)


@pytest.mark.parametrize("opt", [1, "tiered"])
def test_metadata_may_name_a_global_of_another_partition(blocking_jit, opt):
    source = """@count = internal global i64 40
    @note = global i64 1, section "notes", !associated !0
    @pointer = global ptr @one
    define internal i64 @one() { ret i64 1 }
    define internal i64 @two() { ret i64 2 }
    define i64 @f() {
      %callee = load ptr, ptr @pointer
      %step = call i64 %callee(), !callees !1
      %old = atomicrmw add ptr @count, i64 %step monotonic
      ret i64 %old
    }
    !llvm.module.flags = !{!2}
    !0 = !{ptr @count}
    !1 = !{ptr @one, ptr @two}
    !2 = !{i32 5, !"CG Profile", !{!{ptr @f, ptr @one, i64 9}}}
    """
    with blocking_jit.compile(large.split(source), opt=opt) as module:
        assert (module["f"](), module["pad7"](1)) == (40, 8)
        blocking_jit.reoptimize(module, 2)
        assert module["f"]() == 41
