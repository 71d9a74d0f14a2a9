"""A compiler's memory manager: reserve, link, commit; or give everything back."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import trio

from ..._errors import JitError, MemoryLimitError
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._protocol.tenants import Tenant
from ..._runtime.calls import signal_handlers
from ..._runtime.lifetime import destructors
from ..._runtime.lifetime.lifetimes import Program
from ..._runtime.lifetime.routines import Initialisers
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.linking.program_loader import Loaded, LoadOptions, ProgramLoader
from ..._runtime.loading.loader import Loadable
from ..._runtime.namespace.entries import NewEntries
from .. import messages as m
from ..destructors import wait_for_destructors
from ..mailbox import Mailbox, wait_for_thread
from ..tasks import as_failure

_Result = TypeVar("_Result")


class MemoryManager:
    """Writes a compiler's code, and only into blocks that the allocator has reserved for it."""

    def __init__(self, allocator: Mailbox, options: LoadOptions) -> None:
        self._allocator = allocator
        self._jit = options.jit
        self._options = options

    async def load(self, contexts: list[LinkContext]) -> list[Loaded | JitError]:
        """Write builds, each of which succeeds or fails by itself. A failure keeps no memory."""
        if not signal_handlers.stubs and any(each.spec.guard for each in contexts):
            await self.write_glue(signal_handlers.HandlerStubs())
        loads = [ProgramLoader(each, self._options) for each in contexts]
        return await self._write(loads, [each.spec.tenant for each in contexts])

    async def write_glue(self, load: Loadable[None]) -> None:
        memory = await self._allocator.ask(m.ReserveGlue, load.needs())
        try:
            if error := await _carry_out(load, memory):
                raise error
        finally:
            memory.finalize()

    async def write_entries(self, entries: NewEntries, tenant: Tenant) -> list[Allocation]:
        [written] = await self._write([entries], [tenant]) if entries.needs() else [[]]
        if isinstance(written, JitError):
            raise written
        return written

    async def _write(
        self, loads: Sequence[Loadable[_Result]], tenants: list[Tenant]
    ) -> list[_Result | JitError]:
        results: list[_Result | JitError] = []
        reservations = await self._reserve([each.needs() for each in loads], tenants)
        written: list[int] = []
        try:
            for load, memory in zip(loads, reservations, strict=True):
                if isinstance(memory, JitError):
                    results.append(memory)
                    continue
                blocks = [block for each in memory.blocks for block in each]
                results.append(await _carry_out(load, memory))
                written += () if isinstance(results[-1], JitError) else blocks
        finally:
            for memory in reservations:
                if isinstance(memory, InFlightAllocation):
                    memory.finalize()  # here, and not whenever some traceback goes
        self._allocator.send(m.Commit(tuple(written)))
        return results

    async def _reserve(
        self, needs: list[list[list[Need]]], tenants: list[Tenant]
    ) -> list[InFlightAllocation | JitError]:
        results: list[InFlightAllocation | JitError] = await self._allocator.ask(
            m.Reserve, needs, tenants
        )
        refused = [n for n, each in enumerate(results) if isinstance(each, MemoryLimitError)]
        if refused and destructors.serves(self._jit):  # a drop counts, even one with destructors
            await wait_for_destructors(self._allocator.ingress, self._jit)
            asked = [needs[n] for n in refused], [tenants[n] for n in refused]
            again = await self._allocator.ask(m.Reserve, *asked)
            for number, result in zip(refused, again, strict=True):
                results[number] = result
        return results

    async def initialise(self, loaded: Loaded) -> None:
        """Run the constructors. If this is cancelled, they finish by themselves."""
        if loaded.initialisers:
            await trio.lowlevel.checkpoint_if_cancelled()
            box, loaded.initialisers = [loaded.initialisers], None

            def start(finish: Callable[[Exception | None], None]) -> None:
                name = "jitactors constructors"
                threading.Thread(
                    target=_initialise, args=(box, finish), name=name, daemon=True
                ).start()

            if error := await wait_for_thread(self._allocator.ingress, start):
                raise error

    def retire(self, program: Program) -> None:
        self._allocator.send(m.Retire(program.blocks))


async def _carry_out(load: Loadable[_Result], memory: InFlightAllocation) -> _Result | JitError:
    try:
        steps = load.steps(memory)
        while True:
            next(steps)
            await trio.lowlevel.checkpoint()
    except StopIteration as finished:
        result: _Result = finished.value
        return result
    except OSError as error:
        return MemoryLimitError(f"the system cannot take the code: {error}")
    except Exception as error:
        return as_failure(error)


def _initialise(box: list[Initialisers], finish: Callable[[Exception | None], None]) -> None:
    """Empty the box and run its initialisers, so the program can go before this thread ends."""
    failure = None
    try:
        box.pop().run()
    except Exception as error:
        failure = as_failure(error)
    finish(failure)
