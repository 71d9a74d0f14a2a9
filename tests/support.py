"""IR and probes that many tests use."""

import asyncio
import ctypes
import os
import pathlib
import subprocess
import sys
import textwrap
import time

import psutil
import pytest
import trio

from jitactors._platform.cpython import IS_FREE_THREADED
from jitactors._platform.host import HOST, SYSTEM

ROOT = pathlib.Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"

# The emulated run sets this. It stretches the limits that keep a broken test from hanging.
EMULATED = bool(os.environ.get("JITACTORS_TEST_EMULATED"))
PATIENCE = 600 if EMULATED else 30

IS_X86 = HOST.names[0] == "x86_64"
WINDOWS = SYSTEM.back_end == "windows"

x86_only = pytest.mark.skipif(not IS_X86, reason="its input is for x86-64")
linux_only = pytest.mark.skipif(SYSTEM.back_end != "linux", reason="it needs Linux's back end")
posix_only = pytest.mark.skipif(WINDOWS, reason="it needs POSIX")
glibc_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc, ELF or /proc")
gil_only = pytest.mark.skipif(IS_FREE_THREADED, reason="it is about the GIL")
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


_POSIX_ON_WINDOWS = {
    "declare i32 @pthread_create(ptr, ptr, ptr, ptr)": """
    declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
    define internal i32 @pthread_create(ptr %out, ptr %unused, ptr %f, ptr %argument) {
      %thread = call ptr @CreateThread(ptr null, i64 0, ptr %f, ptr %argument, i32 0, ptr null)
      store ptr %thread, ptr %out
      ret i32 0
    }""",
    "declare i32 @pthread_join(i64, ptr)": """
    declare i32 @WaitForSingleObject(i64, i32)
    declare i32 @GetExitCodeThread(i64, ptr)
    define internal i32 @pthread_join(i64 %thread, ptr %out) {
      %spare = alloca i64
      %is.null = icmp eq ptr %out, null
      %result = select i1 %is.null, ptr %spare, ptr %out
      store i64 0, ptr %result
      call i32 @WaitForSingleObject(i64 %thread, i32 -1)
      call i32 @GetExitCodeThread(i64 %thread, ptr %result)
      ret i32 0
    }""",
    "declare i32 @usleep(i32)": """
    declare void @Sleep(i32)
    define internal i32 @usleep(i32 %microseconds) {
      %milliseconds = udiv i32 %microseconds, 1000
      call void @Sleep(i32 %milliseconds)
      ret i32 0
    }""",
}


def portable(source):
    """On Windows, with definitions of the POSIX functions that it declares."""
    for declaration, definition in _POSIX_ON_WINDOWS.items() if WINDOWS else ():
        source = source.replace(declaration, definition)
    return source


def c_library():
    return ctypes.CDLL("ucrtbase" if WINDOWS else None)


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


async def until(condition):
    """Like `eventually`, under asyncio."""
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.001)


async def let_asyncio_settle():
    """Run the callbacks that are due, such as a cancellation's, and those that they schedule."""
    for _ in range(10):
        await asyncio.sleep(0)


def starts_working(statistics):
    """A condition that holds once these idle workers have taken up an order."""

    def seconds():
        return sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in statistics.compilers)

    idle = seconds()
    return lambda: seconds() > idle + 0.03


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
        process = psutil.Process(pid)
        return process.is_running() and (WINDOWS or process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def kill(pid):
    psutil.Process(pid).kill()


def python(*arguments, **options):
    """Run this interpreter from the project's root, and capture its output."""
    options = {"cwd": ROOT, "timeout": 4 * PATIENCE, **options}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def run_script(source, **options):
    """Run a program that must succeed quietly, and return what it prints."""
    finished = python("-c", textwrap.dedent(source), **options)
    assert (finished.returncode, finished.stderr) == (0, ""), finished
    return finished.stdout
