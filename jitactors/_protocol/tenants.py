"""Who a request is for, and figures that are kept for each tenant."""

import weakref
from collections import defaultdict
from typing import Any, NamedTuple

import attrs

from .._platform import fork


@attrs.frozen(eq=False)
class Account:
    """Stands for one name. What is counted under it goes when the last reference to it does."""

    name: str | None


class Tenant(NamedTuple):
    """An account, with the options of one call of `tenant`. None leaves a limit to the Jit."""

    account: Account
    weight: float = 1
    memory_limit: int | None = None
    compile_timeout: float | None = None


THE_JIT = Tenant(Account(None))  # for requests that are made of the Jit itself

_accounts = weakref.WeakValueDictionary[str, Account]()


def account_of(name: str) -> Account:
    with fork.lock:
        return _accounts.setdefault(name, Account(name))


Sums = defaultdict[str, Any]


class Tally:
    """Sums, in all and for each account."""

    def __init__(self) -> None:
        self._all: Sums = defaultdict(int)
        self._each = weakref.WeakKeyDictionary[Account, Sums]()

    def add(self, account: Account, name: str, amount: Any = 1) -> None:
        self._all[name] += amount
        if account.name is not None:
            if (own := self._each.get(account)) is None:
                own = self._each[account] = defaultdict(int)
            own[name] += amount

    def of(self, account: Account | None) -> Sums:
        """With no account, the sums for all."""
        return self._all if account is None else self._each.get(account) or defaultdict(int)
