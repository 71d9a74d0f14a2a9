"""Hooks around `os.fork`, and the lock that keeps a fork out of a critical section."""

import os
import threading
from collections.abc import Callable

# A fork waits for this. Hold it while code is written, or while a child must inherit no descriptor.
# Finalizers never take it.
lock = threading.RLock()


def on_fork(**hooks: Callable[[], object]) -> None:
    """Like os.register_at_fork, but the package must import on systems that cannot fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def hold_lock_during_fork(before: Callable[[], object], after: Callable[[bool], object]) -> None:
    """Run hooks under `lock`. `after` is told whether it runs in the child."""
    on_fork(before=before, after_in_parent=lambda: after(False), after_in_child=lambda: after(True))
    # Later hooks run earlier before a fork, and later after it. A C method cannot be interrupted.
    on_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
