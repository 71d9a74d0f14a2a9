"""The allocator actor: the only owner of a Jit's arena, limit and ledger."""

from collections.abc import Callable
from typing import Any

import attrs

from .._errors import MemoryLimitError
from .._lifetime import Blocks, Claim
from .._memory.ledger import Ledger, Need
from .._records import AllocatorStatistics
from .mailbox import Mailbox
from .protocol import Commit, Release, Report, Reserve, Retire


@attrs.frozen
class Grant:
    """With a claim comes the right to write its code, and to split it into smaller claims."""

    claims: list[Claim | MemoryLimitError]
    write_code: Callable[[int, bytes], None]
    drop: Callable[[Blocks], None]


class Allocator:
    def __init__(self, memory_limit: int, anonymous: bool) -> None:
        self.mailbox = mailbox = Mailbox()
        self._ledger = Ledger(memory_limit, anonymous)
        self._released: list[int] = []
        self._drop: Callable[[Blocks], None] = lambda blocks: mailbox.post(Release(blocks))

    async def run(self) -> None:
        await self.mailbox.serve(self._handle, then=self._free_released)

    def _handle(self, message: object) -> None:
        match message:
            case Release(blocks):
                self._released += blocks
            case Commit(blocks):
                self._ledger.commit(blocks)
            case Retire(blocks):
                self._ledger.retire(blocks)
            case Reserve(loads, reply):
                self._free_released()
                claims = [self._reserve(needs) for needs in loads]
                reply.send_nowait(Grant(claims, self._ledger.arena.write_code, self._drop))
            case Report(reply):
                self._free_released()
                reply.send_nowait(self._statistics())

    def _free_released(self) -> None:
        if self._released:
            released, self._released = self._released, []
            self._ledger.free(released)

    def _reserve(self, needs: list[Need]) -> Claim | MemoryLimitError:
        try:
            return Claim(self._drop, self._ledger.reserve(needs))
        except MemoryLimitError as error:
            return MemoryLimitError(*error.args)  # with no traceback, which would hold other claims

    def _statistics(self) -> AllocatorStatistics:
        ledger = self._ledger
        mapped = ledger.arena.mapped_bytes
        unused = 1 - ledger.code_bytes / mapped if mapped else 0.0
        return AllocatorStatistics(
            ledger.code_bytes, ledger.retired_bytes, ledger.reserved_bytes, mapped, unused
        )

    def close(self) -> None:
        """Pass the arena to the handles: each drop now frees at once, and the last unmaps."""
        ledger: Ledger | None = self._ledger

        def inherit(message: Any) -> None:
            nonlocal ledger
            if ledger and isinstance(message, Release):
                ledger.free(message.blocks)
                if ledger.code_bytes == 0:
                    ledger.arena.close()
                    ledger = None

        if not self.mailbox.is_closed:
            self.mailbox.post(Release(tuple(self._released)), wake=False)  # an empty arena goes now
            self.mailbox.close(inherit)
