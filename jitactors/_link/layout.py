"""Turn link graphs into one image: all the linking that needs no address.

Sections are placed when first reached, starting from the roots. A call that leaves the image goes
through a stub inside it, so its distance never matters.
"""

import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from .._errors import LinkError
from .._platform.architecture import Architecture, Relocation
from .._platform.host import SYSTEM
from .._platform.systems import EXCEPTIONS, GUARD
from .._protocol import image
from .._protocol.glue_keys import RUNTIME
from .._protocol.image import CODE, DATA, NOWHERE, ZEROS, Description, Image, Place, round_up
from . import call_frames, line_table
from .graph import ABSOLUTE, COMMON, UNDEFINED, Content, LinkGraph, Section, Symbol, SymbolKind
from .segments import WRITABLE, SectionId, Segments

_INSTRUCTIONS = (Content.CODE,)
_INSTRUCTIONS_AND_DATA = (Content.CODE, Content.READ_ONLY, *WRITABLE)
_STACK_MAPS = ".llvm_stackmaps"
_EMPTY_STACK_MAP = struct.pack("<4I", 3, 0, 0, 0)  # its version, and three counts
_ROUTINES = (Content.CONSTRUCTORS, Content.DESTRUCTORS)


class LinkPlan(NamedTuple):
    """What the IR says about a program's symbols. Its fields are plain values."""

    exports: Sequence[str]
    shared: Collection[str] = ()  # what the first build owns, and later ones reach by name
    preemptible: Collection[str] = ()  # the part of that which an import or a library may supply
    # The functions whose address is a stub. Each has the name that the stub goes by, which differs
    # for an alias, and its alignment.
    stubbed: Mapping[str, tuple[str, int]] = {}
    unwinds: bool = False  # whether an exception may pass through it
    later: bool = False  # whether the program has a first build already
    calls_through_slots: bool = False  # so that each function can be swapped by itself
    partial: bool = False  # whether it has only some of the program's functions
    continuations: Collection[str] = ()
    has_checkpoints: bool = GUARD in SYSTEM.features  # in its calls to the outside
    stand_ins: Mapping[str, str] = {}  # names that are declared, for the address of these functions


def lay_out(
    graphs: Sequence[LinkGraph],
    architecture: Architecture,
    plan: LinkPlan,
    shown_as: Callable[[str], str] = str,
) -> Image:
    """Link whole graphs. `shown_as` gives a function's name for people to read."""
    layout = _Layout(graphs, architecture, plan)
    layout.place_roots(
        {
            (number, index): section
            for number, graph in enumerate(graphs)
            for index, section in enumerate(graph.sections)
            if section.content is not Content.UNLOADED
        }
    )
    return layout.finish(shown_as)


def cut_out(
    graph: LinkGraph,
    architecture: Architecture,
    plan: LinkPlan,
    sections: Sequence[int],
    shown_as: Callable[[str], str],
) -> Image | None:
    """Link only some of a graph's sections. Return None if they need another."""
    layout = _Layout([graph], architecture, plan)
    layout.place_roots({(0, index): graph.sections[index] for index in sections})
    result = layout.finish(shown_as)
    return result if all(index in sections for _, index in layout.out.placed) else None


