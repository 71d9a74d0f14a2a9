"""Compile for the ports, into a folder. The arguments are that folder, and any clangs to use."""

import pathlib
import sys

import jitactors.blocking

from .. import FOLDER, output_of
from . import NAMES, VARIANTS, transcript

HEADERS = "complex.h errno.h math.h pthread.h setjmp.h stdio.h stdlib.h string.h"
TARGETS = {
    "linux": ["-target", "x86_64-linux-gnu"],
    "msvc": ["-target", "x86_64-pc-windows-msvc19.33", "-Xclang", "--dependent-lib=libcmt"],
    "mingw": ["-target", "x86_64-w64-mingw32"],
    # The emulated processor lacks the M1's features. Destructors keep the order they have here.
    "apple": [
        "-target",
        "arm64-apple-macosx14",
        "-mcpu=apple-a7",
        "-fno-register-global-dtors-with-atexit",
    ],
}


def compiled(clang, folder, target, name, flags):
    headers = "-nostdlibinc", "-I", folder / "include", "-I", FOLDER / "ports", "-DPORTABLE"
    language = ["-std=c++17", "-fno-exceptions"] if name.endswith(".cpp") else ["-fcommon"]
    command = clang, "-w", *TARGETS[target], *headers, *language, *flags, "-emit-llvm", "-o", "-"
    ir = output_of(*command, FOLDER / name)
    if target == "apple" and "-S" in flags:  # only Apple's own clang adds this attribute
        return ir.replace(b'"frame-pointer"=', b'"probe-stack"="__chkstk_darwin" "frame-pointer"=')
    return ir


def write_headers(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in HEADERS.split():
        (folder / name).write_text('#include "libc.h"\n')


def write_transcripts(clang, folder):
    """tests/worker/test_c_programs.py compares the results here with native builds."""
    printer = compiled(clang, folder, "linux", "ports/print.c", ["-S"])
    with jitactors.blocking.open_jit(compilers=1) as jit:
        for name in NAMES:
            source = compiled(clang, folder, "linux", name, ["-S"])
            text = transcript(jit, printer, source, (0, 0, 0), libraries=["stdc++"])
            (folder / f"{name}.txt").write_text(text)


def write_programs(clang, folder, target, into):
    into.mkdir(parents=True, exist_ok=True)
    (into / "printer").write_bytes(compiled(clang, folder, target, "ports/print.c", ["-S"]))
    for name in NAMES:
        for variant, (flags, _) in VARIANTS.items():
            (into / f"{name}.{variant}").write_bytes(compiled(clang, folder, target, name, flags))


def link_libraries(folder):
    """MinGW's runtime, from Debian's gcc-mingw-w64-x86-64-win32-runtime."""
    folder.unlink(missing_ok=True)
    folder.symlink_to(next(pathlib.Path("/usr/lib/gcc/x86_64-w64-mingw32").glob("*-win32")))


def main(path, *clangs):
    folder, clangs = pathlib.Path(path), clangs or ["clang"]
    write_headers(folder / "include")
    link_libraries(folder / "mingw")
    write_transcripts(clangs[0], folder)
    for clang in clangs:
        version = output_of(clang, "-dumpversion").decode().partition(".")[0]
        for target in TARGETS.keys() - {"linux"}:
            write_programs(clang, folder, target, folder / f"{target}-clang{version}")


main(*sys.argv[1:])
