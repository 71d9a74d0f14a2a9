"""Note what the IR says and its object file will not: prototypes, kinds and weak names.

This comes before `sharing`, which changes every linkage.
"""

from ..._errors import CompileError
from ..._link import symbols
from ..._platform.host import require
from ..._platform.systems import EXCEPTIONS
from ..._protocol.glue_keys import KERNEL_RUNTIME
from ..._protocol.image import MERGED
from ..._protocol.kernels import OF_THE_LIBRARY, SIGNATURE
from ..._protocol.orders import THREAD_LOCAL, Interface
from ..ir import types
from ..ir.call_graph import exports_reaching, outside_calls
from ..ir.entities import Entity
from ..ir.index import Index
from . import processor
from .source import Source, is_visible
from .support_code import Support

_THROWERS = "__cxa_throw", "_CxxThrowException"
_WEAK = "weak", "linkonce", "common", "extern_weak"


def note_support(source: Source) -> None:
    """Find out which of `support_code`'s routines a program needs."""
    declared = {each.name for each in source.index if not each.is_defined and is_visible(each)}
    if declared or source.thread_locals:
        own = [each.name for each in source.thread_locals.values() if each.is_defined]
        wanted = declared.difference(source.unit.not_builtin)
        source.support = Support.of(wanted, own, source.thread_local_size)
        if source.support.is_needed:
            source.rule_out(MERGED)


def note_interface(source: Source) -> None:
    """Describe the program to the application."""
    index, visible = source.index, source.visible()
    exports, declared, variables = _by_role(source, visible)
    catches = any(each.has("personality") for each in index.functions())
    if catches or any(each.name in _THROWERS for each in declared):
        require(EXCEPTIONS, "; compile with -fno-exceptions")
    source.may_unwind = catches or next(outside_calls(index), None) is not None
    used = {token for e in index for token in e.references} if declared else ()
    source.interface = Interface(
        exports=tuple([(each.name, prototype) for each, prototype in exports.items()]),
        declared={each.name: prototype for each, prototype in declared.items()},
        unused=tuple([each.name for each in declared if each.token not in used]),
        variables=variables,
        features=source.context.baseline,
        catches=catches,
        calls_out=catches or source.assembly.has_code or _calls_out(source),
        alignment=max([4, *[each.alignment or 1 for each in exports]]),
        noreturn=tuple([e.name for e in declared if "noreturn" in index.attributes(e)]),
        weak=tuple([each.name for each in visible if each.linkage.startswith(_WEAK)]),
        parameter_names=tuple([types.parameter_names(index, each) for each in exports]),
        callers=exports_reaching(index, visible) if source.unit.is_interposable else {},
        level=source.unit.opt,
        signatures=tuple([(e.name, text) for e in exports if (text := _signature(index, e))]),
        has_kernels=any(each.startswith(KERNEL_RUNTIME) for each in index.entities),
    )


def _signature(index: Index, export: Entity) -> str:
    return index.attributes(export).value(f'"{SIGNATURE}"') if export.kind == "define" else ""


def _calls_out(source: Source) -> bool:
    """Whether a call may reach a callback, another program or a library that throws."""

    def is_mathematics(name: str) -> bool:
        is_replaced = source.unit.is_interposable or name in source.unit.not_builtin
        return not is_replaced and symbols.is_mathematical(name.removeprefix(OF_THE_LIBRARY))

    return source.may_unwind and not all(map(is_mathematics, outside_calls(source.index)))


def _by_role(
    source: Source, visible: list[Entity]
) -> tuple[dict[Entity, str], dict[Entity, str], dict[str, str]]:
    """The exports and the declarations, with their prototypes; and the kind of each variable."""
    exports, declared, variables = {}, {}, {}
    for entity in visible:
        if entity.kind == "define" and entity.linkage.startswith("linkonce"):
            continue  # C++ has thousands, whose prototypes nobody needs
        thread_local = THREAD_LOCAL if entity.token in source.thread_locals else None
        prototype = prototype_of(source, entity)
        if not entity.is_defined:
            if entity.name not in source.support.functions:
                declared[entity] = thread_local or prototype
        elif not prototype:
            variables[entity.name] = thread_local or source.index.aliasee(entity).kind
        elif not entity.linkage.startswith("linkonce"):
            if entity.name.startswith(".L"):
                raise CompileError(f"{entity.name} cannot be exported: the assembler reserves .L")
            exports[entity] = prototype
    return exports, declared, variables


def prototype_of(source: Source, entity: Entity) -> str:
    """Its prototype, and any features that a thunk needs to pass vectors in the same registers."""
    prototype = types.prototype(source.index, entity)
    if "<" not in prototype or not types.has_special_vectors(prototype):
        return prototype
    features = processor.vector_features(source, source.index.aliasee(entity))
    return f"{prototype} {features}".rstrip()
