"""A function's control flow, its loops, and the values that are live in it."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator

from .body import Body


class Flow:
    """It has the blocks that the entry leads to, by label, as they were when it was made."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self.terminators = {label: each.terminator for label, each in body.blocks.items()}
        self.successors: dict[str, list[str]] = {}
        self.post_order: list[str] = []
        # Every cycle has an edge back to a header. These are the blocks that such edges leave.
        self.latches: dict[str, list[str]] = {}
        # The places in `post_order` of the blocks that the search reached through each. Its own
        # comes next.
        self._below: dict[str, range] = {}
        self._search()

    def _search(self) -> None:
        path: dict[str, Iterator[str]] = {}
        firsts: list[int] = []

        def enter(label: str) -> None:
            self.successors[label] = self.terminators[label].successors
            path[label] = iter(self.successors[label])
            firsts.append(len(self.post_order))

        enter(self._body.entry.label)
        while path:
            label = next(reversed(path))
            for target in path[label]:
                if target not in self.successors:
                    enter(target)
                    break
                if target in path:
                    self.latches.setdefault(target, []).append(label)
            else:
                self._below[label] = range(firsts.pop(), len(self.post_order))
                self.post_order.append(path.popitem()[0])

    @property
    def headers(self) -> list[str]:
        """Those of its loops, in the order of the text."""
        return [each for each in self.terminators if each in self.latches] if self.latches else []

    @functools.cached_property
    def predecessors(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {label: [] for label in self.successors}
        for label, targets in self.successors.items():
            for target in targets:
                found[target].append(label)
        return found

    def loop(self, header: str) -> set[str]:
        """Its blocks, with those of the loops inside it."""
        below = self._below[header]

        def is_inside(label: str) -> bool:
            return self._below[label].stop in below

        leads_back = reached(
            filter(is_inside, self.latches[header]),
            lambda each: filter(is_inside, self.predecessors[each]),
        )
        return {header, *leads_back}

    def outermost_headers(self) -> list[str]:
        """Those of the loops that lie within no other."""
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
        live = self._solve(bits, needed, results) if bits.names else dict.fromkeys(ahead, 0)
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

    def _solve(
        self, bits: "Bits", needed: dict[str, set[str]], results: dict[str, list[str]]
    ) -> dict[str, int]:
        """`needed` is in post-order."""
        kept = {label: ~bits.of(results[label]) for label in needed}
        live, has_changed = {label: bits.of(each) for label, each in needed.items()}, True
        while has_changed:
            has_changed = False
            for label, before in live.items():
                now = before
                for target in self.successors[label]:
                    now |= live[target] & kept[label]
                live[label], has_changed = now, has_changed or now != before
        return live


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


def reached(starts: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    """With the starts themselves."""
    found = set(starts)
    unvisited = list(found)
    while unvisited:
        fresh = set(following(unvisited.pop())) - found
        found |= fresh
        unvisited += fresh
    return found
