"""Within a worker: its limits, and its tie to the application. The kernel enforces them."""

import ctypes
import os
import resource
import signal

from ..libc import libc
from ..pages import PAGE_SIZE
from ..posix.channel import Channel as Channel

_PR_SET_PDEATHSIG = 1


def confine(parent: int, memory_limit: int, niceness: int) -> None:
    """Limit this process, and have it killed when the thread that started it ends."""
    libc().prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:  # it ended before we asked
        os._exit(1)
    os.nice(niceness)
    _, resident, _, _, _, data, _ = _pages()
    memory_limit += max(data - resident, 0) * PAGE_SIZE  # without the GIL, Python reserves a GiB
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if ceiling != resource.RLIM_INFINITY:
        memory_limit = min(memory_limit, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Ignored and blocked signals survive exec, and the time limit depends on them.
    for number in (signal.SIGALRM, signal.SIGPROF, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def die_after(seconds: float, of_cpu_time: bool) -> None:
    """Have this process end after so many seconds. Zero cancels that."""
    signal.setitimer(signal.ITIMER_PROF if of_cpu_time else signal.ITIMER_REAL, seconds)


def private_bytes() -> int:
    """This process's resident memory, less the pages that it shares with files."""
    _, resident, shared, *_ = _pages()
    return (resident - shared) * PAGE_SIZE


def _pages() -> list[int]:
    with open("/proc/self/statm", "rb", buffering=0) as file:
        return list(map(int, file.read().split()))


def return_free_memory() -> None:
    libc().malloc_trim(0)
