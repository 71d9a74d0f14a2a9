"""What a C toolchain links into each program statically, written as IR: exit handlers.

It is compiled apart, and linked into the first build. Later builds reach it by name.
"""

from collections.abc import Collection
from typing import NamedTuple

from ..._link import symbols
from ..._platform.host import SYSTEM
from ..._protocol.glue_keys import RUNTIME, THREAD_DESTRUCTOR_COUNT
from ..ir import lexer

# It marks the descriptors that are a program's own. It is as large as one thread's copies, and
# never touched, so that those count against the memory limit of any Jit that loads the image.
THREAD_LOCAL_OWNER = "jitactors.thread_local_owner"

# Exit handlers go on a list of the program's own, which runs with its destructors. On the C
# library's list they would run at interpreter exit, or after their code had been freed.
_EXIT_CORE = """
@jitactors.handlers = internal global ptr null
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @__cxa_finalize(ptr)
declare i32 @__register_atfork(ptr, ptr, ptr, ptr)
declare i32 @__cxa_at_quick_exit(ptr, ptr)

define internal i32 @jitactors.push(ptr %function, ptr %first, ptr %second) nounwind {
  %node = call ptr @malloc(i64 32)
  %failed = icmp eq ptr %node, null
  br i1 %failed, label %refuse, label %fill
fill:
  %at1 = getelementptr ptr, ptr %node, i64 1
  %at2 = getelementptr ptr, ptr %node, i64 2
  %at3 = getelementptr ptr, ptr %node, i64 3
  store ptr %function, ptr %at1
  store ptr %first, ptr %at2
  store ptr %second, ptr %at3
  %next = atomicrmw xchg ptr @jitactors.handlers, ptr %node seq_cst
  store ptr %next, ptr %node
  ret i32 0
refuse:
  ret i32 -1
}

define internal void @jitactors.exit() nounwind {
entry:
  br label %look
look:
  %node = load atomic ptr, ptr @jitactors.handlers seq_cst, align 8
  %empty = icmp eq ptr %node, null
  br i1 %empty, label %done, label %run
run:
  %entry4 = load [4 x ptr], ptr %node
  %next = extractvalue [4 x ptr] %entry4, 0
  %function = extractvalue [4 x ptr] %entry4, 1
  %first = extractvalue [4 x ptr] %entry4, 2
  %second = extractvalue [4 x ptr] %entry4, 3
  store atomic ptr %next, ptr @jitactors.handlers seq_cst, align 8
  call void @free(ptr %node)
  call void %function(ptr %first, ptr %second)
  br label %look
done:
  ret void
}

@__dso_handle = hidden global i8 0
"""

# Each has its parameters, and the call that gives its result.
_EXIT_FUNCTIONS = {
    "__cxa_atexit": ("ptr %f, ptr %a, ptr %dso", "@jitactors.push(ptr %f, ptr %a, ptr null)"),
    "atexit": ("ptr %f", "@jitactors.push(ptr %f, ptr null, ptr null)"),
    "on_exit": ("ptr %f, ptr %a", "@jitactors.push(ptr %f, ptr null, ptr %a)"),
}
_HANDLE = "ptr @__dso_handle"
_FINALIZE = f"call void @__cxa_finalize({_HANDLE})\n"  # this takes back the next two
if SYSTEM.has_dso_handles:
    _THREE = "ptr %a, ptr %b, ptr %c"
    _EXIT_FUNCTIONS["at_quick_exit"] = "ptr %f", f"@__cxa_at_quick_exit(ptr %f, {_HANDLE})"
    _EXIT_FUNCTIONS["pthread_atfork"] = _THREE, f"@__register_atfork({_THREE}, {_HANDLE})"
_EXIT_NAMES = frozenset([*_EXIT_FUNCTIONS, "__dso_handle"])

