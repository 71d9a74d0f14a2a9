"""Rename each local symbol that could meet a real one, or a section: builds share it by name."""

from ..._link import symbols
from ..._protocol import library_names
from ..._protocol.image import DIRECT
from ..ir import lexer
from ..ir.index import OUR_PREFIX
from .source import Source, is_visible

_RESERVED = (".", "__", "_GLOBAL_OFFSET_TABLE_", "\1", OUR_PREFIX)


def rename_locals(source: Source) -> None:
    """Give each such symbol a name of ours, with its place in the module."""
    index, numbers = source.index, [0, 0]
    if all(map(is_visible, index)):
        return
    sections = index.sections()
    implied = {token for each in index for token in each.implied}
    if index.names_like_ours:
        source.rule_out(DIRECT)
    for entity in index:
        is_function, number = entity.is_function, numbers[entity.is_function]
        numbers[is_function] += 1
        if not (entity.is_local or entity.token.isdecimal()):
            continue
        old = "" if entity.token.isdecimal() else lexer.name_of(entity.token)
        is_pinned = entity.name in source.assembly.words or entity.token in implied
        if entity.linkage == "internal" and is_pinned:
            source.rule_out(DIRECT)
        elif (is_usual := needs_one(old, entity.linkage, is_function)) or old in sections:
            index.rename(entity, index.fresh_name(stem(old, is_function, number)))
            if not is_usual:  # the direct route knows of no sections
                source.rule_out(DIRECT)


def needs_one(name: str, linkage: str, is_function: bool) -> bool:
    """Whether it needs a name of ours. An internal function keeps its own if it can, for perf."""
    if linkage != "internal":
        return not name or linkage == "private"
    return not (name and is_function) or name.startswith(_RESERVED) or symbols.is_in_c_library(name)


def stem(name: str, is_function: bool, number: int) -> str:
    """The new name, less our prefix. `number` is its place among the functions, or the rest."""
    return f"{'f' if is_function else 'v'}{number}.{name.removeprefix(chr(1))}"


def original_name(name: str) -> str:
    """Return a name, or a sentence with names in it, as the source spelt them."""
    first, *rest = name.split(OUR_PREFIX)
    return (first + "".join(map(_without_stem, rest)) or name) if rest else name


def _without_stem(text: str) -> str:
    head, _, rest = text.partition(".")
    if head[1:].isdecimal() and head[0] in "cfvp":
        return rest
    is_from_a_library = (OUR_PREFIX + head).rstrip("0123456789") == library_names.PREFIX
    return rest[1:] if is_from_a_library else OUR_PREFIX + text
