"""Keep the functions that only attributes name. LLVM would drop them before it adds the calls."""

from ..ir import pieces
from .source import Source


def applies(source: Source) -> bool:
    return bool(source.unit.opt) and any(each.implied for each in source.index.functions())


def run(source: Source) -> None:
    pieces.keep_implied_functions(source.index)
