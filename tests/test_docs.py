"""Run the manual's snippets, and follow its links."""

import ast
import functools
import inspect
import re

import pytest
import trio

import jitactors

from .support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    """Each with its line numbers kept, for tracebacks."""
    text = page.read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, found.start(1)) + found[1]
        for found in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    ]


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
async def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in "".join(snippets(page))
    async with jitactors.open_jit() as jit:
        namespace = {"jit": jit, "jitactors": jitactors}
        for snippet in snippets(page):
            code = compile(snippet, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if code.co_flags & inspect.CO_COROUTINE:
                await eval(code, namespace)
            else:  # in a thread, since it may start an event loop of its own
                await trio.to_thread.run_sync(functools.partial(exec, code, namespace))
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
