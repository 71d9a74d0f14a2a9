"""The libraries that queries inline from. Each is read once, and a few are kept.

An export is pasted as `available_externally`, with private copies of the local functions under it.
Variables are only declared, so they stay the library's.
"""

from collections.abc import Collection, Iterable, Mapping

from ..._link import symbols
from ..._protocol import library_names, signature
from ..._protocol.glue_keys import RUNTIME
from ..._protocol.image import STACK_MAPS
from ..ir import lexer, metadata, pieces
from ..ir.entities import Entity
from .source import Source

# In instructions before optimising, with all that must come too. LLVM would inline no more.
_MOST_TO_PASTE = 2000
_MOST_TEXT_OF_A_CONSTANT = 1 << 12
_MOST_KEPT = 8
_PERSONALITIES = ("__gxx_personality_v0", "__gcc_personality_v0", "rust_eh_personality")


class LibraryMissing(Exception):
    """Its argument is the key."""


class IndexedLibrary:
    """Its symbols have the names that every build of the library gives them."""

    def __init__(self, source: Source) -> None:
        source.close()
        self._index = index = source.index
        self._not_builtin = source.unit.not_builtin
        self._stubs = {name: first for name, (first, _) in source.plan.stubbed.items()}
        self._prototypes = dict(source.interface.exports)
        self._assembly = source.assembly
        self._tables = source.tables
        visible = {*self._prototypes, *source.interface.variables}
        self.visible = {e.name: e for e in index.entities.values() if e.name in visible}
        pieces.bypass_aliases(index, [e for e in index.entities.values() if e.kind == "alias"])
        if metadata.has_debug_information(index):
            metadata.drop_debug_information(index)
        self._has_module_assembly = bool(index.assembly) or source.assembly.defines_symbols
        index.assembly, index.renames = [], {}
        index.set_metadata(metadata.without_named(index.metadata))  # the query's flags hold
        self._cutter = pieces.Cutter(index)

    def piece(self, number: int, wanted: Mapping[str, str], taken: Collection[str]) -> str:
        """`wanted` has the prototypes of the query's names for this library's symbols.

        `taken` has the names that mean something else in the query.
        """
        pasted: dict[Entity, None] = {}
        for name, declared in wanted.items():
            actual = self._prototypes.get(own := library_names.own_name(number, name))
            if actual and declared and signature.compatible(declared, actual):
                self._paste(self.visible[own], pasted)
        if not pasted:
            return ""
        namer = _Namer(self, number, wanted, taken)
        entities = [namer.definition(each) for each in pasted]
        return self._cutter.text(entities + namer.declarations(pasted))

    def _paste(self, root: Entity, pasted: dict[Entity, None]) -> None:
        """With the exports that it calls, nearest first, for as long as there is room."""
        room, candidates = _MOST_TO_PASTE, [root]
        for candidate in candidates:
            if candidate not in pasted and (found := self._with_locals(candidate, pasted, room)):
                room -= sum(each.size for each in found)
                pasted.update(dict.fromkeys(found))
                candidates += [e for each in found for e in self._callees(each)]

    def _with_locals(self, root: Entity, pasted: Collection[Entity], room: int) -> list[Entity]:
        """The function, and all under it that have no address in the library. Empty if too much."""
        found = [root]
        if "noinline" in (own := self._index.attributes(root)) and "optnone" not in own:
            return []
        for function in found:
            room -= function.size
            if room < 0 or not self._can_paste(function):
                return []
            found += [
                each
                for each in self._callees(function)
                if not (each in pasted or each in found or self._has_address(each))
            ]
        return found

    def _callees(self, function: Entity) -> list[Entity]:
        used = map(self._index.entities.__getitem__, function.references)
        bodies = [each for each in used if each.kind == "define"]
        # What is `available_externally` and always inlined may have no definition anywhere.
        return [e for e in bodies if e.is_defined or "alwaysinline" in self._index.attributes(e)]

    def _has_address(self, function: Entity) -> bool:
        return function.name in self._prototypes or function.name in self._stubs

    def _can_paste(self, function: Entity) -> bool:
        return (
            function.kind == "define"
            and "blockaddress(" not in function.body
            and not (function.has_data_in_front or function.implied)
            and not function.has('gc "shadow-stack"')  # its frames belong on the library's chain
            and not (" asm " in function.body and self._assembly_names_symbols())
            and not (self._assembly.defines_symbols and self._uses_assembly_words(function))
            and self._tables.keys().isdisjoint(function.references)
            and STACK_MAPS not in self._index.entities  # the library's map must have every record
        )

    def _uses_assembly_words(self, function: Entity) -> bool:
        return not self._assembly.words.isdisjoint(map(lexer.name_of, function.references))

    def _assembly_names_symbols(self) -> bool:
        return self._has_module_assembly or not self._assembly.words.isdisjoint(
            self._index.entities
        )


