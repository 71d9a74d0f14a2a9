"""Where each open request is: its state, its wait so far, and its place in its modules' order."""

import enum
import time
from collections import OrderedDict
from collections.abc import Sequence

from ..._protocol.tenants import Account, Tally
from ..._runtime.lifetime.lifetimes import ModuleId
from ..mailbox import ReplyTo
from ..messages import FreeCode, ModuleJob
from ..ticket import Ticket


class State(enum.IntEnum):
    """The dispatcher forgets a request once it is answered, or is its owner's affair alone."""

    NEW = enum.auto()
    ADMITTING = enum.auto()  # it has a place in its modules' order, and its job is yet to come
    BLOCKED = enum.auto()  # behind another job about one of its modules
    QUEUED = enum.auto()  # for a worker
    ASSIGNED = enum.auto()  # a compiler has it
    CANCELLING = enum.auto()  # a compiler has it, and has been told to stop
    COMMITTED = enum.auto()  # it takes effect in several steps, and has begun to


TRANSITIONS = {
    State.NEW: {State.ADMITTING, State.QUEUED, State.ASSIGNED},
    State.ADMITTING: {State.BLOCKED},
    State.BLOCKED: {State.ASSIGNED, State.COMMITTED},
    State.QUEUED: {State.ASSIGNED},
    State.ASSIGNED: {State.QUEUED, State.CANCELLING},
    State.CANCELLING: set(),
    State.COMMITTED: set(),
}


class RequestStates:
    """Each open request's state. Only blocked jobs are kept, so none is held past its reply."""

    def __init__(self) -> None:
        self._states: dict[ReplyTo, State] = {}
        self.blocked: dict[ReplyTo, ModuleJob | FreeCode] = {}
        self._waiting: dict[ReplyTo, tuple[Ticket, float]] = {}  # who waits for each, since when
        self._waited = Tally()

    def __getitem__(self, request: ReplyTo) -> State:
        return self._states.get(request, State.NEW)

    def move(self, request: ReplyTo, state: State, waiter: Ticket | None = None) -> None:
        """Change a state. The time until the next change counts as a wait of `waiter`'s."""
        if state not in TRANSITIONS[self[request]]:
            raise AssertionError(f"a request cannot go from {self[request]} to {state}")
        self._states[request] = state
        self._end_wait(request)
        if waiter:
            self._waiting[request] = waiter, time.perf_counter()

    def forget(self, request: ReplyTo) -> State:
        self.blocked.pop(request, None)
        self._end_wait(request)
        return self._states.pop(request, State.NEW)

    def _end_wait(self, request: ReplyTo) -> None:
        if wait := self._waiting.pop(request, None):
            waiter, waited = wait[0], time.perf_counter() - wait[1]
            self._waited.add(waiter.tenant.account, "seconds", waited)
            waiter.tell(waited=waited)

    def waits(self, account: Account | None) -> tuple[int, float]:
        """Return how many wait now, and the seconds of the waits that have ended."""
        count = sum(account in (None, each.tenant.account) for each, _ in self._waiting.values())
        return count, float(self._waited.of(account)["seconds"])


class Turns:
    """Keeps operations in order. A request's turn comes when it is first for all its modules."""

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
