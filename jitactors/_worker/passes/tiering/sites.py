"""Which words of a profile belong to which parts of a function. Writer and reader both ask here."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from ...._protocol import profiles
from ...._protocol.profiles import ProfileOffsets
from ...ir import instructions
from ...ir.body import Body
from ...ir.entities import Entity
from ...ir.flow import Flow
from ...ir.instructions import Instruction


def places(functions: Sequence[Entity]) -> tuple[dict[str, ProfileOffsets], int]:
    """Lay out a profile, and count its words. Some are spare, so as not to read any function."""
    edges = [each.body.count("label %") for each in functions]
    counters = [n - e.body.count("br label %") for n, e in zip(edges, functions, strict=True)]
    # A loop's header has two edges or more.
    sites = [
        n // 2 * profiles.LOOP_SIZE + profiles.CALL_SIZE * instructions.indirect_calls(each.body)
        for n, each in zip(edges, functions, strict=True)
    ]
    count = len(functions)
    starts = list(itertools.accumulate(counters + sites, initial=profiles.record(count)))
    found = {
        each.name: ProfileOffsets(profiles.record(number), starts[number], starts[count + number])
        for number, each in enumerate(functions)
    }
    return found, starts[-1]


def word_address(profile: str, number: int) -> str:
    """The address of a word of the profile with this name, as a constant."""
    return f"getelementptr (i64, ptr @{profile}, i64 {number})"


class Sites:
    """The first word of each counter and record of a function, by the label of its block."""

    def __init__(self, body: Body, place: ProfileOffsets) -> None:
        self.flow = flow = Flow(body)
        self.branches: dict[str, int] = {}  # two counters: not taken, and taken
        self.targets: dict[str, int] = {}  # of switches and indirect jumps
        self.calls: dict[str, int] = {}  # a record for each of its indirect calls in turn
        self._number_counters(body, place.counters)
        word = place.sites
        for label in flow.successors:
            if count := instructions.indirect_calls(body.blocks[label].lines):
                self.calls[label], word = word, word + profiles.CALL_SIZE * count
        self.loops = {e: word + profiles.LOOP_SIZE * n for n, e in enumerate(flow.headers)}

    def _number_counters(self, body: Body, word: int) -> None:
        for label, successors in self.flow.successors.items():
            opcode = self.flow.terminators[label].opcode
            if opcode == "br" and len(successors) == 2:
                self.branches[label], word = word, word + 2
            elif opcode in ("switch", "indirectbr"):
                for each in successors:
                    # Skipping these gives a jump the same counters once it has become a switch.
                    if each not in self.targets and body.blocks[each].lines != "\n  unreachable":
                        self.targets[each], word = word, word + 1


def note_indirect_calls(body: Body, sites: Sites, note: Callable[[int, Instruction], str]) -> None:
    """Put the instruction `note(word of its record, call)`, if there is one, before each."""

    def noted(words: Iterator[int], call: Instruction) -> str:
        return "\n  ".join(filter(None, [note(next(words), call), call.text]))

    for label, first in sites.calls.items():
        block, words = body.blocks[label], itertools.count(first, profiles.CALL_SIZE)
        rewrite = functools.partial(noted, words)
        block.lines = instructions.rewritten(block.lines, instructions.INDIRECT_CALLEE, rewrite)
