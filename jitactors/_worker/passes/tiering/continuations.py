"""A continuation: a copy of a function that is entered at a loop's header, with a frame's state.

Each value that crosses blocks is first put in a variable, which LLVM takes out again. Blocks can
then be entered and copied freely. To enter an inner loop would give the loops around it two
entries, and LLVM would not optimise those. So the rest of their current turn runs in a copy.
"""

import collections
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from ...._protocol import tiering
from ...._protocol.data_layout import DataLayout
from ...._protocol.graphs import reached
from ...._protocol.profiles import ProfileOffsets
from ...ir import instructions, lexer
from ...ir.body import BasicBlock, Body
from ...ir.entities import HIDDEN, Entity
from ...ir.flow import Flow
from ...ir.index import Index
from ...ir.instructions import Instruction
from .exits import FrameState, call_and_return
from .sites import Sites
from .variables import Address, MovedVariables

# These would be untrue of a function that reads the old frame, or has other parameters.
_OF_THE_ORIGINAL = (
    *("memory", "speculatable", "alwaysinline", "allocsize", "allockind", '"alloc-family"'),
    *("norecurse", "cold"),
)

Annotate = Callable[[Body, Sites], None]


def make(
    index: Index, function: Entity, place: ProfileOffsets, loop: int, annotate: Annotate
) -> tuple[list[Entity], list[int]]:
    """Return its entry and its body, and the loops that it can be entered at.

    A loop goes by the first word of its site. `annotate` may edit the body, and keeps its labels.
    """
    body, layout = Body(function, index.types), index.layout
    sites = Sites(body, place)
    state = FrameState(body, sites.flow, layout)
    headers = entries(sites, state, loop)
    variables = MovedVariables(
        index, body, sites.flow, {each: state.live[each] for each in headers}
    )
    annotate(body, sites)
    declarations = _clear_entry(body, variables, state.variables)
    homes = _Homes(body, layout, set(state.variables))
    starts, text = _blocks_from(body, headers, homes.after_invokes)
    buffer, which = body.fresh(), body.fresh()
    ways_in = [
        body.add_block(*homes.entering(state, header, buffer), f"br label {start}")
        for header, start in zip(headers, starts, strict=True)
    ]
    loops = [sites.loops[each] for each in headers]
    cases = [f"i64 {n}, label {each.label}" for n, each in zip(loops, ways_in, strict=True)]
    lines = [*variables.lines, *declarations, *homes.allocas, f"{which} = load i64, ptr {buffer}"]
    lines.append(f"switch i64 {which}, label {ways_in[0].label} [ {' '.join(cases[1:])} ]")
    text = "\n".join([*[each.text() for each in (body.add_block(*lines), *ways_in)], text])
    names = {each: body.fresh() for each in state.variables}
    addresses = [e._replace(name=names.get(e.name, e.name)) for e in variables.addresses]
    name = f"{index.fresh_prefix('c')}{loop}.{function.name}"
    text = lexer.with_locals(text, names)
    inner = _inner(index, function, f"{name}.body", buffer, addresses, text)
    return [_entry(index, function, name, inner, addresses), inner], loops


def entries(sites: Sites, state: FrameState, loop: int) -> list[str]:
    """That loop's header, and then the outermost ones ahead, which a frame may go on to."""
    header = next(label for label, word in sites.loops.items() if word == loop)
    ahead = reached([header], sites.flow.successors.__getitem__) - {header}
    others = [e for e in sites.flow.outermost_headers() if e in ahead and state.fields(e)]
    return [header, *others][: tiering.MOST_WAYS_IN]


def _inner(
    index: Index, function: Entity, name: str, buffer: str, addresses: list[Address], text: str
) -> Entity:
    """Make the body, as a function for LLVM to inline, since only a parameter can be `noalias`."""
    listed = "".join([f", ptr {'noalias ' * each.is_only_one}{each.name}" for each in addresses])
    attributes = index.attributes(function).without(*_OF_THE_ORIGINAL, "noinline")
    group = index.add_group(attributes.plus("alwaysinline"))
    after = f"(ptr {buffer}{listed}) #{group}{function.personality} {{"
    return _like(function, name, "internal", after, text)


