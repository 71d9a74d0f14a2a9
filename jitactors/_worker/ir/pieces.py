"""A part of a module: some entities, and the types, attributes and metadata they use."""

import re
from collections.abc import Iterable

from ..._protocol.patterns import pattern
from . import lexer, types
from .index import Entity, Index

# Each starts with a literal, which makes a search many times quicker.
_MENTIONS = [pattern(each) for each in (r"!\d+", r"#\d+", r'%(?:"[^"]*"|[-a-zA-Z_$.][-\w$.]*)')]
_NAMED_METADATA = "!llvm.module.flags", "!llvm.dbg.cu"


class Cutter:
    """Indexes the rest of a module once, so that a piece costs only its own size."""

    def __init__(self, index: Index) -> None:
        self._renames, self._entities = index.renames, index.entities
        self._types = {name: f"{name} = type {each}" for name, each in index.types.items()}
        self._others = {line.split(" ", 2)[1]: line for line in index.attributes}
        self._others.update((line.partition(" ")[0], line) for line in index.metadata.split("\n"))
        self._all = [*self._types, *self._others]
        self._size = sum(map(len, [*self._types.values(), *self._others.values()]))
        # A type's number cannot be told from a value's.
        self._always = [*_NAMED_METADATA, *[name for name in self._types if name[1].isdecimal()]]

    def text(self, entities: Iterable[Entity]) -> str:
        ordered = sorted(entities, key=lambda each: each.is_function)
        text = "\n".join([each.text() for each in ordered])
        # To parse all of a small table is quicker than to search the piece for what it uses.
        names = self._all if self._size < len(text) // 8 else self._used_by(text)
        before = [self._types[name] for name in names if name in self._types]
        after = [self._others[name] for name in names if name in self._others]
        absent = self._declarations_for(after, ordered)
        return lexer.renamed("\n".join(["\n", *before, text, *absent, *after, ""]), self._renames)

    def _declarations_for(self, metadata: list[str], present: list[Entity]) -> list[str]:
        """Metadata may name globals that the piece has no other use for."""
        named = {token for line in metadata if "@" in line for token in lexer.GLOBAL.findall(line)}
        return [
            f"declare void @{token}()"
            if self._entities[token].is_function
            else f"@{token} = external global i8"
            for token in sorted(named.difference(each.token for each in present))
        ]

    def _used_by(self, text: str) -> list[str]:
        wanted = {*self._always, *_mentions(text)}
        unvisited = list(wanted)
        while unvisited:
            name = unvisited.pop()
            for mention in _mentions(self._types.get(name) or self._others.get(name, "")):
                if mention not in wanted:
                    wanted.add(mention)
                    unvisited.append(mention)
        return sorted(wanted, key=lambda name: (name[0] == "!", len(name), name))


def _mentions(text: str) -> list[str]:
    return [each for regex in _MENTIONS for each in regex.findall(text)]


def declaration(entity: Entity) -> Entity:
    """For a function, an IFUNC or a variable that another piece defines."""
    if entity.kind == "define":
        parameters, group, rest = types.function_parts(entity.after)
        after = parameters + group + (" nobuiltin" if " nobuiltin" in rest else "")
        return entity.copy(kind="declare", linkage="", after=after, body="")
    if entity.kind == "ifunc":
        result, _, parameters = next(lexer.split(entity.after, ",")).rpartition(" (")
        return entity.copy(kind="declare", linkage="", middle=result + " ", after="(" + parameters)
    after = types.variable_type(entity)
    if alignment := types.alignment(entity):
        after += f", align {alignment}"
    return entity.copy(linkage="external", after=after)


def bypass_aliases(index: Index, aliases: Iterable[Entity]) -> None:
    """Use their targets instead. LLVM would take two declarations for two different objects."""
    targets = {
        each.token: list(lexer.split(each.after, ","))[1].removeprefix("ptr ") for each in aliases
    }
    if not targets:
        return

    def target(found: re.Match[str]) -> str:
        return lexer.GLOBAL.sub(target, targets[found[1]]) if found[1] in targets else found[0]

    for user in index.entities.values():
        if user.kind != "alias" and not targets.keys().isdisjoint(user.references):
            user.set_text(lexer.GLOBAL.sub(target, user.after), lexer.GLOBAL.sub(target, user.body))
