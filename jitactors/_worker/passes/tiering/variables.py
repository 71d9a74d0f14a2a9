"""What becomes of a frame's local variables when it moves up.

To leave them all in the old frame would keep them out of registers, and make a loop ten times
slower.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ...._protocol.data_layout import DataLayout
from ...ir import instructions, lexer, types
from ...ir.body import Body
from ...ir.flow import Bits, Flow, reached
from ...ir.index import Index
from ...ir.instructions import Instruction
from .escapes import Tracer, Users

INTRINSICS = {
    "llvm.memcpy.p0.p0.i64": "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
    "llvm.assume": "declare void @llvm.assume(i1)",
}
_MOST_BYTES_TO_COPY = 1024  # both frames are on the stack at once
_MOST_PAIRS = 128


class Address(NamedTuple):
    """A continuation's pointer to a variable of the old frame."""

    name: str
    size: int
    alignment: int
    is_only_one: bool  # whether no other pointer leads there


class MovedVariables:
    """Each is *new* if it holds nothing yet, copied if nothing can tell, or else shared."""

    def __init__(
        self, index: Index, body: Body, flow: Flow, live: Mapping[str, Collection[str]]
    ) -> None:
        """`live` has the live values at each header where a frame may move."""
        users, tracer, layout = Users(body), Tracer(index), types.layout(index)
        handed_over, dead = set().union(*live.values()), _dead_at(body, flow, live, users)
        used = _used_before(body, flow, live)
        self.new: set[str] = set()
        self.addresses: list[Address] = []  # of each variable in the old frame
        self.lines: list[str] = []  # for the continuation's entry
        escaped = []
        for name, text in users.variables.items():
            size, alignment = _extent(Instruction(text), layout)
            derived = tracer.derived(users, name, dead) if name in used else set()
            is_unobserved = derived is not None and derived.isdisjoint(handed_over)
            if not is_unobserved or size > _MOST_BYTES_TO_COPY:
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
        self.lines += itertools.islice(_kept_apart(index, body, escaped), _MOST_PAIRS)


def _used_before(body: Body, flow: Flow, headers: Collection[str]) -> set[str]:
    """The values that a frame may have used by the time that it reaches one of these headers."""
    earlier = [body.blocks[each] for each in reached(headers, flow.predecessors.__getitem__)]
    following = {label for each in earlier for label in flow.successors[each.label]}
    in_phis = {e for label in following for phi in body.blocks[label].phis for e in phi.values}
    return in_phis.union(*[each.uses for each in earlier])


def _kept_apart(index: Index, body: Body, shared: list[str]) -> Iterator[str]:
    """LLVM knows that a local variable is no other variable, but not that a parameter is none."""
    names = dict.fromkeys(lexer.VALUE.findall(body.text())) if shared else ()
    others = [
        e
        for e in names
        if e[0] == "@" and getattr(index.entities.get(e[1:]), "kind", "") == "global"
    ]
    pairs = itertools.chain(itertools.product(shared, others), itertools.combinations(shared, 2))
    for one, other in pairs:
        yield f'call void @llvm.assume(i1 true) [ "separate_storage"(ptr {one}, ptr {other}) ]'


def _extent(alloca: Instruction, layout: DataLayout) -> tuple[int, int]:
    kind, *rest = alloca.operands
    count = int(rest[0].value) % 2 ** int(rest[0].type[1:]) if rest else 1
    return layout.of(kind)[0] * count, alloca.alignment


def _dead_at(body: Body, flow: Flow, headers: Collection[str], users: Users) -> set[str]:
    """Those with lifetime markers that say so, and with no use outside their lifetime.

    If a lifetime starts in two places, one may rely on an address that the other has stored.
    """
    bits, marked, started_twice = Bits(list(users.variables)), 0, 0
    starts, ends, started = (dict.fromkeys(flow.successors, 0) for _ in range(3))
    for label in flow.successors:
        for marker in instructions.having(body.blocks[label].lines, "@llvm.lifetime."):
            bit, is_start = bits.of([marker.arguments[-1].value]), ".start" in marker.callee
            started[label] |= bit * is_start
            started_twice |= marked & bit * is_start
            marked |= bit * is_start
            starts[label] = starts[label] | bit if is_start else starts[label] & ~bit
            ends[label] |= bit * (not is_start)
    alive, has_changed = dict.fromkeys(flow.successors, 0), True
    while has_changed:
        has_changed = False
        for label in reversed(flow.post_order):
            for target in flow.successors[label]:
                if fresh := (alive[label] & ~ends[label] | starts[label]) & ~alive[target]:
                    alive[target], has_changed = alive[target] | fresh, True
    needed = started_twice
    for label in flow.successors:
        mentioned = bits.of(
            {e for each in body.blocks[label].instructions if not each.is_hint for e in each.values}
        )
        needed |= mentioned & ~(alive[label] | started[label]) | alive[label] * (label in headers)
    return set(bits.names_in(marked & ~needed))
