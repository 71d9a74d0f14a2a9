"""The system and the architecture of this process, and whether jitactors can run here."""

import contextlib
import os
import sys

from .._errors import JitError
from .aarch64 import AARCH64, AARCH64_MACOS
from .systems import IMITATIONS, LINUX, MACOS, WINDOWS
from .x86_64 import X86_64, X86_64_WINDOWS

SUPPORTED = (
    "Linux on x86-64 and AArch64 with glibc, Windows on x86-64 and macOS on arm64, with 64-bit "
    "CPython 3.11 or later"
)
_PLATFORMS = {
    ("linux", "x86_64"): (LINUX, X86_64),
    ("linux", "aarch64"): (LINUX, AARCH64),
    ("darwin", "arm64"): (MACOS, AARCH64_MACOS),
    ("win32", "AMD64"): (WINDOWS, X86_64_WINDOWS),
}
# On Windows it is the interpreter's own that counts, and the version has that in brackets.
_MACHINE = (
    os.uname().machine if hasattr(os, "uname") else sys.version.rpartition("(")[2].strip(")]")
)

# On other systems nothing is ever linked, so any description lets the package import.
SYSTEM, HOST = _PLATFORMS.get((sys.platform, _MACHINE), (MACOS, X86_64))
if SYSTEM is LINUX:
    SYSTEM = IMITATIONS.get(os.environ.get("JITACTORS_TEST_IMITATE", ""), LINUX)


def unsupported() -> str | None:
    """Say what this platform is, if jitactors cannot run on it."""
    if (sys.platform, _MACHINE) not in _PLATFORMS or sys.maxsize < 2**32:
        return f"{sys.platform} on {_MACHINE} ({sys.maxsize.bit_length() + 1}-bit)"
    if sys.implementation.name != "cpython":
        return sys.implementation.name
    return "Linux without glibc" if sys.platform == "linux" and not _has_glibc() else None


def _has_glibc() -> bool:
    with contextlib.suppress(ValueError, OSError):
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    return False


def require(feature: str, advice: str = "") -> None:
    if feature not in SYSTEM.features:
        raise JitError(f"{feature} is not available on {SYSTEM.name}{advice}")
