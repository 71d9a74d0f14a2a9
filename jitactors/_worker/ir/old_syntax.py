"""LLVM upgrades old bitcode, but not old text. This does what the text of older clangs needs."""

from ..._protocol.patterns import pattern
from . import lexer
from .constants import RETIRED, ConstantHoister

_OLD_INRANGE = pattern(r"(?<=, )inrange(?= i\d)")  # only a hint


def upgraded(text: str) -> str | None:
    """None if there is nothing to upgrade. Every line keeps its number."""
    text = lexer.escaped(lexer.without_comments(text))
    text, hints = _OLD_INRANGE.subn("       ", text)
    if not RETIRED.search(text):
        return text if hints else None
    first, *functions = ("\n" + text).split("\ndefine ")
    return "\ndefine ".join([first, *map(_without_retired_expressions, functions)])[1:]


def _without_retired_expressions(function: str) -> str:
    start, end = function.find("\n"), function.find("\n}")
    if not 0 <= start < end:
        return function
    hoister = ConstantHoister(function)
    lines = [
        hoister.hoist(line, RETIRED.search) if RETIRED.search(line) else line
        for line in function[start:end].split("\n")
    ]
    on_one_line = "".join(f" {each} " for each in hoister.instructions)
    return function[:start] + lexer.at_entry("\n".join(lines), on_one_line) + function[end:]
