"""What a module's assembly, which LLVM cannot see into, may define or depend on."""

from typing import NamedTuple

from ..._protocol.patterns import pattern
from . import instructions, lexer
from .index import Index

_DATA = pattern(r"\.(?:data|bss|l?comm|(?:push)?section)\b")
_WORD = pattern(r"[\w.$]+")
_COMMENT_OR_MACRO = pattern(r"(?s:/\*.*?\*/|\.macro\b.*?\.endm\b)|(?:#|//).*")
_STATEMENT = pattern(r"[^;\s][^;\n]*")
# Unless it is a number, or is unique to the statement, another function's assembly may use it.
_DEFINITION = pattern(r"(?:^|[;\n])\s*(?:([\w.$]+)\s*[:=]|\.(?:set|equ|equiv|macro)\s+([\w.$]+))")
# These only describe a symbol or the file.
_DEFINES_NOTHING = pattern(
    r"\.(?:globa?l|extern|weak|hidden|protected|type|symver|ident|file|text|previous|popsection"
    r"|arch|arch_extension|att_syntax|(?:push)?section\s+\"?\.note\.GNU-stack)(?![\w:])"
)


class Assembly(NamedTuple):
    """What is known of the module's own assembly, and of that in its functions."""

    has_code: bool = False
    defines_symbols: bool = False  # for others to use, so only one object may have it
    defines_data: bool = False  # then a second build would not share all of the first's state
    words: frozenset[str] = frozenset()


_NONE = Assembly()


def read(index: Index) -> Assembly:
    inline = [
        lexer.decoded(each.assembly)
        for function in index.functions()
        for each in instructions.having(function.body, " asm ")
        if each.assembly is not None
    ]
    if not (inline or index.assembly):
        return _NONE
    top = "\n".join([lexer.decoded(line.split('"')[1]) for line in index.assembly])
    statements = _STATEMENT.findall(_COMMENT_OR_MACRO.sub("", top))
    defines = not all(map(_DEFINES_NOTHING.match, statements)) or _shares_a_name(index, inline)
    words = _WORD.findall("\n".join([top, *inline]))
    may_run = [top] * (defines or ".macro" in top) + inline
    return Assembly(
        bool(inline) or defines,
        defines,
        any(map(_DATA.search, may_run)),
        frozenset(each.lstrip("$").removeprefix(".L") for each in words),
    )


def _shares_a_name(index: Index, inline: list[str]) -> bool:
    """Whether one statement defines what another uses, or what the module declares."""
    defined, used = set[str](), set(index.entities)
    for text in set(inline):
        own = {label or name for label, name in _DEFINITION.findall(text)}
        defined |= {each for each in own if not each.isdecimal()}
        used |= {each.lstrip("$") for each in _WORD.findall(text)} - own
    return not defined.isdisjoint(used)
