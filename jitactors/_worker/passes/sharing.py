"""Make a program's globals reachable by name, so that its builds and its stubs can share them.

A `weak` variable is neither folded, shrunk nor initialised at compile time, and code reaches it by
a relocation against its own name. `weak_odr` does the same for constants, and still lets LLVM
fold them. `hidden` keeps the access direct. A function whose address is taken gets a stub. An IFUNC
is `weak` too, or LLVM might resolve it in one build, where it would then have another address.
"""

from collections.abc import Collection

from ..._link.layout import LinkPlan
from ..._platform.host import SYSTEM
from ..._platform.systems import EXCEPTIONS
from ..._protocol.image import DIRECT
from ..ir import metadata
from ..ir.entities import HIDDEN, Entity
from ..ir.index import Index
from .source import Source

_ROOT_CHAIN = "llvm_gc_root_chain"


def share_globals(source: Source) -> None:
    """Relink the globals, and make the plan for linking."""
    index, shared, preemptible = source.index, source.support.symbols(), []
    if DIRECT in source.routes and not _setters_suffice(index):
        source.rule_out(DIRECT)
    for entity in index:
        if entity.is_special or entity.token in source.tables or _can_have_a_stub(index, entity):
            continue
        if entity.is_defined or entity.name.startswith(("__start_", "__stop_", _ROOT_CHAIN)):
            shared.append(entity.name)
            if _share(index, entity, source.unit.is_interposable):
                preemptible.append(entity.name)
    exports = [name for name, _ in source.interface.exports]
    source.plan = LinkPlan(exports, shared, preemptible, {}, source.may_unwind, source.unit.later)
    if taken := {token for e in index if e.token not in source.tables for token in e.pointers}:
        give_stubs(source, taken)
        if {name for name, _ in source.plan.stubbed.values()}.difference(exports):
            source.interface = source.interface._replace(has_closures=True)


def _setters_suffice(index: Index) -> bool:
    """Whether llvmlite's setters can do this pass's work, though they reach no IFUNC or alias."""
    is_pie = "PIE Level" in metadata.flags(index)  # or a dso_local alias gets a second name
    return not any(
        each.kind == "ifunc"
        or (each.kind == "alias" and (each.is_local or (each.scope == "dso_local " and not is_pie)))
        for each in index
    )


def is_preemptible(linkage: str, is_hidden: bool) -> bool:
    """Whether an import or a library may supply a variable instead."""
    return linkage.startswith(("weak", "linkonce")) and not is_hidden


def _share(index: Index, entity: Entity, is_interposable: bool) -> bool:
    """Relink it. Return whether it is preemptible, and so may be far away or have another value."""
    if not entity.is_defined:
        return entity.name == _ROOT_CHAIN  # LLVM defines it, if a library has left it declared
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


def _can_have_a_stub(index: Index, entity: Entity) -> bool:
    """Whether a stub can stand for it, which needs that no code reads before it or within it."""
    if entity.kind == "alias" and not index.points_inside(entity):
        entity = index.aliasee(entity)
    return entity.kind == "define" and entity.is_defined and not entity.has_data_in_front


def give_stubs(source: Source, tokens: Collection[str]) -> None:
    """Give these functions stubs. Aliases share one, which has an export's name if it can."""
    index, exported = source.index, set(source.plan.exports)
    families: dict[Entity, list[Entity]] = {}
    for entity in index:
        is_exported_ifunc = index.aliasee(entity).kind == "ifunc" and entity.name in exported
        if is_exported_ifunc or _can_have_a_stub(index, entity):
            families.setdefault(index.aliasee(entity), []).append(entity)
    stubbed = dict(source.plan.stubbed)
    for function, family in families.items():
        if any(each.token in tokens for each in family):
            first = min(family, key=lambda each: (each.name not in exported, each is not function))
            for entity in family:
                stubbed[entity.name] = first.name, function.alignment or 1
                index.relink(entity, "weak" if function.kind == "ifunc" else "", HIDDEN)
    source.plan = source.plan._replace(stubbed=stubbed)


def share_root_chain(source: Source) -> None:
    """Make the shadow-stack collector's chain a weak variable, so that a namespace has only one.

    LLVM would define it during code generation, where no pass and no namespace knows of it.
    """
    index, chain = source.index, source.index.entities.get(_ROOT_CHAIN)
    collected = [each for each in index if each.has('gc "shadow-stack"') and each.kind == "define"]
    for function in collected:
        if EXCEPTIONS not in SYSTEM.features:  # or LLVM adds handlers, which need an unwinder
            index.add_attributes(function, "nounwind")
    if chain is None:
        if collected:
            index.add(f"@{_ROOT_CHAIN} = weak global ptr null")
    elif not chain.is_variable or _ROOT_CHAIN in (*source.thread_locals, *source.supplied):
        return
    elif not chain.is_defined:
        index.edit(chain, kind="global", linkage="weak", scope="", after="ptr null")
    elif chain.scope or not chain.linkage.startswith(("weak", "linkonce")):
        # Each partition gets a copy from LLVM, and only a preemptible name binds them to one.
        index.edit(chain, linkage="weak", scope="")
