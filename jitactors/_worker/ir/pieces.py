"""A part of a module: some entities, with all else that they depend on."""

import functools
from collections.abc import Iterable, Mapping

from ..._protocol.graphs import reached
from ..._protocol.patterns import pattern
from . import lexer, metadata, types
from .entities import Entity, head_parts
from .index import Index

# Each starts with a literal, which makes a search many times quicker.
_MENTIONS = [pattern(each) for each in (r"!\d+", r"#\d+", r'%(?:"[^"]*"|[-a-zA-Z_$.][-\w$.]*)')]
_NAMED_METADATA = metadata.FLAGS, "!llvm.dbg.cu"
_NUMBERED = pattern(r"([#!])(\d+)")  # an attribute group or a metadata node
_LIFETIME_MARKER = pattern(r"\n  call void @llvm\.lifetime\..*")
_ALIASING_TAG = pattern(r", !tbaa !\d+")

_KEPT = "llvm.compiler.used"


class Cutter:
    """Indexes the rest of a module once, so that a piece costs only its own size."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._types = {name: f"{name} = type {each}" for name, each in index.types.items()}
        self._nodes = {line.partition(" ")[0]: line for line in index.metadata.split("\n")}
        self._size = sum(map(len, self._types.values())) + len(index.metadata)
        # A type's number cannot be told from a value's.
        self._always = [*_NAMED_METADATA, *[name for name in self._types if name[1].isdecimal()]]

    def text(self, entities: Iterable[Entity], extra: str = "") -> str:
        """Write these entities as a module. `extra` is more IR, which may use what they use."""
        index, ordered = self._index, sorted(entities, key=lambda each: each.is_function)
        text = "\n".join([*[each.text() for each in ordered], extra, _kept_for_llvm(ordered)])
        others = index.group_lines() | self._nodes
        # To parse all of a small table is quicker than to search the piece for what it uses.
        is_small = self._size < len(text) // 8
        names = [*self._types, *others] if is_small else self._used_by(text, others)
        before = [*index.assembly, *[self._types[name] for name in names if name in self._types]]
        after = [others[name] for name in names if name in others]
        absent = self._declarations_for(after, ordered)
        return lexer.renamed("\n".join(["\n", *before, text, *absent, *after, ""]), index.renames)

    def _declarations_for(self, nodes: list[str], present: list[Entity]) -> list[str]:
        """Declare the globals that metadata names, and that the piece has no other use for."""
        named = {token for line in nodes if "@" in line for token in lexer.GLOBAL.findall(line)}
        return [
            f"declare void @{token}()"
            if self._index.entities[token].is_function
            else f"@{token} = external global i8"
            for token in sorted(named.difference(each.token for each in present))
        ]

    def _used_by(self, text: str, others: Mapping[str, str]) -> list[str]:
        wanted = reached(
            {*self._always, *_mentions(text)},
            lambda name: _mentions(self._types.get(name) or others.get(name, "")),
        )
        return sorted(wanted, key=lambda name: (name[0] == "!", len(name), name))


def _mentions(text: str) -> list[str]:
    return [each for regex in _MENTIONS for each in regex.findall(text)]


def _kept_for_llvm(entities: list[Entity], kept: Iterable[str] = ()) -> str:
    """Return IR that keeps the functions that only attributes name, which LLVM would drop."""
    tokens = dict.fromkeys([*kept, *[token for each in entities for token in each.implied]])
    if not tokens:
        return ""
    array = f"[{len(tokens)} x ptr] [{', '.join([f'ptr @{each}' for each in tokens])}]"
    return f'@{_KEPT} = appending global {array}, section "llvm.metadata"'


def keep_implied_functions(index: Index) -> None:
    """Keep those functions in a module that is built whole, as each piece does."""
    kept = index.entities[_KEPT].references if _KEPT in index.entities else ()
    index.add(_kept_for_llvm(index.functions(), kept))


def declaration(entity: Entity) -> Entity:
    """Declare a function, an IFUNC or a variable that another piece defines."""
    if entity.kind == "ifunc":
        return types.as_function(entity)
    if entity.kind == "define":
        parameters, group, _ = head_parts(entity.after)
        declared = entity.copy(kind="declare", linkage="", after=parameters + group, body="")
        declared.implied = ()
        return declared
    alignment = f", align {entity.alignment}" if entity.alignment else ""
    return entity.copy(linkage="external", after=entity.value_type + alignment)


def bypass_aliases(index: Index, among: Iterable[Entity]) -> None:
    """Use the targets of these aliases instead. LLVM takes two declarations for two objects."""
    if not (targets := {each.token: each.target for each in among if each.kind == "alias"}):
        return

    def target(token: str, is_called: bool) -> str:
        return bypassed(targets[token]) if token in targets else "@" + token

    bypassed = functools.partial(lexer.with_globals, replace=target)
    users = [e for e in index if e.kind != "alias" and not targets.keys().isdisjoint(e.references)]
    index.adopt({each: each.mapped(bypassed) for each in users})


def renumbered(text: str, first: int) -> str:
    """Number its attribute groups and metadata nodes from `first`."""
    return _NUMBERED.sub(lambda found: f"{found[1]}{first + int(found[2])}", text)


def without_hints(text: str) -> str:
    """Drop lifetime markers and aliasing tags. They are slow to parse, and O0 ignores them."""
    return _ALIASING_TAG.sub("", _LIFETIME_MARKER.sub("", text))
