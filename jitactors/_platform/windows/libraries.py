"""DLLs. Windows has no global scope, so the interpreter's own DLL stands for the process."""

import ctypes
import os

from ..host import SYSTEM
from ..posix.libraries import COMPANIONS as COMPANIONS
from ..posix.libraries import PROCESS as PROCESS
from ..posix.libraries import defines as defines
from ..posix.libraries import interposes as interposes
from ..posix.libraries import is_function as is_function
from ..posix.libraries import is_thread_local as is_thread_local
from .kernel import kernel

_IN_THE_C_LIBRARY = ("c", "m")


def find_symbol(handle: int, name: str) -> int:
    encoded = name.encode(errors="surrogateescape")
    return int(kernel.GetProcAddress(handle or ctypes.pythonapi._handle, encoded))


def open_library(name: str) -> int:
    """Open a library by path, file name or linker name. It is never closed."""
    if name in _IN_THE_C_LIBRARY:
        name = SYSTEM.runtime_libraries[0]
    file = name if os.path.splitext(name)[1] else SYSTEM.library_file.format(name)
    return ctypes.CDLL(file)._handle


def is_absent(error: OSError) -> bool:
    return isinstance(error, FileNotFoundError)
