"""A compiler's module set: its modules' sources, and every change to what they publish."""

import weakref
from collections.abc import Sequence

from ..._protocol.tenants import Account, Tenant
from ..._runtime.lifetime.lifetimes import (
    Membership,
    ModuleId,
    ModuleState,
    Owner,
    Program,
)
from ..._runtime.linking.imports import NOTHING, Offer
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.linking.program_loader import Loaded
from ..._runtime.loading.builds import LoadedBuild
from ..._runtime.loading.spec import ModuleSpec
from ..._runtime.namespace.name_table import LoadedMember
from ..._runtime.namespace.namespaces import MemberHold, NamespaceState
from .. import messages as m
from ..mailbox import Mailbox


class ModuleSet:
    """The modules that one compiler owns. It survives the worker, and is no holder."""

    def __init__(
        self, owner: Owner, compiler: Mailbox, dispatcher: Mailbox, registrar: Mailbox
    ) -> None:
        self._owner = owner
        self._membership = compiler.returning(Membership)
        self._dispatcher = dispatcher
        self._registrar = registrar
        self._specs: dict[ModuleId, ModuleSpec] = {}
        self._importers: dict[ModuleId, weakref.ref[ModuleState]] = {}
        self._spaces: dict[ModuleId, weakref.ref[NamespaceState]] = {}  # of each member

    def count(self, account: Account | None) -> int:
        if account is None:
            return len(self._specs)
        return sum(each.tenant.account is account for each in self._specs.values())

    def tenant_of(self, key: ModuleId) -> Tenant:
        return self._specs[key].tenant

    def __getitem__(self, module: ModuleState) -> ModuleSpec:
        return self._specs[module.membership.id]

    def __setitem__(self, module: ModuleState, spec: ModuleSpec) -> None:
        self._specs[module.membership.id] = spec
        module.name = spec.name or module.name

    def create(self, context: LinkContext) -> ModuleState:
        self._specs[context.module_id] = spec = context.spec
        return ModuleState(spec.name or "", self._owner, self._membership(context.module_id))

    def start(self, module: ModuleState, loaded: Loaded) -> Program | None:
        """Put a new program under a module's handles, and return the one that this retires."""
        context, program = loaded.context, loaded.program
        if context.joins:  # which holds the module from now on, and not the reverse
            module.is_member, self._spaces[context.module_id] = True, weakref.ref(context.joins)
            program.dependencies = program.dependencies._replace(modules=context.imports.modules)
        retired = module.start(program)
        module.imports = imports = context.imports
        self._link(context.module_id, imports)
        if imports.modules:
            self._importers[context.module_id] = weakref.ref(module)
        for imported in imports.modules:
            imported.note_use()
        return retired

    def _link(self, key: ModuleId, imports: Offer) -> None:
        if self._importers.pop(key, None) or imports.modules:
            self._dispatcher.send(m.Linked(key, self._owner.compiler, imports.module_ids()))

    def switch(self, module: ModuleState, builds: Sequence[LoadedBuild]) -> None:
        module.switch(builds)
        self._announce(module)

    def renew_leases(self, keys: tuple[ModuleId, ...]) -> None:
        for key in keys:
            module = self._importers[key]() if key in self._importers else None
            # Calls to a member hold the namespace's lease, so that must keep the member's.
            if module and (not module.is_member or self._announce(module, module.lease)):
                module.renew()

    def forget(self, key: ModuleId) -> None:
        del self._specs[key]
        if self._spaces.pop(key, None):
            self.release_imports(key)
        self._link(key, NOTHING)

    # Members of namespaces

    async def join(
        self, module: ModuleState, space: NamespaceState, context: LinkContext
    ) -> MemberHold:
        """Make a started module a member, and return what its handles must point to."""
        program = module.current().program
        variables = {name: program.symbols.variable(name) for name in context.interface.variables}
        member = LoadedMember(
            module,
            program,
            self._owner,
            context.member_entries(program),
            variables,
            program.guard,
            not module.calls,
        )
        return MemberHold(space, module, await self._registrar.ask(m.Join, space, member))

    def _announce(self, module: ModuleState, old_lease: object = None) -> bool:
        """Tell a member's namespace of a change. Return whether there is one to tell."""
        key = module.membership.id
        if space := self._spaces[key]() if module.is_member else None:
            entries = module.current().program.entries()
            self._registrar.send(m.MemberChanged(space, key, entries, old_lease))
        return bool(space)

    def release_imports(self, member: ModuleId) -> None:
        """Stop counting a member's imports as its namespace's."""
        if member in self._importers:
            self._dispatcher.send(m.ReleaseImports(member))

    # All the modules

    def clear(self) -> None:
        self._specs.clear()

    def names(self) -> list[str]:
        return [spec.name or "" for spec in self._specs.values()]
