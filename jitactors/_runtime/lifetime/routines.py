"""Call a program's IFUNC resolvers, constructors and destructors, which have no handles."""

import ctypes

from ..._protocol import signature
from ..calls.function import Function
from ..loading import signature_keys
from ..loading.exports import Export
from .lifetimes import Lease, ModuleState, Program

_SIGNATURE = signature.infer("i64(i64, i64, i64)")
THUNK_GLUE = signature_keys.thunk_key(_SIGNATURE)
_EXPORT = Export("a constructor or destructor", 0, _SIGNATURE, THUNK_GLUE)
_Routine = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 4)


def call(program: Program, address: int, arguments: tuple[int, int, int] = (0, 0, 0)) -> int:
    """Only a thunk can raise: a guard's Trap, or the error for a namespace's undefined function.

    The result means something only for a resolver.
    """
    if not (program.guard or program.dependencies.linkages):
        return int(_Routine(address)(*arguments))
    table = ctypes.c_size_t(address)
    module = ModuleState(_EXPORT.name, None, None)  # type: ignore[arg-type]
    module.lease = Lease(program, ctypes.addressof(table))
    try:
        return int(Function(module, _EXPORT).nogil(*arguments)) % 2**64
    finally:
        module.publish(None)  # a traceback must not hold the program
