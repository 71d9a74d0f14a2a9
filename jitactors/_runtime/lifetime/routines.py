"""Call a program's constructors and destructors, which have no handles."""

import ctypes

from ..._protocol import signature
from ..calls.function import Function
from ..loading import signature_keys
from ..loading.exports import Export
from .lifetimes import Lease, ModuleState, Program

_SIGNATURE = signature.infer("void(i32, i64, i64)")
THUNK_GLUE = signature_keys.thunk_key(_SIGNATURE)
_EXPORT = Export("a constructor or destructor", 0, _SIGNATURE, THUNK_GLUE)
_Routine = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


def call(program: Program, address: int, arguments: tuple[int, int, int] = (0, 0, 0)) -> None:
    """A routine in a namespace may reach an undefined function, which raises from a thunk."""
    if not program.dependencies.linkages:
        _Routine(address)(*arguments)
        return
    table = ctypes.c_size_t(address)
    module = ModuleState(_EXPORT.name, None, None)  # type: ignore[arg-type]
    module.lease = Lease(program, ctypes.addressof(table))
    module.lease.guard = 0
    try:
        Function(module, _EXPORT).nogil(*arguments)
    finally:
        module.publish(None)  # a traceback must not hold the program
