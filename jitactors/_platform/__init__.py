"""Everything that differs between operating systems, processors and versions of CPython.

`host` picks this process's `System` and `Architecture`, which are plain descriptions. `cpython`
knows the layouts of objects that generated code reads. The system calls are in three back ends,
`linux`, `posix` and `windows`. Import their modules from this package, to get the host's:

    memory       pages for code and data
    libraries    symbols
    processes    this process: cores, thread keys, the environment
    supervision  the application's end of a worker
    confinement  the worker's own end
    folders      the files of the cache
"""

import sys
from typing import TYPE_CHECKING

from .host import SYSTEM

if TYPE_CHECKING:
    from .linux import confinement, libraries, memory, processes, supervision
    from .posix import folders

__all__ = ["confinement", "folders", "libraries", "memory", "processes", "supervision"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(name)
    back_end = "posix" if (name, SYSTEM.back_end) == ("folders", "linux") else SYSTEM.back_end
    __import__(module := f"{__name__}.{back_end}.{name}")
    return sys.modules[module]
