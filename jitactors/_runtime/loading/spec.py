"""The options of a compile, checked and frozen: all that is needed to build a program again."""

from typing import Any, Literal

import attrs

from ..._protocol.orders import CompileUnit, Surroundings
from ..._protocol.tenants import THE_JIT, Tenant

Opt = int | Literal["tiered"]


@attrs.frozen(weakref_slot=False)
class ModuleSpec:
    """A module's sources and options. Imports are holders, so they stay with the handles."""

    sources: tuple[str | bytes, ...]
    labels: tuple[str, ...]  # what errors call each source; empty for one that has no name
    opt: Opt
    signatures: tuple[tuple[str, str], ...]
    libraries: tuple[str, ...]
    name: str | None
    guard: bool = False
    glue: tuple[str, ...] = ()  # the keys of routines that whoever asked for it needs too
    tenant: Tenant = THE_JIT  # who is charged for its memory and its background builds

    def named(self, name: str) -> "ModuleSpec":
        fields = self.sources, self.labels, self.opt, self.signatures, self.libraries
        return ModuleSpec(*fields, name, self.guard, self.glue, self.tenant)

    def changed(self, changes: dict[str, Any]) -> "ModuleSpec":
        """Return the spec for `replace`, which adds to the signatures and sets any other field."""
        signatures = tuple(dict((*self.signatures, *changes["signatures"])).items())
        return attrs.evolve(self, **{**changes, "signatures": signatures})

    def first_build(self, around: Surroundings) -> CompileUnit:
        level = 0 if self.opt == "tiered" else self.opt
        return CompileUnit(self.sources, level, *around, tiered=self.opt == "tiered")
