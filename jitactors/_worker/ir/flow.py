"""A function's control flow, its loops, and the values that are live in it."""

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping

from ..._protocol.graphs import post_order, reached
from .body import Body


class Flow:
    """The blocks that the entry leads to, by label, as they were when this was made."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self.terminators = {label: each.terminator for label, each in body.blocks.items()}
        self.successors: dict[str, list[str]] = {}
        self.post_order = post_order([body.entry.label], self._visit)
        self._places = {label: number for number, label in enumerate(self.post_order)}
        # Every cycle has an edge back to a header. These are the blocks that such edges leave.
        self.latches: dict[str, list[str]] = {}
        for label, targets in self.successors.items():
            for target in targets:
                if self._places[target] >= self._places[label]:
                    self.latches.setdefault(target, []).append(label)

    def _visit(self, label: str) -> list[str]:
        return self.successors.setdefault(label, self.terminators[label].successors)

    @property
    def headers(self) -> list[str]:
        """The headers of its loops, in the order of the text."""
        return [each for each in self.terminators if each in self.latches] if self.latches else []

    @functools.cached_property
    def predecessors(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {label: [] for label in self.successors}
        for label, targets in self.successors.items():
            for target in targets:
                found[target].append(label)
        return found

    def loop(self, header: str) -> set[str]:
        """The blocks of a loop, with those of the loops inside it."""

        def inside(labels: list[str]) -> list[str]:
            return [each for each in labels if self._places[each] < self._places[header]]

        latches = inside(self.latches[header])
        return {header, *reached(latches, lambda label: inside(self.predecessors[label]))}

    def outermost_headers(self) -> list[str]:
        """The headers of the loops that lie within no other."""
        found, inside = [], set[str]()
        for label in reversed(self.post_order):
            if label in self.latches and label not in inside:
                found.append(label)
                inside |= self.loop(label)
        return found

    def live_values(self, ignored: Collection[str] = ()) -> dict[str, list[str]]:
        """For each header, the parameters and results that are needed once its phis have run.

        Each list is in the order that they are defined.
        """
        body, ahead = self._body, reached(self.latches, self.successors.__getitem__)
        results = {label: body.blocks[label].results for label in self.terminators}
        needed = self._needed(ahead, results)
        crossing = set().union(*needed.values()).difference(ignored)
        defined = itertools.chain(body.parameters, *results.values())
        bits = Bits([each for each in defined if each in crossing])
        live = bits.spread(needed, results, self.successors)
        return {
            label: [*bits.names_in(live[label]), *[e.result for e in body.blocks[label].phis]]
            for label in self.headers
        }

    def _needed(self, labels: set[str], results: dict[str, list[str]]) -> dict[str, set[str]]:
        """What each block uses, or hands to the phis of its successors, and does not define."""
        blocks = self._body.blocks
        needed = {label: blocks[label].uses for label in self.post_order if label in labels}
        for phi in [phi for label in needed for phi in blocks[label].phis]:
            for value, label in phi.incoming:
                if label in needed:
                    needed[label].add(value)
        return {label: each.difference(results[label]) for label, each in needed.items()}


class Bits:
    """Sets of some names, as integers."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._numbers = {name: number for number, name in enumerate(names)}

    def of(self, names: Iterable[str]) -> int:
        bits = 0
        for each in self._numbers.keys() & names:
            bits |= 1 << self._numbers[each]
        return bits

    def names_in(self, bits: int) -> list[str]:
        found = []
        while bits:
            found.append(self.names[(lowest := bits & -bits).bit_length() - 1])
            bits ^= lowest
        return found

    def spread(
        self,
        own: Mapping[str, Iterable[str]],
        stopped: Mapping[str, Iterable[str]],
        neighbours: Mapping[str, list[str]],
    ) -> dict[str, int]:
        """Give each block its `own` names, and all of its neighbours' but those `stopped` there.

        It is quickest if `own` has each block after its neighbours.
        """
        if not self.names:
            return dict.fromkeys(own, 0)
        kept = {label: ~self.of(stopped[label]) for label in own}
        found, has_changed = {label: self.of(each) for label, each in own.items()}, True
        while has_changed:
            has_changed = False
            for label, before in found.items():
                now = before
                for neighbour in neighbours[label]:
                    now |= found[neighbour] & kept[label]
                found[label], has_changed = now, has_changed or now != before
        return found
