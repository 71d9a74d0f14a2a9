"""Everything that differs between operating systems, processors and versions of CPython.

`host` picks this process's `OperatingSystem` and `Architecture`, which are plain descriptions.
`cpython` knows the layouts of objects that generated code reads. The system calls are in three back
ends, `linux`, `posix` and `windows`. Import their modules from this package, to get the host's:

    memory       pages for code and data
    libraries    symbols
    processes    this process: cores, thread keys, the environment
    supervision  the application's end of a worker
    confinement  the worker's own end
"""

import sys
from typing import TYPE_CHECKING

from .host import SYSTEM

__all__ = ["confinement", "libraries", "memory", "processes", "supervision"]

if TYPE_CHECKING:
    from .linux import confinement, libraries, memory, processes, supervision
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(name)
        __import__(module := f"{__name__}.{SYSTEM.back_end}.{name}")
        return sys.modules[module]
