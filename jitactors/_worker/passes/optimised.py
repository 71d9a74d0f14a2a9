"""Spare LLVM's passes a source that the language has written as it should be emitted."""

from ..._protocol.kernels import OPTIMISED
from .source import Source

_KEY = f'"{OPTIMISED}"'


def applies(source: Source) -> bool:
    index = source.index
    return index.has_attribute(_KEY) and all(_KEY in index.attributes(e) for e in index.functions())


def run(source: Source) -> None:
    source.needs_passes = False
