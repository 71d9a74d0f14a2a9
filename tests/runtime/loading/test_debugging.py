"""Debug information, gdb, remarks and named processors."""

import re
import subprocess
import sys
import textwrap

import pytest

import jitactors

from ... import large
from ...faults import FAULTS, IS_X86
from ...programs import ir_from, ir_of, needs, output_of
from ...support import ADD, PATIENCE, ROOT, linux_only, native_only, python, run_script, x86_only
from ..guards.test_traps import trap_of

ROWS = """\
__attribute__((noinline)) long cell(long *row, long column) {
  return row[column];
}
long total(long *row, long count) {
  long sum = 0;
  for (long i = 0; i < count; i++)
    sum += cell(row, i);
  return sum;
}
"""


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "rows.c").write_text(ROWS)
    output_of(
        "clang", "-g", "-S", "-emit-llvm", "-Xclang", "-disable-O0-optnone", "rows.c", cwd=tmp_path
    )
    return tmp_path / "rows.ll"


@needs("clang")
@pytest.mark.parametrize("opt", [0, 2])
async def test_frames_have_files_and_lines_only_under_debug(jit, rows, opt):
    plain = await jit.compile(rows, opt=opt, guard=True)
    assert trap_of(plain["total"], 8, 1).frames == ("cell", "total")
    async with jitactors.open_jit(compilers=1, debug=True) as debugging:
        module = await debugging.load(await jit.build(rows, opt=opt), guard=True)
        frames = trap_of(module["total"], 8, 1).frames
    assert frames == ("cell at rows.c:2", "total at rows.c:7")
    assert (frames[0].name, frames[0].file, frames[0].line) == ("cell", "rows.c", 2)


@needs("clang")
@pytest.mark.parametrize("opt", [0, 2, "tiered"])
async def test_large_programs_keep_their_lines(rows, opt):
    async with jitactors.open_jit(compilers=2, debug=True) as jit:
        module = await jit.compile([large.padding(), rows], opt=opt, guard=True)
        for _ in range(2):
            assert trap_of(module["total"], 8, 1).frames[0] == "cell at rows.c:2"
            assert module["total"](bytes(800_000), 100_000) == 0
            await jit.wait_idle()


@needs("clang")
@pytest.mark.parametrize("flags", [("-O0", "-c"), ("-O2", "-S"), ("-O1", "-gdwarf-4", "-c")])
async def test_cxx_compiles_with_its_debug_information(flags):
    source = ir_of("containers.cpp", "-g", *flags)
    async with jitactors.open_jit(compilers=1, debug=True) as jit:
        module = await jit.compile(source, opt=0, libraries=["stdc++"])
        await jit.reoptimize(module, 2)
        assert ".debug_line" in (await jit.inspect(module)).assembly


def gdb(script, *commands):
    options = ["set breakpoint pending on", "set debuginfod enabled off", *commands]
    program = "import jitactors, pathlib, signal\nfrom tests.faults import FAULTS\n"
    program += "with jitactors.blocking.open_jit(compilers=1, debug=True) as jit:\n"
    program += textwrap.indent(textwrap.dedent(script), "    ")
    command = ["gdb", "-nx", "-batch", *[f"-ex={each}" for each in options]]
    finished = subprocess.run(
        [*command, "--args", sys.executable, "-c", program],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=4 * PATIENCE,
    )
    return finished.stdout


@needs("gdb")
@needs("clang")
@linux_only
def test_gdb_stops_by_name_and_shows_lines_and_arguments_across_a_swap(rows):
    output = gdb(
        f"""
        module = jit.compile(pathlib.Path({str(rows)!r}), opt=0)
        module["total"](bytes(8), 1)
        jit.reoptimize(module, 1)
        module["total"](bytes(8), 1)
        module.close()
        jit.wait_idle()
        signal.raise_signal(signal.SIGTRAP)
        """,
        *("break cell", "run", "backtrace 2", "continue", "backtrace 2", "continue"),
        "info functions ^total$",
    )
    inner = re.findall(r"#0 .*cell \(row=0x\w+, column=0\) at rows.c:2", output)
    outer = re.findall(r"#1 .* in total \(row=0x\w+, count=1\) at rows.c:7", output)
    assert (len(inner), len(outer)) == (2, 2), output
    assert "total" not in output.rpartition('"^total$":')[2]


