"""The functions of a POSIX system's C library, with their types."""

import ctypes
import functools
import os


@functools.cache
def libc() -> ctypes.PyDLL:
    # A PyDLL keeps the GIL. These calls are short, and to let go of the GIL beside a busy thread
    # would cost the event loop a whole switch interval each time.
    library = ctypes.PyDLL(None, use_errno=True)
    word, integer, text, pointer = ctypes.c_size_t, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p
    for name, result, arguments in (
        ("mmap", ctypes.c_ssize_t, (word, word, integer, integer, integer, word)),
        ("munmap", integer, (word, word)),
        ("madvise", integer, (word, word, integer)),
        ("fallocate", integer, (integer, integer, word, word)),
        ("pwrite", ctypes.c_ssize_t, (integer, text, word, word)),
        ("mprotect", integer, (word, word, integer)),
        ("dlsym", word, (word, text)),
        ("dlvsym", word, (word, text, text)),
        ("dladdr1", integer, (word, pointer, pointer, integer)),
        ("getauxval", word, (word,)),
    ):
        if function := getattr(library, name, None):  # some are glibc's own
            function.restype, function.argtypes = result, arguments
    return library


def checked(result: int) -> int:
    """Return a call's result, or raise OSError for -1."""
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
