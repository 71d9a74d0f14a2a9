"""The requests for `ask` and `send`. Each does what the Jit method of its name does."""

from ._api.requests import (
    Build,
    Compile,
    CreateNamespace,
    FreeGeneratedCode,
    GetStatistics,
    Inspect,
    Load,
    Query,
    Reoptimize,
    Replace,
    Reply,
    Vectorize,
    WaitIdle,
)

__all__ = [
    "Build",
    "Compile",
    "CreateNamespace",
    "FreeGeneratedCode",
    "GetStatistics",
    "Inspect",
    "Load",
    "Query",
    "Reoptimize",
    "Replace",
    "Reply",
    "Vectorize",
    "WaitIdle",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
