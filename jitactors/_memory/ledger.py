"""The record of every block in an arena, and the limits on their total and on each tenant's."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from .._errors import MemoryLimitError
from .._protocol.tenants import THE_JIT, Account, Tenant
from .allocation import Allocation, Blocks, InFlightAllocation, Need
from .arena import Arena

_MAX_SLACK = 32 << 20


class Ledger:
    """A block is reserved, then committed, then perhaps retired. It can be freed at any stage."""

    def __init__(self, limit: int, anonymous: bool = False, is_glue: bool = False) -> None:
        # Code never moves, so leave some addresses beyond the limit for the holes between blocks.
        self.arena = Arena(limit + min(limit, _MAX_SLACK), anonymous, is_glue)
        self._limit = limit
        self._sizes: dict[int, int] = {}
        self._accounts: dict[int, Account] = {}  # of the blocks of named tenants
        self._held: Counter[Account] = Counter()  # their bytes
        self._reserved: set[int] = set()
        self._retired: set[int] = set()
        self.code_bytes = 0

    @property
    def room(self) -> int:
        """The largest block of code that it could grant."""
        return min(self._limit - self.code_bytes, self.arena.code_space.largest)

    def _size_of(self, addresses: Iterable[int]) -> int:
        return sum(map(self._sizes.__getitem__, addresses))

    def figures(self, account: Account | None) -> tuple[int, int, int]:
        """Return an account's bytes in all, retired and reserved. With no account, everyone's."""
        retired, reserved = (
            self._size_of(e for e in blocks if account in (None, self._accounts.get(e)))
            for blocks in (self._retired, self._reserved)
        )
        return self._held[account] if account else self.code_bytes, retired, reserved

    def grant(
        self,
        needs: list[list[Need]],
        make: Callable[[Blocks, int], Allocation],
        tenant: Tenant = THE_JIT,
    ) -> InFlightAllocation:
        """Reserve blocks, and `make` an Allocation for each list of them."""
        blocks = iter(self.reserve([need for group in needs for need in group], tenant))
        groups = [tuple(itertools.islice(blocks, len(each))) for each in needs]
        made = [make(each, self._size_of(each)) for each in groups]
        return InFlightAllocation(made, needs, self.arena.writer.write, self.arena.checkpoint)

    def release(self, dropped: list[Allocation]) -> None:
        """Free dropped allocations, and empty the list. Other threads may append meanwhile."""
        blocks: list[int] = []
        while dropped:
            for registration in (allocation := dropped.pop()).registrations:
                registration.remove()
            blocks += allocation.blocks
        if blocks:
            self.free(blocks)

    def reserve(self, needs: Sequence[Need], tenant: Tenant = THE_JIT) -> tuple[int, ...]:
        """Return an address for each need, or raise MemoryLimitError and keep none."""
        grains, account = self.arena.grains, tenant.account
        sizes = [size + -size % grains[code] or grains[code] for code, size, _ in needs]
        if tenant.memory_limit and self._held[account] + sum(sizes) > tenant.memory_limit:
            raise MemoryLimitError(
                f"the module needs {sum(sizes)} bytes, but tenant {account.name!r} has "
                f"{self._held[account]} in use and its memory_limit is {tenant.memory_limit}"
            )
        if self.code_bytes + sum(sizes) > self._limit:
            raise MemoryLimitError(
                f"the module needs {sum(sizes)} bytes, but {self.code_bytes} are in use "
                f"and memory_limit is {self._limit}"
            )
        addresses: list[int] = []
        try:
            for (code, _, alignment), size in zip(needs, sizes, strict=True):
                addresses.append(self._take(code, size, alignment))
        except Exception:
            self.free(addresses)
            raise
        if account.name is not None:
            self._accounts.update(dict.fromkeys(addresses, account))
            self._held[account] += sum(sizes)
        return tuple(addresses)

    def _take(self, code: bool, size: int, alignment: int) -> int:
        try:
            address = self.arena.take(code, size, alignment)
        except OSError as error:
            raise MemoryLimitError(f"the system has no memory for code: {error}") from None
        if address is None:
            space = self.arena.code_space if code else self.arena.data_space
            raise MemoryLimitError(
                f"the module needs a block of {size} bytes aligned to {alignment}, but the "
                f"largest free one has {space.largest}; memory_limit is {self._limit}"
            )
        self._sizes[address] = size
        self._reserved.add(address)
        self.code_bytes += size
        return address

    def commit(self, addresses: Iterable[int]) -> None:
        self._reserved.difference_update(addresses)

    def retire(self, addresses: Iterable[int]) -> None:
        self._retired.update(addresses)

    def free(self, addresses: Iterable[int]) -> None:
        spans: list[list[int]] = []
        for address in sorted(addresses):
            size = self._strike_out(address)
            # Neighbours go back as one span, which saves system calls in a mass free. Code and
            # data are never neighbours, since the checkpoint's page lies between them.
            if spans and spans[-1][1] == address:
                spans[-1][1] += size
            else:
                spans.append([address, address + size])
        # A fork can catch the free space halfway through a change, so a child leaves it alone.
        if not self.arena.inherited:
            for start, end in spans:
                self.arena.give_back(start, end)

    def _strike_out(self, address: int) -> int:
        size = self._sizes.pop(address)
        self.code_bytes -= size
        self._reserved.discard(address)
        self._retired.discard(address)
        if account := self._accounts.pop(address, None):
            self._held[account] -= size
            if not self._held[account]:
                del self._held[account]
        return size
