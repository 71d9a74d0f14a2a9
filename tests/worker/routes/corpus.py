"""Every IR fixture that the tests have, as a source with one call to make."""

import ast
import functools
from collections.abc import Callable
from typing import NamedTuple

import pytest

from ... import faults, programs, support
from ...support import CASES, glibc_only, linux_only, posix_only, x86_only
from ..ir import test_ir_reader
from ..passes import test_passes
from ..test_cases import ROWS, group_of
from . import test_merging, test_partitions


class Fixture(NamedTuple):
    name: str
    read: Callable[[], str | bytes]
    function: str
    arguments: tuple = ()
    libraries: tuple = ()
    hangs: bool = False


def _text(name, text, function, *arguments, marks=()):
    return pytest.param(Fixture(name, lambda: text, function, arguments), id=name, marks=marks)


def _saved_cases():
    marks = {"x86": [x86_only, glibc_only], "posix": [posix_only], "exceptions": [linux_only]}
    for row in ROWS:
        name, _, arguments = row["call"].partition("(")
        group = group_of(row)
        fixture = Fixture(
            row["file"],
            (CASES / row["file"]).read_bytes,
            name,
            tuple(ast.literal_eval(f"[{arguments[:-1]}]")),
            ("stdc++",) * (group == "exceptions"),
            hangs=group == "slow",
        )
        yield pytest.param(fixture, id=row["file"], marks=marks.get(group, ()))


def _cases_of_passes():
    for path in test_passes.FILES:
        if "@check()" in (text := path.read_text()):
            marks = [x86_only, glibc_only] * ("; ONLY: x86-64" in text)
            yield _text(f"{path.parent.name}/{path.name}", text, "check", marks=marks)


def _written_in_tests():
    kinds = [*test_merging.MERGED, *test_merging.OTHERS]
    for number, (text, _) in enumerate(kinds):
        yield _text(f"merging {number}", text.replace("NUMBER", "5"), "f", 3)
    yield _text("counter", support.COUNTER, "bump")
    yield _text("shared", test_partitions.SHARED + test_partitions.user("first"), "first", 0)
    yield _text("real symbols", test_ir_reader.USES_REAL_SYMBOLS, "f", 2.0, 1024)
    calls = [
        ("outer", 0),
        ("jump", 8),
        ("divide", 1, 0),
        ("trap",),
        ("recurse", 0),
        ("huge_frame",),
    ]
    for name, *arguments in calls:
        yield _text(f"fault {name}", faults.FAULTS, name, *arguments, marks=linux_only)


def _from_clang():
    marks = [programs.needs("clang++"), linux_only]
    files = ["linkage.c", "lifetime.c", "arithmetic.c", "threaded.c", "classes.cpp"]
    builds = [(each, "run", "-O0") for each in files] + [
        ("loops.cpp", "check", e) for e in ("-O0", "-O2")
    ]
    if support.IS_X86:
        builds += [("clones.c", "run", "-O1"), ("guarded.c", "run", "-O1")]
    for name, function, level in builds:
        read = functools.partial(programs.ir_of, name, "-S", level, "-fPIC")
        fixture = Fixture(f"{name} {level}", read, function, (), ("stdc++",))
        yield pytest.param(fixture, id=fixture.name, marks=marks)


CORPUS = [*_saved_cases(), *_cases_of_passes(), *_written_in_tests(), *_from_clang()]
