"""A compiler's module set: the pristine source of each live module that it compiled."""

import itertools
import os
from collections.abc import Mapping

from .._lifetime import Claim, Home, ModuleState
from .._plan import Plan
from .mailbox import Mailbox
from .protocol import Forget

_keys = itertools.count()


class ModuleSet:
    """It lives in the application, so it survives its worker. It holds no handle and no import."""

    def __init__(self, home: Home, mailbox: Mailbox) -> None:
        self._home = home
        self._drop = lambda key: mailbox.post(Forget(key))
        self._plans: dict[int, Plan] = {}

    def __len__(self) -> int:
        return len(self._plans)

    def __getitem__(self, module: ModuleState) -> Plan:
        return self._plans[module.ticket.token]

    def __setitem__(self, module: ModuleState, plan: Plan) -> None:
        self._plans[module.ticket.token] = plan
        module.name = plan.name or module.name

    def add(self, plan: Plan, exports: Mapping[str, object]) -> ModuleState:
        if plan.name is None:
            plan = plan.named(_default_name(plan, exports))
        module = ModuleState(plan.name or "", self._home, Claim(self._drop, next(_keys)))
        self._plans[module.ticket.token] = plan
        return module

    def forget(self, key: int) -> None:
        del self._plans[key]

    def names(self) -> list[str]:
        return [plan.name or "" for plan in self._plans.values()]

    def clear(self) -> None:
        self._plans.clear()


def _default_name(plan: Plan, exports: Mapping[str, object]) -> str:
    if len(plan.labels) == 1 and plan.labels[0] != "source 1":
        return os.path.basename(plan.labels[0])
    return next(iter(exports), "unnamed")
