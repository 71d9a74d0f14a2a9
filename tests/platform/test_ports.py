"""What clang writes for Windows and macOS runs there, or gets an error that says why not."""

import os
import pathlib

import pytest

from jitactors._platform.host import SYSTEM

from ..programs.ports import NAMES, VARIANTS, transcript
from ..support import WINDOWS

APPLE = "apple" in SYSTEM.triple
FOLDER = pathlib.Path(os.environ.get("JITACTORS_TEST_PORTS", "absent"))
TARGETS = ["msvc", "mingw"] if WINDOWS else ["apple"] * APPLE
BUILDS = [each for target in TARGETS for each in sorted(FOLDER.glob(f"{target}-*"))]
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