def _entry(
    index: Index, function: Entity, name: str, inner: Entity, addresses: list[Address]
) -> Entity:
    """Make what the old frame calls. It reads the variables' addresses from the buffer."""
    lines = []
    for n, (_, size, alignment, _) in enumerate(addresses, 1):
        known = f", !nonnull !{{}}, !align !{{i64 {alignment}}}, !dereferenceable !{{i64 {size}}}"
        lines += [
            f"%at{n} = getelementptr ptr, ptr %v0, i64 {n}",
            f"%v{n} = load ptr, ptr %at{n}{known * bool(size)}",
        ]
    arguments = ", ".join([f"ptr %v{n}" for n in range(len(addresses) + 1)])
    lines += call_and_return(function.result_type, f"@{inner.token}({arguments})", "%result")
    group = index.add_group(index.attributes(function).without(*_OF_THE_ORIGINAL))
    after = f"(ptr %v0) #{group}{function.personality}{function.debug_scope} {{"
    return _like(function, name, "", after, instructions.joined(*lines))


def _like(function: Entity, name: str, linkage: str, after: str, body: str) -> Entity:
    return function.copy(
        linkage=linkage,
        scope="" if linkage else HIDDEN,
        middle=function.result_type + " ",
        name=name,
        token=lexer.token_for(name),
        body=body,
        after=after,
    )


def _clear_entry(body: Body, variables: MovedVariables, allocas: Mapping[str, str]) -> list[str]:
    """Remove the hints that no longer hold. Return the debug records that go in the new entry."""
    declarations = []

    def marker(each: Instruction) -> str:
        return each.text if each.arguments[-1].value in variables.new else ""

    def record(each: Instruction) -> str:
        if each.opcode == "#dbg_declare" and not allocas.keys().isdisjoint(each.values):
            declarations.append(each.text)
            return ""
        return each.text if {e for e in each.values if e[0] == "%"} <= own else ""

    for block in body.blocks.values():
        block.lines = instructions.rewritten(block.lines, "@llvm.lifetime.", marker)
        own = {*block.results}
        block.lines = instructions.rewritten(block.lines, "#dbg_", record)
    return declarations


class _Home(NamedTuple):
    """The variable that holds one value."""

    name: str
    kind: str

    def load(self, result: str) -> str:
        return f"{result} = load {self.kind}, ptr {self.name}"

    def store(self, value: str) -> str:
        return f"store {self.kind} {value}, ptr {self.name}"


