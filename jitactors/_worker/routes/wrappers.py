"""Find the functions so trivial that they are best inlined before anything is optimised.

C++ and Rust have thousands. LLVM would run all its passes on each, only to inline it afterwards.
"""

import functools

from ..._protocol.data_layout import DataLayout
from ..ir import instructions
from ..ir.call_graph import CallGraph
from ..ir.entities import Entity
from ..ir.index import Index
from . import tuning

# LLVM inlines only between functions that agree on these, unless it is told `alwaysinline`.
_MUST_AGREE = (
    *('"target-', '"denormal-', '"no-builtin', '"aarch64_', '"sign-', '"branch-', '"ptrauth'),
    *("strictfp", "null_pointer_is_valid", "sanitize_", "safestack", "shadowcallstack"),
    *("alignstack", "presplitcoroutine", "naked"),
)


def find(index: Index, graph: CallGraph, inlinable: set[Entity]) -> set[Entity]:
    """Return the wrappers. No root is one, since a pointer could take it to an unknown caller."""

    @functools.cache
    def must_agree(group: int | None) -> list[str]:
        listed = () if group is None else index.groups[group].values()
        return [each for each in listed if each.startswith(_MUST_AGREE)]

    sizes: dict[Entity, float] = {}
    for function in graph.callees_first:
        if function not in inlinable or function in graph.roots:
            continue
        size = graph.optimised_size(function) + sum(
            sizes[callee] * function.body.count(f"@{callee.token}(")
            for callee in graph.callees(function)
            if callee in sizes
        )
        if (
            size <= tuning.LARGEST_WRAPPER
            and _has_a_small_frame(function, index.layout)
            and all(
                must_agree(e.group) == must_agree(function.group) for e in graph.callers[function]
            )
        ):
            sizes[function] = size
    return set(sizes)


def _has_a_small_frame(function: Entity, layout: DataLayout) -> bool:
    total = 0
    for alloca in instructions.having(function.body, " = alloca "):
        kind, *count = alloca.operands
        if count:
            return False
        total += layout.of(kind)[0]
    return total <= tuning.MOST_BYTES_OF_A_WRAPPERS_FRAME
