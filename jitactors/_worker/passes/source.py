"""A unit's IR on its way through the passes, with what they have found out."""

from collections.abc import Collection

from ..._link.layout import LinkPlan
from ..._protocol.glue_keys import RUNTIME
from ..._protocol.image import STACK_MAPS
from ..._protocol.orders import CompileUnit, Interface
from ..._protocol.profiles import ProfileOffsets
from ..ir import assembly, pieces, sources
from ..ir.call_graph import CallGraph
from ..ir.entities import HIDDEN, Entity
from ..ir.index import Index
from ..llvm.binding import Context, LlvmModule
from .support_code import NO_SUPPORT, THREAD_LOCAL_OWNER

Read = tuple[LlvmModule, Index]


class Source:
    """The model of a unit, with its LLVM module. Either take that, or close the source."""

    interface: Interface
    plan: LinkPlan

    def __init__(
        self,
        context: Context,
        unit: CompileUnit,
        routes: Collection[str] = (),
        read: Read | None = None,
    ) -> None:
        """`routes` has those that it might take. It can always be built whole."""
        self.context = context
        self.unit = unit
        self.routes = set(routes)
        self._module: LlvmModule | None
        self._module, self.index = read or sources.read(context, unit.sources)
        self.assembly = assembly.read(self.index)
        self._graph: CallGraph | None = None
        self.supplied: list[str] = []  # the names that libraries to inline from define
        self.thread_locals: dict[str, Entity] = {}  # by token
        self.thread_local_size = 0  # the bytes that each thread's copies of its own may take
        self.tables: dict[str, str] = {}  # those of block addresses, each with its function: tokens
        self.support = NO_SUPPORT
        self.may_unwind = False  # whether an exception may pass through it
        self.needs_passes = unit.opt > 0  # LLVM's own
        self.places: dict[
            str, ProfileOffsets
        ] = {}  # where each function's counts go in the profile

    def visible(self) -> list[Entity]:
        """The entities that other modules could know by name, until `sharing` relinks them."""
        return list(filter(is_visible, self.index))

    def rule_out(self, *routes: str) -> None:
        self.routes.difference_update(routes)

    def call_graph(self) -> CallGraph:
        """Return the graph. From the first time on, calls to an alias go to what it stands for."""
        if self._graph is None:
            index, plan = self.index, self.plan
            pieces.bypass_aliases(index, index)
            named = [*plan.exports, *plan.stubbed, *plan.shared]
            self._graph = CallGraph(index, named, self.tables)
        return self._graph

    def link_in(self, texts: list[str]) -> None:
        assert self._module
        header, module, self._module = self.context.header, self._module, None
        self._module, self.index = sources.with_pieces(module, [header + each for each in texts])
        self.assembly = assembly.read(self.index)

    def take_module(self) -> LlvmModule:
        """Return the edited module. The text is parsed again only if setters cannot edit it."""
        index = self.index
        entities = [index.entities[token] for token in index.relinked]
        if index.edits or not self._module or any(e.kind in ("alias", "ifunc") for e in entities):
            self.close()
            return LlvmModule(self.context.header + index.text())
        module, self._module = self._module, None
        for are_functions in {each.is_function for each in entities}:
            kinds = ("define", "declare") if are_functions else ("global", "constant")
            in_order = [each for each in index if each.kind in kinds]
            for entity, value in zip(in_order, module.values(are_functions), strict=True):
                if entity.token in index.renames:
                    value.rename(entity.name)
                if entity.token in index.relinked:
                    value.relink(entity.linkage, entity.scope == HIDDEN)
        return module

    def close(self) -> None:
        module, self._module = self._module, None
        if module:
            module.close()


def is_visible(entity: Entity) -> bool:
    """Whether other modules could know it by its name."""
    if entity.is_special or entity.is_local or entity.token.isdecimal():
        return False
    is_made_by_llvm = entity.name == STACK_MAPS and not entity.is_defined
    return not (is_made_by_llvm or entity.name.startswith((RUNTIME, THREAD_LOCAL_OWNER)))