@needs("gdb")
@linux_only
def test_gdb_names_code_that_has_no_debug_information():
    output = gdb('jit.compile(FAULTS)["outer"](8)', "run", "backtrace")
    names = re.findall(r"^#\d+ +(?:0x\w+ in )?(\S+)", output, re.MULTILINE)
    assert names[:2] == ["read", "outer"], output
    assert "Py_BytesMain" in names and "??" not in names[: names.index("Py_BytesMain")], output


@native_only
def test_a_forked_child_has_a_perf_map_of_its_own():
    output = run_script("""
        import os, pathlib, warnings, jitactors
        warnings.simplefilter("ignore")
        from tests.support import ADD
        def report():
            path = pathlib.Path(f"/tmp/perf-{os.getpid()}.map")
            print(path.read_text().split(" ", 2)[2], end="", flush=True)
            path.unlink()
        with jitactors.blocking.open_jit(compilers=1, perf_map=True) as jit:
            module = jit.compile(ADD, name="sums")
            if not os.fork():
                report()
                os._exit(0)
            os.wait()
            report()
    """)
    assert output == "add [sums]\n" * 2


LOOPS = """
long opaque(long);
static long square(long x) { return x * x; }
long vectorised(int *a, long n) { int s = 0; while (n--) s += a[n]; return s; }
long stuck(long *a, long n) { long s = 0; while (n--) s += opaque(square(a[n])); return s; }
"""


@needs("clang")
@linux_only
async def test_remarks_say_what_was_done_and_why_not(jit, tmp_path):
    source = ir_from(LOOPS, "-O2", "-Xclang", "-disable-llvm-passes")
    remarks = (await jit.inspect(await jit.build(source))).remarks
    said = {(each.kind, each.applied, each.function) for each in remarks}
    assert said >= {("inline", True, "stuck"), ("vectorize", True, "vectorised")}
    reasons = [each.message for each in remarks if each.function == "stuck" and not each.applied]
    assert any("call instruction cannot be vectorized" in each for each in reasons)
    assert (await jit.inspect(await jit.build(source, opt=0))).remarks == ()
    (path := tmp_path / "loops.ll").write_text(
        ir_from(LOOPS, "-g", "-Xclang", "-disable-llvm-passes")
    )
    printed = python("-m", "jitactors", "inspect", "--remarks", path).stdout
    assert re.search(r"<stdin>:4: vectorised: vectorized loop", printed)


@linux_only
def test_the_command_line_prints_a_short_backtrace(tmp_path):
    (path := tmp_path / "faults.ll").write_text(FAULTS)
    finished = python("-m", "jitactors", "run", path, "outer", "8")
    assert finished.returncode == 1
    assert finished.stderr == "jitactors: bad address 0x8 in read\n  read\n  outer\n"
    assert python("-m", "jitactors", "run", path, "recurse", "0").stderr.count("\n") == 14


async def test_a_processor_by_its_name():
    async with jitactors.open_jit(compilers=1, cpu="nehalem" if IS_X86 else "cortex-a53") as jit:
        assert (await jit.compile(ADD))["add"](1, 2) == 3


@pytest.mark.parametrize("cpu", ["znver99", "i486", "help", "", "cortex-a53" if IS_X86 else "k8"])
async def test_an_unknown_processor_is_named(cpu):
    with pytest.raises(ValueError, match=f"LLVM's name for a 64-bit .* not {cpu!r}"):
        async with jitactors.open_jit(compilers=1, cpu=cpu):
            pass


async def test_code_for_a_processor_that_this_is_not_can_only_be_built():
    cpu, feature = ("bdver4", "xop") if IS_X86 else ("neoverse-v2", "sve2")
    async with jitactors.open_jit(compilers=1, cpu=cpu) as jit:
        assert cpu in repr(await jit.build(ADD))
        with pytest.raises(jitactors.CompileError, match=f"code for {cpu} needs .*{feature}"):
            await jit.compile(ADD)


@x86_only
async def test_the_name_decides_the_instructions():
    source = "define <8 x i32> @f(<8 x i32> %x) { %y = mul <8 x i32> %x, %x  ret <8 x i32> %y }"
    for cpu, is_wide in [("znver3", True), ("k8", False)]:
        async with jitactors.open_jit(compilers=1, cpu=cpu) as jit:
            assert ("ymm" in (await jit.inspect(await jit.build(source))).assembly) == is_wide
