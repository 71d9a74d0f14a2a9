"""Extend a visible function's i1 result. Only its lowest bit is defined, and C reads the byte."""

from ..ir import instructions
from ..ir.entities import Entity
from .source import Source


def applies(source: Source) -> bool:
    return any(map(_returns_a_bare_bool, source.visible))


def run(source: Source) -> None:
    index, unchanged = source.index, set[str]()
    for function in index.functions():  # a musttail call needs its callee's result as it is
        for call in instructions.having(function.body, "musttail call "):
            unchanged |= {function.token, call.callee.removeprefix("@")}
    for function in filter(_returns_a_bare_bool, source.visible):
        if function.token not in unchanged:
            index.edit(function, middle="zeroext " + function.middle)


def _returns_a_bare_bool(entity: Entity) -> bool:
    return entity.kind == "define" and entity.middle in ("i1 ", "noundef i1 ")
