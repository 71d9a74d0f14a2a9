"""Find the functions so trivial that they are best inlined before anything is optimised.

C++ and Rust have thousands. LLVM would run all its passes on each, only to inline it afterwards.
"""

import functools

from ..._protocol.data_layout import DataLayout
from ..._protocol.patterns import pattern
from ..ir import lexer
from ..ir.call_graph import CallGraph, optimised_size
from ..ir.index import Entity, Index

_MOST_INSTRUCTIONS = 30  # with all that is inlined into it; below LLVM's own threshold
_MOST_BYTES_OF_STACK = 256

_ALLOCA = pattern(r" = alloca (.*)")
# LLVM inlines only between functions that agree on these, unless it is told `alwaysinline`.
_MUST_AGREE = pattern(
    r' "(?:target-|denormal-|no-builtin|aarch64_|sign-|branch-|ptrauth)\S*'
    r"| (?:strictfp|null_pointer_is_valid|sanitize_\w+|\w+stack|presplitcoroutine|naked)\b"
)


def find(index: Index, graph: CallGraph, inlinable: set[Entity]) -> set[Entity]:
    """Not the graph's roots: a pointer to one could reach a caller that is not known here."""
    layout = DataLayout(index.types, 16)
    sizes: dict[Entity, float] = {}
    for function in graph.callees_first:
        if function not in inlinable or function in graph.roots:
            continue
        size = optimised_size(function) + sum(
            sizes[callee] * function.body.count(f"@{callee.token}(")
            for callee in graph.callees(function)
            if callee in sizes
        )
        if (
            size <= _MOST_INSTRUCTIONS
            and _has_a_small_frame(function, layout)
            and _agrees_with_all(index, function, graph.callers[function])
        ):
            sizes[function] = size
    return set(sizes)


def _has_a_small_frame(function: Entity, layout: DataLayout) -> bool:
    """Or a recursive caller would need far more stack."""
    total = 0
    for operands in _ALLOCA.findall(function.body):
        kind, *rest = lexer.split(operands, ",")
        if rest and not rest[0].startswith("align "):  # it has a count
            return False
        total += layout.of(kind)[0]
    return total <= _MOST_BYTES_OF_STACK


def _agrees_with_all(index: Index, function: Entity, callers: list[Entity]) -> bool:
    own = _what_must_agree(index.attributes_of(function))
    return all(_what_must_agree(index.attributes_of(each)) == own for each in callers)


@functools.lru_cache(maxsize=256)
def _what_must_agree(attributes: str) -> list[str]:
    return _MUST_AGREE.findall(attributes)
