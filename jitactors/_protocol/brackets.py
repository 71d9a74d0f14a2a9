"""Split the lists in IR and in signatures, which nest."""

from collections.abc import Iterator

from .patterns import pattern

_BRACKET = pattern(r"[][(){}<>]")
_PUNCTUATION = pattern(r"[][(){}<>, ]")


def split(text: str, separator: str) -> Iterator[str]:
    """Split outside brackets, up to the first bracket that was not opened."""
    if not _BRACKET.search(text):
        *first, last = map(str.strip, text.split(separator))
        return iter([*first, last] if last else first)
    return _split_nested(text, separator)


def _split_nested(text: str, separator: str) -> Iterator[str]:
    depth = start = 0
    end = len(text)
    for found in _PUNCTUATION.finditer(text):
        mark = found[0]
        if mark == separator and depth == 0:
            yield text[start : found.start()].strip()
            start = found.end()
        elif mark in "([{<":
            depth += 1
        elif mark in ")]}>" and (depth := depth - 1) < 0:
            end = found.start()
            break
    if rest := text[start:end].strip():
        yield rest


def closing(text: str) -> int:
    """The position of the parenthesis that closes the first one, or -1."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if character == ")" and depth == 0:
            return position
    return -1
