"""Start the actors of one Jit, wire them together, and take them down."""

import functools
import weakref

import trio

from .. import _os
from .._lifetime import Home, ModuleState
from .._settings import Settings
from .._startup import Pending
from .admission import Admission
from .allocator import Allocator
from .compiler import Compiler
from .dispatcher import Dispatcher
from .mailbox import Mailbox
from .memory_manager import MemoryManager
from .protocol import Used
from .reference import ActorRef
from .replies import Desk
from .tasks import spawn, wait_for_destructors

# Closing waits this long for destructors, so that those of modules already dropped get to run.
_DESTRUCTOR_PATIENCE = 5.0

_running: set["System"] = set()


class System:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._identity = object()  # what modules know their Jit by, without keeping it alive
        self._desk = Desk()
        self._destructors = Pending()
        self._mailbox = Mailbox()
        self._created = trio.Event()
        self._compilers: list[Compiler] = []
        self._dispatcher: Dispatcher | None = None
        self._allocator = Allocator(settings.memory_limit, anonymous=settings.perf_map)
        # The actors outlast a cancellation of the block, so that its clean-up can still use them.
        self._scope = trio.CancelScope(shield=True)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        """Be the parent of every actor's task, until `stop`."""
        _running.add(self)
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    self._create(nursery)
                    self._created.set()
        finally:
            with trio.CancelScope(shield=True):
                await self._close()
            _running.discard(self)

    def _create(self, nursery: trio.Nursery) -> None:
        settings, allocator = self._settings, self._allocator.mailbox
        report_use = functools.partial(_report_use, self._mailbox)
        for number in range(settings.compilers):
            home = Home(self._identity, number, report_use)
            memory_manager = MemoryManager(allocator, self._destructors, settings.perf_map)
            self._compilers.append(
                Compiler(home, settings.for_worker(), self._mailbox, memory_manager, nursery)
            )
        mailboxes = [each.mailbox for each in self._compilers]
        self._dispatcher = Dispatcher(
            self._mailbox, mailboxes, allocator, self._destructors, nursery
        )
        for run in (self._allocator.run, self._dispatcher.run, *(c.run for c in self._compilers)):
            spawn(nursery, run)

    @trio.lowlevel.enable_ki_protection
    async def start_workers(self) -> tuple[ActorRef, ActorRef, tuple[ActorRef, ...]]:
        """Return references to the dispatcher, the allocator and the compilers."""
        await self._created.wait()
        for compiler in self._compilers:
            compiler.launch()
        for compiler in self._compilers:
            target = await compiler.wait_until_started()

        def reference(subject: int | str) -> ActorRef:
            return ActorRef(self._desk, Admission(self._identity, target, subject), self._mailbox)

        numbers = range(len(self._compilers))
        return reference("jit"), reference("allocator"), tuple(map(reference, numbers))

    def stop(self) -> None:
        self._desk.close()
        self._scope.cancel()

    async def _close(self) -> None:
        self._desk.close()
        if self._dispatcher:
            self._dispatcher.close()
        self._allocator.close()
        self._allocator.mailbox.discard_sent()
        for compiler in self._compilers:
            await compiler.close()
        await wait_for_destructors(self._destructors, _DESTRUCTOR_PATIENCE)

    def _disown(self) -> None:
        """In a forked child. This must not touch trio, whose descriptors are the parent's too."""
        self._desk.closed = "the Jit belongs to the parent of this forked process"
        self._mailbox.close()
        self._allocator.close()
        for compiler in self._compilers:
            compiler.disown()


def _report_use(dispatcher: Mailbox, module: ModuleState) -> None:
    dispatcher.post(Used(module.home.compiler, module.ticket.token, weakref.ref(module)))


def _after_fork_in_child() -> None:
    while _running:
        _running.pop()._disown()


_os.on_fork(after_in_child=_after_fork_in_child)
