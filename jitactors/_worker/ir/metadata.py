"""A module's metadata: its flags, its named nodes and its debug information."""

import re

from ..._protocol.patterns import pattern
from . import lexer
from .index import Index

DEBUG_FLAG = "Debug Info Version"
FLAGS = "!llvm.module.flags"

_NAMED = pattern(r"^(![^\d\s]\S*) = .*", re.MULTILINE)
_NUMBER = pattern(r"!\d+")
_FLAG = pattern(r'!\{i32 \d+, !"([^"]*)"')
_DEBUG_ATTACHMENT = pattern(r",? !(?:dbg|DIAssignID|heapallocsite) !\d+|\n    #dbg_.*")
_DEBUG_NODE = pattern(r"^(!\d+ = )(?:distinct )?!DI.*|^!llvm\.dbg\.cu .*", re.MULTILINE)
_FIRST_SPARE_NODE = 2_000_000_000


def names(index: Index) -> list[str]:
    """The name of each named node, with its sigil."""
    return _NAMED.findall(index.metadata)


def without_named(text: str) -> str:
    return _NAMED.sub("", text)


def remove_named(index: Index, name: str) -> None:
    index.set_metadata(_NAMED.sub(lambda found: found[0] * (found[1] != name), index.metadata))


def _node(index: Index, number: str) -> str:
    start = index.metadata.index(f"\n{number} = ") + len(number) + 4
    return index.metadata[start : index.metadata.index("\n", start)].removeprefix("distinct ")


def _flag_nodes(index: Index) -> dict[str, str]:
    start = index.metadata.find(FLAGS + " = ")
    listed = index.metadata[start : index.metadata.index("\n", start)] if start >= 0 else ""
    return {number: _node(index, number) for number in _NUMBER.findall(listed)}


def _flag_name(node: str) -> str:
    return lexer.decoded(_FLAG.findall(node)[0])


def flags(index: Index) -> dict[str, str]:
    """The text of each module flag, by its name."""
    return {_flag_name(each): each for each in _flag_nodes(index).values()}


def is_self_contained(node: str) -> bool:
    return "@" not in node and not _NUMBER.search(node)


def set_flag(index: Index, behaviour: int, name: str, value: str) -> None:
    nodes = _flag_nodes(index)
    number = f"!{max([_FIRST_SPARE_NODE, *[int(each[1:]) for each in nodes]]) + 1}"
    kept = [each for each, node in nodes.items() if _flag_name(node) != name]
    remove_named(index, FLAGS)
    index.set_metadata(
        f"{FLAGS} = !{{{', '.join([*kept, number])}}}\n{index.metadata}\n"
        f"{number} = {_flag(behaviour, name, value)}\n"
    )


def flag(behaviour: int, name: str, value: str) -> str:
    """Return IR that adds a flag to a module's own. Put first, it overrides a namesake."""
    number = f"!{_FIRST_SPARE_NODE}"
    return f"{FLAGS} = !{{{number}}}\n{number} = {_flag(behaviour, name, value)}"


def _flag(behaviour: int, name: str, value: str) -> str:
    return f"!{{i32 {behaviour}, !{lexer.quoted(name)}, {value}}}"


def has_debug_information(index: Index) -> bool:
    return " !DICompileUnit(" in index.metadata


def drop_debug_information(index: Index) -> None:
    if not has_debug_information(index):
        return
    for entity in index:
        index.adopt({entity: entity.mapped(lambda text: _DEBUG_ATTACHMENT.sub("", text))})
    # A loop's metadata names its locations, so those must stay as nodes of some kind.
    index.set_metadata(
        _DEBUG_NODE.sub(lambda e: e[1] + '!{!"jitactors"}' if e[1] else "", index.metadata)
    )
