"""Where each open request is, as one state machine."""

import enum

from ..mailbox import ReplyTo
from ..messages import Job, Work


class State(enum.IntEnum):
    """The dispatcher forgets a request once it is answered, or is its owner's affair alone."""

    NEW = enum.auto()
    ADMITTING = enum.auto()  # it has a place in its modules' order, and its job is yet to come
    BLOCKED = enum.auto()  # behind another job about one of its modules
    QUEUED = enum.auto()  # for a worker
    ASSIGNED = enum.auto()  # a compiler has it
    CANCELLING = enum.auto()  # a compiler has it, and has been told to stop
    REPORTING = enum.auto()  # it changes nothing, so it can stop at any point
    COMMITTED = enum.auto()  # it takes effect in several steps, and has begun to


TRANSITIONS = {
    State.NEW: {State.ADMITTING, State.QUEUED, State.ASSIGNED, State.REPORTING},
    State.ADMITTING: {State.BLOCKED},
    State.BLOCKED: {State.ASSIGNED, State.COMMITTED},
    State.QUEUED: {State.ASSIGNED},
    State.ASSIGNED: {State.QUEUED, State.CANCELLING},
    State.CANCELLING: set(),
    State.REPORTING: set(),
    State.COMMITTED: set(),
}


class RequestStates:
    """Each open request's state. Only blocked jobs are kept, so none is held past its reply."""

    def __init__(self) -> None:
        self._states: dict[ReplyTo, State] = {}
        self.blocked: dict[ReplyTo, Job | Work] = {}

    def __getitem__(self, request: ReplyTo) -> State:
        return self._states.get(request, State.NEW)

    def move(self, request: ReplyTo, state: State) -> None:
        if state not in TRANSITIONS[self[request]]:
            raise AssertionError(f"a request cannot go from {self[request]} to {state}")
        self._states[request] = state

    def forget(self, request: ReplyTo) -> State:
        self.blocked.pop(request, None)
        return self._states.pop(request, State.NEW)
