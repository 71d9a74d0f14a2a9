"""Counters for the first tier, and the branch weights that they give to the next.

A function has a *heat*, which its entries and its loops' back edges raise. At a
threshold it is marked, and the doorbell rings. It also has *counters*: one for its entry, two
for each conditional branch, and one for each block that a switch or an indirect jump leads to.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from .._protocol import profiles
from .._protocol.glue_keys import RUNTIME
from .._protocol.patterns import pattern
from .ir import lexer
from .ir.call_graph import instructions
from .ir.index import Entity, Index
from .ir.lexer import NAME

# Heat is in instructions run. Few of a long function's run in one call, or in one turn of a loop.
# A call adds to its caller's heat, since inlining it is much of the gain.
_HEAT_OF_A_CALL, _MOST_HEAT_AT_ONCE = 10, 60
_BYTES_OF_AN_INSTRUCTION = 50

_SITE = pattern(
    rf"\n(?:(?P<label>{NAME}):(?:.*\n  \S+ = phi )*.*"
    r"|  (?P<jump>br .*|indirectbr .*|switch .*(?:\n    .*)*\n  \].*))"
)
_MULTIWAY = pattern(r"\n  (?:indirectbr .*|switch .*(?:\n    .*)*)")
_TARGET = pattern(rf"label %({NAME})")
_WEIGHTS = pattern(r",? !prof !\d+")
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


def places(functions: Sequence[Entity]) -> tuple[Places, int]:
    """With the number of counters, which leaves some spare so as to be quick to find."""
    sizes = [1 + each.body.count("label %") for each in functions]
    *starts, total = itertools.accumulate(sizes, initial=0)
    return {each.name: (n, starts[n]) for n, each in enumerate(functions)}, total


def storage(functions: Sequence[Entity], counters: int) -> str:
    """The IR of the heats, the counters and the routines that raise them."""
    values = ", ".join(
        [f"i64 0, i64 {profiles.first_threshold(instructions(e))}" for e in functions]
    )
    return f"""{_ROUTINES}
    @{profiles.HEAT} = hidden global [{2 * len(functions)} x i64] [{values}]
    @{profiles.COUNTERS} = hidden global [{counters} x i64] zeroinitializer"""


def instrumented(index: Index, where: Places) -> str:
    """The text of a partition, with counters in the functions that have a place."""
    for function in index.functions():
        if function.name in where:
            function.body = _with_counters(function.body, *where[function.name])
    return index.text() + _DECLARATIONS


def _counted_blocks(body: str, numbers: Iterator[int]) -> dict[str, int]:
    """These come first among a function's counters, after its entry's."""
    jumps = _MULTIWAY.findall(body) if "\n  switch " in body or "\n  indirectbr " in body else ()
    labels = dict.fromkeys(label for each in jumps for label in _TARGET.findall(each))
    return {label: next(numbers) for label in labels}


def _with_counters(body: str, function: int, first: int) -> str:
    numbers = itertools.count(first + 1)
    blocks = _counted_blocks(body, numbers)
    passed: dict[str, int] = {}  # the labels so far, with their positions

    def warm(start: int, end: int) -> str:
        end = min(end, start + _MOST_HEAT_AT_ONCE * _BYTES_OF_AN_INSTRUCTION)
        calls = body.count(" call ", start, end) + body.count(" invoke ", start, end)
        step = (end - start) // _BYTES_OF_AN_INSTRUCTION + _HEAT_OF_A_CALL * (calls + (start == 0))
        return f"\n  call void @jitactors.warm(i64 {function}, i64 {step + 1})"

    def at_site(found: re.Match[str]) -> str:
        if label := found["label"]:
            passed[label] = found.start()
            return found[0] + _increment(blocks[label]) if label in blocks else found[0]
        jump, added = found["jump"], ""
        if jump.startswith("br i1 "):
            added = _increment(next(numbers), jump[6 : jump.index(", label %")])
            next(numbers)
        for target in _TARGET.findall(jump):
            if target in passed:  # every loop has a jump backwards
                return added + warm(passed[target], found.end()) + found[0]
        return added + found[0]

    entry = f"\n  %j..c = bitcast ptr @{profiles.COUNTERS} to ptr{_increment(first)}"
    entry += warm(0, len(body) * 3 // 4)
    return lexer.at_entry(_SITE.sub(at_site, body), entry)


def _increment(number: int, condition: str = "") -> str:
    """Of a counter, or of the one after it if the condition holds."""
    name, index = f"%j..{number}", "0"
    chosen = ""
    if condition:
        chosen, index = f"\n  {name}i = zext i1 {condition} to i64", name + "i"
    return (
        f"{chosen}\n  {name}p = getelementptr [1 x i64], ptr %j..c, i64 {number}, i64 {index}"
        f"\n  {name}o = load i64, ptr {name}p\n  {name}n = add i64 {name}o, 1"
        f"\n  store i64 {name}n, ptr {name}p"
    )


class Profile:
    """What a program's counters said at one moment."""

    def __init__(self, where: Places, counters: bytes) -> None:
        self._where = where
        self._counters = memoryview(counters).cast("Q")

    def entries(self, function: Entity) -> int:
        return self._counters[self._where[function.name][1]] if function.name in self._where else 0

    def annotated(self, function: Entity) -> Entity:
        """A copy of it with branch weights."""
        if not self.entries(function):
            return function
        counters, numbers = self._counters, itertools.count(self._where[function.name][1] + 1)
        blocks = _counted_blocks(function.body, numbers)

        def at_site(found: re.Match[str]) -> str:
            jump = found["jump"]
            if not jump or jump.startswith("br label "):
                return found[0]
            if jump.startswith("br i1 "):
                counts = [counters[next(numbers)], counters[next(numbers)]][::-1]
            else:
                counts = _shared_out(
                    _TARGET.findall(jump), {e: counters[n] for e, n in blocks.items()}
                )
            return _with_weights(found[0], counts)

        return function.copy(body=_SITE.sub(at_site, function.body))


def _shared_out(targets: list[str], counts: Mapping[str, int]) -> list[int]:
    """Several cases may lead to one block."""
    edges = dict.fromkeys(targets, 0)
    for target in targets:
        edges[target] += 1
    return [counts[each] // edges[each] for each in targets]


def _with_weights(jump: str, counts: list[int]) -> str:
    if len(counts) < 2 or not any(counts):
        return jump
    scale = max(counts) // _LARGEST_WEIGHT + 1
    # What has not happened yet may still happen, so no weight is zero.
    weights = ", ".join([f"i32 {each // scale + 1}" for each in counts])
    return f'{_WEIGHTS.sub("", jump)}, !prof !{{!"branch_weights", {weights}}}'
