"""A pytest plugin for pytest-trio tests. Enable it with `-p jitactors.testing`."""

import gc
import sys
from collections.abc import AsyncIterator, Generator

import pytest
import pytest_trio

from ._api.jit import Jit
from ._api.opening import open_jit
from ._api.requests import ListModuleNames

__all__ = ["jit"]

_LEAKED = pytest.StashKey[list[str]]()


@pytest_trio.trio_fixture  # type: ignore[untyped-decorator]
async def jit(request: pytest.FixtureRequest) -> AsyncIterator[Jit]:
    """An open Jit. The test fails if any of its modules still has a holder afterwards.

    pytest keeps the values of fixtures, so one that provides a handle must close it.
    """
    async with open_jit() as opened:
        yield opened
        leaked = await _survivors(opened)
    if request.config.pluginmanager.is_registered(sys.modules[__name__]):
        request.node.stash[_LEAKED].extend(leaked)
    else:  # a conftest imported only the fixture, so the hook will not run
        _blame(leaked)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    item.stash[_LEAKED] = []
    yield  # a test that raises is not blamed: its traceback holds its handles
    _blame(item.stash[_LEAKED])


def _blame(leaked: list[str]) -> None:
    if leaked:
        pytest.fail(
            f"the test leaked generated code: {', '.join(map(repr, sorted(leaked)))}\n"
            "Close or drop every handle, also those that fixtures provide.",
            pytrace=False,
        )


async def _survivors(opened: Jit) -> list[str]:
    names: list[str] = []
    # A cycle needs one collection, and another if its destructors had to run first.
    for collect in (False, True, True):
        if collect:
            gc.collect()
        await opened.wait_idle()
        if not (names := await opened.ask(ListModuleNames())):
            break
    return names