# A thread's destructors count as holders, so that the program outlasts them.
_THREAD_CORE = f"""
@{THREAD_DESTRUCTOR_COUNT} = hidden global i64 0
@jitactors.has_key_destructors = internal global i1 false
declare i32 @{RUNTIME}at_thread_exit(ptr, ptr, ptr)
declare i32 @{RUNTIME}create_key(ptr, ptr, ptr)
declare i32 @{RUNTIME}set_key(i64, ptr, ptr, ptr)
"""
_COUNT, _FLAG = f"ptr @{THREAD_DESTRUCTOR_COUNT}", "ptr @jitactors.has_key_destructors"
_AT_THREAD_EXIT = f"@{RUNTIME}at_thread_exit(ptr %f, ptr %object, {_COUNT})"
_THREAD_EXIT_NAMES = ("__cxa_thread_atexit", "__cxa_thread_atexit_impl", "_tlv_atexit")
_SET_KEY = f"@{RUNTIME}set_key(i64 %key, ptr %value, {_FLAG}, {_COUNT})"
_KEY_FUNCTIONS = {
    "pthread_key_create": ("ptr %key, ptr %f", f"@{RUNTIME}create_key(ptr %key, ptr %f, {_FLAG})"),
    "pthread_setspecific": ("i64 %key, ptr %value", _SET_KEY),
}
_FUNCTIONS = _EXIT_FUNCTIONS | _KEY_FUNCTIONS
_FUNCTIONS |= dict.fromkeys(_THREAD_EXIT_NAMES, ("ptr %f, ptr %object, ptr %dso", _AT_THREAD_EXIT))
_THREAD_ROUTINES = {
    **dict.fromkeys(_THREAD_EXIT_NAMES, (0, "void")),
    "pthread_key_create": (1, "void"),
    **dict.fromkeys(("pthread_create", "CreateThread", "_beginthreadex"), (2, "ptr")),
}


class Support(NamedTuple):
    """The support code that one program needs."""

    functions: tuple[str, ...]  # and __dso_handle: the names that it declares, and this defines
    thread_locals: tuple[str, ...]  # its own, whose copies must go when it does
    thread_local_size: int = 0

    @classmethod
    def of(cls, declared: Collection[str], thread_locals: Collection[str], size: int) -> "Support":
        names = [each for each in declared if each in _EXIT_NAMES or _is_thread_exit(each)]
        if all(each in declared and symbols.find(each) for each in _KEY_FUNCTIONS):
            names += _KEY_FUNCTIONS
        return cls(tuple(sorted(names)), tuple(thread_locals), size)

    @property
    def is_needed(self) -> bool:
        return bool(self.functions or self.thread_locals)

    def symbols(self) -> list[str]:
        """All that it defines for others."""
        names = list(self.functions)
        if self.thread_locals:
            names.append(THREAD_LOCAL_OWNER)
        if not _EXIT_NAMES.issuperset(self.functions):
            names.append(THREAD_DESTRUCTOR_COUNT)
        return names

    def text(self) -> str:
        pieces = [_EXIT_CORE, _THREAD_CORE * (THREAD_DESTRUCTOR_COUNT in self.symbols())]
        pieces += [_function(name) for name in self.functions if name != "__dso_handle"]
        last = [_FINALIZE * SYSTEM.has_dso_handles]
        for token in map(lexer.token_for, self.thread_locals):
            pieces.append(f"@{token} = external global i8")
            last.append(f"call void @{RUNTIME}unregister(ptr @{token}, ptr @{THREAD_LOCAL_OWNER})")
        pieces.append(f"""
        @{THREAD_LOCAL_OWNER} = hidden global [{self.thread_local_size or 1} x i8] zeroinitializer
        declare void @{RUNTIME}unregister(ptr, ptr)
        define internal void @jitactors.last() nounwind {{
          call void @jitactors.exit()
          {" ".join(last)} ret void
        }}
        ; First, as exit() does; and last, for handlers that destructors registered.
        @llvm.global_dtors = appending global [2 x {{ i32, ptr, ptr }}] [
          {{ i32, ptr, ptr }} {{ i32 65535, ptr @jitactors.exit, ptr null }},
          {{ i32, ptr, ptr }} {{ i32 0, ptr @jitactors.last, ptr null }}]
        """)
        return "\n".join(pieces)


NO_SUPPORT = Support((), ())


def thread_routine(name: str) -> tuple[int, str] | None:
    """If this function takes a routine to start or end a thread: its position, and its result."""
    return (1, "void") if _is_rust_thread_exit(name) else _THREAD_ROUTINES.get(name)


def _is_thread_exit(name: str) -> bool:
    return name in _THREAD_EXIT_NAMES or _is_rust_thread_exit(name)


def _is_rust_thread_exit(name: str) -> bool:
    _, module, rest = name.partition("3std3sys12thread_local11destructors")
    return bool(module) and name.startswith(("_ZN", "_RN")) and "8register" in rest


def _function(name: str) -> str:
    parameters, call = _FUNCTIONS.get(name, ("ptr %object, ptr %f", _AT_THREAD_EXIT))  # or Rust's
    return (
        f"define hidden i32 @{lexer.token_for(name)}({parameters}) nounwind {{\n"
        f"  %result = call i32 {call}\n  ret i32 %result\n}}"
    )
