"""Symbols that come from outside: libraries, the process and the compiler's runtime."""

import functools
from collections.abc import Iterable

from .._errors import LinkError
from .._platform import libraries
from .._platform.host import SYSTEM
from .._protocol.patterns import pattern

_STATIC_ONLY = ("atexit", "at_quick_exit", "pthread_atfork")
_SIGNS_OF_THROWING = "__cxa_throw", "rust_eh_personality"
# LLVM knows these, whether or not this machine's C library has them.
_RARE_BUILTIN = pattern(
    r"strlcpy|strlcat|reallocf|flsl{0,2}|[fs]?iprintf|memset_pattern\d+"
    r"|vec_(malloc|calloc|realloc|free)"
    r"|(exp10|roundeven|fmaximum_num|fminimum_num|sincospi)[fl]?"
)
_RESERVED_BUILTIN = pattern(r"_Z(n[wa]m|d[la]Pv)|__(sin|cos|exp10|cxa_|small_|\w+_chk$)")

# The process's own state: a library is opened once, and for good.
_handles: dict[str, tuple[int, ...]] = {}
_found: dict[str, tuple[int, int]] = {}
throwing_libraries: set[int] = set()


def are_open(names: Iterable[str]) -> bool:
    return all(name in _handles for name in names)


def open_libraries(names: Iterable[str]) -> None:
    """Open libraries for good. This reads files and runs their code, so use a thread."""
    for name in names:
        [handle] = _open([name], may_be_absent=False)
        if any(libraries.find_symbol(handle, each) for each in _SIGNS_OF_THROWING):
            throwing_libraries.add(handle)
        _handles[name] = handle, *_open(libraries.COMPANIONS.get(name, ()), may_be_absent=True)


def _open(names: Iterable[str], may_be_absent: bool) -> list[int]:
    handles = []
    for name in names:
        try:
            handles.append(libraries.open_library(name))
        except OSError as error:
            # An absent library's symbols are reported as undefined. Other trouble may pass.
            if not (may_be_absent and libraries.is_absent(error)):
                raise LinkError(f"cannot open the library {name!r}: {error}") from None
    return handles


@functools.cache
def _runtime(name: str = SYSTEM.runtime_libraries[0]) -> list[int]:
    """Open a library of the runtime, if it is installed. The first is libm, which links to libc."""
    return _open([name], may_be_absent=True)


def in_libraries(name: str, listed: Iterable[str]) -> tuple[int, int] | None:
    """Return a name's address for code linked with these open libraries, and its library."""
    for library in listed:
        for handle in _handles[library]:
            if address := libraries.find_symbol(handle, name):
                first = libraries.find_symbol(libraries.PROCESS, name)
                is_interposed = first not in (0, address) and libraries.interposes(
                    first, address, handle
                )
                return (first, libraries.PROCESS) if is_interposed else (address, handle)
    return None


def locate(name: str, listed: Iterable[str] = ()) -> tuple[int, int] | None:
    """Look for a name as `in_libraries` does, and then in the process and the runtime."""
    if listed and (found := in_libraries(name, listed)):
        return found
    if name in _found:
        return _found[name]
    for library in (None, *SYSTEM.runtime_libraries):
        handles = _runtime(library) if library else [libraries.PROCESS]
        for handle in handles:
            if address := libraries.find_symbol(handle, name):
                return _found.setdefault(name, (address, handle))
    return None


def find(name: str, listed: Iterable[str] = ()) -> int:
    """Return the address that `locate` gives, or 0."""
    found = locate(name, listed)
    return found[0] if found else 0


def is_in_c_library(name: str) -> bool:
    """Whether libc or libm has it, apart from the names that they reserve."""
    return not name.startswith("_") and any(
        libraries.find_symbol(each, name) for each in _runtime()
    )


def is_mathematical(name: str) -> bool:
    """Whether libm itself has it."""
    return any(libraries.defines(each, name) for each in _runtime())


def may_be_invented(name: str) -> bool:
    """Whether LLVM might add a call to it. Unlike `may_be_builtin`, this holds for few names."""
    is_listed = _RARE_BUILTIN.fullmatch(name) or _RESERVED_BUILTIN.match(name)
    return bool(is_listed) or any(libraries.find_symbol(each, name) for each in _runtime())


@functools.lru_cache(maxsize=1 << 14)
def may_be_builtin(name: str) -> bool:
    """Whether LLVM, or our own exit support, might claim to know a function of this name."""
    known = name.startswith("_") or name in _STATIC_ONLY or _RARE_BUILTIN.fullmatch(name)
    return bool(known or find(name))
