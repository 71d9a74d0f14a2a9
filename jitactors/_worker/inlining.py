"""Paste into a query the few functions that it needs from a library, so that LLVM can inline them.

A library is read and indexed once. An export is pasted as `available_externally`, with private
copies of the local functions under it. Variables are only declared, so they stay the library's.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .._link import symbols
from .._protocol import library_names, signature
from .._protocol.glue_keys import RUNTIME
from .._protocol.orders import CompileUnit
from .._protocol.patterns import pattern
from . import attributes
from .ir import lexer, pieces, types
from .ir.call_graph import instructions
from .ir.index import Entity, Index

# In instructions before optimising, with all that must come too. LLVM would inline no more.
_MOST_TO_PASTE = 2000
_MOST_TEXT_OF_A_CONSTANT = 1 << 12
_MOST_KEPT = 8
_PERSONALITIES = ("__gxx_personality_v0", "__gcc_personality_v0", "rust_eh_personality")
_NAMED_METADATA = pattern(r"^!llvm\..*", re.MULTILINE)
_USE = pattern(rf"@({lexer.NAME})(\(?)")


class LibraryMissing(Exception):
    """Its argument is the key."""


class Library:
    """Its symbols have the names that every build of the library gives them."""

    def __init__(self, prepared: Any) -> None:
        prepared.close()
        self._index = index = prepared.index
        self._not_builtin = prepared.unit.not_builtin
        self._stubs = {name: first for name, (first, _) in prepared.plan.stubbed.items()}
        self._prototypes = dict(prepared.interface.exports)
        self._assembly = prepared.assembly.words
        self._tables = prepared.tables
        visible = {*self._prototypes, *prepared.interface.variables}
        self.visible = {e.name: e for e in index.entities.values() if e.name in visible}
        pieces.bypass_aliases(index, [e for e in index.entities.values() if e.kind == "alias"])
        attributes.drop_debug_information(index)
        index.attributes, index.renames = prepared.original_attributes, {}
        index.metadata = _NAMED_METADATA.sub("", index.metadata)  # the query's flags hold
        self._cutter = pieces.Cutter(index)

    def piece(self, number: int, wanted: Mapping[str, str], taken: Collection[str]) -> str:
        """`wanted` has the prototypes of the query's names for this library's symbols.

        `taken` has the names that mean something else in the query.
        """
        pasted: dict[Entity, None] = {}
        for name, declared in wanted.items():
            actual = self._prototypes.get(name)
            if actual and declared and signature.compatible(declared, actual):
                self._paste(self.visible[name], pasted)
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
                room -= sum(map(instructions, found))
                pasted.update(dict.fromkeys(found))
                candidates += [e for each in found for e in self._callees(each)]

    def _with_locals(self, root: Entity, pasted: Collection[Entity], room: int) -> list[Entity]:
        """The function, and all under it that have no address in the library. Empty if too much."""
        found = [root]
        if " noinline " in (own := self._index.attributes_of(root)) and " optnone " not in own:
            return []
        for function in found:
            room -= instructions(function)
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
        return [each for each in used if each.kind == "define" and each.is_defined]

    def _has_address(self, function: Entity) -> bool:
        return function.name in self._prototypes or function.name in self._stubs

    def _can_paste(self, function: Entity) -> bool:
        return (
            function.kind == "define"
            and "blockaddress(" not in function.body
            and " prefix " not in function.after
            and not (self._assembly and " asm " in function.body and self._names_in_assembly())
            and self._tables.keys().isdisjoint(function.references)
        )

    def _names_in_assembly(self) -> bool:
        return bool(self._index.assembly) or not self._assembly.isdisjoint(self._index.entities)


class _Namer:
    """Gives the library's entities their names and linkage in one query."""

    def __init__(
        self, library: Library, number: int, wanted: Collection[str], taken: Collection[str]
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
        def use(found: re.Match[str]) -> str:
            entity = self._library._index.entities[found[1]]
            self._used[token := self._token(entity, bool(found[2]))] = entity
            return f"@{token}{found[2]}"

        return _USE.sub(use, text)

    def definition(self, function: Entity) -> Entity:
        is_export = function.name in self._library._prototypes
        return function.copy(
            linkage="available_externally" if is_export else "internal",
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


_libraries: dict[bytes, Library] = {}  # the least recently used first


def keep(key: bytes, prepared: Any) -> None:
    _libraries[key] = Library(prepared)


def forget_old() -> None:
    while len(_libraries) > _MOST_KEPT:
        del _libraries[next(iter(_libraries))]


def check_libraries(keys: Iterable[bytes]) -> None:
    for key in keys:
        if key not in _libraries:
            raise LibraryMissing(key)


def pieces_for(unit: CompileUnit, index: Index) -> tuple[list[str], list[str]]:
    """The IR to link with a query, and those of the query's names that libraries define."""
    check_libraries(unit.inlined)
    entities = [each for each in index.entities.values() if not each.is_special]
    declared = {e.name: e for e in entities if not (e.is_defined or e.name in unit.shadowed)}
    taken = {*unit.not_builtin, *[each.name for each in entities if each.is_defined]}
    texts, supplied = [], list[str]()
    for number, key in enumerate(unit.inlined):
        library = _libraries[key] = _libraries.pop(key)
        names = [name for name in declared if name in library.visible]
        wanted = {name: types.prototype(index, declared.pop(name)) for name in names}
        texts.append(library.piece(number, wanted, {*taken, *supplied}))
        supplied += names
    return list(filter(None, texts)), supplied
