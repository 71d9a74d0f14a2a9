"""Who a request is for, and figures that are kept for each tenant."""

import weakref
from collections import Counter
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


class Tally:
    """Sums, in all and for each account."""

    def __init__(self) -> None:
        self._all: Counter[str] = Counter()
        self._each = weakref.WeakKeyDictionary[Account, Counter[str]]()

    def add(self, account: Account, name: str, amount: Any = 1) -> None:
        self._all[name] += amount
        if account.name is not None:
            if (own := self._each.get(account)) is None:
                own = self._each[account] = Counter()
            own[name] += amount

    def of(self, account: Account | None) -> Counter[str]:
        """With no account, the sums for all."""
        return self._all if account is None else self._each.get(account) or Counter()
