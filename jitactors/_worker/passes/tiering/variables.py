"""What becomes of a frame's local variables when it moves up.

To leave them all in the old frame would keep them out of registers, and make a loop ten times
slower.
"""

from collections.abc import Collection

from ...._protocol.data_layout import DataLayout
from ...ir import instructions
from ...ir.body import Body
from ...ir.flow import Bits, Flow
from ...ir.instructions import Instruction
from .escapes import Tracer, Users

MEMCPY = "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"
_MOST_BYTES_TO_COPY = 1024


class Variables:
    """Each is *new* if it holds nothing yet, copied if nothing has its address, or else shared."""

    def __init__(
        self,
        body: Body,
        flow: Flow,
        header: str,
        live: Collection[str],
        tracer: Tracer,
        layout: DataLayout,
    ) -> None:
        users = Users(body)
        self.new = _dead_at(body, flow, header, users)
        self.parameters: list[str] = []
        self.lines: list[str] = []  # for the continuation's entry
        for name, text in users.variables.items():
            size, alignment = _extent(Instruction(text), layout)
            derived = None if name in self.new else tracer.derived(users, name)
            is_unknown_elsewhere = derived is not None and derived.isdisjoint(live)
            if name in self.new or (is_unknown_elsewhere and size <= _MOST_BYTES_TO_COPY):
                self.parameters.append(f"ptr {(old := body.fresh())}")
                self.lines.append(text)
                if name not in self.new:
                    pair = ", ".join(f"ptr align {alignment} {each}" for each in (name, old))
                    self.lines.append(
                        f"call void @llvm.memcpy.p0.p0.i64({pair}, i64 {size}, i1 false)"
                    )
            else:
                known = f"nonnull align {alignment} dereferenceable({size})" * bool(size)
                self.parameters.append(f"ptr {'noalias ' * is_unknown_elsewhere}{known} {name}")


def _extent(alloca: Instruction, layout: DataLayout) -> tuple[int, int]:
    kind, *rest = alloca.operands
    count = int(rest[0].value) % 2 ** int(rest[0].type[1:]) if rest else 1
    return layout.of(kind)[0] * count, alloca.alignment


def _dead_at(body: Body, flow: Flow, header: str, users: Users) -> set[str]:
    """Those with lifetime markers that say so, and with no use outside their lifetime."""
    bits = Bits(list(users.variables))
    starts, ends, started = (dict.fromkeys(flow.successors, 0) for _ in range(3))
    for label in flow.successors:
        for marker in instructions.having(body.blocks[label].lines, "@llvm.lifetime."):
            bit, is_start = bits.of([marker.arguments[-1].value]), ".start" in marker.callee
            started[label] |= bit * is_start
            starts[label] = starts[label] | bit if is_start else starts[label] & ~bit
            ends[label] |= bit * (not is_start)
    alive, has_changed = dict.fromkeys(flow.successors, 0), True
    while has_changed:
        has_changed = False
        for label in reversed(flow.post_order):
            for target in flow.successors[label]:
                if fresh := (alive[label] & ~ends[label] | starts[label]) & ~alive[target]:
                    alive[target], has_changed = alive[target] | fresh, True
    marked = used_outside = 0
    for label in flow.successors:
        marked |= started[label]
        mentioned = bits.of(
            {e for each in body.blocks[label].instructions if not each.is_hint for e in each.values}
        )
        used_outside |= mentioned & ~(alive[label] | started[label])
    return set(bits.names_in(marked & ~alive[header] & ~used_outside))
