"""Run the manual's snippets, and follow its links."""

import inspect
import re

import pytest

import jitactors
from jitactors import blocking, messages

from .programs import needs
from .support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    """Each with its line numbers kept, for tracebacks."""
    text = page.read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, found.start(1)) + found[1]
        for found in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    ]


def scripts():
    """Each page's snippets, in order. Those that run clang stand alone, so that only they skip."""
    for page in PAGES:
        with_clang = [each for each in snippets(page) if '"clang ' in each]
        if with_clang:
            yield pytest.param(page, with_clang, id=f"{page.name}-clang", marks=needs("clang"))
        if others := [each for each in snippets(page) if each not in with_clang]:
            yield pytest.param(page, others, id=page.name)


@pytest.mark.parametrize(("page", "script"), list(scripts()))
def test_snippets_run_as_a_reader_would_paste_them(page, script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in "".join(script)
    namespace = {"__name__": "__main__"}
    try:
        for snippet in script:
            exec(compile(snippet, page, "exec"), namespace)
    finally:
        for value in namespace.values():
            if isinstance(value, blocking.Jit):
                value.close()
        namespace.clear()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    classes = [
        getattr(jitactors, e) for e in ("Jit", "Module", "Function", "Namespace", "Artifact")
    ]
    names = [*jitactors.__all__, *(name for each in classes for name in dir(each))]
    assert [name for name in names if name[0] != "_" and name not in reference] == []


@pytest.mark.parametrize("name", sorted(set(messages.__all__) - {"Reply"}))
def test_a_message_has_the_parameters_of_its_method(name):
    """messages.md says so, in place of a second list of them."""
    renamed = {"CreateNamespace": "namespace", "GetStatistics": "statistics"}
    method = getattr(jitactors.Jit, renamed.get(name) or re.sub(r"\B([A-Z])", r"_\1", name).lower())
    _, *expected = inspect.signature(method).parameters.values()
    found = inspect.signature(getattr(messages, name)).parameters.values()
    assert [(e.name, e.default) for e in found] == [(e.name, e.default) for e in expected]
    assert f"`{name}`" in (ROOT / "docs" / "messages.md").read_text("utf-8")
