"""What the rest of the package needs to know about an operating system."""

from collections.abc import Mapping
from typing import NamedTuple

GUARD, DEBUG, PERF_MAP, EXCEPTIONS = "guard", "debug", "perf_map", "C++ exception handling"


class OperatingSystem(NamedTuple):
    """One operating system, with its C library and its ABI."""

    name: str
    back_end: str  # the package that makes its system calls
    features: tuple[str, ...]
    triple: str  # empty for LLVM's own idea of the host. Objects are ELF on every system
    triple_words: tuple[str, ...]  # those that name it in a source's triple
    mangling: str  # as its compilers write it in a data layout
    library_file: str  # for a linker name
    runtime_libraries: tuple[str, ...]  # the C library's mathematics comes first
    glue_names: Mapping[str, str]  # its own names for the functions that glue calls
    # The IR of i32 @start.threads(key, its destructor, mutex, lock, unlock). Zero means success.
    start_threads: str
    key_rounds: int = 3  # how often it can be relied on to call a key's destructor
    has_got: bool = True  # whether LLVM uses one for symbols that may be far away
    has_dso_handles: bool = False  # whether fork and quick-exit handlers can be taken back
    has_microsoft_abi: bool = False  # then LLVM probes each large frame unasked, with __chkstk
    needs_self_test: bool = False
    page_size: int = 0  # to imitate, if any
    invalid_operation: int = 1  # FE_INVALID


_START_POSIX_THREADS = """
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr, ptr)
define internal i32 @start.threads(ptr %key, ptr %end, ptr %mutex, ptr %lock, ptr %unlock) {
entry:
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  %failure = call i32 @pthread_key_create(ptr %key, ptr %end)
  %created = icmp eq i32 %failure, 0
  br i1 %created, label %hook, label %done
hook: ; only glibc reads the last argument
  %second = call i32 @pthread_atfork(ptr %lock, ptr %unlock, ptr %unlock, ptr null)
  ret i32 %second
done:
  ret i32 %failure
}
"""
_START_WINDOWS_THREADS = """
declare i32 @FlsAlloc(ptr)
define internal i32 @start.threads(ptr %key, ptr %end, ptr %mutex, ptr %lock, ptr %unlock) {
  %index = call i32 @FlsAlloc(ptr %end)
  store i32 %index, ptr %key
  %failed = icmp eq i32 %index, -1
  %error = select i1 %failed, i32 11, i32 0 ; EAGAIN
  ret i32 %error
}
"""

LINUX = OperatingSystem(
    name="Linux",
    back_end="linux",
    features=(GUARD, DEBUG, PERF_MAP, EXCEPTIONS),
    triple="",
    triple_words=("linux",),
    mangling="m:e",
    library_file="lib{}.so",
    runtime_libraries=(
        "libm.so.6",
        "libgcc_s.so.1",
        "libatomic.so.1",
        "librt.so.1",
        "libmvec.so.1",
    ),
    glue_names={"pthread_atfork": "__register_atfork"},
    start_threads=_START_POSIX_THREADS,
    has_dso_handles=True,
)
MACOS = OperatingSystem(
    name="macOS",
    back_end="posix",
    features=(),
    triple="arm64-apple-macosx12.0.0-unknown-elf",
    triple_words=("darwin", "macos"),
    mangling="m:o",
    library_file="lib{}.dylib",
    runtime_libraries=("/usr/lib/libSystem.B.dylib",),
    glue_names={"__errno_location": "__error"},
    start_threads=_START_POSIX_THREADS,
    needs_self_test=True,
)
WINDOWS = OperatingSystem(
    name="Windows",
    back_end="windows",
    features=(),
    triple="x86_64-pc-windows-msvc-elf",
    triple_words=("windows", "win32", "mingw"),
    mangling="m:w",
    library_file="{}.dll",
    # Only the old C library exports printf and its kin.
    runtime_libraries=(
        "ucrtbase.dll",
        "vcruntime140.dll",
        "kernel32.dll",
        "msvcrt.dll",
        "ntdll.dll",
    ),
    glue_names={
        "PyLong_FromLong": "PyLong_FromLongLong",  # a long has 32 bits
        "PyLong_FromUnsignedLong": "PyLong_FromUnsignedLongLong",
        "pthread_getspecific": "FlsGetValue",
        "pthread_setspecific": "FlsSetValue",
        "pthread_mutex_lock": "AcquireSRWLockExclusive",
        "pthread_mutex_unlock": "ReleaseSRWLockExclusive",
        "write": "_write",
        "__errno_location": "_errno",
        **dict.fromkeys(("dlsym", "pthread_key_create", "madvise"), "abort"),  # never called there
    },
    start_threads=_START_WINDOWS_THREADS,
    key_rounds=1,
    invalid_operation=16,
    has_got=False,
    has_microsoft_abi=True,
)

# For tests on Linux: macOS's back end and size of page, and with "apple" its ABI too.
_POSIX = LINUX._replace(
    name="Linux with the POSIX back end",
    back_end="posix",
    features=(),
    has_dso_handles=False,
    needs_self_test=True,
    page_size=16 << 10,
)
IMITATIONS = {
    "posix": _POSIX,
    "apple": _POSIX._replace(triple=MACOS.triple, triple_words=MACOS.triple_words, mangling="m:o"),
}
