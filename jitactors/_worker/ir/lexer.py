"""Strings, comments, names and brackets."""

import re
from collections.abc import Callable, Iterator, Mapping

from ..._protocol.brackets import split as split
from ..._protocol.patterns import pattern

NAME = r'(?:[-a-zA-Z0-9_$.]++|"[^"]*+")'
GLOBAL = pattern(f"@({NAME})")
LOCAL = pattern(f"%{NAME}")
VALUE = pattern(f"[@%]{NAME}")
USE = pattern(rf"@({NAME})(\(?)")  # of a global, and the bracket if it is called
GROUP = pattern(r" #(\d+)")  # of attributes

_ADDRESS = pattern(rf"(?<!blockaddress\()@({NAME})(?!\()")
_BLOCK_ADDRESS = pattern(rf"blockaddress\(@({NAME}), (%{NAME})\)")
_CONVENTION = pattern(r"(?:^| )(\w*cc|cc ?\d+|\w+_(?:kernel|func|pcs\w*))(?= |$)")
# Either may be left open, and then runs to the end.
_STRING_OR_COMMENT = pattern(r'"[^"]*"?|;[^\n\r]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_GAP = r"(?:\s|;[^\n\r]*|/\*.*?\*/)*+"
_PREAMBLE_ITEM = pattern(
    rf'(?P<gap>{_GAP})(?:(?:source_filename|target{_GAP}(triple|datalayout)){_GAP}={_GAP}"([^"]*)")?',
    re.DOTALL | re.ASCII,
)
_ESCAPES = {ord(each): f"\\{ord(each):02X}" for each in " \t\r\n@%#!;,=:()[]{}<>*/"}
_BYTE_ESCAPES = _ESCAPES | {e: f"\\{e:02X}" for e in (*range(32), 34, 92, *range(127, 256))}
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|\\)")
_PLAIN_NAME = pattern(r"[-a-zA-Z_$.][-a-zA-Z0-9_$.]*")
_ENTRY_LABEL = pattern(rf"\n{NAME}:.*")
_NOT_A_NEWLINE = pattern(r"[^\n]")
# What comes before each kind of string that is not an attribute's key.
_BEFORE_A_VALUE = pattern(
    r"(?:[@%!$]|[=,:(\[]\s*|(?<![\w$.@%-])(?:c|asm|sideeffect|alignstack|inteldialect|unwind"
    r"|section|partition|gc|code_model)\s*)\Z"
)
_ESCAPED_QUOTE = pattern(r"\\(?:5[cC])?22")


# Text as people write it


def blank(text: str) -> str:
    """Return spaces in its place, so that every position stays the same."""
    return _NOT_A_NEWLINE.sub(" ", text)


def without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(
        lambda found: found[0] if found[0][0] == '"' or _is_open(found[0]) else blank(found[0]),
        text,
    )


def _is_open(comment: str) -> bool:
    return comment.startswith("/*") and not comment[2:].endswith("*/")


def preamble(text: str) -> tuple[list[tuple[str, str, int, int]], int]:
    """The triples and layouts, which LLVM takes only before everything else, and where they end.

    Each is (which, value, start, end).
    """
    targets, position = [], 0
    while (found := _PREAMBLE_ITEM.match(text, position)) and found[3] is not None:
        if found[2]:
            targets.append((found[2], decoded(found[3]), found.end("gap"), found.end()))
        position = found.end()
    return targets, found.end() if found else position


def without_quotes_in_keys(text: str) -> str:
    """Spell each quote in an attribute's key otherwise, since LLVM would print it unescaped."""
    if not any(_keys_with_quotes(text)):
        return text
    pieces, position = [], 0
    for start, end in _keys_with_quotes(without_comments(text)):
        pieces += [text[position:start], text[start:end].replace("\\", "_")]
        position = end
    return "".join(pieces) + text[position:]


