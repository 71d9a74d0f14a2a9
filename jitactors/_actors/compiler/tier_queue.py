"""Which of a compiler's tiered modules gets its background build next."""

import itertools
import weakref

from ..._runtime.lifetime.lifetimes import ModuleId, ModuleState

# Call counts keep changing, so no order can be kept. Each choice looks at this many modules, and
# the next at the following ones.
_WINDOW = 256


class TierQueue(dict[ModuleId, weakref.ref[ModuleState]]):
    """The modules that wait. The most called goes first."""

    def most_calls(self) -> int:
        return max(self._window().values(), default=0)

    def take(self) -> ModuleId | None:
        calls = self._window()
        for key in calls:
            self[key] = self.pop(key)  # to the back
        if (chosen := max(calls, key=calls.__getitem__, default=None)) is not None:
            del self[chosen]
        return chosen

    def _window(self) -> dict[ModuleId, int]:
        first = itertools.islice(self.items(), _WINDOW)
        return {key: module.calls if (module := reference()) else 0 for key, reference in first}
