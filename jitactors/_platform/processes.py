"""This process and its workers: cores, clocks, limits and keys."""

import contextlib
import ctypes
import math
import os
import signal
import struct
import sys
import time
from collections.abc import Iterator

from .libc import checked, libc
from .pages import PAGE_SIZE

_PR_SET_PDEATHSIG = 1
_AT_HWCAP, _AT_HWCAP2 = 16, 26

TIMEOUT_SIGNALS = ("SIGALRM", "SIGPROF")


def machine() -> str | None:
    """The architecture of a 64-bit Linux, or None on any other system."""
    return os.uname().machine if sys.platform == "linux" and sys.maxsize > 2**32 else None


def usable_cores() -> int:
    """The count that Python was told to assume, or else what affinity and CPU quotas allow."""
    told = str(sys._xoptions.get("cpu_count", ""))
    if not (told or sys.flags.ignore_environment):
        told = os.environ.get("PYTHON_CPU_COUNT", "")
    if told.isdecimal() and int(told):
        return int(told)
    return min([len(os.sched_getaffinity(0)), *cpu_quotas()])


def cpu_quotas(groups: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> Iterator[int]:
    """In whole cores, for this process's control groups and all above them."""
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


def hardware_capabilities() -> tuple[int, int]:
    return libc().getauxval(_AT_HWCAP), libc().getauxval(_AT_HWCAP2)


def new_thread_key(destructor: int = 0) -> int:
    key = ctypes.c_uint()
    if code := libc().pthread_key_create(ctypes.byref(key), ctypes.c_void_p(destructor)):
        raise OSError(code, os.strerror(code))
    return key.value


def set_thread_value(key: int, value: int) -> None:
    if code := libc().pthread_setspecific(key, ctypes.c_void_p(value)):
        raise OSError(code, os.strerror(code))


def open_perf_map() -> int:
    # The name is fixed by perf and lies in a public folder, so do not follow a planted link.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    return os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600)


# Supervising a worker


def open_timer() -> int:
    """A descriptor that becomes readable when its time is up. That is real time."""
    return checked(libc().timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC | os.O_NONBLOCK))


def set_timer(timer: int, seconds: float) -> None:
    """Start it again from now. Zero stops it."""
    setting = struct.pack("4q", 0, 0, *divmod(int(seconds * 1e9), 10**9))
    checked(libc().timerfd_settime(timer, 0, setting, None))


def cpu_time(pid: int) -> int | None:
    """Another process's, in nanoseconds, or None if the system does not say."""
    clock = ctypes.c_int()
    with contextlib.suppress(OSError):
        if not libc().clock_getcpuclockid(pid, ctypes.byref(clock)):
            return time.clock_gettime_ns(clock.value)
    return None


# Within a worker


def die_with_parent(parent: int) -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    libc().prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:  # it ended before we asked
        os._exit(1)


def die_after(seconds: float, of_cpu_time: bool) -> None:
    """Have one of TIMEOUT_SIGNALS end this process after so long. Zero disarms it."""
    signal.setitimer(signal.ITIMER_PROF if of_cpu_time else signal.ITIMER_REAL, seconds)


def confine_worker(memory_limit: int) -> None:
    import resource

    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if ceiling != resource.RLIM_INFINITY:
        memory_limit = min(memory_limit, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Ignored and blocked signals survive exec, and the time limit depends on them.
    for name in (*TIMEOUT_SIGNALS, "SIGINT"):
        signal.signal(getattr(signal, name), signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def private_bytes() -> int:
    """This process's resident memory, less the pages that it shares with files."""
    with open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, shared, *_ = file.read().split()
    return (int(resident) - int(shared)) * PAGE_SIZE


def return_free_memory() -> None:
    libc().malloc_trim(0)
