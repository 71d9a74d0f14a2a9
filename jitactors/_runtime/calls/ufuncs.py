"""Makes a real numpy.ufunc, through NumPy's C API. Nothing else imports NumPy."""

import ctypes
import functools
import gc
import importlib
import operator
import weakref
from typing import Any

from ..._errors import JitError, SignatureError
from ..._link import code_map
from ..._platform import cpython, layouts
from ..._platform.records import structure
from ..._protocol import glue_keys
from ..._protocol.signature import Signature
from ..._protocol.value_types import Type
from . import glue
from .function import Function
from .kernels import numpy_core

_Int, _Pointer = ctypes.c_int, ctypes.c_void_p
_Words = ctypes.POINTER(_Pointer)
_REQUIRES_PYTHON = 1  # NPY_METH_REQUIRES_PYAPI
_BLOCK, _BLOCK_IF_IT_MAY_RAISE = 256, 4096  # items. The second repays a call through Python
_FROM_FUNC_AND_DATA = 1  # its place in the API's table
_NO_IDENTITY = -1
_MOST_BYTES_IF_LIGHT = 256  # about twenty operations
_LETTERS = {"bool": "b", "float": "f", "int": "i", "signed": "i", "unsigned": "u", "complex": "c"}


class _Ufunc(ctypes.Structure):
    """The start of PyUFuncObject, which is the same in NumPy 1 and 2."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("counts_and_identity", _Int * 4),
        ("functions_and_data", _Pointer * 2),
        ("number_of_loops", _Int * 2),
        ("name_types_doc_and_memory", _Pointer * 4),
        ("owned", _Pointer),  # an object that it releases when it is freed
    )


class _Method(ctypes.Structure):
    """The start of PyArrayMethodObject, which is the same in NumPy 1 and 2."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("name", _Pointer),
        *[(name, _Int) for name in ("inputs", "outputs", "casting", "flags")],
    )


def _opened(capsule: object, name: bytes | None) -> Any:
    return ctypes.cast(cpython.capsule_pointer(capsule, name), _Words)


def _numpy() -> Any:
    numpy_core("vectorize")
    return importlib.import_module("numpy")


@functools.cache
def _constructor() -> Any:
    capsule = numpy_core("vectorize")._UFUNC_API
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, *[_Pointer] * 3, *[_Int] * 4, *[_Pointer] * 2, _Int)
    return kind(_opened(capsule, None)[_FROM_FUNC_AND_DATA])


def check(name: str, signatures: list[Signature]) -> None:
    most = 32 if _numpy().__version__.startswith("1.") else 64
    for each in signatures:
        if problem := _problem(each, signatures[0], most):
            raise SignatureError(f"{name} cannot be a ufunc, since {each} {problem}")


def _problem(signature: Signature, first: Signature, most: int) -> str:
    inputs, outputs = signature.parameters, signature.outputs
    unfit = [str(each) for each in inputs if each.role != "value" or not _is_item(each.type)]
    if unfit := unfit + [str(each) for each in outputs if not _is_item(each)]:
        return f"has {unfit[0]}; use bool, integers of 8 to 64 bits, f32, f64 and c128"
    if not inputs:
        return "has no parameters"
    if len(inputs) + len(outputs) > most:
        return f"has over {most} parameters and results, which is NumPy's limit"
    if (len(inputs), len(outputs)) != (len(first.parameters), len(first.outputs)):
        return f"and {first} differ in their numbers of parameters or results"
    return ""


def _is_item(kind: Type) -> bool:
    return kind.kind in _LETTERS and kind.bits in (1, 8, 16, 32, 64, 128 * (kind.kind == "complex"))


def _dtype(kind: Type) -> Any:
    letter = "u" if kind.reads_unsigned else _LETTERS[kind.kind]
    return _numpy().dtype(f"{letter}{kind.size}")


