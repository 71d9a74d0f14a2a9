"""The ctypes views of generated code and data."""

import ctypes
import functools
from typing import Any

from .._errors import SignatureError
from .._memory.arena import MAX_HALF
from .signature import Parameter, Scalar, Signature

_SCALARS: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "ptr": ctypes.c_void_p,
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
}


def _named(scalar: Scalar) -> Any:
    if str(scalar) not in _SCALARS:
        raise SignatureError(f"ctypes has no type for {scalar}")
    return _SCALARS[str(scalar)]


def _result(scalar: Scalar) -> Any:
    # C reads a whole byte, of which a bare i1 defines only the lowest bit.
    if scalar.kind == "bool" and scalar.extension != "zeroext":
        raise SignatureError("an i1 result is not a C bool unless the IR marks it zeroext")
    return _named(scalar)


def _parameter(parameter: Parameter) -> Any:
    if parameter.role == "array" and str(parameter.type) in _SCALARS:
        return ctypes.POINTER(_named(parameter.type))
    scalar = parameter.native
    if scalar.kind == "bool" and scalar.extension == "signext":
        raise SignatureError("ctypes has no type for i1 signext")
    # ctypes extends a narrow argument by its C type, and the callee relies on the IR's extension.
    if scalar.is_integer and scalar.bits < 32 and scalar.extension:
        scalar = scalar._replace(kind="int")
    return _named(scalar)


@functools.lru_cache(maxsize=256)
def function_type(signature: Signature) -> Any:
    return ctypes.CFUNCTYPE(_result(signature.result), *map(_parameter, signature.parameters))


def size_of(ctype: Any) -> int:
    if not (isinstance(ctype, type) and hasattr(ctype, "from_buffer")):
        raise TypeError(f"expected a ctypes type, such as ctypes.c_int64, not {ctype!r}")
    return ctypes.sizeof(ctype)


class _Window(ctypes.c_char * MAX_HALF):  # type: ignore[misc]
    """The memory under a variable. What ctypes derives from the variable keeps this alive."""


def variable(ctype: Any, address: int, constant: bool, holder: object) -> Any:
    memory: Any
    if constant:  # it lies in a read-only page, where a stray assignment would end the process
        memory = ctypes.create_string_buffer(ctypes.string_at(address, ctypes.sizeof(ctype)))
    else:
        memory = _Window.from_address(address)
    memory.holder = holder
    made = ctype.from_buffer(memory)
    if isinstance(made, ctypes._SimpleCData):
        # It has room to keep one object alive, and a string assigned to it would take that room.
        vars(made)["_memory"] = memory
    return made
