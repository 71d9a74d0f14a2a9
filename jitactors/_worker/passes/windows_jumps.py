"""Make `longjmp` on Windows restore registers without unwinding, which needs tables that we lack.

It unwinds only if `setjmp` was given a frame, as its second argument.
"""

from ..._platform.host import SYSTEM
from ..ir import instructions
from ..ir.instructions import Instruction
from .source import Source

_NAMES = "_setjmp", "_setjmpex", "__intrinsic_setjmp", "__intrinsic_setjmpex"


def applies(source: Source) -> bool:
    return SYSTEM.has_microsoft_abi and any(name in source.index.entities for name in _NAMES)


def run(source: Source) -> None:
    for function in source.index.functions():
        if any(name in function.references for name in _NAMES):
            body = instructions.rewritten(function.body, "setjmp", _without_frame)
            source.index.edit(function, body=body)


def _without_frame(call: Instruction) -> str:
    if call.callee[1:] not in _NAMES or len(call.arguments) != 2:
        return call.text
    return call.with_call(call.callee, [call.arguments[0], "ptr null"])
