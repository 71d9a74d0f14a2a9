"""The pytest plugin, as a user's own test suite meets it."""

import pytest

from ..support import ADD, PATIENCE

SUITE = f"""
import pytest, trio

ADD = {ADD!r}
kept = []

async def test_leaks(jit):
    kept.append(await jit.compile(ADD, name="first"))
    kept.append((await jit.compile(ADD, name="second"))["add"])
    await jit.compile(ADD, name="dropped")

async def test_clean(jit):
    module = await jit.compile(ADD)
    cycle = [module]
    cycle.append(cycle)
    assert module["add"](1, 2) == 3

async def test_fails_by_itself(jit):
    module = await jit.compile(ADD)
    assert module["add"](1, 2) == 4

async def test_skips(jit):
    module = await jit.compile(ADD)
    pytest.skip("with a handle in its frame")

async def test_autojump(jit, autojump_clock):
    module = await jit.compile(ADD, opt="tiered")
    await trio.sleep(1e6)
    assert module["add"](1, 2) == 3
    await jit.wait_idle()
    assert module.opt == 3

@pytest.fixture
async def add(jit):
    with (await jit.compile(ADD))["add"] as function:
        yield function

async def test_fixture_closes_its_handle(add):
    assert add(1, 2) == 3
"""


@pytest.fixture
def run_suite(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # other plugins only slow it down
    pytester.makeini("[pytest]\ntrio_mode = true")
    pytester.makepyfile(test_suite=SUITE)
    return lambda *options: pytester.runpytest_subprocess(
        "-p", "pytest_trio.plugin", "-v", "-rN", *options, timeout=4 * PATIENCE
    )


def test_only_a_leak_is_blamed_and_as_its_own_tests_failure(run_suite):
    result = run_suite("-p", "jitactors.testing")
    result.assert_outcomes(passed=3, failed=2, skipped=1, errors=0)
    result.stdout.fnmatch_lines(
        [
            "*::test_leaks FAILED*",
            "*::test_fails_by_itself FAILED*",
            "*_ test_leaks _*",
            "the test leaked generated code: 'first', 'second'",
            "*_ test_fails_by_itself _*",
            "*assert 3 == 4",
        ]
    )
    assert result.stdout.str().count("leaked generated code") == 1


def test_a_leak_fails_where_only_the_fixture_was_imported(pytester, run_suite):
    pytester.makeconftest("from jitactors.testing import jit")
    result = run_suite("-k", "test_leaks or test_clean")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*leaked generated code: 'first', 'second'*"])
