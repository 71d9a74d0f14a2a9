"""Query, and the checks of a request for one. Nothing here needs pyarrow."""

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from .._errors import InvalidArgument, JitError
from .._protocol.orders import Target
from .._runtime.calls.function import Handle
from . import in_thread


class Query(Handle[Callable[[Any, int], Any]]):
    """Compiled formulas over the columns of a table. It works from any thread, without the GIL."""

    __slots__ = ("_module",)

    def __init__(self, scan: Callable[[Any, int], Any]) -> None:
        self._module = scan

    def __call__(self, data: Any) -> Any:
        """Give a pyarrow.Table, for anything with __arrow_c_stream__ or __arrow_c_array__."""
        return self._open()(data, 0)

    async def in_thread(self, data: Any) -> Any:
        """Call it in another thread, under trio or asyncio. Cancellation stops it."""
        with self.clone() as held:
            return await in_thread.run(lambda cancel: held._open()(data, cancel))

    def clone(self) -> "Query":
        """Another holder of the same query."""
        return Query(self._open())

    def __repr__(self) -> str:
        scan = self._module
        return f"<jitactors.Query -> {scan}>" if scan else "<closed jitactors.Query>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Query points into this process and cannot be pickled or copied; use clone(), or "
            "send its schema and formulas to Jit.query()"
        )


def planner(schema: Any, where: object, select: object) -> Callable[[Target], Any]:
    """Check and copy the options. Return the rest of the work, which is for a thread."""
    if not isinstance(where, str | None):
        raise TypeError(f"where must be a str, not {type(where).__name__}")
    return functools.partial(_plan, schema, where, _copied(select))


def _copied(select: object) -> Any:
    if select is None:
        return None
    if isinstance(select, str | bytes) or not isinstance(select, Iterable):
        raise TypeError(
            f"select must map names to formulas, or list columns, not be a {type(select).__name__}"
        )
    copy = dict(select) if isinstance(select, Mapping) else list(select)
    for each in [*copy, *(copy.values() if isinstance(copy, dict) else ())]:
        if not isinstance(each, str):
            raise TypeError(f"the names and formulas of select must be str, not {each!r}")
    if not copy or len(set(copy)) < len(copy):
        raise InvalidArgument(f"select {'lists a column twice' if copy else 'is empty'}")
    return copy


def _plan(schema: Any, where: str | None, select: Any, target: Target) -> Any:
    try:
        importlib.import_module("pyarrow")
    except ImportError as error:
        raise JitError(f"query needs pyarrow; install it with pip ({error})") from None
    from . import scan

    spec, make = scan.planned(schema, where, select, target)
    return spec, lambda module: Query(make(module))
