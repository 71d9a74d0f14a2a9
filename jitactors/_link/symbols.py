"""Symbols that come from outside: libraries, the process and the compiler's runtime."""

import contextlib
import functools
import re
from collections.abc import Iterable

from .. import _os
from .._errors import LinkError

_STATIC_ONLY = ("atexit", "at_quick_exit", "pthread_atfork")
# __builtin_cpu_supports and target_clones use these. libgcc_s has them, but hidden from dlsym.
_VERSIONED = {"__cpu_model": b"GCC_4.8.0", "__cpu_indicator_init": b"GCC_4.8.0"}
# LLVM knows these, whether or not this machine's C library has them.
_RARE_BUILTIN = re.compile(
    r"strlcpy|strlcat|reallocf|flsl{0,2}|[fs]?iprintf|memset_pattern\d+"
    r"|vec_(malloc|calloc|realloc|free)"
    r"|(exp10|roundeven|fmaximum_num|fminimum_num|sincospi)[fl]?"
)

_libraries: dict[str, int] = {}
_found: dict[str, int] = {}
throwing_libraries: set[str] = set()


def are_open(libraries: Iterable[str]) -> bool:
    return all(name in _libraries for name in libraries)


def open_libraries(libraries: Iterable[str]) -> None:
    """Open libraries for good. This reads files and runs their code, so use a thread."""
    for name in libraries:
        try:
            handle = _os.open_library(name)
        except OSError as error:
            raise LinkError(f"cannot open the library {name!r}: {error}") from None
        if _os.find_symbol(handle, "__cxa_throw"):
            throwing_libraries.add(name)
        _libraries[name] = handle


@functools.cache
def _runtime() -> list[int]:
    handles = []
    for name in _os.RUNTIME_LIBRARIES:
        with contextlib.suppress(OSError):  # its symbols are then reported as undefined
            handles.append(_os.open_library(name))
    return handles


def _search(handles: Iterable[int], name: str) -> int:
    version = _VERSIONED.get(name)
    return next((found for each in handles if (found := _os.find_symbol(each, name, version))), 0)


def find(name: str, libraries: Iterable[str] = ()) -> int:
    """The address of `name` in the open `libraries`, the process or the runtime, or 0."""
    if libraries and (address := _search(map(_libraries.__getitem__, libraries), name)):
        return address
    if name not in _found:
        address = _os.find_symbol(0, name) or _search(_runtime(), name)
        if not address:
            return 0
        _found[name] = address
    return _found[name]


def is_in_c_library(name: str) -> bool:
    """Whether libc or libm has it, apart from the names that they reserve."""
    return not name.startswith("_") and _search(_runtime()[:1], name) != 0  # libm links to libc


def may_be_builtin(name: str) -> bool:
    """Whether LLVM, or our own exit support, might claim to know a function of this name."""
    known = name.startswith("_") or name in _STATIC_ONLY or _RARE_BUILTIN.fullmatch(name)
    return bool(known or find(name))
