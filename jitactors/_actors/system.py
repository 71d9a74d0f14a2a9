"""Start the actors of one Jit, give each the others' addresses, and take them down."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Executor

import trio

from .._platform import cpython, fork, supervision
from .._protocol.orders import Target, WorkerSettings
from .._runtime.lifetime.lifetimes import ModuleId, Owner
from .._runtime.linking.program_loader import LoadOptions
from . import messages as m
from .allocator import Allocator
from .compiler.actor import Compiler
from .compiler.memory_manager import MemoryManager
from .compiler.work import Builders
from .destructors import wait_for_destructors
from .dispatcher.actor import Dispatcher
from .mailbox import Inbox, Ingress, Mailbox
from .registrar import Registrar
from .tasks import spawn

# Closing waits this long for destructors, so that those of modules already dropped get to run.
_DESTRUCTOR_PATIENCE = 5.0

_running: set["System"] = set()


class System:
    """The supervisor. It touches the actors only before they start and after they have stopped."""

    def __init__(
        self,
        compilers: int,
        settings: WorkerSettings,
        perf_map: bool,
        executor: Executor | None,
        on_fork: Callable[[], None],
        launched: list[supervision.Child] | None = None,
    ) -> None:
        """Compilers take their first workers out of `launched`, for as long as it has any."""
        self._launched = launched or []
        self._on_fork = on_fork  # for the child
        self._settings = settings
        self._executor = executor
        self.ingress = Ingress()
        self._inboxes = [Inbox(self.ingress) for _ in range(compilers + 3)]
        mailboxes = tuple([each.mailbox for each in self._inboxes])
        self.dispatcher, self._to_allocator, self._to_registrar = mailboxes[:3]
        self._to_compilers = mailboxes[3:]
        # What modules know their Jit by, without keeping it alive. To call it wakes this thread.
        self.identity = functools.partial(self.dispatcher.post, None)
        self._load_options = LoadOptions(self.identity, perf_map, settings.debug)
        # perf names only anonymous code, and gdb cannot put a breakpoint in a shared mapping.
        anonymous = perf_map or settings.debug
        try:
            self._allocator = Allocator(self._inboxes[1], settings.image_limit, anonymous)
        except BaseException:
            self.ingress.close(lambda _: None)
            raise
        self._compilers: list[Compiler] = []
        # The actors outlast a cancellation of the block, so that its clean-up can still use them.
        self._scope = trio.CancelScope(shield=True)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        """Be the parent of every actor's task, until `stop`."""
        _running.add(self)
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    self._start_actors(nursery)
        finally:
            with trio.CancelScope(shield=True):
                await self._close()
            _running.discard(self)

    def _start_actors(self, nursery: trio.Nursery) -> None:
        for_dispatcher, _, for_registrar, *for_compilers = self._inboxes
        for number, inbox in enumerate(for_compilers):
            self._compilers.append(compiler := self._new_compiler(number, inbox, nursery))
            compiler.start_worker(self._launched)
            spawn(nursery, compiler.run)
        others = self._to_compilers, self._to_allocator, self._to_registrar
        spawn(nursery, Dispatcher(for_dispatcher, *others, self.identity, nursery).run)
        nobody = Owner(self.identity, os.getpid(), -1, lambda _: None)  # a namespace awaits no use
        patience = self._settings.compile_timeout
        registrar = Registrar(for_registrar, nobody, self.dispatcher, self._to_compilers, patience)
        spawn(nursery, registrar.run)
        spawn(nursery, self._allocator.run)

    def _new_compiler(self, number: int, inbox: Inbox, nursery: trio.Nursery) -> Compiler:
        report_use = functools.partial(_report_use, inbox.mailbox)
        owner = Owner(self.identity, os.getpid(), number, report_use)
        memory = MemoryManager(self._to_allocator, self._load_options)
        count, has_executor = len(self._to_compilers), self._executor is not None
        builders = Builders(self.dispatcher, number, count, has_executor, memory)
        executor, settings = None if number else self._executor, self._settings
        return Compiler(inbox, owner, builders, settings, executor, self._to_registrar, nursery)

    @trio.lowlevel.enable_ki_protection
    async def start_workers(self) -> Target:
        """Wait for the workers, each of which began to start when its compiler did."""
        for compiler in self._to_compilers:
            target: Target = await compiler.ask(m.Start)
        return target

    def stop(self) -> None:
        self._scope.cancel()

    async def _close(self) -> None:
        while self._compilers:
            await self._compilers[-1].close()
            self._compilers.pop()
        for inbox in self._inboxes[:1] + self._inboxes[2:]:
            inbox.drain()  # jobs hold handles
        try:
            await wait_for_destructors(self.ingress, self.identity, _DESTRUCTOR_PATIENCE)
        finally:
            self._allocator.close()

    def _disown(self) -> None:
        """Let go in a forked child, without touching trio, whose descriptors are the parent's."""
        # Collecting trio's objects would close descriptors, whose numbers a daemon has reused.
        cpython.keep_forever(self)
        has_sockets = not self.ingress.is_cut_off()
        self._on_fork()
        self.ingress.disown(self._allocator.free_after_close)
        for compiler in self._compilers if has_sockets else ():
            compiler.disown()


def _report_use(owner: Mailbox, module: ModuleId) -> None:
    owner.post(m.Used(module))


def _after_fork_in_child() -> None:
    while _running:
        _running.pop()._disown()


fork.on_fork(after_in_child=_after_fork_in_child)