class Loop:
    """What glue knows about one signature, with all that this refers to."""

    def __init__(
        self, kernels: list[Function], signature: Signature, may_raise: bool, takes_any_steps: bool
    ) -> None:
        """Kernels that cannot raise never leave their programs, so they need no lease."""
        self.signature, types = signature, signature.operands
        self._kernels = [each.nogil for each in kernels]
        Sizes = ctypes.c_int64 * len(types)
        self._sizes = Sizes(*[each.size for each in types])
        self._float_sizes = Sizes(
            *[each.size * (each.kind in ("float", "complex")) for each in types]
        )
        self.record = structure(layouts.UfuncLoop)(
            *(map(id, self._kernels) if may_raise else map(_entry, kernels)),
            *(may_raise, takes_any_steps, not takes_any_steps and _is_light(kernels[1])),
            _BLOCK_IF_IT_MAY_RAISE if may_raise else _BLOCK,
            *(len(signature.parameters), len(types)),
            *map(ctypes.addressof, (self._sizes, self._float_sizes)),
        )


def _program(kernel: Function) -> Any:
    module: Any = kernel._open()
    return module.current().program


def _entry(kernel: Function) -> int:
    return int(_program(kernel).entries()[kernel._export.number])


def _is_light(kernel: Function) -> bool:
    """Whether it is short and calls nothing, so that vectors would not repay copying."""
    code = code_map.find(entry := _entry(kernel))
    is_short = code and code.size_at(entry) <= _MOST_BYTES_IF_LIGHT
    return bool(is_short and _program(kernel).builds[0].is_leaf)


def _distinct(name: str) -> str:
    """pandas and Dask run their own code for a ufunc that is named like NumPy's or an operator."""
    is_an_operator = hasattr(operator, f"__{name}__") or hasattr(int, f"__r{name}__")
    is_taken = is_an_operator or isinstance(vars(_numpy()).get(name), _numpy().ufunc)
    return f"{name} (jitactors)" if is_taken else name


def _stop_at_errors(ufunc: Any, signature: Signature) -> None:
    """Have NumPy hold the GIL for one loop, and look for an exception after each call of it.

    Otherwise it would go on, and copy its stale buffers to the output. Only a loop of objects gets
    this flag through the API that NumPy 1 and 2 share.
    """
    dtypes = tuple(map(_dtype, signature.operands))
    _, capsule = ufunc._resolve_dtypes_and_context(dtypes, signature=dtypes)
    context = ctypes.cast(_opened(capsule, b"numpy_1.24_ufunc_call_info")[1], _Words)
    method = _Method.from_address(context[1])
    if (method.inputs, method.outputs) != (ufunc.nin, ufunc.nout):
        raise JitError(
            f"jitactors does not know the layout of NumPy {_numpy().__version__}'s loops"
        )
    method.flags |= _REQUIRES_PYTHON


class _Owned:
    """What a ufunc keeps: all that NumPy refers to by its address, and how to make it again."""

    def __init__(self, recipe: tuple[Any, ...] | None, *kept: object) -> None:
        self.recipe = recipe
        self._kept = kept


owned_by = weakref.WeakValueDictionary[int, _Owned]()  # by the id of each of our ufuncs


def make(loops: list[Loop], name: str, doc: str, recipe: tuple[Any, ...] | None) -> Any:
    Pointers, first = _Pointer * len(loops), loops[0].signature
    functions = Pointers(*[glue.addresses[glue_keys.UFUNC]] * len(loops))
    data = Pointers(*[ctypes.addressof(each.record) for each in loops])
    types = bytes([_dtype(e).num for each in loops for e in each.signature.operands])
    texts = [each.encode(errors="replace") for each in (_distinct(name), doc)]
    counts = len(loops), len(first.parameters), len(first.outputs)
    ufunc = _constructor()(functions, data, types, *counts, _NO_IDENTITY, *texts, 0)
    owned_by[id(ufunc)] = owned = _Owned(recipe, loops, functions, data, types, texts)
    cpython.api("Py_IncRef", None, ctypes.py_object)(owned)
    _Ufunc.from_address(id(ufunc)).owned = id(owned)
    if not gc.is_tracked(ufunc):  # so that a cycle through a callback can be collected
        cpython.api("PyObject_GC_Track", None, ctypes.py_object)(ufunc)
    for each in loops:
        if each.record.may_raise:
            _stop_at_errors(ufunc, each.signature)
    return ufunc
