"""The libraries that queries inline from. Each is read once, and a few are kept.

An export is pasted as `available_externally`, with private copies of the local functions under it.
Variables are only declared, so they stay the library's.
"""

import functools
from collections.abc import Collection, Container, Iterable, Mapping

from ..._link import symbols
from ..._protocol import library_names, signature
from ..._protocol.glue_keys import RUNTIME
from ..._protocol.image import STACK_MAPS
from ..ir import lexer, metadata, pieces, types
from ..ir.entities import Entity
from .source import Source

# In instructions before optimising, with all that must come too. LLVM would inline no more.
_MOST_TO_PASTE = 2000
_MOST_TEXT_OF_A_CONSTANT = 1 << 12
_MOST_KEPT = 8
_PERSONALITIES = ("__gxx_personality_v0", "__gcc_personality_v0", "rust_eh_personality")


class LibraryMissing(Exception):
    """This worker does not have the library whose key is the argument."""


class IndexedLibrary:
    """A library's model, in which each symbol has the name that every build of it gives."""

    def __init__(self, source: Source) -> None:
        source.close()
        self._not_builtin = source.unit.not_builtin
        self._stubs = {name: stub for name, (stub, _) in source.plan.stubbed.items()}
        self._assembly = source.assembly
        self._tables = source.tables
        self._index = index = source.index
        self._prototypes = dict(source.interface.exports)
        visible = {*self._prototypes, *source.interface.variables}
        self.visible = {each.name: each for each in index if each.name in visible}
        pieces.bypass_aliases(index, index)
        metadata.drop_debug_information(index)
        self._assembly_names_symbols = (
            bool(index.assembly)
            or source.assembly.defines_symbols
            or not source.assembly.words.isdisjoint(index.entities)
        )
        index.assembly, index.renames = [], {}
        index.set_metadata(metadata.without_named(index.metadata))  # the query's flags hold
        self._cutter = pieces.Cutter(index)

    def piece(self, number: int, wanted: Mapping[str, str], taken: Collection[str]) -> str:
        """Return the IR to paste into a query, whose library of this number it is.

        `wanted` has the prototypes of the query's names for its symbols. `taken` has the names that
        mean something else in the query.
        """
        pasted: dict[Entity, None] = {}
        for name, declared in wanted.items():
            actual = self._prototypes.get(own := library_names.own_name(number, name))
            if actual and declared and signature.compatible(declared, actual):
                self._paste(self.visible[own], pasted)
        return self._cutter.text(self._renamed(pasted, number, wanted, taken)) if pasted else ""

    def _paste(self, root: Entity, pasted: dict[Entity, None]) -> None:
        """Add a function and the exports that it calls, nearest first, while there is room."""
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
        bodies = self._index.callees(function)
        # What is `available_externally` and always inlined may have no definition anywhere.
        return [e for e in bodies if e.is_defined or "alwaysinline" in self._index.attributes(e)]

    def _has_address(self, function: Entity) -> bool:
        return function.name in self._prototypes or function.name in self._stubs

    def _can_paste(self, function: Entity) -> bool:
        assembly, used = self._assembly, map(lexer.name_of, function.references)
        return (
            function.kind == "define"
            and "blockaddress(" not in function.body
            and not (function.has_data_in_front or function.implied)
            and not function.has('gc "shadow-stack"')  # its frames belong on the library's chain
            and not (self._assembly_names_symbols and " asm " in function.body)
            and (not assembly.defines_symbols or assembly.words.isdisjoint(used))
            and self._tables.keys().isdisjoint(function.references)
            and STACK_MAPS not in self._index.entities  # the library's map must have every record
        )

    def _renamed(
        self, pasted: Collection[Entity], number: int, wanted: Container[str], taken: Container[str]
    ) -> list[Entity]:
        """Return these functions and stand-ins for all that they use, as one query names them."""
        used: dict[str, Entity] = {}  # by new token

        def token_of(entity: Entity, is_called: bool = True) -> str:
            name = entity.name
            if name in self._stubs and not is_called:
                name = library_names.qualified(number, self._stubs[name], is_stub=True)
            elif not (name in wanted or self._keeps_name(entity, taken)):
                name = library_names.qualified(number, name)
            return lexer.token_for(name)

        def use(old: str, is_called: bool) -> str:
            used[token := token_of(self._index.entities[old], is_called)] = self._index.entities[
                old
            ]
            return "@" + token

        copies, rename = {}, functools.partial(lexer.with_globals, replace=use)
        for function in pasted:
            is_elsewhere = function.name in self._prototypes or not function.is_defined
            linkage = "available_externally" if is_elsewhere else "internal"
            copies[token_of(function)] = function.mapped(rename, linkage=linkage)
        copies |= {token: _stand_in(each) for token, each in used.items() if token not in copies}
        return [each.copy(token=token, scope="") for token, each in copies.items()]

    def _keeps_name(self, entity: Entity, taken: Container[str]) -> bool:
        """Whether it is an outside function that LLVM must recognise, to fold it or to unwind."""
        name = entity.name
        if entity.is_special or name.startswith(RUNTIME):
            return True
        is_free = name not in taken and name not in self._not_builtin
        is_known = name in _PERSONALITIES or symbols.is_mathematical(name)
        return entity.kind == "declare" and is_free and is_known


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


def paste_functions(source: Source) -> None:
    """Paste into a query the few functions that it needs from each library, for LLVM to inline."""
    index, unit = source.index, source.unit
    if not unit.inlined:
        return
    entities = [each for each in index if not each.is_special]
    declared = {e.name: e for e in entities if not (e.is_defined or e.name in unit.shadowed)}
    taken = {*unit.not_builtin, *[each.name for each in entities if each.is_defined]}
    texts = []
    for number, library in enumerate(find(unit.inlined)):
        names = [e for e in declared if library_names.own_name(number, e) in library.visible]
        wanted = {name: types.prototype(index, declared.pop(name)) for name in names}
        texts.append(library.piece(number, wanted, {*taken, *source.supplied}))
        source.supplied += names
    if any(texts):
        source.link_in(list(filter(None, texts)))
