"""The ctypes views of generated code and data."""

import ctypes
import functools
import weakref
from typing import Any

import attrs

from ..._errors import SignatureError
from ..._memory.arena import MAX_HALF
from ..._protocol.orders import THREAD_LOCAL
from ..._protocol.signature import Parameter, Signature
from ..._protocol.value_types import Type
from ..loading.symbol_table import Variable
from . import thread_locals

_SCALARS: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "ptr": ctypes.c_void_p,
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
}


def _named(scalar: Type) -> Any:
    if scalar.memory or str(scalar) not in _SCALARS:
        raise SignatureError(
            f"ctypes has no type for {scalar.extension if scalar.memory else scalar}"
        )
    return _SCALARS[str(scalar)]


def _result(scalar: Type) -> Any:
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


@attrs.frozen
class _StandIn:
    """Memory that is not the real object. Every variable at its address keeps this alive."""

    real: Variable
    size: int


_stand_ins: "weakref.WeakValueDictionary[int, _StandIn]" = weakref.WeakValueDictionary()


def _stand_in(memory: Any, real: Variable) -> _StandIn:
    """A library's thread-local ends with its thread, so another may have had the address."""
    address, new = ctypes.addressof(memory), _StandIn(real, len(memory))
    if (known := _stand_ins.get(address)) != new:
        known = _stand_ins[address] = new
    return known


def variable(ctype: Any, found: Variable, holder: object) -> Any:
    memory: Any
    if found.kind == "constant":  # in its read-only page, an assignment would end the process
        memory = ctypes.create_string_buffer(ctypes.string_at(found.address, ctypes.sizeof(ctype)))
    elif found.kind == THREAD_LOCAL:
        copy = thread_locals.Copy(found.address)
        holder = holder, copy
        memory = _Window.from_address(copy.address)
    else:
        memory = _Window.from_address(found.address)
    memory.holder = holder
    if found.kind != "global":
        memory.stand_in = _stand_in(memory, found)
    made = ctype.from_buffer(memory)
    if isinstance(made, ctypes._SimpleCData):
        # It has room to keep one object alive, and a string assigned to it would take that room.
        vars(made)["_memory"] = memory
    return made


def real_address(value: Any, address: int) -> tuple[int, bool]:
    """What generated code must use for a ctypes object, and whether that is a thread-local."""
    if not _stand_ins:
        return address, False
    whole = getattr(value, "_obj", value)  # of a byref
    while getattr(whole, "_b_base_", None) is not None:  # of a field or an item
        whole = whole._b_base_
    for start in (address, ctypes.addressof(whole)):
        if (stand_in := _stand_ins.get(start)) is not None:
            found = stand_in.real
            if found.kind == "constant" and 0 <= address - start <= stand_in.size:
                return found.address + address - start, False
            if address == start:
                return found.address, True
    return address, False
