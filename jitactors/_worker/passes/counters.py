"""Counters for the first tier, and the branch weights that they give to the next.

A function has a *heat*, which its entries and its loops raise. At a threshold it is marked, and the
doorbell rings. It also has *counters*: one for its entry, two for each conditional branch, and one
for each block that a switch or an indirect jump leads to.
"""

import collections
import itertools
from collections.abc import Collection, Mapping, Sequence

from ..._protocol import profiles
from ..._protocol.glue_keys import RUNTIME
from ..._protocol.image import DIRECT, PARTITIONED
from ..ir.body import Body
from ..ir.entities import Entity
from ..ir.flow import Flow
from ..ir.index import Index
from . import sharing
from .source import Source

_HEAT_OF_A_CALL, _MOST_HEAT_AT_ONCE = 10, 60
_BYTES_OF_AN_INSTRUCTION = 50
_LARGEST_WEIGHT = 1 << 30

_DECLARATIONS = f"""
@{profiles.COUNTERS} = external hidden global i64
declare hidden void @jitactors.warm(i64, i64)
"""
_ROUTINES = f"""
@{profiles.HAS_RUNG} = hidden global i64 0
declare void @{RUNTIME}ring(ptr)

; Threads may lose each other's updates.
define hidden void @jitactors.warm(i64 %function, i64 %step) nounwind uwtable {{
entry:
  %at = getelementptr [2 x i64], ptr @{profiles.HEAT}, i64 %function
  %old = load atomic i64, ptr %at monotonic, align 8
  %new = add i64 %old, %step
  store atomic i64 %new, ptr %at monotonic, align 8
  %threshold.at = getelementptr i64, ptr %at, i64 1
  %threshold = load atomic i64, ptr %threshold.at monotonic, align 8
  %is.hot = icmp sge i64 %new, %threshold
  br i1 %is.hot, label %mark, label %done, !prof !{{!"branch_weights", i32 1, i32 2000}}
mark:
  store atomic i64 {profiles.MARKED}, ptr %threshold.at monotonic, align 8
  %has.rung = atomicrmw xchg ptr @{profiles.HAS_RUNG}, i64 1 seq_cst
  %is.first = icmp eq i64 %has.rung, 0
  br i1 %is.first, label %ring, label %done
ring:
  call void @{RUNTIME}ring(ptr @{profiles.HAS_RUNG})
  br label %done
done:
  ret void
}}
"""

Places = dict[str, tuple[int, int]]  # by name: a function's number, and that of its first counter


def applies(source: Source) -> bool:
    return source.unit.tiered and PARTITIONED in source.routes


def run(source: Source) -> None:
    source.rule_out(DIRECT)
    graph = source.call_graph()
    live = [each for each in source.index.functions() if each in graph.callers and each.is_defined]
    sharing.give_stubs(source, {each.token for each in live})
    plan = source.plan
    functions = [e for e in live if e.name in plan.stubbed and not graph.has(e, "naked")]
    sizes = [1 + each.body.count("label %") for each in functions]
    *starts, total = itertools.accumulate(sizes, initial=0)
    source.counted = {each.name: (n, starts[n]) for n, each in enumerate(functions)}
    source.storage = _storage(functions, total)
    if not source.unit.later:
        source.interface = source.interface._replace(profiled=tuple(source.counted))
        shared = [*plan.shared, *profiles.SYMBOLS]
        source.plan = plan._replace(shared=shared, calls_through_slots=True)


def _storage(functions: Sequence[Entity], counters: int) -> str:
    values = ", ".join([f"i64 0, i64 {profiles.first_threshold(e.size)}" for e in functions])
    return f"""{_ROUTINES}
    @{profiles.HEAT} = hidden global [{2 * len(functions)} x i64] [{values}]
    @{profiles.COUNTERS} = hidden global [{counters} x i64] zeroinitializer"""


