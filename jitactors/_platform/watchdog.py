"""A thread that ends its worker, where the kernel cannot be asked to."""

import math
import os
import threading
import time
from collections.abc import Callable

TIMEOUT_STATUS = 124

_PERIOD, _IDLE_PERIOD = 0.02, 0.5

_deadline: tuple[Callable[[], float], float] = time.monotonic, math.inf
_is_busy = threading.Event()


def start(is_orphaned: Callable[[], bool], is_too_large: Callable[[], bool]) -> None:
    threading.Thread(target=_watch, args=(is_orphaned, is_too_large), daemon=True).start()


def die_after(seconds: float, of_cpu_time: bool) -> None:
    """Have this process end after so many seconds. Zero cancels that."""
    global _deadline
    clock = time.process_time if of_cpu_time else time.monotonic
    _deadline = clock, clock() + (seconds or math.inf)
    _is_busy.set() if seconds else _is_busy.clear()


def _watch(is_orphaned: Callable[[], bool], is_too_large: Callable[[], bool]) -> None:
    while not is_orphaned():
        if _is_busy.wait(_IDLE_PERIOD):
            time.sleep(_PERIOD)
            clock, deadline = _deadline
            if clock() > deadline:
                os._exit(TIMEOUT_STATUS)
            if is_too_large():
                os.write(2, b"out of memory")
                break
    os._exit(1)
