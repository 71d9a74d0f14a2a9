"""Probe the stack before a call with large `byval` arguments.

Below a dynamic alloca, which inlining can bring into any function, LLVM makes room for a call's
arguments without probing it.
"""

from ..ir import instructions, types
from ..ir.instructions import Instruction
from .source import Source
from .stack_probes import LARGE_FRAME, touch


def applies(source: Source) -> bool:
    return any("byval(" in each.body for each in source.index.functions())


def run(source: Source) -> None:
    index, layout = source.index, types.layout(source.index)

    def probe_first(call: Instruction) -> str:
        size = sum(layout.of(each)[0] for each in types.copied_types(call.text))
        if size < LARGE_FRAME or call.is_musttail:
            return call.text
        name = index.fresh_name(f"probe.{len(index.entities)}")
        probe = index.add(f"define internal void @{name}() {{{touch(size)}\n  ret void")
        index.add_attributes(probe, "noinline nounwind")
        return f"call void @{name}(){call.debug_location}\n  {call.text}"

    for function in index.functions():
        if (body := instructions.rewritten(function.body, "byval(", probe_first)) != function.body:
            index.edit(function, body=body)
