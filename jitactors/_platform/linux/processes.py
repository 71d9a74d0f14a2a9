"""This process: its cores, its threads' keys, and the C library's state."""

import contextlib
import ctypes
import math
import os
import threading
from collections.abc import Iterator

from ..libc import libc
from ..posix.processes import environment as environment
from ..posix.processes import flush_c_streams as flush_c_streams
from ..posix.processes import hardware_capabilities as hardware_capabilities
from ..posix.processes import new_thread_key as new_thread_key
from ..posix.processes import set_thread_value as set_thread_value


def usable_cores() -> int:
    """Count the cores that affinity and CPU quotas allow."""
    return min([len(os.sched_getaffinity(0)), *cpu_quotas()])


def cpu_quotas(groups: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> Iterator[int]:
    """Yield the quota, in whole cores, of each control group that contains this process."""
    for line in _text(groups).splitlines():
        _, controllers, path = line.split(":", 2)
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = os.path.join(root, controllers, *parts[: depth + 1])
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_text(os.path.join(folder, each)) for each in files).split()
            if len(words) == 2 and words[0].isdecimal():  # "max" and -1 mean no quota
                yield math.ceil(int(words[0]) / int(words[1]))


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""


def open_perf_map() -> int:
    # The name is fixed by perf and lies in a public folder, so do not follow a planted link.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    return os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600)


def stack_extent() -> tuple[int, int]:
    """The calling thread's lowest address and its size, or zeros if the C library cannot say."""
    attributes, bottom, size = (ctypes.c_uint64 * 16)(), ctypes.c_size_t(), ctypes.c_size_t()
    if libc().pthread_getattr_np(ctypes.c_size_t(threading.get_ident()), attributes) == 0:
        libc().pthread_attr_getstack(attributes, ctypes.byref(bottom), ctypes.byref(size))
        libc().pthread_attr_destroy(attributes)
    return bottom.value, size.value
