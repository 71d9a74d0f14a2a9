"""Which tenant goes next. This is start-time fair queueing, over the seconds that each has had."""

import weakref

from ..._protocol.tenants import Account, Tenant


class Shares:
    """The time that each tenant has had. One that was idle rejoins level: it saves no credit."""

    def __init__(self) -> None:
        self._clock = 0.0
        self._waiting: dict[Account, float] = {}  # seconds, divided by the weight
        self._others = weakref.WeakKeyDictionary[Account, float]()

    def join(self, account: Account) -> None:
        if account not in self._waiting:
            self._waiting[account] = max(self._others.pop(account, 0.0), self._clock)

    def leave(self, account: Account) -> None:
        self._others[account] = self._waiting.pop(account)

    def in_order(self) -> list[Account]:
        """Return the tenants that wait, from the one that has had least."""
        if order := sorted(self._waiting, key=self._waiting.__getitem__):
            self._clock = max(self._clock, self._waiting[order[0]])
        return order

    def charge(self, tenant: Tenant, seconds: float) -> None:
        used = self._waiting if tenant.account in self._waiting else self._others
        used[tenant.account] = used.get(tenant.account, self._clock) + seconds / tenant.weight
