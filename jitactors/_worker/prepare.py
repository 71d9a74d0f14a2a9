"""From a unit to IR that is ready to optimise, with its interface and its link plan."""

from collections.abc import Sequence

from .._errors import CompileError
from .._link import symbols
from .._link.layout import LinkPlan
from .._platform.host import require
from .._platform.systems import EXCEPTIONS
from .._protocol.glue_keys import RUNTIME
from .._protocol.orders import THREAD_LOCAL, CompileUnit, Interface
from .._protocol.patterns import pattern
from . import attributes, inlining
from .ir import lexer, sources, types
from .ir.call_graph import exports_reaching
from .ir.index import Entity, Index
from .llvm.binding import Context, Module
from .passes import block_addresses, sharing, thread_locals
from .support import NO_SUPPORT, Support

_CALL = pattern(rf"\n  (?:%{lexer.NAME} = )?(?:\w*tail )?(?:call|invoke) (.*)")
_THROWERS = "__cxa_throw", "_CxxThrowException"
_WEAK = "weak", "linkonce", "common", "extern_weak"
_CALLEE = pattern(rf'([@%]{lexer.NAME})\(|( asm (?:(?!unwind)\w+ )*")')

Read = tuple[Module, Index]


class Prepared:
    """An indexed module with every edit made. Take its LLVM module, or close this."""

    def __init__(
        self, context: Context, unit: CompileUnit, verifies: bool = True, read: Read | None = None
    ) -> None:
        self.unit = unit
        self._context = context
        self._module: Module | None
        self._module, self.index = read or sources.read(context, unit.sources, verifies)
        self._supplied: list[str] = []  # by the libraries that it inlines from
        try:
            if unit.inlined:
                self._paste_libraries(self._module)
            self._edit(self.index)
        except BaseException:
            self.close()
            raise

    def _paste_libraries(self, module: Module) -> None:
        texts, self._supplied = inlining.pieces_for(self.unit, self.index)
        if texts:
            header = self._context.header
            self._module, self.index = sources.with_pieces(module, [header + e for e in texts])
            self.index.is_edited = True

    def _edit(self, index: Index) -> None:
        unit = self.unit
        self.assembly = sharing.Assembly.of(index)
        if unit.later and self.assembly.defines_data:
            raise CompileError(
                "the program cannot be rebuilt, so it stays as it is: "
                "its assembly defines data of its own"
            )
        if not self._context.debug:
            attributes.drop_debug_information(index)
        attributes.require_unwind_tables(index, unit.opt)
        attributes.extend_bool_results(index)
        thread_locals.pin_thread_routines(index)
        self._thread_locals = set(thread_locals.lower(index))
        self.tables = block_addresses.confine(index)
        self._visible = [e for e in index.entities.values() if _is_visible(e)]
        self.aliases = [each.copy() for each in index.entities.values() if each.kind == "alias"]
        sharing.name_privates(index, self.assembly)
        self.support = self._support()
        attributes.reach_anywhere(index, near=self.support.functions)
        # A function by itself has no caller to mislead.
        self.namesakes = self._namesakes() if len(index.entities) > 1 else ()
        if unit.not_builtin or self.namesakes:
            attributes.forbid_builtins(index, unit.not_builtin + self.namesakes)
        unwinds = _may_unwind(index)
        interface = self._interface(unwinds)
        self.needs_passes = unit.opt > 0 or _needs_lowering(index)
        if unit.opt and not self.assembly.exists:
            sharing.fold_constants(index, self.tables)
        self.plan = self._share([name for name, _ in interface.exports], unwinds)
        self.needs_more_than_retargeting = index.is_edited
        self.original_attributes = list(index.attributes)
        attributes.probe_large_frames(index)
        features = attributes.retarget(self._context, index, unit.opt)
        features = *self._context.baseline, *features
        closures = {name for name, _ in self.plan.stubbed.values()}.difference(self.plan.exports)
        if features or closures:
            interface = interface._replace(features=features, has_closures=bool(closures))
        self.interface = interface

    def _namesakes(self) -> tuple[str, ...]:
        """LLVM would take another `exp` or `abs` for the C library's, and fold calls to it."""
        names = [each.name for each in self.index.functions() if each.is_defined] + self._supplied
        if self.unit.is_interposable:
            names += [each.name for each in self._visible if each.kind == "declare"]
        return tuple(filter(symbols.is_in_c_library, names))

    def _support(self) -> Support:
        declared = {e.name for e in self._visible if not e.is_defined}
        if not (declared or self._thread_locals):
            return NO_SUPPORT
        entities = self.index.entities.values()
        own = [e.name for e in entities if e in self._thread_locals and e.is_defined]
        return Support.of(declared.difference(self.unit.not_builtin), own)

    def _interface(self, unwinds: bool) -> Interface:
        index, exports, declared, variables = self.index, [], {}, {}
        alignment, names = 1, []
        for entity in self._visible:
            is_thread_local = entity in self._thread_locals
            prototype = types.prototype(index, entity)
            if "<" in prototype:
                function = index.aliasee(entity)
                prototype += attributes.vector_features(self._context, index, function, prototype)
            if not entity.is_defined:
                if entity.name not in self.support.functions:
                    declared[entity.name] = THREAD_LOCAL if is_thread_local else prototype
            elif not prototype:
                variables[entity.name] = (
                    THREAD_LOCAL if is_thread_local else index.aliasee(entity).kind
                )
            elif not entity.linkage.startswith("linkonce"):
                if entity.name.startswith(".L"):
                    raise CompileError(
                        f"{entity.name} cannot be exported: the assembler reserves .L"
                    )
                exports.append((entity.name, prototype))
                names.append(types.parameter_names(index, entity))
                alignment = max(alignment, types.alignment(entity) or 1)
        used = (
            {token for each in index.entities.values() for token in each.references}
            if declared
            else ()
        )
        unused = tuple(e.name for e in self._visible if e.name in declared and e.token not in used)
        catches = any(" personality " in each.after for each in index.functions())
        if catches or not declared.keys().isdisjoint(_THROWERS):
            require(EXCEPTIONS)
        calls_out = unwinds or self.assembly.exists
        return Interface(
            tuple(exports),
            declared,
            unused,
            variables,
            (),
            catches,
            calls_out,
            max(alignment, 4),
            tuple(e.name for e in self._visible if e.name in declared and _is_noreturn(index, e)),
            tuple(each.name for each in self._visible if each.linkage.startswith(_WEAK)),
            tuple(names),
            callers=exports_reaching(index, self._visible) if self.unit.is_interposable else {},
        )

    def _share(self, exports: list[str], unwinds: bool) -> LinkPlan:
        index, shared, preemptible = self.index, self.support.symbols(), []
        for entity in index.entities.values():
            if entity.is_special or entity.token in self.tables:
                continue
            if not entity.is_defined:
                if entity.name.startswith(("__start_", "__stop_")):
                    shared.append(entity.name)
                elif entity.name == "llvm_gc_root_chain":  # which LLVM then defines itself
                    shared.append(entity.name)
                    preemptible.append(entity.name)
            elif not _has_stub(index, entity):
                shared.append(entity.name)
                if index.aliasee(entity).kind in ("define", "ifunc"):
                    index.relink(entity, "weak_odr", sharing.HIDDEN)
                elif sharing.share_variable(index, entity, self.unit.is_interposable):
                    preemptible.append(entity.name)
        stubbed = self.stub(sharing.addresses_taken(index, self.tables), exports)
        return LinkPlan(exports, shared, preemptible, stubbed, unwinds, self.unit.later)

    def stub(self, tokens: set[str], exports: Sequence[str]) -> dict[str, tuple[str, int]]:
        """Give these functions a stub, and return the link plan's table of them.

        A function and its aliases share one, which goes by an export's name if any is exported.
        """
        if not tokens:
            return {}
        index, exported = self.index, set(exports)
        families: dict[Entity, list[Entity]] = {}
        for entity in index.entities.values():
            is_exported_ifunc = index.aliasee(entity).kind == "ifunc" and entity.name in exported
            if entity.is_defined and (_has_stub(index, entity) or is_exported_ifunc):
                families.setdefault(index.aliasee(entity), []).append(entity)
        stubbed = {}
        for function, family in families.items():
            if any(each.token in tokens for each in family):
                first = min(
                    family, key=lambda each: (each.name not in exported, each is not function)
                )
                for entity in family:
                    stubbed[entity.name] = first.name, types.alignment(function) or 1
                    index.relink(entity, "", sharing.HIDDEN)
        return stubbed

    def text(self) -> str:
        return self._context.header + self.index.text()

    def take_module(self) -> Module:
        """The source's own, where setters can make the edits; or else one parsed from the text."""
        index = self.index
        entities = [index.entities[token] for token in index.relinked]
        if (
            index.is_edited
            or not self._module
            or any(e.kind in ("alias", "ifunc") for e in entities)
        ):
            self.close()
            return Module(self.text())
        module, self._module = self._module, None
        for are_functions in {each.is_function for each in entities}:
            kinds = ("define", "declare") if are_functions else ("global", "constant")
            in_order = [each for each in index.entities.values() if each.kind in kinds]
            for entity, value in zip(in_order, module.values(are_functions), strict=True):
                if entity.token in index.renames:
                    value.rename(entity.name)
                if entity.token in index.relinked:
                    value.relink(entity.linkage, entity.scope == sharing.HIDDEN)
        return module

    def close(self) -> None:
        module, self._module = self._module, None
        if module:
            module.close()


