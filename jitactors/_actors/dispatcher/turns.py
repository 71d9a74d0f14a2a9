"""Operations on one module take effect in the order sent."""

from collections import OrderedDict
from collections.abc import Sequence

from ..._runtime.lifetime.lifetimes import ModuleId
from ..mailbox import ReplyTo


class Turns:
    """It is a request's turn when it is first in the line of every module that it names."""

    def __init__(self) -> None:
        self._lines: dict[ModuleId, OrderedDict[ReplyTo, None]] = {}
        self._modules: dict[ReplyTo, Sequence[ModuleId]] = {}
        self._behind: dict[ReplyTo, int] = {}  # in how many lines

    def join(self, request: ReplyTo, modules: Sequence[ModuleId]) -> None:
        self._modules[request] = modules
        self._behind[request] = sum(each in self._lines for each in modules)
        for each in modules:
            self._lines.setdefault(each, OrderedDict())[request] = None

    def has_turn(self, request: ReplyTo) -> bool:
        return not self._behind[request]

    def leave(self, request: ReplyTo) -> list[ReplyTo]:
        """Return the requests whose turn it is because this one has gone."""
        self._behind.pop(request, None)
        started = []
        for module in self._modules.pop(request, ()):
            line = self._lines[module]
            was_first = next(iter(line)) is request
            del line[request]
            if not line:
                del self._lines[module]
            elif was_first:
                self._behind[following := next(iter(line))] -= 1
                if self.has_turn(following):
                    started.append(following)
        return started
