"""An actor-based concurrent JIT: compile LLVM IR, call it, swap it and free it."""

import importlib
from typing import TYPE_CHECKING

from ._errors import (
    ClosedError,
    CompileError,
    CompilerCrashed,
    CompileTimeout,
    JitError,
    LinkError,
    MemoryLimitError,
    NotLoadedError,
    SignatureError,
    Trap,
)
from ._version import VERSION as _VERSION

if TYPE_CHECKING:
    from . import aio, blocking, messages
    from ._api.artifact import Artifact
    from ._api.jit import Jit
    from ._api.opening import open_jit
    from ._api.query import Query
    from ._language import Formula, Kernel, formula, kernel
    from ._native import Native, native
    from ._runtime.calls.callbacks import callback
    from ._runtime.calls.function import Function
    from ._runtime.handles import Module, Namespace
    from .messages import Reply

__version__ = _VERSION
__all__ = [
    "Artifact",
    "ClosedError",
    "CompileError",
    "CompileTimeout",
    "CompilerCrashed",
    "Formula",
    "Function",
    "Jit",
    "JitError",
    "Kernel",
    "LinkError",
    "MemoryLimitError",
    "Module",
    "Namespace",
    "Native",
    "NotLoadedError",
    "Query",
    "Reply",
    "SignatureError",
    "Trap",
    "aio",
    "blocking",
    "callback",
    "formula",
    "kernel",
    "messages",
    "native",
    "open_jit",
]

# Each of these is imported when one of its names is first asked for, so a Jit can start its
# workers before the slow imports.
_HOMES = {
    "._api.artifact": ["Artifact"],
    "._api.jit": ["Jit"],
    "._api.opening": ["open_jit"],
    "._api.query": ["Query"],
    "._language": ["Formula", "Kernel", "formula", "kernel"],
    "._native": ["Native", "native", "_rebuild_ufunc"],
    "._runtime.calls.callbacks": ["callback"],
    "._runtime.calls.function": ["Function"],
    "._runtime.handles": ["Module", "Namespace"],
}


def _publish(*things: object) -> None:
    """Tracebacks and pickles then use the public names, which do not move."""
    for each in things:
        each.__module__ = __name__


def _load(name: str) -> object:
    if name in ("aio", "blocking", "messages"):
        return importlib.import_module(f".{name}", __name__)
    if name == "Reply":
        return importlib.import_module(".messages", __name__).Reply
    for home, names in _HOMES.items():
        if name in names:
            module = importlib.import_module(home, __name__)
            found = {each: getattr(module, each) for each in names}
            _publish(*found.values())
            globals().update(found)
            return found[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *[name for name in globals() if name.startswith("__")]]


_publish(*[globals()[name] for name in __all__ if name in globals()])
if not TYPE_CHECKING:  # which would then accept any name
    __getattr__ = _load
