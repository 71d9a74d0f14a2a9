"""In a namespace, never inline an `available_externally` body: a member may redefine it."""

from collections.abc import Iterator

from ..._protocol import library_names
from ..ir.entities import Entity
from .source import Source


def applies(source: Source) -> bool:
    return source.unit.is_interposable and any(_inlinable(source))


def run(source: Source) -> None:
    for function in _inlinable(source):
        source.index.add_attributes(function, "noinline")


def _inlinable(source: Source) -> Iterator[Entity]:
    """Not those of `inline_from`, which are bound for good, nor what every level inlines."""
    for function in source.index.functions():
        if not (
            function.is_defined
            or function.name in source.supplied
            or function.name.startswith(library_names.PREFIX)
            or "alwaysinline" in source.index.attributes(function)
        ):
            yield function
