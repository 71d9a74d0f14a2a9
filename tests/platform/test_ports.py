"""What clang writes for Windows and macOS runs there, or gets an error that says why not."""

import os
import pathlib

import pytest

from jitactors._platform.host import SYSTEM
from jitactors._worker.llvm.binding import Context, LlvmModule, tidy

from .. import large
from ..programs.ports import NAMES, VARIANTS, transcript
from ..support import WINDOWS

APPLE = "apple" in SYSTEM.triple
FOLDER = pathlib.Path(os.environ.get("JITACTORS_TEST_PORTS", "absent")).absolute()
TARGETS = ["msvc", "mingw"] if WINDOWS else ["apple"] * APPLE
BUILDS = [each for target in TARGETS for each in sorted(FOLDER.glob(f"{target}-*"))]
assert BUILDS or not TARGETS or "JITACTORS_TEST_PORTS" not in os.environ
MINGW = FOLDER / "mingw"
LIBRARIES = {
    ("msvc", "arithmetic.c"): [MINGW / "libgcc_s_seh-1.dll", MINGW / "libatomic-1.dll"],
    ("mingw", "arithmetic.c"): [MINGW / "libgcc_s_seh-1.dll", MINGW / "libatomic-1.dll"],
    ("mingw", "objects.cpp"): [MINGW / "libstdc++-6.dll"],
    ("apple", "objects.cpp"): ["stdc++"],
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("build", BUILDS, ids=lambda path: path.name)
def test_a_program_prints_what_it_does_on_linux(blocking_jit, build, name, variant):
    sources = build / "printer", build / f"{name}.{variant}"
    libraries = LIBRARIES.get((build.name.partition("-")[0], name), [])
    printed = transcript(blocking_jit, *sources, VARIANTS[variant][1], libraries=libraries)
    assert printed == (FOLDER / f"{name}.txt").read_text()


# Each f(100) is 1.
FOREIGN = {
    "probe of Apple's clang": 'define i8 @f(i64 %i) "probe-stack"="__chkstk_darwin" { ret i8 1 }',
    "linker options": """
    define i8 @f(i64 %i) { ret i8 1 }
    !llvm.linker.options = !{!0}
    !0 = !{!"/DEFAULTLIB:libcmt.lib"}""",
    "large frame": """
    define i8 @f(i64 %i) {
      %buffer = alloca [200000 x i8]
      %at = getelementptr i8, ptr %buffer, i64 %i
      store volatile i8 1, ptr %at
      %x = load volatile i8, ptr %at
      ret i8 %x
    }""",
    "image base": """
    @__ImageBase = external dso_local constant i8
    @one = global i8 1
    @offset = constant i32 trunc (i64 sub (
      i64 ptrtoint (ptr @one to i64), i64 ptrtoint (ptr @__ImageBase to i64)) to i32)
    define i8 @f(i64 %i) {
      %offset = load volatile i32, ptr @offset
      %at = getelementptr i8, ptr @__ImageBase, i32 %offset
      %x = load i8, ptr %at
      ret i8 %x
    }""",
}


@pytest.mark.parametrize("kind", FOREIGN)
async def test_what_other_compilers_write_runs_in_small_and_large_sources(jit, kind):
    """It has a Jit of its own, since other tests' cancelled builds count as restarts too."""
    huge = FOREIGN[kind] + "\n;" + " " * (1 << 18) + "\n"  # so that the direct route is tried
    for source, opt in ((FOREIGN[kind], 2), (huge, 0), (large.profiled(FOREIGN[kind]), "tiered")):
        assert (await jit.compile(source, opt=opt))["f"](100) == 1
    assert (await jit.statistics()).restarts == 0


def test_a_module_leaves_nothing_in_the_code_generator():
    context = Context()
    plain = "".join(f'@v{n} = global i8 1, section "own"\n' for n in range(50))
    listed = ", ".join(f"ptr @v{n}" for n in range(50))
    used = f'{plain}@llvm.used = appending global [50 x ptr] [{listed}], section "llvm.metadata"'
    objects = []
    for text in (plain, used, plain):
        with LlvmModule(context.header + text) as module:
            objects.append(context.emit_object(module, 0))
        tidy()
    assert objects[0] == objects[2]
