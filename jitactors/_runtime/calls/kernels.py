"""Python's half of what kernels need: their exceptions, and the arrays that they return."""

import builtins
import ctypes
import importlib
import json
from typing import Any, NoReturn

from ..._errors import JitError
from ..._platform import cpython
from ..._platform.layouts import KernelCall
from ..._platform.records import structure


def raise_failure(address: int) -> NoReturn:
    """Raise what a call's record describes."""
    call = structure(KernelCall).from_address(address)
    (name, given), numbers = json.loads(ctypes.string_at(call.message)), (call.first, call.second)
    raise getattr(builtins, name)(*([given.format(*numbers)] if isinstance(given, str) else given))


def numpy_core(purpose: str) -> Any:
    """The module that has NumPy's C API."""
    try:
        version = importlib.import_module("numpy").__version__
    except ImportError as error:
        raise JitError(f"{purpose} needs NumPy, which cannot be imported: {error}") from None
    core = "numpy.core" if version.startswith("1.") else "numpy._core"
    return importlib.import_module(f"{core}._multiarray_umath")


def load_numpy() -> None:
    cpython.shared.numpy_api = cpython.capsule_pointer(
        numpy_core("to return an array")._ARRAY_API, None
    )


class _Memory:
    """What NumPy makes a view of. It keeps the memory's owner."""

    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self._owner = owner
        self.__array_interface__ = interface


def view_of(argument: Any, address: int, ndim: int, number: int) -> Any:
    """A result that lies in an argument's memory, or in the kernel's own if that is None."""
    data, *words = (ctypes.c_int64 * (1 + 2 * ndim)).from_address(address)
    shape, strides = tuple(words[:ndim]), tuple(words[ndim:])
    if number < 0:
        first = data + min(strides[0] * (shape[0] - 1), 0)
        span = ctypes.string_at(first, abs(strides[0]) * (shape[0] - 1) + 1) if shape[0] else b""
        return span[:: strides[0] if shape[0] > 1 else 1]
    core = numpy_core("to return an array")
    kept = None if argument is None else memoryview(argument)  # which forbids resizing it
    dtype = next(e for e in map(core.dtype, "?bBhHiIlLqQfdD") if e.num == number)
    interface = {"shape": shape, "strides": strides, "typestr": dtype.str, "version": 3}
    view = core.asarray(_Memory(kept, interface | {"data": (data, kept is None or kept.readonly)}))
    return view.copy() if kept is None else view
