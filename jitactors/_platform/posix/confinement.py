"""Within a worker: its limits, and its tie to the application."""

import os
import resource
import sys

from .. import watchdog
from ..watchdog import die_after as die_after
from .channel import Channel as Channel

_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def confine(parent: int, memory_limit: int, niceness: int) -> None:
    """Limit this process. A thread watches its memory, since macOS enforces no limit on that."""
    os.nice(niceness)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ceiling = private_bytes() + memory_limit
    watchdog.start(lambda: os.getppid() != parent, lambda: private_bytes() > ceiling)


def private_bytes() -> int:
    """Return the most memory that has ever been resident, which is all that POSIX tells."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT


def return_free_memory() -> None:
    pass
