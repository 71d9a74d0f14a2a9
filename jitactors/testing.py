"""A pytest plugin for pytest-trio tests. Enable it with `-p jitactors.testing`."""

import gc as _gc
from collections import abc as _abc

import pytest as _pytest
import pytest_trio as _pytest_trio

from . import _jit
from ._actors.admission import ListModuleNames as _ListModuleNames

__all__ = ["jit"]


@_pytest_trio.trio_fixture  # type: ignore[untyped-decorator]
async def jit() -> _abc.AsyncIterator[_jit.Jit]:
    """An open Jit. The test fails if any of its modules still has a holder afterwards."""
    async with _jit.open_jit() as opened:
        yield opened
        leaked = await _survivors(opened)
    if leaked:
        _pytest.fail(f"the test leaked generated code: {', '.join(leaked)}", pytrace=False)


async def _survivors(opened: _jit.Jit) -> list[str]:
    # A cycle needs one collection, and another if its destructors had to run first.
    for collect in (False, True, True):
        if collect:
            _gc.collect()
        await opened.wait_idle()
        if not (names := await opened.ask(_ListModuleNames())):
            break
    return sorted(map(repr, names))
