"""Write a function's counts as branch weights."""

import collections

from ...ir.body import Body
from .counts import Counts
from .sites import Sites

_LARGEST_WEIGHT = 1 << 30
_LEAST_COUNT = 8  # of a branch. With fewer, LLVM's own estimate is as good


def annotate(body: Body, sites: Sites, counts: Counts) -> None:
    words = counts.words
    for label, successors in sites.flow.successors.items():
        jump = sites.flow.terminators[label]
        if label in sites.branches:
            taken = [words[sites.branches[label] + 1], words[sites.branches[label]]]
        elif jump.opcode in ("switch", "indirectbr") and len(successors) > 1:
            edges = collections.Counter(successors)  # several cases may lead to one block
            taken = [
                words[sites.targets[e]] // edges[e] if e in sites.targets else 0 for e in successors
            ]
        else:
            continue
        if sum(taken) >= _LEAST_COUNT:
            body.blocks[label].set_terminator(jump.with_metadata("prof", node(taken)))


def node(counts: list[int]) -> str:
    """What has not happened yet may still happen, so no weight is zero."""
    scale = max(counts) // _LARGEST_WEIGHT + 1
    weights = ", ".join([f"i32 {max(each, 0) // scale + 1}" for each in counts])
    return f'!{{!"branch_weights", {weights}}}'
