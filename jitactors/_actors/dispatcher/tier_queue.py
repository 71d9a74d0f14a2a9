"""Which tiered module gets its background build next."""

import itertools

from ..._runtime.lifetime.lifetimes import ModuleId
from ..messages import Used

# Call counts keep changing, so no order can be kept. Each choice looks at this many modules, and
# the next at the following ones.
_WINDOW = 256


class TierQueue:
    """The most called module goes first."""

    def __init__(self, compilers: int) -> None:
        self._waiting: dict[ModuleId, Used] = {}
        self._running = 0
        self._most_running = max(1, compilers - 1)  # where there are two cores, leave callers one

    @property
    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    def add(self, used: Used) -> None:
        self._waiting[used.id] = used

    def finish(self) -> None:
        self._running -= 1

    def take(self) -> Used | None:
        """A module whose build may start now."""
        while self._waiting and self._running < self._most_running:
            if candidates := self._window():
                self._running += 1
                return self._waiting.pop(max(candidates, key=candidates.__getitem__))
        return None

    def _window(self) -> dict[ModuleId, int]:
        """The call counts of the first few, which move to the back. Stale ones are dropped."""
        calls = {}
        for key in list(itertools.islice(self._waiting, _WINDOW)):
            used = self._waiting.pop(key)
            if (module := used.module()) and module.is_tiering:
                self._waiting[key], calls[key] = used, module.calls
        return calls
