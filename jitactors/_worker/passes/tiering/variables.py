"""What becomes of a frame's local variables when it moves up.

To leave them all in the old frame would keep them out of registers, and make a loop ten times
slower.
"""

import collections
import functools
import itertools
import operator
from collections.abc import Collection, Container, Iterator, Mapping
from typing import NamedTuple

from ...._protocol import tiering
from ...._protocol.data_layout import DataLayout
from ...._protocol.graphs import reached
from ...ir import instructions, lexer
from ...ir.body import Body, Uses
from ...ir.flow import Bits, Flow
from ...ir.index import Index
from ...ir.instructions import Instruction
from .escapes import Tracer


def declare_intrinsics(index: Index) -> None:
    """Declare those that a continuation may call."""
    index.declare("void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
    index.declare("void @llvm.assume(i1)")


class Address(NamedTuple):
    """A continuation's pointer to a variable of the old frame."""

    name: str
    size: int
    alignment: int
    is_only_one: bool  # whether no other pointer leads there


class MovedVariables:
    """A frame's variables: *new* if still empty, copied if nothing can tell, or shared."""

    def __init__(
        self, index: Index, body: Body, flow: Flow, live: Mapping[str, Collection[str]]
    ) -> None:
        """`live` has the live values at each header where a frame may move."""
        uses, tracer = Uses(body), Tracer(index)
        handed_over, dead = set().union(*live.values()), _dead_at(body, flow, live)
        used = _used_before(body, flow, live)
        self.new: set[str] = set()
        self.addresses: list[Address] = []  # of each variable in the old frame
        self.lines: list[str] = []  # for the continuation's entry
        escaped = []
        for name, text in body.static_allocas().items():
            size, alignment = _extent(Instruction(text), index.layout)
            derived = tracer.derived(uses, name, dead) if name in used else set()
            is_unobserved = derived is not None and derived.isdisjoint(handed_over)
            if not is_unobserved or size > tiering.MOST_BYTES_TO_COPY:
                self.addresses.append(Address(name, size, alignment, is_unobserved))
                escaped += [name] * (not is_unobserved)
                continue
            self.addresses.append(Address(old := body.fresh(), size, alignment, False))
            self.lines.append(text)
            if name in dead:
                self.new.add(name)
            elif name in used:
                pair = ", ".join(f"ptr align {alignment} {each}" for each in (name, old))
                self.lines.append(f"call void @llvm.memcpy.p0.p0.i64({pair}, i64 {size}, i1 false)")
        self.lines += itertools.islice(
            _kept_apart(index, body, escaped), tiering.MOST_PAIRS_KEPT_APART
        )


def _used_before(body: Body, flow: Flow, headers: Collection[str]) -> set[str]:
    """The values that a frame may have used by the time that it reaches one of these headers."""
    earlier = [body.blocks[each] for each in reached(headers, flow.predecessors.__getitem__)]
    following = {label for each in earlier for label in flow.successors[each.label]}
    in_phis = {e for label in following for phi in body.blocks[label].phis for e in phi.values}
    return in_phis.union(*[each.uses for each in earlier])


def _kept_apart(index: Index, body: Body, shared: list[str]) -> Iterator[str]:
    """Tell LLVM that each shared variable is no other, which it does not know of a parameter."""
    names = dict.fromkeys(lexer.VALUE.findall(body.text())) if shared else ()
    entities = [index.entities.get(each[1:]) for each in names if each[0] == "@"]
    others = ["@" + each.token for each in entities if each and each.kind == "global"]
    pairs = itertools.chain(itertools.product(shared, others), itertools.combinations(shared, 2))
    for one, other in pairs:
        yield f'call void @llvm.assume(i1 true) [ "separate_storage"(ptr {one}, ptr {other}) ]'


def _extent(alloca: Instruction, layout: DataLayout) -> tuple[int, int]:
    kind, *rest = alloca.operands
    count = int(rest[0].value) % 2 ** int(rest[0].type[1:]) if rest else 1
    return layout.of(kind)[0] * count, alloca.alignment


def _dead_at(body: Body, flow: Flow, headers: Container[str]) -> set[str]:
    """The variables whose markers say that they are dead there, and are never used while dead.

    If a lifetime starts in two places, one may rely on an address that the other has stored.
    """
    started, last = {}, {}  # in each block: the lifetimes that start; whether each ends up alive
    for label in reversed(flow.post_order):
        found = instructions.having(body.blocks[label].lines, "@llvm.lifetime.")
        markers = [(each.arguments[-1].value, ".start" in each.callee) for each in found]
        started[label], last[label] = [e for e, is_start in markers if is_start], dict(markers)
    starts = collections.Counter(itertools.chain(*started.values()))
    bits, needed = Bits([each for each in body.static_allocas() if starts[each] == 1]), 0
    left_alive = {label: filter(each.get, each) for label, each in last.items()}
    at_the_end = bits.spread(left_alive, last, flow.predecessors)
    for label, predecessors in flow.predecessors.items():
        alive = functools.reduce(operator.or_, map(at_the_end.__getitem__, predecessors), 0)
        block = body.blocks[label]
        used = {e for each in block.instructions if not each.is_hint for e in each.values}
        needed |= bits.of(used.difference(started[label])) & ~alive | alive * (label in headers)
    return set(bits.names).difference(bits.names_in(needed))
