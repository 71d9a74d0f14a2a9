"""Hooks around `os.fork`, and the lock that keeps a fork out of a critical section."""

import logging  # noqa: F401 - a fork then takes our lock before its own, as a holder that logs does
import os
import threading
from collections.abc import Callable

# A fork waits for this. Hold it while code is written, or while a child must inherit no descriptor.
# Finalizers never take it.
# No module may take it as it is imported, since a Jit that opens holds it while it imports.
lock = threading.RLock()

_under_lock: list[tuple[Callable[[], object], Callable[[bool], object]]] = []


def on_fork(**hooks: Callable[[], object]) -> None:
    """Like os.register_at_fork, but the package must import on systems that cannot fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def hold_lock_during_fork(before: Callable[[], object], after: Callable[[bool], object]) -> None:
    """Run hooks under `lock`, even in a fork that already waits. `after` gets True in the child."""
    _under_lock.append((before, after))


on_fork(
    before=lambda: [before() for before, _ in _under_lock],
    after_in_parent=lambda: [after(False) for _, after in _under_lock],
    after_in_child=lambda: [after(True) for _, after in _under_lock],
)
# Later hooks run earlier before a fork, and later after it. A C method cannot be interrupted.
on_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
