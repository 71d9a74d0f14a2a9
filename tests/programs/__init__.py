"""C, C++ and Rust programs, and the compilers that turn them into IR."""

import functools
import pathlib
import shutil
import subprocess
import sys

import pytest

from ..support import EMULATED

FOLDER = pathlib.Path(__file__).parent


def needs(tool):
    return pytest.mark.skipif(
        EMULATED or sys.platform != "linux" or not shutil.which(tool),
        reason=f"it needs {tool}, on Linux",
    )


def output_of(*command, **options):
    finished = subprocess.run(command, capture_output=True, **options)
    assert finished.returncode == 0, finished.stderr.decode()
    return finished.stdout


def clang(name, *flags):
    driver = ["clang++", "-std=c++17"] if name.endswith(".cpp") else ["clang", "-fcommon"]
    return output_of(*driver, FOLDER / name, *flags)


@functools.cache
def ir_of(name, *flags):
    """Text with -S among the flags, and bitcode with -c."""
    return clang(name, "-emit-llvm", "-o", "-", *flags)


def ir_from(text, *flags, language="c"):
    command = "clang", "-w", "-x", language, "-O1", *flags, "-S", "-emit-llvm", "-o", "-", "-"
    return output_of(*command, input=text.encode()).decode()


def shared_library(path, text, *flags, language="c"):
    command = "clang", "-x", language, "-O1", "-shared", "-fPIC", "-", *flags, "-o", path
    output_of(*command, input=text.encode())
    return path


def skip_without_headers(library):
    """Of "stdc++" or "c++". A system may have the library alone."""
    command = "clang", "-x", "c++", f"-stdlib=lib{library}", "-fsyntax-only", "-"
    if subprocess.run(command, input=b"#include <cstddef>", capture_output=True).returncode:
        pytest.skip(f"it needs the headers of lib{library}")
