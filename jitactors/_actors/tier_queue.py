"""Which tiered module gets its background build next. Synchronous."""

import itertools

from .protocol import Used

# Call counts keep changing, so no order can be kept. Each choice looks at this many of a
# compiler's modules, and the next at the following ones.
_WINDOW = 256


class TierQueue:
    def __init__(self, compilers: int) -> None:
        self._waiting: list[dict[int, Used]] = [{} for _ in range(compilers)]
        self._busy: set[int] = set()
        self._most_busy = max(1, compilers - 1)  # where there are two cores, leave callers one

    @property
    def is_idle(self) -> bool:
        return not (self._busy or any(self._waiting))

    def add(self, used: Used) -> None:
        self._waiting[used.compiler][used.key] = used

    def finish(self, compiler: int) -> None:
        self._busy.remove(compiler)

    def take(self) -> Used | None:
        """The busiest module whose build may start now."""
        if len(self._busy) >= self._most_busy or not any(self._waiting):
            return None
        free = (each for number, each in enumerate(self._waiting) if number not in self._busy)
        candidates = [pair for waiting in free for pair in _window(waiting)]
        if not candidates:
            return None
        _, busiest = max(candidates, key=lambda pair: pair[0])
        self._busy.add(busiest.compiler)
        return self._waiting[busiest.compiler].pop(busiest.key)


def _window(waiting: dict[int, Used]) -> list[tuple[int, Used]]:
    """The first few with their call counts, which move to the back. Stale ones are dropped."""
    found: list[tuple[int, Used]] = []
    while waiting and not found:
        for key in list(itertools.islice(waiting, _WINDOW)):
            used = waiting.pop(key)
            if (module := used.module()) and module.tiering:
                waiting[key] = used
                found.append((module.calls, used))
    return found