class _Namer:
    """Gives the library's entities their names and linkage in one query."""

    def __init__(
        self, library: IndexedLibrary, number: int, wanted: Collection[str], taken: Collection[str]
    ) -> None:
        self._library = library
        self._number = number
        self._wanted = wanted
        self._taken = taken
        self._used: dict[str, Entity] = {}  # by new token

    def _token(self, entity: Entity, is_called: bool = True) -> str:
        library, name = self._library, entity.name
        if name in library._stubs and not is_called:
            name = library_names.qualified(self._number, library._stubs[name], is_stub=True)
        elif not (name in self._wanted or self._keeps_name(entity)):
            name = library_names.qualified(self._number, name)
        return lexer.token_for(name)

    def _keeps_name(self, entity: Entity) -> bool:
        """LLVM must recognise some outside functions, to fold them or to unwind."""
        name = entity.name
        if entity.is_special or name.startswith(RUNTIME):
            return True
        is_free = name not in self._taken and name not in self._library._not_builtin
        is_known = name in _PERSONALITIES or symbols.is_mathematical(name)
        return entity.kind == "declare" and is_free and is_known

    def _renamed(self, text: str) -> str:
        def use(old: str, is_called: bool) -> str:
            entity = self._library._index.entities[old]
            self._used[token := self._token(entity, is_called)] = entity
            return "@" + token

        return lexer.with_globals(text, use)

    def definition(self, function: Entity) -> Entity:
        is_elsewhere = function.name in self._library._prototypes or not function.is_defined
        return function.copy(
            linkage="available_externally" if is_elsewhere else "internal",
            scope="",
            token=self._token(function),
            after=self._renamed(function.after),
            body=self._renamed(function.body),
        )

    def declarations(self, pasted: Collection[Entity]) -> list[Entity]:
        defined = set(map(self._token, pasted))
        return [
            _stand_in(entity).copy(token=token, scope="")
            for token, entity in self._used.items()
            if token not in defined
        ]


def _stand_in(entity: Entity) -> Entity:
    if entity.kind == "declare" or entity.linkage == "extern_weak":
        return entity
    is_foldable = entity.kind == "constant" and entity.linkage == "weak_odr"
    if is_foldable and len(entity.after) < _MOST_TEXT_OF_A_CONSTANT and not entity.references:
        return entity.copy(linkage="available_externally")
    return pieces.declaration(entity)


_kept: dict[bytes, IndexedLibrary] = {}  # the least recently used first


def keep(key: bytes, source: Source) -> None:
    _kept[key] = IndexedLibrary(source)


def forget_old() -> None:
    while len(_kept) > _MOST_KEPT:
        del _kept[next(iter(_kept))]


def find(keys: Iterable[bytes]) -> list[IndexedLibrary]:
    found = []
    for key in keys:
        if key not in _kept:
            raise LibraryMissing(key)
        found.append(_kept.setdefault(key, _kept.pop(key)))
    return found
