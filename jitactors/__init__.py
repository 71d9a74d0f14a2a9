"""An actor-based concurrent JIT: compile LLVM IR, call it, swap it and free it."""

from . import aio, blocking, messages
from ._api.artifact import Artifact
from ._api.jit import Jit, open_jit
from ._api.query import Query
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
from ._language import Formula, Kernel, formula, kernel
from ._native import Native, native
from ._native import _rebuild_ufunc as _rebuild_ufunc
from ._runtime.calls.callbacks import callback
from ._runtime.calls.function import Function
from ._runtime.handles import Module, Namespace
from ._version import VERSION as _VERSION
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

# Tracebacks and pickles then use the public names, which do not move.
for _name in __all__:
    if callable(_object := globals()[_name]) and _object is not Reply:
        _object.__module__ = __name__