def _keys_with_quotes(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while found := _ESCAPED_QUOTE.search(text, end):
        start = text.rfind('"', end, found.start())
        before = text[max(end - 1, 0) : max(start, 0)].rstrip()[-16:]
        end = text.find('"', found.end()) % (len(text) + 1)
        is_label = text[end + 1 : end + 2] == ":"
        if start >= 0 and not (is_label or _BEFORE_A_VALUE.search(before)):
            yield start, end


# Escaped text


class _Escaper(dict[str, str]):
    """Escapes each string once, since C++ names repeat many thousands of times."""

    def __missing__(self, string: str) -> str:
        self[string] = string.translate(_ESCAPES)
        return self[string]


def escaped(text: str) -> str:
    """The same IR, as escaped text. No comment in it may have an odd number of quotes."""
    if '"' not in text:
        return text
    parts = text.split('"')
    parts[1::2] = map(_Escaper().__getitem__, parts[1::2])
    return '"'.join(parts)


def decoded(string: str) -> str:
    """What stands between a pair of quotes, as its value."""
    if "\\" not in string:
        return string
    raw = _ESCAPE.sub(
        lambda found: b"\\" if found[1] == b"\\" else bytes.fromhex(found[1].decode()),
        string.encode(errors="surrogateescape"),
    )
    return raw.decode("utf-8", "surrogateescape")


def string_body(value: str) -> str:
    """The reverse of `decoded`."""
    return value.encode(errors="surrogateescape").decode("latin-1").translate(_BYTE_ESCAPES)


def quoted(value: str) -> str:
    return f'"{string_body(value)}"'


def name_of(token: str) -> str:
    return decoded(token[1:-1]) if token[0] == '"' else token


def token_for(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else quoted(name)


def renamed(text: str, tokens: Mapping[str, str]) -> str:
    """Give each global that is among `tokens` its new one."""
    if not tokens:
        return text
    parts = GLOBAL.split(text)
    parts[1::2] = ["@" + tokens.get(each, each) for each in parts[1::2]]
    return "".join(parts)


def with_globals(text: str, replace: Callable[[str, bool], str]) -> str:
    """Put `replace(token, is_called)` for each use of a global, sigil included."""
    return USE.sub(lambda found: replace(found[1], bool(found[2])) + found[2], text)


def with_addresses(text: str, tokens: Mapping[str, str]) -> str:
    """Like `renamed`, but not where a function is called, or one of its blocks is named."""
    return _ADDRESS.sub(lambda found: "@" + tokens.get(found[1], found[1]), text)


def with_locals(text: str, names: Mapping[str, str]) -> str:
    """Give each local that is among `names` its new one. These have their sigils."""
    return LOCAL.sub(lambda found: names.get(found[0], found[0]), text)


def block_addresses(text: str) -> list[tuple[str, str]]:
    """The function's token and the block's label, for each."""
    return _BLOCK_ADDRESS.findall(text) if "blockaddress(" in text else []


def with_block_addresses(text: str, function: str, replace: Callable[[str], str]) -> str:
    """Put `replace(label)` for each address of a block of that function."""
    return _BLOCK_ADDRESS.sub(lambda e: replace(e[2]) if e[1] == function else e[0], text)


def convention(text: str) -> str:
    """The calling convention among these words, or an empty string for C's."""
    found = _CONVENTION.search(text)
    return found[1] if found else ""


def fresh_prefix(*texts: str) -> str:
    """Return a prefix, with its sigil, that starts no local name in these texts."""
    prefix = "j."
    while any(prefix in each for each in texts):
        prefix = f"j{int(prefix[1:-1] or 0) * 7 + 1}."
    return "%" + prefix


def at_entry(body: str, instructions: str) -> str:
    """A function's body with these in front of its own."""
    label = _ENTRY_LABEL.match(body)
    end = label.end() if label else 0
    return body[:end] + instructions + body[end:]


def words(text: str) -> Iterator[str]:
    """Split at spaces, but keep a pointer's type in one piece."""
    if " addrspace(" not in text:
        return split(text, " ")
    pieces = split(text.replace(" addrspace(", "\0addrspace("), " ")
    return (each.replace("\0", " ") for each in pieces)
