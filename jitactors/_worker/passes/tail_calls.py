"""Turn `musttail` into `tail` in the conventions that guarantee both.

LLVM 22.1 on x86-64 never stores the stack arguments of a `musttail` call in those.
"""

from ..._platform.host import HOST
from ..ir import instructions
from ..ir.entities import Entity
from ..ir.instructions import Instruction
from .source import Source

_CONVENTIONS = "tailcc", "swifttailcc"


def applies(source: Source) -> bool:
    return HOST.names[0] == "x86_64" and any(map(_is_affected, source.index.functions()))


def _is_affected(function: Entity) -> bool:
    """A `musttail` call has its caller's convention."""
    return "musttail call " in function.body and function.convention in _CONVENTIONS


def run(source: Source) -> None:
    for function in filter(_is_affected, source.index.functions()):
        body = instructions.rewritten(function.body, "musttail call ", _as_plain_tail_call)
        source.index.edit(function, body=body)


def _as_plain_tail_call(call: Instruction) -> str:
    return call.text.replace("musttail call ", "tail call ", 1)