class _Homes:
    """Puts each parameter, each phi and each value that is used outside its block in a variable."""

    def __init__(self, body: Body, layout: DataLayout, fixed: set[str]) -> None:
        """The values that are `fixed` will be defined in the new entry."""
        self._body = body
        self.allocas: list[str] = []
        self.after_invokes = {  # which is where their results are first known
            body.split_normal_edge(block).label
            for block in list(body.blocks.values())
            if (last := block.terminator).opcode == "invoke" and last.result
        }
        self._blocks = [body.blocks[label] for label in Flow(body).successors]
        self._phis = {block.label: block.phis for block in self._blocks}
        self._inputs = {  # of the phis, apart from their results: one may feed another
            phi.result: self._new_home(phi.type(layout.types))
            for phis in self._phis.values()
            for phi in phis
        }
        self._replace_phis()
        homes = {*fixed, *[home for home, _ in self._inputs.values()]}
        self._used = {e.label: e.uses.difference(e.results) - homes for e in self._blocks}
        crossing = body.definitions(set().union(*self._used.values()))
        kinds = {**body.parameters, **{e.result: e.type(layout.types) for e in crossing}}
        self._homes = {name: self._new_home(kind) for name, kind in kinds.items()}
        self._store_and_load()

    def _new_home(self, kind: str) -> _Home:
        self.allocas.append(f"{(home := self._body.fresh())} = alloca {kind}")
        return _Home(home, kind)

    def _replace_phis(self) -> None:
        blocks, stores = self._body.blocks, collections.defaultdict[str, list[str]](list)
        for label, phis in self._phis.items():
            blocks[label].set_phis([])
            blocks[label].prepend(*[self._inputs[phi.result].load(phi.result) for phi in phis])
            for phi in phis:
                for value, origin in dict.fromkeys(phi.incoming):  # a switch's cases repeat one
                    stores[origin].append(self._inputs[phi.result].store(value))
        for origin, lines in stores.items():
            blocks[origin].set_terminator(*lines, blocks[origin].terminator.text)

    def _store_and_load(self) -> None:
        body, homes = self._body, self._homes
        for block in self._blocks:
            copies = {name: body.fresh() for name in sorted(self._used[block.label] & homes.keys())}
            block.lines = lexer.with_locals(block.lines, copies) if copies else block.lines
            block.prepend(*[homes[name].load(copy) for name, copy in copies.items()])
        for block in self._blocks:
            last = block.terminator
            own = [e for e in block.results if e in homes and e != last.result]
            block.set_terminator(*[homes[e].store(e) for e in own], last.text)
            if last.result in homes:
                body.blocks[last.successors[0]].prepend(homes[last.result].store(last.result))

    def entering(self, state: FrameState, header: str, buffer: str) -> Iterator[str]:
        """The instructions that take a frame's live values from its buffer."""
        fields = state.fields(header)
        assert fields
        phis = {phi.result for phi in self._phis[header]}
        for name, kind, offset in fields[0]:
            if home := (self._inputs if name in phis else self._homes).get(name):
                at, value = self._body.fresh(), self._body.fresh()
                yield f"{at} = getelementptr i8, ptr {buffer}, i64 {offset}"
                yield f"{value} = load {kind}, ptr {at}, align 8"
                yield home.store(value)


def _blocks_from(
    body: Body, headers: list[str], attached: Collection[str]
) -> tuple[list[str], str]:
    """The label to jump to for each header, and the text of every block that they lead to.

    An `attached` block is copied whenever the one before it is.
    """
    flow = Flow(body)
    peeled = list(_loops_around(body, flow, headers[0]))[::-1]
    names: list[dict[str, str]] = [{} for _ in range(len(peeled) + 1)]  # by depth of peeling
    unvisited: list[tuple[BasicBlock, int]] = []

    def version(label: str, depth: int) -> str:
        while depth and label not in attached:
            outer, blocks = peeled[depth - 1]
            if label in blocks and label != outer:
                break
            depth -= 1  # that turn is over
        if label not in names[depth]:
            block = body.blocks[label]
            names[depth] |= {each: body.fresh() for each in (label, *block.results)}
            unvisited.append((block, depth))
        return names[depth][label]

    starts, texts = [version(headers[0], len(peeled)), *[version(e, 0) for e in headers[1:]]], []
    while unvisited:
        block, depth = unvisited.pop()
        targets = {each: version(each, depth) for each in flow.successors[block.label]}
        lines = lexer.with_locals(block.lines, collections.ChainMap(targets, names[depth]))
        lines = instructions.without_scopes(lines) if depth else lines
        texts.append(BasicBlock(names[depth][block.label], lines).text())
    return starts, "\n".join(texts)


def _loops_around(body: Body, flow: Flow, header: str) -> Iterator[tuple[str, set[str]]]:
    """Each outer loop's header and blocks, from the inside out, while they are small enough."""
    ahead = reached([header], flow.successors.__getitem__)
    earlier = flow.post_order[flow.post_order.index(header) + 1 :]
    room = tiering.MOST_LINES_TO_PEEL
    for outer in earlier:
        if outer in flow.latches and outer in ahead and header in (blocks := flow.loop(outer)):
            if (room := room - sum(body.blocks[each].lines.count("\n") for each in blocks)) < 0:
                return
            yield outer, blocks
