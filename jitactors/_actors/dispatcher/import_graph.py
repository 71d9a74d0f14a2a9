"""Which modules import which, by id."""

import itertools
from collections.abc import Iterable, Iterator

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
        if self._reaches(set(imports).difference(self._imports.get(importer, ())), importer):
            return False
        self._claimants[module] = importer
        self._claims.setdefault(importer, {})[module] = imports
        return True

    def release(self, module: ModuleId) -> None:
        if (importer := self._claimants.pop(module, None)) is not None:
            del self._claims[importer][module]
            if not self._claims[importer]:
                del self._claims[importer]

    def _reaches(self, modules: Iterable[ModuleId], wanted: ModuleId) -> bool:
        """Whether `wanted` is one of the modules, or of their imports at any depth."""
        seen, unvisited = set(), list(modules)
        while unvisited:
            if (module := unvisited.pop()) == wanted:
                return True
            if module not in seen:
                seen.add(module)
                unvisited += self._imports.get(module, ())
                unvisited += itertools.chain.from_iterable(self._claims.get(module, {}).values())
        return False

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
        """The roots and all above them, each after its imports, in runs that have one owner."""
        ordered = [each for each in self._importers_first(roots)[::-1] if each in self._owners]
        runs = [(owner, tuple(run)) for owner, run in itertools.groupby(ordered, self._owners.get)]
        return [
            (owner or 0, run[start : start + CHUNK])
            for owner, run in runs
            for start in range(0, len(run), CHUNK)
        ]

    def _importers_first(self, roots: Iterable[ModuleId]) -> list[ModuleId]:
        finished: list[ModuleId] = []
        seen: set[ModuleId] = set()
        path: list[tuple[ModuleId, Iterator[ModuleId]]] = [(-1, iter(roots))]
        while path:
            if (importer := next(path[-1][1], None)) is None:
                finished.append(path.pop()[0])
            elif importer not in seen:
                seen.add(importer)
                path.append((importer, iter(self._importers.get(importer, ()))))
        return finished[:-1]
