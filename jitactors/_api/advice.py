"""Errors that say what to write instead, where Python's own would not."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

_ONLY_FOR_COMPILE = {
    "inline_from": "inlined code is bound to live modules of this process, and an artifact is "
    "not; pass it to compile, or build the library's source with yours, as a list",
    "namespace": "an artifact belongs to none until it is loaded; pass it to load",
    "guard": "an artifact suits guarded and unguarded calls alike; pass it to load",
}


class _Opening(Generic[_R]):
    """An async context manager that knows two wrong ways to enter it."""

    def __init__(self, manager: contextlib.AbstractAsyncContextManager[_R]) -> None:
        self._manager = manager

    def __aenter__(self) -> Coroutine[Any, Any, _R]:
        return self._manager.__aenter__()

    def __aexit__(self, *exc_info: Any) -> Coroutine[Any, Any, bool | None]:
        return self._manager.__aexit__(*exc_info)

    def __enter__(self, *exc_info: object) -> NoReturn:
        raise TypeError(
            "this open_jit needs `async with`; for a plain `with`, use jitactors.blocking.open_jit"
        )

    __exit__ = __await__ = __enter__


def only_async_with(
    function: Callable[_P, AsyncIterator[_R]],
) -> Callable[_P, contextlib.AbstractAsyncContextManager[_R]]:
    """Like contextlib.asynccontextmanager, but with advice for a plain `with` or an `await`."""
    make = contextlib.asynccontextmanager(function)

    @functools.wraps(function)
    def opening(*args: _P.args, **options: _P.kwargs) -> Any:
        return _Opening(make(*args, **options))

    return opening


def explaining(
    *unsuited: str,
) -> Callable[[Callable[_P, Coroutine[Any, Any, _R]]], Callable[_P, Coroutine[Any, Any, _R]]]:
    """Make a method about artifacts say why it lacks these options of `compile`."""

    def decorate(method: Callable[_P, Coroutine[Any, Any, _R]]) -> Any:
        @functools.wraps(method)
        async def checked(*args: _P.args, **options: _P.kwargs) -> _R:
            for name in filter(options.__contains__, unsuited):
                raise TypeError(f"{method.__name__} takes no {name}: {_ONLY_FOR_COMPILE[name]}")
            return await method(*args, **options)

        return checked

    return decorate
