"""A function's control flow, its loops, and the values that are live in it."""

import functools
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
        self._search()

    def _search(self) -> None:
        path: dict[str, Iterator[str]] = {}

        def enter(label: str) -> None:
            self.successors[label] = self.terminators[label].successors
            path[label] = iter(self.successors[label])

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
        finished = set(self.post_order[: self.post_order.index(header)])
        inside = finished & reached(
            [header], lambda e: filter(finished.__contains__, self.successors[e])
        )
        leads_back = reached(
            filter(inside.__contains__, self.latches[header]),
            lambda each: filter(inside.__contains__, self.predecessors[each]),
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
        """For each block, the parameters and results that are needed once its phis have run.

        Each list is in the order that they are defined.
        """
        blocks = {
            label: self._body.blocks[label]
            for label in self.terminators
            if label in self.successors
        }
        results = {label: block.results for label, block in blocks.items()}
        defined = {*self._body.parameters, *[e for each in results.values() for e in each]}
        defined.difference_update(ignored)
        used = {label: (defined & e.uses).difference(results[label]) for label, e in blocks.items()}
        handed_on: dict[str, set[str]] = {}  # to the phis of a block's successors
        phis = {label: block.phis for label, block in blocks.items() if " = phi " in block.lines}
        for phi in [phi for each in phis.values() for phi in each]:
            for value, label in phi.incoming:
                if value in defined and label in blocks:
                    handed_on.setdefault(label, set()).add(value)
        crossing = set().union(*used.values(), *handed_on.values())
        names = [
            e for each in (self._body.parameters, *results.values()) for e in each if e in crossing
        ]
        live = self._solve(Bits(names), used, handed_on, results)
        return {
            label: [*live[label], *[phi.result for phi in phis.get(label, ())]] for label in blocks
        }

    def _solve(
        self,
        bits: "Bits",
        used: dict[str, set[str]],
        handed_on: dict[str, set[str]],
        results: dict[str, list[str]],
    ) -> dict[str, list[str]]:
        kept = {label: ~bits.of(each) for label, each in results.items()}
        live = {e: bits.of(used[e]) | bits.of(handed_on.get(e, ())) & kept[e] for e in results}
        has_changed = bool(bits.names)
        while has_changed:
            has_changed = False
            for label in self.post_order:
                before = now = live[label]
                for target in self.successors[label]:
                    now |= live[target] & kept[label]
                live[label], has_changed = now, has_changed or now != before
        return {label: bits.names_in(each) for label, each in live.items()}


class Bits:
    """Sets of some names, as integers."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._numbers = {name: number for number, name in enumerate(names)}

    def of(self, names: Iterable[str]) -> int:
        numbers = self._numbers
        return sum([1 << numbers[each] for each in names if each in numbers])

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
