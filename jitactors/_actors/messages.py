"""The messages that pass between actors. What one hands over, its sender no longer touches.

Three more arrive by the ingress, when they are dropped: an `Allocation` at the allocator, a
`Membership` at its compiler, and a `DeferredTableUpdate` at the registrar.
"""

import weakref
from collections.abc import Sequence
from typing import Any, ClassVar

import attrs

from .._errors import JitError
from .._memory.allocation import Allocation, Blocks, Need
from .._protocol.orders import Compiled, CompileUnit, Failure, Order
from .._protocol.tenants import Account, Tenant
from .._runtime.lifetime.lifetimes import ModuleId, ModuleState, Program
from .._runtime.linking.imports import Offer
from .._runtime.linking.libraries import InlinedModule
from .._runtime.loading.spec import ModuleSpec, Opt
from .._runtime.namespace.name_table import LoadedMember
from .._runtime.namespace.namespaces import NamespaceState, OnMissing
from .._runtime.namespace.proposals import LinkRequest
from .mailbox import ReplyTo
from .ticket import Ticket

URGENT = -1  # the cost of an order that goes ahead of all its tenant's others
# A compiler's workers. The spare takes cheap jobs that would wait behind long ones.
FOREGROUND, BACKGROUND, SPARE = range(3)
SPARE_TIME_LIMIT = 0.5  # seconds. A job that takes longer goes back to wait for another worker

Outcome = Compiled | Failure | JitError  # the last is one that the worker did not live to send


class Withdrawn(JitError):
    """The reply to a request that was cancelled in time."""


@attrs.frozen(eq=False)
class Question:
    """A message that gets one reply."""

    reply_to: ReplyTo


# Jobs: requests that were admitted, checked and made independent of the caller's objects.


@attrs.frozen(eq=False)
class NewProgram:
    """Build a new program, and usually load it. The compiler that gets this owns the module."""

    reply_to: Ticket
    compiler: int | None  # None for whichever is idle first
    spec: ModuleSpec
    imports: Offer | None  # None to reply with the build, and load nothing
    unit: CompileUnit
    outcome: Outcome | None = None  # from an artifact, or from an identical job
    alone: bool = False  # whether it must not share a worker's order with other jobs
    is_slow: bool = False  # whether it has proved too slow for the spare worker
    route: str = "shared"  # where an `outcome` has come from
    cost: int = attrs.field(init=False)
    tenant: Tenant = attrs.field(init=False)

    @cost.default
    def _cost(self) -> int:
        return 0 if self.outcome else self.unit.cost

    @tenant.default
    def _tenant(self) -> Tenant:
        return self.reply_to.tenant

    @property
    def request(self) -> Ticket:
        return self.reply_to

    @property
    def parts(self) -> int:
        return self.unit.parts


@attrs.frozen(eq=False)
class ModuleJob:
    """A job for a module's owner, which waits for the module's turn."""

    reply_to: Ticket
    compiler: int  # the owner
    module: ModuleState


@attrs.frozen(eq=False)
class RebuildProgram(ModuleJob):
    """Run another build of the same program."""

    opt: Opt


@attrs.frozen(eq=False)
class ReplaceProgram(ModuleJob):
    """Start a new program."""

    changes: dict[str, Any]  # to the module's spec
    imports: Offer | None  # None to inherit
    libraries: tuple[InlinedModule, ...] | None


@attrs.frozen(eq=False)
class InspectModule(ModuleJob):
    """List the code at the level now running."""


@attrs.frozen(eq=False)
class InspectUnit:
    """List the code of an artifact."""

    reply_to: Ticket
    compiler: int
    unit: CompileUnit


@attrs.frozen(eq=False)
class FreeCode:
    """Unload modules, which may belong to several compilers."""

    reply_to: Ticket
    modules: dict[ModuleState, object]  # with the handle to report for each
    by_owner: dict[int, list[ModuleState]]


@attrs.frozen(eq=False)
class Survey(Question):
    """Gather the statistics of the Jit or of one actor, or the names of all modules."""

    subject: int | str  # a compiler's number, "jit", "allocator" or "names"
    account: Account | None  # whose figures they are, or None for everyone's


@attrs.frozen(eq=False)
class AwaitIdle(Question):
    """Reply when no background work is left."""


@attrs.frozen(eq=False)
class NewNamespace(Question):
    """Make a namespace. The registrar replies with its handle."""

    on_missing: OnMissing | None


Job = NewProgram | ModuleJob | InspectUnit | FreeCode | Survey | AwaitIdle | NewNamespace

# To the dispatcher, which passes some on to a compiler.


@attrs.frozen(eq=False)
class TakeTurn(Question):
    """Keep a place in these modules' order, for a job that is still being admitted."""

    modules: tuple[ModuleId, ...]


@attrs.frozen(eq=False)
class Cancel:
    """Withdraw a request. Whoever has its job replies `Withdrawn`, unless it has taken effect."""

    request: ReplyTo


@attrs.frozen(eq=False)
class Work(Question):
    """An order for any compiler's worker. The reply is its result."""

    owner: int
    order: Order[object]
    worker: int  # FOREGROUND, which the dispatcher may change to SPARE; or BACKGROUND
    cost: int  # like CompileUnit's, or URGENT
    tenant: Tenant
    request: Ticket | None  # the one that it is for
    is_first: bool  # whether that request waits until this starts
    is_shared: bool  # whether it serves several jobs, which are tried alone if it fails
    parts: int = 1  # the number of orders that share that cost
    is_slow: bool = False  # whether it is known not to suit the spare worker

    compiler: ClassVar[None] = None


@attrs.frozen(eq=False)
class RemoteWork(Question):
    """An order for the executor. The reply is its result, or None to do it locally."""

    order: Order[object]
    cost: int  # of its whole unit, or URGENT
    tenant: Tenant


