"""Symbols that come from outside: libraries, the process and the compiler's runtime."""

import errno
import functools
import os
from collections.abc import Iterable

from .._errors import LinkError
from .._platform import libraries
from .._platform.libraries import PROCESS
from .._protocol.patterns import pattern

_STATIC_ONLY = ("atexit", "at_quick_exit", "pthread_atfork")
# __builtin_cpu_supports and target_clones use these. libgcc_s has them, but hidden from dlsym.
_VERSIONED = {"__cpu_model": b"GCC_4.8.0", "__cpu_indicator_init": b"GCC_4.8.0"}
_SIGNS_OF_THROWING = "__cxa_throw", "rust_eh_personality"
# LLVM knows these, whether or not this machine's C library has them.
_RARE_BUILTIN = pattern(
    r"strlcpy|strlcat|reallocf|flsl{0,2}|[fs]?iprintf|memset_pattern\d+"
    r"|vec_(malloc|calloc|realloc|free)"
    r"|(exp10|roundeven|fmaximum_num|fminimum_num|sincospi)[fl]?"
)

# The process's own state: a library is opened once, and for good.
_handles: dict[str, tuple[int, ...]] = {}
_found: dict[str, tuple[int, int]] = {}
throwing_libraries: set[int] = set()


def are_open(names: Iterable[str]) -> bool:
    return all(name in _handles for name in names)


def open_libraries(names: Iterable[str]) -> None:
    """This reads files and runs their code, so use a thread."""
    # First, or a library that brings both unwinders would bind libgcc's inner calls to LLVM's.
    _runtime("libgcc_s.so.1")
    for name in names:
        try:
            handle = libraries.open_library(name)
        except OSError as error:
            raise LinkError(f"cannot open the library {name!r}: {error}") from None
        if any(libraries.find_symbol(handle, each) for each in _SIGNS_OF_THROWING):
            throwing_libraries.add(handle)
        _handles[name] = handle, *_those_installed(libraries.COMPANIONS.get(name, ()))


def _those_installed(names: Iterable[str]) -> list[int]:
    handles = []
    for name in names:
        try:
            handles.append(libraries.open_library(name))
        except OSError as error:
            # An absent library's symbols are reported as undefined. Other trouble may pass.
            if os.strerror(errno.ENOENT) not in str(error):
                raise LinkError(f"cannot open the library {name!r}: {error}") from None
    return handles


@functools.cache
def _runtime(name: str) -> list[int]:
    return _those_installed([name])


def in_libraries(name: str, listed: Iterable[str]) -> tuple[int, int] | None:
    """The address of `name` for code linked with these open libraries, and the handle it is in."""
    for library in listed:
        for handle in _handles[library]:
            if address := libraries.find_symbol(handle, name, _VERSIONED.get(name)):
                first = libraries.find_symbol(PROCESS, name)
                is_interposed = first not in (0, address) and _interposes(first, address, handle)
                return (first, PROCESS) if is_interposed else (address, handle)
    return None


def _interposes(first: int, found: int, handle: int) -> bool:
    """Whether the process's first definition beats one that was found through a listed library.

    It must where everything else uses it: a preloaded malloc, or the executable's copy of a
    variable. Only a listed library's own definitions override the rest of the process.
    """
    winner, loser = libraries.definition_at(first), libraries.definition_at(found)
    if winner is None or loser is None:
        return False
    return (
        loser.library != libraries.identity(handle)
        or loser.library == libraries.c_library()
        or winner.library in libraries.preloaded()
        or (winner.is_data and winner.library == libraries.executable())
    )


def locate(name: str, listed: Iterable[str] = ()) -> tuple[int, int] | None:
    """Like `in_libraries`, and then in the process and the runtime."""
    if listed and (found := in_libraries(name, listed)):
        return found
    if name in _found:
        return _found[name]
    for library in (None, *libraries.RUNTIME_LIBRARIES):
        for handle in _runtime(library) if library else [PROCESS]:
            if address := libraries.find_symbol(handle, name, _VERSIONED.get(name)):
                return _found.setdefault(name, (address, handle))
    return None


def find(name: str, listed: Iterable[str] = ()) -> int:
    """The address that `locate` gives, or 0."""
    found = locate(name, listed)
    return found[0] if found else 0


@functools.lru_cache(maxsize=1024)
def is_thread_local(address: int) -> bool:
    """For what `locate` found: each thread's copy lies outside every library's file."""
    return libraries.definition_at(address) is None


def is_function(address: int) -> bool:
    found = libraries.definition_at(address)
    return bool(found and not found.is_data)


def is_in_c_library(name: str) -> bool:
    """Whether libc or libm has it, apart from the names that they reserve."""
    libm = _runtime(libraries.RUNTIME_LIBRARIES[0])  # which links to libc
    return not name.startswith("_") and any(libraries.find_symbol(each, name) for each in libm)


def is_mathematical(name: str) -> bool:
    """Whether libm itself has it."""
    return any(
        (found := libraries.definition_at(libraries.find_symbol(each, name)))
        and found.library == libraries.identity(each)
        for each in _runtime(libraries.RUNTIME_LIBRARIES[0])
    )


@functools.lru_cache(maxsize=1 << 14)
def may_be_builtin(name: str) -> bool:
    """Whether LLVM, or our own exit support, might claim to know a function of this name."""
    known = name.startswith("_") or name in _STATIC_ONLY or _RARE_BUILTIN.fullmatch(name)
    return bool(known or find(name))
