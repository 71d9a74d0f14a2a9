"""Each pass on small files. cases/README.md says how one is written."""

import ast
import pathlib
import re

import pytest

import jitactors
from jitactors._platform import systems
from jitactors._protocol.image import DIRECT, MERGED, PARTITIONED
from jitactors._protocol.orders import CompileUnit
from jitactors._worker import passes
from jitactors._worker.ir import lexer
from jitactors._worker.llvm.binding import Context
from jitactors._worker.passes import libraries
from jitactors._worker.passes.source import Source

from ...support import IS_X86, ROOT

FOLDER = pathlib.Path(__file__).parent / "cases"
FILES = sorted(FOLDER.glob("*/*.ll"))
BY_NAME = {each.__name__.rpartition(".")[2]: each for each in passes.PASSES}
ROUTES = {MERGED, DIRECT, PARTITIONED}


def directives(text, name):
    return re.findall(rf"^; {name}: (.*)", text, re.MULTILINE)


@pytest.fixture(scope="module")
def context():
    return Context(image_limit=1 << 20)


def up_to(context, text, wanted):
    """A source that has been through the passes before `wanted`, and may still take any route."""
    fields = {"opt": 0}
    for each in directives(text, "UNIT"):
        fields |= ast.literal_eval(each)
    for library in directives(text, "LIBRARY"):
        source = Source(context, CompileUnit((library,), 2))
        libraries.keep(b"key", passes.run(source, passes.FOR_A_LIBRARY))
        fields["inlined"] = (b"key",)
    source = Source(context, CompileUnit((text,), **fields))
    passes.run(source, passes.PASSES[: passes.PASSES.index(wanted)])
    source.routes = ROUTES - {PARTITIONED} if fields.get("tiered") else set(ROUTES)
    return source


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_case(context, path, monkeypatch):
    text, wanted = path.read_text(), BY_NAME[path.parent.name]
    if directives(text, "ONLY") == ["x86-64"] and not IS_X86:
        pytest.skip("its input is for x86-64")
    source = up_to(context, text, wanted)
    system = systems.WINDOWS if directives(text, "SYSTEM") == ["Windows"] else systems.LINUX
    monkeypatch.setattr(wanted, "SYSTEM", system, raising=False)
    assert wanted.applies(source) == (directives(text, "APPLIES") != ["no"])
    for message in directives(text, "REFUSED"):
        with pytest.raises(jitactors.JitError, match=message):
            passes.run(source, [wanted])
        return
    before = set(source.routes)
    passes.run(source, [wanted])
    assert before - source.routes == set(" ".join(directives(text, "RULES OUT")).split())
    with source.take_module() as module:
        assert module.flaw() is None
        printed = lexer.decoded(module.text())
    for each in directives(text, "HAS"):
        assert re.search(each, printed), printed
    for each in directives(text, "LACKS"):
        assert not re.search(each, printed), printed
    for each in directives(text, "NOTES"):
        assert eval(each, dict(vars(source))), each


def test_every_pass_has_a_case():
    assert {each.parent.name for each in FILES} == BY_NAME.keys()


def test_only_the_model_matches_ir_with_regular_expressions():
    for folder in ("passes", "routes"):
        for path in (ROOT / "jitactors" / "_worker" / folder).glob("*.py"):
            assert not re.search(r"import (re|pattern)\b", path.read_text()), path
