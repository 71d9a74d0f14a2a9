"""`open_jit`, and the first steps of opening a Jit on any front.

Workers take about as long to start as trio and the actors take to import, so they start first.
For that, nothing that this module imports at its top may import those.
"""

import contextlib
import inspect
import os
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Executor
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from .._actors.compiler.launch import launch
from .._actors.records import OnRequest
from .._platform import fork, supervision
from . import settings
from .advice import only_async_with

if TYPE_CHECKING:
    from .jit import Jit


@only_async_with
async def open_jit(
    *,
    compilers: int | None = None,
    memory_limit: int = 256 << 20,
    compile_timeout: float = 60,
    compiler_memory_limit: int = 4 << 30,
    cache_dir: str | os.PathLike[str] | None = None,
    cpu: str = "host",
    perf_map: bool = False,
    debug: bool = False,
    executor: Executor | None = None,
    python: str | os.PathLike[str] | None = None,
    on_request: OnRequest | None = None,
) -> AsyncIterator["Jit"]:
    """Start the actors and their workers, for the length of an `async with` block.

    `compilers` defaults to the usable cores, at most 8. The limits are in bytes and seconds.
    `executor`, such as a Dask client's, takes large builds, and is never shut down.
    `python` is the interpreter for workers, by default the one that runs the application.
    `on_request` is called with a record of each request about code, in its caller's context.
    However the block ends, workers are reaped and requests raise ClosedError. Handles keep working.
    """
    options = dict(locals())
    import trio

    if not trio.lowlevel.in_trio_task():
        raise RuntimeError("this needs trio; see jitactors.aio and jitactors.blocking")
    with launching(options) as running:
        async with running as jit:
            yield jit


def with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """Complete some options of `open_jit`, or raise its TypeError for a misspelt one."""
    open_jit(**options)  # which opens nothing until it is entered
    return {**inspect.unwrap(open_jit).__kwdefaults__, **options}


@contextlib.contextmanager
def launching(options: dict[str, Any]) -> Iterator[contextlib.AbstractAsyncContextManager["Jit"]]:
    """Check the options and start the workers. Then import the rest, and yield what opens it.

    The Jit must open on this thread, since workers die with the thread that started them.
    """
    compilers, worker = settings.check(given := SimpleNamespace(**options))
    launched: list[supervision.Child] = []  # each compiler takes one out
    try:
        for _ in range(compilers):
            launched.append(launch(worker))
        with fork.lock:  # a child that was forked during an import could never finish that
            from . import jit
        yield jit.running(given, compilers, worker, launched)
    finally:
        for child in launched:
            with child.socket, child.errors:
                child.popen.kill()
                child.popen.wait()
                child.finish()
