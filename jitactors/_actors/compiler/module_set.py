"""A compiler's module set: its modules' sources, and every change to what they publish."""

import weakref

from ..._errors import LinkError
from ..._runtime.lifetime.lifetimes import (
    Membership,
    ModuleId,
    ModuleState,
    Owner,
    Program,
    new_id,
    reaches,
)
from ..._runtime.linking.link_context import LinkContext
from ..._runtime.linking.program_loader import Loaded
from ..._runtime.loading.spec import ModuleSpec
from .. import messages as m
from ..mailbox import Mailbox


class ModuleSet:
    """It lives in the application, so it survives its worker. It holds no handle and no import."""

    def __init__(
        self, owner: Owner, compiler: Mailbox, dispatcher: Mailbox, registrar: Mailbox
    ) -> None:
        self._owner = owner
        self._membership = compiler.returning(Membership)
        self._dispatcher = dispatcher
        self._registrar = registrar
        self._specs: dict[ModuleId, ModuleSpec] = {}
        self._importers: dict[ModuleId, weakref.ref[ModuleState]] = {}

    def __len__(self) -> int:
        return len(self._specs)

    def __getitem__(self, module: ModuleState) -> ModuleSpec:
        return self._specs[module.membership.id]

    def __setitem__(self, module: ModuleState, spec: ModuleSpec) -> None:
        self._specs[module.membership.id] = spec
        module.name = spec.name or module.name

    def create(self, context: LinkContext) -> ModuleState:
        spec = context.spec
        if spec.name is None:
            spec = context.spec = spec.named(context.name)
        module = ModuleState(spec.name or "", self._owner, self._membership(new_id()))
        self._specs[module.membership.id] = spec
        return module

    def start(self, module: ModuleState, context: LinkContext, loaded: Loaded) -> Program | None:
        """Put a new program under a module's handles, and return the one that this retires."""
        check_for_cycle(module, context)
        loaded.program.spec = context.spec
        if context.joins:  # which holds it from now on
            module.space, needed = weakref.ref(context.joins), loaded.program.dependencies
            loaded.program.dependencies = needed._replace(modules=context.imports.modules)
        retired = module.start(loaded.program, context.first_level, context.exports)
        module.imports = context.imports
        self._link(module.membership.id, module if module.imports.modules else None)
        for imported in module.imports.modules:
            imported.note_use()
        return retired

    def _link(self, key: ModuleId, importer: ModuleState | None) -> None:
        if self._importers.pop(key, None) or importer:
            imports = importer.imports.modules if importer else ()
            ids = tuple({each.membership.id for each in imports})
            self._dispatcher.send(m.Linked(key, self._owner.compiler, ids))
        if importer:
            self._importers[key] = weakref.ref(importer)

    def renew_leases(self, keys: tuple[ModuleId, ...]) -> None:
        for key in keys:
            module = self._importers[key]() if key in self._importers else None
            # Calls to a member hold the namespace's lease, so that must keep the member's.
            if module and (not module.space or self.announce(module, module.lease)):
                module.renew()

    def announce(self, module: ModuleState, old_lease: object = None) -> bool:
        """Tell a member's namespace of a change. Return whether there is one to tell."""
        if space := module.space and module.space():
            self._registrar.send(m.MemberChanged(space, module, old_lease))
        return bool(space)

    def forget(self, key: ModuleId) -> None:
        del self._specs[key]
        self._link(key, None)

    def clear(self) -> None:
        self._specs.clear()

    def names(self) -> list[str]:
        return [spec.name or "" for spec in self._specs.values()]


def check_for_cycle(module: ModuleState, context: LinkContext) -> None:
    """A module that nothing imports cannot be in one, and nor can imports that it has already."""
    if context.imports.modules and module.is_anchored:
        added = set(context.imports.modules).difference(module.imports.modules)
        if reaches(added, module):
            raise LinkError(
                f"module {module.name!r} would import itself, through a cycle of imports"
            )
