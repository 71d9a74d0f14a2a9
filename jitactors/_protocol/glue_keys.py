"""Keys for the pieces of glue: a file of shared routines, or a signature's thunk or callback."""

from .._platform.objects import IS_FREE_THREADED
from .signature import from_key

REFUSE, RELEASED = "jitactors.refuse", "jitactors.released"
UNWIND_INDEX = "jitactors.unwind_index"
# A signature's first thunk is not optimised. It counts its calls, to ask for a hot one that is.
THUNK, HOT_THUNK, CALLBACK = PER_SIGNATURE = "thunk ", "hot_thunk ", "callback "
# One thunk for every signature of up to so many ints and pointers, which a function's shape lists.
WORD_THUNK, MOST_WORDS = THUNK + "ptr words", 6
WORD_KINDS = "void", "i32", "i64", "ptr"  # two bits each: the parameters, and then the result
CORE, THREADS, GUARDS, PROFILES = "core", "threads", "guards", "profiles"
UFUNCS, UFUNC = "ufuncs", "jitactors.ufunc"
LARGE = GUARDS, UFUNCS  # each takes as long to make as the routines that it calls
RUNTIME = "jitactors.runtime."  # how the names of the routines under THREADS start
PROFILING = RUNTIME + "profile."  # and those under PROFILES
KERNELS, KERNEL_RUNTIME = "kernels", RUNTIME + "kernel."
DISPATCH = "dispatch"
THREAD_DESTRUCTOR_COUNT = "jitactors.thread_destructors"  # a variable in programs that have any
# What code generation may refer to unasked, and a worker can supply if no library does.
HELPER_PREFIXES = (
    *("__trunc", "__extend", "__float", "__fix", "__divti3", "__udivti3", "__modti3", "__umodti3"),
    *("__aarch64_", "__cpu_features2", "__init_cpu_features"),
)
# The glue that generated code calls unasked, and that a guard may leave at any instruction.
STATELESS_PREFIXES = (*HELPER_PREFIXES, PROFILING, RUNTIME + "address")


def counts_calls(key: str) -> bool:
    """Whether it is a first thunk. Without the GIL, threads would contend for the count."""
    return key.startswith(THUNK) and not IS_FREE_THREADED


def is_optimised(key: str) -> bool:
    """That makes a thunk a tenth quicker to call, and four times as slow to make."""
    return key == WORD_THUNK or not counts_calls(key)


def routines_with(name: str) -> str:
    """The key of the routines that have one which generated code calls."""
    if name.startswith(PROFILING):
        return PROFILES
    return KERNELS if name.startswith(KERNEL_RUNTIME) else THREADS


def routines_for(keys: list[str]) -> list[str]:
    """The keys of the shared routines that these thunks and callbacks call."""
    wanted = [CORE]
    if any("ptr" in key for key in keys):
        wanted.append("buffers")
    if any("arrow " in key for key in keys):
        wanted.append("arrow")
    if WORD_THUNK in keys:
        wanted.append("words")
    if any(map(_has_wide_values, keys)):
        wanted.append("wide")
    if any("strided " in key or "[:" in key or "bytes" in key for key in keys):
        wanted.append("arrays")
    if any(key.startswith((CALLBACK, GUARDS, KERNELS)) for key in keys):
        wanted.append("callbacks")
    return wanted


def _has_wide_values(key: str) -> bool:
    if not key.startswith(PER_SIGNATURE) or key == WORD_THUNK:
        return False
    signature = from_key(key.partition(" ")[2])
    return signature.result.is_wide or any(each.type.is_wide for each in signature.parameters)
