"""Where jitactors has not been tested, check once that its code runs, in a process of its own."""

import os
import subprocess
import sys

import trio

from .._errors import JitError
from .._platform import interpreter
from .._platform.host import SYSTEM

_TIME_LIMIT = 300
# Executable memory, arguments on the stack, a callback, a thread-local, libc, and a detour.
_PROGRAM = """
import site, sys
if sys.argv[1:]:
    sys.path[:] = sys.argv[1:]
else:
    site.main()
import jitactors
from jitactors._api import self_test

self_test.is_needed = False
narrow = ", ".join(f"i8 signext %a{n}" for n in range(12))
source = f'''
@calls = thread_local global i64 0
@first = global i64 0
@pointer = global ptr @version
@llvm.global_ctors = appending global [1 x {{i32, ptr, ptr}}]
  [{{i32, ptr, ptr}} {{i32 1, ptr @start, ptr null}}]
declare i64 @add({narrow})
declare i64 @llabs(i64)
define i64 @version() {{ ret i64 VERSION }}
define internal void @start() {{
  %f = load volatile ptr, ptr @pointer
  %version = call i64 %f()
  store i64 %version, ptr @first
  ret void
}}
define [3 x i64] @f({narrow}) {{
  %sum = call i64 @add({narrow})
  %size = call i64 @llabs(i64 %sum)
  %calls = atomicrmw add ptr @calls, i64 1 monotonic
  %first = load i64, ptr @first
  %one = insertvalue [3 x i64] poison, i64 %size, 0
  %two = insertvalue [3 x i64] %one, i64 %calls, 1
  %all = insertvalue [3 x i64] %two, i64 %first, 2
  ret [3 x i64] %all
}}'''
add = jitactors.callback(f"i64({', '.join(['i8'] * 12)})", lambda *values: sum(values))
with jitactors.blocking.open_jit(compilers=1) as jit:
    module = jit.compile(source.replace("VERSION", "1"), opt=0, imports={"add": add})
    found = [module["f"](*range(-12, 0)) for _ in range(2)]
    jit.replace(module, source.replace("VERSION", "2"))
    found.append(module["f"].nogil(*range(12)))
if found != [(78, 0, 1), (78, 1, 1), (66, 0, 2)]:
    sys.exit(f"generated code gave {found}")
"""

is_needed = SYSTEM.needs_self_test


async def run(python: str | None) -> None:
    global is_needed
    if is_needed:
        python = python or interpreter.find()
        if complaint := await trio.to_thread.run_sync(_complaint, python, abandon_on_cancel=True):
            raise JitError(
                f"jitactors does not work on this {SYSTEM.name}: its self-test {complaint}"
            )
        is_needed = False


def _complaint(python: str) -> str | None:
    flags = ["-S", "-Wignore", "-E"] if sys.flags.ignore_environment else ["-S", "-Wignore"]
    path = [] if interpreter.is_frozen() else sys.path  # then it has a jitactors of its own
    command = [python, *flags, "-c", _PROGRAM, *map(os.fspath, path)]
    try:
        done = subprocess.run(command, capture_output=True, input=b"", timeout=_TIME_LIMIT)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"could not run: {type(error).__name__}"
    words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"ended with status {done.returncode}. {words}".strip() if done.returncode else None
