"""What a program's profile said at one moment, and the metadata that tells LLVM of it."""

import bisect
import collections
import itertools
from collections.abc import Mapping, Sequence

from ...._protocol import profiles, tiering
from ...._protocol.profiles import ProfileOffsets
from ...ir.body import Body
from ...ir.entities import Entity
from .sites import Sites

# Shares of all counts, in millionths. LLVM calls a count hot if it is within the first 99%.
_HOT = 990_000
_CUTOFFS = (10_000, 500_000, 900_000, 950_000, _HOT, 999_000, 999_900, 999_990, 999_999)
_LARGEST_WEIGHT = 1 << 30


class Counts:
    """The words of one sample."""

    def __init__(self, words: bytes, addresses: Mapping[int, str]) -> None:
        self.words = memoryview(words).cast("q")
        self._addresses = addresses

    def targets(self, site: int) -> tuple[int, list[tuple[int, str]]]:
        """The calls at an indirect call; and those to each known function, the most first."""
        calls, *pairs = self.words[site : site + profiles.CALL_SIZE]
        found = zip(pairs[1::2], map(self._addresses.get, pairs[::2]), strict=True)
        return calls, sorted([(count, name) for count, name in found if name], reverse=True)

    def weigh_branches(self, body: Body, sites: Sites) -> None:
        """Write a function's counts as branch weights."""
        for label, successors in sites.flow.successors.items():
            jump = sites.flow.terminators[label]
            if label in sites.branches:
                taken = [self.words[sites.branches[label] + 1], self.words[sites.branches[label]]]
            elif jump.opcode in ("switch", "indirectbr") and len(successors) > 1:
                edges = collections.Counter(successors)  # several cases may lead to one block
                totals = {e: self.words[sites.targets[e]] for e in edges if e in sites.targets}
                taken = [totals.get(each, 0) // edges[each] for each in successors]
            else:
                continue
            if sum(taken) >= tiering.LEAST_BRANCHES:
                body.blocks[label].set_terminator(jump.with_metadata("prof", weights(taken)))


def weights(counts: list[int]) -> str:
    """Return the node for a branch's counts. No weight is zero, since anything may yet happen."""
    scale = max(counts) // _LARGEST_WEIGHT + 1
    listed = ", ".join([f"i32 {max(each, 0) // scale + 1}" for each in counts])
    return f'!{{!"branch_weights", {listed}}}'


class Evidence:
    """The running program's sample, and any from an earlier run.

    A function stops counting once it is promoted, so each takes the sample that saw most of it.
    """

    def __init__(self, places: Mapping[str, ProfileOffsets], samples: Sequence[Counts]) -> None:
        self._places = places
        self._samples = samples
        first = next(iter(places.values()))  # its sites follow every function's counters
        counters = [each.words[first.counters : first.sites] for each in samples]
        self._entries = [self._field(name, profiles.ENTRIES) for name in places]
        largest = map(max, *counters) if len(counters) > 1 else counters[0]
        self._counts = sorted(filter(None, itertools.chain(largest, self._entries)), reverse=True)
        self._totals = list(itertools.accumulate(self._counts))
        self.least_hot = self._count_at(_HOT)[0]

    def of_name(self, name: str) -> Counts:
        heat = self._places[name].record + profiles.HEAT
        return max(self._samples, key=lambda each: each.words[heat])

    def _field(self, name: str, field: int) -> int:
        place = self._places.get(name)
        return self.of_name(name).words[place.record + field] if place else 0

    def entries(self, function: Entity) -> int:
        return self._field(function.name, profiles.ENTRIES)

    def is_telling(self, function: Entity) -> bool:
        """Whether it has run enough for its counts to say more than LLVM's own estimates."""
        least_heat = tiering.FIRST_RATIO * tiering.cost(function.size)
        heat = self._field(function.name, profiles.HEAT)
        return self.entries(function) >= tiering.LEAST_ENTRIES or heat >= least_heat

    def _count_at(self, cutoff: int) -> tuple[int, int]:
        """The least count among the largest that make up this share, and how many those are."""
        if not self._counts:
            return 1, 0
        position = bisect.bisect_left(self._totals, self._totals[-1] * cutoff // 1_000_000)
        return self._counts[position], position + 1

    def summary(self) -> str:
        """The value of the module flag by which LLVM tells hot counts from cold ones."""
        most = max(self._counts, default=0)
        figures = {
            "TotalCount": sum(self._counts),
            "MaxCount": most,
            "MaxInternalCount": most,
            "MaxFunctionCount": max(self._entries),
            "NumCounts": len(self._counts),
            "NumFunctions": len(self._entries),
        }
        rows = ["!{{i32 {}, i64 {}, i32 {}}}".format(e, *self._count_at(e)) for e in _CUTOFFS]
        fields = [
            '!{!"ProfileFormat", !"InstrProf"}',
            *[f'!{{!"{name}", i64 {value}}}' for name, value in figures.items()],
            f'!{{!"DetailedSummary", !{{{", ".join(rows)}}}}}',
        ]
        return f"!{{{', '.join(fields)}}}"
