"""Which modules import which, by id."""

import itertools
from collections.abc import Iterable

from ..._protocol import graphs
from ..._runtime.lifetime.lifetimes import ModuleId
from ..mailbox import CHUNK


class ImportGraph:
    """The modules that import something, and the claims of loads and of namespaces' members."""

    def __init__(self) -> None:
        self._owners: dict[ModuleId, int] = {}
        self._imports: dict[ModuleId, tuple[ModuleId, ...]] = {}
        self._importers: dict[ModuleId, set[ModuleId]] = {}
        self._claims: dict[ModuleId, dict[ModuleId, tuple[ModuleId, ...]]] = {}  # by importer
        self._claimants: dict[ModuleId, ModuleId] = {}  # the importer that each claims for

    def claim(self, module: ModuleId, importer: ModuleId, imports: tuple[ModuleId, ...]) -> bool:
        """Count `imports` as the importer's, unless they would make a cycle."""
        added = set(imports).difference(self._imports.get(importer, ()))
        if importer in graphs.reached(added, self._imports_and_claims):
            return False
        self._claimants[module] = importer
        self._claims.setdefault(importer, {})[module] = imports
        return True

    def release(self, module: ModuleId) -> None:
        if (importer := self._claimants.pop(module, None)) is not None:
            del self._claims[importer][module]
            if not self._claims[importer]:
                del self._claims[importer]

    def _imports_and_claims(self, module: ModuleId) -> Iterable[ModuleId]:
        claimed = self._claims.get(module, {}).values()
        return itertools.chain(self._imports.get(module, ()), *claimed)

    def set_imports(self, module: ModuleId, owner: int, imports: tuple[ModuleId, ...]) -> None:
        self._owners.pop(module, None)
        for each in self._imports.pop(module, ()):
            self._importers[each].remove(module)
            if not self._importers[each]:
                del self._importers[each]
        if imports:
            self._owners[module], self._imports[module] = owner, imports
            for each in imports:
                self._importers.setdefault(each, set()).add(module)

    def renewals(self, roots: Iterable[ModuleId]) -> list[tuple[int, tuple[ModuleId, ...]]]:
        """Return the roots and their importers, each after its imports, in runs with one owner."""
        above = graphs.post_order(roots, lambda module: self._importers.get(module, ()))
        ordered = [each for each in reversed(above) if each in self._owners]
        by_owner = itertools.groupby(ordered, self._owners.__getitem__)
        runs = [(owner, tuple(run)) for owner, run in by_owner]
        return [
            (owner, run[start : start + CHUNK])
            for owner, run in runs
            for start in range(0, len(run), CHUNK)
        ]
