"""IR and probes that many tests use."""

import ctypes
import os
import pathlib
import platform
import subprocess
import sys
import textwrap
import time

import pytest
import trio

ROOT = pathlib.Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"

# The emulated run sets this. It stretches the limits that keep a broken test from hanging.
EMULATED = bool(os.environ.get("JITACTORS_TEST_EMULATED"))
PATIENCE = 600 if EMULATED else 30

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="its input is for x86-64")
native_only = pytest.mark.skipif(EMULATED, reason="the emulator cannot show this")

ADD = """
define i64 @add(i64 %a, i64 %b) {
  %sum = add i64 %a, %b
  ret i64 %sum
}
"""

COUNTER = """
@count = global i64 0
define i64 @bump() {
  %old = load i64, ptr @count
  %new = add i64 %old, 1
  store i64 %new, ptr @count
  ret i64 %new
}
"""

# LLVM aborts on this, and takes many minutes over the next.
CRASH = 'define void @f() gc "no-such-collector" {\n  ret void\n}'
HANG = """
define void @f(ptr %p, ptr %q) {
  %a = load i65536, ptr %p
  %b = load i65536, ptr %q
  %c = mul i65536 %a, %b
  store i65536 %c, ptr %p
  ret void
}
"""


def constant(value, name="f"):
    return f"define i64 @{name}() {{\n  ret i64 {value}\n}}\n"


def forwarder(name="f", to="g", plus=0):
    """`name()` returns the import `to()`, plus a number."""
    return f"""
    declare i64 @{to}()
    define i64 @{name}() {{
      %value = call i64 @{to}()
      %sum = add i64 %value, {plus}
      ret i64 %sum
    }}
    """


def with_startup(body):
    """Add a constructor that calls the import `note(1)`, and a destructor that calls `note(-1)`."""
    return f"""{body}
    declare i64 @note(i64)
    define internal void @begin() {{ call i64 @note(i64 1)  ret void }}
    define internal void @end() {{ call i64 @note(i64 -1)  ret void }}
    @llvm.global_ctors = appending global [1 x {{i32, ptr, ptr}}]
        [{{i32, ptr, ptr}} {{i32 65535, ptr @begin, ptr null}}]
    @llvm.global_dtors = appending global [1 x {{i32, ptr, ptr}}]
        [{{i32, ptr, ptr}} {{i32 65535, ptr @end, ptr null}}]
    """


async def code_bytes(jit):
    return (await jit.statistics()).code_bytes


async def eventually(condition):
    """Poll a function, async or not, until it returns something true."""
    deadline = time.monotonic() + PATIENCE
    while True:
        result = condition()
        if result := (await result if hasattr(result, "__await__") else result):
            return result
        assert time.monotonic() < deadline, "the condition never held"
        await trio.sleep(0.005)


def address_of(pointer):
    return ctypes.c_size_t.from_buffer_copy(pointer).value


def mappings():
    """(start, end, permissions, name) for each of this process's mappings."""
    found = []
    for line in pathlib.Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *rest = line.split(maxsplit=5)
        start, end = (int(each, 16) for each in span.split("-"))
        found.append((start, end, permissions, rest[3] if len(rest) > 3 else ""))
    return found


def is_running(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def python(*arguments, **options):
    """Run this interpreter from the project's root, and capture its output."""
    options = {"cwd": ROOT, "timeout": 4 * PATIENCE, **options}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def run_script(source, **options):
    """Run a program that must succeed quietly, and return what it prints."""
    finished = python("-c", textwrap.dedent(source), **options)
    assert (finished.returncode, finished.stderr) == (0, ""), finished
    return finished.stdout
