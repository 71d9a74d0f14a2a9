"""Programs from real compilers give the same output as their native builds."""

import ctypes
import functools
import pathlib
import re

import pytest
from llvmlite.binding import llvm_version_info

import jitactors

from ..programs import FOLDER, clang, ir_of, needs, output_of
from ..support import code_bytes, linux_only, native_only, run_script, x86_only

PROGRAMS = [
    "linkage.c",
    "lifetime.c",
    "arithmetic.c",
    "threaded.c",
    "frames.c",
    pytest.param("clones.c", marks=x86_only),
    pytest.param("guarded.c", marks=x86_only),
    "classes.cpp",
]
# clang's flags, and the level for each of three calls.
VARIANTS = [
    (("-S", "-O0", "-g"), (0, 3, 1)),
    (("-c", "-O0"), (2, 0, 2)),
    (("-S", "-O2", "-fno-pic"), (2, 2, 2)),
    (("-c", "-O2", "-fPIC", "-fstack-protector-all"), (0, 0, 0)),
]


@pytest.fixture(scope="module")
def native_output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    clang("main.c", "-c", "-o", folder / "main.o")

    @functools.cache
    def output(name):
        clang(name, folder / "main.o", "-lm", "-latomic", "-o", folder / "program")
        return output_of(folder / "program").decode()

    return output


async def transcript(jit, capfd, source, levels):
    """What a program prints from its load to its end, when called once at each level."""
    with await jit.compile(source, opt=levels[0], libraries=["stdc++"]) as module:
        exports = list(module)
        for level in levels:
            await jit.reoptimize(module, level)
            assert list(module) == exports
            module["run"]()
    await jit.wait_idle()
    assert await code_bytes(jit) == 0
    ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out


@needs("clang")
@pytest.mark.parametrize("name", PROGRAMS)
@linux_only
async def test_same_as_native(jit, capfd, native_output, name):
    for flags, levels in VARIANTS:
        assert await transcript(jit, capfd, ir_of(name, *flags), levels) == native_output(name), (
            flags
        )


@needs("clang")
async def test_the_cpp_standard_library(jit, capfd):
    printed = await transcript(jit, capfd, ir_of("containers.cpp", "-c"), (0, 3, 1))
    assert printed == "out of range\n2 3\n2 4\n"


MIDDLE = """
declare i64 @thrower(i64)
declare i64 @catcher(ptr, i64)
define internal i64 @middle(i64 %x) {
  %result = call i64 CALLEE(i64 %x)
  %sum = add i64 %result, 100
  ret i64 %sum
}
define i64 @f(i64 %x) {
  %result = call i64 @catcher(ptr @middle, i64 %x)
  ret i64 %result
}
"""


@needs("clang")
async def test_an_exception_crosses_modules(jit):
    cpp = {"libraries": ["stdc++"], "opt": 0}
    thrower = await jit.compile(ir_of("throwing.cpp", "-c", "-DTHROWER"), **cpp)
    catcher = await jit.compile(ir_of("throwing.cpp", "-c", "-DCATCHER"), **cpp)
    imports = {"thrower": thrower["thrower"], "catcher": catcher["catcher"]}
    module = await jit.compile(MIDDLE.replace("CALLEE", "@thrower"), imports=imports, opt=0)
    for rebuilt in (thrower, module, catcher):
        assert [module["f"](x) for x in (0, 1, 4)] == [100, 2, 5]
        await jit.reoptimize(rebuilt, 2)
    assert module["f"](2) == 3


@needs("clang")
@linux_only
def test_an_exception_passes_through_code_that_never_mentions_one(tmp_path):
    """In a new process, so that no earlier module has made the unwinder wanted."""
    library = tmp_path / "libthrowing.so"
    clang("throwing.cpp", "-shared", "-fPIC", "-DTHROWER", "-DCATCHER", "-o", library)
    relay = """
    define i64 @relay(i64 %x) {
      %result = call i64 inttoptr (i64 ADDRESS to ptr)(i64 %x)
      %sum = add i64 %result, 100
      ret i64 %sum
    }"""
    printed = run_script(f"""
        import ctypes, jitactors.blocking
        library = ctypes.CDLL({str(library)!r})
        address = ctypes.cast(library.thrower, ctypes.c_void_p).value
        with jitactors.blocking.open_jit(compilers=1) as jit:
            source = {relay!r}.replace("ADDRESS", str(address))
            relay = jit.compile(source, libraries=[{str(library)!r}])["relay"]
            print(library.catcher(relay.to_ctypes(), ctypes.c_long(3)))
    """)
    assert printed == "4\n"


@needs("clang")
async def test_libraries_by_path(jit, tmp_path):
    def c(text, *flags):
        return output_of("clang", "-xc", "-", *flags, input=text.encode())

    def ir(text):
        return c(text, "-S", "-emit-llvm", "-o", "-")

    library = tmp_path / "libown.so"
    c("int own = 5; int getpid(void) { return -own; }", "-shared", "-fPIC", "-o", library)
    source = ir("extern int own; int getpid(void); int f(void) { own++; return getpid(); }")
    assert (await jit.compile(source, libraries=[library]))["f"]() == -6
    assert (await jit.compile(source, libraries=[str(library)]))["f"]() == -7
    with pytest.raises(jitactors.LinkError, match="undefined symbol: own "):
        await jit.compile(source)


def rust(*flags):
    version = re.search(rb"LLVM version: (\d+)", output_of("rustc", "-vV"))
    if int(version[1]) > llvm_version_info[0]:
        pytest.skip("this rustc has a newer LLVM than llvmlite")
    command = "rustc", "--edition=2021", "--crate-type=lib", "--emit=llvm-ir=-", "-O"
    return output_of(*command, *flags, FOLDER / "kernel.rs")


@needs("rustc")
async def test_rust_without_its_standard_library(jit):
    module = await jit.compile(rust("-Cpanic=abort"), opt=0)
    assert module["weigh"](6) == 1122
    await jit.reoptimize(module, 3)
    assert module["weigh"](6) == 1123


@needs("rustc")
async def test_rust_with_its_standard_library(jit):
    folder = pathlib.Path(output_of("rustc", "--print=target-libdir").decode().strip())
    if not (libraries := list(folder.glob("libstd-*.so"))):
        pytest.skip("this rustc has no shared standard library")
    module = await jit.compile(rust("--cfg=hosted"), libraries=libraries)
    assert module["digits"](100) == 190


@native_only
async def test_numba(jit):
    numba = pytest.importorskip("numba")

    @numba.cfunc("float64(float64, int64)", error_model="numpy")
    def series(x, n):
        total = 0.0
        for i in range(n):
            total += x**i / (i + 1)
        return total

    module = await jit.compile(series.inspect_llvm())
    assert module[series.native_name](0.5, 20) == pytest.approx(series.ctypes(0.5, 20))


@needs("clang++")
@linux_only
@pytest.mark.parametrize("form", ["-S", "-c"])
async def test_coroutines_run_or_the_error_gives_the_flags(jit, form):
    advised = ir_of("coroutines.cpp", "-std=c++20", "-O2", form)
    assert (await jit.compile(advised, libraries=["stdc++"]))["run"]() == 5335
    unlowered = ir_of(
        "coroutines.cpp", "-std=c++20", "-O2", "-Xclang", "-disable-llvm-passes", form
    )
    try:
        assert (await jit.compile(unlowered, libraries=["stdc++"]))["run"]() == 5335
    except jitactors.CompileError as error:  # unless clang is as new as our LLVM
        assert "without `-Xclang -disable-llvm-passes`" in str(error)
