"""The architecture of this process, and whether jitactors can run here."""

import functools
import sys

from . import processes
from .aarch64 import AARCH64
from .x86_64 import X86_64

_ARCHITECTURES = {each.names[0]: each for each in (X86_64, AARCH64)}

# On other systems nothing is ever linked, so any description lets the package import.
HOST = _ARCHITECTURES.get(processes.machine() or "", X86_64)

SUPPORTED = "Linux on x86-64 and AArch64, with 64-bit CPython 3.11 or later and the GIL"


@functools.cache
def unsupported() -> str | None:
    """Say what this platform is, if jitactors cannot run on it."""
    import platform  # not at the top: workers do not need these, and must start quickly
    import sysconfig

    if processes.machine() not in _ARCHITECTURES:
        return f"{sys.platform} on {platform.machine()} ({sys.maxsize.bit_length() + 1}-bit)"
    if sys.implementation.name != "cpython":
        return sys.implementation.name
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "a free-threaded build of CPython"
    return None
