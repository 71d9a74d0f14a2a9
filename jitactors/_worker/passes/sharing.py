"""Make a program's globals reachable by name, so that its builds and its stubs can share them.

A `weak` variable is neither folded, shrunk nor initialised at compile time, and code reaches it by
a relocation against its own name. `weak_odr` does the same for constants, and still lets LLVM
fold them. `hidden` keeps the access direct. A function whose address is taken gets a stub. An IFUNC
is `weak` too, or LLVM might resolve it in one build, where it would then have another address.
"""

from collections.abc import Collection

from ..._link.layout import LinkPlan
from ..._protocol.image import DIRECT
from ..ir import metadata
from ..ir.entities import HIDDEN, Entity
from ..ir.index import Index
from . import root_chain
from .source import Source


def applies(source: Source) -> bool:
    return True


def run(source: Source) -> None:
    index, shared, preemptible = source.index, source.support.symbols(), []
    if DIRECT in source.routes and not _setters_suffice(index):
        source.rule_out(DIRECT)
    for entity in index.entities.values():
        if entity.is_special or entity.token in source.tables or can_have_a_stub(index, entity):
            continue
        if entity.is_defined or entity.name.startswith(("__start_", "__stop_", root_chain.NAME)):
            shared.append(entity.name)
            if _share(index, entity, source.unit.is_interposable):
                preemptible.append(entity.name)
    exports = [name for name, _ in source.interface.exports]
    source.plan = LinkPlan(exports, shared, preemptible, {}, source.may_unwind, source.unit.later)
    if taken := _addresses_taken(index, source.tables):
        give_stubs(source, taken)
        if {name for name, _ in source.plan.stubbed.values()}.difference(exports):
            source.interface = source.interface._replace(has_closures=True)


def _setters_suffice(index: Index) -> bool:
    """None reaches an IFUNC or an alias. Outside a PIE, a dso_local alias gets a second name."""
    is_pie = "PIE Level" in metadata.flags(index)
    return not any(
        each.kind == "ifunc"
        or (each.kind == "alias" and (each.is_local or (each.scope == "dso_local " and not is_pie)))
        for each in index.entities.values()
    )


def is_preemptible(linkage: str, is_hidden: bool) -> bool:
    """Whether an import or a library may supply a variable instead."""
    return linkage.startswith(("weak", "linkonce")) and not is_hidden


def _share(index: Index, entity: Entity, is_interposable: bool) -> bool:
    """Return whether it is preemptible. Then it may be far away, and may have another value."""
    if not entity.is_defined:
        return entity.name == root_chain.NAME  # LLVM defines it, if a library has left it declared
    if (kind := index.aliasee(entity).kind) in ("define", "ifunc"):
        index.relink(entity, "weak" if kind == "ifunc" else "weak_odr", HIDDEN)
        return False
    linkage = "weak" if is_interposable and entity.linkage == "common" else entity.linkage
    # A namespace is one program, whose members share even what is hidden.
    is_hidden = entity.scope.endswith((HIDDEN, "protected ")) and not is_interposable
    preemptible = is_preemptible(linkage, is_hidden)
    may_differ = entity.kind == "global" or (preemptible and not entity.linkage.endswith("_odr"))
    index.relink(entity, "weak" if may_differ else "weak_odr", "" if preemptible else HIDDEN)
    return preemptible


def can_have_a_stub(index: Index, entity: Entity) -> bool:
    """No stub can stand for a function if code reads what lies before it or within it."""
    if entity.kind == "alias" and not index.points_inside(entity):
        entity = index.aliasee(entity)
    return entity.kind == "define" and entity.is_defined and not entity.has_data_in_front


def _addresses_taken(index: Index, tables: Collection[str]) -> set[str]:
    return {
        token
        for user in index.entities.values()
        if not (user.is_special or user.kind in ("alias", "ifunc") or user.token in tables)
        for token, is_called in user.references.items()
        if not is_called
    }


def give_stubs(source: Source, tokens: Collection[str]) -> None:
    """A function and its aliases share one, which goes by an export's name if any is exported."""
    index, exported = source.index, set(source.plan.exports)
    families: dict[Entity, list[Entity]] = {}
    for entity in index.entities.values():
        is_exported_ifunc = index.aliasee(entity).kind == "ifunc" and entity.name in exported
        if is_exported_ifunc or can_have_a_stub(index, entity):
            families.setdefault(index.aliasee(entity), []).append(entity)
    stubbed = dict(source.plan.stubbed)
    for function, family in families.items():
        if any(each.token in tokens for each in family):
            first = min(family, key=lambda each: (each.name not in exported, each is not function))
            for entity in family:
                stubbed[entity.name] = first.name, function.alignment or 1
                index.relink(entity, "weak" if function.kind == "ifunc" else "", HIDDEN)
    source.plan = source.plan._replace(stubbed=stubbed)
