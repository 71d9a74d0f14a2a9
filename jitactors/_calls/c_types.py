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


def _scalar(scalar: Scalar) -> Any:
    # ctypes extends a narrow argument by its C type, and the callee relies on the IR's extension.
    if scalar.is_integer and scalar.bits < 32 and scalar.extension:
        scalar = scalar._replace(kind="int")
    if str(scalar) not in _SCALARS:
        raise SignatureError(f"ctypes has no type for {scalar}")
    return _SCALARS[str(scalar)]


def _parameter(parameter: Parameter) -> Any:
    if parameter.role == "array" and str(parameter.type) in _SCALARS:
        return ctypes.POINTER(_scalar(parameter.type))
    return _scalar(parameter.native)


@functools.lru_cache(maxsize=256)
def function_type(signature: Signature) -> Any:
    return ctypes.CFUNCTYPE(_scalar(signature.result), *map(_parameter, signature.parameters))


class _Window(ctypes.c_char * MAX_HALF):  # type: ignore[misc]
    """The memory under a variable. What ctypes derives from the variable keeps this alive."""


def variable(ctype: Any, address: int, constant: bool, holder: object) -> Any:
    window = _Window.from_address(address)
    window.holder = holder
    if not constant:
        return ctype.from_buffer(window)
    # Constants lie in read-only pages, where a stray assignment would end the process.
    copy = ctypes.create_string_buffer(ctypes.string_at(address, ctypes.sizeof(ctype)))
    vars(copy)["holder"] = holder
    return ctype.from_buffer(copy)