def _is_visible(entity: Entity) -> bool:
    is_ours = entity.name.startswith((RUNTIME, "jitactors.thread_local_owner"))
    return not (entity.is_special or entity.is_local or entity.token.isdecimal() or is_ours)


def _is_noreturn(index: Index, entity: Entity) -> bool:
    return entity.is_function and " noreturn " in index.attributes_of(entity)


def _has_stub(index: Index, entity: Entity) -> bool:
    """Whether a stub can stand for it. None can if code reads what lies before or within it."""
    while entity.kind == "alias" and entity.references and not entity.after.endswith(")"):
        entity = index.entities[next(iter(entity.references))]
    return entity.kind == "define" and " prefix " not in entity.after


def _needs_lowering(index: Index) -> bool:
    """Whether even O0 must run its passes."""
    return index.in_attributes(" alwaysinline ") or any(
        e.startswith("llvm.coro.") for e in index.entities
    )


def _may_unwind(index: Index) -> bool:
    """Whether it calls anything but intrinsics and its own functions."""
    return any(
        " personality " in function.after
        or not all(_stays_inside(index, found[1]) for found in _CALL.finditer(function.body))
        for function in index.functions()
    )


def _stays_inside(index: Index, call: str) -> bool:
    if (found := _CALLEE.search(call)) is None:
        return False  # the callee is a constant address
    if found[2]:
        return True
    entity = index.entities.get(found[1][1:]) if found[1][0] == "@" else None
    if entity is None:
        return False
    return entity.is_special or (entity.is_defined and entity.kind == "define")
