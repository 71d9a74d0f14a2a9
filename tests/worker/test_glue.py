"""The routines of glue, and the dialect that they are written in."""

import ast
import importlib
import pathlib
import sys

import pytest

import jitactors
from jitactors._language import routines
from jitactors._worker.glue import host, source, translated

from ..support import ROOT

FOLDER = ROOT / "jitactors" / "_worker" / "glue" / "routines"
HEAD = """
from __future__ import annotations
from jitactors._language.primitives import *
from jitactors._platform.records import *
PREFIX = ""
"""


def translate(tmp_path, monkeypatch, text):
    (tmp_path / "some_routines.py").write_text(HEAD + text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "some_routines", raising=False)
    return routines.translate(importlib.import_module("some_routines"), host)


def test_a_condition_assigns_only_on_the_paths_that_reach_it(blocking_jit, tmp_path, monkeypatch):
    text = """
def f(words: Words, n: int) -> int:
    found = -1
    while n and not (found := words[n - 1]):
        n -= 1
    words[0] += 1 << 62
    return found * 4 + n
"""
    function = blocking_jit.compile(translate(tmp_path, monkeypatch, text))["f"]
    words = memoryview(bytearray(32)).cast("q")
    assert (function(words, 0), words[0]) == (-4, 1 << 62)
    assert (function(words, 4), words[0]) == (1, -1 << 63)  # both wrap


def test_a_variable_that_may_have_no_value_is_refused(tmp_path, monkeypatch):
    text = "def f(n: int) -> int:\n    if n:\n        x = 1\n    return x\n"
    with pytest.raises(jitactors.CompileError, match="x may have no value"):
        translate(tmp_path, monkeypatch, text)


def test_a_kernel_cannot_reach_the_primitives():
    from jitactors._language.primitives import address_of, at
    from jitactors._platform.records import Words

    def reads(address: int):
        return at(Words, address)[0]

    def finds(n: int):
        return address_of(n) + 1

    with pytest.raises(jitactors.CompileError, match="Words is of type"):
        jitactors.kernel(reads)
    with pytest.raises(jitactors.CompileError, match="not defined for None"):
        jitactors.kernel(finds)


def test_the_stamp_covers_all_that_the_routines_import():
    assert {each.stem for each in FOLDER.glob("*.py")} == {*translated.FILES, "c", "__init__"}
    imported = set()
    for path in FOLDER.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == 4:
                name = pathlib.PurePosixPath(*node.module.split("."))
                is_package = (ROOT / "jitactors" / name).is_dir()
                imported |= {name / each.name for each in node.names} if is_package else {name}
    assert {f"{each}.py" for each in imported} <= set(translated.DEPENDENCIES)


def test_a_stale_translation_is_made_again(tmp_path, monkeypatch):
    right, real = translated.ir_of("wide"), translated.read
    written = {}
    monkeypatch.setattr(translated, "read", lambda e: "; 0\n" if e.endswith("txt") else real(e))
    monkeypatch.setattr(translated, "_write", written.__setitem__)
    assert translated.ir_of.__wrapped__("wide") == right
    assert list(written.values()) == [right]


def test_no_two_routines_have_one_name():
    keys = set(translated.FILES) - {e for each in source._FILES.values() for e in each[1:]}
    names, _ = source.generate(sorted(keys))
    assert len(set(names)) == len(names) > 50
