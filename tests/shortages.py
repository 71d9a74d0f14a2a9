"""Requests under a system that refuses each call once. Run a scenario by name, in a new process.

It has to be new, since glue, the doorbell and the destructor thread are set up once in each.
"""

import collections
import contextlib
import ctypes
import errno
import gc
import logging
import os
import signal
import socket
import subprocess
import sys
import threading

import trio

import jitactors
from jitactors._platform.libc import libc

from .support import COUNTER, ROOT, constant, eventually, with_startup

DIVIDE = """
define i64 @f(i64 %x, i64 %y) {
  %a = sext i64 %x to i128
  %high = shl i128 %a, 64
  %b = sext i64 %y to i128
  %q = sdiv i128 %high, %b
  %low = lshr i128 %q, 64
  %r = trunc i128 %low to i64
  ret i64 %r
}
"""

THREAD_DESTRUCTOR = """
declare i32 @__cxa_thread_atexit(ptr, ptr, ptr)
define internal void @end(ptr %p) { ret void }
define i32 @f() {
  %r = call i32 @__cxa_thread_atexit(ptr @end, ptr null, ptr null)
  ret i32 %r
}
"""


class Shortages:
    """A call fails the first time that the package makes it by each path through its code."""

    def __init__(self):
        self.refused = collections.Counter()
        self.is_on = True
        self._paths = set()
        for name in ("mmap", "pwrite", "memfd_create", "timerfd_create", "timerfd_settime"):
            self._wrap(libc(), name, _minus_one)
        for name in ("madvise", "fallocate"):
            self._wrap(libc(), name, _minus_one)
        self._wrap(libc(), "pthread_key_create", lambda: errno.EAGAIN)
        for owner, name in (os, "pipe"), (os, "ftruncate"), (socket, "socketpair"):
            self._wrap(owner, name, _os_error)
        self._wrap(subprocess, "Popen", _os_error)
        self._wrap(ctypes, "CDLL", _os_error)
        self._wrap(threading.Thread, "start", _no_thread)

    def _wrap(self, owner, name, fail):
        real = getattr(owner, name)

        def call(*arguments, **options):
            return fail() if self._refuses(name) else real(*arguments, **options)

        setattr(owner, name, call)

    def _refuses(self, name):
        path, frame = [], sys._getframe()
        while frame := frame.f_back:
            if frame.f_code.co_filename.startswith(str(ROOT / "jitactors")):
                path.append((frame.f_code, frame.f_lineno))
        if not (self.is_on and path) or (name, *path) in self._paths:
            return False
        self._paths.add((name, *path))
        self.refused[name] += 1
        return True

    async def retry(self, request, *arguments, **options):
        """Each failure must be a JitError, and have a new refusal to blame."""
        while True:
            before = self.refused.total()
            try:
                return await request(*arguments, **options)
            except jitactors.JitError:
                if self.refused.total() == before:
                    raise

    @contextlib.contextmanager
    def paused(self):
        self.is_on = False
        yield
        self.is_on = True


def _minus_one():
    ctypes.set_errno(errno.ENOMEM)
    return -1


def _os_error():
    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


def _no_thread():
    raise RuntimeError("can't start new thread")


async def opening(jit, shortages):
    async def open_and_close():
        async with jitactors.open_jit(compilers=1) as other:
            return await other.statistics()

    assert (await shortages.retry(open_and_close)).modules == 0


async def compiling(jit, shortages):
    assert (await shortages.retry(jit.compile, DIVIDE))["f"](8, 2) == 4
    assert (await shortages.retry(jit.compile, COUNTER, libraries=["m"]))["bump"]() == 1


async def constructors(jit, shortages):
    notes = []
    imports = {"note": jitactors.callback("i64(i64)", lambda step: notes.append(step) or 0)}
    module = await shortages.retry(jit.compile, with_startup(constant(1)), imports=imports)
    assert (module["f"](), notes) == (1, [1])
    await shortages.retry(jit.compile, THREAD_DESTRUCTOR)
    module.close()
    await jit.wait_idle()
    assert notes == [1, -1]


async def swapping(jit, shortages):
    async def replace(value):
        try:
            await jit.replace(module, constant(value) + constant(0, "g") + COUNTER)
        except jitactors.JitError:
            assert (list(module), module["f"]()) == (["f"], 1)
            raise

    with shortages.paused():
        module = await jit.compile(constant(1), opt=0)
    await shortages.retry(replace, 2)
    await shortages.retry(jit.reoptimize, module, 2)
    assert await jit.free_generated_code([module]) == [module]
    assert (await jit.statistics()).code_bytes == 0
    await shortages.retry(jit.reoptimize, module, 0)
    assert (module["f"](), module["bump"]()) == (2, 1)


async def tiering(jit, shortages):
    """A module whose background build fails stays as it is, and the next one's is tried."""
    while True:
        with shortages.paused():
            module = await jit.compile(constant(1), opt="tiered")
        before = shortages.refused.total()
        module["f"]()
        await jit.wait_idle()
        assert module["f"]() == 1
        if module.opt == 3:
            return
        assert shortages.refused.total() > before


async def restarting(jit, shortages):
    pid = (await jit.statistics()).compilers[0].pid
    os.kill(pid, signal.SIGKILL)
    await eventually(lambda: not os.path.exists(f"/proc/{pid}"))
    assert (await shortages.retry(jit.compile, constant(1)))["f"]() == 1


async def _run(scenario):
    async with jitactors.open_jit(compilers=1) as jit:
        shortages = Shortages()
        await scenario(jit, shortages)
        await jit.wait_idle()
        left = await jit.statistics()
        assert (left.modules, left.code_bytes, left.mapped_bytes) == (0, 0, 0), left
    return shortages.refused


def _descriptors():
    links = [f"/proc/self/fd/{each}" for each in os.listdir("/proc/self/fd")]
    targets = [os.readlink(each) for each in links if os.path.lexists(each)]
    return collections.Counter(each.partition(":")[0] for each in targets)


def main(name):
    """Print the calls that were refused."""
    logging.disable()
    gc.disable()
    before = _descriptors()
    refused = trio.run(_run, globals()[name])
    kept = _descriptors() - before
    assert kept <= collections.Counter({"/memfd": 1, "pipe": 2}), kept  # glue, and the doorbell
    with contextlib.suppress(ChildProcessError):
        raise AssertionError(f"a worker was not reaped: {os.waitpid(-1, os.WNOHANG)}")
    print(*refused)
