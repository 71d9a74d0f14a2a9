"""Keys for the pieces of glue: a file of shared routines, or a signature's thunk or callback."""

from .signature import from_key

REFUSE, RELEASED = "jitactors.refuse", "jitactors.released"
UNWIND_INDEX = "jitactors.unwind_index"
THUNK, CALLBACK = "thunk ", "callback "
CORE, THREADS, GUARDS, PROFILES = "core", "threads", "guards", "profiles"
UFUNCS, UFUNC = "ufuncs", "jitactors.ufunc"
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


def routines_with(name: str) -> str:
    """The key of the routines that have one which generated code calls."""
    return (
        PROFILES
        if name.startswith(PROFILING)
        else KERNELS
        if name.startswith(KERNEL_RUNTIME)
        else THREADS
    )


def routines_for(keys: list[str]) -> list[str]:
    """The keys of the shared routines that these thunks and callbacks call."""
    wanted = [CORE]
    if any("ptr" in key for key in keys):
        wanted.append("buffers")
    if any("arrow " in key for key in keys):
        wanted.append("arrow")
    if any(map(_has_wide_values, keys)):
        wanted.append("wide")
    if any("strided " in key or "[:" in key or "bytes" in key for key in keys):
        wanted.append("arrays")
    if any(key.startswith((CALLBACK, GUARDS, KERNELS)) for key in keys):
        wanted.append("callbacks")
    return wanted


def _has_wide_values(key: str) -> bool:
    if not key.startswith((THUNK, CALLBACK)):
        return False
    signature = from_key(key.partition(" ")[2])
    return signature.result.is_wide or any(each.type.is_wide for each in signature.parameters)