def instrumented(index: Index, where: Mapping[str, tuple[int, ...]]) -> str:
    """The text of a partition, with counters in the functions that have a place."""
    for function in index.functions():
        if function.name in where:
            body = Body(function, index.types)
            _count(body, *where[function.name])
            index.edit(function, after=body.head, body=body.text())
    return index.text() + _DECLARATIONS


def _sites(flow: Flow, first: int) -> tuple[dict[str, int], dict[str, int]]:
    """The first counter of each block that ends in a branch, and that of each multiway target."""
    numbers, branches, targets = itertools.count(first + 1), {}, dict[str, int]()
    for label, successors in flow.successors.items():
        opcode = flow.terminators[label].opcode
        if opcode == "br" and len(successors) == 2:
            branches[label], _ = next(numbers), next(numbers)
        elif opcode in ("switch", "indirectbr"):
            targets |= {e: next(numbers) for e in dict.fromkeys(successors) if e not in targets}
    return branches, targets


def _count(body: Body, function: int, first: int) -> None:
    flow, base = Flow(body), body.fresh()
    branches, targets = _sites(flow, first)

    def increment(number: int, index: str = "0") -> list[str]:
        at, old, new = body.fresh(), body.fresh(), body.fresh()
        return [
            f"{at} = getelementptr [1 x i64], ptr {base}, i64 {number}, i64 {index}",
            f"{old} = load i64, ptr {at}\n  {new} = add i64 {old}, 1\n  store i64 {new}, ptr {at}",
        ]

    def warm(text: str, extra: int) -> str:
        text = text[: _MOST_HEAT_AT_ONCE * _BYTES_OF_AN_INSTRUCTION]
        calls = text.count(" call ") + text.count(" invoke ") + extra
        step = len(text) // _BYTES_OF_AN_INSTRUCTION + _HEAT_OF_A_CALL * calls + 1
        return f"call void @jitactors.warm(i64 {function}, i64 {step})"

    entry = warm(body.text(), 1)
    for header in flow.headers:
        text = "".join(body.blocks[each].lines for each in sorted(flow.loop(header)))
        body.blocks[header].prepend(warm(text, 0))
    for label, number in branches.items():
        jump, index = flow.terminators[label], body.fresh()
        extended = f"{index} = zext {jump.condition} to i64"
        body.blocks[label].set_terminator(extended, *increment(number, index), jump.text)
    for label, number in targets.items():
        body.blocks[label].prepend(*increment(number))
    body.entry.prepend(
        f"{base} = bitcast ptr @{profiles.COUNTERS} to ptr", *increment(first), entry
    )


class Counts:
    """What a program's counters said at one moment."""

    def __init__(
        self, where: Mapping[str, tuple[int, ...]], counters: bytes, types: Collection[str]
    ) -> None:
        self._where = where
        self._types = types
        self._counters = memoryview(counters).cast("Q")

    def entries(self, function: Entity) -> int:
        return self._counters[self._where[function.name][1]] if function.name in self._where else 0

    def annotated(self, function: Entity) -> Entity:
        """A copy of it with branch weights."""
        if not self.entries(function):
            return function
        body, counters = Body(function, self._types), self._counters
        flow = Flow(body)
        branches, targets = _sites(flow, self._where[function.name][1])
        for label, successors in flow.successors.items():
            jump = flow.terminators[label]
            if label in branches:
                counts = [counters[branches[label] + 1], counters[branches[label]]]
            elif jump.opcode in ("switch", "indirectbr"):
                edges = collections.Counter(successors)
                counts = [counters[targets[each]] // edges[each] for each in successors]
            else:
                continue
            if len(counts) > 1 and any(counts):
                scale = max(counts) // _LARGEST_WEIGHT + 1
                weights = ", ".join([f"i32 {each // scale + 1}" for each in counts])
                node = f'!{{!"branch_weights", {weights}}}'
                body.blocks[label].set_terminator(jump.with_metadata("prof", node))
        return function.copy(after=body.head, body=body.text())