@attrs.frozen(eq=False)
class WorkerFree:
    """A compiler's worker can take more. It hands back the jobs that must be tried again."""

    compiler: int
    worker: int = FOREGROUND
    returned: tuple[NewProgram | Work, ...] = ()
    seconds: float = 0.0  # that it has just spent


@attrs.frozen(eq=False)
class Built:
    """How new programs turned out, for the identical jobs that wait. None if they were stopped."""

    outcomes: tuple[tuple[ReplyTo, Outcome | None], ...]


@attrs.frozen(eq=False)
class Finished:
    """A job about a module has been answered, so the module's next may start."""

    request: ReplyTo


@attrs.frozen(eq=False)
class Linked:
    """These are a module's imports now. It has none once it has gone."""

    module: ModuleId
    owner: int
    imports: tuple[ModuleId, ...]


@attrs.frozen(eq=False)
class Replaced:
    """A module or a namespace has retired code, which its importers' leases keep.

    The dispatcher answers the request, and ends its turn, once they have been renewed.
    """

    reply_to: ReplyTo | None
    module: ModuleId


@attrs.frozen(eq=False)
class ClaimImports(Question):
    """Count these as `importer`'s while a source loads, or two loads at once could make a cycle.

    The reply is False, and nothing is claimed, if they lead back to the importer.
    """

    module: ModuleId  # the importer itself, or a member of it
    importer: ModuleId
    imports: tuple[ModuleId, ...]


@attrs.frozen(eq=False)
class ReleaseImports:
    """End a module's claim, if it has one."""

    module: ModuleId


@attrs.frozen(eq=False)
class WantsTierUp:
    """A compiler has tiered modules that wait for a background build."""

    compiler: int
    tenant: Tenant


# To a compiler.


@attrs.frozen(eq=False)
class MakeHotThunk:
    """Some function, of any Jit, is called a lot through a thunk that is not optimised."""

    key: str


@attrs.frozen(eq=False)
class Used:
    """A module has had its first use, or has hot functions."""

    module: ModuleId


@attrs.frozen(eq=False)
class CountCalls(Question):
    """Ask for the number of calls to the module that `TierUp` would choose."""

    account: Account


@attrs.frozen(eq=False)
class TierUp(Question):
    """Make one background build. The reply says whether more of the account's modules wait."""

    account: Account


@attrs.frozen(eq=False)
class MemberRetired:
    """A namespace no longer leads to this member, whose program only waits for calls to end."""

    module: ModuleId
    program: weakref.ref[Program]


@attrs.frozen(eq=False)
class Assign:
    """New programs for one of its workers, which is idle."""

    jobs: tuple[NewProgram, ...]
    worker: int


@attrs.frozen(eq=False)
class Unload(Question):
    """Free these modules' code. The reply lists the modules that had some to free."""

    modules: tuple[ModuleState, ...]


@attrs.frozen(eq=False)
class RenewLeases(Question):
    """Give each module a new lease, imports first."""

    modules: tuple[ModuleId, ...]


@attrs.frozen(eq=False)
class Start(Question):
    """Start a worker. The reply is its Target."""

    worker: int = FOREGROUND


@attrs.frozen(eq=False)
class Report(Question):
    """Ask for an actor's statistics. A compiler adds the number of its remote builds.

    The registrar's reply is whether it has retired anything.
    """

    account: Account | None = None


@attrs.frozen(eq=False)
class ListModules(Question):
    """Ask for the name of each module that the compiler owns."""


# To the registrar.


@attrs.frozen(eq=False)
class Link(Question):
    """Wait for a namespace's turn. The reply is the NewEntries for the sender to write."""

    space: NamespaceState
    request: LinkRequest


@attrs.frozen(eq=False)
class Overdue:
    """A member's constructors have had the namespace's turn for as long as a compile may take."""

    request: int


@attrs.frozen(eq=False)
class Open(Question):
    """Hand over the written entries. The reply is a Linkage and a Preview."""

    space: NamespaceState
    written: list[Allocation]


@attrs.frozen(eq=False)
class ShowEntries(Question):
    """Lead a joining member's new entries to its own code, which its constructors may call."""

    space: NamespaceState
    entries: Sequence[int]  # where each export runs


@attrs.frozen(eq=False)
class ListNames(Question):
    """Ask for a copy of the names that a namespace defines."""

    space: NamespaceState


@attrs.frozen(eq=False)
class Join(Question):
    """Make a loaded module a member, and end its turn. The reply is for its handles to hold."""

    space: NamespaceState
    member: LoadedMember


@attrs.frozen(eq=False)
class Leave:
    """Give up a link request's turn in a namespace, or its place in the queue for one."""

    space: NamespaceState
    request: int


@attrs.frozen(eq=False)
class MemberChanged:
    """A member runs another build, or has a new lease in place of `old_lease`."""

    space: NamespaceState
    module: ModuleId
    entries: Sequence[int]  # where each export runs
    old_lease: object = None


# To the allocator.


@attrs.frozen(eq=False)
class Reserve(Question):
    """Ask for memory. The reply has an InFlightAllocation or a JitError for each load."""

    loads: list[list[list[Need]]]  # for each load, for each of its Allocations
    tenants: Sequence[Tenant]  # who is charged for each load


@attrs.frozen(eq=False)
class ReserveGlue(Question):
    """Ask for an InFlightAllocation, for code that the whole process shares."""

    needs: list[list[Need]]


@attrs.frozen(eq=False)
class Commit:
    """These blocks have been written."""

    blocks: Blocks


@attrs.frozen(eq=False)
class Retire:
    """These blocks only wait for calls to end."""

    blocks: Blocks
