"""C++ exceptions and Rust panics, as the Itanium ABI has them in libstdc++ and in libc++abi."""

import ctypes

from ..._platform import libraries, pages
from ..._platform.libc import libc

_HEADER_SIZE = 32  # of an _Unwind_Exception. The thrown object follows it
_TYPE_OFFSET = -112  # from the object
# From a rethrown exception's header to the address of the object, for each runtime.
_PRIMARY_OFFSETS = {b"GNUCC++": -80, b"CLNGC++": -88}
_CAN_CATCH, _WHAT = 4, 2  # in the virtual tables of type_info and of std::exception


def describe(exception: int) -> str:
    runtime, is_rethrown = _class_of(exception)
    if runtime not in _PRIMARY_OFFSETS:
        return "Rust panic" if b"RUS" in runtime or b"SUR" in runtime else "foreign exception"
    thrown = (
        _word(exception + _PRIMARY_OFFSETS[runtime]) if is_rethrown else exception + _HEADER_SIZE
    )
    kind, base = _word(thrown + _TYPE_OFFSET), _symbol(exception, "_ZTISt9exception")
    name = _demangled(exception, _word(kind + 8))
    adjusted = ctypes.c_size_t(thrown)
    if base and _call(_method(base, _CAN_CATCH), base, kind, ctypes.addressof(adjusted), 1) & 1:
        what = _call(_method(adjusted.value, _WHAT), adjusted.value)
        return f"C++ exception {name} ({ctypes.string_at(what).decode(errors='replace')})"
    return f"C++ exception {name}"


def destroy(exception: int) -> None:
    """A panic's payload stays: Rust ends the process if anyone else deletes one."""
    if _class_of(exception)[0] in _PRIMARY_OFFSETS:
        begin, end = (_symbol(exception, f"__cxa_{each}_catch") for each in ("begin", "end"))
        if begin and end:
            _call(begin, exception)
            _call(end)


def _class_of(exception: int) -> tuple[bytes, int]:
    letters = _word(exception).to_bytes(8)
    return letters[:7], letters[7]


def _symbol(exception: int, name: str) -> int:
    """Look in the library that threw the exception, where its clean-up function lies."""
    return libraries.find_symbol(libraries.library_at(_word(exception + 8)), name)


def _demangled(exception: int, name: int) -> str:
    name += ctypes.string_at(name, 1) == b"*"  # which marks a local type
    demangle = _symbol(exception, "__cxa_demangle")
    readable = demangle and _call(demangle, name, 0, 0, 0)
    text = ctypes.string_at(readable or name).decode(errors="replace")
    libc().free(ctypes.c_size_t(readable))
    return text


def _word(address: int) -> int:
    return pages.load_words(address, 1)[0]


def _method(instance: int, number: int) -> int:
    return _word(_word(instance) + 8 * number)


def _call(address: int, *arguments: int) -> int:
    kind = ctypes.PYFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(arguments))
    return int(kind(address)(*arguments))