class _Layout:
    """The state of one link."""

    def __init__(
        self, graphs: Sequence[LinkGraph], architecture: Architecture, plan: LinkPlan
    ) -> None:
        self._graphs = graphs
        self._relocations = architecture.relocations
        self._plan = plan
        self._exports = frozenset(plan.exports if plan.stubbed else ())
        self._elsewhere = frozenset(plan.shared if plan.later else ())
        self._preemptible = frozenset(plan.preemptible)
        self.out = Segments(architecture)
        self._made: dict[object, Place] = {}  # commons, constants and IFUNC stubs
        self._slots: dict[str, Place] = {}
        self._calls: dict[str, int] = {}
        self._resolvers: list[tuple[Place, Place]] = []
        self._routines: dict[Content, list[tuple[int, Place]]] = {}  # with their priorities

    # Sections

    def place_roots(self, sections: Mapping[SectionId, Section]) -> None:
        """Place the sections that are always kept. Instructions go last, beside their stubs."""
        wanted = _INSTRUCTIONS if self._plan.later else _INSTRUCTIONS_AND_DATA
        arrays: dict[str, dict[SectionId, Section]] = {}
        for key, section in sections.items():
            if section.name[:1] != "." and section.content in wanted:
                arrays.setdefault(section.name, {})[key] = section
        for name, array in arrays.items():
            self.out.place_array(name, array)
        for key, section in sorted(sections.items(), key=lambda e: e[1].content is Content.CODE):
            if section.content in wanted or self._is_needed_table(section):
                self.out.place(key, section)
        if self._plan.later:  # only the first build's constructors and destructors run
            return
        for (number, _), section in sections.items():
            if section.content in _ROUTINES:
                self._add_routines(number, section)

    def _is_needed_table(self, section: Section) -> bool:
        is_table = section.content is Content.FRAMES
        return is_table and (self._plan.unwinds or not call_frames.is_trivial(section.data))

    def _add_routines(self, number: int, section: Section) -> None:
        routines = self._routines.setdefault(section.content, [])
        for _, _, index, addend in section.edges:
            base, offset = self._entry(number, self._graphs[number].symbols[index])
            routines.append((section.priority, (base, offset + addend)))

    # Symbols

    def _find(self, name: str) -> tuple[int, Symbol] | None:
        """Find a global symbol. A local one is a copy, whose arguments LLVM may have changed."""
        for number, graph in enumerate(self._graphs):
            if (symbol := graph.defined.get(name)) and not symbol.is_local:
                return number, symbol
        return None

    def _definition(self, number: int, symbol: Symbol) -> Place:
        """Return where the symbol itself is, in whichever graph defines it."""
        if symbol.section == UNDEFINED:
            if function := self._plan.stand_ins.get(symbol.name):
                return self.out.external(function, image.EXPORT)
            if (found := self._find(symbol.name)) is None:
                meaning = image.OPTIONAL if symbol.is_weak else image.REQUIRED
                return self._made_here(symbol.name) or self.out.external(symbol.name, meaning)
            number, symbol = found
        if symbol.kind is SymbolKind.THREAD_LOCAL:
            raise LinkError(f"assembly cannot use the thread-local {symbol.name}", [symbol.name])
        if symbol.section == ABSOLUTE:
            return NOWHERE, symbol.value
        if symbol.section == COMMON:
            if symbol not in self._made:
                self._made[symbol] = self.out.append_zeros(symbol.size, symbol.value or 1)
            return self._made[symbol]
        section = self._graphs[number].sections[symbol.section]
        base, offset = self.out.place((number, symbol.section), section)
        place = base, offset + symbol.value
        return self._ifunc_stub(symbol, place) if symbol.kind is SymbolKind.RESOLVER else place

    def _made_here(self, name: str) -> Place | None:
        """Supply a section's bounds, or the stack map that LLVM omits if no record is left."""
        if name == image.STACK_MAPS and name not in self._made:
            self._made[name] = self.out.append(CODE, _EMPTY_STACK_MAP, 8)
        return self._made.get(name) or self.out.bounds.get(name)

    def _ifunc_stub(self, symbol: Symbol, resolver: Place) -> Place:
        if symbol not in self._made:
            slot = self.out.slot(None)
            self._resolvers.append((resolver, slot))
            self._made[symbol] = self.out.stub(slot)
        return self._made[symbol]

    def _entry(self, number: int, symbol: Symbol) -> Place:
        """Return this build's code for a function. Only the first build resolves IFUNCs."""
        if symbol.name in self._elsewhere and symbol.kind is not SymbolKind.FUNCTION:
            return self.out.external(symbol.name, image.REQUIRED)
        return self._definition(number, symbol)

    def _callee(self, number: int, symbol: Symbol) -> Place:
        """Return where a call to the symbol goes, which is always within this image."""
        plan, name = self._plan, symbol.name
        if name in plan.stubbed and name not in self._elsewhere:
            is_here = symbol.section != UNDEFINED or not plan.partial or self._find(name)
            if plan.calls_through_slots or not is_here:
                return self._own_stub(name)
        place = self._entry(number, symbol)
        if place[0] < NOWHERE:
            return place
        is_checked = plan.has_checkpoints and not name.startswith(RUNTIME)
        stub = self.out.stub(self.out.pointer(place), is_checkpoint=is_checked)
        self._calls[name] = stub[1]
        return stub

    def _address(self, number: int, symbol: Symbol) -> Place:
        """Return the symbol's address as a value, which is the same in every build."""
        name = symbol.name
        if stubbed := self._plan.stubbed.get(name):
            if stubbed[0] in self._exports:
                return self.out.external(stubbed[0], image.EXPORT)
            if self._plan.later:
                return self.out.external(stubbed[0], image.REQUIRED)
            return self._own_stub(name)
        if name in self._elsewhere:
            meaning = image.OPTIONAL if symbol.is_weak else image.REQUIRED
            return self.out.external(name, meaning)
        if name in self._preemptible:
            return self.out.external(name, image.PREEMPTIBLE)
        return self._definition(number, symbol)

    def _own_stub(self, name: str) -> Place:
        """Return a stub in this image that jumps through the program's slot for a function."""
        name, alignment = self._plan.stubbed[name]
        if self._plan.later:
            return self.out.stub(self.out.external(name, image.SLOT))
        if name not in self._slots:
            self._slots[name] = self.out.slot(self._body(name))
        return self.out.stub(self._slots[name], max(alignment, 4))

    def _body(self, name: str) -> Place:
        if (found := self._find(name)) is None:
            raise LinkError(f"the compiler emitted no code for {name}", [name])
        return self._entry(*found)

    def _pooled_constant(self, number: int, symbol: Symbol, addend: int) -> Place | None:
        """Copy one entry from a pool of constants that is not otherwise wanted."""
        if symbol.section < 0 or not symbol.is_local:
            return None
        pool = self._graphs[number].sections[symbol.section]
        if not pool.entry_size or (number, symbol.section) in self.out.placed:
            return None
        position = symbol.value + (addend if symbol.kind is SymbolKind.SECTION else 0)
        start = position - position % pool.entry_size
        if (key := (number, symbol.section, start)) not in self._made:
            entry = pool.data[start : start + pool.entry_size]
            self._made[key] = self.out.append(CODE, entry, pool.alignment)
        return CODE, self._made[key][1] + symbol.value - start

    # Relocations

    def _relocate(self, key: SectionId) -> None:
        number, graph = key[0], self._graphs[key[0]]
        segment, start = self.out.placed[key]
        section = graph.sections[key[1]]
        targets: dict[tuple[int, int], Place] = {}
        near_the_end = len(section.data) - 8
        for offset, kind, index, addend in section.edges:
            if (target := targets.get((kind, index))) is None:
                symbol = graph.symbols[index]
                relocation = self._relocation(kind, symbol)
                if section.name == _STACK_MAPS:  # its offsets are from the code, not from a stub
                    target = self._entry(number, symbol)
                elif relocation.call:
                    target = targets[kind, index] = self._callee(number, symbol)
                elif (target := self._pooled_constant(number, symbol, addend)) is None:
                    target = self._address(number, symbol)
                    if relocation.through_got:
                        target = self.out.pointer(target)
                    targets[kind, index] = target
            if offset > near_the_end:
                _check_room(self._relocations[kind], len(section.data) - offset)
            self.out.fix((segment, start + offset), kind, target, addend)

    def _relocation(self, kind: int, symbol: Symbol) -> Relocation:
        if kind not in self._relocations:
            message = f"relocation type {kind} against {symbol.name!r} is not supported"
            raise LinkError(message, [symbol.name])
        return self._relocations[kind]

    # The result

    def finish(self, shown_as: Callable[[str], str]) -> Image:
        plan, out = self._plan, self.out
        entries = [] if plan.partial else [self._body(name) for name in plan.exports]
        shared = {} if plan.later else self._shared()
        bodies = self._bodies()
        while self.out.unrelocated:
            self._relocate(self.out.unrelocated.pop())
        code, data = out.contents
        lines = self._lines()
        continuations = tuple([bodies[name] for name in plan.continuations])
        frames = tuple(self.out.frames)
        zeros_offset = round_up(len(data), out.alignments[ZEROS])
        return Image(
            bytes(code),
            out.alignments[CODE],
            bytes(data),
            zeros_offset,
            zeros_offset + out.zeros,
            max(out.alignments[DATA:]),
            tuple(out.externals),
            bytes(out.fixups),
            entries,
            shared,
            {name: offset for name, (_, offset) in self._slots.items()},
            bodies,
            self._resolvers,
            self._in_order(Content.CONSTRUCTORS),
            self._in_order(Content.DESTRUCTORS)[::-1],
            frames if plan.unwinds and EXCEPTIONS in SYSTEM.features else (),
            Description(frames, self._functions(shown_as), lines, continuations).pack(),
            self._calls,
            self._objects() if lines else (),
        )

    def _shared(self) -> dict[str, tuple[int, int, int]]:
        shared = {}
        for name in self._plan.shared:
            if found := self._find(name):
                shared[name] = *self._definition(*found), found[1].size
                if name in self._preemptible:  # even if only Python, or a later build, uses it
                    self.out.external(name, image.PREEMPTIBLE)
            elif name in self.out.bounds:
                shared[name] = *self.out.bounds[name], 0
        for name, (stub_name, _) in self._plan.stubbed.items():
            if name != stub_name or name in shared:
                continue
            if name in self._exports:  # a later build may take the address that this one folded
                self.out.external(name, image.EXPORT)
            else:
                shared[name] = *self._own_stub(name), 0
        for name in self._plan.exports if self._plan.calls_through_slots else ():
            if name in self._plan.stubbed and name not in shared:  # for `inline_from` to call
                shared[name] = *self._own_stub(name), 0
        return shared

    def _bodies(self) -> dict[str, int]:
        found = filter(None, map(self._find, self._plan.stubbed))
        return {
            symbol.name: self._definition(number, symbol)[1]
            for number, symbol in found
            if symbol.kind is not SymbolKind.RESOLVER
        }

    def _in_order(self, content: Content) -> list[Place]:
        """Return the constructors or the destructors, lowest priority number first."""
        routines = sorted(self._routines.get(content, ()), key=lambda each: each[0])
        return [place for _, place in routines]

    def _functions(self, shown_as: Callable[[str], str]) -> list[tuple[str, int, int]]:
        return [
            (shown_as(symbol.name), offset + symbol.value, symbol.size)
            for (number, index), (base, offset) in self.out.placed.items()
            if base == CODE
            for symbol in self._graphs[number].sections[index].functions
        ]

    def _lines(self) -> tuple[tuple[int, str, int], ...]:
        rows = [
            (self.out.placed[number, section][1] + offset, file, line)
            for number, graph in enumerate(self._graphs)
            if graph.has_lines
            for section, offset, file, line in line_table.rows(graph)
            if line or not file  # LLVM gives line 0 to code that belongs to several
        ]
        return tuple(sorted(rows, key=lambda row: (row[0], bool(row[2]))))

    def _objects(self) -> tuple[tuple[bytes, dict[int, Place]], ...]:
        placed = self.out.placed
        return tuple(
            (graph.file, {index: at for (n, index), at in placed.items() if n == number})
            for number, graph in enumerate(self._graphs)
        )


def _check_room(relocation: Relocation, room: int) -> None:
    try:
        relocation.apply(bytearray(room), 0, 0, 0)
    except struct.error:
        raise LinkError(f"{relocation.name} runs past the end of its section") from None
