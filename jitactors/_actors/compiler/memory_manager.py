"""A compiler's memory manager: reserve, link, commit; or give everything back."""

import threading
from collections.abc import Callable

import trio

from ..._errors import JitError, MemoryLimitError
from ..._memory.allocation import InFlightAllocation
from ..._runtime.lifetime import destructors
from ..._runtime.lifetime.initialisers import Initialisers
from ..._runtime.lifetime.lifetimes import Program
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.linking.program_loader import Loaded, Loader, LoadOptions
from .. import messages as m
from ..destructors import wait_for_destructors
from ..mailbox import Mailbox, wait_for_thread
from ..tasks import as_failure


class MemoryManager:
    """It can write only the blocks that the allocator has reserved for it."""

    def __init__(self, allocator: Mailbox, options: LoadOptions) -> None:
        self._allocator = allocator
        self._jit = options.jit
        self._options = options

    async def load(self, contexts: list[LinkContext]) -> list[Loaded | JitError]:
        """Each load succeeds or fails by itself. A failure or cancellation keeps no memory."""
        loaders = [Loader(each, self._options) for each in contexts]
        results: list[Loaded | JitError] = []
        reservations = await self._reserve(loaders)
        written: list[int] = []
        try:
            for loader, memory in zip(loaders, reservations, strict=True):
                if isinstance(memory, JitError):
                    results.append(memory)
                    continue
                blocks = [block for each in memory.blocks for block in each]
                results.append(await _link(loader, memory))
                written += blocks if isinstance(results[-1], Loaded) else ()
        finally:
            for memory in reservations:
                if isinstance(memory, InFlightAllocation):
                    memory.finalize()  # here, and not whenever some traceback goes
        self._allocator.send(m.Commit(tuple(written)))
        return results

    async def _reserve(self, loaders: list[Loader]) -> list[InFlightAllocation | JitError]:
        needs = [each.needs() for each in loaders]
        may_have_drops = destructors.has_programs(self._jit)
        results: list[InFlightAllocation | JitError] = await self._allocator.ask(m.Reserve, needs)
        refused = [n for n, each in enumerate(results) if isinstance(each, MemoryLimitError)]
        if refused and may_have_drops:  # an earlier drop counts, even one with destructors
            await wait_for_destructors(self._allocator.ingress, self._jit)
            again = await self._allocator.ask(m.Reserve, [needs[n] for n in refused])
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


async def _link(loader: Loader, memory: InFlightAllocation) -> Loaded | JitError:
    steps = loader.steps(memory)
    try:
        while True:
            next(steps)
            await trio.lowlevel.checkpoint()
    except StopIteration as finished:
        loaded: Loaded = finished.value
        return loaded
    except OSError as error:
        return MemoryLimitError(f"the system cannot take the code: {error}")
    except Exception as error:
        return as_failure(error)


def _initialise(box: list[Initialisers], finish: Callable[[Exception | None], None]) -> None:
    """It takes them out of the box, so the program can go before this thread has wound down."""
    failure = None
    try:
        box.pop().run()
    except Exception as error:
        failure = as_failure(error)
    finish(failure)
